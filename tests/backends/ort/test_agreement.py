"""A node's answer is right, and the same wherever it runs: at the corners where ONNX Runtime's is not."""

import itertools
import math

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import skewline
from helpers import Draw, assert_same, model_of, oracle

draw = Draw(5)


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def floats(*values):
    return np.array(values, np.float32)


def in_a_branch(model):
    """ONNX Runtime runs an If, and so all that is inside it."""
    outer = onnx.ModelProto()
    outer.CopyFrom(model)
    branch = helper.make_graph(model.graph.node, "branch", [], model.graph.output)
    names = [f"{output.name}_picked" for output in model.graph.output]
    del outer.graph.node[:], outer.graph.output[:]
    outer.graph.node.append(helper.make_node("If", ["pick"], names, then_branch=branch, else_branch=branch))
    outer.graph.input.append(helper.make_tensor_value_info("pick", onnx.TensorProto.BOOL, []))
    outer.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return outer


def beside_a_fallback(model):
    wider = onnx.ModelProto()
    wider.CopyFrom(model)
    wider.graph.input.append(helper.make_tensor_value_info("angle", onnx.TensorProto.FLOAT, []))
    wider.graph.node.append(helper.make_node("Asinh", ["angle"], ["slope"]))
    wider.graph.output.append(onnx.ValueInfoProto(name="slope"))
    return wider


def runs(model, feed):
    """A function for each place where the model's nodes can run."""
    names = [output.name for output in model.graph.output]

    def run(form, outputs, extra, backend="auto"):
        return lambda: skewline.InferenceSession(form, backend=backend, threads=2).run(outputs, feed | extra)

    return [
        run(model, None, {}, "native"),
        run(model, None, {}, "ort"),
        run(beside_a_fallback(model), names, {"angle": np.float32(1)}),
        run(in_a_branch(model), None, {"pick": np.array(True)}),
    ]


def check(body, feed, want=None, outputs="y", opset=21, tolerance=2e-5, **weights):
    """Without a wanted result, the oracle is ONNX's reference evaluator."""
    feed = feed if isinstance(feed, dict) else {"x": feed}
    for dynamic in (True, False):
        model = model_of(body, feed, outputs, opset, dynamic, **weights)
        with np.errstate(all="ignore"):
            wanted = ReferenceEvaluator(model).run(None, feed) if want is None else [np.asarray(want)]
        for run in runs(model, feed):
            assert_same(run(), wanted, tolerance)


def test_tails_and_special_values():
    x = floats(-18, -30, -70, 1)
    check("s = Sigmoid(x) y = Log(s)", x, np.float32(-np.log1p(np.exp(-np.float64(x)))))
    check("y = Erf(x)", floats(np.nan, 0.5), floats(np.nan, math.erf(0.5)))
    check("y = PRelu(x, leak)", floats(np.inf, -2), floats(np.inf, -1), leak=floats(0.5))
    signs = {"c": np.array([True, False]), "a": floats(-0.0, 1), "b": floats(1, -0.0)}
    check("w = Where(c, a, b) y = Reciprocal(w)", signs, floats(-np.inf, -np.inf))
    check("i = Cast<to=6>(x) y = Cast<to=9>(i)", floats(0.3, -2.5))
    # The model's Cast rounds, and the sum is kept in float32, where it does not overflow.
    halves = "h = Cast<to=10>(x) s = Add(h, h) t = Sub(s, h) y = Cast<to=1>(t)"
    check(halves, floats(1.0001, 60000), floats(1, 60000), tolerance=0)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint32, np.int32, np.int64])
@pytest.mark.parametrize("op", ["Div", "Mod", "Mod<fmod=1>"])
def test_dividing_an_integer_by_zero_fails_the_request(op, dtype):
    feed = {"a": ints(4, 5, dtype=dtype), "b": ints(2, 0, dtype=dtype)}
    for run in runs(model_of(f"y = {op}(a, b)", feed), feed):
        with pytest.raises(skewline.Error, match="integer division by zero"):
            run()


def test_large_integers_are_exact():
    least = {"a": ints(-(2**63), 2**63 - 3), "b": ints(-1, 2**63 - 1)}
    check("y = Div(a, b)", least, ints(-(2**63), 0))
    check("y = Mod<fmod=1>(a, b)", least, ints(0, 2**63 - 3))
    check("y = Pow(a, b)", {"a": ints(3, -7, -1, 2), "b": ints(39, 21, -3, -1)}, ints(3**39, -(7**21), -1, 0))
    shifts = {"a": ints(5, 5, 5, dtype=np.uint32), "b": ints(1, 32, 33, dtype=np.uint32)}
    check('y = BitShift<direction="LEFT">(a, b)', shifts, ints(10, 0, 0, dtype=np.uint32))
    check("y = ReduceMean(x)", ints(2**31 - 1, 2**31 - 3, dtype=np.int32), ints(2**31 - 2, dtype=np.int32))


REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@pytest.mark.parametrize("kind", REDUCTIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reductions(kind, dtype):
    x = np.abs(draw(3, 4, 2, 5)).astype(dtype)
    x[1, 2, 0, 1] = np.nan
    check(f"y = Reduce{kind}<keepdims=0>(x, axes)", x, axes=ints(1, -1))
    check(f"y = Reduce{kind}<keepdims=0>(x, axes)", x[:0], np.zeros((0, 4, 2), dtype), axes=ints(-1))


@pytest.mark.parametrize("shape", [(400_000, 1), (200_000, 2)])
def test_long_sums_keep_their_digits(shape):
    x = np.full(shape, 0.1, np.float32)
    check("y = ReduceSum(x, axes)", x, np.full((1, shape[1]), shape[0] / 10, np.float32), axes=ints(0))
    check("y = CumSum(x, axis)", x[:50_000], np.float32(np.float64(x[:50_000]).cumsum(0)), axis=np.int64(0))


def test_ranking_with_nan_ties_and_no_lines():
    x = floats([1, np.nan, 3, 3], [2, 2, -0.0, 0], [-4, 7, 7, -4])
    for op, axis, last in itertools.product(["ArgMax", "ArgMin"], [0, -1], [0, 1]):
        check(f"y = {op}<axis={axis}, select_last_index={last}>(x)", x)
    check("y = ArgMax<axis=-1>(x)", x[:0], np.zeros((0, 1), np.int64))
    check("v, y = TopK(x, k)", x, ints([1, 2, 3], [0, 1, 2], [1, 2, 0]), k=ints(3))
    check("v, y = TopK<largest=0>(x, k)", x, ints([0, 2], [2, 3], [0, 3]), k=ints(2))
    check("y, i = TopK(x, k)", x[:0], x[:0, :2], k=ints(2))
    check("y, i = TopK<axis=0>(x, k)", (50 * draw(300, 3)).astype(np.int16), outputs="y i", k=ints(4))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint64])
def test_products_of_every_type_and_of_empty_operands(dtype):
    shapes = [
        ((0, 2), (2,)),
        ((3, 0), (0, 4)),
        ((1, 4, 8), (0, 8, 4)),
        ((2, 1, 70, 300), (3, 300, 37)),
        ((5,), (2, 5, 3)),
    ]
    for left, right in shapes:
        a, b = ((9 * draw(*shape)).astype(np.int64).astype(dtype) for shape in (left, right))
        check("y = MatMul(a, b)", {"a": a, "b": b}, a @ b)


def test_a_gemm_with_nothing_to_sum_scales_its_addend():
    feed = {"a": draw(3, 0), "b": draw(0, 4), "c": draw(3, 4)}
    check("y = Gemm<beta=2.0>(a, b, c)", feed, 2 * feed["c"])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk->bik", [(1, 2, 3), (4, 3, 5)]),
        ("ij,jk", [(2, 0), (0, 3)]),
        ("ij,jk", [(2, 1), (4, 3)]),
        ("Ba, aA", [(2, 3), (3, 4)]),
        ("...i,...i->...", [(2, 3, 4), (3, 4)]),
        ("ijii,jk->ki", [(2, 3, 2, 2), (3, 4)]),
        ("ii", [(3, 3)]),
        (",i,j->ji", [(), (3,), (2,)]),
        ("abcd,ecdf,fg->gbea", [(2, 3, 4, 5), (6, 4, 5, 2), (2, 3)]),
    ],
)
def test_einsum(equation, shapes):
    feed = {name: draw(*shape) for name, shape in zip("abc", shapes, strict=False)}
    want = np.einsum(equation, *feed.values())
    body = f'e = Einsum<equation="{equation}">({", ".join(feed)})'
    check(f"{body} y = Identity(e)", feed, want)
    check(f"{body} y = Shape(e)", feed, ints(*want.shape))


def pooled(x, combine, places):
    return np.stack([combine(x[..., list(taps)], -1) for taps in places], -1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_pools(dtype):
    x = draw(2, 3, 6).astype(dtype)
    tolerance = 4 * np.finfo(dtype).eps
    cases = [
        (
            "AveragePool<kernel_shape=[3], strides=[2], ceil_mode=1, count_include_pad=1>",
            np.mean,
            [(0, 1, 2), (2, 3, 4), (4, 5)],
        ),
        (
            'MaxPool<kernel_shape=[2], dilations=[2], strides=[2], auto_pad="SAME_LOWER">',
            np.max,
            [(1,), (1, 3), (3, 5)],
        ),
        ('MaxPool<kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER">', np.max, [(0,), (3,)]),
        (
            "LpPool<kernel_shape=[4], strides=[3], ceil_mode=1>",
            lambda v, axis: np.sqrt((v * v).sum(axis)),
            [range(4), range(3, 6)],
        ),
        ("GlobalLpPool<p=1>", lambda v, axis: np.abs(v).sum(axis), [range(6)]),
    ]
    for op, combine, places in cases:
        check(
            f"y = {op}(x)",
            x,
            pooled(x, combine, places),
            opset=17 if "Lp" not in op else 18,
            tolerance=tolerance,
        )
    x[0, 0], x[1, 1, 2] = -np.inf, np.nan
    check("y = MaxPool<kernel_shape=[3], strides=[3]>(x)", x, pooled(x, np.max, [range(3), range(3, 6)]))


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_pool_without_a_window_is_empty(op, stride):
    check(f"y = {op}<kernel_shape=[3,2], strides=[{stride},1]>(x)", draw(1, 2, 2, 5), draw(1, 2, 0, 4))


@pytest.mark.parametrize("order", [0, 1])
def test_the_places_of_maxima(order):
    body = f"y, i = MaxPool<kernel_shape=[2,3], strides=[2,1], storage_order={order}>(x)"
    check(body, draw(2, 3, 5, 70), outputs="y i")


def standardized(x, axes, epsilon=1e-5):
    wide = np.float64(x)
    return (wide - wide.mean(axes, keepdims=True)) / np.sqrt(wide.var(axes, keepdims=True) + epsilon)


def test_norms_keep_their_digits_far_from_zero():
    x, scale, bias = np.round(8 * draw(2, 4, 8)) + 40000, draw(4, 1), draw(4, 1)
    weights = {"g": scale[:, 0], "b": bias[:, 0], "ones": np.ones(8, np.float32)}
    grouped = standardized(x.reshape(2, 2, -1), 2).reshape(x.shape)
    for body, want in [
        ("y, mean = LayerNormalization(x, ones)", standardized(x, 2)),
        ("y = InstanceNormalization(x, g, b)", standardized(x, 2) * scale + bias),
        ("y = GroupNormalization<num_groups=2>(x, g, b)", grouped * scale + bias),
        ("y = MeanVarianceNormalization<axes=[0,2]>(x)", standardized(x, (0, 2), 0)),
    ]:
        check(body, x, np.float32(want), **weights)


@pytest.mark.parametrize("size", [3, 4])
def test_a_local_response_forgets_a_large_channel(size):
    x = draw(2, 7, 2, 3)
    x[:, 0] = 1e6
    squares = np.pad(np.float64(x) ** 2, [(0, 0), ((size - 1) // 2, size // 2), (0, 0), (0, 0)])
    means = np.lib.stride_tricks.sliding_window_view(squares, size, 1).mean(-1)
    check(f"y = LRN<size={size}, alpha=0.5>(x)", x, np.float32(x / (1 + 0.5 * means) ** 0.75))


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_borders_that_are_wider_than_the_data(mode):
    x = draw(2, 3, 4)
    body = f'y = Pad<mode="{mode}">(x, pads)'
    check(body, x, np.pad(x, [(1, 0), (0, 2), (7, 9)], mode), pads=ints(1, 0, 7, 0, 2, 9))
    check(body, x, np.pad(x[..., 1:], [(0, 0), (0, 0), (0, 4)], mode), pads=ints(0, 0, -1, 0, 0, 4))


def test_empty_pieces():
    x = draw(4)
    check("y = Slice(x, back, end, axes, back)", x, x[:0], back=ints(-1), end=ints(2**63 - 1), axes=ints(0))
    check("a, b, y = Split<num_outputs=3>(x)", x, x[:0])
    check("y = OneHot(x, depth, pair)", ints(), draw(0, 3), depth=ints(3), pair=floats(0, 1))
    check(
        "y = OneHot<axis=0>(x, depth, pair)",
        ints(-1, 3, 0),
        floats([2, 2, 5], [2, 2, 2], [5, 2, 2]),
        depth=ints(3),
        pair=floats(2, 5),
    )


@pytest.mark.parametrize(
    "curve",
    ['"nearest"', '"linear"', '"cubic", exclude_outside=1', '"linear", antialias=1', '"cubic", antialias=1'],
)
@pytest.mark.parametrize("places", ["half_pixel", "asymmetric", "half_pixel_symmetric", "align_corners"])
def test_resize(curve, places):
    op = f'Resize<mode={curve}, coordinate_transformation_mode="{places}">'
    check(f"y = {op}(x, , , sizes)", draw(2, 3, 7, 19), sizes=ints(2, 4, 16, 8))
    if places != "align_corners":
        check(f"y = {op}(x, , scales)", draw(2, 3, 7, 19), scales=floats(1, 1, 1.0625, 0.625))


def test_resize_between_convolutions_of_integers_and_of_a_region():
    body = 'c = Conv(x, w) r = Resize<mode="linear", axes=[3,2]>(c, , scales) y = Conv(r, w)'
    check(body, draw(1, 17, 4, 5), w=draw(17, 17, 1, 1), scales=floats(2, 1.5))
    pixels = ints([[0, 255, 255, 0, 7]], dtype=np.uint8)
    check('y = Resize<mode="cubic">(x, , scales)', pixels, scales=floats(1, 1, 2))
    crop = 'y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=9.0>(x, region, , sizes)'
    check(crop, draw(2, 5, 6), region=floats(0, -0.25, 0.5, 1, 0.75, 1.5), sizes=ints(2, 4, 7))


def test_a_scaled_size_is_rounded_as_the_exporter_meant():
    check("r = Resize(x, , scales) y = Shape(r)", draw(10, 20), ints(7, 18), scales=floats(0.7, 0.9))
    check(
        "r = Resize(x, , scales) y = Mul(r, zero)",
        np.abs(draw(10, 20)),
        np.zeros((7, 18), np.float32),
        scales=floats(0.7, 0.9),
        zero=np.float32(0),
    )


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor"])
@pytest.mark.parametrize("places", ["asymmetric", "half_pixel"])
def test_the_nearest_pixel_at_a_scale_that_float32_does_not_hold(places, rounding):
    body = f'y = Resize<coordinate_transformation_mode="{places}", nearest_mode="{rounding}">(x, , scales)'
    feed, scales = {"x": draw(30, 30, 30)}, floats(1 / 3, 0.7, 1.2)
    check(body, feed, oracle(model_of(body, feed, scales=scales)).run(None, feed)[0], scales=scales)


def test_resizes_that_differ_only_in_their_regions_share_no_plan():
    crop = 'Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">'
    regions = {name: floats(0, 0, 0, 0, start, 1, 1, 1, 1, 0.75) for name, start in [("a", 0.25), ("b", 0.5)]}
    body = f"y = {crop}(x, a, , sizes) z = {crop}(x, b, , sizes)"
    check(body, draw(2, 2, 2, 2, 5), outputs="y z", sizes=ints(2, 2, 2, 2, 4), **regions)


@pytest.mark.parametrize("curve", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("border", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [0, 1])
@pytest.mark.parametrize("channels", [2, 19])
def test_grid_sample(curve, border, aligned, channels):
    body = f'y = GridSample<mode="{curve}", padding_mode="{border}", align_corners={aligned}>(x, grid)'
    feed, want = {"x": draw(2, channels, 3, 4), "grid": 2 * draw(2, 2, 5, 2)}, None
    if (curve, border) == ("cubic", "border"):
        # The reference clamps the coordinate, where PyTorch samples the image with its border repeated.
        extent = floats(4, 3) - aligned
        wide = {
            "x": np.pad(feed["x"], [(0, 0), (0, 0), (20, 20), (20, 20)], "edge"),
            "grid": feed["grid"] * extent / (extent + 40),
        }
        want = ReferenceEvaluator(model_of(body, wide)).run(None, wide)[0]
    check(body, feed, want)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize(
    ("name", "combine"), [("add", np.add), ("mul", np.multiply), ("max", np.maximum), ("min", np.minimum)]
)
def test_updates_to_repeated_places(name, combine, dtype):
    feed = {"x": (9 * draw(3, 2)).astype(dtype), "u": (9 * draw(4, 2)).astype(dtype)}
    if dtype == np.float32:
        feed["x"][0, 0] = feed["u"][0, 1] = np.nan
    rows, want = ints([2], [0], [-1], [0]), feed["x"].copy()
    with np.errstate(invalid="ignore"):
        combine.at(want, rows[:, 0], feed["u"])
    check(f'y = ScatterND<reduction="{name}">(x, rows, u)', feed, want, rows=rows)
    check(f'y = ScatterElements<reduction="{name}">(x, rows, u)', feed, want, rows=rows.repeat(2, 1))


def test_unpooling_puts_maxima_back_and_checks_their_places():
    x = draw(2, 2, 5)
    pool = "m, i = MaxPool<kernel_shape=[2], strides=[2]>(x)"
    maxima = np.pad(x[..., :4].reshape(2, 2, 2, 2).max(-1).repeat(2, -1), [(0, 0), (0, 0), (0, 1)])
    check(
        f"{pool} s = Shape(x) y = MaxUnpool<kernel_shape=[2], strides=[2]>(m, i, s)",
        x,
        np.where(x == maxima, x, 0),
    )
    feed = {"x": draw(1, 1, 2), "i": ints([[1, 4]])}
    for run in runs(model_of("y = MaxUnpool<kernel_shape=[2], strides=[2]>(x, i)", feed), feed):
        with pytest.raises(skewline.Error, match="index 4 is out of range"):
            run()


def as_pairs(spectrum):
    return np.float32(np.stack([spectrum.real, spectrum.imag], -1))


@pytest.mark.parametrize("length", [1, 16, 7, 400])
def test_fourier_transforms(length):
    x = draw(2, length + 2, 3, 2)
    signal = np.float64(x) @ [1, 1j]
    weights = {"n": np.int64(length), "axis": np.int64(1), "tolerance": 1e-6}
    check("y = DFT(x, n, axis)", x, as_pairs(np.fft.fft(signal, length, 1)), **weights)
    check("y = DFT<inverse=1>(x, n, axis)", x, as_pairs(np.fft.ifft(signal, length, 1)), **weights)
    check(
        "y = DFT<onesided=1>(x, n, axis)",
        x[..., :1],
        as_pairs(np.fft.rfft(signal.real, length, 1)),
        **weights,
    )
    want = np.float32(np.fft.irfft(signal, length, 1))[..., None]
    check("y = DFT<inverse=1, onesided=1>(x, n, axis)", x, want, **weights)


def test_short_time_transforms():
    x, window = draw(2, 67, 2), draw(20)
    frames = np.lib.stride_tricks.sliding_window_view(np.float64(x) @ [1, 1j], 20, 1)[:, ::6] * window
    weights = {"step": np.int64(6), "w": window}
    check("y = STFT<onesided=0>(x, step, w)", x, as_pairs(np.fft.fft(frames)), **weights)
    check("y = STFT(x, step, w)", x[..., :1], as_pairs(np.fft.rfft(frames.real)), **weights)
    check("s = STFT(x, step, w) y = Shape(s)", x[..., :1], ints(2, 8, 11, 2), **weights)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("key_heads", [4, 2, 1])
def test_attention(key_heads, dtype):
    feed = {
        "q": draw(2, 4, 3, 8),
        "k": draw(2, key_heads, 5, 8),
        "v": draw(2, key_heads, 5, 6),
        "m": draw(4, 3, 5),
    }
    feed = {name: value.astype(dtype) for name, value in feed.items()}
    feed["m"][..., 4], feed["v"][:, :, 4] = -np.inf, 1000
    check("y = Attention<softcap=2.0>(q, k, v, m)", feed, opset=23)
    check("y, a, b, s = Attention<qk_matmul_output_mode=3>(q, k, v, m)", feed, outputs="y s", opset=23)
    check("y = Attention<is_causal=1>(q, k, v)", feed | {"q": feed["q"][:, :, :1]}, opset=23)
    check(
        "y = Attention(q, k, v, m)", feed | {"m": np.array([[[[True, False, True, True, False]]]])}, opset=23
    )


def attended(feed, is_seen):
    """A query that sees no key gives zeros."""
    keys, values = (np.repeat(feed[name], 4 // feed[name].shape[1], 1) for name in "kv")
    powers = np.exp(feed["q"] @ keys.swapaxes(2, 3) / math.sqrt(keys.shape[3])) * is_seen
    return powers / np.maximum(powers.sum(3, keepdims=True), 1e-30) @ values


@pytest.mark.parametrize("key_heads", [4, 2])
def test_causal_queries_end_at_the_last_valid_key_of_a_cache(key_heads):
    feed = {
        "q": draw(2, 4, 2, 8),
        "k": draw(2, key_heads, 6, 8),
        "v": draw(2, key_heads, 6, 3),
        "n": ints(3, 6),
    }
    is_seen = np.arange(6) <= np.arange(2)[:, None] + feed["n"].reshape(2, 1, 1, 1) - 2
    check("y = Attention<is_causal=1>(q, k, v, , , , n)", feed, attended(feed, is_seen), opset=24)


@pytest.mark.parametrize("key_heads", [4, 2])
def test_a_query_that_sees_no_key_gives_zeros(key_heads):
    feed = {"q": draw(2, 4, 3, 8), "k": draw(2, key_heads, 3, 8), "v": draw(2, key_heads, 3, 5)}
    padded = np.array([[False, False, True], [True, True, True]]).reshape(2, 1, 1, 3)
    want = attended(feed, padded & np.tri(3, dtype=bool))
    for mask in (padded, np.float32(np.where(padded, 0, -np.inf))):
        check("y = Attention<is_causal=1>(q, k, v, m)", feed | {"m": mask}, want, opset=23)
    want = attended(feed, np.arange(3) < ints(0, 2).reshape(2, 1, 1, 1))
    check("y = Attention(q, k, v, , , , n)", feed | {"n": ints(0, 2)}, want, opset=24)


def test_constants_are_folded_as_they_would_run():
    x = floats([[1, 2, 4, 8]])
    body = "y = AveragePool<kernel_shape=[3], strides=[2], ceil_mode=1, count_include_pad=1>(x)"
    folded = skewline.optimize(model_of(body, {}, opset=17, x=x))
    assert_same([numpy_helper.to_array(folded.graph.initializer[0])], [floats([[7 / 3, 6]])])
