"""Products of one row with matrices that are read where they lie."""

import numpy as np
import pytest

import skewline
from helpers import assert_same, model_of, oracle

ATTENTION = "t = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, t)  p = Softmax(s)  y = MatMul(p, v)"


@pytest.mark.parametrize(("keys", "width"), [(1, 1), (3, 7), (37, 64), (150, 203), (5, 0)])
@pytest.mark.parametrize("body", [ATTENTION, "t = Transpose<perm = [0, 1, 3, 2]>(k)  y = MatMul(q, t)"])
def test_one_query_against_many_keys(body, keys, width, draw, vector_target):
    feed = {"q": draw(2, 3, 1, width), "k": draw(2, 1, keys, width), "v": draw(2, 3, keys, width + 2)}
    model = model_of(body, feed)
    got = skewline.InferenceSession(model, backend="native", threads=2).run(None, feed)
    if width > 0:
        assert_same(got, oracle(model).run(None, feed))
    else:
        assert_same(
            got, [feed["v"].mean(2, keepdims=True) if body == ATTENTION else np.zeros((2, 3, 1, keys), "f")]
        )


@pytest.mark.parametrize("rows", [1, 29])
@pytest.mark.parametrize(
    "product", ["p = MatMul(q, m)", "t = Transpose<perm = [0, 2, 1]>(k)  p = MatMul(q, t)"]
)
def test_a_wide_factor_goes_in_slabs(product, rows, draw, vector_target):
    feed = {"q": draw(2, rows, 300), "m": draw(2, 300, 777), "k": draw(1, 777, 300), "r": draw(2, rows, 777)}
    model = model_of(f"{product}  s = Mul(p, b)  y = Add(s, r)", feed, b=draw(777))
    got = skewline.InferenceSession(model, backend="native", threads=2).run(None, feed)
    assert_same(got, oracle(model).run(None, feed))
