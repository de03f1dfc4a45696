"""Kernels whose results have sizes that depend on data, against unoptimized ONNX Runtime."""

import numpy as np
import pytest

import skewline
from helpers import assert_same, model_of, oracle


def check(body, feeds, outputs="y", **weights):
    model = model_of(body, feeds[0], outputs, dynamic=True, **weights)
    ours, theirs = skewline.InferenceSession(model, backend="native", threads=2), oracle(model)
    for feed in feeds:
        assert_same(ours.run(None, feed), theirs.run(None, feed))


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
def test_non_zero(dtype, draw):
    arrays = [draw(3, 4, 5).round(), np.zeros((2, 1, 3)), draw(2, 0, 3)]
    check("y = NonZero(x)", [{"x": x.astype(dtype)} for x in arrays])


@pytest.mark.parametrize("axis", ["", "<axis = 1>", "<axis = -1>"])
def test_compress_takes_a_condition_of_any_length(axis, draw):
    check(f"y = Compress{axis}(x, c)", [{"x": draw(3, 4, 5), "c": draw(n) > 0} for n in (0, 3, 4, 70)])


@pytest.mark.parametrize("attributes", ["sorted = 0", "sorted = 1", "axis = 1", "axis = -1, sorted = 0"])
def test_unique(attributes, draw):
    feeds = [{"x": (draw(2, 9, n) / 2).round()} for n in (1, 2, 12)]
    check(f"y, first, inverse, counts = Unique<{attributes}>(x)", feeds, "y first inverse counts")


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("limits", ["most", "most, overlap", "most, overlap, least"])
def test_suppression_breaks_ties_by_place(centred, limits, draw):
    check(
        f"y = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, {limits})",
        [{"boxes": abs(draw(2, n, 4)), "scores": draw(2, 3, n).round(1)} for n in (1, 60)],
        most=np.array([20]),
        overlap=np.float32([0.3]),
        least=np.float32([0.1]),
    )


@pytest.mark.parametrize("overlap", [0, 0.25, 1 / 3, 0.5, 1])
def test_suppression_of_many_boxes_is_exact_at_the_threshold(overlap, draw):
    """Whole corners give ratios that equal the threshold, and boxes that are empty or only touch."""
    corners = (draw(1, 700, 2) * 9).round()
    boxes = np.concatenate([corners, corners + (draw(1, 700, 2) * 3).round()], axis=2)
    check(
        "y = NonMaxSuppression(boxes, scores, most, overlap)",
        [{"boxes": boxes, "scores": draw(1, 2, 700)}],
        most=np.array([2**62]),
        overlap=np.float32([overlap]),
    )
