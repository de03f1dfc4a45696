"""The ways in which a model can be given."""

import os
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import onnx


class Serializable(Protocol):
    """An `onnx.ModelProto`, which is not imported here."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


Model = str | os.PathLike[str] | bytes | Serializable
Output = str | os.PathLike[str] | None


def to_proto(encoded: bytes | None) -> "onnx.ModelProto | None":
    if encoded is None:
        return None
    import onnx  # noqa: PLC0415  (only this needs it)

    return onnx.load_model_from_string(encoded)


def to_source(model: Model) -> str | bytes:
    """A path as a string, or an encoded model."""
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if hasattr(model, "SerializeToString"):
        return model.SerializeToString()
    raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
