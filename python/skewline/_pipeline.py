"""Writing a model as a software pipeline."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from skewline import _native
from skewline._arguments import Carry, carries, count, listed
from skewline._model import Model, Output, to_proto, to_source
from skewline._values import to_sample

if TYPE_CHECKING:
    import onnx


def pipeline(  # noqa: PLR0913
    model: Model,
    output: Output = None,
    *,
    stages: int,
    overlap_io: bool = False,
    just_in_time: str | Sequence[str] = (),
    carry: Carry = None,
    hints: Mapping[str, int] | None = None,
    sample: Mapping[str, Any] | None = None,
    estimate: bool = False,
) -> "onnx.ModelProto | None":
    """Write a model as a pipeline over a stack of requests, with the flags of `skewline pipeline`.

    `sample` is `--input`. Returns an `onnx.ModelProto`; or, given `output`, writes that file, of any
    size, and returns None.
    """
    options = count("stages", stages), overlap_io, listed(just_in_time), carries(carry), dict(hints or {})
    return to_proto(_native.pipeline(to_source(model), output, *options, to_sample(sample), estimate))
