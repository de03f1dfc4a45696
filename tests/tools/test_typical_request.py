"""`--input` and `sample=`: a request that steers the cuts, and fixes no shape."""

import json

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, assert_same, command, oracle, parse

WEIGHTS = {f"w{index}": Draw(index)(32, 32) / 6 for index in range(8)}
# Four layers on all rows, and then four on each row as often as the request says.
MODEL = parse(
    """g (float[n, 32] x, int64[2] times) => (float[?, 32] y) {
        a = MatMul(x, w0)  b = MatMul(a, w1)  c = Tanh(b)  d = MatMul(c, w2)  e = Tanh(d)  f = MatMul(e, w3)
        many = Tile(f, times)
        h = MatMul(many, w4)  i = Tanh(h)  j = MatMul(i, w5)  k = Tanh(j)  l = MatMul(k, w6)  m = Tanh(l)
        y = MatMul(m, w7) }""",
    **WEIGHTS,
)


def request(rows, times):
    return {"x": Draw(rows)(rows, 32), "times": np.array([times, 1])}


@pytest.fixture
def files(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **request(8, 50))
    return tmp_path / "m.onnx", tmp_path / "in.npz"


def test_the_values_of_a_request_move_the_cut():
    for times in (1, 50):
        report = skewline.split(MODEL, stages=2, sample=request(64, times), estimate=True)
        first, second = (part["flops"] for part in report["parts"])
        assert report["sizes"] == {"n": 64}
        assert first + second == pytest.approx(4 * 64 * (1 + times) * 2 * 32 * 32, rel=0.05)
        assert 0.7 < first / second < 1.4


def test_the_parts_take_other_sizes_than_the_requests(files, tmp_path):
    model, sample = files
    command("split", model, tmp_path / "parts", "--stages", 3, "--input", sample)
    other = request(5, 2)
    session = skewline.InferenceSession(tmp_path / "parts/m.conn.json")
    assert_same(session.run(None, other), oracle(MODEL).run(None, other))


def test_an_exported_pipeline_takes_other_sizes_than_the_requests(files, tmp_path):
    model, sample = files
    command("pipeline", model, tmp_path / "out.onnx", "--stages", 2, "--input", sample)
    piped = skewline.pipeline(MODEL, stages=2, sample=request(8, 50))
    assert piped.functions == onnx.load(tmp_path / "out.onnx").functions
    assert piped.functions != skewline.pipeline(MODEL, stages=2, sample=request(8, 1)).functions
    other = request(5, 2)
    (stack,) = oracle(piped).run(None, {name: np.stack([value] * 3) for name, value in other.items()})
    assert_same(list(stack), oracle(MODEL).run(None, other) * 3)


def test_a_plan_counts_what_crosses_from_the_request(files):
    model, sample = files
    report = json.loads(command("plan", model, "--stages", 2, "--input", sample, "--json").stdout)
    assert (report["sizes"], report["guessed"]) == ({"n": 8}, [])
    assert report["stages"][1]["received_bytes"] == 8 * 50 * 32 * 4


def test_stages_with_enough_work_are_timed_unless_an_estimate_is_asked_for():
    large = request(256, 40)
    assert len(skewline.split(MODEL, stages=2, sample=large)["stage_seconds"]) == 2
    assert skewline.split(MODEL, stages=2, sample=large, estimate=True)["stage_seconds"] == []
    assert skewline.split(MODEL, stages=2, sample=request(2, 2))["stage_seconds"] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample": {"x": np.zeros((2, 32), np.float32)}}, "input 'times' is missing"),
        ({"sample": request(2, 2) | {"z": np.zeros(1)}}, "no input 'z'"),
        ({"sample": request(2, 2) | {"x": np.zeros((2, 31), np.float32)}}, r"expected float32\[n, 32\]"),
        ({"sample": request(2, 2), "hints": {"n": 3}}, "the hint n=3 contradicts the request"),
    ],
)
def test_a_request_that_does_not_suit_the_model_is_refused(options, message):
    with pytest.raises(skewline.Error, match=message):
        skewline.split(MODEL, stages=2, **options)


def test_a_request_that_fails_before_its_sizes_are_known_is_an_error():
    model = parse(
        "g (float[n] x, int64[k] i) => (int64[1, ?] y) { a = Gather(x, i)  b = Tanh(a)  y = NonZero(b) }"
    )
    sample = {"x": np.ones(10_000, np.float32), "i": np.array([10_000])}
    with pytest.raises(skewline.Error, match=r"cannot run the typical request.*Gather"):
        skewline.split(model, stages=2, sample=sample)


def test_bench_says_that_it_guessed_the_sizes_that_it_failed_on(tmp_path):
    model = parse("g (float[b, n] x) => (float[?, 5] y) { y = Reshape(x, to) }", to=np.array([-1, 5]))
    onnx.save(model, path := tmp_path / "m.onnx")
    complaint = command("bench", path, "--hint", "b=3", status=1).stderr
    assert "n=128" in complaint
    assert "guessed" in complaint
    assert "b=3" not in complaint
    command("bench", path, "--hint", "n=10", "--seconds", 0)


@pytest.mark.parametrize("words", [["bench", "--seconds", 0], ["plan", "--link", "1Gbit/s", "--ranks", 1]])
def test_a_size_that_can_have_one_value_is_not_guessed(words, tmp_path):
    model = parse(
        "g (float[n, width] x) => (float[n, width] y) { y = MatMul(x, w) }", w=np.eye(5, dtype=np.float32)
    )
    onnx.save(model, tmp_path / "m.onnx")
    report = command(words[0], tmp_path / "m.onnx", "--json", *words[1:]).stdout
    assert json.loads(report)["sizes"]["width"] == 5
