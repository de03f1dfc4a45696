"""Weights that are quantized in blocks, against NumPy in float64."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper

import skewline
from helpers import assert_same, model_of, oracle


def pack(codes, bits):
    """Rows of codes, low bits first, each padded to a byte."""
    per_byte = 8 // bits
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % per_byte)])
    grouped = codes.reshape(*codes.shape[:-1], -1, per_byte) << np.arange(0, 8, bits)
    return grouped.sum(-1).astype(np.uint8)


def contributed(body, feed, outputs="y", **weights):
    model = model_of(body, feed, outputs, dynamic=True, **weights)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def run(model, feed, threads=2):
    return skewline.InferenceSession(model, backend="native", threads=threads).run(None, feed)


class Blocks:
    def __init__(self, draw, depth, columns, bits, block, zeros=None, groups=None):
        blocks = -(-depth // block)
        self.codes = draw.random.integers(0, 2**bits, (columns, blocks * block))
        self.weights = {"w": pack(self.codes, bits).reshape(columns, blocks, -1), "s": draw(columns, blocks)}
        points = np.full((columns, blocks), 2 ** (bits - 1))
        if zeros == "packed":
            points = draw.random.integers(0, 2**bits, points.shape)
            self.weights["z"] = pack(points, bits)
        elif zeros == "real":
            points = self.weights["z"] = (points + draw(columns, blocks)).astype(np.float32)
        if groups is not None:
            self.weights["g"] = groups.astype(np.int32)
        of = np.arange(depth) // block if groups is None else groups
        self.matrix = ((self.codes[:, :depth] - points[:, of].astype(float)) * self.weights["s"][:, of]).T
        self.attributes = f"K={depth}, N={columns}, bits={bits}, block_size={block}"

    def product(self, level=0, bias='""'):
        optional = ", ".join(name if name in self.weights else '""' for name in "zg")
        return f"com.microsoft.MatMulNBits <{self.attributes}, accuracy_level={level}> (x, w, s, {optional}, {bias})"


def exactly_in_8_bits(draw, rows, depth):
    """Each 16 elements reach the largest code, so rounding to 8 bits changes nothing."""
    codes = draw.random.integers(-127, 128, (rows, depth))
    codes[:, ::16] = draw.random.choice([-127, 127], codes[:, ::16].shape)
    return (codes * 2.0 ** draw.random.integers(-8, 0, (rows, 1))).astype(np.float32)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("bits", [4, 8])
def test_products_of_every_block_size_and_zero_point(draw, vector_target, bits, level):
    for (block, depth, columns), zeros in itertools.product(
        [(16, 40, 7), (32, 96, 70), (64, 200, 33), (256, 300, 16)], [None, "packed", "real"]
    ):
        blocks, bias = Blocks(draw, depth, columns, bits, block, zeros), draw(columns)
        model = contributed(
            f"y = {blocks.product(level, 'b')}", {"x": draw(1, depth)}, b=bias, **blocks.weights
        )
        session = skewline.InferenceSession(model, backend="native", threads=2)
        for rows in [0, 1, 2, 7, 15, 61]:
            x = exactly_in_8_bits(draw, rows, depth)
            assert_same(session.run(None, {"x": x}), [np.float32(x @ blocks.matrix + bias)])


@pytest.mark.parametrize(("bits", "code"), [(4, 15), (8, 255), (8, 0)])
def test_the_largest_sums_do_not_saturate(vector_target, bits, code):
    x = np.float32([[127] * 64, [-127] * 64] * 9)
    weights = {"w": pack(np.full((3, 2, 32), code), bits), "s": np.ones((3, 2), np.float32)}
    body = (
        f"y = com.microsoft.MatMulNBits <K=64, N=3, bits={bits}, block_size=32, accuracy_level=4> (x, w, s)"
    )
    want = x @ np.full((64, 3), code - 2 ** (bits - 1), np.float32)
    assert_same(run(contributed(body, {"x": x}, **weights), {"x": x}), [want], 1e-6)


def test_rounded_rows_are_close_and_independent_and_keep_what_is_not_finite(draw):
    blocks, x = Blocks(draw, 256, 40, 4, 32), draw(300, 256)
    model = contributed(f"y = {blocks.product(4)}", {"x": x}, **blocks.weights)
    [y] = run(model, {"x": x})
    assert np.linalg.norm(y - x @ blocks.matrix) < 0.01 * np.linalg.norm(y)
    x[0, 5], x[1, 77], x[2] = np.nan, np.inf, 0
    [few] = run(model, {"x": x[:6]}, threads=1)
    assert not np.isfinite(few[:2]).any()
    assert not few[2].any()
    np.testing.assert_array_equal(few[3:], y[3:6])


@pytest.mark.parametrize("zeros", [None, "packed", "real"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_groups_in_any_order_and_of_any_size(draw, bits, zeros):
    regular = np.arange(72) // 16
    for groups in [None, regular, draw.random.permutation(regular), draw.random.choice([0, 1, 4], 72)]:
        blocks, x = Blocks(draw, 72, 19, bits, 16, zeros, groups), draw(2, 3, 72)
        model = contributed(f"y = {blocks.product()}", {"x": x}, **blocks.weights)
        assert_same(run(model, {"x": x}), [np.float32(x @ blocks.matrix)])


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    "tail", ["a = Add(p, r)  y = Relu(a)", "g = Sigmoid(p)  h = Mul(p, g)  y = Mul(h, r)"]
)
def test_a_chain_after_the_product(draw, level, tail):
    blocks = Blocks(draw, 64, 150, 4, 32)
    feed = {"x": exactly_in_8_bits(draw, 50, 64), "r": draw(50, 150)}
    model = contributed(f"p = {blocks.product(level)}  {tail}", feed, **blocks.weights)
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = "rows"
        value.type.tensor_type.shape.dim[1].dim_value = feed[value.name].shape[1]
    want = oracle(model_of(tail, {"p": feed["r"], "r": feed["r"]})).run(
        None, {"p": np.float32(feed["x"] @ blocks.matrix), "r": feed["r"]}
    )
    assert_same(run(model, feed), want)


def test_products_that_share_codes_keep_their_own_scales(draw):
    blocks, x = Blocks(draw, 64, 20, 4, 32), draw(3, 64)
    body = f"y = {blocks.product()}  v = {blocks.product().replace(' s,', ' t,')}"
    model = contributed(body, {"x": x}, "y v", t=-3 * blocks.weights["s"], **blocks.weights)
    assert_same(run(model, {"x": x}), [np.float32(factor * x @ blocks.matrix) for factor in (1, -3)])


def narrow_tensor(name, codes, kind):
    bits = 4 if kind in (TensorProto.INT4, TensorProto.UINT4) else 8
    return helper.make_tensor(
        name, kind, codes.shape, pack(codes.ravel() % 2**bits, bits).tobytes(), raw=True
    )


RANGES = {
    TensorProto.INT4: (-8, 8),
    TensorProto.UINT4: (0, 16),
    TensorProto.INT8: (-128, 128),
    TensorProto.UINT8: (0, 256),
}


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("kind", RANGES)
@pytest.mark.parametrize(
    ("axis", "body", "compute"),
    [
        (0, "y = MatMul(x, d)", lambda x, d: x @ d),
        (1, "t = Transpose(d)  y = MatMul(x, t)", lambda x, d: x @ d.T),
        (1, "y = Gemm <transB=1, alpha=2.0> (x, d, x)", lambda x, d: 2 * x @ d.T + x),
        (1, "y = MatMul(x, d)", lambda x, d: x @ d),
        (1, "i = ArgMax <axis=1> (x)  y = Gather(d, i)", lambda x, d: d[x.argmax(1)[:, None]]),
    ],
)
def test_blocked_dequantization(draw, kind, has_zeros, axis, body, compute):
    x, codes = draw(5, 75), draw.random.integers(*RANGES[kind], (75, 75))
    scales = draw(3, 75) if axis == 0 else draw(75, 3)
    zeros = draw.random.integers(*RANGES[kind], scales.shape) * has_zeros
    operands = "w, s, z" if has_zeros else "w, s"
    model = model_of(
        f"d = DequantizeLinear <axis={axis}, block_size=32> ({operands})  {body}", {"x": x}, s=scales
    )
    model.graph.initializer.extend([narrow_tensor("w", codes, kind), narrow_tensor("z", zeros, kind)])
    spread = [table.take(np.arange(75) // 32, axis) for table in (zeros, scales)]
    assert_same(run(model, {"x": x}), [np.float32(compute(x, (codes - spread[0]) * spread[1]))])


@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("is_tied", [False, True])
def test_embeddings(draw, vector_target, bits, zeros, is_tied):
    blocks, ids = Blocks(draw, 96, 45, bits, 32, zeros), np.array([[44, 0, -2], [17, 17, 31]])
    body = f"""table = Reshape(w, rows)
        x = com.microsoft.GatherBlockQuantized <bits={bits}, block_size=32> (table, ids, s{", z" if zeros else ""})
        y = {blocks.product() if is_tied else "Identity(x)"}"""
    model = contributed(body, {"ids": ids}, "x y", rows=np.array([45, -1]), **blocks.weights)
    rows = blocks.matrix.T[ids]
    assert_same(
        run(model, {"ids": ids}), [np.float32(rows), np.float32(rows @ blocks.matrix if is_tied else rows)]
    )
    with pytest.raises(skewline.Error, match="index 45 is out of range"):
        run(model, {"ids": ids + 1})


@pytest.mark.parametrize(("gathered", "quantized"), [(0, 2), (1, 0), (2, 2), (2, 1)])
def test_tables_of_nibbles_along_any_axes(draw, gathered, quantized):
    codes, ids = draw.random.integers(-8, 8, (19, 21, 35)), np.array([18, 3], np.int32)
    blocks = np.arange(codes.shape[quantized]) // 16
    scales = draw(*codes.take(np.unique(blocks), quantized).shape)
    zeros = draw.random.integers(-8, 8, scales.shape)
    body = f"y = com.microsoft.GatherBlockQuantized <block_size=16, gather_axis={gathered}, quantize_axis={quantized}> (w, ids, s, z)"
    model = contributed(body, {"ids": ids}, s=scales)
    model.graph.initializer.extend(
        narrow_tensor(name, table, TensorProto.INT4) for name, table in [("w", codes), ("z", zeros)]
    )
    reals = (codes - zeros.take(blocks, quantized)) * scales.take(blocks, quantized)
    assert_same(run(model, {"ids": ids}), [np.float32(reals.take(ids, gathered))])


def test_a_float_embedding_that_is_too_large_to_transpose(draw):
    weights, ids = draw.random.random((64, 140_001), np.float32) - 0.5, np.array([[140_000, 3, 17]])
    model = model_of("t = Transpose(w)  x = Gather(t, ids)  y = MatMul(x, w)", {"ids": ids}, "x y", w=weights)
    assert_same(run(model, {"ids": ids}), [weights.T[ids], weights.T[ids] @ weights])


def test_scales_and_data_of_half_precision(draw):
    blocks, x = Blocks(draw, 96, 70, 4, 32), np.float16(draw(3, 96))
    halves = blocks.weights | {"s": np.float16(blocks.weights["s"])}
    got = run(contributed(f"y = {blocks.product()}", {"x": x}, **halves), {"x": x})
    assert_same(got, [np.float16(x @ blocks.matrix)], 2e-3)
