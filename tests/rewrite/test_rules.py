"""For each rule, graphs that it rewrites and near misses that it must leave alone."""

from dataclasses import dataclass

import numpy as np
import pytest

import skewline
from helpers import Draw, assert_same, command, oracle, parse

RULES = [line.split()[0] for line in command("optimize", "--list-rules").stdout.splitlines()[1:]]

# Every graph has these inputs and constants, and uses those that it needs. Its output is y.
INPUTS = "float[N,M,4] x, float[N,2,5,6] image, float[N,4] row, float[2,2,3,4] q, float[2,1,3,3] mask, float[N,2,M,4] open_q, float[N,1,M,M] open_mask, int32[N,4] whole, bool[N,4] flag, bool pick"
SIZES = {"N": 2, "M": 3}
draw = Draw()
CONSTANTS = {
    **{f"i{n}".replace("-", "m"): np.array([n]) for n in (-1, 0, 1, 2, 3, 4, 99)},
    **{f"s{n}": np.array(n) for n in (0, 1)},
    **{
        k: np.float32(v)
        for k, v in {
            "zero": 0,
            "one": 1,
            "half": 0.5,
            "two": 2,
            "three": 3,
            "root": 2**0.5,
            "eps": 1e-3,
            "cubic": 0.044715,
            "curve": (2 / np.pi) ** 0.5,
            "minus": -2,
        }.items()
    },
    **{
        "yes": np.array(True),
        "no": np.array(False),
        "some": np.array([True, False, True, True]),
        "ones": np.ones(4, np.float32),
        "deep_one": np.ones((1, 1, 1, 1), np.float32),
    },
    **{
        "g": draw(4),
        "g_again": None,
        "h": draw(4),
        "w": draw(4, 4),
        "kernel": draw(2, 2, 3, 3),
        "c": draw(2),
        "d": draw(2),
        "var": np.abs(draw(2)),
        "per_channel": draw(2, 1, 1),
    },
    **{
        "halves": np.array([0, 0, 2, 2]),
        "flat": np.array([-1, 4]),
        "huge": np.array([300, 4]),
        "many": np.array(300),
        "border": np.array([0, 0, 1, 0, 0, 0, 1, 1]),
        "no_border": np.zeros(8, np.int64),
    },
}
CONSTANTS["g_again"] = CONSTANTS["g"].copy()

GELU = "a = Div(x, {}) e = Erf(a) p = Add(e, one) m = Mul(x, p) y = Mul(m, half)"
TANH_GELU = "p = Pow(x, {}) a = Mul(p, cubic) b = Add(x, a) s = Mul(b, curve) t = Tanh(s) u = Add(t, one) v = Mul(x, half) y = Mul(v, u)"
LAYER_NORM = "m = ReduceMean(x, {0}) z = Sub(x, m) p = Pow(z, {1}) v = ReduceMean(p, {0}) e = Add(v, eps) r = Sqrt(e) y = Div(z, r)"
RMS_NORM = "p = Mul(x, x) v = ReduceMean(p, {}) e = Add(v, eps) r = Sqrt(e) i = Reciprocal(r) y = Mul(x, i)"
ATTENTION = "k = Transpose<perm=[0,1,3,2]>(q) s = MatMul(q, k) t = Mul(s, {}) m = Add(t, mask) p = Softmax<axis={}>(m) y = MatMul(p, q)"
BRANCH = "y = If({}) <then_branch = a () => (float[] t) {{ t = Mul(x, g) }}, else_branch = b () => (float[] e) {{ e = Abs(x) }}>"
UNFLATTEN = "f = Reshape(open_q, flat) p = Gemm<alpha={}>(f, w, g) s = Shape(open_q) y = Reshape(p, s)"
BATCH_NORM = "p = Conv(image, kernel) n = BatchNormalization(p, c, d, c, var) y = {}"
TURN = "t = Transpose<perm=[1,2,0]>(x)"


@dataclass
class Case:
    rule: str
    graph: str
    becomes: str
    near_misses: tuple[str, ...]


def case(rule, graph, becomes, *near_misses):
    return Case(rule, graph, becomes, near_misses)


CASES = [
    case(
        "drop-idle-view",
        "s = Expand(x, i4) y = Neg(s)",
        "Neg",
        "s = Expand(g, huge) y = Neg(s)",
        "s = Shape(x) r = Gather(s, swap) t = Reshape(x, r) y = Neg(t)",
    ),
    case("drop-idle-cast", "t = Cast<to=1>(x) y = Neg(t)", "Neg", "t = Cast<to=11>(x) y = Neg(t)"),
    case(
        "drop-idle-transpose",
        "t = Transpose<perm=[0,1,2]>(x) y = Neg(t)",
        "Neg",
        "t = Transpose(w) y = Add(t, g)",
    ),
    case(
        "drop-idle-slice",
        "t = Slice(x, i0, i99, i2) y = Neg(t)",
        "Neg",
        "t = Slice(x, i0, i99, i0) y = Neg(t)",
        "t = Slice(x, im1, far, i2, im1) y = Neg(t)",
    ),
    case("drop-idle-pad", "t = Pad(image, no_border) y = Neg(t)", "Neg", "t = Pad(image, border) y = Neg(t)"),
    case(
        "drop-idle-dropout",
        "t = Dropout(x, half, no) y = Neg(t)",
        "Neg",
        "t = Dropout(x, zero, pick) y = Neg(t)",
        "t, y = Dropout(x, half)",
    ),
    case("drop-lone-operand", "t = Concat<axis=0>(x) y = Neg(t)", "Neg", "t = Sum(x, x) y = Neg(t)"),
    case(
        "drop-neutral-operand",
        "t = Mul(ones, x) u = Sub(t, zero) y = Neg(u)",
        "Neg",
        "y = Mul(x, deep_one)",
        "y = Div(one, x)",
        "y = Add(x, zero)",
        "y = Mul(x, zero)",
    ),
    case("drop-added-zero", "t = Add(zero, x) y = Neg(t)", "Neg", "y = Add(x, eps)"),
    case(
        "choose-known-side",
        "t = Where(no, g, x) y = Neg(t)",
        "Neg",
        "y = Where(some, x, g)",
        "y = Where(yes, g, x)",
    ),
    case(
        "swap-sides",
        "n = Not(flag) y = Where(n, row, g)",
        "Where",
        "n = Not(flag) t = Where(n, row, g) y = Where(n, t, h)",
    ),
    case(
        "merge-choices",
        "t = Where(flag, g, row) y = Where(flag, h, t)",
        "Where",
        "t = Where(some, g, row) y = Where(flag, h, t)",
        "t = Where(some, row, g) y = Where(some, h, t)",
    ),
    case("cancel-inverses", "a = Neg(x) b = Neg(a) y = Abs(b)", "Abs", "a = Reciprocal(x) y = Reciprocal(a)"),
    case(
        "merge-equal-nodes",
        "a = Elu<alpha=0.5>(x) b = Elu<alpha=0.5>(x) y = Add(a, b)",
        "Elu Add",
        "a = Elu<alpha=0.5>(x) b = Elu<alpha=0.6>(x) y = Add(a, b)",
        "a = RandomNormalLike<seed=1.0>(x) b = RandomNormalLike<seed=1.0>(x) y = Add(a, b)",
    ),
    case(
        "fold-constants",
        "t = Transpose(w) u = Asinh(t) y = MatMul(x, u)",
        "MatMul",
        "y = ConstantOfShape(huge)",
        "t = DequantizeLinear(bytes, half) y = Add(x, t)",
    ),
    case(
        "fold-constant-work",
        "r = Range(s0, many, s1) t = ReduceSum(r) f = Cast<to=1>(t) y = Mul(x, f)",
        "Cast Mul",
        "r = Range(s0, many, s1) y = Neg(r)",
        "r = RandomUniform<shape=[300]>() y = ReduceSum(r)",
        "r = Expand(g, huge) y = ReduceSum(r)",
    ),
    case("inline-constant-branch", BRANCH.format("yes"), "Mul", BRANCH.format("pick")),
    case(
        "merge-views",
        "a = Unsqueeze(x, i1) b = Flatten<axis=3>(a) y = Unsqueeze(b, i0)",
        "Reshape",
        "a = Reshape(x, halves) b = Neg(a) y = Flatten(b)",
    ),
    case("fold-known-sizes", "s = Shape(x) y = Gather(s, i2)", "", "s = Shape(x) y = Gather(s, i1)"),
    case(
        "merge-equal-sizes",
        "a = Shape(x) n = Neg(x) b = Shape(n) y = Add(a, b)",
        "Shape Add",
        "a = Shape<end=1>(x) b = Shape<start=1, end=2>(x) y = Add(a, b)",
    ),
    case(
        "gather-sizes-at-once",
        "s = Shape(x) a = Gather(s, s1) u = Unsqueeze(a, i0) b = Gather(s, i0) y = Concat<axis=0>(u, b)",
        "Shape Gather",
        "s = Shape(x) y = Concat<axis=0>(s, i99)",
    ),
    case(
        "fold-reshape-target",
        "s = Shape<end=2>(x) t = Concat<axis=0>(s, i2, im1) y = Reshape(x, t)",
        "Reshape",
        "s = Shape(x) r = Gather(s, swap) y = Reshape(x, r)",
    ),
    case(
        "fold-expand-target",
        "u = Unsqueeze(row, i2) s = Shape(row) t = Concat<axis=0>(s, i3) y = Expand(u, t)",
        "Unsqueeze Expand",
        "s = Shape(x) y = Expand(g, s)",
    ),
    case(
        "merge-casts",
        "t = Cast<to=7>(whole) y = Cast<to=1>(t)",
        "Cast",
        "t = Cast<to=1>(whole) y = Cast<to=7>(t)",
        "t = Cast<to=10>(x) y = Cast<to=1>(t)",
        "t = Cast<to=12>(whole) y = Cast<to=7>(t)",
    ),
    case(
        "resolve-cast-like",
        "y = CastLike(whole, x)",
        "Cast",
        "t = com.microsoft.Trilu(x) y = CastLike(whole, t)",
    ),
    case(
        "slice-of-concat",
        "j = Concat<axis=1>(row, row) t = Slice(j, i4, i99, i1) y = Neg(t)",
        "Neg",
        "j = Concat<axis=1>(row, row) y = Slice(j, i3, im1, i1)",
    ),
    case(
        "merge-slices",
        "a = Slice(x, i1, i99, i2) b = Slice(a, i1, i99, i2, i2) y = Slice(b, i1, i99, i0)",
        "Slice",
        "a = Slice(x, i1, i99, i1) y = Slice(a, i0, im1, i1)",
    ),
    case(
        "slices-as-split",
        "b = Slice(x, i2, i99, i2) n = Neg(b) a = Slice(x, i0, i2, im1) y = Add(a, n)",
        "Split Neg Add",
        "a = Slice(x, i0, i2, i2) b = Slice(x, i1, i3, i2) y = Add(a, b)",
    ),
    case(
        "cancel-split-concat",
        "a, b = Split<axis=2, num_outputs=2>(x) t = Concat<axis=-1>(a, b) y = Neg(t)",
        "Neg",
        "a, b = Split<axis=2, num_outputs=2>(x) y = Concat<axis=2>(b, a)",
    ),
    case(
        "flatten-concat",
        "n = Neg(x) a = Concat<axis=2>(x, n) y = Concat<axis=-1>(n, a)",
        "Neg Concat",
        "a = Concat<axis=0>(x, x) y = Concat<axis=1>(a, a)",
    ),
    case(
        "recognize-attention",
        ATTENTION.format("half", -1),
        "Transpose Attention",
        ATTENTION.format("half", 2),
        ATTENTION.format("minus", -1),
        ATTENTION.format("half", -1).replace("q", "open_q").replace("mask", "open_mask"),
    ),
    case("recognize-gelu", GELU.format("root"), "Gelu", GELU.format("two")),
    case("recognize-tanh-gelu", TANH_GELU.format("three"), "Gelu", TANH_GELU.format("two")),
    case(
        "recognize-hard-swish",
        "s = HardSigmoid<alpha=0.16666667>(x) y = Mul(s, x)",
        "HardSwish",
        "s = HardSigmoid(x) y = Mul(s, x)",
    ),
    case(
        "recognize-layer-norm",
        LAYER_NORM.format("im1", "two"),
        "LayerNormalization",
        LAYER_NORM.format("im1", "three"),
        LAYER_NORM.format("i1", "two"),
    ),
    case("recognize-rms-norm", RMS_NORM.format("i2"), "RMSNormalization", RMS_NORM.format("i0")),
    case(
        "absorb-into-norm",
        "n = LayerNormalization(x, ones) s = Mul(g, n) y = Add(s, h)",
        "LayerNormalization",
        "n = LayerNormalization(x, h) y = Mul(n, g)",
        "n = LayerNormalization(x, ones) y = Add(n, x)",
    ),
    case("fold-batch-norm", BATCH_NORM.format("Relu(n)"), "Mul Conv Relu", BATCH_NORM.format("Add(n, p)")),
    case(
        "fold-scale",
        "p = Gemm<beta=2.5>(row, w, g) y = Div(p, h)",
        "Mul Gemm",
        "p = Conv(image, kernel) y = Mul(p, g)",
        "p = Gemm(row, w) y = Div(h, p)",
        "p = Gemm(row, w) y = Div(p, zero)",
    ),
    case(
        "fold-bias",
        "p = Conv(image, kernel, c) y = Sub(p, per_channel)",
        "Conv",
        "p = Conv(image, kernel) y = Add(p, g)",
        "p = Conv(image, kernel) y = Sub(per_channel, p)",
    ),
    case(
        "fold-pad",
        "p = Pad(image, border) y = AveragePool<kernel_shape=[2,2]>(p)",
        "AveragePool",
        "p = Pad(image, border, one) y = Conv(p, kernel)",
        "p = Pad(image, border) y = MaxPool<kernel_shape=[2,2]>(p)",
        "p = Pad(image, border) y = AveragePool<kernel_shape=[3,3], pads=[0,1,0,0]>(p)",
    ),
    case("unflatten-gemm", UNFLATTEN.format(1.0), "MatMul Add", UNFLATTEN.format(2.0)),
    case(
        "matmul-add-as-gemm",
        "p = MatMul(row, w) y = Add(g, p)",
        "Gemm",
        "p = MatMul(x, w) y = Add(p, g)",
        "p = MatMul(row, w) y = Add(p, deep_one)",
    ),
    case(
        "merge-transposes",
        "t = Transpose<perm=[1,0,2]>(x) y = Transpose<perm=[0,2,1]>(t)",
        "Transpose",
        f"{TURN} s = Softmax(t) y = Transpose(s)",
    ),
    case(
        "sink-transpose-elementwise",
        f"{TURN} y = Mul(t, two)",
        "Mul Transpose",
        f"{TURN} s = Shape(t) e = Expand(one, s) y = Add(t, e)",
    ),
    case(
        "sink-transpose-reduction",
        f"{TURN} y = ReduceSum<keepdims=0>(t, i0)",
        "ReduceSum Transpose",
        f"{TURN} r = ReduceSum(t, i0) y = Add(r, t)",
    ),
    case(
        "sink-transpose-pad",
        "t = Transpose<perm=[1,2,3,0]>(image) y = Pad(t, border)",
        "Pad Transpose",
        "t = Transpose(image) s = Shape(t) p = Concat<axis=0>(s, s) y = Pad(t, p)",
    ),
    case(
        "transpose-into-gemm",
        "t = Transpose(row) y = Gemm(t, row)",
        "Gemm",
        "t = Transpose<perm=[0,1]>(row) y = Gemm(t, w)",
    ),
    case(
        "merge-equal-constants",
        "a = Add(x, g) y = Mul(a, g_again)",
        "Add Mul",
        "a = Div(x, zero) y = Div(a, negative_zero)",
    ),
]
CONSTANTS |= {
    "swap": np.array([1, 0, 2]),
    "far": np.array([-(2**63) + 1]),
    "bytes": np.arange(4, dtype=np.int8),
    "negative_zero": np.float32(-0.0),
}


def build(graph):
    used = {name: value for name, value in CONSTANTS.items() if any(f"{name}{end}" in graph for end in ",)")}
    model = parse(f"g ({INPUTS}) => () {{ {graph} }}", 23, ', "com.microsoft": 1', **used)
    read = {
        name
        for node in model.graph.node
        for n in [node, *(m for a in node.attribute for m in a.g.node)]
        for name in n.input
    }
    for unused in [tensor for tensor in model.graph.initializer if tensor.name not in read]:
        model.graph.initializer.remove(unused)
    model.graph.output.add(name="y")
    return model


def apply_only(rule, model):
    return skewline.optimize(model, skip=[other for other in RULES if other != rule], fast_math=True)


def feed_for(model):
    draw, kinds = Draw(1), {1: lambda x: x, 6: lambda x: (9 * x).astype(np.int32), 9: lambda x: x > 0}
    types = {value.name: value.type.tensor_type for value in model.graph.input}
    return {
        name: np.asarray(
            kinds[t.elem_type](draw(*(SIZES.get(d.dim_param, d.dim_value) for d in t.shape.dim)))
        )
        for name, t in types.items()
    }


def test_every_rule_has_a_case():
    assert sorted(case.rule for case in CASES) == sorted(RULES)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.rule)
def test_fires(case):
    model = build(case.graph)
    result = apply_only(case.rule, model)
    assert " ".join(node.op_type for node in result.graph.node) == case.becomes
    assert result.graph != apply_only("", model).graph
    assert_same(oracle(result).run(None, feed_for(model)), oracle(model).run(None, feed_for(model)))
    assert apply_only(case.rule, result) == result


@pytest.mark.parametrize(
    ("rule", "graph"), [(case.rule, graph) for case in CASES for graph in case.near_misses]
)
def test_near_miss(rule, graph):
    assert apply_only(rule, build(graph)) == apply_only("", build(graph))


@pytest.mark.parametrize("blocked", [-1e9, np.finfo(np.float32).min, -np.inf])
def test_attention_keeps_the_result_of_a_fully_masked_row(blocked):
    model = build(ATTENTION.format("half", -1))
    result, feed = skewline.optimize(model), feed_for(model)
    feed["mask"][0, 0, 1] = blocked
    assert [node.op_type for node in result.graph.node] == ["Attention"]
    assert_same(oracle(result).run(None, feed), oracle(model).run(None, feed))


def test_fast_math_rules_are_off_unless_asked_for():
    assert [node.op_type for node in skewline.optimize(build("t = Add(zero, x) y = Neg(t)")).graph.node] == [
        "Add",
        "Neg",
    ]


def test_a_fused_operator_is_written_only_where_the_opset_has_it():
    model = build(GELU.format("root"))
    model.opset_import[0].version = 19
    assert len(skewline.optimize(model).graph.node) == 5


@pytest.mark.parametrize(("mark", "stored"), [(-100, np.int8), (0.5, None), (-0.0, None), (200, None)])
def test_a_mask_built_by_scatters_is_stored_in_bytes_if_that_is_exact(mark, stored):
    steps = " ".join(
        f"r{i} = Range(s{i}, s{i + 1}, one) u{i} = Unsqueeze(r{i}, last) n{i} = Shape(r{i}) "
        f"v{i} = Expand(mark{i % 2}, n{i}) m{i + 1} = ScatterND(m{i}, u{i}, v{i})"
        for i in range(4)
    )
    model = parse(
        f"g (float[900] x) => (float[900] y) {{ m0 = ConstantOfShape(size) {steps} y = Mul(x, m4) }}",
        size=np.array([900]),
        last=np.array([-1]),
        one=np.array(1),
        mark0=np.float32(mark),
        mark1=np.float32(3),
        **{f"s{i}": np.array(200 * i) for i in range(5)},
    )
    result, feed = skewline.optimize(model), {"x": draw(900)}
    assert_same(oracle(result).run(None, feed), oracle(model).run(None, feed), 0)
    if stored:
        assert [node.op_type for node in result.graph.node] == ["Cast", "Mul"]
    else:
        assert "ScatterND" in [node.op_type for node in result.graph.node]


@pytest.mark.parametrize(
    ("graph", "names"),
    [
        (BATCH_NORM.format("Mul(n, per_channel)"), {"Conv": "p"}),
        ("p = MatMul(row, w) y = Add(p, g)", {"Gemm": "p"}),
        ("n = LayerNormalization(x, ones) y = Mul(n, g)", {"LayerNormalization": "n"}),
        ("b = Pad(image, border) y = Conv(b, kernel)", {"Conv": "y"}),
        (f"{TURN} y = Relu(t)", {"Relu": "y", "Transpose": "t"}),
    ],
)
def test_a_node_that_absorbs_another_keeps_the_main_ones_name(graph, names):
    model = build(graph)
    for node in model.graph.node:
        node.name = node.output[0]
    assert {node.op_type: node.name for node in skewline.optimize(model).graph.node} == names
