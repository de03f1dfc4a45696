"""Every gradient rule against finite differences of ONNX Runtime, exported and on our own kernels."""

from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import skewline
from autodiff.cases import CASES, draw, ints
from helpers import Draw, assert_same, command, model_of, oracle, parse
from skewline import _native

Arrays = dict[str, NDArray[Any]]


@pytest.fixture(autouse=True)
def _same_numbers_in_any_order() -> None:
    draw.random = np.random.default_rng(12)


def with_loss(body: str, opset: int, arrays: Arrays, feed: Arrays) -> tuple[onnx.ModelProto, NDArray[Any]]:
    """Adds the output `loss`, which weighs each element of `y` by a number of its own."""
    model = model_of(body, feed, "y", opset, dynamic=True, **arrays)
    if "com.microsoft" in body:
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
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


def check_gradients(body: str, opset: int, arrays: Arrays, feed: Arrays, backend: str = "native") -> None:
    model, probe = with_loss(body, opset, arrays, feed)
    exported = exported_gradients(model, feed)
    native = native_gradients(model, feed, freeze_batch_norm="training_mode" not in body, dropout=False)
    backward = skewline.grad(model, loss="loss").SerializeToString()
    for session in (
        onnxruntime.InferenceSession(backward),
        skewline.InferenceSession(backward, backend=backend),
    ):
        assert_same(session.run([f"{name}_grad" for name in exported], feed), list(exported.values()), 1e-4)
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
        ("y = Conv<pads=[1, 0, 3, 1]>(a, w)", (5, 35, 21, 22), (41, 35, 3, 3)),
        ("c = Conv<pads=[1, 1, 1, 1]>(a, w) y = Sin(c)", (3, 37, 5, 6), (33, 37, 3, 3)),
        ("y = Conv(a, w)", (4, 250, 9, 10), (67, 250, 3, 3)),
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


@pytest.mark.usefixtures("vector_target")
def test_attention_on_sizes_that_take_several_blocks() -> None:
    """The first queries of the second example see no key, as they do after padding on the left."""
    mask = (np.arange(109) >= ints(0, 5)[:, None]).reshape(2, 1, 1, 109)
    arrays = {"q": draw(2, 4, 101, 19), "k": draw(2, 2, 109, 19), "v": draw(2, 2, 109, 37)}
    body = "m = Expand(mask, whole) y = Attention<is_causal=1>(q, k, v, m)"
    feed = {"unused": draw(1)}
    model, probe = with_loss(body, 23, arrays | {"mask": mask, "whole": ints(1, 1, 101, 1)}, feed)
    q, (k, v) = arrays["q"].astype(np.float64), (np.repeat(arrays[name], 2, 1) for name in "kv")
    weights = np.exp(q @ k.mT / 19**0.5) * (mask & np.tri(101, 109, dtype=bool))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    changes = probe @ v.mT
    changes = weights * (changes - (changes * weights).sum(-1, keepdims=True)) / 19**0.5
    shared = [x.reshape(2, 2, 2, 109, -1).sum(2) for x in (changes.mT @ q, weights.mT @ probe)]
    for gradients in native_gradients(model, feed, threads=3), exported_gradients(model, feed):
        for name, want in zip("qkv", [changes @ k, *shared], strict=True):
            np.testing.assert_allclose(gradients[name], want, atol=2e-5, rtol=0)


@pytest.mark.parametrize("data", [(5, 35, 21, 22), (3, 35, 9, 11), (3, 35, 5, 6)])
def test_a_convolution_that_is_being_trained_gives_its_usual_results(data: tuple[int, ...]) -> None:
    x = draw(*data)
    model = model_of("y = Conv<pads=[1, 0, 2, 1]>(x, w, b)", {"x": x}, w=draw(41, 35, 3, 3) / 18, b=draw(41))
    (y,) = oracle(model).run(None, {"x": x})
    assert skewline.Trainer(model, loss="mse", threads=2).step({"x": x, "target": y}) < 1e-10


def test_attention_keeps_no_scores() -> None:
    """They would take 8 MiB, and each other tensor takes 32 KiB."""
    model = model_of(
        "q = Mul(x, w) y = Attention(q, q, q)", {"x": (x := draw(1, 2, 1024, 4))}, "y", 23, w=draw(4)
    )
    trainer = skewline.Trainer(model, loss="y", recompute="none", max_memory="1MiB")
    assert np.isfinite(trainer.step({"x": x}))


@pytest.mark.parametrize("cell", ["GRU", "LSTM"])
def test_a_recurrent_layer_whose_batch_comes_first(cell: str) -> None:
    """ONNX Runtime lacks that layout, so the same layer between Transposes is the oracle."""
    rows = 9 if cell == "GRU" else 12
    arrays = {"a": draw(2, 4, 5), "w": draw(2, rows, 5), "r": draw(2, rows, 3), "h": draw(2, 2, 3)}
    layer = f'{cell}<hidden_size=3, direction="bidirectional"'
    turn = "Transpose<perm=[1, 0, 2]>"
    bodies = [
        f"all, last = {layer}, layout=1>(a, w, r, , , h)",
        f"t = {turn}(a) u = {turn}(h) p, q = {layer}>(t, w, r, , , u)"
        f" all = Transpose<perm=[2, 0, 1, 3]>(p) last = {turn}(q)",
    ]
    end = " e = Unsqueeze(last, one) y = Mul(all, e) loss = Sin(y)"
    got, want = (exported_gradients(model_of(b + end, {}, "loss", **arrays, one=ints(1)), {}) for b in bodies)
    assert_same([got[name] for name in arrays], [want[name] for name in arrays])


def test_a_loop_that_makes_no_trip_passes_the_gradient_on() -> None:
    body = """y = Loop(trips, , h) <body = step (int64 i, bool c, float[3] s) => (bool g, float[3] n) {
        g = Identity(c) n = Mul(s, w) }>"""
    arrays = {"h": draw(3), "w": draw(3)}
    backward = skewline.grad(model_of(body, {"trips": np.int64(0)}, **arrays), loss="y")
    for session in oracle(backward), skewline.InferenceSession(backward):
        got = session.run(["h_grad", "w_grad"], {"trips": np.array(0)})
        np.testing.assert_array_equal(got, [np.ones(3), np.zeros(3)])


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


def test_causal_attention_ends_at_the_last_valid_key() -> None:
    """So a lone query sees all valid keys, as it does if it is not causal."""
    arrays = {"q": draw(2, 2, 1, 4), "k": draw(2, 2, 5, 4), "v": draw(2, 2, 5, 3), "n": ints(3, 5)}
    bodies = (f"y = Attention<is_causal={causal}>(q, k, v, , , , n)" for causal in (1, 0))
    got, want = (
        oracle(skewline.grad(model_of(body, {}, "y", 24, **arrays), loss="y")).run(["q_grad", "v_grad"], {})
        for body in bodies
    )
    assert_same(got, want)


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
            "b = Cast<to=9>(s) y = If(b) <then_branch = t () => (float[2, 3] p) { m = Mul(x, w) p = Asinh(m) },"
            " else_branch = e () => (float[2, 3] q) { q = Neg(x) }>",
            "Asinh",
        ),
        (
            "b = Cast<to=9>(s) y = If(b) <then_branch = t () => (float[2, 3] p) { p = Mul(x, w) },"
            " else_branch = e () => (float[2, 3] q) { q = RandomNormalLike(x) }>",
            "If",
        ),
        (
            "m = Mul(x, w) z = Constant<value=int64[2] {3, 7}>()"
            ' y = Resize<keep_aspect_ratio_policy="not_larger">(m, , , z)',
            "Resize",
        ),
    ],
)
def test_an_operator_without_a_rule_is_named(body: str, named: str) -> None:
    model = model_of(body, {"x": draw(2, 3), "s": np.float32(1)}, w=draw(3))
    for attempt in (skewline.grad, skewline.Trainer):
        with pytest.raises(skewline.ModelError, match=f"cannot differentiate {named} node"):
            attempt(model, loss="y")


def test_an_operator_without_a_rule_may_come_before_the_weights() -> None:
    check_gradients("s = Asinh(x) y = MatMul(s, w)", 21, {"w": draw(3, 2)}, {"x": draw(4, 3)}, "auto")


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
