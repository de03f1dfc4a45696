"""Products of one value run as one kernel, against unoptimized ONNX Runtime."""

import numpy as np
import pytest

import skewline
from helpers import assert_same, kernel_labels, model_of, oracle
from skewline import _native


@pytest.fixture(params=[False, True], ids=["plain", "paired"])
def pairing(request):
    _native.force_pairing(request.param)
    yield
    _native.force_pairing(None)


def products_by_kernel(model, feed, folder):
    return sorted(label.count("MatMul") for label in kernel_labels(model, feed, folder) if "MatMul" in label)


THREE = """a = MatMul(x, wq)  b = Add(a, bq)  q = Mul(b, half)
           k = Gemm<transB = 1>(x, wk)  c = MatMul(x, wv)  d = Add(c, bv)  v = Relu(d)"""


@pytest.mark.parametrize("widths", [(288, 288, 288), (267, 5, 333), (1, 33, 1)])
@pytest.mark.usefixtures("pairing", "vector_target")
def test_each_sibling_has_its_own_width_epilogue_and_bits(widths, draw):
    q, k, v = widths
    weights = {"wq": draw(301, q), "wk": draw(k, 301), "wv": draw(301, v), "bq": draw(q), "bv": draw(v)}
    weights["half"] = np.float32(0.5)
    feeds = [{"x": draw(rows, 301)} for rows in (0, 1, 7, 64, 131, 700)]
    models = {names: model_of(THREE, feeds[0], names, dynamic=True, **weights) for names in ("q k v", *"qkv")}
    alone = [skewline.InferenceSession(models[name], backend="native", threads=1) for name in "qkv"]
    together = skewline.InferenceSession(models["q k v"], backend="native", threads=3)
    for feed in feeds:
        results = together.run(None, feed)
        assert_same(results, oracle(models["q k v"]).run(None, feed), 1e-4)
        for result, session in zip(results, alone, strict=True):
            np.testing.assert_array_equal(result, session.run(None, feed)[0])


@pytest.mark.parametrize(
    ("body", "products"),
    [
        ("y = MatMul(x, u)  z = MatMul(x, w)", [2]),
        ("y = MatMul(x, u)  a = MatMul(x, u)  z = Tanh(a)", [1]),
        ("a = MatMul(x, u)  y = Add(a, x)  z = MatMul(x, w)", [2]),
        ("s = Slice(wide, one, nine, one)  y = MatMul(s, u)  z = MatMul(s, w)", [2]),
        ("s = Slice(wide, one, nine, one)  a = MatMul(s, u)  y = Add(a, s)  z = MatMul(s, w)", [2]),
        # The second waits for the first.
        ("y = MatMul(x, u)  a = MatMul(x, w)  z = Mul(a, y)", [1, 1]),
        ("y = MatMul(x, u)  z = MatMul(w, x)", [1, 1]),
        ("y = MatMul(x, u)  a = MatMul(w, u)  z = Add(a, x)", [1]),
    ],
)
def test_only_independent_products_of_one_value_are_joined(body, products, draw, tmp_path):
    feed = {"x": draw(8, 8), "wide": draw(8, 11)}
    model = model_of(body, feed, "y z", u=draw(8, 8), w=draw(8, 8), one=np.array([1]), nine=np.array([9]))
    session = skewline.InferenceSession(model, backend="native")
    assert_same(session.run(None, feed), oracle(model).run(None, feed))
    assert products_by_kernel(model, feed, tmp_path) == products


def test_wide_branches_stay_apart_so_that_their_results_need_not_all_be_alive(draw, tmp_path):
    feed = {"x": draw(8, 8)}
    model = model_of("y = MatMul(x, u)  z = MatMul(x, w)", feed, "y z", u=draw(8, 13), w=draw(8, 12))
    assert products_by_kernel(model, feed, tmp_path) == [1, 1]
