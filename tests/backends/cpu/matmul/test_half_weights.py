"""Models of half precision, against float32 arithmetic that is rounded after each node."""

import ml_dtypes
import numpy as np
import pytest

import skewline
from helpers import assert_same, model_of, oracle


@pytest.mark.usefixtures("vector_target")
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("body", "x", "w"),
    [
        ("y = MatMul(x, w)", (1, 301), (301, 275)),
        ("y = Gemm<transB = 1>(x, w, b)", (29, 301), (275, 301)),
        ("y = Conv(x, w, b)", (1, 130, 3, 5), (275, 130, 1, 1)),
        ("y = Conv<pads = [1, 1, 1, 1]>(x, w, b)", (1, 213, 3, 4), (275, 213, 3, 3)),
        ("y = Conv<pads = [1, 1, 1, 1]>(x, w, b)", (1, 71, 13, 14), (275, 71, 3, 3)),
        ("y = ConvTranspose<strides = [2]>(x, w, b)", (1, 3, 5), (3, 275, 3)),
    ],
)
def test_products(half, body, x, w, draw):
    x, w, b = (draw(*sizes).astype(half) for sizes in (x, w, (275,)))
    wide = {"x": np.float32(x)}
    want = oracle(model_of(body, wide, w=np.float32(w), b=np.float32(b))).run(None, wide)
    session = skewline.InferenceSession(
        model_of(body, {"x": x}, opset=22, w=w, b=b), backend="native", threads=2
    )
    [got] = session.run(None, {"x": x})
    assert got.dtype == half
    assert_same([np.float32(got)], want, float(ml_dtypes.finfo(half).eps) / 2)


def test_float32_is_kept_between_nodes_but_casts_round():
    feed = {"x": np.float16([[2048, 4096]]), "n": np.array([2049])}
    body = """s = Add(x, one)  t = Transpose(s)  u = Transpose(x)  y = Sub(t, u)
              wide = Cast<to = 1>(s)  c = Cast<to = 10>(n)  z = Sub(c, x)"""
    session = skewline.InferenceSession(model_of(body, feed, "y wide z", one=np.float16(1)), backend="native")
    assert_same(
        session.run(None, feed), [np.float16([[1], [1]]), np.float32(feed["x"]), np.float16([[0, -2048]])]
    )


def test_random_numbers():
    feed = {"x": np.zeros(4000, np.float16)}
    model = model_of("y = RandomNormalLike<dtype = 10, mean = 3.0, seed = 1.0>(x)", feed)
    [y] = skewline.InferenceSession(model, backend="native").run(None, feed)
    assert y.dtype == np.float16
    assert np.float32(y).mean() == pytest.approx(3, abs=0.06)
