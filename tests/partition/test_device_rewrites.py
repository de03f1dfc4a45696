"""For each equivalence, a graph that it brings to a device in one part, and near misses that must stay cut."""

import json
import random
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, assert_same, command, model_of, oracle
from rewrite.random_graphs import Generator, assert_close

draw = Draw()
WEIGHTS = {
    **{name: np.float32(x) for name, x in {"zero": 0, "half": 0.5, "one": 1, "two": 2, "seven": 7}.items()},
    **{name: np.float32(x) for name, x in {"tiny": 1e-39, "root": 2**0.5, "minus": -1}.items()},
    **{name: draw(4) for name in ("scale", "shift", "mean")},
    "variance": np.abs(draw(4)) + 0.1,
    "channels": draw(4, 1, 1),
    "row": draw(6),
    "matrix": draw(6, 6),
    "wide": draw(6, 36),
    "terms": draw(36),
    "points": draw(4, 4, 1, 1),
    "blocks": draw(4, 4, 2, 2),
    "halves": draw(4, 2, 2, 3),
    "overlaps": draw(4, 4, 4, 3),
    "patches": draw(4, 4, 3, 3),
    "mask": draw(2, 1, 3, 1, 6),
    "masked": np.float32([1, np.inf, 1, 1]).reshape(4, 1, 1),
    "scales": np.float32([1, 1, 2, 1.7]),
}


@dataclass
class Case:
    """The graph leads from `a` to `b`, and has lists of integers written in place, as in [0,1]."""

    graph: str
    operators: str
    near_miss: str = ""
    opset: int = 21

    def __str__(self):
        return f"{self.graph} on {self.operators} at {self.opset}"


def build(graph, opset=21, dtype=np.float32, feed=None):
    lists = {}
    for piece in graph.replace("(", " ").replace(")", " ").replace(", ", " ").split():
        if piece.startswith("["):
            lists.setdefault(piece, f"list{len(lists)}")
    for piece, name in lists.items():
        graph = graph.replace(f" {piece}", f" {name}")
    weights = {name: np.array(json.loads(piece), np.int64) for piece, name in lists.items()}
    weights |= {k: v.astype(dtype) for k, v in WEIGHTS.items() if f"{k}," in graph or f"{k})" in graph}
    feed = feed or {"x": (Draw(1)(2, 4, 6, 6)).astype(dtype)}
    model = model_of(f"a = Sinh(x) {graph} y = Asinh(b)", feed, opset=opset, **weights)
    return onnx.shape_inference.infer_shapes(model), feed


def device(operators, **limits):
    return {"max_rank": 4, "operators": {name: {} for name in ["Sinh", "Asinh", *operators.split()]} | limits}


def run_parts(model, feeds, profile, folder):
    """Returns the report, and for each feed the results of the parts in ONNX Runtime."""
    (folder / "device.json").write_text(json.dumps(profile))
    report = skewline.split(model, folder, device_profile=folder / "device.json")
    tables = [dict(feed) for feed in feeds]
    for part in report["parts"]:
        part["model"] = onnx.load(folder / part["file"])
        if part["backend"] == "npu":
            assert {node.op_type for node in part["model"].graph.node} <= {*profile["operators"]}
        for table in tables:
            results = oracle(part["model"]).run(part["outputs"], {k: table[k] for k in part["inputs"]})
            table.update(zip(part["outputs"], results, strict=True))
    return report, [[table[output.name] for output in model.graph.output] for table in tables]


def split(model, feed, profile, folder, tolerance=1e-4):
    report, (results,) = run_parts(model, [feed], profile, folder)
    assert_same(results, oracle(model).run(None, feed), tolerance)
    for part in report["parts"]:
        onnx.checker.check_model(part["model"], full_check=True)
        inferred = onnx.shape_inference.infer_shapes(part["model"]).graph.value_info
        if part["backend"] == "npu" and "max_rank" in profile:
            assert all(len(value.type.tensor_type.shape.dim) <= profile["max_rank"] for value in inferred)
    return report


def backends(report):
    return [part["backend"] for part in report["parts"]]


BATCH_NORM = "b = BatchNormalization<epsilon=0.1>(a, scale, shift, mean, {})"
ROWS = "r = Reshape(a, [48,6]) "
HEADS = (
    "r = Reshape(a, [8,6,6]) p = MatMul(r, wide) s = Add(p, terms) h = Reshape(s, [8,6,3,2,6]) "
    "t = Transpose<perm=[2,0,3,1,4]>(h) q = Slice(t, [0], [1], [0]) k = Slice(t, [2], [3], [0]) "
    "u = Squeeze(q, [0]) v = Squeeze(k, [0]) "
)
DEEP = "d = Reshape(a, [2,4,2,3,6]) {} b = Reshape(e, [2,-1])"
LAYER = "t = Tanh(a) "
NORM = "m = ReduceMean(a, [-1]) z = Sub(a, m) p = Pow(z, two) v = ReduceMean(p, [{}]) e = Add(v, half) r = Sqrt(e) b = Div(z, r)"
GELU = "d = Div(a, {}) e = Erf(d) p = Add(e, one) m = Mul(a, p) b = Mul(m, half)"
CASES = [
    Case("b = Div(a, channels)", "Mul", "b = Div(a, a)"),
    Case("b = Div(a, seven)", "Mul", "t = Mul(a, tiny) b = Div(t, tiny)"),
    Case("b = Mul(seven, a)", "Div", "b = Mul(a, zero)"),
    Case("b = Div(seven, a)", "Mul Reciprocal"),
    Case("b = Reciprocal(a)", "Div"),
    Case("b = Sub(row, a)", "Add Mul"),
    Case("b = Neg(a)", "Mul"),
    Case("b = Mul(a, minus)", "Neg", "b = Mul(a, two)"),
    Case("b = Abs(a)", "Relu Add Mul"),
    Case("b = LeakyRelu<alpha=0.3>(a)", "Relu Add Mul"),
    Case("b = PRelu(a, channels)", "Relu Sub Mul"),
    Case("b = Sum(a, row, x)", "Add"),
    Case("b = Mean(a, row, x)", "Add Mul"),
    Case("b = HardSigmoid(a)", "Mul Add Clip"),
    Case("b = HardSigmoid<alpha=0.1, beta=0.4>(a)", "Mul Add Clip", opset=9),
    Case(
        "m = Mul(a, half) s = Add(two, m) b = Clip(s, zero, one)",
        "HardSigmoid",
        "m = Mul(a, half) s = Add(two, m) b = Clip(s, zero, two)",
    ),
    Case("b = HardSwish(a)", "Mul Add Max Min"),
    Case(
        "h = HardSigmoid<alpha=0.16666667>(a) b = Mul(a, h)",
        "HardSwish Mul",
        "h = HardSigmoid(a) b = Mul(a, h)",
    ),
    Case("b = Gelu(a)", "Mul Add Erf"),
    Case(GELU.format("root"), "Gelu Mul Add", GELU.format("two")),
    Case("b = Mish(a)", "Mul Tanh Softplus"),
    Case("s = Sigmoid(a) b = Mul(a, s)", "Swish Mul", "s = Sigmoid(x) b = Mul(a, s)", opset=24),
    Case("b = Relu(a)", "Clip"),
    Case("b = Clip(a, zero, two)", "Relu Min", "b = Clip(a, one, two)"),
    Case("b = Min(two, a)", "Clip", "b = Min(row, a)"),
    Case("b = Pow(a, two)", "Mul", "b = Pow(two, x)"),
    Case("b = Pow(a, seven)", "Mul", "s = Mul(a, a) b = Pow(s, root)"),
    Case("b = Pow(a, minus)", "Div"),
    Case("s = Mul(a, a) b = Sqrt(s)", "Pow", "b = Mul(a, x)"),
    Case(NORM.format(-1), "LayerNormalization", NORM.format(-2)),
    Case("b = LayerNormalization(a, row, row)", "GlobalAveragePool Reshape Add Mul Sqrt Reciprocal"),
    Case("b = RMSNormalization(a, row)", "ReduceMean Add Mul Sqrt Div", opset=23),
    Case("b = InstanceNormalization(a, scale, shift)", "GlobalAveragePool Add Mul Sqrt Div"),
    Case("b = ReduceMean(a, [2,3])", "GlobalAveragePool", "b = ReduceMean(a, [1,2])"),
    Case("b = ReduceMean<axes=[-1,-2], keepdims=0>(a)", "AveragePool Reshape", opset=11),
    Case("b = ReduceMean<keepdims=0>(a, [0,2])", "GlobalAveragePool Transpose Reshape"),
    Case("b = ReduceSum(a, [3])", "GlobalAveragePool Reshape Mul"),
    Case("b = ReduceMean(a, [3])", "MatMul Reshape", "b = ReduceMax(a, [3])"),
    Case("b = ReduceMax(a, [2,3])", "MaxPool", "b = ReduceMin(a, [2,3])"),
    Case("b = GlobalAveragePool(a)", "ReduceSum Mul"),
    Case(
        "b = AveragePool<kernel_shape=[6,6]>(a)",
        "ReduceMean",
        "b = AveragePool<kernel_shape=[6,6], pads=[1,1,0,0], strides=[2,2]>(a)",
    ),
    Case(
        BATCH_NORM.format("variance"),
        "Mul Add",
        "v = ReduceMax<keepdims=0>(a, [0,2,3]) " + BATCH_NORM.format("v"),
    ),
    Case(BATCH_NORM.format("variance"), "Conv"),
    Case("b = Sub(a, channels)", "BatchNormalization", "b = Sub(a, row)"),
    Case(ROWS + "b = Gemm<transB=1, alpha=0.5, beta=2.0>(r, matrix, row)", "Reshape MatMul Add"),
    Case("b = MatMul(a, matrix)", "Reshape Gemm", "b = MatMul(a, a)"),
    Case("b = MatMul(a, matrix)", "Reshape Gemm", opset=9),
    Case(ROWS + "b = Gemm(r, matrix, row)", "Reshape Conv"),
    Case("b = Conv(a, points, shift)", "Transpose MatMul Add", "b = Conv<strides=[2,2]>(a, points)"),
    Case("b = Flatten<axis=2>(a)", "Reshape"),
    Case("r = Reshape(a, [2,1,-1]) s = Squeeze(r, [1]) b = Unsqueeze(s, [0])", "Reshape"),
    Case("b = Reshape(a, [8,36])", "Flatten", "b = Reshape(a, [4,72])"),
    Case("f = Flatten(a) b = Reshape(f, [2,1,144])", "Flatten Unsqueeze"),
    Case("r = Reshape(a, [2,1,144]) b = Transpose<perm=[1,0,2]>(r)", "Reshape", "b = Transpose(a)"),
    Case("i = Identity(a) b = Dropout(i)", ""),
    Case("b = Tile(a, [1,2,1,3])", "Concat"),
    Case("r = Reshape(a, [2,1,144]) b = Expand(r, [2,1,3,1])", "Reshape Mul"),
    Case("r = Reshape(a, [2,1,144]) b = Expand(r, [2,1,3,1])", "Reshape Concat"),
    Case("b = Pad(a, [0,0,1,0,0,1,2,3], seven)", "Concat", "b = Pad(a, [0,0,1,0,0,0,-1,0])"),
    Case("b = DepthToSpace<blocksize=2>(a)", "Reshape Transpose"),
    Case('b = DepthToSpace<blocksize=2, mode="CRD">(a)', "Reshape Transpose"),
    Case("b = SpaceToDepth<blocksize=3>(a)", "Reshape Transpose"),
    Case(
        "b = ConvTranspose<strides=[2,2]>(a, blocks, shift)",
        "Conv Reshape Transpose",
        "b = ConvTranspose<strides=[2,2], dilations=[2,2]>(a, blocks)",
    ),
    Case("b = ConvTranspose<strides=[2,2]>(a, blocks)", "Conv DepthToSpace"),
    Case("b = ConvTranspose<strides=[2,2]>(a, blocks)", "Conv Reshape Transpose", opset=9),
    Case("b = ConvTranspose<strides=[2,3], group=2>(a, halves, shift)", "Conv Reshape Transpose"),
    Case(
        "b = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[0,1]>(a, overlaps, shift)",
        "Conv Concat Reshape Transpose",
        "b = ConvTranspose<strides=[2,2]>(a, overlaps)",
    ),
    Case(
        "b = Conv<strides=[3,3]>(a, patches, shift)",
        "MatMul Add Reshape Transpose",
        "b = Conv<strides=[3,3], pads=[1,1,0,0]>(a, patches)",
    ),
    Case("s, b = Split<axis=-1>(a, [2,4])", "Slice"),
    Case("b = Slice(a, [1], [-2], [3])", "Split", "b = Slice(a, [0], [6], [3], [2])"),
    Case("b = Slice(a, [1], [3], [1])", "Gather"),
    Case(ROWS + "b = Gather<axis=1>(r, [[-3,4]])", "Slice Reshape", "b = Gather<axis=2>(a, [3,1])"),
    Case(
        HEADS + "b = Add(u, v)",
        "MatMul Add Reshape Transpose",
        HEADS.replace("Add(p, terms)", "Sinh(p)")
        + "w = Add(u, v) m = Reshape(t, [3,8,12,6]) n = Reshape(w, [8,12,6]) b = Add(m, n)",
    ),
    Case(
        "c = Conv(a, patches, shift) s = Sigmoid(c) m = Mul(c, s) u, v = Split<axis=1>(m, [1,3]) b = Mul(u, v)",
        "Conv Sigmoid Mul",
        "c = Conv(a, patches) u, v = Split<axis=2>(c, [1,3]) b = Mul(u, v)",
    ),
    Case(ROWS + "g = Gemm<transB=1>(r, matrix, row) b = Slice(g, [2], [5], [1])", "Reshape MatMul Add"),
    Case("c = Concat<axis=1>(a, x, a) b = Slice(c, [4], [12], [1])", "Concat", "b = Slice(a, [1], [2], [1])"),
    Case(
        "d = Reshape(a, [2,4,2,3,3,2]) t = Transpose<perm=[5,3,1,4,0,2]>(d) b = Reshape(t, [6,-1])",
        "Reshape Transpose",
        "d = Reshape(a, [2,4,2,3,3,2]) b = Transpose(d)",
    ),
    Case(
        "d = Reshape(a, [2,8,3,1,6]) e = Add(d, mask) b = Reshape(e, [2,-1])",
        "Reshape Add",
        "g = Reshape(a, [8,1,6,1,6]) h = Reshape(a, [1,8,1,36,1]) e = Add(g, h) b = Reshape(e, [2,-1])",
    ),
    Case(DEEP.format("e = Softmax<axis=2>(d)"), "Reshape Softmax"),
    Case(DEEP.format("e = Softmax<axis=2>(d)"), "Reshape Softmax", opset=11),
    Case(DEEP.format("s = Sinh(d) e = Concat<axis=3>(d, s)"), "Reshape Concat"),
    Case(DEEP.format("u, v = Split<axis=1>(d, [1,3]) e = Mul(u, v)"), "Reshape Split Mul"),
    Case(DEEP.format("e = Gather<axis=3>(d, [2,0])"), "Reshape Gather"),
    Case(DEEP.format("e = Slice(d, [1,0], [4,2], [1,2], [2,1])"), "Reshape Slice"),
    Case(DEEP.format("e = ReduceL2(d, [2,3])"), "Reshape ReduceL2", DEEP.format("e = ReduceL2(d, [1,3])")),
    Case(DEEP.format("e = MatMul(d, matrix)"), "Reshape MatMul"),
    Case(
        LAYER + "u, v = Split<axis=1>(t, [1,3]) b = Mul(u, v)",
        "Tanh Conv Mul",
        LAYER + "m = Mul(t, masked) u, v = Split<axis=1>(m, [1,3]) b = Mul(u, v)",
    ),
    Case(
        LAYER + "b = Slice(t, [1,-1,0], [6,-9,1], [2,3,0], [2,-2,1])",
        "Tanh MatMul Reshape",
        "b = Slice(a, [1], [6], [2], [2])",
    ),
    Case(LAYER + "b = Gather<axis=1>(t, [3,-4,1,1])", "Tanh MatMul Reshape"),
    Case(
        LAYER + 'b = Resize<mode="linear">(t, , scales)',
        "Tanh MatMul",
        'b = Resize<mode="linear">(a, , scales)',
    ),
    Case(LAYER + 'b = Resize<mode="linear">(t, scales)', "Tanh MatMul", opset=10),
    Case(
        LAYER + 'b = Resize<mode="cubic", coordinate_transformation_mode="align_corners">(t, , , [2,4,9,4])',
        "Tanh MatMul",
    ),
    Case(LAYER + "b = Resize<axes=[3]>(t, , , [13])", "Tanh Conv Reshape"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_rewrite_removes_the_cut(tmp_path, case):
    report = split(*build(case.graph, case.opset), device(case.operators), tmp_path)
    assert backends(report) == ["npu"]
    assert report["rewritten"]


@pytest.mark.parametrize("case", [case for case in CASES if case.near_miss], ids=str)
def test_a_near_miss_stays_cut(tmp_path, case):
    report = split(*build(case.near_miss, case.opset), device(case.operators), tmp_path)
    assert "cpu" in backends(report)


@pytest.mark.parametrize("graph", ["b = HardSwish(a)", "b = Div(a, seven)", "b = Pow(a, two)"])
def test_half_precision_is_rewritten_too(tmp_path, graph):
    model, feed = build(graph, dtype=np.float16, feed={"x": Draw(1)(3, 6).astype(np.float16)})
    assert backends(split(model, feed, device("Mul Add Clip"), tmp_path, 1e-2)) == ["npu"]


def test_integers_are_divided_as_they_were(tmp_path):
    graph = "i = Cast<to=7>(a) q = Div(i, [3]) b = Cast<to=1>(q)"
    assert backends(split(*build(graph), device("Cast Mul Reciprocal"), tmp_path)) == ["npu", "cpu", "npu"]


@pytest.mark.parametrize(
    ("graph", "limits"),
    [
        ("b = Softmax<axis=1>(a)", {"Softmax": {"attributes": {"axis": [3]}}}),
        ("b = Conv<strides=[3,3]>(a, patches)", {"Conv": {"attributes": {"kernel_shape": {"max": 2}}}}),
        (ROWS + "b = Gemm<transA=1>(r, r)", {"Gemm": {"attributes": {"transA": [0]}}}),
    ],
)
def test_an_attribute_is_brought_within_its_limits(tmp_path, graph, limits):
    report = split(*build(graph), device("Reshape Transpose", **limits), tmp_path)
    assert backends(report) == ["npu"]
    assert [*report["rewritten"]] == [*limits]


@pytest.mark.parametrize(
    ("node", "is_rewritten"), [("Flatten(d)", True), ("HardSigmoid(d)", False), ("Div(d, seven)", False)]
)
def test_an_operator_between_quantizers_stays_one_node(tmp_path, node, is_rewritten):
    rounded = "q{0} = QuantizeLinear({1}, half) {0} = DequantizeLinear(q{0}, half) "
    graph = rounded.format("d", "a") + f"n = {node} " + rounded.format("b", "n")
    report = split(*build(graph), device("QuantizeLinear DequantizeLinear Reshape Mul Add Clip"), tmp_path)
    assert (backends(report) == ["npu"]) == bool(report["rewritten"]) == is_rewritten


def test_an_open_batch_stays_open(tmp_path):
    model, _ = build("c = ConvTranspose<strides=[2,2]>(a, blocks) m = ReduceMean(c, [2,3]) b = Flatten(m)")
    del model.graph.value_info[:]
    for value in [*model.graph.input, *model.graph.output]:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    profile = device("Conv Reshape Transpose GlobalAveragePool")
    assert backends(split(model, {"x": Draw(1)(3, 4, 6, 6)}, profile, tmp_path)) == ["npu"]


def test_a_device_of_static_shapes_asks_for_them(tmp_path):
    feed = {"x": draw(2, 3)}
    model = onnx.shape_inference.infer_shapes(model_of("y = Sinh(x)", feed, dynamic=True))
    (warning,) = split(model, feed, device("") | {"static_shapes": True}, tmp_path)["warnings"]
    assert "those of 'x' are open; fix them with optimize --input-shape" in warning


def test_only_the_rewrites_that_remove_a_cut_are_kept(tmp_path):
    graph = "d = Div(a, seven) r = Relu(d) p = Pow(r, two) c = Cos(p) n = Neg(c) s = Sin(n) b = Abs(s)"
    report = split(*build(graph), device("Mul Add Relu"), tmp_path)
    assert backends(report) == ["npu", "cpu", "npu"]
    assert report["rewritten"] == {"Div": 1}
    assert [cause["op"] for cause in report["cuts"][0]["causes"]] == ["Cos", "Sin"]


def test_the_main_node_and_the_result_keep_their_names(tmp_path):
    model, feed = build("b = ConvTranspose<strides=[2,2]>(a, blocks)")
    model.graph.node[1].name = "upsample"
    (part,) = split(model, feed, device("Conv Reshape Transpose"), tmp_path)["parts"]
    nodes = part["model"].graph.node
    assert [node.op_type for node in nodes if node.name == "upsample"] == ["Conv"]
    assert nodes[-1].input == ["b"]


def test_an_output_keeps_its_name_when_its_node_goes(tmp_path):
    feed = {"x": draw(2, 3)}
    model = model_of("a = Sinh(x) y = Identity(a) z = Identity(a) c = Cos(a) w = Sinh(c)", feed, "y z w")
    split(onnx.shape_inference.infer_shapes(model), feed, device(""), tmp_path)


def test_the_report_lists_what_forces_each_cut_largest_first(tmp_path):
    graph = "m = GlobalMaxPool(a) c = Cos(m) e = Mul(a, c) s = Sin(e) r = Relu(s) t = Sin(r) b = Relu(t)"
    model, feed = build(graph)
    cuts = split(model, feed, device("GlobalMaxPool Mul Relu"), tmp_path)["cuts"]
    assert [(cut["part"], cut["crossing_bytes"]) for cut in cuts] == [(4, 2304), (6, 2304), (2, 64)]
    onnx.save(model, tmp_path / "model.onnx")
    text = command(
        "split", tmp_path / "model.onnx", "--dry-run", "--device-profile", tmp_path / "device.json"
    )
    assert [" ".join(line.split()) for line in text.stdout.splitlines()[-2:]] == [
        "4.5 KiB 2 Sin: the device lacks the operator 4, at s",
        "64 B 1 Cos: the device lacks the operator 2, at c",
    ]


# What the random graphs hold, and what that can be rewritten into.
OPERATORS = """Abs Add AveragePool BatchNormalization Cast Clip Concat Conv Div Erf Expand Flatten Gather Gelu Gemm
GlobalAveragePool HardSigmoid LayerNormalization MatMul Max MaxPool Min Mul Neg Pad Pow Reciprocal ReduceMax
ReduceMean ReduceSum Relu Reshape Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tanh Transpose Unsqueeze"""


def check_random_graph(seed, folder):
    """Returns how many nodes were rewritten."""
    generator, choose = Generator(seed), random.Random(seed)
    model, dims = generator.model()
    feeds = generator.feeds(dims)
    if seed % 2 == 0:
        feeds = feeds[:1]
        model = skewline.optimize(model, input_shapes={"x": feeds[0]["x"].shape})
    if not generator.trusts_oracle:
        return 0
    # The writer joins an output that has another name too by an Identity.
    operators = ["Identity", *choose.sample(OPERATORS.split(), choose.randint(20, 36))]
    profile = {"max_rank": choose.choice([3, 4, 4]), "operators": {name: {} for name in operators}}
    report, results = run_parts(model, feeds, profile, folder)
    for feed, got in zip(feeds, results, strict=True):
        assert_close(got, oracle(model).run(None, feed))
    return sum(report["rewritten"].values())


def test_random_graphs_keep_their_results_on_random_devices(tmp_path):
    assert sum(check_random_graph(seed, tmp_path) > 0 for seed in range(150)) > 20


if __name__ == "__main__":
    first, count, failures = int(sys.argv[1]), int(sys.argv[2]), 0
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(first, first + count):
            try:
                check_random_graph(number, Path(scratch))
            except Exception as error:
                failures += 1
                print(f"seed {number}: {' '.join(str(error).split())[:200]}", flush=True)
    print(f"{count - failures} passed, {failures} failed")
    sys.exit(failures > 0)
