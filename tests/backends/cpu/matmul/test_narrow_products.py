"""Products and convolutions with up to three results for each row, against unoptimized ONNX Runtime."""

import numpy as np
import pytest

import skewline
from helpers import assert_same, model_of, oracle


@pytest.mark.parametrize("outputs", [1, 2, 3])
@pytest.mark.parametrize(
    ("body", "x", "w"),
    [
        ("p = Gemm<transB = 1>(x, w, b)", (131, 77), (77,)),
        ("p = Gemm<transB = 1>(x, w, b)", (1, 3001), (3001,)),
        ("p = Conv<pads = [50, 50]>(x, w, b)", (2, 1, 999), (1, 101)),
        ("p = Conv(x, w, b)", (2, 75, 9, 7), (75, 1, 1)),
        ("p = Conv<pads = [3, 3]>(x, w, b)", (2, 13, 701), (13, 7)),
        ("p = Conv<pads = [3, 3], dilations = [3]>(x, w, b)", (1, 73, 301), (73, 3)),
        ("p = Conv<pads = [2, 1, 0, 1], strides = [1, 2]>(x, w, b)", (1, 21, 11, 131), (21, 2, 4)),
    ],
)
@pytest.mark.usefixtures("vector_target")
def test_with_a_bias_a_residual_and_a_clamp(body, x, w, outputs, draw):
    feed, weights = {"x": draw(*x)}, {"w": draw(outputs, *w), "b": draw(outputs)}
    feed["r"] = draw(*oracle(model_of(body, feed, "p", **weights)).run(None, feed)[0].shape)
    model = model_of(f"{body}  s = Add(p, r)  y = Relu(s)", feed, **weights)
    alone, shared = (
        skewline.InferenceSession(model, backend="native", threads=n).run(None, feed) for n in (1, 3)
    )
    assert_same(alone, oracle(model).run(None, feed), 1e-4)
    np.testing.assert_array_equal(alone, shared)


@pytest.mark.parametrize("queries", [(77,), (77, 1), (2, 77, 3)])
@pytest.mark.usefixtures("vector_target")
def test_a_few_queries_that_come_with_the_request(queries, draw):
    feed = {"x": draw(2, 131, 77), "q": draw(*queries)}
    model = model_of("p = MatMul(x, q)  y = Tanh(p)", feed)
    got = skewline.InferenceSession(model, backend="native", threads=2).run(None, feed)
    assert_same(got, oracle(model).run(None, feed), 1e-4)
