"""Training changes weights and nothing else, also in a file that one of our tools has written."""

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, parse

draw = Draw()
CAUSAL = np.triu(np.ones((4, 4), np.float32), 1)
MEAN = "mean = Constant<value = float[4] {0.4, 0.5, 0.3, 0.6}>()"


def build(body, **weights):
    return parse(f"g (float[4,4] x) => (float[4,4] y) {{ {body} }}", **weights)


def trained(model, **options):
    """The tensors that a step changes, by their first elements, since rewrites change their names."""
    trainer = skewline.Trainer(model, loss="mse", threads=1, **options)
    return sorted(weight.flat[0] for weight in trainer.weights().values())


def firsts(*weights):
    return sorted(weight.flat[0] for weight in weights)


@pytest.mark.parametrize(
    ("use", "mask"),
    [
        *[("Add(p, mask)", CAUSAL * np.float32(penalty)) for penalty in (-100, -1e4, -65504, -1e9)],
        ("Add(p, mask)", CAUSAL * np.float32(-1e4) + (1 - CAUSAL) * draw(4, 4)),
        ("Sub(p, mask)", CAUSAL * np.float32(1e9)),
        ("Mul(p, mask)", 1 - CAUSAL),
    ],
)
def test_a_mask_is_trained_only_if_named(use, mask):
    w = draw(4, 4)
    model = build(f"p = MatMul(x, w) q = {use} y = Softmax(q)", w=w, mask=mask)
    assert trained(model) == trained(model, wrt="*") == firsts(w)
    assert trained(model, wrt="mask") == firsts(mask)


@pytest.mark.parametrize(
    ("use", "weight"),
    [
        ("MatMul(x, w)", np.eye(4, dtype=np.float32)),
        ("Add(x, w)", np.float32([0, 1, 0, 0])),
        ("Add(x, w)", np.float32([-23456, 3, 150, 0])),
        ("Mul(x, w)", np.ones(4, np.float32)),
    ],
)
def test_a_weight_that_resembles_a_mask_is_trained(use, weight):
    assert trained(build(f"y = {use}", w=weight)) == firsts(weight)


def test_an_epsilon_is_no_weight():
    w = draw(4)
    model = build("p = Mul(x, w) s = Abs(p) e = Add(s, epsilon) y = Sqrt(e)", w=w, epsilon=np.float32([1e-3]))
    assert trained(model) == firsts(w)


@pytest.mark.parametrize("tool", [skewline.optimize, skewline.outline, skewline.inline])
def test_a_constant_node_does_not_become_a_weight(tool):
    w = draw(4, 4)
    model = build(
        f"{MEAN} twice = Add(mean, mean) c = Sub(x, twice) t = Tanh(c) u = Transpose(w) y = MatMul(t, u)", w=w
    )
    assert trained(tool(tool(model))) == firsts(w)


def test_a_saved_model_has_the_same_weights(tmp_path):
    model = build(f"{MEAN} c = Sub(x, mean) y = MatMul(c, w)", w=draw(4, 4))
    skewline.Trainer(model, loss="mse").save(tmp_path / "saved.onnx")
    onnx.checker.check_model(tmp_path / "saved.onnx")
    assert trained(tmp_path / "saved.onnx") == trained(model)


def test_a_bias_that_folding_adds_is_no_weight():
    model = build(f"{MEAN} p = Gemm(x, w) y = Add(p, mean)", w=(w := draw(4, 4)))
    assert trained(skewline.optimize(model)) == firsts(w)


def test_a_weight_is_not_merged_with_an_equal_constant():
    w = np.float32([0.4, 0.5, 0.3, 0.6])
    result = skewline.optimize(build(f"{MEAN} c = Sub(x, mean) t = Tanh(c) y = Mul(t, w)", w=w))
    assert len(result.graph.initializer) == 2
    assert trained(result) == firsts(w)


def test_weights_that_are_all_constant_nodes_can_be_chosen():
    model = build(f"{MEAN} y = Mul(x, mean)")
    with pytest.raises(skewline.ModelError, match="--wrt"):
        trained(model)
    assert trained(model, wrt="*") == [np.float32(0.4)]


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("a = Add(x, first) t = Tanh(a) h = Add(t, second)", {"first": (same := draw(4)), "second": same}),
        ("a = Add(x, first) b = Add(x, second) h = Mul(a, b)", {"first": same, "second": same}),
        ("h = Mul(x, first)", {"first": np.ones(4, np.float32)}),
        ("pruned = Mul(first, kept) h = MatMul(x, pruned)", {"first": draw(4, 4), "kept": CAUSAL}),
    ],
)
def test_weights_that_optimize_merged_or_dropped_are_refused(body, weights):
    result = skewline.optimize(build(f"{body} y = MatMul(h, head)", head=(head := draw(4, 4)), **weights))
    with pytest.raises(skewline.ModelError, match="merged or dropped the weight 'first'"):
        trained(skewline.optimize(result))
    with pytest.raises(skewline.ModelError, match="'first'"):
        skewline.grad(result, loss="y")
    assert trained(result, wrt="he*") == firsts(head)


def test_outlining_keeps_equal_weights_apart():
    layers = " ".join(
        f"p{i} = MatMul(h{i}, w{i}) a{i} = Add(p{i}, b{i}) h{i + 1} = Tanh(a{i})" for i in range(4)
    )
    weights = {f"w{i}": draw(4, 4) for i in range(4)} | {f"b{i}": np.zeros(4, np.float32) for i in range(4)}
    result = skewline.outline(build(f"h0 = Neg(x) {layers} y = Neg(h4)", **weights))
    assert result.functions
    assert trained(result) == firsts(*weights.values())
