"""Operators that run as others, with sizes that are open. ONNX's own tests cover them with fixed ones."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import skewline
from helpers import Draw, assert_same, model_of, oracle, parse

draw = Draw()


def native(model):
    return skewline.InferenceSession(model, backend="native", threads=1)


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        *(
            (f"y = {op}(x)", 13)
            for op in ("Elu<alpha = 0.3>", "Selu", "Celu", "Softsign", "Shrink<bias = 0.2>")
        ),
        ("y = Mish(x)", 22),
        ("y = Hardmax<axis = 2>(x)", 11),
        ("y = Hardmax<axis = 1>(x)", 13),
        ("y = DepthToSpace<blocksize = 2>(x)", 9),
        ('y = DepthToSpace<blocksize = 2, mode = "CRD">(x)', 13),
        ("y = SpaceToDepth<blocksize = 2>(x)", 13),
        ("f = Flatten<axis = 2>(x)  y = EyeLike<k = -2, dtype = 7>(f)", 13),
        ("a = Neg(x)  b = Abs(x)  m = Mean(x, b, b)  y = Max(x, a, m, one)", 13),
        ("y = CenterCropPad<axes = [2, 3]>(x, sizes)", 18),
        ("t = Transpose<perm = [0, 1, 3, 2]>(x)  m = MatMul(t, x)  y = Det(m)", 13),
    ],
)
def test_open_sizes(body, opset):
    feeds = [{"x": draw(2, 8, 6, 4)}, {"x": draw(1, 4, 10, 2)}]
    model = model_of(body, feeds[0], opset=opset, dynamic=True, one=np.float32(1), sizes=np.array([3, 5]))
    ours, theirs = native(model), oracle(model)
    for feed in feeds:
        assert_same(ours.run(None, feed), theirs.run(None, feed))


@pytest.mark.parametrize("time", [0, 1])
def test_reverse_sequence_checks_its_lengths(time):
    feed = {"x": draw(4, 3, 2).swapaxes(0, time), "n": np.array([4, 1, 3])}
    body = f"y = ReverseSequence<time_axis = {time}, batch_axis = {1 - time}>(x, n)"
    model = model_of(body, feed, dynamic=True)
    session = native(model)
    assert_same(session.run(None, feed), oracle(model).run(None, feed))
    for wrong in (-1, 5):
        with pytest.raises(skewline.Error, match="out of range"):
            session.run(None, feed | {"n": np.array([1, wrong, 1])})


@pytest.mark.parametrize("op", ["LeakyRelu", "HardSwish", "Gelu", "Elu"])
def test_a_body_serves_the_types_that_a_kernel_lacks(op):
    feed = {"x": np.float64(draw(3, 7))}
    model = model_of(f"y = {op}(x)", feed)
    assert_same(native(model).run(None, feed), ReferenceEvaluator(model).run(None, feed), 1e-6)


def test_a_function_inside_a_loop():
    body = """y = Loop(n, "", x) <body = b (int64 i, bool on, s) => (bool more, next) {
                  more = Identity(on)  e = Selu(s)  next = Sub(e, x) }>"""
    feed = {"x": draw(3, 4), "n": np.array(3)}
    model = model_of(body, feed)
    assert_same(native(model).run(None, feed), oracle(model).run(None, feed))


def test_dropout_in_training_keeps_the_mean():
    feed = {"x": draw(100, 100), "training": np.array(True)}
    session = native(
        model_of("y, kept = Dropout<seed = 1>(x, ratio, training)", feed, "y kept", ratio=np.float32(0.2))
    )
    y, kept = session.run(None, feed)
    assert kept.mean() == pytest.approx(0.8, abs=0.02)
    assert_same([y], [feed["x"] * kept / np.float32(0.8)])
    assert_same(session.run(None, feed | {"training": np.array(False)}), [feed["x"], np.ones_like(kept)])


def test_a_cache_update_that_does_not_fit_fails():
    feed = {"cache": draw(2, 4, 3), "new": draw(2, 2, 3), "at": np.array([0, 3])}
    with pytest.raises(skewline.Error, match="2 positions from 3 on do not fit into 4"):
        native(model_of("y = TensorScatter(cache, new, at)", feed, opset=24)).run(None, feed)


def test_a_model_of_an_ancient_opset():
    graph = """g (float[2, 3, 4] x) => (float[2, 3, 4] y) {
                   s = Add<broadcast = 1, axis = 1>(x, b)  d = Dropout<is_test = 1>(s)  y = Relu(d) }"""
    x, b = draw(2, 3, 4), draw(3)
    x[0, 0, 0] = np.nan
    assert_same(native(parse(graph, 6, b=b)).run(None, {"x": x}), [np.maximum(x + b[:, None], 0)])


@pytest.mark.parametrize("dynamic", [False, True])
def test_hardmax_along_an_empty_axis(dynamic):
    feed = {"x": draw(2, 0, 3)}
    assert_same(
        native(model_of("y = Hardmax<axis = 1>(x)", feed, dynamic=dynamic)).run(None, feed), [feed["x"]]
    )


@pytest.mark.parametrize("aligned", [0, 1])
@pytest.mark.parametrize("size", [(1, 2, 3, 4), (2, 1, 5, 2), (1, 1, 2, 3, 4)], ids=str)
def test_affine_grid(size, aligned):
    body = f"y = AffineGrid<align_corners = {aligned}>(x, size)"
    theta, sizes = {"x": draw(size[0], len(size) - 2, len(size) - 1)}, {"size": np.array(size)}
    for model, feed in (
        (model_of(body, theta, **sizes), theta),
        (model_of(body, theta | sizes, dynamic=True), theta | sizes),
    ):
        assert_same(native(model).run(None, feed), oracle(model).run(None, feed))


def test_affine_grid_aligns_a_lone_pixel_with_the_centre():
    feed = {"x": draw(2, 2, 3), "size": np.array([2, 1, 1, 1])}
    model = model_of("y = AffineGrid<align_corners = 1>(x, size)", feed)
    assert_same(native(model).run(None, feed), [feed["x"][:, None, None, :, 2]])
