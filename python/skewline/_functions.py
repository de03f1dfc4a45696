"""Turning repeated layers into functions, and back."""

from typing import TYPE_CHECKING

from skewline import _native
from skewline._model import Model, Output, to_proto, to_source

if TYPE_CHECKING:
    import onnx


def outline(
    model: Model, output: Output = None, *, threshold: float = 1.0, cost: str = "value"
) -> "onnx.ModelProto | None":
    """Turn repeated layers into local functions. The keywords are the flags of `skewline outline`.

    Returns an `onnx.ModelProto`; or, given `output`, writes that file, of any size, and returns None.
    """
    return to_proto(_native.outline(to_source(model), output, threshold, cost))


def inline(model: Model, output: Output = None) -> "onnx.ModelProto | None":
    """Replace every call of a local function by its body. Returns what `outline` does."""
    return to_proto(_native.inline(to_source(model), output))
