"""Quantization annotations, training_info and shardings stay true, or the model is refused."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import skewline
from helpers import Draw, assert_same, oracle, parse

draw = Draw()
FEED = {"x": draw(3, 4)}
W = draw(4, 4)


def annotated(body, names, **weights):
    model = parse(f"g (float[n, 4] x) => (float[n, 4] y) {{ {body} }}", **weights)
    for place, name in enumerate(names.split(), 1):
        model.graph.initializer.append(numpy_helper.from_array(np.float32(place), f"{name}_scale"))
        note = model.graph.quantization_annotation.add(tensor_name=name)
        note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value=f"{name}_scale")
    return model


def weights_of(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def scales_of(model):
    notes, weights = model.graph.quantization_annotation, weights_of(model)
    return {note.tensor_name: weights[note.quant_parameter_tensor_names[0].value].item() for note in notes}


def values_of(model, names):
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name != "y")
    return oracle(exposed).run(list(names), FEED)


LAYERS = """t = Transpose(w)  a = MatMul(x, t)  same = Identity(a)  b = Mul(same, k)  c = Relu(b)
    d = MatMul(c, v)  e = Mul(d, k)  f = Relu(e)  spare = Identity(f)  y = Identity(spare)"""


@pytest.mark.parametrize("tool", ["optimize", "outline", "inline"])
def test_annotated_tensors_keep_their_names_values_and_scales(tool):
    model = annotated(LAYERS, names := "x w v a same d f y", w=W, v=W, k=np.float32(3))
    result = getattr(skewline, tool)(model)
    onnx.checker.check_model(result, full_check=True)
    assert scales_of(result) == scales_of(model)
    assert_same(values_of(result, names.split()), values_of(model, names.split()))
    assert {"w", "v", "a", "same", "d"} <= {name for node in result.graph.node for name in node.input}
    assert tool != "optimize" or "spare" not in {node.output[0] for node in result.graph.node}


def test_each_part_has_the_annotations_of_its_tensors_and_training_keeps_all(tmp_path):
    model = annotated("a = MatMul(x, w)  y = Relu(a)", "w a y", w=W)
    parts = skewline.split(model, tmp_path, cut="a")["parts"]
    assert [scales_of(onnx.load(tmp_path / part["file"])) for part in parts] == [
        {"w": 1, "a": 2},
        {"a": 2, "y": 3},
    ]
    assert scales_of(skewline.optimize(tmp_path / "model.conn.json")) == scales_of(model)
    skewline.Trainer(model).save(tmp_path / "trained.onnx")
    assert scales_of(onnx.load(tmp_path / "trained.onnx")) == scales_of(model)


def trainable():
    model = annotated(LAYERS, "", w=W, v=W, k=np.float32(3), rate=np.float32(0.5), first=W * 0, second=W * 0)
    info = model.training_info.add()
    step = "step () => (float[4, 4] next) { m = ReduceMean(b)  s = Mul(m, rate)  next = Sum(w, s, first, second) }"
    info.algorithm.CopyFrom(onnx.parser.parse_graph(step))
    info.update_binding.add(key="w", value="next")
    return model


def test_a_training_step_gives_the_same_after_optimize():
    def step(model):
        (info,) = model.training_info
        model.graph.node.extend(info.algorithm.node)
        return values_of(model, ["next", "y"])

    result = skewline.optimize(trainable())
    assert {"w", "rate", "first", "second"} <= set(weights_of(result))
    assert "Identity" not in {node.op_type for node in result.graph.node}
    assert_same(step(result), step(trainable()))


def test_what_cannot_stay_true_is_refused_or_left_out_with_a_warning(tmp_path):
    for model, field in (
        (trainable(), "training_info"),
        (annotated("y = MatMul(x, w)", "w", w=W), "annotation"),
    ):
        with pytest.raises(skewline.ModelError, match=field):
            skewline.pipeline(model, stages=1)
        with pytest.raises(skewline.ModelError, match=field):
            skewline.grad(model, loss="y")
    with pytest.raises(skewline.ModelError, match="training_info"):
        skewline.optimize(trainable(), opset=22)
    report = skewline.split(trainable(), tmp_path, stages=2)
    assert "training_info" in report["warnings"][0]
    assert not any(onnx.load(tmp_path / part["file"]).training_info for part in report["parts"])


def test_a_sharding_still_names_operands_of_its_node():
    model = annotated("t = Transpose(w)  i = Identity(x)  y = MatMul(i, t)", "", w=W)
    model.ir_version = 11
    model.configuration.add(name="two", num_devices=2)
    shardings = model.graph.node[-1].device_configurations.add(configuration_id="two").sharding_spec
    shardings.add(tensor_name="i", device=[0, 1]), shardings.add(tensor_name="t", device=[0, 1])
    product = skewline.optimize(model).graph.node[-1]
    assert [spec.tensor_name for spec in product.device_configurations[0].sharding_spec] == list(
        product.input
    )
