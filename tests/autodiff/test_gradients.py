"""Every gradient rule against finite differences of ONNX Runtime, exported and on our own kernels."""

from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import skewline
from helpers import Draw, assert_same, command, model_of, oracle, parse
from skewline import _native

Arrays = dict[str, NDArray[Any]]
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


@pytest.fixture(autouse=True)
def _same_numbers_in_any_order() -> None:
    draw.random = np.random.default_rng(12)


def with_loss(body: str, opset: int, arrays: Arrays, feed: Arrays) -> tuple[onnx.ModelProto, NDArray[Any]]:
    """Adds the output `loss`, which weighs each element of `y` by a number of its own."""
    model = model_of(body, feed, "y", opset, dynamic=True, **arrays)
    probe = Draw(5)(*oracle(model).run(None, feed)[0].shape)
    model.graph.node.extend(
        [
            helper.make_node("Constant", [], ["probe"], value=numpy_helper.from_array(np.asarray(probe))),
            helper.make_node("Mul", ["y", "probe"], ["weighed"]),
            helper.make_node("ReduceSum", ["weighed"], ["loss"], keepdims=0),
        ]
    )
    model.graph.output.append(helper.make_tensor_value_info("loss", onnx.TensorProto.FLOAT, []))
    return model, probe


def finite_differences(model: onnx.ModelProto, probe: NDArray[Any], feed: Arrays, name: str) -> NDArray[Any]:
    open_model = onnx.ModelProto()
    open_model.CopyFrom(model)
    weight = next(numpy_helper.to_array(w) for w in model.graph.initializer if w.name == name)
    open_model.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, weight.shape))
    session, slopes = oracle(open_model), np.zeros(weight.shape)
    for index in np.ndindex(weight.shape):
        up, down = weight.copy(), weight.copy()
        up[index] += 1e-3
        down[index] -= 1e-3
        high, low = (session.run(["y"], {**feed, name: w})[0].astype(np.float64) for w in (up, down))
        slopes[index] = ((high - low) * probe).sum() / float(up[index] - down[index])
    return slopes


def exported_gradients(model: onnx.ModelProto, feed: Arrays, **options: Any) -> Arrays:
    session = oracle(skewline.grad(model, loss="loss", **options))
    results = zip(session.get_outputs(), session.run(None, feed), strict=True)
    return {info.name.removesuffix("_grad"): value for info, value in results if info.name.endswith("_grad")}


def native_gradients(model: onnx.ModelProto, feed: Arrays, **options: Any) -> Arrays:
    """What one step of plain descent at a rate of 1 takes from each weight."""
    trainer = skewline.Trainer(model, loss="loss", optimizer="sgd", learning_rate=1, momentum=0, **options)
    before = trainer.weights()
    trainer.step(feed)
    return {name: before[name] - after for name, after in trainer.weights().items()}


def check_gradients(body: str, opset: int, arrays: Arrays, feed: Arrays) -> None:
    model, probe = with_loss(body, opset, arrays, feed)
    exported = exported_gradients(model, feed)
    native = native_gradients(model, feed, freeze_batch_norm="training_mode" not in body, dropout=False)
    stock = onnxruntime.InferenceSession(skewline.grad(model, loss="loss").SerializeToString())
    assert_same(stock.run([f"{name}_grad" for name in exported], feed), list(exported.values()), 1e-4)
    assert exported
    for name, gradient in exported.items():
        slopes = finite_differences(model, probe, feed, name)
        scale = np.abs(slopes).max()
        assert scale > 0
        assert gradient.shape == slopes.shape
        np.testing.assert_allclose(gradient, slopes, atol=3e-3 * scale, rtol=0, err_msg=name)
        np.testing.assert_allclose(native[name], gradient, atol=2e-5 * max(scale, 1), rtol=0, err_msg=name)


@pytest.mark.parametrize(("body", "opset", "arrays"), CASES)
def test_rule(body: str, opset: int, arrays: Arrays) -> None:
    check_gradients(body, opset, arrays, {"unused": draw(1)})


@pytest.mark.parametrize(("body", "opset", "arrays"), CASES)
def test_rule_with_open_sizes(body: str, opset: int, arrays: Arrays) -> None:
    """The first operand takes its shape from an input, of which only the rank is known."""
    if "auto_pad" in body:
        model = model_of(body, {"a": arrays["a"]}, "y", dynamic=True, w=arrays["w"])
        with pytest.raises(skewline.ModelError, match=r"Conv node.*auto_pad needs fixed spatial sizes"):
            skewline.grad(model, loss="y")
        return
    others = {name: array for name, array in arrays.items() if name != "a"}
    feed = {"ones": np.ones_like(arrays["a"])}
    opened = f"shape = Shape(ones) flat_a = Reshape(weight, shape) a = Mul(flat_a, ones) {body}"
    check_gradients(opened, opset, {"weight": arrays["a"].ravel(), **others}, feed)


@pytest.mark.usefixtures("vector_target")
@pytest.mark.parametrize(
    ("body", "a", "w"),
    [
        ("y = Conv<pads=[1, 1, 1, 1]>(a, w)", (70, 37, 2, 2), (19, 37, 3, 3)),
        (
            "y = Conv<group=3, dilations=[2, 3], strides=[1, 2], pads=[2, 0, 1, 3]>(a, w)",
            (3, 57, 13, 17),
            (21, 19, 3, 3),
        ),
        ("y = Conv<group=20, pads=[3, 3, 3, 3]>(a, w)", (9, 20, 5, 5), (20, 1, 7, 7)),
        ("y = MatMul(a, w)", (3, 211, 531), (531, 203)),
        ("t = Transpose(w) p = MatMul(a, t) y = Gelu(p)", (397, 77), (601, 77)),
        ("p = LayerNormalization(a, w) y = Softmax(p)", (5, 31, 1100), (1100,)),
        ("p = Mul(a, w) y = LogSoftmax(p)", (3001, 7), (7,)),
    ],
)
def test_our_kernels_on_sizes_that_take_several_blocks(
    body: str, a: tuple[int, ...], w: tuple[int, ...]
) -> None:
    feed = {"unused": draw(1)}
    model, _ = with_loss(body, 21, {"a": Draw(1)(*a), "w": Draw(2)(*w) / 4}, feed)
    native = native_gradients(model, feed, threads=3)
    for name, gradient in exported_gradients(model, feed).items():
        np.testing.assert_allclose(native[name], gradient, atol=2e-5 * max(np.abs(gradient).max(), 1), rtol=0)


def test_every_rule_has_a_case() -> None:
    used = {node.op_type for c in CASES for node in parse(f"g () => () {{ {c.values[0]} }}").graph.node}
    assert set(_native.differentiable_operators()) <= used


@pytest.mark.parametrize(("left", "right"), [((3, 4), (3, 4)), ((1, 4), (3, 1)), ((3, 1), (1, 1))])
def test_sizes_that_broadcast_only_at_run_time(left: tuple[int, int], right: tuple[int, int]) -> None:
    body = "p = Mul(x, a) q = Mul(z, b) y = Mul(p, q)"
    model = model_of(body, {"x": draw(1, 1), "z": draw(1, 1)}, dynamic=True, a=draw(1), b=draw(1))
    feed = {"x": draw(*left), "z": draw(*right)}
    a, b = (numpy_helper.to_array(w) for w in model.graph.initializer)
    got = oracle(skewline.grad(model, loss="y", wrt=["a", "b"])).run(["a_grad", "b_grad"], feed)
    total = (feed["x"] * feed["z"]).sum()
    np.testing.assert_allclose(got, [b * total, a * total], rtol=1e-5)


def test_dropout_passes_gradients_where_it_passed_data() -> None:
    weight = draw(6, 7)
    model = model_of("y = Dropout(w, r, t)", {}, w=weight, r=np.float32(0.3), t=np.True_)
    y, gradient = oracle(skewline.grad(model, loss="y")).run(None, {})
    assert 0 < np.count_nonzero(y) < y.size
    np.testing.assert_allclose(gradient, y / weight, rtol=1e-6)


def layers(count: int) -> tuple[onnx.ModelProto, NDArray[Any], Arrays]:
    body = " ".join(
        f"m{i} = MatMul(h{i}, w{i}) t{i} = Tanh(m{i}) s{i} = Add(t{i}, h{i})"
        f" h{i + 1} = LayerNormalization(s{i}, g{i})"
        for i in range(count)
    )
    weights = {f"w{i}": draw(4, 4) for i in range(count)} | {f"g{i}": draw(4) for i in range(count)}
    feed = {"x": draw(3, 4)}
    model, probe = with_loss(
        f"h0 = MatMul(x, first) {body} y = Neg(h{count})", 21, weights | {"first": draw(4, 4)}, feed
    )
    return model, probe, feed


def test_an_outlined_function_is_differentiated_once() -> None:
    model, probe, feed = layers(4)
    outlined = skewline.outline(model)
    assert len(outlined.functions) == 1
    backward = skewline.grad(outlined, loss="loss")
    del backward.graph.output[0]  # it has no type
    onnx.checker.check_model(backward)
    calls = [node.op_type for node in backward.graph.node if node.domain]
    assert sorted(f.name.rpartition("_")[2] for f in backward.functions) == ["backward", "forward"]
    assert [calls.count(f.name) for f in backward.functions] == [4, 4]
    for differentiate in (exported_gradients, native_gradients):
        gradients = differentiate(outlined, feed, wrt=["[wg]?", "first"])
        assert len(gradients) == 9
        for name, gradient in gradients.items():
            slopes = finite_differences(model, probe, feed, name)
            np.testing.assert_allclose(gradient, slopes, atol=5e-3 * max(np.abs(slopes).max(), 1))


@pytest.mark.parametrize("attribute", ["", "<alpha>"])
def test_nested_functions_called_with_other_ranks(attribute: str) -> None:
    slope, given = ("<alpha: float = @alpha>", "<alpha=0.3>") if attribute else ("", "")
    model = parse(
        f"""g (float[n, 3] x) => (float loss) {{
            a, same = f.outer(x, w)  b, unused = f.outer(v, w)  c = Mul(a, b)  d = Mul(c, same)
            loss = ReduceSum<keepdims=0>(d) }}
        <domain: "f", opset_import: ["": 21, "f": 1]> outer (p, q) => (r, s) {{
            m = Mul(p, q)  r = f.inner{given}(m, q)  s = Identity(q) }}
        <domain: "f", opset_import: ["": 21]> inner {attribute} (p, q) => (r) {{
            e = LeakyRelu{slope}(p)  r = Add(e, q) }}""",
        imports=', "f": 1',
        w=draw(3),
        v=draw(2, 1, 3),
    )
    feed = {"x": draw(5, 3)}
    got, want = exported_gradients(model, feed), exported_gradients(skewline.inline(model), feed)
    assert set(got) == {"w", "v"}
    for name in got:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-5)


def test_frozen_weights_cost_nothing() -> None:
    model, _, feed = layers(3)
    backward = skewline.grad(model, loss="loss", wrt="[wg]2")
    assert [o.name for o in backward.graph.output] == ["y", "loss", "w2_grad", "g2_grad"]
    assert [node.op_type for node in backward.graph.node].count("MatMul") == 4 + 1
    np.testing.assert_array_equal(
        exported_gradients(model, feed, wrt="w2")["w2"], exported_gradients(model, feed)["w2"]
    )


def test_weights_that_look_idle_or_equal_are_kept_apart() -> None:
    body = "c = Conv(x, k) p = Mul(c, ones) q = Add(p, zeros) r = Mul(x, twin) s = Tanh(r) y = Add(q, s)"
    ones = np.ones((2, 1), np.float32)
    arrays = {"k": draw(2, 2, 1), "ones": ones, "twin": ones, "zeros": -0.0 * ones}
    check_gradients(body, 21, arrays, {"x": draw(3, 2, 4)})
    assert set(exported_gradients(*with_loss(body, 21, arrays, x := {"x": draw(3, 2, 4)})[:1], x)) == set(
        arrays
    )


def test_defaults_stay_inputs_and_unread_weights_get_zeros() -> None:
    weight, feed = draw(3), {"x": draw(2, 3)}
    model = model_of("y = Mul(x, w)", {**feed, "w": weight}, w=weight, idle=draw(2))
    backward = skewline.grad(model, loss="y")
    assert [i.name for i in backward.graph.input] == ["x", "w"]
    gradient, idle = oracle(backward).run(["w_grad", "idle_grad"], feed)
    np.testing.assert_allclose(gradient, feed["x"].sum(0), rtol=1e-6)
    np.testing.assert_array_equal(idle, [0, 0])


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("m = Mul(x, w) y = Asinh(m)", "Asinh"),
        (
            "m = Mul(x, w) q = QuantizeLinear(m, s) d = DequantizeLinear(q, s) y = Add(d, m)",
            "DequantizeLinear",
        ),
        (
            "b = Cast<to=9>(s) y = If(b) <then_branch = t () => (float[2, 3] p) { p = Mul(x, w) },"
            " else_branch = e () => (float[2, 3] q) { q = Neg(x) }>",
            "If",
        ),
    ],
)
def test_an_operator_without_a_rule_is_named(body: str, named: str) -> None:
    model = model_of(body, {"x": draw(2, 3), "s": np.float32(1)}, w=draw(3))
    for attempt in (skewline.grad, skewline.Trainer):
        with pytest.raises(skewline.ModelError, match=f"cannot differentiate {named} node"):
            attempt(model, loss="y")


def test_an_operator_without_a_rule_may_come_before_the_weights() -> None:
    check_gradients("s = Asinh(x) y = MatMul(s, w)", 21, {"w": draw(3, 2)}, {"x": draw(4, 3)})


def test_command(tmp_path: Any) -> None:
    model, _, feed = layers(2)
    source, output = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(model, source)
    command("grad", source, output, "--loss", "loss", "--wrt", "w*", "--wrt", "first")
    assert {o.name for o in oracle(output).get_outputs()} == {"y", "loss", "w0_grad", "w1_grad", "first_grad"}
    np.testing.assert_array_equal(
        oracle(output).run(["w0_grad"], feed)[0], exported_gradients(model, feed)["w0"]
    )
    assert "did you mean 'loss'" in command("grad", source, output, "--loss", "los", status=2).stderr
    assert (
        "matches 'firs'" in command("grad", source, output, "--loss", "y", "--wrt", "firs", status=2).stderr
    )
    assert (
        "'w0_grad' already" in command("grad", output, source, "--loss", "y", "--wrt", "w0", status=1).stderr
    )
