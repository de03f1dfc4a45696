"""A node stays with its DequantizeLinear and QuantizeLinear, wherever a model is cut."""

import json

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, assert_same, command, oracle, parse

LAYERS = 6


def quantized_stack():
    """Residual layers, in which one DequantizeLinear has two readers, and a head in floats."""
    random = np.random.default_rng(0)
    nodes = ["q0 = QuantizeLinear(x, s, z)"]
    weights = {"s": np.float32(0.0625), "z": np.uint8(128), "t": np.float32(1 / 512), "o": np.int8(0)}
    for n in range(LAYERS):
        weights[f"codes{n}"] = random.integers(-60, 60, (16, 16), np.int8)
        nodes += [
            f"d{n} = DequantizeLinear(q{n}, s, z)  w{n} = DequantizeLinear(codes{n}, t, o)",
            f"p{n} = MatMul(d{n}, w{n})  u{n} = QuantizeLinear(p{n}, s, z)  v{n} = DequantizeLinear(u{n}, s, z)",
            f"a{n} = Add(v{n}, d{n})  q{n + 1} = QuantizeLinear(a{n}, s, z)",
        ]
    nodes.append(f"logits = DequantizeLinear(q{LAYERS}, s, z)  y = Softmax(logits)")
    return parse(f"g (float[n, 16] x) => (float[n, 16] y) {{ {' '.join(nodes)} }}", **weights)


MODEL = quantized_stack()
FEED = {"x": Draw(1)(5, 16)}


def crossing_types(folder, report):
    """Runs the parts one after another, and checks their result."""
    values = dict(FEED)
    for part in report["parts"]:
        results = oracle(folder / part["file"]).run(part["outputs"], {k: values[k] for k in part["inputs"]})
        values.update(zip(part["outputs"], results, strict=True))
    assert_same([values.pop("y")], oracle(MODEL).run(None, FEED))
    return {value.dtype.name for name, value in values.items() if name != "x"}


@pytest.mark.parametrize("options", [{"stages": 2}, {"stages": 5}, {"stages": 13}, {"max_weights": 600}])
def test_only_quantized_tensors_cross(tmp_path, options):
    report = skewline.split(MODEL, tmp_path, **options)
    assert len(report["parts"]) == options.get("stages", 3)
    assert crossing_types(tmp_path, report) == {"uint8"}


def test_a_rule_for_a_node_moves_its_quantizers_too(tmp_path):
    rules = tmp_path / "rules.part"
    rules.write_text("[partition]\nbackends=npu,cpu\ndefault=npu\ncomply=opcode\n[OPCODE]\nADD=cpu\n")
    report = skewline.split(MODEL, tmp_path, part_file=rules)
    assert crossing_types(tmp_path, report) == {"uint8"}
    second = onnx.load(tmp_path / report["parts"][1]["file"])
    assert sorted(node.op_type for node in second.graph.node) == [
        "Add",
        "DequantizeLinear",
        "DequantizeLinear",
        "QuantizeLinear",
    ]


def test_a_device_gets_no_quantizer_of_a_node_that_it_lacks(tmp_path):
    operators = ("QuantizeLinear", "DequantizeLinear", "MatMul", "Softmax")
    (profile := tmp_path / "npu.json").write_text(json.dumps({"operators": {op: {} for op in operators}}))
    assert crossing_types(tmp_path, skewline.split(MODEL, tmp_path, device_profile=profile)) == {"uint8"}


@pytest.mark.parametrize(("inside", "instead"), [("p2", "u2"), ("d3", "q3"), ("v1", "u1")])
def test_a_cut_inside_an_integer_operator_is_refused_with_the_tensor_to_take(tmp_path, inside, instead):
    with pytest.raises(skewline.OptionError, match=f"cannot cut at '{inside}'.*cut at '{instead}'"):
        skewline.split(MODEL, cut=inside)
    assert crossing_types(tmp_path, skewline.split(MODEL, tmp_path, cut=instead)) == {"uint8"}


def test_a_cut_before_a_node_that_computes_in_floats_is_made(tmp_path):
    assert crossing_types(tmp_path, skewline.split(MODEL, tmp_path, cut="logits")) == {"float32"}


def test_the_stages_of_an_exported_pipeline_begin_by_dequantizing():
    stages = {function.name: function for function in skewline.pipeline(MODEL, stages=5).functions}
    for name in ("stage1", "stage2", "stage3", "stage4"):
        for node in stages[name].node:
            if node.op_type in ("MatMul", "Add", "QuantizeLinear"):
                assert node.input[0] not in stages[name].input


@pytest.mark.parametrize(
    "flags", [("--backend", "ort"), ("--devices", "ort:cpu,ort:cpu", "--threads", 2)], ids=["ort", "provider"]
)
def test_the_stages_of_a_session_pass_quantized_tensors_to_onnx_runtime(tmp_path, flags):
    onnx.save(MODEL, path := tmp_path / "m.onnx")
    report = json.loads(command("plan", path, "--stages", 12, "--hint", "n=5", "--json", *flags).stdout)
    # A stage takes one or two tensors of 5 by 16 bytes.
    assert {stage["received_bytes"] for stage in report["stages"][1:]} <= {80, 160}


def test_residual_convolutions_are_cut_evenly_between_their_blocks():
    """Lowering changes their layout, and then must still know which kernel does the work of each node."""
    random = np.random.default_rng(0)
    weights = {"s": np.float32(0.0625), "z": np.uint8(128), "t": np.float32(1 / 512), "o": np.int8(0)}
    nodes = ["q0 = QuantizeLinear(x, s, z)"]
    for n in range(6):
        nodes.append(f"d{n} = DequantizeLinear(q{n}, s, z)")
        for source, result in ((f"d{n}", f"e{n}"), (f"e{n}", f"f{n}")):
            weights[f"{result}k"] = random.integers(-60, 60, (16, 16, 3, 3), np.int8)
            nodes.append(
                f"""{result}w = DequantizeLinear({result}k, t, o)
                {result}c = Conv<pads = [1, 1, 1, 1]>({source}, {result}w)
                {result}q = QuantizeLinear({result}c, s, z)  {result} = DequantizeLinear({result}q, s, z)"""
            )
        nodes.append(f"a{n} = Add(f{n}, d{n})  q{n + 1} = QuantizeLinear(a{n}, s, z)")
    model = parse(
        f"g (float[1, 16, 20, 20] x) => (uint8[1, 16, 20, 20] q6) {{ {' '.join(nodes)} }}", **weights
    )
    parts = skewline.split(model, stages=3, estimate=True)["parts"]
    assert [part["outputs"] for part in parts] == [["q2"], ["q4"], ["q6"]]
