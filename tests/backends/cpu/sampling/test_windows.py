"""Kernels that spread or sample windows, against ONNX Runtime and ONNX's reference."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import skewline
from helpers import assert_same, model_of, oracle


def native(model):
    return skewline.InferenceSession(model, backend="native", threads=2)


@pytest.mark.parametrize(
    ("attributes", "weights", "outputs"),
    [
        ("strides = [2], pads = [1, 1], output_padding = [1], group = 6", (6, 1, 3), 6),
        ("strides = [3], dilations = [2], group = 2", (6, 5, 2), 10),
        ("strides = [2, 3], pads = [1, 0, 0, 2], dilations = [2, 1]", (6, 7, 3, 2), 7),
        ("strides = [2, 1, 2], group = 3, pads = [0, 1, 0, 1, 0, 0]", (6, 2, 3, 2, 1), 6),
    ],
)
def test_any_transposed_convolution(attributes, weights, outputs, draw):
    feeds = [{"x": draw(*sizes[: len(weights)])} for sizes in [(2, 6, 5, 4, 3), (1, 6, 9, 2, 1)]]
    body = f"c = ConvTranspose<{attributes}>(x, w, b)  y = Tanh(c)"
    model = model_of(body, feeds[0], dynamic=True, w=draw(*weights), b=draw(outputs))
    ours, theirs = native(model), oracle(model)
    for feed in feeds:
        assert_same(ours.run(None, feed), theirs.run(None, feed))


def test_columns_must_fit_their_image(draw):
    feed = {"x": draw(2, 12, 12), "image": np.array([5, 6]), "block": np.array([2, 3])}
    body = "y = Col2Im<strides = [2, 1], dilations = [2, 1], pads = [1, 0, 1, 0]>(x, image, block)"
    model = model_of(body, feed, dynamic=True)
    for backend in ("native", "ort"):
        session = skewline.InferenceSession(model, backend=backend)
        assert_same(session.run(None, feed), oracle(model).run(None, feed))
        for block in ([], [0, 3], [2, 2], [2, 9]):
            with pytest.raises(skewline.Error, match="Col2Im"):
                session.run(None, feed | {"block": np.array(block, np.int64)})


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(("opset", "ratio"), [(10, 0), (16, 0), (16, 3)])
@pytest.mark.parametrize(("channels", "dynamic"), [(3, False), (3, True), (83, False)])
def test_boxes_may_leave_the_image(mode, opset, ratio, channels, dynamic, draw):
    boxes = np.float32(
        [[1.3, 2.1, 15.2, 9.7], [-90.1, -7.3, 200.6, 30.2], [4.1, 4.2, 4.4, 4.3], [50, 50, 60, 60]]
    )
    feed = {"x": draw(2, channels, 7, 9), "boxes": boxes, "owners": np.array([1, 0, 1, 0])}
    sizes = f"output_height = 2, output_width = 3, spatial_scale = 0.5, sampling_ratio = {ratio}"
    model = model_of(
        f'y = RoiAlign<mode = "{mode}", {sizes}>(x, boxes, owners)', feed, opset=opset, dynamic=dynamic
    )
    session = native(model)
    assert_same(session.run(None, feed), oracle(model).run(None, feed))
    assert np.isfinite(session.run(None, feed | {"boxes": boxes * 1e15})[0]).all()
    with pytest.raises(skewline.Error, match="box 1 is of image 2"):
        session.run(None, feed | {"owners": np.array([0, 2, 0, 0])})


def test_deformed_convolution(draw):
    feed = {"x": draw(2, 4, 5, 4), "offsets": draw(2, 24, 3, 2) * 2, "mask": draw(2, 12, 3, 2)}
    window = "group = 2, offset_group = 2, strides = [2, 1], dilations = [1, 2], pads = [1, 0, 1, 0]"
    model = model_of(f"y = DeformConv<{window}>(x, w, offsets, b, mask)", feed, w=draw(4, 2, 3, 2), b=draw(4))
    assert_same(native(model).run(None, feed), ReferenceEvaluator(model).run(None, feed))


@pytest.mark.parametrize("pool", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1, "])
@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape = [9, 9], pads = [4, 4, 4, 4]",
        "kernel_shape = [5, 7], strides = [2, 2], pads = [4, 0, 1, 3], ceil_mode = 1",
        "kernel_shape = [3, 4], dilations = [2, 3], pads = [2, 1, 0, 1]",
    ],
)
@pytest.mark.parametrize("channels", [1, 19])
def test_a_large_pool_goes_by_rows_and_then_by_columns(pool, window, channels, draw):
    feed = {"x": draw(2, channels, 13, 45)}
    model = model_of(f"y = {pool}{window}>(x)", feed)
    assert_same(native(model).run(None, feed), oracle(model).run(None, feed))


def test_an_infinity_reaches_only_the_results_that_interpolate_it():
    feed = {"x": np.float32([[1, np.inf, 3, 5]])}
    body = 'y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , , sizes)'
    (y,) = native(model_of(body, feed, sizes=np.array([1, 7]))).run(None, feed)
    np.testing.assert_array_equal(y, [[1, np.inf, np.inf, np.inf, 3, 4, 5]])
