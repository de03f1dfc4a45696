"""The layout of convolutions on its way through Reshapes, against unoptimized ONNX Runtime."""

import numpy as np
import pytest

import skewline
from helpers import assert_same, kernels_of, model_of, oracle


def check(body, feeds, **weights):
    """Only the channels of `x` are fixed."""
    model = model_of(body, feeds[0], dynamic=True, **weights)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = feeds[0]["x"].shape[1]
    session = skewline.InferenceSession(model, backend="native", stages=1)
    for feed in feeds:
        assert_same(session.run(None, feed), oracle(model).run(None, feed))
    return model


@pytest.mark.parametrize(
    "target",
    [(0, 0, -1), (0, 6, -1), (2, 6, 0, 2, -1), (0, 0, -1, 0), (0, -1, 4, 6), (0, 3, -1), (1, 6, -1), (0, -1)],
)
def test_a_reshape_after_a_convolution(target, draw):
    body = "c = Conv(x, w)  r = Reshape(c, target)  y = Tanh(r)"
    check(body, [{"x": draw(2, 5, 6, 4)}], w=draw(6, 5, 1, 1), target=np.array(target))


def test_tokens_become_a_map_and_tokens_again_without_moving(draw, tmp_path):
    body = """c = Conv(x, w)  f = Reshape(c, flat)  t = Transpose<perm=[0,2,1]>(f)  p = MatMul(t, m)
              u = Transpose<perm=[0,2,1]>(p)  s = Shape(c)  r = Reshape(u, s)
              d = Conv<group=6, pads=[1,1,1,1]>(r, own)  g = Reshape(d, flat)  a = Tanh(g)
              y = Transpose<perm=[0,2,1]>(a)"""
    weights = {
        "w": draw(6, 5, 1, 1),
        "m": draw(6, 6) / 8,
        "own": draw(6, 1, 3, 3),
        "flat": np.array([0, 0, -1]),
    }
    feeds = [{"x": draw(2, 5, 6, 4)}, {"x": draw(1, 5, 3, 7)}]
    # Only the input changes its layout.
    assert kernels_of(check(body, feeds, **weights), feeds[0], tmp_path).count("Copy") == 1
