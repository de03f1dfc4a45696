"""Writing a model that starts at once."""

import os
from collections.abc import Mapping
from typing import Any

from skewline import _native
from skewline._arguments import Carry, carries
from skewline._model import Model, to_source
from skewline._values import to_sample


def compile(  # noqa: PLR0913
    model: Model,
    output: str | os.PathLike[str],
    *,
    backend: str = "auto",
    hints: Mapping[str, int] | None = None,
    carry: Carry = None,
    sample: Mapping[str, Any] | None = None,
) -> None:
    """Write a model with its kernels and packed weights, for `InferenceSession` to map.

    The keywords are the session's, and `sample` is the `--input` of `skewline compile`.
    """
    _native.compile(to_source(model), output, backend, dict(hints or {}), carries(carry), to_sample(sample))
