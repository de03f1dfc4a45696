import json
import zipfile

import numpy as np
import onnx
import pytest

from helpers import assert_same, command, model_of, oracle, parse


@pytest.fixture
def model(draw, tmp_path):
    graph = "g (float[N,8] x) => (float[N,8] y) { p = MatMul(x, v) t = Tanh(p) y = MatMul(t, w) }"
    onnx.save(parse(graph, v=draw(8, 8), w=draw(8, 8)), tmp_path / "mon modèle.onnx")
    return tmp_path / "mon modèle.onnx"


@pytest.mark.parametrize("count", [0, 1, 9])
def test_stream(model, count, draw, tmp_path):
    x = draw(count, 3, 8)
    np.savez(tmp_path / "in.npz", x=x)
    command(
        "run",
        model,
        "--stream",
        "--stages",
        2,
        "--input",
        tmp_path / "in.npz",
        "--output",
        tmp_path / "out.npz",
    )
    y = np.load(tmp_path / "out.npz")["y"]
    assert_same(list(y), [oracle(model).run(None, {"x": row})[0] for row in x])


def save_zip64(path, x):
    with zipfile.ZipFile(path, "w") as archive, archive.open("x.npy", "w", force_zip64=True) as entry:
        np.lib.format.write_array(entry, x, version=(2, 0))


ARRAYS = [
    np.asfortranarray(np.arange(24, dtype=np.float32).reshape(2, 3, 4)),
    np.arange(6, dtype=">i8").reshape(2, 3),
    np.array(-2.5),
    np.zeros((2, 0, 3), np.float16),
    np.array([True, False]),
    np.array([1 - 2j], ">c8"),
    np.array([["é犬", ""], ["a", "long one"]]).T,
]


@pytest.mark.parametrize("x", ARRAYS, ids=lambda x: str(x.dtype))
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, save_zip64, None])
def test_arrays_as_numpy_writes_them(x, save, tmp_path):
    native = x.astype(x.dtype.newbyteorder("="))
    onnx.save(model_of("y = Identity(x)", {"x": native}), tmp_path / "m.onnx")
    source, result = (tmp_path / f"{name}.{'npz' if save else 'npy'}" for name in ("in", "out"))
    save(source, x=x) if save else np.save(source, x)
    command("run", tmp_path / "m.onnx", "--input", source, "--output", result)
    np.testing.assert_array_equal(np.load(result)["y"] if save else np.load(result), native, strict=True)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-30], "cannot read"),
        (lambda data: data[:220] + b"\1" + data[221:], "damaged"),
        (lambda _: b"x,y\n1,2\n", "not a NumPy array"),
        (lambda data: data.replace(b"x.npy", b"X.npy"), "no input 'X'"),
    ],
)
def test_a_bad_input_file_leaves_the_output_alone(model, spoil, message, tmp_path):
    source, result = tmp_path / "in.npz", tmp_path / "out.npz"
    np.savez(source, x=np.zeros((4, 8), np.float32))
    source.write_bytes(spoil(source.read_bytes()))
    result.write_text("earlier")
    assert message in command("run", model, "--input", source, "--output", result, status=1).stderr
    assert result.read_text() == "earlier"


def test_plan(model):
    plan = json.loads(command("plan", model, "--json", "--stages", 2, "--hint", "N=100").stdout)
    assert plan["replicas"] == 1
    assert [(s["nodes"], s["flops"], s["weight_bytes"]) for s in plan["stages"]] == [
        (1, 13600, 256),
        (1, 12800, 256),
    ]
    assert "Estimated for N=1" in command("plan", model).stdout


def test_bench(model):
    report = json.loads(command("bench", model, "--json", "--kernels", "--hint", "N=5").stdout)
    assert report["requests_per_second"] > 0
    assert {k["label"]: k["flops"] for k in report["kernels"]} == {
        "MatMul[8x8]+Tanh -> 5x8": 640,
        "MatMul[8x8] -> 5x8": 640,
    }


@pytest.mark.parametrize("flags", [["--stages", "0"], ["--devices", "npu"], ["--hint", "N"], ["--nonsense"]])
def test_wrong_usage_is_status_2(model, flags):
    done = command("plan", model, *flags, status=2)
    assert done.stderr
    assert not done.stdout
