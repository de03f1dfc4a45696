"""Writing a model in fewer bits."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from skewline import _native
from skewline._arguments import listed
from skewline._model import Model, to_source
from skewline._values import to_datum

Feed = Mapping[str, Any]


@dataclass(frozen=True)
class QuantizedLayer:
    """`bits` is 32 if it was kept. `error` estimates the relative error that it adds to its own result."""

    name: str
    type: str
    bits: int
    error: float


@dataclass(frozen=True)
class QuantizeReport:
    """The weights' sizes, each output's relative error on the data, and the layers from the costliest on."""

    bytes_before: int
    bytes_after: int
    errors: dict[str, float]
    layers: list[QuantizedLayer]


def _reader(
    feeds: Iterable[Feed],
) -> Callable[[list[_native.ValueInfo]], dict[str, _native.Datum] | None]:
    numbered = enumerate(feeds)

    def read(inputs: list[_native.ValueInfo]) -> dict[str, _native.Datum] | None:
        infos = {info.name: info for info in inputs}
        for number, feed in numbered:
            if not isinstance(feed, Mapping):
                kind = type(feed).__name__
                raise _native.InputError(f"calibration request {number} must be a dict of inputs, not {kind}")
            try:
                return {name: to_datum(value, infos.get(name), False) for name, value in feed.items()}
            except ValueError as error:
                raise _native.InputError(f"calibration request {number}: {error}") from None
        return None

    return read


def quantize(  # noqa: PLR0913
    model: Model,
    output: str | os.PathLike[str],
    to: str = "int8",
    *,
    data: Iterable[Feed] | Feed | str | os.PathLike[str] | None = None,
    max_error: float | None = None,
    keep: str | Sequence[str] = (),
) -> QuantizeReport:
    """Write a model as "int8", "int8-dynamic" or "int4". The keywords are the flags of `skewline quantize`.

    `data` is an iterable of requests, which is read once; or one request; or the path of a .npz file.
    """
    if isinstance(data, str | os.PathLike):
        source: Any = os.fsdecode(data)
    else:
        source = None if data is None else _reader([data] if isinstance(data, Mapping) else data)
    before, after, errors, layers = _native.quantize(
        to_source(model), output, to, source, max_error, listed(keep)
    )
    return QuantizeReport(before, after, errors, [QuantizedLayer(*layer) for layer in layers])
