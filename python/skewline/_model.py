"""The ways in which a model can be given."""

import os
from typing import Protocol


class Serializable(Protocol):
    """An `onnx.ModelProto`, which is not imported here."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


Model = str | os.PathLike[str] | bytes | Serializable


def to_source(model: Model) -> str | bytes:
    """A path as a string, or an encoded model."""
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if hasattr(model, "SerializeToString"):
        return model.SerializeToString()
    raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
