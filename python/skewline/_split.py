"""Cutting a model into parts, and balancing any graph over stages."""

import json
import math
import os
import pathlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from skewline import _native
from skewline._arguments import count, listed
from skewline._lite.schema import IDENTIFIERS
from skewline._lite.split import split_file
from skewline._model import Model, to_source
from skewline._values import to_sample

Path = str | os.PathLike[str]


def split(  # noqa: PLR0913
    model: Model,
    directory: Path | None = None,
    *,
    stages: int | None = None,
    max_weights: int | str | None = None,
    cut: str | Sequence[str] = (),
    part_file: Path | None = None,
    backends: str | Sequence[str] = (),
    default: str | None = None,
    device_profile: Path | None = None,
    merge_islands: bool = False,
    costs: Path | None = None,
    hints: Mapping[str, int] | None = None,
    sample: Mapping[str, Any] | None = None,
    estimate: bool = False,
) -> dict[str, Any]:
    """Cut a model into parts. The keywords are the flags of `skewline split`, with `sample` for `--input`.

    Returns what `--json` prints. Without `directory`, nothing is written.
    """
    options = _native.SplitOptions()
    options.stages = count("stages", stages)
    options.max_weights = "" if max_weights is None else str(max_weights)
    options.cuts = listed(cut)
    options.part_file = os.fspath(part_file or "")
    options.backends = ",".join(listed(backends))
    options.default_backend = default or ""
    options.device_profile = os.fspath(device_profile or "")
    options.merges_islands = merge_islands
    options.costs = os.fspath(costs or "")
    options.hints = dict(hints or {})
    options.sample = to_sample(sample)
    options.only_estimates = estimate
    source = to_source(model)
    if isinstance(source, str) and pathlib.Path(source).suffix.lower() in IDENTIFIERS:
        summary = split_file(
            pathlib.Path(source), None if directory is None else pathlib.Path(directory), options
        ).json()
    else:
        summary = _native.split(source, directory, options)
    report: dict[str, Any] = json.loads(summary)
    return report


def balance(  # noqa: PLR0913
    *,
    cost: Sequence[float],
    stages: int,
    memory: Sequence[float] | None = None,
    transfer: Sequence[float] | None = None,
    edges: Iterable[Sequence[int]] = (),
    together: Iterable[Iterable[int]] = (),
    max_memory: float | None = None,
) -> list[int]:
    """Give each node a stage, so that the heaviest stage's load is least.

    A load is the stage's costs, plus `transfer[n]` once for each node whose result leaves or enters it.
    No edge runs backwards, each `together` group shares a stage, and stages may stay empty.
    """
    zeros = [0.0] * len(cost)
    return _native.balance(
        list(cost),
        zeros if memory is None else list(memory),
        zeros if transfer is None else list(transfer),
        [(int(source), int(target)) for source, target in edges],
        [[int(node) for node in group] for group in together],
        math.inf if max_memory is None else max_memory,
        stages,
    )
