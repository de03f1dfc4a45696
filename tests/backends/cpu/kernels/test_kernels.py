"""Native kernels on odd sizes and tails, on every vector target, against unoptimized ONNX Runtime."""

import itertools
import math

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import skewline
from helpers import assert_same, model_of, oracle, parse

pytestmark = pytest.mark.usefixtures("vector_target")

LENGTHS = [1, 3, 7, 8, 9, 17, 33, 70, 531]
SPECIAL = np.array(
    [np.nan, np.inf, -np.inf, 0, 1e-20, -1e-20, 88, -88, 95, -110, 3e38, -3e38, 3.9, -9.1], np.float32
)


def native(model, threads=2):
    return skewline.InferenceSession(model, backend="native", threads=threads)


def check(body, feeds, outputs="y", opset=21, dynamic=True, **weights):
    """One session meets every feed, so shapes change under it."""
    feeds = [feeds] if isinstance(feeds, dict) else feeds
    model = model_of(body, feeds[0], outputs, opset, dynamic, **weights)
    ours, theirs = native(model), oracle(model)
    for feed in feeds:
        assert_same(ours.run(None, feed), theirs.run(None, feed))


UNARY = "Abs Neg Relu Sigmoid Tanh Exp Erf Reciprocal Floor Ceil Round Sin Cos Softplus HardSwish Gelu IsNaN Sqrt Log"


@pytest.mark.parametrize(
    "op",
    [*UNARY.split(), 'Gelu<approximate="tanh">', "LeakyRelu<alpha=0.3>", "HardSigmoid<alpha=0.4, beta=0.3>"],
)
def test_unary(op, draw):
    check(f"y = {op}(x)", [{"x": 3 * draw(2, n)} for n in LENGTHS])


@pytest.mark.parametrize(
    ("op", "exact"),
    [
        ("Exp", np.exp),
        ("Tanh", np.tanh),
        ("Erf", np.vectorize(math.erf)),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("Relu", lambda x: np.maximum(x, 0)),
    ],
)
def test_relative_accuracy_and_special_values(op, exact):
    x = np.concatenate([np.linspace(-20, 20, 40001, dtype=np.float32), SPECIAL])
    with np.errstate(all="ignore"):
        want = exact(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(
        native(model_of(f"y = {op}(x)", {"x": x})).run(None, {"x": x})[0], want, 6e-7, 1e-38
    )


BROADCASTS = [
    ((5, 67), (5, 67)),
    ((5, 1), (1, 67)),
    ((3, 1), (3, 130)),
    ((1, 1), (301, 70)),
    ((700, 3), (1, 3)),
    ((0, 3), (1, 3)),
]


@pytest.mark.parametrize(
    "op", ["Add", "Sub", "Mul", "Div", "Max", "Min", "Less", "Equal", "GreaterOrEqual", "Mod<fmod=1>"]
)
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_binary(op, dtype, draw):
    def operand(shape):
        values = (9 * draw(*shape)).astype(dtype)
        return np.where(values == 0, dtype(2), values)

    check(f"y = {op}(a, b)", [{"a": operand(a), "b": operand(b)} for a, b in BROADCASTS])


def test_a_chain_of_mixed_types_and_broadcasts(draw):
    body = "s = Mul(x, g) t = Tanh(s) c = Greater(t, r) k = Cast<to=7>(c) n = Add(k, i) f = Cast<to=1>(n) w = Where(m, f, x) y = Clip(w, lo, hi)"
    for shape in [(3, 5, 7), (2, 9, 131), (40, 2, 600)]:
        a, b, c = shape
        feed = {
            "x": draw(*shape),
            "g": draw(b, 1),
            "r": draw(c),
            "i": np.arange(a).reshape(a, 1, 1) - 1,
            "m": draw(a, 1, c) > 0,
            "lo": np.array(-0.5, np.float32),
        }
        check(body, feed, dynamic=False, hi=np.float32(1.5))


@pytest.mark.parametrize(
    "tail",
    [
        "y = Identity(p)",
        "q = Add(p, b) y = Relu(q)",
        "q = Add(b, p) s = Add(q, r) y = Tanh(s)",
        "q = Sigmoid(p) y = Mul(q, p)",
    ],
)
def test_packed_matmul(tail, draw):
    for rows, depth, columns in [
        (1, 1, 1),
        (1, 700, 45),
        (5, 3, 17),
        (7, 33, 16),
        (8, 1030, 31),
        (9, 18, 700),
        (445, 19, 50),
        (3, 0, 4),
    ]:
        feed = {"x": draw(1, rows, depth), "r": draw(1, rows, columns)}
        check(
            f"p = MatMul(x, w) {tail}",
            feed,
            dynamic=False,
            w=draw(depth, columns) / np.float32(depth + 1) ** 0.5,
            b=draw(columns),
        )


def test_matmul_of_activations(draw):
    shapes = [
        ((7,), (7,)),
        ((7,), (3, 7, 5)),
        ((2, 9, 7), (7,)),
        ((2, 1, 13, 5), (3, 5, 19)),
        ((150, 530), (530, 37)),
        ((0, 4), (4, 3)),
    ]
    for a, b in shapes:
        check("y = MatMul(a, b)", {"a": draw(*a), "b": draw(*b)})


@pytest.mark.parametrize(("trans_a", "trans_b", "is_constant"), list(itertools.product([0, 1], repeat=3)))
def test_gemm(trans_a, trans_b, is_constant, draw):
    others = {"b": draw(*(21, 35)[:: -1 if trans_b else 1]), "c": draw(1, 35)}
    feed = {"a": draw(*(11, 21)[:: -1 if trans_a else 1])} | ({} if is_constant else others)
    check(
        f"y = Gemm<transA={trans_a}, transB={trans_b}, alpha=-0.7, beta=1.3>(a, b, c)",
        feed,
        **(others if is_constant else {}),
    )


@pytest.mark.parametrize(
    ("queries", "keys", "width", "key_heads"), [(1, 1, 1, 3), (5, 37, 7, 3), (67, 300, 20, 1)]
)
def test_attention(queries, keys, width, key_heads, draw):
    body = """a = Transpose<perm=[0,2,1,3]>(q) b = Transpose<perm=[0,2,3,1]>(k) c = Transpose<perm=[0,2,1,3]>(v)
        s = MatMul(a, b) t = Mul(s, scale) m = Where(seen, t, low) p = Softmax(m) o = MatMul(p, c) y = Transpose<perm=[0,2,1,3]>(o)"""
    seen = draw(2, 1, queries, keys) > 0
    seen[0, 0, 0] = False  # a row that is all masked has equal weights
    feed = {
        "q": draw(2, queries, 3, width),
        "k": draw(2, keys, key_heads, width),
        "v": draw(2, keys, key_heads, width + 2),
        "seen": seen,
    }
    check(body, feed, dynamic=False, scale=np.float32(0.3), low=np.float32(-1e30))


CONVOLUTIONS = [
    ("", (19, 6, 1, 1), 6),
    ("<strides=[2,3]>", (5, 6, 1, 1), 6),
    ("<pads=[1,0,0,1]>", (5, 6, 1, 1), 6),
    ("<pads=[1,1,1,1]>", (17, 3, 3, 3), 3),
    ("<pads=[1,1,1,1]>", (40, 33, 3, 3), 33),
    ("<pads=[0,2,0,0]>", (16, 17, 3, 3), 17),
    ("<pads=[0,2,1,0], strides=[2,1], dilations=[1,2]>", (7, 5, 2, 3), 5),
    ('<auto_pad="SAME_LOWER", strides=[2,2]>', (7, 5, 4, 3), 5),
    ("<group=3, pads=[1,1,1,1]>", (6, 2, 3, 3), 6),
    ("<group=19, pads=[1,1,1,1]>", (19, 1, 3, 3), 19),
    ("<group=8, pads=[2,3,0,4], strides=[2,2], dilations=[1,2]>", (8, 1, 5, 3), 8),
    ("<group=4>", (8, 1, 3, 3), 4),
    ("<group=9, pads=[2,1]>", (9, 1, 4), 9),
    ("<strides=[2]>", (9, 4, 3), 4),
    ("<pads=[1,0,1,0,1,1]>", (3, 2, 2, 3, 2), 2),
    ("<group=5, pads=[1,1,1,1,1,1]>", (5, 1, 3, 3, 3), 5),
    ("<group=32, pads=[1,1,1,1]>", (32, 1, 3, 3), 32),
    ("<group=16, pads=[1,1,0,1], strides=[2,2]>", (16, 1, 3, 3), 16),
    ("<pads=[1,1,1,1]>", (270, 260, 3, 3), 260),
    ("<pads=[3,2,1,3], strides=[2,2]>", (40, 3, 7, 7), 3),
    ("<pads=[0,2,1,0], dilations=[2,2]>", (33, 5, 2, 3), 5),
    ("<pads=[1,0,1,0,1,1], strides=[1,1,2]>", (32, 2, 2, 3, 2), 2),
    ("<pads=[4,4]>", (48, 4, 3), 4),
]


@pytest.mark.parametrize(("attributes", "weights", "channels"), CONVOLUTIONS)
@pytest.mark.parametrize("tail", ["y = Relu(c)", "s = Sigmoid(c) y = Mul(c, s)"])
def test_conv(attributes, weights, channels, tail, draw):
    feeds = [
        {"x": draw(batch, channels, *sizes[: len(weights) - 2])}
        for batch, sizes in [(1, (7, 6, 5)), (2, (12, 19, 4)), (3, (21, 17, 2))]
    ]
    check(f"c = Conv{attributes}(x, w, b) {tail}", feeds, w=draw(*weights), b=draw(weights[0]))


@pytest.mark.parametrize(
    ("attributes", "weights"),
    [
        ("", (17, 17, 1, 1)),
        ("<pads=[1,1,1,1]>", (17, 17, 3, 3)),
        ("<pads=[2,2,2,2]>", (17, 17, 5, 5)),
        ("<group=17, pads=[1,1,1,1]>", (17, 1, 3, 3)),
    ],
)
def test_conv_with_a_residual_keeps_nan_and_infinity_in_place(attributes, weights, draw):
    feed = {"x": draw(1, 17, 6, 15)}
    feed["x"][0, 4, 2, 3], feed["x"][0, 16, 3, 11] = np.nan, np.inf
    model = model_of(f"c = Conv{attributes}(x, w) s = Add(c, x) y = Relu(s)", feed, w=draw(*weights))
    with np.errstate(invalid="ignore"):
        assert_same(native(model).run(None, feed), ReferenceEvaluator(model).run(None, feed))


@pytest.mark.parametrize(
    "window", ["pads=[1,1,1,1]", "pads=[1,0,1,1], strides=[2,2]", "pads=[2,1,4,1], dilations=[3,1]"]
)
@pytest.mark.parametrize(
    "before", ["e = Conv(x, wide, b) s = Sigmoid(e) a = Mul(e, s)", "a = Tile(x, copies)"]
)
@pytest.mark.parametrize("after", ["p = Conv(r, narrow) y = Tanh(p)", "y = Transpose(r)"])
def test_a_depthwise_conv_between_pointwise_ones_on_a_large_map(window, before, after, draw):
    weights = {
        "wide": draw(120, 10, 1, 1),
        "b": draw(120),
        "w": draw(120, 1, 3, 3),
        "narrow": draw(19, 120, 1, 1) / 30,
    }
    body = f"{before} d = Conv<group=120, {window}>(a, w, b) r = Relu(d) {after}"
    check(body, {"x": draw(2, 10, 71, 69)}, dynamic=False, copies=np.array([1, 12, 1, 1]), **weights)


@pytest.mark.parametrize(
    ("attributes", "weights"),
    [
        ("strides=[8], pads=[4,4]", (5, 3, 16)),
        ("strides=[2], pads=[3,5], output_padding=[1]", (5, 19, 6)),
        ("strides=[2], pads=[2,0]", (5, 1, 2)),
        ("strides=[2,2]", (17, 9, 2, 2)),
        ("strides=[2,3], pads=[1,0,1,4]", (4, 7, 4, 6)),
        ("pads=[1,2,0,1]", (17, 17, 3, 3)),
        ("strides=[1,2,3], pads=[0,1,0,1,0,2]", (3, 4, 2, 4, 3)),
    ],
)
@pytest.mark.parametrize("bias", ["", ", b"])
def test_conv_transpose(attributes, weights, bias, draw):
    feeds = [
        {"x": draw(batch, weights[0], *sizes[: len(weights) - 2])}
        for batch, sizes in [(1, (2, 3, 5)), (3, (21, 17, 2))]
    ]
    body = f"c = ConvTranspose<{attributes}>(x, w{bias}) y = LeakyRelu(c)"
    check(body, feeds, w=draw(*weights), b=draw(weights[1]))


@pytest.mark.parametrize("op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape=[3,2], pads=[1,0,1,1]",
        "kernel_shape=[3,3], strides=[2,2], ceil_mode=1, pads=[1,1,0,0]",
        "kernel_shape=[2,2], dilations=[2,1]",
    ],
)
def test_pool(op, window, draw):
    check(
        f"y = {op}{window}>(x)",
        [{"x": draw(2, channels, 7, width)} for channels, width in [(1, 4), (19, 9), (64, 30)]],
    )


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"])
@pytest.mark.parametrize("axes", [[0], [-1], [1, 2], [0, 2], [1, 3], []])
def test_reduction(op, axes, draw):
    feeds = [{"x": draw(*shape)} for shape in [(1, 1, 1, 1), (3, 5, 7, 9), (2, 37, 3, 301), (2, 1, 2, 4099)]]
    check(f"y = {op}<keepdims=0>(x, axes)", feeds, axes=np.array(axes, np.int64))


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Softmax<axis=1>"])
@pytest.mark.parametrize("opset", [11, 21])
def test_softmax(op, opset, draw):
    check(f"y = {op}(x)", [{"x": 30 * draw(2, 3, n)} for n in LENGTHS], opset=opset)


@pytest.mark.parametrize(
    "op",
    [
        "LayerNormalization(x, g, b)",
        "LayerNormalization<axis=1>(x, g)",
        "RMSNormalization<epsilon=0.1>(x, g)",
    ],
)
def test_norm(op, draw):
    check(
        f"y = {op}", [{"x": 3 + draw(2, 3, n), "g": draw(n), "b": draw(3, n)} for n in LENGTHS[1:]], opset=23
    )


def ints(*values):
    return np.array(values, np.int64)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize(
    ("body", "weights"),
    [
        *((f"y = Transpose<perm={list(order)}>(x)", {}) for order in itertools.permutations(range(3))),
        (
            "y = Slice(x, a, b, c, d)",
            {"a": ints(-2, 1), "b": ints(-99, 99), "c": ints(2, 0), "d": ints(-3, 2)},
        ),
        ("y = Concat<axis=1>(x, x, x)", {}),
        ("a, y = Split<axis=-1, num_outputs=2>(x)", {}),
        ("y = Expand(x, s)", {"s": ints(2, 1, 1, 1)}),
        ("y = Tile(x, s)", {"s": ints(2, 1, 3)}),
        ("y = Gather<axis=1>(x, i)", {"i": ints([2, -1], [0, 2])}),
        ("y = GatherElements<axis=2>(x, i)", {"i": ints([[2, -1], [0, 3]])}),
        ("y = GatherND(x, i)", {"i": ints([2, -1], [0, 1])}),
    ],
)
def test_data_movement(body, weights, dtype, draw):
    check(
        body,
        [{"x": np.abs(60 * draw(*shape)).astype(dtype)} for shape in [(3, 3, 5), (19, 70, 67)]],
        **weights,
    )


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.int64])
@pytest.mark.parametrize(
    ("body", "sizes"),
    [
        *((f"y = GatherElements<axis={axis}>(x, i)", (17, 41, 37)) for axis in range(3)),
        ("y = Gather<axis=2>(x, i)", (5, 7)),
        ("y = GatherND<batch_dims=1>(x, i)", (17, 1001, 2)),
    ],
)
def test_gathers_of_single_elements_are_shared_out_within_lines(body, sizes, dtype, draw):
    indices = np.random.default_rng(0).integers(-17, 17, sizes)
    check(body, [{"x": (30 * draw(17, 43, 39)).astype(dtype)}], i=indices)


@pytest.mark.parametrize(
    "body", ["y = Pad(x, pads, fill)", "y = Trilu<upper=0>(x, one)", "y = CumSum<reverse=1>(x, one)"]
)
def test_borders_and_running_sums(body, draw):
    check(
        body,
        [{"x": draw(3, 4, n)} for n in LENGTHS[1:]],
        pads=ints(1, -1, 0, 0, 2, -2),
        fill=np.float32(-4),
        one=np.int64(1),
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Gather(a, b)", "index 9 is out of range"),
        ("y = GatherElements(a, b)", "index 9 is out of range"),
        ("y = Div(b, a)", "division by zero"),
        ("y = Reshape(a, b)", "cannot take the shape"),
    ],
)
def test_request_data_that_cannot_be_right_is_an_error(body, message):
    feed = {"a": ints(4, 0, 6), "b": ints(1, 9, 2)}
    with pytest.raises(skewline.Error, match=message):
        native(model_of(body, feed)).run(None, feed)


def test_an_operator_of_another_domain_is_inferred_fused_and_run(draw):
    model = parse(
        """g (float[n, 5, 3] x) => (float[n, 3, 5] y, float[n, 3, 5] z) {
            t = Transpose<perm = [0, 2, 1]>(x)
            g = com.microsoft.QuickGelu(t)
            y = Add(g, t)
            z = com.microsoft.QuickGelu<alpha = 0.5>(y)
        }""",
        imports=', "com.microsoft": 1',
    )
    feed = {"x": 3 * draw(7, 5, 3)}
    want = oracle(model).run(None, feed)
    assert_same(native(model).run(None, feed), want)
    assert_same(oracle(skewline.optimize(model)).run(None, feed), want)


@pytest.mark.parametrize("side", [9, 38], ids=["small tiles", "large tiles"])
@pytest.mark.parametrize("outlier", [1e3, -9999, 1e9, -3.4e38, np.inf, np.nan])
@pytest.mark.parametrize("where", [np.s_[0, 3, 4, 5], np.s_[0, :, 3:, :5]], ids=["pixel", "region"])
def test_an_outlier_stays_within_its_windows(side, outlier, where, draw):
    x, w = draw(1, 19, side, side), draw(21, 19, 3, 3) / 200
    # One loud channel that never reads the pixel must not hide what happens to the others.
    w[0], w[0, 3] = 1e7 * w[0], 0
    marked = np.zeros(x.shape, bool)
    marked[where] = True
    windows = np.lib.stride_tricks.sliding_window_view
    want = np.einsum("chwij,ocij->ohw", windows(x[0].astype(float), (3, 3), (1, 2)), w)
    is_clear = ~windows(marked[0], (3, 3), (1, 2)).any((0, 3, 4))
    x[where] = outlier
    got = native(model_of("y = Conv(x, w)", {"x": x}, w=w)).run(None, {"x": x})[0][0]
    errors = np.abs(got - want)[:, is_clear].max(1) / np.abs(want).max((1, 2))
    assert errors.max() < 1e-4


@pytest.mark.parametrize("tap", [1e9, np.inf])
def test_a_huge_tap_spoils_only_the_results_that_use_it(tap, draw):
    x, w = np.abs(draw(1, 17, 14, 14)), draw(17, 17, 3, 3)
    x[0, 2, :, 6:], w[:, 2, 1, 1] = 0, tap
    model = model_of("y = Conv(x, w)", {"x": x}, w=w)
    got, want = native(model).run(None, {"x": x})[0], oracle(model).run(None, {"x": x})[0]
    assert_same([got[..., :5], got[..., 5:]], [want[..., :5], want[..., 5:]], 1e-4)


@pytest.mark.parametrize(
    ("body", "exact"),
    [
        ("y = Softmax(x)", lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        ("y = LogSoftmax(x)", lambda x: x - np.log1p(np.exp(x[:, :1]))),
        ("y = Sigmoid(x)", lambda x: 1 / (1 + np.exp(-x))),
        ("y = Softplus(x)", lambda x: np.log1p(np.exp(x))),
        ("s = Sigmoid(x) y = Mul(x, s)", lambda x: x / (1 + np.exp(-x))),
        (
            "b = Unsqueeze(x, first) s = MatMul(b, eye) p = Softmax(s) o = MatMul(p, eye) y = Squeeze(o, first)",
            lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True),
        ),
    ],
)
def test_results_down_to_the_least_normal_number_are_kept(body, exact):
    x = np.stack([np.linspace(-95, -20, 1501), np.zeros(1501)], 1).astype(np.float32)
    feed = {"x": x, "eye": np.eye(2, dtype=np.float32)[None]}
    got = native(model_of(body, feed, first=np.array([0]))).run(None, feed)[0]
    want = exact(x.astype(float))
    is_normal = np.abs(want) >= np.finfo(np.float32).tiny
    np.testing.assert_allclose(got[is_normal], want[is_normal], 1e-5)
    assert np.abs(got[~is_normal]).max(initial=0) <= np.finfo(np.float32).tiny


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64])
def test_many_short_rows_are_joined_and_split(dtype, draw):
    sizes = {"a": 3, "b": 0, "c": 50}
    feed = {name: (40 * draw(2, 401, size, 2)).astype(dtype) for name, size in sizes.items()}
    model = model_of(
        "y = Concat<axis = 2>(a, b, c)  p, q, r = Split<axis = -2>(y, cuts)", feed, "y p q r", cuts=[9, 0, 44]
    )
    whole = np.concatenate(list(feed.values()), 2)
    got = skewline.InferenceSession(model, backend="native", threads=2).run(None, feed)
    assert_same(got, [whole, *np.split(whole, [9, 9], 2)], 0)


ROUNDINGS = {"Round": np.rint, "Floor": np.floor, "Ceil": np.ceil}
ANGLES = {"Atan": np.arctan, "Asin": np.arcsin, "Acos": np.arccos}


@pytest.mark.parametrize(("op", "function"), (ROUNDINGS | ANGLES).items())
def test_roundings_and_angles_over_all_sizes_keep_their_signs(op, function, draw):
    special = [0, 1e-42, 0.49999997, 0.5, 1.5, 2.5, 8388607.5, 8388609, 2**31, 3e38, np.inf, np.nan]
    sizes = np.concatenate(
        [
            np.float32(np.geomspace(1e-30, 1e30, 999)),
            abs(draw(999)) * 3,
            np.linspace(0, 1, 999, dtype=np.float32),
            np.float32(special),
        ]
    )
    feed = {"x": np.concatenate([sizes, -sizes])}
    (y,) = skewline.InferenceSession(model_of(f"y = {op}(x)", feed), backend="native").run(None, feed)
    with np.errstate(invalid="ignore"):
        expected = function(np.float64(feed["x"]))
    np.testing.assert_allclose(y, expected, rtol=4e-7 if op in ANGLES else 0)
    np.testing.assert_array_equal(np.signbit(y)[~np.isnan(y)], np.signbit(expected)[~np.isnan(y)])
