"""Graphs whose size lies in the operands, readers or results of a few nodes, or in their ports."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Shapes = dict[str, Sequence[int | str]]


def node(kind: str, inputs: Sequence[str], *outputs: str, **attributes: int) -> onnx.NodeProto:
    return helper.make_node(kind, inputs, outputs, None, None, None, None, **attributes)


def model_of(
    nodes: list[onnx.NodeProto], inputs: Shapes, outputs: Shapes, weights: Sequence[TensorProto] = ()
) -> onnx.ModelProto:
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
        for shapes in (inputs, outputs)
    ]
    graph = helper.make_graph(nodes, "wide", ends[0], ends[1], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def names(stem: str, count: int) -> list[str]:
    return [f"{stem}{index}" for index in range(count)]


def bounds(count: int) -> list[TensorProto]:
    return [numpy_helper.from_array(np.array([index]), f"i{index}") for index in range(count + 1)]


def cell(step: int) -> list[onnx.NodeProto]:
    return [node("Add", [f"h{step}", f"row{step}"], f"a{step}"), node("Tanh", [f"a{step}"], f"h{step + 1}")]


def sliced_steps(count: int) -> onnx.ModelProto:
    """An unrolled loop that takes x[t:t+1] in each step."""
    nodes = []
    for step in range(count):
        nodes += [node("Slice", ["x", f"i{step}", f"i{step + 1}"], f"row{step}"), *cell(step)]
    return model_of(nodes, {"x": [count, 8], "h0": [1, 8]}, {f"h{count}": [1, 8]}, bounds(count))


def split_steps(count: int) -> onnx.ModelProto:
    """The same from one Split, with all states joined by one Concat."""
    nodes = [node("Split", ["x"], *names("row", count), axis=1, num_outputs=count)]
    nodes += [member for step in range(count) for member in cell(step)]
    nodes.append(node("Concat", names("h", count + 1)[1:], "y", axis=1))
    return model_of(nodes, {"x": ["n", count], "h0": ["n", 1]}, {"y": ["n", count]})


def sliced_concat(count: int) -> onnx.ModelProto:
    """Inputs that are joined, and taken apart again in other places."""
    nodes = [node("Concat", names("x", count), "joined", axis=0)]
    nodes += [node("Slice", ["joined", f"i{index}", f"i{index + 1}"], f"y{index}") for index in range(count)]
    inputs: Shapes = dict.fromkeys(names("x", count), (2, 8))
    return model_of(nodes, inputs, dict.fromkeys(names("y", count), (1, 8)), bounds(count))


def many_ports(count: int) -> onnx.ModelProto:
    nodes = [node("Tanh", [f"x{index}"], f"y{index}") for index in range(count)]
    return model_of(
        nodes, dict.fromkeys(names("x", count), ("n", 8)), dict.fromkeys(names("y", count), ("n", 8))
    )


def many_readers(count: int) -> onnx.ModelProto:
    """Heads on one input, with one scale, whose results one Concat joins."""
    random, nodes = np.random.default_rng(0), []
    weights = [
        numpy_helper.from_array(random.standard_normal((8, 8), np.float32), w) for w in names("w", count)
    ]
    weights.append(numpy_helper.from_array(np.array(0.3, np.float32), "scale"))
    for head in range(count):
        nodes += [node("MatMul", ["x", f"w{head}"], f"p{head}"), node("Tanh", [f"p{head}"], f"t{head}")]
        nodes.append(node("Mul", [f"t{head}", "scale"], f"m{head}"))
    nodes += [node("Concat", names("m", count), "y", axis=1)]
    return model_of(nodes, {"x": ["n", 8]}, {"y": ["n", 8 * count]}, weights)


def deep_layers(count: int) -> onnx.ModelProto:
    """Training makes an input of every weight, and an output of every gradient."""
    random, nodes, weights = np.random.default_rng(0), [], []
    for layer in range(count):
        weights.append(numpy_helper.from_array(random.standard_normal((8, 8), np.float32) / 4, f"w{layer}"))
        weights.append(numpy_helper.from_array(random.standard_normal(8, np.float32), f"b{layer}"))
        nodes.append(node("MatMul", [f"h{layer}", f"w{layer}"], f"p{layer}"))
        nodes.append(node("Add", [f"p{layer}", f"b{layer}"], f"a{layer}"))
        nodes.append(node("Tanh", [f"a{layer}"], f"h{layer + 1}"))
    return model_of(nodes, {"h0": ["n", 8]}, {f"h{count}": ["n", 8]}, weights)


OPTIMIZE, RUN = "optimize IN OUT.onnx", "run IN --input FEED --output OUT.npz --threads 1"
PIPELINE, OUTLINE = "pipeline IN OUT.onnx --stages 2", "outline IN OUT.onnx"
TRAIN = "train IN --data FEED --loss LAST --output OUT.onnx --threads 1"
GRAD = "grad IN OUT.onnx --loss LAST"

# Each graph, and the commands that are timed on it.
WIDE_GRAPHS: dict[Callable[[int], onnx.ModelProto], list[str]] = {
    sliced_steps: [OPTIMIZE, RUN, OUTLINE],
    split_steps: [OPTIMIZE, RUN, PIPELINE, OUTLINE],
    sliced_concat: [OPTIMIZE, RUN],
    many_ports: [OPTIMIZE, RUN, PIPELINE, OUTLINE],
    many_readers: [OPTIMIZE, RUN, TRAIN, GRAD],
    deep_layers: [TRAIN, GRAD],
}
