"""The makers' own schemas, which come with the extra `circle`."""

import importlib
import io
import zipfile
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from skewline._native import Error

# An object of a generated schema.
Table = Any
# Files such as labels, which TFLite's tools append to a model as a zip archive.
Attachments = list[tuple[zipfile.ZipInfo, bytes]]

IDENTIFIERS = {".tflite": b"TFL3", ".circle": b"CIR0"}
_BUFFER_ALIGNMENT = 16


@dataclass(frozen=True)
class Schema:
    identifier: bytes
    # Its generated classes, by name.
    tables: Any
    operator_names: dict[int, str]
    type_names: dict[int, str]

    def make(self, kind: str, **fields: object) -> Table:
        table = getattr(self.tables, f"{kind}T")()
        vars(table).update(fields)
        return table


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name.isupper()}


def schema_for(path: Path) -> Schema:
    suffix = path.suffix.lower()
    try:
        tables: Any
        if suffix == ".tflite":
            tables = importlib.import_module("ai_edge_litert.schema_py_generated")
        else:
            # This one has a module for each table.
            modules = vars(importlib.import_module("circle_schema").circle).values()
            tables = SimpleNamespace(
                **{
                    name: value
                    for module in modules
                    if hasattr(module, "__file__")
                    for name, value in vars(module).items()
                }
            )
    except ImportError as error:
        raise Error(f"{path} needs the module {error.name}: pip install 'skewline[circle]'") from None
    return Schema(IDENTIFIERS[suffix], tables, _names(tables.BuiltinOperator), _names(tables.TensorType))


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


def present(vector: Table) -> list[int]:
    """Without the omitted inputs."""
    return [index for index in indices(vector) if index != -1]


def tensors_of(operator: Table) -> list[int]:
    return present(operator.inputs) + present(operator.outputs) + present(operator.intermediates)


def quantization_tensors(tensor: Table) -> dict[str, int]:
    """By field, the tensors that hold the scales and zero points of one that is quantized in blocks."""
    details = tensor.quantization and tensor.quantization.details
    return {
        field: index for field in ("scales", "zeroPoints") if (index := getattr(details, field, -1)) != -1
    }


class AlignedBuffer:
    """The schemas ask for an alignment that their Python code does not give."""

    def __init__(self, schema: Schema, data: Table) -> None:
        self.buffer = schema.make("Buffer", data=data)

    def Pack(self, builder: Table) -> int:  # noqa: N802
        if self.buffer.data is not None:
            builder.Prep(_BUFFER_ALIGNMENT, len(self.buffer.data))
        return int(self.buffer.Pack(builder))


def encode_model(model: Table, schema: Schema, attachments: Attachments) -> bytes:
    flatbuffers = importlib.import_module("flatbuffers")
    builder = flatbuffers.Builder()
    try:
        builder.Finish(model.Pack(builder), schema.identifier)
    except flatbuffers.builder.BuilderSizeError:
        raise Error("a part would be over a flatbuffer's limit of 2 GiB; give --max-weights") from None
    content = io.BytesIO(builder.Output())
    if attachments:
        with zipfile.ZipFile(content, "a") as archive:
            for entry, data in attachments:
                archive.writestr(copy(entry), data)
    return content.getvalue()
