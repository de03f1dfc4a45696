"""A BERT-style encoder with seeded weights, spelled as PyTorch's exporter spells it at opset 11."""

import math
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

INPUTS = ("input_ids", "attention_mask", "token_type_ids")


@dataclass(frozen=True)
class Config:
    """The defaults are those of all-MiniLM-L6-v2."""

    layers: int = 6
    width: int = 384
    heads: int = 12
    hidden: int = 1536
    vocabulary: int = 30522
    positions: int = 512


class _Writer:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def op(self, kind: str, *inputs: str, **attributes: int | list[int]) -> str:
        name = f"{kind}_{len(self.nodes)}"
        node = helper.make_node(kind, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self.nodes.append(node)
        return name

    def constant(self, value: ArrayLike, dtype: type = np.float32) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape: int, spread: float = 0.05, mean: float = 0) -> str:
        return self.constant(mean + spread * self.random.standard_normal(shape, np.float32))

    def size(self, x: str, axis: int) -> str:
        return self.op(
            "Unsqueeze", self.op("Gather", self.op("Shape", x), self.constant(axis, np.int64)), axes=[0]
        )

    def reshape(self, x: str, *trailing: int) -> str:
        return self.op(
            "Reshape",
            x,
            self.op("Concat", self.size(x, 0), self.size(x, 1), self.constant(trailing, np.int64), axis=0),
        )

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.op(
            "Add",
            self.weight(outputs),
            self.op("MatMul", x, self.weight(inputs, outputs, spread=inputs**-0.5)),
        )

    def norm(self, x: str) -> str:
        centred = self.op("Sub", x, self.op("ReduceMean", x, axes=[-1]))
        variance = self.op("ReduceMean", self.op("Pow", centred, self.constant(2)), axes=[-1])
        unit = self.op("Div", centred, self.op("Sqrt", self.op("Add", variance, self.constant(1e-12))))
        return self.op(
            "Add",
            self.op("Mul", unit, self.weight(self.config.width, mean=1)),
            self.weight(self.config.width),
        )

    def gelu(self, x: str) -> str:
        curve = self.op(
            "Add", self.op("Erf", self.op("Div", x, self.constant(math.sqrt(2)))), self.constant(1)
        )
        return self.op("Mul", self.op("Mul", x, curve), self.constant(0.5))

    def attention(self, x: str, mask: str) -> str:
        width, heads = self.config.width, self.config.heads
        query, key, value = (
            self.op(
                "Transpose", self.reshape(self.linear(x, width, width), heads, width // heads), perm=order
            )
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = self.op("Div", self.op("MatMul", query, key), self.constant(math.sqrt(width // heads)))
        mixed = self.op("MatMul", self.op("Softmax", self.op("Add", scores, mask), axis=3), value)
        return self.linear(self.reshape(self.op("Transpose", mixed, perm=[0, 2, 1, 3]), width), width, width)

    def layer(self, x: str, mask: str) -> str:
        width, hidden = self.config.width, self.config.hidden
        x = self.norm(self.op("Add", self.attention(x, mask), x))
        return self.norm(
            self.op("Add", self.linear(self.gelu(self.linear(x, width, hidden)), hidden, width), x)
        )

    def embed(self) -> str:
        config = self.config
        zero, one = self.constant([0], np.int64), self.constant([1], np.int64)
        positions = self.op(
            "Slice", self.constant([range(config.positions)], np.int64), zero, self.size("input_ids", 1), one
        )
        words = self.op("Gather", self.weight(config.vocabulary, config.width), "input_ids")
        typed = self.op(
            "Add", words, self.op("Gather", self.weight(2, config.width, spread=0.005), "token_type_ids")
        )
        places = self.op("Gather", self.weight(config.positions, config.width, spread=0.005), positions)
        return self.norm(self.op("Add", typed, places))


def build(config: Config) -> onnx.ModelProto:
    writer = _Writer(config)
    visible = writer.op("Cast", writer.op("Unsqueeze", "attention_mask", axes=[1, 2]), to=TensorProto.FLOAT)
    mask = writer.op(
        "Mul", writer.op("Sub", writer.constant(1), visible), writer.constant(np.finfo(np.float32).min)
    )
    x = writer.embed()
    for _ in range(config.layers):
        x = writer.layer(x, mask)
    writer.nodes[-1].output[0] = "last_hidden_state"
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "seq"]) for name in INPUTS]
    output = helper.make_tensor_value_info(
        "last_hidden_state", TensorProto.FLOAT, ["batch", "seq", config.width]
    )
    graph = helper.make_graph(writer.nodes, "encoder", inputs, [output], writer.weights)
    return helper.make_model(graph, ir_version=6, opset_imports=[helper.make_opsetid("", 11)])
