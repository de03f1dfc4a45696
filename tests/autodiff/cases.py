"""A few nodes for each form of each operator that has a gradient."""

from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from helpers import Draw

draw = Draw(11)


def ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def positive(*shape: int) -> NDArray[np.float32]:
    return np.abs(draw(*shape)) + np.float32(0.5)


def case(body: str, opset: int = 21, **initializers: Any) -> Any:
    """A tuple stands for a weight of that shape. The body computes `y`."""
    arrays = {k: draw(*v) if isinstance(v, tuple) else np.asarray(v) for k, v in initializers.items()}
    return pytest.param(body, opset, arrays, id=body[:70])


SMOOTH = "Neg Abs Relu Exp Erf Tanh Sigmoid Softplus Sin Cos Identity Elu LeakyRelu HardSigmoid Gelu"
REDUCTIONS = "Sum Mean Max Min SumSquare L2 LogSumExp"
IMAGE = (2, 4, 5, 6)
CHANNELS = {"s": (4,), "b": (4,), "m": draw(4), "v": positive(4)}

CASES = [
    *(case(f"y = {op}(a)", a=(3, 5)) for op in SMOOTH.split()),
    *(case(f"y = {op}(a)", a=positive(3, 5)) for op in ("Sqrt", "Log", "Reciprocal")),
    *(case(f"y = {op}(a, b)", a=(2, 1, 4), b=(3, 1)) for op in ("Add", "Sub", "Mul")),
    *(case(f"y = {op}(a, b, c)", a=(4, 6), b=(6,), c=(4, 1)) for op in ("Sum", "Mean", "Max", "Min")),
    case("y = HardSwish(a)", a=draw(4, 6) * 3),
    case("y = HardSigmoid<alpha=0.7, beta=0.3>(a)", a=(4, 6)),
    case('y = Gelu<approximate="tanh">(a)', a=(4, 6)),
    case("y = Swish<alpha=1.3>(a)", 24, a=(4, 6)),
    case("y = Div(a, b)", a=(2, 1, 4), b=positive(3, 1)),
    case("y = Mod<fmod=1>(a, b)", a=draw(3, 4) * 3, b=positive(4)),
    case("y = Mul(a, a)", a=(3, 4)),
    case("y = Pow(a, b)", a=positive(3, 4), b=(4,)),
    case("p = Pow(a, two) y = Pow(p, three)", a=(3, 4), two=np.float32(2), three=np.int64(3)),
    case("y = PRelu(a, b)", a=(3, 4), b=(4,)),
    case("y = Clip(a, low, high)", a=(4, 5), low=np.float32(-0.4), high=np.float32(0.6)),
    case("l = ReduceMin<keepdims=0>(b) h = ReduceMax<keepdims=0>(b) y = Clip(a, l, h)", a=(4, 5), b=(3,)),
    case("y = Where(c, a, b)", c=draw(3, 1) > 0, a=(3, 4), b=(4,)),
    case("d = Cast<to=11>(a) s = Mul(d, d) y = CastLike(s, a)", a=(3, 4)),
    case("f = Floor(a) y = Mul(f, a)", a=draw(3, 4) * 2),
    case("d = Dropout(a, r) y = Tanh(d)", a=(3, 4), r=np.float32(0.5)),
    case("r = Reshape(a, s) y = Flatten<axis=2>(r)", a=(2, 3, 4), s=ints(0, 2, -1)),
    case("q = Squeeze(a, one) t = Tanh(q) y = Unsqueeze(t, two)", a=(2, 1, 4), one=ints(1), two=ints(2)),
    case("y = Transpose<perm=[1, 2, 0]>(a)", a=(2, 3, 4)),
    case("y = Concat<axis=-2>(a, b, a)", a=(2, 3, 2), b=(2, 1, 2)),
    case("p, q, r = Split<axis=1>(a, s) y = Mul(p, r)", a=(3, 5), s=ints(2, 1, 2)),
    case("y = Slice(a, s, e, x)", a=(4, 3, 5), s=ints(1, -4), e=ints(3, 99), x=ints(0, -1)),
    case("y = Slice(a, s, e, x, t)", a=(5, 3, 6), s=ints(-1, 1), e=ints(-9, 6), x=ints(2, 0), t=ints(-2, 3)),
    case("y = Slice(a, s, e, x, t)", a=(2, 5), s=ints(0), e=ints(2**63 - 1), x=ints(1), t=ints(2)),
    case(
        "y = Slice(a, s, e, x, t)",
        a=(2, 5),
        **{k: np.int32([v]) for k, v in zip("sext", (1, 9, 1, 2), strict=True)},
    ),
    case("v = ReduceSum<keepdims=0>(b) y = Pad(a, p, v)", a=(3, 4), b=(2,), p=ints(1, -1, 2, 1)),
    *(
        case(f'y = Pad<mode="{mode}">(a, p)', a=(3, 4), p=ints(1, 2, 2, 0))
        for mode in ("reflect", "edge", "wrap")
    ),
    case("y = Expand(a, s)", a=(3, 1), s=ints(2, 1, 4)),
    case("y = Tile(a, r)", a=(2, 3), r=ints(3, 2)),
    case("y = Trilu<upper=0>(a, k)", a=(2, 3, 4), k=np.int64(1)),
    case("y = Gather(a, i)", a=(5, 3), i=ints(4, 0, -1, 2, 0, 0).reshape(2, 3)),
    case("y = Gather<axis=1>(a, i)", a=(2, 4, 3), i=np.int32(-2)),
    case("g = Gather(a, i) t = Transpose(a) y = MatMul(g, t)", a=(5, 3), i=ints(1, 1, 3)),
    case("y = GatherElements<axis=1>(a, i)", a=(3, 4), i=ints(0, 0, -1, 3, 2, 1).reshape(2, 3)),
    case("y = GatherElements<axis=1>(a, i)", a=(2, 4, 2), i=ints(0, -1, 2, 1).reshape(2, 1, 2)),
    case("y = GatherND(a, i)", a=(3, 4, 2), i=ints(0, 1, -1, 3, 0, 1).reshape(3, 2)),
    case("y = GatherND<batch_dims=1>(a, i)", a=(2, 4, 3), i=ints(1, 1, 3, 0).reshape(2, 2, 1)),
    case("y = ScatterND(a, i, u)", a=(4, 3), i=ints(2, 0).reshape(2, 1), u=(2, 3)),
    case("y = ScatterElements<axis=1>(a, i, u)", a=(2, 4), i=ints(3, 0, 1, 2).reshape(2, 2), u=(2, 2)),
    case(
        'y = ScatterElements<reduction="add">(a, i, u)', a=(3, 2), i=ints(1, 0, 1, 2).reshape(2, 2), u=(2, 2)
    ),
    *(case(f"y = Reduce{op}<keepdims=0>(a, x)", a=(3, 2, 4), x=ints(0, -1)) for op in REDUCTIONS.split()),
    case("y = ReduceMean<axes=[1]>(a)", 17, a=(3, 2, 4)),
    case("y = CumSum<exclusive=1>(a, x)", a=(3, 4), x=np.int64(1)),
    *(case(f"y = {op}<axis={axis}>(a)", a=(2, 3, 5)) for op in ("Softmax", "LogSoftmax") for axis in (1, -1)),
    case("y = Softmax<axis=1>(a)", 11, a=(2, 3, 2)),
    case("y = LayerNormalization(a, s, b)", a=(2, 3, 5), s=(5,), b=(5,)),
    case("y = LayerNormalization<axis=1, epsilon=0.1>(a, s)", a=(2, 3, 2), s=(3, 2)),
    case("y = RMSNormalization(a, s)", 23, a=(2, 3, 5), s=(5,)),
    case("y = BatchNormalization(a, s, b, m, v)", a=(3, 4, 2), **CHANNELS),
    case("y, n, w = BatchNormalization<training_mode=1>(a, s, b, m, v)", a=(3, 4, 2), **CHANNELS),
    case("y = InstanceNormalization(a, s, b)", a=(2, 4, 5), s=(4,), b=(4,)),
    case("y = SoftmaxCrossEntropyLoss(a, l)", a=(3, 4), l=ints(3, 0, 1)),
    case(
        "y = SoftmaxCrossEntropyLoss<ignore_index=7>(a, l, w)",
        a=(2, 4, 2),
        l=ints(3, 7, 1, 0).reshape(2, 2),
        w=positive(4),
    ),
    case('y = NegativeLogLikelihoodLoss<reduction="none">(a, l)', a=(3, 4), l=ints(3, 0, 1)),
    *(
        case("y = MatMul(a, b)", a=a, b=b)
        for a, b in [
            ((3, 4), (4, 5)),
            ((2, 3, 4), (4, 5)),
            ((2, 1, 3, 4), (3, 4, 2)),
            ((3, 4), (2, 4, 5)),
            ((4,), (2, 4, 3)),
            ((2, 3, 4), (4,)),
            ((4,), (4,)),
        ]
    ),
    case("y = Gemm(a, b, c)", a=(3, 4), b=(4, 5), c=(5,)),
    case("y = Gemm<transA=1, transB=1, alpha=0.7, beta=-1.3>(a, b, c)", a=(4, 3), b=(5, 4), c=(3, 1)),
    case("y = Conv<pads=[1, 0, 1, 2]>(a, w, b)", a=IMAGE, w=(3, 4, 3, 2), b=(3,)),
    case("y = Conv<strides=[2, 3], dilations=[2, 1], pads=[1, 1, 0, 1]>(a, w)", a=IMAGE, w=(2, 4, 2, 3)),
    case("y = Conv<group=2, strides=[2, 2]>(a, w)", a=IMAGE, w=(6, 2, 2, 3)),
    case('y = Conv<group=4, auto_pad="SAME_LOWER", strides=[2, 2]>(a, w)', a=IMAGE, w=(4, 1, 3, 3)),
    case("y = Conv<strides=[2]>(a, w)", a=(2, 3, 8), w=(2, 3, 1)),
    case("y = Conv(a, w)", a=(1, 2, 3, 3, 4), w=(2, 2, 2, 1, 2)),
    case(
        "y = ConvTranspose<group=2, strides=[2, 1], pads=[1, 0, 0, 1], output_padding=[1, 0]>(a, w, b)",
        a=(2, 4, 3, 3),
        w=(4, 3, 3, 2),
        b=(6,),
    ),
    *(
        case(f"y = {pool}<kernel_shape=[3, 2], {attributes}>(a)", 22, a=(2, 2, 5, 6))
        for pool in ("MaxPool", "AveragePool")
        for attributes in (
            "strides=[2, 1], pads=[1, 1, 1, 0]",
            "strides=[3, 3], ceil_mode=1",
            "dilations=[1, 2]",
        )
    ),
    case("y = AveragePool<kernel_shape=[3], pads=[2, 1], count_include_pad=1>(a)", a=(2, 3, 5)),
    *(case(f"y = Global{kind}Pool(a)", a=(2, 3, 2, 3)) for kind in ("Average", "Max")),
]

HEADS = {"a": (2, 4, 3, 4), "k": (2, 2, 5, 4), "v": (2, 2, 5, 3)}
PLACES = ints(0, 1, 2, 4, 2, 0).reshape(2, 3)
TABLES = {"c": np.cos(draw(5, 2)), "s": np.sin(draw(5, 2))}
PICTURE = (1, 2, 3, 5)
SOME_KEYS = np.array([[1, 0, 1, 1, 0], [0, 1, 1, 0, 1], [1, 1, 0, 1, 1]], bool)
GROUPED = "num_heads=2, kv_num_heads=1"
LENGTHS = {"l": np.int32([2]), "t": np.int32(3)}


def floats(*values: float) -> NDArray[np.float32]:
    return np.array(values, np.float32)


def recurrent(cell: str, attributes: str = "", rest: str = "", directions: int = 1, **others: Any) -> Any:
    """All of its outputs count."""
    rows = 3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[cell]
    outputs, last = ("p, q, m", "Sum(p, q, m)") if cell == "LSTM" else ("p, q", "Add(p, q)")
    shapes = {"w": (directions, rows, 2), "r": (directions, rows, 3), "b": (directions, 2 * rows)}
    weights = {name: draw(*shape) / 2 for name, shape in shapes.items()}
    body = f"{outputs} = {cell}<{attributes}hidden_size=3>(a, w, r, b{rest}) y = {last}"
    return case(body, a=(4, 2, 2), **weights, **others)


def blocked(bits: int, zeros: bool) -> Any:
    """Its depth is no multiple of its blocks, which are an odd number."""
    codes = draw.random.integers(256, size=(5, 3, 2 * bits), dtype=np.uint8)
    points = {"z": draw.random.integers(256, size=(5, (3 * bits + 7) // 8), dtype=np.uint8)} if zeros else {}
    product = f"com.microsoft.MatMulNBits<bits={bits}, K=40, N=5, block_size=16>"
    body = f"y = {product}(a, q, s, {'z' if zeros else ''}, , b)"
    return case(body, a=(2, 40), q=codes, s=draw(5, 3) / 2**bits, b=(5,), **points)


CASES += [
    *(case(f"y = {op}(a)", a=(3, 5)) for op in ("Selu", "Celu<alpha=0.7>", "Mish", "Softsign")),
    case("y = Softsign(a)", 16, a=(3, 5)),
    case("y = ThresholdedRelu<alpha=0.3>(a)", a=(3, 5)),
    case("y = Shrink<bias=0.2>(a)", a=(3, 5)),
    case("y = ReduceL1(a, x)", a=(3, 5), x=ints(1)),
    case("y = ReduceLogSum<axes=[0]>(a)", 17, a=positive(3, 5)),
    case("y = MeanVarianceNormalization(a)", a=(2, 2, 2, 3)),
    case("y = GroupNormalization<num_groups=2, epsilon=0.1>(a, s, b)", a=(2, 4, 2, 3), s=(4,), b=(4,)),
    *(case(f'y = DepthToSpace<blocksize=2, mode="{mode}">(a)', a=(1, 8, 2, 3)) for mode in ("DCR", "CRD")),
    case('y = Einsum<equation="bij,kjb->ik">(a, b)', a=(2, 3, 4), b=(5, 4, 2)),
    case('y = Einsum<equation="...ij,...jk">(a, b)', a=(2, 1, 3, 4), b=(1, 2, 4, 2)),
    case('y = Einsum<equation="iij,jk,kl->li">(a, b, c)', a=(3, 3, 2), b=(2, 4), c=(4, 2)),
    case('y = Einsum<equation="ij,kl->k">(a, b)', a=(2, 3), b=(4, 2)),
    case('y = Einsum<equation="ij->">(a)', a=(2, 3)),
    case("y = Resize(a, , s)", a=PICTURE, s=floats(1, 1, 2, 3)),
    case('y = Resize<nearest_mode="ceil">(a, , s)', a=PICTURE, s=floats(1, 1, 1.2, 0.7)),
    *(
        case(f"y = Resize<{attributes}>(a, , , s)", a=PICTURE, s=ints(1, 2, 7, 3))
        for attributes in (
            'mode="linear"',
            'mode="linear", antialias=1',
            'coordinate_transformation_mode="align_corners", mode="linear"',
            'mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5',
        )
    ),
    case('y = Resize<axes=[2], mode="linear">(a, , , s)', a=(2, 2, 3), s=ints(5)),
    case(
        'y = Resize<extrapolation_value=2.0, mode="linear",'
        ' coordinate_transformation_mode="tf_crop_and_resize">(a, r, , s)',
        a=PICTURE,
        r=floats(0, 0, 0.1, 0.3, 1, 1, 0.8, 1.2),
        s=ints(1, 2, 5, 4),
    ),
    case("y = Attention(a, k, v)", 23, **HEADS),
    case("y = Attention<is_causal=1>(a, k, v)", 23, **HEADS),
    case("y = Attention<scale=0.7, softcap=1.5>(a, k, v)", 23, **HEADS),
    case("y = Attention(a, k, v, m)", 23, **HEADS, m=SOME_KEYS),
    case("y = Attention<scale=0.3>(a, k, v, m)", 23, **HEADS, m=(4, 3, 5)),
    case("y = Attention(a, k, v, , , , n)", 24, **HEADS, n=ints(2, 4)),
    case(
        "o, pk, pv = Attention<is_causal=1, q_num_heads=2, kv_num_heads=1>(a, k, v, , f, g)"
        " t = ReduceSum(pk) y = Mul(o, t)",
        23,
        a=(2, 3, 4),
        k=(2, 3, 2),
        v=(2, 3, 3),
        f=(2, 1, 2, 2),
        g=(2, 1, 2, 3),
    ),
    case(
        "o, pk, pv, w = Attention<qk_matmul_output_mode=3>(a, k, v, , f, f) y = Concat<axis=3>(o, w)",
        23,
        **dict.fromkeys("akvf", (1, 2, 2, 3)),
    ),
    case("y = RotaryEmbedding(a, c, s, p)", 23, a=(2, 2, 3, 4), **TABLES, p=PLACES),
    case(
        "y = RotaryEmbedding<interleaved=1, num_heads=2, rotary_embedding_dim=4>(a, c, s)",
        23,
        a=(2, 3, 12),
        c=np.cos(draw(2, 3, 2)),
        s=np.sin(draw(2, 3, 2)),
    ),
    case("y = com.microsoft.RotaryEmbedding(a, p, c, s)", a=(2, 3, 8), **TABLES, p=ints(1)),
    case(
        f"r = Reshape(a, z) y, pk, pv = com.microsoft.GroupQueryAttention<do_rotary=1, {GROUPED}>"
        "(r, , , , , l, t, c, s)",
        z=ints(1, 3, 64),
        a=draw(1, 3, 64) / 2,
        c=np.cos(draw(5, 8)),
        s=np.sin(draw(5, 8)),
        **LENGTHS,
    ),
    case(
        f"y, pk, pv = com.microsoft.GroupQueryAttention<local_window_size=2, {GROUPED}>(a, k, v, , , l, t)",
        a=(1, 3, 16),
        k=(1, 3, 8),
        v=(1, 3, 8),
        **LENGTHS,
    ),
    case("y = SimplifiedLayerNormalization(a, s)", a=(2, 3, 4), s=(4,)),
    *(
        case(
            f"n, , , t = com.microsoft.Skip{kind}LayerNormalization(a, k, s, b) y = Mul(n, t)",
            a=(2, 3, 4),
            k=(2, 3, 4),
            s=(4,),
            b=(4,),
        )
        for kind in ("", "Simplified")
    ),
    *(case(f"y = com.microsoft.{op}(a)", 17, a=(3, 4)) for op in ("Gelu", "QuickGelu")),
    *(case(f"y = com.microsoft.{op}(a, b)", 17, a=(3, 4), b=(4,)) for op in ("BiasGelu", "FastGelu")),
    blocked(4, False),
    blocked(4, True),
    blocked(8, True),
    recurrent("RNN", 'activations=["Softsign"], direction="reverse", '),
    recurrent("GRU", "clip=1.5, ", ", l, h", l=np.int32([2, 4]), h=(1, 2, 3)),
    recurrent("GRU", 'linear_before_reset=1, direction="bidirectional", ', directions=2),
    recurrent(
        "LSTM",
        'direction="bidirectional", ',
        ", l, h, c, e",
        2,
        l=np.int32([4, 3]),
        h=(2, 2, 3),
        c=(2, 2, 3),
        e=(2, 9),
    ),
    recurrent(
        "LSTM",
        'input_forget=1, activations=["HardSigmoid", "Tanh", "ScaledTanh"],'
        " activation_alpha=[0.15, 2.5], activation_beta=[0.4, 1.2], ",
    ),
    *(
        case(
            f"t = ReduceSum<keepdims=0>(a) c = {test}(t, limit) y = If(c) <"
            " then_branch = first () => (float[3, 4] o) { o = Mul(a, w) s = Sin(o) },"
            " else_branch = second () => (float[3, 4] e) { h = Tanh(a) g = Mul(h, w) e = Add(g, w) }>",
            a=(3, 4),
            w=(4,),
            limit=np.float32(99),
        )
        for test in ("Less", "Greater")
    ),
    case(
        "last, rows = Scan(h, a, b) <num_scan_inputs=2, scan_input_axes=[1, 0], scan_input_directions=[0, 1],"
        " scan_output_axes=[-1], scan_output_directions=[1],"
        " body = step (float[3] s, float[3] i, float[3] j) => (float[3] n, float[3] o) {"
        " m = MatMul(s, w) d = Add(m, i) n = Tanh(d) o = Mul(n, j) }> y = MatMul(last, rows)",
        a=(3, 4),
        b=(4, 3),
        h=(3,),
        w=(3, 3),
    ),
    case(
        "last, rows = Loop(trips, , h) <body = step (int64 i, bool c, float[3] s)"
        " => (bool g, float[3] n, float[3] o) {"
        " g = Less(i, end) r = Gather(a, i) u = ReduceSum(r) m = MatMul(s, w) d = Mul(m, u)"
        " n = Tanh(d) o = Sin(s) }> y = Mul(last, rows)",
        a=(4, 3),
        h=(3,),
        w=(3, 3),
        trips=np.int64(9),
        end=np.int64(2),
    ),
]
