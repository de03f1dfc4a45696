"""Reading a model, and refusing one of which a part would lose something."""

import functools
import struct
import sys
import zipfile
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from skewline._lite.schema import (
    Attachments,
    Schema,
    Table,
    indices,
    quantization_tensors,
    subgraphs_of,
    tensors_of,
)
from skewline._native import Error, ModelError, map_file, printable


class _UnsupportedError(Exception):
    """The model is sound, but cannot be split."""


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


@functools.cache
def _generated(kind: type) -> tuple[Table, int]:
    """For a class of objects, the class that reads its table, and how many fields the schema gives that."""
    module, name = sys.modules[kind.__module__], kind.__name__.removesuffix("T")
    counts: list[int] = []
    getattr(module, f"{name}Start")(SimpleNamespace(StartObject=counts.append))
    return getattr(module, name), counts[0]


def _refuse_newer_fields(unpacked: Table, table: Table) -> None:
    """Objects hold only what the installed schema knows. `table` is the same one in the file."""
    reader_class, known = _generated(unpacked.__class__)
    reader, name = reader_class(), reader_class.__name__
    reader.Init(table.Bytes, table.Pos)
    vtable = table.Pos - struct.unpack_from("<i", table.Bytes, table.Pos)[0]
    size = struct.unpack_from("<H", table.Bytes, vtable)[0]
    newer = "that the installed schema does not know; upgrade ai-edge-litert or circle-schema"
    if any(table.Bytes[vtable + 4 + 2 * known : vtable + size]):
        raise _UnsupportedError(f"one {name} has a field {newer}")
    for field, value in vars(unpacked).items():
        read = getattr(reader, field[0].upper() + field[1:])
        if value is None and vars(unpacked).get(f"{field}Type"):
            if read() is not None:
                raise _UnsupportedError(f"one {name} has {field} {newer}")
        elif isinstance(value, list):
            for index, item in enumerate(value):
                if hasattr(item, "Pack"):
                    _refuse_newer_fields(item, read(index)._tab)
        elif hasattr(value, "Pack"):
            inner = read()
            _refuse_newer_fields(value, getattr(inner, "_tab", inner))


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

    within(
        [entry.buffer for entry in model.metadata] + indices(model.metadataBuffer), model.buffers, "a buffer"
    )
    for graph in model.subgraphs:
        within(indices(graph.inputs) + indices(graph.outputs), graph.tensors, "a tensor")
        within([tensor.buffer for tensor in graph.tensors], model.buffers, "a buffer")
        for tensor in graph.tensors:
            within(list(quantization_tensors(tensor).values()), graph.tensors, "a tensor")
            if getattr(tensor, "externalBuffer", 0):
                raise _UnsupportedError("it keeps weights in other files")
        for operator in graph.operators:
            within(tensors_of(operator), graph.tensors, "a tensor")
            within([operator.opcodeIndex], model.operatorCodes, "an operator code")
            within(subgraphs_of(operator), model.subgraphs, "a subgraph")
    for signature in model.signatureDefs:
        if signature.subgraphIndex != 0:
            key = (signature.signatureKey or b"").decode(errors="replace")
            raise _UnsupportedError(
                f"its signature '{key}' runs another subgraph than the first, and would be lost; "
                "convert each signature to a model of its own"
            )


def _read_attachments(path: Path) -> Attachments:
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        return [(entry, archive.read(entry)) for entry in archive.infolist()]


def read_model(path: Path, schema: Schema) -> tuple[Table, Attachments]:
    """The weights stay in the mapped file."""
    try:
        content = map_file(path)
    except Error as error:
        raise ModelError(*error.args) from None
    try:
        _require(bytes(content[4:8]) == schema.identifier, f"it does not start as a {path.suffix} file does")
        root = _generated(schema.tables.ModelT)[0].GetRootAs(content.data, 0)
        model = schema.tables.ModelT.InitFromObj(root)
        _refuse_newer_fields(model, root._tab)
        _require(bool(model.subgraphs), "it has no subgraph")
        model.buffers, model.operatorCodes = (
            model.buffers or [schema.make("Buffer")],
            model.operatorCodes or [],
        )
        model.metadata, model.signatureDefs = model.metadata or [], model.signatureDefs or []
        for graph in model.subgraphs:
            graph.tensors, graph.operators = graph.tensors or [], graph.operators or []
        _take_outside_data(model, content)
        _check(model)
        return model, _read_attachments(path)
    except _UnsupportedError as error:
        raise ModelError(f"cannot split {path}: {printable(str(error))}") from None
    except (
        ValueError,
        TypeError,
        IndexError,
        OverflowError,
        OSError,
        RuntimeError,
        struct.error,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ModelError(f"cannot read {path}, which is damaged or of another kind: {error}") from None
