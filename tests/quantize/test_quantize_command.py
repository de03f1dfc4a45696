"""The command: its data files, its report, its memory and its refusals."""

import json
import os
import pty
import subprocess
import sys

import numpy as np
import onnx
import pytest

import skewline
from helpers import command, oracle, parse

GRAPH = "g (float[n, 64] x) => (float[n, 16] y) { [inner] a = MatMul(x, w)  h = Tanh(a)  [head] y = MatMul(h, v) }"


@pytest.fixture
def model(tmp_path, draw):
    onnx.save(parse(GRAPH, w=draw(64, 64) / 8, v=draw(64, 16)), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "small model.onnx"


@pytest.fixture
def data(tmp_path, draw):
    np.savez(tmp_path / "data.npz", x=draw(40, 64))
    return tmp_path / "data.npz"


def test_the_report(model, out, data):
    words = "quantize", model, out, "--to", "int8", "--data", data, "--keep", "head"
    done = command(*words)
    assert "Weights: 20.0 KiB before" in done.stdout
    assert "Kept in float32: head." in done.stdout
    assert done.stderr == ""

    report = json.loads(command(*words, "--json").stdout)
    got, want = (oracle(path).run(None, dict(np.load(data)))[0] for path in (out, model))
    assert report["errors"]["y"] == pytest.approx(np.linalg.norm(got - want) / np.linalg.norm(want), rel=0.01)
    assert f"{report['errors']['y']:.3g}" in done.stdout
    assert [(layer["name"], layer["bits"]) for layer in report["layers"]] == [("inner", 8), ("head", 32)]
    assert 0.003 < report["layers"][0]["error"] < 0.03


def test_without_data_the_report_says_that_nothing_was_measured(model):
    assert "error was not measured" in command("quantize", model, model, "--to", "int4").stdout
    assert "MatMulNBits" in {node.op_type for node in onnx.load(model).graph.node}


def test_examples_stacks_and_bare_arrays_are_the_same_requests(model, out, tmp_path, draw):
    x = draw(12, 64)
    np.savez(tmp_path / "examples.npz", x=x)
    np.savez_compressed(tmp_path / "stack.npz", x=x[:, None])
    np.save(tmp_path / "bare.npy", x)
    skewline.quantize(model, out, data=[{"x": row[None]} for row in x])
    want = out.read_bytes()
    for name in ("examples.npz", "stack.npz", "bare.npy"):
        skewline.quantize(model, out, data=tmp_path / name)
        assert out.read_bytes() == want


def test_external_data_stays_external(model, out, data, tmp_path):
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="m.data")
    report = skewline.quantize(model, out, data=data)
    (tmp_path / "m.data").unlink()
    assert (tmp_path / f"{out.name}.data").stat().st_size >= 64 * 80
    assert oracle(out).run(None, dict(np.load(data)))[0].shape == (40, 16)
    assert report.errors["y"] < 0.03


def test_a_terminal_gets_a_bar(model, out, tmp_path, draw):
    np.savez(tmp_path / "many.npz", x=draw(20_000, 64))
    ours, theirs = pty.openpty()
    words = ["skewline", "quantize", model, out, "--to", "int8", "--data", tmp_path / "many.npz"]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=theirs) as process:
        os.close(theirs)
        shown = os.read(ours, 4096)
        process.kill()
    os.close(ours)
    assert b" of 20000 " in shown


PEAK = """
import sys, numpy, skewline
rows = numpy.random.default_rng(0).standard_normal((4096, 64), numpy.float32)
for count in (2, 40):
    skewline.quantize(*sys.argv[1:], "int8-dynamic", data=({"x": rows + shift} for shift in range(count)))
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def test_memory_does_not_grow_with_the_data(model, out):
    few, many = map(int, subprocess.check_output([sys.executable, "-c", PEAK, model, out]).split())
    assert many - few < 20 * 1024, "the requests take 40 MiB"


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"X": np.ones((3, 64), np.float32)}, "no input 'X'; it takes 'x'"),
        ({"x": np.ones((3, 63), np.float32)}, "63"),
        ({"x": np.ones((3, 64), np.int64)}, "int64"),
        (
            {"x": np.float32([[1] * 64, [np.inf] * 64])},
            "request 1: input 'x' holds a value that is not finite",
        ),
        ({"x": np.ones((0, 64), np.float32)}, "holds no request"),
        ({}, "data.npz"),
    ],
)
def test_bad_data_is_named(arrays, cause, model, out, data):
    np.savez(data, **arrays)
    message = command("quantize", model, out, "--to", "int8", "--data", data, status=1).stderr
    assert cause in message
    assert "data.npz" in message
    assert sorted(path.name for path in out.parent.iterdir()) == ["data.npz", "m.onnx"]


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("--to int8", 2, "int8 needs calibration data"),
        ("--to int3", 2, "int8, int8-dynamic or int4, not 'int3'"),
        ("--to int4 --max-error 0.1", 2, "needs data"),
        ("--to int4 --data DATA --max-error 2%", 2, "not '2%'"),
        ("--to int4 --data DATA --max-error 0", 2, "positive"),
        ("--to int4 --data DATA --max-error nan", 2, "positive"),
        ("--to int4 --data DATA --max-error 1e-6", 1, "cannot keep the error within 1e-06"),
        ("--to int4 --data absent.npz", 1, "absent.npz"),
        ("--to int4 --keep heed", 2, "matches no layer, such as 'inner'; did you mean 'head'?"),
        ("--to int4 --keep *", 2, "every layer is kept"),
    ],
)
def test_a_refusal_leaves_the_old_output(flags, status, cause, model, out, data):
    out.write_text("old")
    words = [data if word == "DATA" else word for word in flags.split()]
    assert cause in command("quantize", model, out, *words, status=status).stderr
    assert out.read_text() == "old"


@pytest.mark.parametrize("to", ["int8", "int8-dynamic", "int4"])
def test_a_quantized_model_is_refused(to, model, out, data):
    skewline.quantize(model, out, to, data=data)
    with pytest.raises(skewline.ModelError, match=r"small model\.onnx is quantized already"):
        skewline.quantize(out, model, "int4")


def test_models_that_cannot_be_quantized(out, draw):
    half = parse("g (float16[n, 8] x) => (y) { y = MatMul(x, w) }", w=draw(8, 8).astype(np.float16))
    with pytest.raises(skewline.ModelError, match="nothing to quantize"):
        skewline.quantize(half, out, "int4")
    weight = draw(64, 16)
    weight[3, 3] = np.nan
    with pytest.raises(skewline.ModelError, match="weight of layer 'head' is not finite"):
        skewline.quantize(parse(GRAPH, w=draw(64, 64), v=weight), out, "int4")
    roots = parse("g (float[n, 8] x) => (y) { r = Sqrt(x)  y = MatMul(r, w) }", w=draw(8, 8))
    with pytest.raises(
        skewline.InputError, match="request 0: the float model gives 'r' a value that is not finite"
    ):
        skewline.quantize(roots, out, data={"x": draw(4, 8)})
    assert not out.exists()


def test_bad_requests_in_python(model, out, draw):
    def failing():
        yield {"x": draw(1, 64)}
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        skewline.quantize(model, out, data=failing())
    with pytest.raises(skewline.InputError, match="request 0 must be a dict"):
        skewline.quantize(model, out, data=[draw(1, 64)])
    with pytest.raises(skewline.InputError, match=r"request 1: .*'x'"):
        skewline.quantize(model, out, data=[{"x": draw(1, 64)}, {}])
    assert not out.exists()
