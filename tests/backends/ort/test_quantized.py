"""Quantized graphs mean what their nodes say, whichever of them ONNX Runtime computes in integers."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import skewline
from helpers import Draw, assert_same, model_of, parse

draw = Draw(3)
CONTRIBUTED = ', "com.microsoft": 1'
GRIDS = {"s": np.float32(0.05), "fine": np.float32(1 / 256), "z": np.int8(-3), "low": np.int8(-128)}


def codes(*shape, dtype=np.int8):
    limits = np.iinfo(dtype)
    return draw.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def check_codes(body, feed, **weights):
    """A result midway between two codes may round either way."""
    model = model_of(body, feed, **GRIDS | weights)
    got = skewline.InferenceSession(model).run(None, feed)[0]
    want = ReferenceEvaluator(model).run(None, feed)[0]
    np.testing.assert_allclose(got.astype(int), want.astype(int), rtol=0, atol=1, strict=True)


@pytest.mark.parametrize(
    "body",
    [
        "p = Softmax(f) y = QuantizeLinear(p, fine, low)",
        "p = Sigmoid(f) y = QuantizeLinear(p, fine, low)",
        "p = Relu(f) y = QuantizeLinear(p, s, z)",
        "m = Mul(f, f) p = Relu(m) y = QuantizeLinear(p, s, low)",
        "p = Clip(f, s, top) y = QuantizeLinear(p, s, low)",
        "p = Add(f, f) y = QuantizeLinear(p, s, z)",
        "q = QuantizeLinear(f, top, z) p = DequantizeLinear(q, top, z) y = QuantizeLinear(p, s, z)",
        "n = DequantizeLinear(x, minus, z) p = MaxPool<kernel_shape=[2,2]>(n) y = QuantizeLinear(p, minus, z)",
        "p = MaxPool<kernel_shape=[2,2]>(f) y = QuantizeLinear(p, s, z)",
        "p = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(f) y = QuantizeLinear(p, s, z)",
        "p = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, count_include_pad=1>(f) y = QuantizeLinear(p, s, z)",
        "p = GlobalAveragePool(f) y = QuantizeLinear(p, fine, z)",
        'p = Resize<mode="linear">(f, , scales) y = QuantizeLinear(p, s, z)',
        "p = Concat<axis=1>(f, f) y = QuantizeLinear(p, top, z)",
    ],
)
def test_nodes_between_quantizers(body):
    x = codes(2, 3, 6, 8) // 4 - np.int8(90)
    x[..., 1] = 120
    weights = {"top": np.float32(1.7), "minus": np.float32(-0.05), "scales": np.float32([1, 1, 1.25, 1.25])}
    check_codes(f"f = DequantizeLinear(x, s, z) {body}", {"x": x}, **weights)


@pytest.mark.parametrize(("bias_factor", "zero"), [(1, ", wz"), (1, ""), (40, ", wz")])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("op", "data", "weights"),
    [
        ("Conv", (1, 4, 5, 5), (4, 4, 2, 2)),
        ('Conv<auto_pad="SAME_UPPER", dilations=[2,2]>', (1, 4, 5, 5), (4, 4, 2, 2)),
        ("Gemm<transB=1>", (30, 4), (4, 4)),
        ("Gemm<alpha=0.5, beta=3.0>", (30, 4), (4, 4)),
    ],
)
def test_layers_with_any_scales(op, data, weights, axis, bias_factor, zero):
    scales = np.float32([0.002, 0.004, 0.001, 0.003])
    body = f"""f = DequantizeLinear(x, s, z) v = DequantizeLinear<axis={axis}>(w, ws{zero}) c = DequantizeLinear<axis=0>(b, bs)
        p = {op}(f, v, c) y = QuantizeLinear(p, s, z)"""
    bias = {"b": np.int32([900, -700, 500, -300]), "bs": scales * GRIDS["s"] * bias_factor}
    check_codes(body, {"x": codes(*data)}, w=codes(*weights), ws=scales, wz=np.zeros(4, np.int8), **bias)


def test_float_weights_between_quantizers_stay_float():
    body = "f = DequantizeLinear(x, s, z) p = Conv(f, w) y = QuantizeLinear(p, fine, z)"
    w = draw(3, 2, 1, 1) / 50
    w[0] = 900
    check_codes(body, {"x": codes(1, 2, 6, 6)}, w=w)


@pytest.mark.parametrize("scales", [(), (6,), (6, 1), (1, 6)])
@pytest.mark.parametrize("bias", [(6,), (6, 1), (1,)])
def test_an_integer_product_with_scales_and_a_bias_of_any_shape(scales, bias):
    body = """q, qs, qz = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, qz) f = Cast<to=1>(p)
        both = Mul(qs, ws) m = Mul(f, both) y = Add(m, b)"""
    feed = {"x": draw(6, 64)}
    model = model_of(body, feed, w=codes(64, 6), ws=draw(*scales), b=100 * draw(*bias))
    assert_same(skewline.InferenceSession(model).run(None, feed), ReferenceEvaluator(model).run(None, feed))


def test_float16_is_rounded_to_the_nearest_code():
    x = (np.arange(-90, 90) / 16).astype(np.float16)
    model = model_of("y = QuantizeLinear(x, s, z)", {"x": x}, s=np.float16(0.25), z=np.int8(3))
    assert_same(skewline.InferenceSession(model).run(None, {"x": x}), [(np.rint(4 * x) + 3).astype(np.int8)])


@pytest.mark.parametrize("block", [32, 512])
def test_weights_of_four_bits_leave_activations_in_float32(block):
    weights, scales, x = codes(1024, 5) // 16, draw(1024 // block, 5), draw(3, 1024)
    weights[7], x[:, 7] = 0, 1e4
    model = model_of(
        f"w = DequantizeLinear<axis=0, block_size={block}>(q, s) y = MatMul(x, w)", {"x": x}, s=scales
    )
    model.graph.initializer.append(
        helper.make_tensor("q", TensorProto.INT4, weights.shape, weights.ravel().tolist())
    )
    want = np.float64(x) @ (weights * np.repeat(scales, block, 0))
    assert_same(skewline.InferenceSession(model).run(None, {"x": x}), [np.float32(want)])


def nibbles(values):
    even = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, values.shape[-1] % 2)])
    return (even[..., ::2] + 16 * even[..., 1::2]).astype(np.uint8)


@pytest.mark.parametrize(("block", "depth"), [(64, 192), (512, 1536), (512, 600), (1024, 1024)])
@pytest.mark.parametrize("zero_points", ["none", "packed", "float"])
def test_blocks_of_any_size(block, depth, zero_points):
    blocks = -(-depth // block)
    weights, scales, x = codes(5, blocks, block, dtype=np.uint8) // 16, draw(5, blocks), draw(3, depth)
    zeros = np.full((5, blocks), 8) if zero_points == "none" else codes(5, blocks, dtype=np.uint8) // 16
    model = parse(
        f"""g (float[3,{depth}] x) => (float[3,5] y) {{ y = com.microsoft.MatMulNBits<K={depth}, N=5, bits=4,
        block_size={block}>(x, w, s{"" if zero_points == "none" else ", z"}) }}""",
        imports=CONTRIBUTED,
        w=nibbles(weights),
        s=scales,
        z=nibbles(zeros) if zero_points == "packed" else np.float32(zeros),
    )
    real = ((np.float64(weights) - zeros[..., None]) * scales[..., None]).reshape(5, -1)[:, :depth]
    assert_same(skewline.InferenceSession(model).run(None, {"x": x}), [np.float32(x @ real.T)])


def test_weights_in_groups_with_packed_zero_points():
    weights, zeros = (codes(*shape, dtype=np.uint8) // 16 for shape in [(5, 3, 16), (5, 3)])
    scales, groups, x = draw(5, 3), draw.random.permutation(np.arange(48, dtype=np.int32) // 16), draw(2, 48)
    model = parse(
        "g (float[2,48] x) => (float[2,5] y) { y = com.microsoft.MatMulNBits<K=48, N=5, bits=4, block_size=16>(x, w, s, z, g) }",
        imports=CONTRIBUTED,
        w=nibbles(weights),
        s=scales,
        z=nibbles(zeros),
        g=groups,
    )
    real = (np.float32(weights).reshape(5, -1) - zeros[:, groups]) * scales[:, groups]
    assert_same(skewline.InferenceSession(model).run(None, {"x": x}), [x @ real.T])


def test_a_sure_softmax_in_integers_gives_the_largest_code():
    model = parse(
        "g (int8[2,3] x) => (int8[2,3] y) { y = com.microsoft.QLinearSoftmax<axis=-1, opset=13>(x, s, z, fine, low) }",
        imports=CONTRIBUTED,
        **GRIDS,
    )
    got = skewline.InferenceSession(model).run(None, {"x": np.int8([[127, -128, -128], [5, 5, -128]])})
    assert_same(got, [np.int8([[127, -128, -128], [0, 0, -128]])])
