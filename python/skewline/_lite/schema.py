"""The makers' own schemas, which come with the extra `circle`."""

import importlib
import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from skewline._native import Error, ModelError

# An object of a generated schema.
Table = Any

IDENTIFIERS = {".tflite": b"TFL3", ".circle": b"CIR0"}
_BUFFER_ALIGNMENT = 16


@dataclass(frozen=True)
class Schema:
    identifier: bytes
    model: Table
    buffer: Table
    operator_names: dict[int, str]
    type_names: dict[int, str]


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name.isupper()}


def schema_for(path: Path) -> Schema:
    suffix = path.suffix.lower()
    try:
        if suffix == ".tflite":
            lite = importlib.import_module("ai_edge_litert.schema_py_generated")
            classes = lite.ModelT, lite.BufferT, lite.BuiltinOperator, lite.TensorType
        else:
            circle = importlib.import_module("circle_schema").circle
            classes = (
                circle.Model.ModelT,
                circle.Buffer.BufferT,
                circle.BuiltinOperator.BuiltinOperator,
                circle.TensorType.TensorType,
            )
    except ImportError as error:
        raise Error(f"{path} needs the module {error.name}: pip install 'skewline[circle]'") from None
    return Schema(IDENTIFIERS[suffix], classes[0], classes[1], _names(classes[2]), _names(classes[3]))


def indices(vector: Table) -> list[int]:
    """A vector that is absent is None, and one that is there may be a NumPy array."""
    return [] if vector is None else [int(index) for index in vector]


def subgraph_fields(operator: Table) -> Iterator[tuple[Table, str]]:
    """The operator's options, with the name of each field of theirs that holds subgraphs' indices."""
    for options in (operator.builtinOptions, operator.builtinOptions2):
        for field in vars(options) if options else ():
            if "subgraph" in field.lower() or field == "calledComputations":
                yield options, field


def subgraphs_of(operator: Table) -> list[int]:
    values = (getattr(options, field) for options, field in subgraph_fields(operator))
    return [index for value in values for index in indices([value] if isinstance(value, int) else value)]


def tensors_of(operator: Table) -> list[int]:
    """Without the omitted inputs."""
    return [
        index
        for vector in (operator.inputs, operator.outputs, operator.intermediates)
        for index in indices(vector)
        if index != -1
    ]


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def _take_outside_data(model: Table, content: np.ndarray) -> None:
    """Large models keep their weights behind the flatbuffer. An offset of 1 stands for none."""

    def piece(offset: int, size: int) -> np.ndarray:
        _require(offset + size <= content.size, "it is truncated")
        return content[offset : offset + size]

    for buffer in model.buffers:
        if buffer.offset > 1:
            buffer.data = piece(buffer.offset, buffer.size)
    for operator in (operator for graph in model.subgraphs for operator in graph.operators):
        if operator.largeCustomOptionsOffset > 1:
            operator.customOptions = piece(operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize)
        operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0


def _check(model: Table) -> None:
    def within(values: list[int], table: list[Table], what: str) -> None:
        _require(
            all(0 <= value < len(table) for value in values), f"it refers to {what} that it does not have"
        )

    for graph in model.subgraphs:
        within(indices(graph.inputs) + indices(graph.outputs), graph.tensors, "a tensor")
        within([tensor.buffer for tensor in graph.tensors], model.buffers, "a buffer")
        _require(
            not any(getattr(tensor, "externalBuffer", 0) for tensor in graph.tensors),
            "it keeps weights in other files",
        )
        for operator in graph.operators:
            within(tensors_of(operator), graph.tensors, "a tensor")
            within([operator.opcodeIndex], model.operatorCodes, "an operator code")
            within(subgraphs_of(operator), model.subgraphs, "a subgraph")
            for place in ("builtinOptions", "builtinOptions2"):
                is_lost = getattr(operator, f"{place}Type") != 0 and getattr(operator, place) is None
                _require(not is_lost, "it has options that the installed schema does not know")


def read_model(path: Path, schema: Schema) -> Table:
    """The weights stay in the mapped file."""
    try:
        with path.open("rb") as file:
            _require(file.read(8)[4:] == schema.identifier, f"it does not start as a {path.suffix} file does")
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        model = schema.model.InitFromPackedBuf(content, 0)
        _require(bool(model.subgraphs), "it has no subgraph")
        model.buffers, model.operatorCodes = model.buffers or [schema.buffer()], model.operatorCodes or []
        for graph in model.subgraphs:
            graph.tensors, graph.operators = graph.tensors or [], graph.operators or []
        _take_outside_data(model, np.frombuffer(content, np.uint8))
        _check(model)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, IndexError, OverflowError, struct.error) as error:
        raise ModelError(f"cannot read {path}, which is damaged or of another kind: {error}") from None
    return model


class AlignedBuffer:
    """The schemas ask for an alignment that their Python code does not give."""

    def __init__(self, schema: Schema, data: Table) -> None:
        self.buffer = schema.buffer()
        self.buffer.data = data

    def Pack(self, builder: Table) -> int:  # noqa: N802
        if self.buffer.data is not None:
            builder.Prep(_BUFFER_ALIGNMENT, len(self.buffer.data))
        return int(self.buffer.Pack(builder))


def encode_model(model: Table, schema: Schema) -> bytes:
    flatbuffers = importlib.import_module("flatbuffers")
    builder = flatbuffers.Builder()
    try:
        builder.Finish(model.Pack(builder), schema.identifier)
    except flatbuffers.builder.BuilderSizeError:
        raise Error("a part would be over a flatbuffer's limit of 2 GiB; give --max-weights") from None
    return bytes(builder.Output())
