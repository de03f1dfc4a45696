"""What each form computes, in ONNX Runtime and here, beside the float model and plain rounding."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper

import skewline
from helpers import oracle, parse

FORMS = ["int8", "int8-dynamic", "int4"]
# Of one or two layers with normal weights.
USUAL_ERROR = {"int8": 0.04, "int8-dynamic": 0.03, "int4": 0.2}


def stock(path):
    """With all its rewrites, and with the products that saturate on x86 without VNNI."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(str(path), options)


def results(session, feeds):
    return np.concatenate([session.run(None, feed)[0].ravel() for feed in feeds])


def distance(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def error_of(path, model, feeds):
    return distance(results(stock(path), feeds), results(oracle(model), feeds))


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "small.onnx"


def network(inputs, body, draw, opset=21, **weights):
    """A weight that is given as a shape is drawn, at a size that keeps the activations near 1."""
    for name, shape in weights.items():
        if isinstance(shape, tuple):
            weights[name] = draw(*shape) * np.float32((np.prod(shape) / max(shape)) ** -0.5 / 2)
    return parse(f"g ({inputs}) => (y) {{ {body} }}", opset, **weights)


IMAGE = "float[n, 8, 12, 12] x", (2, 8, 12, 12)
ROWS = "float[n, 64] x", (24, 64)
BRANCHES = "then_branch = a () => (u) { u = MatMul(x, w) }, else_branch = b () => (t) { t = MatMul(x, v) }"
NETWORKS = {
    "bias": (*ROWS, "p = MatMul(x, w)  y = Add(p, b)", {"w": (64, 40), "b": (40,)}),
    "odd sizes": ("float[n, 3, 45] x", (8, 3, 45), "y = MatMul(x, w)", {"w": (45, 7)}),
    "deep": ("float[n, 2100] x", (8, 2100), "y = MatMul(x, w)", {"w": (2100, 5)}),
    "gemm": (*ROWS, "y = Gemm<transB = 1>(x, w, b)", {"w": (40, 64), "b": (40,)}),
    "gemm of rows": (*ROWS, "y = Gemm(x, w, x)", {"w": (64, 64)}),
    "scaled gemm": (*ROWS, "y = Gemm<alpha = 0.5, beta = 2.0>(x, w, b)", {"w": (64, 40), "b": (1, 40)}),
    "weight first": ("float[64, n] x", (64, 9), "y = MatMul(w, x)", {"w": (40, 64)}),
    "shared weight": (*ROWS, "p = MatMul(x, w)  h = Tanh(p)  y = Gemm<transB = 1>(h, w)", {"w": (64, 64)}),
    "used twice": (*ROWS, "p = MatMul(x, w)  h = Tanh(p)  y = MatMul(h, w)", {"w": (64, 64)}),
    "branches": (
        *ROWS,
        f"s = ReduceSum<keepdims = 0>(x)  c = Greater(s, zero)  y = If(c) <{BRANCHES}>",
        {"w": (64, 40), "v": (64, 40), "zero": np.float32(0)},
    ),
    "residual": (
        *IMAGE,
        """a = Conv<pads = [1, 1, 1, 1]>(x, w, b)  r = Relu(a)  c = Conv<group = 16, pads = [1, 1, 1, 1]>(r, d)
           s = Add(c, r)  p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(s)  g = GlobalAveragePool(p)
           f = Flatten(g)  y = Gemm(f, v)""",
        {"w": (16, 8, 3, 3), "b": (16,), "d": (16, 1, 3, 3), "v": (16, 10)},
    ),
    "concat": (
        *IMAGE,
        """a = Conv<group = 2, dilations = [2, 1], strides = [1, 2]>(x, w)  c = Conv<strides = [1, 2]>(x, v)
           k = Clip(c, low, high)  j = Concat<axis = 1>(a, k)  y = Conv(j, u)""",
        {
            "w": (6, 4, 2, 3),
            "v": (5, 8, 3, 3),
            "u": (4, 11, 1, 1),
            "low": np.float32(-1),
            "high": np.float32(6),
        },
    ),
    "line": (
        "float[n, 8, t] x",
        (2, 8, 30),
        "a = Conv(x, w)  y = ConvTranspose(a, v)",
        {"w": (6, 8, 3), "v": (6, 4, 2)},
    ),
    "recurrent": (
        "float[t, 2, 12] x",
        (5, 2, 12),
        "y = LSTM<hidden_size = 8>(x, w, r)",
        {"w": (1, 32, 12), "r": (1, 32, 8)},
    ),
}


@pytest.mark.parametrize("to", FORMS)
@pytest.mark.parametrize("name", NETWORKS)
def test_each_kind_of_layer_stays_close_in_both_runtimes(name, to, draw, out):
    inputs, shape, body, weights = NETWORKS[name]
    model = network(inputs, body, draw, **weights)
    seen, unseen = ([{"x": draw(*shape)} for _ in range(6)] for _ in range(2))
    report = skewline.quantize(model, out, to, data=seen)

    kept = [layer.name for layer in report.layers if layer.bits == 32]
    floats = [
        t for t in onnx.load(out).graph.initializer if t.name in weights and len(t.dims) > 1 and t.name != "b"
    ]
    assert len(floats) == len(kept) < len(report.layers)
    assert 0 < error_of(out, model, unseen) < USUAL_ERROR[to]
    assert report.errors["y"] == pytest.approx(error_of(out, model, seen), rel=0.1)
    assert distance(results(skewline.InferenceSession(out), unseen), results(stock(out), unseen)) < 0.01


def test_a_branch_holds_its_own_zero_points(draw, out):
    """With AVX-512, ONNX Runtime 1.26 would ignore those of the main graph."""
    inputs, _, body, weights = NETWORKS["branches"]
    skewline.quantize(network(inputs, body, draw, **weights), out, "int4")
    for attribute in onnx.load(out).graph.node[-1].attribute:
        [product] = attribute.g.node
        assert [tensor.name for tensor in attribute.g.initializer] == [product.input[3]]


@pytest.mark.parametrize(
    ("to", "wanted", "share"),
    [
        ("int8", "QuantizeLinear", 0.27),
        ("int8-dynamic", "MatMulInteger", 0.27),
        ("int4", "MatMulNBits", 0.17),
    ],
)
def test_the_file_has_the_usual_operators_and_the_same_ports(to, wanted, share, draw, out):
    model = parse("g (float[n, 256] x) => (float[n, 256] y) { y = MatMul(x, w) }", 11, w=draw(256, 256))
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    report = skewline.quantize(model, out, to, data={"x": draw(16, 256)})
    written = onnx.load(out)
    onnx.checker.check_model(written, full_check=True)
    assert operators(out)[wanted] == 1
    assert (written.graph.input, written.graph.output) == (model.graph.input, model.graph.output)
    assert written.metadata_props == model.metadata_props
    assert report.bytes_after <= out.stat().st_size < share * report.bytes_before == share * 4 * 256 * 256


@pytest.mark.parametrize("to", FORMS)
@pytest.mark.parametrize("depth", [64, 96])
def test_tied_embeddings(to, depth, draw, out):
    body = "e = Gather(w, x)  h = Tanh(e)  t = Transpose(w)  y = MatMul(h, t)"
    model = network("int64[n] x", body, draw, w=(512, depth))
    feeds = [{"x": draw.random.integers(-512, 512, 40)} for _ in range(4)]
    report = skewline.quantize(model, out, to, data=feeds[:2])
    assert error_of(out, model, feeds[2:]) < USUAL_ERROR[to]
    assert len(report.layers) == (2 if (to, depth) == ("int4", 96) else 1)
    assert distance(results(skewline.InferenceSession(out), feeds), results(stock(out), feeds)) < 0.01


@pytest.mark.parametrize("to", ["int8", "int8-dynamic"])
def test_no_pair_of_products_leaves_16_bits(to, draw, out):
    body = "c = Conv(x, k)  f = Flatten(c)  y = MatMul(f, w)"
    model = network(
        "float[n, 3, 5, 5] x", body, draw, k=1 + 0.01 * draw(8, 3, 3, 3), w=0.01 * draw(72, 40) - 1
    )
    feeds = [{"x": np.abs(draw(64, 1, 5, 5) + 0.1 * draw(64, 3, 5, 5))}]
    skewline.quantize(model, out, to, data=feeds, max_error=1)
    codes = {t.name: numpy_helper.to_array(t).astype(int) for t in onnx.load(out).graph.initializer}
    rows = [codes["w_codes"].T]
    if to == "int8":
        rows.append(codes["k_codes"].transpose(0, 2, 3, 1).reshape(8, 27)[:, :26])
    for row in rows:
        assert 120 * 255 < np.abs(255 * (row[:, ::2] + row[:, 1::2])).max() < 2**15
    assert error_of(out, model, feeds) < 0.01


def rounded_in_blocks(weight):
    """To the nearest of 16 steps between the extremes of each 32 rows."""
    blocks = weight.reshape(-1, 32, weight.shape[1])
    low, high = blocks.min(1, keepdims=True), blocks.max(1, keepdims=True)
    step = (high - low) / 15
    return (np.round((blocks - low) / step) * step + low).reshape(weight.shape)


@pytest.mark.usefixtures("vector_target")
def test_rounding_makes_use_of_correlated_inputs(draw, out):
    weight, mixing = draw(128, 48), draw(12, 128)
    seen, unseen = ({"x": draw(600, 12) @ mixing + 0.1 * draw(600, 128)} for _ in range(2))
    model = parse("g (float[n, 128] x) => (y) { y = MatMul(x, w) }", w=weight)
    plain = distance(unseen["x"] @ rounded_in_blocks(weight), unseen["x"] @ weight)
    skewline.quantize(model, out, "int4")
    assert error_of(out, model, [unseen]) < 1.02 * plain
    skewline.quantize(model, out, "int4", data=seen)
    assert error_of(out, model, [unseen]) < 0.5 * plain


def test_the_bias_takes_up_the_mean_of_the_rounding(draw, out):
    weight = draw(32, 48)
    model = parse("g (float[n, 32] x) => (y) { p = MatMul(x, w)  y = Add(p, b) }", w=weight, b=draw(48))
    feed = {"x": draw(500, 32) + 3}
    skewline.quantize(model, out, "int4", data=feed)
    shift = (stock(out).run(None, feed)[0] - oracle(model).run(None, feed)[0]).mean(0)
    plain = feed["x"].mean(0) @ (rounded_in_blocks(weight) - weight)
    assert np.linalg.norm(shift) < 0.02 * np.linalg.norm(plain)


def on_grid_of_extremes(x):
    step = (x.max() - min(x.min(), 0)) / 255
    return np.round(x / step) * step


@pytest.mark.parametrize("to", ["int8", "int8-dynamic"])
def test_outlying_channels_are_folded_into_the_norm(to, draw, out):
    gain = np.where(np.arange(64) % 30 == 0, 60, 1).astype(np.float32) * (1 + 0.1 * draw(64))
    weight = draw(64, 48) / gain[:, None]
    graph = "g (float[n, 64] x) => (y, h) { h = LayerNormalization(x, g, b)  y = MatMul(h, w) }"
    model = parse(graph, g=gain, b=0.1 * draw(64), w=weight)
    seen, unseen = {"x": draw(300, 64)}, {"x": draw(300, 64)}
    want, normed = oracle(model).run(None, unseen)
    plain = distance(on_grid_of_extremes(normed) @ weight, want)

    skewline.quantize(model, out, to, data=seen)
    assert error_of(out, model, [unseen]) < 0.25 * plain
    np.testing.assert_allclose(stock(out).run(["h"], unseen)[0], normed, rtol=1e-4, atol=1e-5)
    products = operators(out)["Mul"]
    model.graph.output.pop()
    skewline.quantize(model, out, to, data=seen)
    assert error_of(out, model, [unseen]) < 0.25 * plain
    assert operators(out)["Mul"] == products - 1


def test_a_range_gives_up_a_rare_extreme(draw, out):
    model = network("float[1, 1, n] x", "y = Conv(x, w)", draw, w=(2, 1, 3))
    x = draw(1, 1, 1_000_000)
    x[0, 0, 5] = 30
    skewline.quantize(model, out, data={"x": x})
    scale = next(numpy_helper.to_array(t) for t in onnx.load(out).graph.initializer if t.name == "x_scale")
    assert 8 / 255 < scale < 0.9 * np.ptp(x) / 255


def uneven_convolutions(draw):
    """Half the channels between the two layers are 16 times as loud as the rest, and matter no more."""
    loudness = np.where(np.arange(16) % 2, 16, 1).astype(np.float32)
    weights = {
        "w": draw(16, 8, 3, 3) * loudness[:, None, None, None],
        "v": draw(8, 16, 1, 1) / loudness[:, None, None],
    }
    body = "[first] a = Conv(x, w)  r = Relu(a)  [second] y = Conv(r, v)"
    return parse(f"g ({IMAGE[0]}) => (y) {{ {body} }}", **weights)


def test_quiet_channels_between_convolutions_are_amplified(draw, out):
    model = uneven_convolutions(draw)
    seen, unseen = ([{"x": draw(*IMAGE[1])} for _ in range(8)] for _ in range(2))
    report = skewline.quantize(model, out, data=seen, max_error=1)
    assert [layer.bits for layer in report.layers] == [8, 8]
    assert error_of(out, model, unseen) < 0.03
    assert set(operators(out)) == {"QuantizeLinear", "DequantizeLinear", "Conv"}


@pytest.mark.parametrize(
    ("body", "low", "high"),
    [
        ("r = Clip(a, low, high)", -0.25, 8),
        ("r = Clip(a, low, high)", -1e30, 0.3),
        ("g = GlobalAveragePool(x)  s = Conv(g, u, b)  t = Clip(s, low, high)  r = Add(a, t)", 0, 1),
    ],
)
def test_no_channel_is_amplified_past_a_clamp(body, low, high, draw, out):
    loudness = np.float32([3] + [0.15] * 15)
    weights = {
        "w": draw(16, 8, 3, 3) * loudness[:, None, None, None] / 10,
        "v": draw(8, 16, 1, 1) / loudness[:, None, None],
        "u": (16, 8, 1, 1),
        "b": np.full(16, 0.9, np.float32),
    }
    bounds = {"low": np.float32(low), "high": np.float32(high)}
    model = network(IMAGE[0], f"a = Conv(x, w)  {body}  y = Conv(r, v)", draw, **weights | bounds)
    seen = [{"x": draw(*IMAGE[1])} for _ in range(8)]
    skewline.quantize(model, out, data=seen, max_error=10)
    assert error_of(out, model, seen) < 0.2


def test_a_bound_holds_between_amplified_convolutions(draw, out):
    model = uneven_convolutions(draw)
    seen = [{"x": draw(*IMAGE[1])} for _ in range(8)]
    bound = 0.9 * skewline.quantize(model, out, data=seen, max_error=1).errors["y"]
    report = skewline.quantize(model, out, data=seen, max_error=bound)
    assert [layer.bits for layer in report.layers] == [8, 32]
    assert error_of(out, model, seen) < 1.01 * bound


@pytest.mark.parametrize("to", FORMS)
def test_a_bound_raises_the_layer_that_harms_the_output(to, draw, out):
    body = "[slight] a = MatMul(x, w)  [grave] b = MatMul(x, v)  [faint] c = MatMul(x, u)  y = Sum(a, b, c)"
    model = parse(
        f"g ({ROWS[0]}) => (y) {{ {body} }}", w=0.1 * draw(64, 32), v=draw(64, 32), u=0.1 * draw(64, 32)
    )
    seen = [{"x": draw(*ROWS[1])} for _ in range(6)]
    bound = skewline.quantize(model, out, to, data=seen).errors["y"] / 3
    report = skewline.quantize(model, out, to, data=seen, max_error=bound)
    least, raised = (4, 8) if to == "int4" else (8, 32)
    assert {layer.name: layer.bits for layer in report.layers} == {
        "slight": least,
        "grave": raised,
        "faint": least,
    }
    assert error_of(out, model, seen) <= bound


def test_a_tied_table_can_be_raised_to_eight_bits(draw, out):
    model = network("int64[n] x", "e = Gather(w, x)  y = Gemm<transB = 1>(e, w)", draw, w=(256, 64))
    feeds = [{"x": np.arange(256)}]
    report = skewline.quantize(model, out, "int4", data=feeds, max_error=0.02)
    assert [layer.bits for layer in report.layers] == [8]
    assert error_of(out, model, feeds) <= 0.02


@pytest.mark.parametrize("to", FORMS)
@pytest.mark.parametrize("glob", ["fir*", "w"])
def test_a_kept_layer_keeps_its_weight(to, glob, draw, out):
    model = uneven_convolutions(draw)
    feeds = [{"x": draw(*IMAGE[1])} for _ in range(4)]
    report = skewline.quantize(model, out, to, data=feeds, keep=glob)
    assert {layer.name: layer.bits for layer in report.layers} == {"first": 32, "second": 8}
    before, after = ({t.name: t for t in m.graph.initializer}["w"] for m in (model, onnx.load(out)))
    np.testing.assert_array_equal(numpy_helper.to_array(after), numpy_helper.to_array(before))
    assert error_of(out, model, feeds) < 0.1


@pytest.mark.parametrize("to", FORMS)
def test_zeros_and_huge_biases(to, draw, out):
    weight, bias = draw(8, 8, 1, 1), draw(8)
    weight[0], weight[1], bias[1] = 0, 1e-12 * weight[1], 3
    graph = f"g ({IMAGE[0]}) => (y) {{ a = Conv(x, w, b)  z = Sub(a, a)  c = Conv(z, w)  y = Add(a, c) }}"
    model = parse(graph, w=weight, b=bias)
    feeds = [{"x": draw(*IMAGE[1])} for _ in range(4)]
    skewline.quantize(model, out, to, data=feeds)
    assert error_of(out, model, feeds) < 0.03


def test_sizes_of_one_name_may_differ_as_before(draw, out):
    body = "s = Shape(z)  e = Expand(x, s)  y = MatMul(e, w)"
    model = network("float[n, 64] x, float[n, 64] z", body, draw, w=(64, 8))
    skewline.quantize(model, out, "int8-dynamic")
    assert stock(out).run(None, {"x": draw(1, 64), "z": draw(5, 64)})[0].shape == (5, 8)


def test_a_weight_among_the_inputs_is_frozen(draw, out):
    model = network("float[n, 64] x, float[64, 8] w", "y = MatMul(x, w)", draw, w=(64, 8))
    skewline.quantize(model, out, "int8-dynamic")
    assert [port.name for port in onnx.load(out).graph.input] == ["x"]
    assert error_of(out, model, [{"x": draw(9, 64)}]) < 0.03


def test_two_runs_write_the_same_bytes(draw, out):
    model, feeds = uneven_convolutions(draw), [{"x": draw(*IMAGE[1])} for _ in range(5)]
    skewline.quantize(model, out, data=feeds)
    first = out.read_bytes()
    skewline.quantize(model, out, data=iter(feeds))
    assert out.read_bytes() == first


@pytest.mark.parametrize("opset", [17, 21])
def test_a_huge_token_after_a_gate_leaves_the_others_their_digits(opset, draw, out):
    body = "u = MatMul(x, up)  g = Mul(u, gate)  y = MatMul(g, down)"
    model = network("float[n, 64] x, float[n, 96] gate", body, draw, opset, up=(64, 96), down=(96, 40))
    feed = {"x": draw(6, 64), "gate": draw(6, 96)}
    feed["gate"][0] *= 5000
    feed["gate"][1] = 0
    skewline.quantize(model, out, to="int8-dynamic")
    want = oracle(model).run(None, feed)[0]
    for session in (stock(out), skewline.InferenceSession(out, backend="native")):
        assert distance(session.run(None, feed)[0][1:], want[1:]) < 0.05


def test_a_decoders_empty_caches_may_be_left_out(draw, out):
    model = network(
        'float[n, new, 64] x, float[n, 1, past, 40] "past_key_values.0.key"',
        'p = MatMul(x, w)  k = Unsqueeze(p, heads)  y = Concat<axis=2>("past_key_values.0.key", k)',
        draw,
        w=(64, 40),
        heads=[1],
    )
    feed = {"x": draw(2, 30, 64)}
    skewline.quantize(model, out, to="int8", data=[feed])
    assert error_of(out, model, [feed | {"past_key_values.0.key": draw(2, 1, 0, 40)}]) < 0.05


def test_an_encoders_cache_may_not_be_left_out(draw, out):
    cache = '"past_key_values.0.encoder.key"'
    body = f"p = MatMul(x, w)  k = Unsqueeze(p, heads)  y = Concat<axis=2>({cache}, k)"
    model = network(f"float[n, new, 64] x, float[n, 1, past, 40] {cache}", body, draw, w=(64, 40), heads=[1])
    with pytest.raises(skewline.InputError, match=r"encoder\.key"):
        skewline.quantize(model, out, to="int8", data=[{"x": draw(2, 30, 64)}])
