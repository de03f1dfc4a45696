"""ScatterND with indices that are known while planning, against unoptimized ONNX Runtime."""

import numpy as np
import pytest

import skewline
from helpers import assert_same, model_of, oracle


def indices_of(shape, box):
    return np.moveaxis(np.indices(shape), 0, -1)[box].copy()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("reduction", ["none", "add"])
def test_assignments_of_one_shape_go_to_their_own_slices(reduction, dynamic, draw):
    shape = (3, 5, 41)
    boxes = {"i": np.s_[:, 1:3, :20], "j": np.s_[:, ::3, 21:], "k": np.s_[::-1, 3:, 1::2]}
    weights = {name: indices_of(shape, box) for name, box in boxes.items()}
    weights["j"] -= shape
    scatter = f'ScatterND<reduction = "{reduction}">'
    feed = {"x": draw(*shape)} | {name: draw(3, 2, 20) for name in "uvw"}
    body = f"a = {scatter}(x, i, u)  b = {scatter}(a, j, v)  y = {scatter}(b, k, w)"
    model = model_of(body, feed, dynamic=dynamic, **weights)
    assert_same(
        skewline.InferenceSession(model, backend="native").run(None, feed), oracle(model).run(None, feed)
    )


def test_indices_that_follow_from_shapes_follow_each_new_one(draw):
    body = """n = Shape<end = 1>(u)  m = Squeeze(n)  r = Range(zero, m, one)  s = Add(r, m)  i = Unsqueeze(s, last)
              y = ScatterND(x, i, u)"""
    feeds = [{"x": draw(50, 3), "u": draw(rows, 3)} for rows in (2, 19, 25, 2, 0, 19)]
    model = model_of(body, feeds[0], dynamic=True, zero=np.array(0), one=np.array(1), last=np.array([1]))
    session = skewline.InferenceSession(model, backend="native")
    for feed in feeds:
        assert_same(session.run(None, feed), oracle(model).run(None, feed))
    with pytest.raises(skewline.Error, match=r"ScatterND.*index 50 is out of range"):
        session.run(None, {"x": draw(50, 3), "u": draw(26, 3)})
