"""Stages on ONNX Runtime's providers. Its CPU provider, which every build has, takes the path of an accelerator."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import skewline
from helpers import Draw, assert_same, command, oracle, parse

MODEL = parse(
    """g (float[n, 4, 6, 6] x, int64[1] i) => (float[n, 4, 6, 1] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, k)  b = Tanh(a)  c = MatMul(b, w)  d = Relu(c)
        e = Conv<pads = [1, 1, 1, 1]>(d, k)  f = Add(e, b)  y = Gather<axis = 3>(f, i) }""",
    k=Draw(1)(4, 4, 3, 3) / 6,
    w=Draw(2)(6, 6),
)


@pytest.mark.parametrize(
    "options",
    [
        {"devices": "ort:cpu"},
        {"devices": " ORT:CPUExecutionProvider:0 , cpu:0"},
        {"devices": ["cpu:0", "ort:cpu"], "stages": 4},
        {"devices": ["ort:cpu", "ort:cpu"], "replicas": 2},
    ],
)
def test_a_mixed_pipeline_gives_the_same_results(options, draw):
    feeds = [{"x": draw(1 + index % 3, 4, 6, 6), "i": np.array([index % 6])} for index in range(12)]
    session = skewline.InferenceSession(MODEL, **options)
    with pytest.raises(skewline.Error, match="out of"):
        session.run(None, feeds[0] | {"i": np.array([6])})
    assert_same(list(session.map(feeds)), [oracle(MODEL).run(None, feed) for feed in feeds])


def test_a_provider_gets_its_whole_stage_and_copies_have_a_lane(tmp_path, draw):
    onnx.save(MODEL, model := tmp_path / "m.onnx")
    first, second = json.loads(command("plan", model, "--devices", "cpu:0,ort:cpu", "--json").stdout)[
        "stages"
    ]
    assert (first["parts"], second["parts"], second["device"]) == (["cpu"], ["ort"], "ort:cpu")
    np.savez(tmp_path / "in.npz", x=draw(3, 1, 4, 6, 6), i=np.ones((3, 1), np.int64))
    files = (
        "--input",
        tmp_path / "in.npz",
        "--output",
        tmp_path / "out.npz",
        "--trace",
        tmp_path / "trace.json",
    )
    command("run", model, "--stream", "--devices", "cpu:0,ort:cpu", *files)
    assert "copies to ort:cpu" in (tmp_path / "trace.json").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": "ort:cuda:1"}, "no device ort:cuda:1, only ort:cpu:0"),
        ({"devices": "cpu:0,ort:openvino"}, "no device ort:openvino:0"),
        ({"devices": "ort"}, "write a provider as"),
        ({"devices": "ort:cpu:1"}, "has one device"),
        ({"devices": "ort:cpu,cpu:0", "stages": 1}, "cannot share a stage"),
        ({"devices": "ort:cpu,cpu:0", "replicas": 2}, "of the same kinds"),
        ({"devices": "ort:cpu", "backend": "native"}, "native backend"),
        ({"provider_options": {"cuda": {"use_tf32": 1}}}, "no device ort:cuda"),
    ],
)
def test_nothing_runs_on_the_cpu_in_place_of_what_was_asked(options, message):
    with pytest.raises(skewline.OptionError, match=message):
        skewline.InferenceSession(MODEL, **options)


def test_unlike_devices_are_timed_on_the_first_request(tmp_path, draw):
    layers = " ".join(f"p{n} = MatMul(h{n}, w{n})  h{n + 1} = Tanh(p{n})" for n in range(6))
    weights = {f"w{n}": draw(128, 128) / 11 for n in range(6)}
    model = parse(f"g (float[400, 128] h0) => (float[400, 128] h6) {{ {layers} }}", **weights)
    feed = {"h0": draw(400, 128)}
    with skewline.InferenceSession(model, devices="cpu:0,ort:cpu", stages=2) as session:
        assert_same(session.run(None, feed), oracle(model).run(None, feed))
        assert "follows the times of its part" in session.describe()
    onnx.save(model, path := tmp_path / "m.onnx")
    assert "times of its part" in command("plan", path, "--devices", "cpu:0,ort:cpu", "--stages", 2).stdout


def test_a_users_own_library_is_used_and_must_be_one(tmp_path):
    onnx.save(MODEL, model := tmp_path / "m.onnx")
    library = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"))
    refusal = command("plan", model, "--devices", "ort:cuda", "--ort-library", library, status=2).stderr
    assert f"ONNX Runtime {onnxruntime.__version__} has no device" in refusal
    assert "cannot open ONNX Runtime" in command("plan", model, "--ort-library", model, status=1).stderr
    assert "cannot add the plugin" in command("plan", model, "--ort-plugin", model, status=1).stderr
    assert "PROVIDER:KEY=VALUE" in command("plan", model, "--provider-option", "a=b:c", status=2).stderr


def test_the_devices_that_are_listed_can_be_named():
    usable = [
        row["device"] for row in json.loads(command("devices", "--json").stdout)["devices"] if row["usable"]
    ]
    assert {"ort:cpu:0", "mpi"} < set(usable)
    for device in set(usable) - {"mpi"}:
        assert device in skewline.InferenceSession(MODEL, devices=device).describe()


def steps_of(folder, *flags):
    command("plan", folder / "m.onnx", "--dump-passes", folder / "passes", *flags)
    return re.findall(r"(?m)^ +\d+  ((?:copy \w+ )?stage \d)", max((folder / "passes").iterdir()).read_text())


def test_stages_of_one_provider_have_no_copy_between_them(tmp_path):
    onnx.save(parse("g (float[3] x) => (float[3] y) { a = Tanh(x)  y = Sin(a) }"), tmp_path / "m.onnx")
    first, second = ["copy to stage 0", "stage 0"], ["stage 1", "copy from stage 1"]
    assert steps_of(tmp_path, "--devices", "ort:cpu", "--stages", 2) == first + second
    between = ["copy from stage 0", "copy to stage 1"]
    assert steps_of(tmp_path, "--devices", "ort:cpu,ort:cpu") == first + between + second


def test_values_of_any_kind_pass_between_stages_of_one_provider(draw):
    model = parse("""g (float[n, 3] x) => (string[n, 3] words, float[n, 3] y, bool[n, 3] signs) {
        all = SplitToSequence(x)  back = ConcatFromSequence<axis = 0>(all)  half = Cast<to = 10>(back)
        y = Cast<to = 1>(half)  signs = Less(y, x)  whole = Cast<to = 7>(y)  words = Cast<to = 8>(whole) }""")
    session = skewline.InferenceSession(model, devices="ort:cpu", stages=7)
    feeds = [{"x": draw(rows, 3) * 9} for rows in (2, 1, 3)]
    assert_same(list(session.map(feeds)), [oracle(model).run(None, feed) for feed in feeds])
