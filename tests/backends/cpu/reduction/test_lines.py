"""Operators along one axis, whose lines may be short or long and dense or apart, against NumPy."""

import numpy as np
import pytest

import skewline
from helpers import Draw, model_of

# As [outer, length, inner].
SHAPES = [(1, 1, 1), (517, 2, 1), (300, 3, 1), (33, 8, 1), (270, 21, 1), (9, 25, 1), (40, 333, 1)]
SHAPES += [(3, 5, 3), (2, 21, 4), (2, 3, 523), (3, 70, 67), (1, 2100, 5)]
each_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)


def run(body, x, outputs="y", **weights):
    model = model_of(body, {"x": x}, outputs, **weights)
    return skewline.InferenceSession(model, backend="native", threads=2).run(None, {"x": x})


def awkward(shape):
    """Many ties, both zeros, and in a third of the lines NaN or an infinity."""
    draw, random = Draw(3), np.random.default_rng(3)
    x = (draw(*shape) * 2).round() / 2
    rare = random.random(shape) < 0.4 / shape[1]
    x[rare] = random.choice(np.float32([np.nan, np.inf, -np.inf]), rare.sum())
    x[-1, :, -1] = -np.inf
    return x


@each_shape
@pytest.mark.usefixtures("vector_target")
def test_softmax(shape, draw):
    for x in (draw(*shape) * 9, awkward(shape)):
        with np.errstate(invalid="ignore"):
            shifted = np.float64(x) - x.max(1, keepdims=True)
            logarithm = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
        y, z = run("y = Softmax<axis = 1>(x)  z = LogSoftmax<axis = 1>(x)", x, "y z")
        np.testing.assert_allclose(y, np.exp(logarithm), rtol=2e-5, atol=1e-37)
        np.testing.assert_allclose(z, logarithm, rtol=1e-5, atol=5e-7)


@pytest.mark.usefixtures("vector_target")
def test_the_logarithm_of_a_near_certainty_is_not_lost():
    (y,) = run("y = LogSoftmax(x)", np.float32([[0, -30, -31]]))
    np.testing.assert_allclose(y[0, 0], -np.exp(-30) - np.exp(-31), rtol=1e-5)


@each_shape
@pytest.mark.usefixtures("vector_target")
def test_the_place_of_the_first_extreme(shape, draw):
    for x in (draw(*shape), awkward(shape)):
        y, z = run("y = ArgMax<axis = 1>(x)  z = ArgMin<axis = 1>(x)", x, "y z")
        np.testing.assert_array_equal(y, x.argmax(1, keepdims=True))
        np.testing.assert_array_equal(z, x.argmin(1, keepdims=True))


@each_shape
@pytest.mark.usefixtures("vector_target")
def test_reductions(shape):
    x = awkward(shape)
    results = run(
        "y = ReduceMean(x, one)  z = ReduceMax(x, one)  w = ReduceMin(x, one)", x, "y z w", one=np.array([1])
    )
    with np.errstate(invalid="ignore"):
        for result, reduce in zip(results, (np.mean, np.max, np.min), strict=True):
            np.testing.assert_allclose(result, reduce(x, 1, keepdims=True), rtol=1e-6)


@each_shape
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_running_sums(shape, exclusive, reverse, draw):
    x, order = (draw(*shape) * 9).round(), np.s_[:, :: -1 if reverse else 1]
    (y,) = run(f"y = CumSum<exclusive = {exclusive}, reverse = {reverse}>(x, one)", x, one=np.array(1))
    np.testing.assert_array_equal(y, x[order].cumsum(1)[order] - exclusive * x)


@pytest.mark.parametrize("count", [1, 2, 32, 33, 150, 1000])
@pytest.mark.parametrize("largest", [0, 1])
def test_the_best_of_a_line_break_ties_by_place(count, largest, draw):
    shape = (3, 1000, 2)
    rising = np.sort(draw(*shape), 1)
    mostly_nan = np.where(draw(*shape) > -1, np.nan, draw(*shape))
    for x in (
        draw(*shape),
        awkward(shape),
        rising,
        -rising,
        mostly_nan,
        (draw(*shape) * 50).astype(np.int64),
    ):
        # NumPy puts NaN last. Sorting the reversed line, and reversing that, keeps ties in order.
        order = (
            999 - np.argsort(x[:, ::-1], 1, kind="stable")[:, ::-1]
            if largest
            else np.argsort(x, 1, kind="stable")
        )
        y, places = run(f"y, z = TopK<axis = 1, largest = {largest}>(x, k)", x, "y z", k=np.array([count]))
        np.testing.assert_array_equal(places, order[:, :count])
        np.testing.assert_array_equal(y, np.take_along_axis(x, places, 1))
