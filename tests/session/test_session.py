import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import seeded_encoder
import skewline
from helpers import assert_same, model_of, oracle, parse

ENCODER = seeded_encoder.build(
    seeded_encoder.Config(layers=2, width=36, heads=3, hidden=50, vocabulary=99, positions=40)
)


def sentence(seed):
    random = np.random.default_rng(seed)
    shape = (random.integers(1, 4), random.integers(1, 40))
    return {
        name: random.integers(0, high, shape)
        for name, high in zip(seeded_encoder.INPUTS, (99, 2, 2), strict=True)
    }


@pytest.fixture(scope="module")
def session():
    return skewline.InferenceSession(ENCODER, stages=2, backend="native")


@pytest.mark.parametrize(
    "options",
    [{}, {"stages": 2, "devices": ["cpu:0"]}, {"stages": 5, "threads": 3}, {"stages": 3, "backend": "ort"}],
)
def test_a_transformer_streams_changing_shapes(options):
    feeds, reference = [sentence(seed) for seed in range(20)], oracle(ENCODER)
    results = list(skewline.InferenceSession(ENCODER, **{"backend": "native"} | options).map(feeds))
    assert_same(results, [reference.run(None, feed) for feed in feeds])


@pytest.mark.parametrize("stages", [1, 3])
def test_a_convolutional_network_with_every_kind_of_block(stages, draw):
    body = """
        a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, stem) n = BatchNormalization(a, g, b, m, v) r = Relu(n)
        d = Conv<group=10, pads=[1,1,1,1]>(r, depth) h = HardSwish(d)
        p = GlobalAveragePool(h) e = Conv(p, gate, b) s = Sigmoid(e) t = Mul(h, s) u = Add(t, r)
        o = BatchNormalization(u, g, b, m, v) c = Concat<axis=1>(o, r) k = MaxPool<kernel_shape=[2,2]>(c)
        q = GlobalMaxPool(k) f = Flatten(q) y = Gemm<transB=1>(f, head)"""
    weights = {
        "stem": draw(10, 3, 3, 3),
        "depth": draw(10, 1, 3, 3),
        "gate": draw(10, 10, 1, 1),
        "head": draw(7, 20),
    }
    model = parse(
        f"g (float[N,3,H,W] x) => (float[N,7] y) {{ {body} }}",
        g=draw(10),
        b=draw(10),
        m=draw(10),
        v=np.abs(draw(10)),
        **weights,
    )
    feeds = [{"x": draw(2, 3, 9, 14)}, {"x": draw(1, 3, 21, 6)}]
    results = list(skewline.InferenceSession(model, stages=stages, backend="native").map(feeds))
    assert_same(results, [oracle(model).run(None, feed) for feed in feeds])


def test_a_shape_that_depends_on_data():
    model = model_of(
        "n = ReduceMax<keepdims=0>(x) y = Range(zero, n, one)",
        {"x": np.arange(3)},
        zero=np.int64(0),
        one=np.int64(1),
    )
    session = skewline.InferenceSession(model, backend="native")
    for longest in (4, 2, 4, 0):
        assert_same(session.run(None, {"x": np.array([0, longest, -1])}), [np.arange(longest)])


def test_describes_inputs_and_outputs_as_onnxruntime_does(session):
    for ours, theirs in [
        (session.get_inputs(), oracle(ENCODER).get_inputs()),
        (session.get_outputs(), oracle(ENCODER).get_outputs()),
    ]:
        assert [(v.name, v.type, v.shape) for v in ours] == [(v.name, v.type, v.shape) for v in theirs]


IDS = np.ones((1, 4), np.int64)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"input_ids": None},
            r"'input_ids' is missing: expected int64\[batch, seq\], but got only 'attention_mask'",
        ),
        ({"input_id": IDS}, "no input 'input_id'.*did you mean 'input_ids'"),
        ({"input_ids": IDS.astype(np.int32)}, r"expected int64\[batch, seq\], but got int32\[1, 4\]"),
        ({"input_ids": IDS[0]}, r"expected int64\[batch, seq\], but got int64\[4\]"),
        ({"token_type_ids": IDS[:, :3]}, r"with seq = 4, as in 'input_ids', but got int64\[1, 3\]"),
        ({"input_ids": [[0.5, 1, 2, 3]]}, "but got float64"),
        ({"input_ids": 99 * IDS}, "Gather node 'Gather_.*index 99 is out of range"),
        (dict.fromkeys(seeded_encoder.INPUTS, np.ones((1, 41), np.int64)), "Add node .* cannot be broadcast"),
    ],
)
def test_a_bad_request_is_explained_and_harms_no_other(session, change, message):
    feed = {k: v for k, v in (dict.fromkeys(seeded_encoder.INPUTS, IDS) | change).items() if v is not None}
    with pytest.raises(skewline.Error, match=message):
        session.run(None, feed)
    stream = session.map([sentence(0), feed])
    assert_same(next(stream), oracle(ENCODER).run(None, sentence(0)))
    with pytest.raises(skewline.Error, match=message):
        next(stream)


def test_arrays_of_any_layout_and_plain_lists(draw):
    session, x = (
        skewline.InferenceSession(parse("g (float[A,B] x) => (float[A,B] y) { y = Neg(x) }")),
        draw(4, 6),
    )
    for given in (x.T, x[::-1, ::2], x.astype(">f4"), x.tolist(), x[:0]):
        assert_same(session.run(["y"], {"x": given}), [-np.asarray(given, np.float32)])


def test_results_share_memory_with_nothing(draw):
    feed = {"x": draw(2, 3)}
    session = skewline.InferenceSession(
        model_of("a = Flatten(x) b = Neg(x) c = Identity(b) d = Identity(w)", feed, "a b c d", w=draw(4))
    )
    arrays = [feed["x"], *session.run(None, feed), *session.run(None, feed)]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))


def test_a_default_is_used_unless_it_is_replaced():
    session = skewline.InferenceSession(
        parse("g (float[1] x, float[1] k) => (float[1] y) { d = Add(k, k) y = Add(x, d) }", k=np.float32([3]))
    )
    assert [value.name for value in session.get_inputs()] == ["x"]
    assert session.run(None, {"x": [1]})[0] == 7
    assert session.run(None, {"x": [1], "k": [-2]})[0] == -3


def test_map_reads_a_bounded_way_ahead_and_copies_what_it_reads():
    session, reused, taken = (
        skewline.InferenceSession(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")),
        np.zeros(1, np.float32),
        [],
    )

    def endless():
        for number in itertools.count():
            taken.append(number)
            reused[0] = number
            yield {"x": reused}

    stream = session.map(endless())
    assert [next(stream)[0][0] for _ in range(50)] == [-n for n in range(50)]
    stream.close()
    for thread in threading.enumerate():
        if thread.name == "skewline-reader":
            thread.join(10)
            assert not thread.is_alive()
    assert len(taken) < 60


def test_many_threads_share_a_session(session):
    feeds = [sentence(seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), feeds))
    assert_same(results, list(session.map(feeds)), 0)


def test_python_goes_on_while_a_request_computes(draw):
    feed = {"x": draw(1500, 1500)}
    session = skewline.InferenceSession(model_of("p = MatMul(x, x) y = MatMul(p, x)", feed), threads=1)
    with ThreadPoolExecutor(1) as pool:
        running, turns = pool.submit(session.run, None, feed), 0
        while not running.done():
            turns += 1
            time.sleep(0)
    assert turns > 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stages": 0}, "at least 1"),
        ({"stages": 900}, "cannot be cut into 900 stages"),
        ({"backend": "gpu"}, "auto, native or ort"),
        ({"hints": {"sq": 3}}, "did you mean 'seq'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(skewline.OptionError, match=message):
        skewline.InferenceSession(ENCODER, **options)


def test_the_first_request_decides_the_plan_unless_hints_do():
    unhinted, hinted = (
        skewline.InferenceSession(ENCODER, stages=2, hints=hints) for hints in ({}, {"seq": 30})
    )
    for session, sizes in [(unhinted, "batch=1, seq=4"), (hinted, "batch=1, seq=30")]:
        session.run(None, dict.fromkeys(seeded_encoder.INPUTS, IDS))
        assert sizes in session.describe()


def test_a_huge_result_is_used_again_only_once_the_caller_has_dropped_it(draw):
    feeds = [{"a": draw(3000, 1), "b": draw(1, 3000)} for _ in range(3)]
    session = skewline.InferenceSession(model_of("y = Add(a, b)", feeds[0]))
    kept, dropped = (session.run(None, feed)[0] for feed in feeds[:2])
    address = dropped.ctypes.data
    del dropped
    blocker = np.ones_like(kept)
    (last,) = session.run(None, feeds[2])
    assert last.ctypes.data == address != blocker.ctypes.data
    del session
    for result, feed in [(kept, feeds[0]), (last, feeds[2])]:
        np.testing.assert_array_equal(result, feed["a"] + feed["b"])
