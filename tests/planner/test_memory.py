"""Running within a memory budget."""

import json
import re
import subprocess

import numpy as np
import onnx
import pytest

import seeded_encoder
import skewline
from helpers import Draw, assert_same, command, oracle, parse

CONFIG = seeded_encoder.Config(layers=4, width=128, heads=4, hidden=512, vocabulary=2000)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    path = tmp_path_factory.mktemp("memory") / "encoder.onnx"
    onnx.save(seeded_encoder.build(CONFIG), path)
    return path


def sentence(length, seed=0):
    ids = np.random.default_rng(seed).integers(0, CONFIG.vocabulary, (1, length))
    return dict(zip(seeded_encoder.INPUTS, (ids, np.ones_like(ids), ids % 2), strict=True))


def least_in(error):
    return re.search(r"the least that would do is (\S+)", str(error))[1]


@pytest.mark.parametrize("options", [{}, {"stages": 2}, {"threads": 1}])
def test_streamed_weights_give_the_same_results_and_a_request_fails_alone(encoder, options):
    feeds = [sentence(1 + seed % 7, seed) for seed in range(30)]
    with skewline.InferenceSession(encoder, max_memory="4MiB", **options) as session:
        assert_same(list(session.map(feeds)), [oracle(encoder).run(None, feed) for feed in feeds])
        assert "are loaded in" in session.describe()
        bad = feeds[3] | {"input_ids": feeds[3]["input_ids"] + CONFIG.vocabulary}
        futures = [session.submit(feed) for feed in (feeds[1], bad, feeds[2])]
        for fails in (futures[1].result, lambda: session.run(None, bad)):
            with pytest.raises(skewline.Error, match="out of range"):
                fails()
        assert_same(
            [futures[2].result(), session.run(None, feeds[2])], [oracle(encoder).run(None, feeds[2])] * 2
        )


def test_requests_share_loads(encoder, tmp_path):
    np.savez(tmp_path / "in.npz", **{name: np.stack([array] * 32) for name, array in sentence(4).items()})
    files = (
        "--input",
        tmp_path / "in.npz",
        "--output",
        tmp_path / "out.npz",
        "--trace",
        tmp_path / "trace.json",
    )
    command("run", encoder, "--stream", "--max-memory", "4MiB", *files)
    names = [event["name"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]]
    rounds = sum(name == "stage 0" for name in names)
    assert 0 < rounds < 16
    assert sum(name.startswith("load weights") for name in names) > rounds


def test_a_refusal_names_the_least_budget_that_works(encoder):
    with pytest.raises(skewline.OptionError, match="too small") as refusal:
        skewline.InferenceSession(encoder, max_memory=1000)
    least, feed = least_in(refusal.value), sentence(128)
    session = skewline.InferenceSession(encoder, max_memory=least)
    assert_same(session.run(None, feed), oracle(encoder).run(None, feed))
    with pytest.raises(skewline.OptionError, match="too small") as refusal:
        session.run(None, sentence(512))
    assert_same(session.run(None, sentence(9)), oracle(encoder).run(None, sentence(9)))
    skewline.InferenceSession(encoder, max_memory=least_in(refusal.value)).run(None, sentence(512))
    with pytest.raises(skewline.OptionError, match="too small"):
        skewline.InferenceSession(encoder, max_memory=f"{int(least[:-3]) - 1}MiB").run(None, feed)


def test_each_request_that_fits_alone_is_served_whatever_came_before(draw):
    model = parse(
        "g (float[b, s, 64] x) => (float[b, s, 64] y) { p = MatMul(x, w)  y = Relu(p) }", w=draw(64, 64)
    )
    session = skewline.InferenceSession(model, threads=1, max_memory="8MiB")
    for shape in (400, 1, 64), (1, 400, 64), (400, 2, 64), (20, 20, 64):
        feed = {"x": draw(*shape)}
        assert_same(session.run(None, feed), oracle(model).run(None, feed))


GROWING = {
    "a shape that is data": "e = Expand(x, n)  y = ReduceSum<keepdims = 0>(e)",
    "a kernel of ONNX Runtime": "e = Expand(x, n)  p = Pad(e, no_pads)  t = Asinh(p)  y = ReduceSum<keepdims = 0>(t)",
    "a loop that grows": """count = ReduceProd<keepdims = 0>(n)
        s = Loop<body = b (int64 i, bool go) => (bool on, float[999] row) { on = Identity(go)  row = Expand(x, width) }>(count, yes)
        y = ReduceSum<keepdims = 0>(s)""",
}


@pytest.mark.parametrize("backend", ["auto", "ort"])
@pytest.mark.parametrize("body", GROWING)
def test_sizes_that_follow_from_values_are_held_to_the_budget(body, backend):
    model = parse(
        f"g (float[1] x, int64[4] n) => (float y) {{ {GROWING[body]} }}",
        no_pads=np.zeros(8, np.int64),
        width=[999],
        yes=True,
    )
    session = skewline.InferenceSession(model, threads=1, max_memory="4MiB", backend=backend)
    small, large = ({"x": np.float32([-0.5]), "n": np.array([size, 2, size, 3])} for size in (3, 1000))
    for _ in range(2):
        assert_same(session.run(None, small), oracle(model).run(None, small))
        with pytest.raises(skewline.Error, match="memory budget"):
            session.run(None, large)


def test_a_state_that_grows_is_held_to_the_budget(draw):
    model = parse(
        "g (float[99, 999] x, float[n, 999] h) => (float[m, 999] next) { next = Concat<axis = 0>(h, x) }"
    )
    session = skewline.InferenceSession(model, threads=1, max_memory="8MiB", carry={"next": "h"})
    x, sizes = draw(99, 999), []
    session.run(None, {"x": x, "h": x})
    with pytest.raises(skewline.Error, match="memory budget"):
        sizes.extend(session.run(None, {"x": x})[0].nbytes for _ in range(50))
    assert 3 << 20 < sizes[-1] < 6 << 20


def test_a_carried_state_outlives_the_plan_that_a_larger_request_replaces(draw):
    model = parse(
        "g (float[n, 8] x, float[1, 8] h) => (float[1, 8] next) { s = ReduceSum(x, rows)  next = Sub(s, h) }",
        rows=[0],
    )
    session, state = skewline.InferenceSession(model, max_memory="1MiB", carry={"next": "h"}), draw(1, 8)
    for index, rows in enumerate((1, 50, 2, 900)):
        feed = {"x": draw(rows, 8), "h": state}
        (state,) = oracle(model).run(None, feed)
        assert_same(session.run(None, {"x": feed["x"]} if index else feed), [state])
    with pytest.raises(skewline.OptionError, match="too small"):
        session.run(None, {"x": draw(50_000, 8)})


def test_a_model_that_fits_is_not_streamed_and_one_in_memory_cannot_be(encoder):
    assert "loaded" not in skewline.InferenceSession(encoder, max_memory="1GiB").describe()
    with pytest.raises(skewline.OptionError, match="too small"):
        skewline.InferenceSession(encoder.read_bytes(), max_memory="4MiB")
    with pytest.raises(skewline.OptionError, match="replicas cannot stream"):
        skewline.InferenceSession(encoder, max_memory="4MiB", replicas=2, threads=2)


def test_convolutions_a_fallback_and_a_state_are_streamed_around(tmp_path, draw):
    layers = " ".join(
        f"c{k} = Conv<pads = [1, 1, 1, 1]>(x{k}, w{k})  x{k + 1} = Tanh(c{k})" for k in range(8)
    )
    model = parse(
        f"""g (float[1, 64, 24, 24] x, float[1, 64, 24, 24] h) => (float[1, 64, 24, 24] y, float[1, 64, 24, 24] x8) {{
            x0 = Add(x, h)  {layers}  y = Asinh(x8) }}""",
        **{f"w{k}": draw(64, 64, 3, 3) / 24 for k in range(8)},
    )
    onnx.save(model, tmp_path / "m.onnx")
    session = skewline.InferenceSession(tmp_path / "m.onnx", max_memory="4MiB", carry={"x8": "h"})
    assert "for each request" in session.describe()
    xs, state = draw(3, 1, 64, 24, 24), draw(1, 64, 24, 24)
    for x, got in zip(xs, session.map([{"x": xs[0], "h": state}, {"x": xs[1]}, {"x": xs[2]}]), strict=True):
        y, state = oracle(model).run(None, {"x": x, "h": state})
        assert_same(got, [y, state], 1e-4)


def test_the_process_stays_within_the_budget(tmp_path):
    """The weights are 200 MiB, and half of them are recipes: the scales are folded into them."""
    matrix, nodes, weights = Draw()(1024, 1024) / 32, "", {}
    for k in range(50):
        weights |= {f"w{k}": np.roll(matrix, k), f"k{k}": Draw(k)(1024)}
        nodes += (
            f"p{k} = Gemm(x{k}, w{k})  q{k} = {'Mul' if k % 2 else 'Sub'}(p{k}, k{k})  x{k + 1} = Tanh(q{k}) "
        )
    onnx.save(
        parse(f"g (float[4, 1024] x0) => (float[4, 1024] x50) {{ {nodes} }}", **weights), tmp_path / "m.onnx"
    )
    np.savez(tmp_path / "in.npz", x0=Draw(1)(3, 4, 1024))
    # Unlike the peak that a parent is told, this one does not count the memory from before exec.
    source = """
import re, sys, numpy, skewline
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
before, session = peak(), skewline.InferenceSession(sys.argv[1], max_memory="40MiB")
numpy.save(sys.argv[3], list(session.map({"x0": x} for x in numpy.load(sys.argv[2])["x0"])))
print(peak() - before)
"""
    files = [tmp_path / name for name in ("m.onnx", "in.npz", "out.npy")]
    grown = float(subprocess.run(["python", "-c", source, *files], capture_output=True, check=True).stdout)
    assert grown < 40 + 25
    assert_same(
        list(np.load(files[2])[2]), oracle(files[0]).run(None, {"x0": np.load(files[1])["x0"][2]}), 1e-3
    )


def test_a_stream_takes_stages_by_itself_where_the_weights_of_replicas_would_not_fit(encoder):
    options = {"backend": "ort", "threads": 4}

    def plan(budget):
        flags = ("--backend", "ort", "--threads", 4, "--max-memory", budget, "--stream", "--json")
        report = json.loads(command("plan", encoder, *flags).stdout)
        return report["replicas"], len(report["stages"]), report["reason"]

    assert plan("100MiB")[:2] == (4, 1)
    replicas, stages, reason = plan("32MiB")
    assert replicas == 1 < stages
    assert "replicas would not fit into the memory, but stages" in reason
    assert plan("16MiB") == (1, 1, "replicas would not fit into the memory")

    feeds = [sentence(128, seed) for seed in range(6)]
    with skewline.InferenceSession(encoder, max_memory="32MiB", **options) as session:
        assert_same(list(session.map(feeds)), [oracle(encoder).run(None, feed) for feed in feeds])
        assert f"A stream runs on {stages} stages" in session.describe()


def test_a_table_that_all_layers_read_counts_once(tmp_path, draw):
    layers = " ".join(f"a{n} = Mul(h{n}, table)  h{n + 1} = Softmax(a{n})" for n in range(40))
    model = parse(f"g (float[512, 512] h0) => (float[512, 512] h40) {{ {layers} }}", table=draw(512, 512))
    onnx.save(model, path := tmp_path / "m.onnx")
    feed = {"h0": draw(512, 512)}
    with skewline.InferenceSession(path, max_memory="16MiB", threads=1) as session:
        assert_same(session.run(None, feed), oracle(model).run(None, feed))
        assert "are loaded in" not in session.describe()
