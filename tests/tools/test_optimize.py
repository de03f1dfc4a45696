"""What `optimize` keeps, its options, and `verify`."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import seeded_encoder
import skewline
from helpers import assert_same, command, oracle, parse

ENCODER = seeded_encoder.build(
    seeded_encoder.Config(layers=2, width=36, heads=3, hidden=50, vocabulary=99, positions=70)
)
FEED = dict.fromkeys(seeded_encoder.INPUTS, np.array([[1, 0, 1, 1, 0], [0, 1, 1, 1, 1]]))


def operators(model):
    return [node.op_type for node in model.graph.node]


def test_a_transformer_loses_its_shape_arithmetic_and_nothing_else():
    result = skewline.optimize(ENCODER, check=True)
    onnx.checker.check_model(result, full_check=True)
    assert operators(result).count("Shape") == 1
    assert (result.graph.input, result.graph.output, result.opset_import) == (
        ENCODER.graph.input,
        ENCODER.graph.output,
        ENCODER.opset_import,
    )
    assert_same(oracle(result).run(None, FEED), oracle(ENCODER).run(None, FEED))


def test_a_newer_opset_brings_its_fused_operators():
    result = skewline.optimize(ENCODER, opset=21)
    onnx.checker.check_model(result, full_check=True)
    assert (operators(result).count("LayerNormalization"), operators(result).count("Gelu")) == (5, 2)
    assert_same(oracle(result).run(None, FEED), oracle(ENCODER).run(None, FEED))


def test_one_fixed_input_fixes_all_sizes_of_its_names():
    result = skewline.optimize(ENCODER, input_shapes={"input_ids": [2, 5]}, check=True)
    assert "Shape" not in operators(result)
    assert [d.dim_value for d in result.graph.output[0].type.tensor_type.shape.dim] == [2, 5, 36]
    assert_same(oracle(result).run(None, FEED), oracle(ENCODER).run(None, FEED))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip": "fold-constant"}, "did you mean 'fold-constants'"),
        ({"input_shapes": {"input_ids": [1]}}, r"cannot have the shape \[1\]"),
        ({"input_shapes": {"input_ids": [1, 2], "attention_mask": [1, 3]}}, "'seq' cannot be both"),
        ({"opset": 99}, "opset must be between"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(skewline.OptionError, match=message):
        skewline.optimize(ENCODER, **options)


def test_what_is_not_understood_survives():
    model = parse(
        """g (float[N,-1] x) => (float[N,?] y) { t = acme.Mystery<level = 3, body = b (float[] p) => (float[] q) { q = Add(p, x) }>(x, "", x) y = local.F<k = 2>(t) }
        <domain: "local", opset_import: ["": 21]> F <k> (a) => (b) { c = Constant<value_int: int = @k>() d = CastLike(c, a) b = Mul(a, d) }""",
        imports=', "acme": 1, "local": 1',
    )
    model.doc_string, model.graph.doc_string, model.graph.node[0].doc_string = "model", "graph", "node"
    model.metadata_props.add(key="labels", value="chat, 犬")
    model.graph.input[0].type.denotation = "IMAGE"
    model.graph.node[0].attribute.insert(
        0, helper.make_attribute("kind", helper.make_tensor_type_proto(TensorProto.INT8, [2]))
    )
    model.graph.node[0].MergeFromString(b"\xf8\x07\x2a")  # a field of some later release
    model.graph.value_info.append(helper.make_tensor_value_info("t", TensorProto.FLOAT, ["N", 7]))
    result = skewline.optimize(model)
    assert onnx.printer.to_text(result) == onnx.printer.to_text(model)
    assert (result.graph.input, result.graph.doc_string, result.graph.node[0].doc_string) == (
        model.graph.input,
        "graph",
        "node",
    )
    assert result.graph.node[0].SerializeToString().endswith(b"\xf8\x07\x2a")


@pytest.mark.parametrize("kind", [kind for kind in TensorProto.DataType.values() if kind])
def test_every_element_type_is_read_from_its_own_field(kind):
    dtype = helper.tensor_dtype_to_np_dtype(kind)
    values = (
        np.array(["a", "犬", "", "d", "e"], object)
        if kind == TensorProto.STRING
        else np.array([1, 0, 1, 1, 0]).astype(dtype)
    )
    if kind == TensorProto.FLOAT8E8M0:
        values = np.array([1, 2, 4, 1, 8]).astype(dtype)
    model = parse("g () => () {}", opset=25)
    model.graph.initializer.append(helper.make_tensor("w", kind, [5], values))
    model.graph.output.append(helper.make_tensor_value_info("w", kind, [5]))
    assert numpy_helper.to_array(skewline.optimize(model).graph.initializer[0]).tolist() == values.tolist()
    assert skewline.InferenceSession(model).run(None, {})[0].tolist() == values.tolist()


def test_functions_are_simplified_and_run_with_forwarded_attributes():
    model = parse(
        """g (int64[3] x) => (int64[3] y) { y = local.Outer<amount = -7>(x) }
        <domain: "local", opset_import: ["": 21]> Inner <step> (a) => (b) { k = Constant<value_int: int = @step>() i = Identity(a) b = Add(i, k) }
        <domain: "local", opset_import: ["local": 1]> Outer <amount> (a) => (b) { b = local.Inner<step: int = @amount>(a) }""",
        imports=', "local": 1',
    )
    result = skewline.optimize(model)
    assert [node.op_type for node in result.functions[0].node] == ["Constant", "Add"]
    assert skewline.InferenceSession(result, backend="native").run(None, {"x": [1, 2, 3]})[0].tolist() == [
        -6,
        -5,
        -4,
    ]


def test_external_data_stays_external_even_in_place(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(
        onnx.ModelProto.FromString(ENCODER.SerializeToString()),
        path,
        save_as_external_data=True,
        location="m.onnx.data",
    )
    assert "all nodes" in command("optimize", path, path, "--check").stdout
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert path.stat().st_size < (tmp_path / "m.onnx.data").stat().st_size
    assert_same(oracle(path).run(None, FEED), oracle(ENCODER).run(None, FEED))


def with_weight(**fields):
    model = parse("g (float[2] x) => (float[2] y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[2], **fields)
    return model.SerializeToString()


def external(location):
    return with_weight(
        data_location=TensorProto.EXTERNAL, external_data=[{"key": "location", "value": location}]
    )


def text(body, functions=""):
    return parse(
        f"g (float[2] x) => (float[2] y) {{ {body} }} {functions}", imports=', "local": 1'
    ).SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (with_weight(raw_data=b"1234"), "tensor 'w': it has 4 bytes, but its shape needs 8"),
        (external("missing.bin"), "missing.bin: No such file"),
        (external("../w.bin"), "not inside the model's folder"),
        (text("t = Neg(y) y = Neg(t)"), "part of a cycle"),
        (text("y = Add(x, nowhere)"), "reads 'nowhere', which nothing produces"),
        (text("y = Neg(x) y = Abs(x)"), "'y' is defined twice"),
        (text('y = Softmax<axis="last">(x)'), "Softmax node with output 'y'"),
        (
            text(
                "y = local.F(x)",
                '<domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a) }',
            ),
            "'F' calls itself",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_model_is_explained_and_harms_no_output(content, message, tmp_path):
    (tmp_path / "broken.onnx").write_bytes(content)
    (tmp_path / "out.onnx").write_text("earlier")
    error = command("optimize", tmp_path / "broken.onnx", tmp_path / "out.onnx", status=1).stderr
    assert "broken.onnx" in error
    assert message in error
    assert (tmp_path / "out.onnx").read_text() == "earlier"


def test_shapes_that_break_a_branch_are_refused():
    model = parse(
        """g (float[n, k] x, bool c) => (y) {
        y = If(c) <then_branch = a () => (p) { p = MatMul(x, w) }, else_branch = b () => (q) { q = Neg(x) }> }""",
        w=np.ones((3, 3), np.float32),
    )
    assert skewline.optimize(model, input_shapes={"x": [2, 3]})
    with pytest.raises(skewline.OptionError, match=r"break a branch of If.*MatMul"):
        skewline.optimize(model, input_shapes={"x": [2, 4]})
