"""Integer products give the specification's bits, with any weights and zero points, on every vector target."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import skewline
from helpers import assert_same, model_of

pytestmark = pytest.mark.usefixtures("vector_target")

TYPES = [(np.uint8, np.int8), (np.uint8, np.uint8), (np.int8, np.int8), (np.int8, np.uint8)]


def uniform(draw, shape, dtype):
    limits = np.iinfo(dtype)
    return draw.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def bell(draw, shape, spread, middle=0, dtype=np.int8):
    limits = np.iinfo(dtype)
    return np.clip(np.rint(middle + spread * draw(*shape)), limits.min, limits.max).astype(dtype)


def run(body, feed, **weights):
    model = model_of(body, feed, **weights)
    if "com.microsoft" in body:
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return skewline.InferenceSession(model, backend="native", threads=2).run(None, feed)[0]


def centred(codes, zero):
    return codes.astype(np.int64) - zero


def convolved(x, w, attributes):
    """Doubles hold these sums exactly."""
    feed = {"x": np.float64(x), "w": np.float64(w)}
    return (
        ReferenceEvaluator(model_of(f"y = Conv{attributes}(x, w)", feed)).run(None, feed)[0].astype(np.int64)
    )


def requantized(reals, zero):
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(reals) + int(zero), limits.min, limits.max).astype(zero.dtype)


@pytest.mark.parametrize("spread", [2, 12, 19, 24, 39, 50, 70, 1000])
def test_the_worst_codes_for_each_column_do_not_saturate(spread, draw):
    """The spreads lead to long and short narrow runs, pairs, shuffled windows and widened ones."""
    w = bell(draw, (342, 45), spread)
    x = np.uint8(np.concatenate([255 * (w.T > 0), 255 * (w.T < 0), np.full((1, 342), 255)]))
    for rows in (x, x[:1], x[43:48]):
        assert_same([run("y = MatMulInteger(x, w)", {"x": rows}, w=w)], [np.int32(centred(rows, 0) @ w)])


@pytest.mark.parametrize("total", [254, 255, 256, 257, 258])
@pytest.mark.parametrize("sign", [1, -1])
def test_weights_at_the_limit_of_a_16_bit_lane(total, sign):
    lane = np.int8([total - 7 * 32, 32, 32, 32, 32, 32, 32, 32]) * np.int8(sign)
    w = np.tile(np.repeat(lane.reshape(4, 1, 2), 2, axis=1).reshape(16, 1), (3, 17))
    x = np.repeat(np.uint8([0, 255, 128, 1, 254, 0, 255])[:, None], 48, axis=1)
    assert_same([run("y = MatMulInteger(x, w)", {"x": x}, w=w)], [np.int32(centred(x, 0) @ w)])


@pytest.mark.parametrize("pair", [(64, 64), (64, 65), (-128, 0), (-128, -1), (127, -128), (-128, -128)])
def test_weights_at_the_limit_of_a_pair(pair):
    w = np.zeros((40, 9), np.int8)
    w[[2, 3, 36, 37], 8] = pair * 2
    x = np.full((7, 40), 255, np.uint8)
    x[1, ::2] = x[2, 1::2] = 0
    assert_same([run("y = MatMulInteger(x, w)", {"x": x}, w=w)], [np.int32(centred(x, 0) @ w)])


@pytest.mark.parametrize(("data_type", "weight_type"), TYPES)
@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize(
    ("left", "right", "left_zero", "right_zero"),
    [
        ((31, 67), (67, 131), (), ()),
        ((2, 5, 64), (64, 70), (1,), (70,)),
        ((260, 20), (20, 1), (), (1,)),
        ((35,), (35, 9), (), (9,)),
        ((3, 7, 18), (3, 18, 19), (), ()),
        ((7, 5), (5, 7), (7,), (7,)),
        ((2, 7, 5), (2, 5, 3), (2, 7, 1), (2, 1, 3)),
        ((2, 1, 4, 5), (3, 5, 6), (), ()),
        ((4, 5), (5,), (), ()),
        ((9, 0), (0, 20), (), (20,)),
    ],
)
def test_matmul_with_zero_points_along_any_axis(
    left, right, left_zero, right_zero, is_constant, data_type, weight_type, draw
):
    x, xz = uniform(draw, left, data_type), uniform(draw, left_zero, data_type)
    rest = {"w": uniform(draw, right, weight_type), "xz": xz, "wz": uniform(draw, right_zero, weight_type)}
    feed, weights = ({"x": x}, rest) if is_constant else ({"x": x} | rest, {})
    want = centred(x, xz[:, None] if xz.size > 1 and xz.ndim == 1 else xz) @ centred(rest["w"], rest["wz"])
    assert_same([run("y = MatMulInteger(x, w, xz, wz)", feed, **weights)], [np.int32(want)])


@pytest.mark.parametrize(
    ("dtype", "middle", "zero"),
    [(np.uint8, 64, 64), (np.uint8, 64, 255), (np.uint8, 200, 0), (np.int8, -90, -90), (np.int8, 90, -128)],
)
def test_weights_far_from_the_middle_of_their_type(dtype, middle, zero, draw):
    x, w = uniform(draw, (13, 100), np.uint8), bell(draw, (100, 21), 6, middle, dtype)
    got = run("y = MatMulInteger(x, w, xz, wz)", {"x": x}, w=w, xz=np.uint8(7), wz=dtype(zero))
    assert_same([got], [np.int32(centred(x, 7) @ centred(w, zero))])


CONVOLUTIONS = [
    ((2, 20, 5, 7), (35, 20, 1, 1), ""),
    ((1, 7, 9, 11), (19, 7, 1, 1), "<strides=[2,3]>"),
    ((1, 3, 17, 15), (33, 3, 7, 7), "<strides=[2,2], pads=[3,3,3,3]>"),
    ((1, 16, 6, 7), (70, 16, 3, 3), "<pads=[1,0,1,2]>"),
    ((2, 22, 31), (9, 22, 5), "<dilations=[3], pads=[6,6]>"),
    ((1, 5, 7, 6), (4, 5, 2, 3), '<auto_pad="SAME_LOWER">'),
    ((1, 3, 3, 4, 5), (17, 3, 2, 3, 2), "<pads=[1,0,1,0,1,0]>"),
    ((2, 6, 7, 9), (9, 2, 3, 2), "<group=3>"),
    ((1, 4, 5, 5), (8, 1, 3, 3), "<group=4, pads=[1,1,1,1]>"),
    ((2, 83, 5, 37), (83, 1, 3, 3), "<group=83, pads=[1,1,1,1]>"),
    ((1, 48, 9, 9), (48, 1, 5, 5), "<group=48, strides=[2,2], pads=[2,2,2,2]>"),
    ((1, 5, 23), (5, 1, 5), "<group=5, dilations=[2], strides=[3], pads=[9,1]>"),
]


@pytest.mark.parametrize(("image", "filters", "attributes"), CONVOLUTIONS)
@pytest.mark.parametrize("form", ["symmetric", "small", "by channel", "computed"])
def test_convolution(image, filters, attributes, form, draw):
    data_type = np.int8 if form == "by channel" else np.uint8
    x, xz = uniform(draw, image, data_type), uniform(draw, (), data_type)
    w, wz = {
        "symmetric": (bell(draw, filters, 45), np.int8(0)),
        "small": (bell(draw, filters, 9, 60, np.uint8), np.uint8(60)),
        "by channel": (uniform(draw, filters, np.uint8), uniform(draw, filters[0], np.uint8)),
        "computed": (uniform(draw, filters, np.int8), np.int8(-3)),
    }[form]
    rest = {"w": w, "xz": xz, "wz": wz}
    feed, weights = ({"x": x} | rest, {}) if form == "computed" else ({"x": x}, rest)
    want = convolved(centred(x, xz), centred(w.T, wz).T, attributes)
    assert_same([run(f"y = ConvInteger{attributes}(x, w, xz, wz)", feed, **weights)], [np.int32(want)])


def powers_of_two(draw, *shape, around):
    """As scales, they leave no rounding but that of the result, and many ties."""
    return np.float32(2.0 ** (around + draw.random.integers(-1, 2, shape)))


@pytest.mark.parametrize(("data_type", "weight_type"), TYPES)
@pytest.mark.parametrize(("image", "filters", "attributes"), [CONVOLUTIONS[3], CONVOLUTIONS[9]])
def test_qlinear_conv(image, filters, attributes, data_type, weight_type, draw):
    x, w = uniform(draw, image, data_type), uniform(draw, filters, weight_type)
    xz, yz, wz = data_type(9), data_type(100), uniform(draw, filters[0], weight_type)
    ws, bias = powers_of_two(draw, filters[0], around=-9), np.int32(9000 * draw(filters[0]))
    grids = {"xs": np.float32(0.25), "ys": np.float32(0.5), "xz": xz, "yz": yz, "ws": ws, "wz": wz}
    got = run(f"y = QLinearConv{attributes}(x, xs, xz, w, ws, wz, ys, yz, b)", {"x": x}, w=w, b=bias, **grids)
    sums = convolved(centred(x, xz), centred(w.T, wz).T, attributes) + bias[:, None, None]
    assert_same([got], [requantized(sums * np.float64(ws)[:, None, None] / 2, yz)])


@pytest.mark.parametrize(("data_type", "weight_type"), TYPES)
@pytest.mark.parametrize(("rows", "columns"), [((), ()), ((), (70,)), ((11,), (70,))])
def test_qlinear_matmul(rows, columns, data_type, weight_type, draw):
    x, w = uniform(draw, (11, 21), data_type), uniform(draw, (21, 70), weight_type)
    xz, wz, yz = uniform(draw, rows, data_type), uniform(draw, columns, weight_type), data_type(20)
    xs, ws = powers_of_two(draw, *rows, around=-3), powers_of_two(draw, *columns, around=-7)
    grids = {"xs": xs, "xz": xz, "ws": ws, "wz": wz, "ys": np.float32(2), "yz": yz}
    got = run("y = QLinearMatMul(x, xs, xz, w, ws, wz, ys, yz)", {"x": x}, w=w, **grids)
    sums = centred(x.T, xz).T @ centred(w, wz)
    assert_same([got], [requantized((sums.T * np.float64(xs)).T * ws / 2, yz)])


@pytest.mark.parametrize("flags", ["", "<transA=1>", "<transB=1, alpha=0.5>"])
@pytest.mark.parametrize("has_grid", [True, False])
def test_qgemm(flags, has_grid, draw):
    x, w = uniform(draw, (19, 19), np.uint8), uniform(draw, (19, 19), np.int8)
    ws, wz, bias = powers_of_two(draw, 19, around=-7), uniform(draw, 19, np.int8), np.int32(9000 * draw(19))
    grids = {
        "xs": np.float32(0.25),
        "xz": np.uint8(77),
        "ws": ws,
        "wz": wz,
        "ys": np.float32(1),
        "yz": np.uint8(99),
    }
    body = f"y = com.microsoft.QGemm{flags}(x, xs, xz, w, ws, wz, b{', ys, yz' * has_grid})"
    sums = centred(x.T if "transA" in flags else x, 77) @ centred(w.T if "transB" in flags else w, wz) + bias
    reals = sums * np.float64(ws) / (8 if "alpha" in flags else 4)
    want = requantized(reals, grids["yz"]) if has_grid else np.float32(reals)
    np.testing.assert_array_equal(run(body, {"x": x}, w=w, b=bias, **grids), want, strict=True)


def quantized_dynamically(x):
    low, high = min(x.min(), np.float32(0)), max(x.max(), np.float32(0))
    scale = (high - low) / np.float32(255) if high > low else np.float32(1)
    zero = np.uint8(np.rint(-low / scale))
    return requantized(x / scale, zero), scale, zero


@pytest.mark.parametrize("count", [1, 7, 33, 70, 20011])
@pytest.mark.parametrize("shift", [0, 9, -9, None])
def test_dynamic_quantization(count, shift, draw):
    x = np.zeros(count, np.float32) if shift is None else draw(count) + np.float32(shift)
    model = model_of("q, s, z = DynamicQuantizeLinear(x)", {"x": x}, "q s z")
    got = skewline.InferenceSession(model, backend="native", threads=2).run(None, {"x": x})
    assert_same(got, [np.asarray(part) for part in quantized_dynamically(x)], tolerance=0)


@pytest.mark.parametrize(
    "body",
    [
        """q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z, wz) f = Cast<to=1>(p)
           both = Mul(s, ws) m = Mul(f, both) y = Add(b, m)""",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, b)",
        "q, s, z = DynamicQuantizeLinear(x) y = com.microsoft.MatMulIntegerToFloat(q, w, s, ws, z, wz, b)",
        """q, s, z = DynamicQuantizeLinear(x) f = DequantizeLinear(q, s, z) v = DequantizeLinear(w, ws, wz)
           m = MatMul(f, v) y = Add(m, b)""",
    ],
)
@pytest.mark.parametrize("columns", [(), (75,)])
def test_every_spelling_of_a_dynamic_product(body, columns, draw):
    x, w, wz = draw(2, 13, 50), uniform(draw, (50, 75), np.uint8), uniform(draw, columns, np.uint8)
    ws, bias = np.asarray(np.abs(draw(*columns)) / 99), draw(75)
    codes, scale, zero = quantized_dynamically(x)
    want = (centred(codes, zero) @ centred(w, wz)) * np.float64(scale * ws) + bias
    assert_same([run(body, {"x": x}, w=w, wz=wz, ws=ws, b=bias)], [np.float32(want)], tolerance=1e-6)


@pytest.mark.parametrize("rows", [3, 5])
@pytest.mark.parametrize("other", [(), (5,)])
def test_a_list_of_scales_goes_by_column_in_either_place(rows, other, draw):
    """ONNX Runtime's fusion keeps the order in which the model multiplied the two scales."""
    x, w = uniform(draw, (rows, 8), np.uint8), uniform(draw, (8, 5), np.int8)
    first, second = np.abs(draw(5)) / 99, np.asarray(np.abs(draw(*other)))
    got = run("y = com.microsoft.MatMulIntegerToFloat(x, w, s, t)", {"x": x}, w=w, s=first, t=second)
    assert_same([got], [np.float32((centred(x, 0) @ w) * np.float64(first * second))], tolerance=1e-6)


@pytest.mark.parametrize("scale", [0.1, 3.0, 1 / 255, 0.0078125, 1.9999999, 1e-25, 1e25])
def test_quantizing_rounds_as_a_division_does_beside_every_tie(scale):
    scale = np.float32(scale)
    ties = np.float32(np.arange(-140, 140) + 0.5) * scale
    x = np.concatenate(
        [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [np.inf, -np.inf, 3e38, -3e38]]
    )
    x = np.float32(x)
    with np.errstate(over="ignore"):
        want = requantized(x / scale, np.int8(-3))
    assert_same([run("y = QuantizeLinear(x, s, z)", {"x": x}, s=scale, z=np.int8(-3))], [want])
