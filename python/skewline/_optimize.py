"""Simplifying a model, and comparing two."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from skewline import _native
from skewline._model import Model, Output, to_proto, to_source
from skewline._values import to_datum

if TYPE_CHECKING:
    import onnx


def optimize(  # noqa: PLR0913
    model: Model,
    output: Output = None,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    opset: int | None = None,
    skip: str | Sequence[str] = (),
    fast_math: bool = False,
    check: bool = False,
    tolerance: float | None = None,
) -> "onnx.ModelProto | None":
    """Simplify a model into standard ONNX. The keywords are the flags of `skewline optimize`.

    Returns an `onnx.ModelProto`; or, given `output`, writes that file, of any size, and returns None.
    """
    shapes = {name: list(shape) for name, shape in (input_shapes or {}).items()}
    skipped = [skip] if isinstance(skip, str) else list(skip)
    return to_proto(
        _native.optimize(to_source(model), output, shapes, opset or 0, skipped, fast_math, check, tolerance)
    )


@dataclass(frozen=True)
class Verdict:
    """True if two models agree. Otherwise `tensor` names the first one that differs."""

    tensor: str | None
    description: str

    def __bool__(self) -> bool:
        return self.tensor is None


def verify(
    a: Model, b: Model, feed: Mapping[str, Any] | None = None, *, tolerance: float | None = None
) -> Verdict:
    """Compare two models on `feed`, or else on seeded inputs of several sizes and ranges.

    `b` may also be the exported pipeline of `a`, or a folder of its parts.
    """
    inputs = None if feed is None else {name: to_datum(value, None, False) for name, value in feed.items()}
    difference = _native.verify(to_source(a), to_source(b), inputs, tolerance)
    return Verdict(*difference) if difference else Verdict(None, "the models agree")
