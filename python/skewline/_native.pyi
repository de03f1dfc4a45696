import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

version: str

class Error(RuntimeError): ...
class ModelError(Error): ...
class InputError(Error, ValueError): ...
class OptionError(Error, ValueError): ...

class Datum:
    kind: str
    dtype: str
    shape: list[int]
    @staticmethod
    def of_numbers(dtype: str, shape: Sequence[int], data: NDArray[Any], copy: bool, /) -> Datum: ...
    @staticmethod
    def of_strings(shape: Sequence[int], strings: list[str], /) -> Datum: ...
    @staticmethod
    def of_sequence(items: list[Datum], /) -> Datum: ...
    @staticmethod
    def of_map(keys: Datum, values: Datum, /) -> Datum: ...
    def bytes(self) -> NDArray[np.uint8]: ...
    def shared_bytes(self) -> NDArray[np.uint8]: ...
    def strings(self) -> list[str]: ...
    def items(self) -> list[Datum]: ...

class ValueInfo:
    name: str
    type: str
    dtype: str
    shape: list[int | str | None] | None
    has_default: bool

class Ticket:
    def result(self) -> list[Datum]: ...

class Generation:
    def next(self) -> int | None: ...
    def cancel(self) -> None: ...
    def stop_reason(self) -> str: ...
    def reused_tokens(self) -> int: ...

class LanguageModel:
    def __init__(self, folder: str, /, *options: object) -> None: ...
    def generate(self, prompt: list[int], /, *options: object) -> Generation: ...
    def vocabulary_size(self) -> int: ...
    def context_length(self) -> int: ...
    def folder(self) -> Path: ...
    def has_encoder(self) -> bool: ...
    def encodes_prompt(self) -> bool: ...
    def rank(self) -> int: ...
    def describe(self) -> str: ...
    def close(self) -> None: ...

class Session:
    def __init__(
        self,
        model: str | bytes,
        runners: object,
        devices: list[str],
        stages: int,
        threads: int,
        backend: str,
        hints: dict[str, int],
        replicas: int,
        carry: dict[str, str],
        max_memory: str,
        provider_options: dict[str, dict[str, str]],
        ort_library: str,
        ort_plugins: list[str],
        /,
    ) -> None: ...
    def rank(self) -> int: ...
    def why_not_copyable(self) -> str: ...
    def is_spread(self) -> bool: ...
    def close(self) -> None: ...
    def inputs(self) -> list[ValueInfo]: ...
    def outputs(self) -> list[ValueInfo]: ...
    def describe(self) -> str: ...
    def stream_depth(self) -> int: ...
    def run(self, feed: dict[str, Datum], /) -> list[Datum]: ...
    def submit(self, feed: dict[str, Datum], /) -> Ticket: ...

def optimize(
    model: str | bytes,
    output: str | os.PathLike[str] | None,
    input_shapes: dict[str, list[int]],
    opset: int,
    skip: list[str],
    fast_math: bool,
    check: bool,
    tolerance: float | None,
    /,
) -> bytes | None: ...
def compile(
    model: str | bytes,
    output: str | os.PathLike[str],
    backend: str,
    hints: dict[str, int],
    carry: dict[str, str],
    sample: dict[str, Datum],
    /,
) -> None: ...
def quantize(
    model: str | bytes,
    output: str | os.PathLike[str],
    to: str,
    data: str | Callable[[list[ValueInfo]], dict[str, Datum] | None] | None,
    max_error: float | None,
    keep: list[str],
    /,
) -> tuple[int, int, dict[str, float], list[tuple[str, str, int, float]]]: ...
def outline(
    model: str | bytes, output: str | os.PathLike[str] | None, threshold: float, cost: str, /
) -> bytes | None: ...
def inline(model: str | bytes, output: str | os.PathLike[str] | None, /) -> bytes | None: ...
def balance(
    cost: list[float],
    memory: list[float],
    transfer: list[float],
    edges: list[tuple[int, int]],
    together: list[list[int]],
    max_memory: float,
    stages: int,
    /,
) -> list[int]: ...

class SplitOptions:
    stages: int
    max_weights: str
    cuts: list[str]
    part_file: str
    backends: str
    default_backend: str
    device_profile: str
    merges_islands: bool
    costs: str
    hints: dict[str, int]
    sample: dict[str, Datum]
    only_estimates: bool

def printable(words: str, /) -> str: ...
def map_file(path: os.PathLike[str], /) -> NDArray[np.uint8]: ...

class ForeignSplit:
    def __init__(
        self,
        path: os.PathLike[str],
        tensors: Sequence[tuple[str, int, float, bool]],
        nodes: Sequence[tuple[str, str, list[int], float, float, bool]],
        together: list[list[int]],
        inputs: list[int],
        outputs: list[int],
        options: SplitOptions,
        /,
    ) -> None: ...
    def parts(self) -> list[tuple[list[int], list[int], list[int]]]: ...
    def write(
        self, source: os.PathLike[str], folder: os.PathLike[str], parts: Iterable[bytes], /
    ) -> None: ...
    def summary(self) -> str: ...
    def json(self) -> str: ...

def split(model: str | bytes, folder: str | os.PathLike[str] | None, options: SplitOptions, /) -> str: ...
def pipeline(
    model: str | bytes,
    output: str | os.PathLike[str] | None,
    stages: int,
    overlaps_io: bool,
    just_in_time: list[str],
    carry: dict[str, str],
    hints: dict[str, int],
    sample: dict[str, Datum],
    only_estimates: bool,
    /,
) -> bytes | None: ...
def verify(
    a: str | bytes, b: str | bytes, feed: dict[str, Datum] | None, tolerance: float | None, /
) -> tuple[str, str] | None: ...
def grad(
    model: str | bytes, output: str | os.PathLike[str] | None, loss: str, wrt: list[str], /
) -> bytes | None: ...

class ModelMetadata:
    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]

class StoredModel:
    def __init__(self, model: str | bytes, /) -> None: ...
    def metadata(self) -> ModelMetadata: ...
    def inputs(self) -> list[ValueInfo]: ...
    def loosened(self, ranks: dict[str, int], /) -> bytes: ...

class StopSource:
    def request_stop(self) -> None: ...
    def stop_requested(self) -> bool: ...

class KernelTime:
    label: str
    seconds: float

def begin_supervision(stop: StopSource | None, times_kernels: bool, /) -> None: ...
def end_supervision() -> list[KernelTime]: ...
def differentiable_operators() -> list[str]: ...

class TrainOptions:
    loss: str
    prediction: str
    target: str
    wrt: list[str]
    optimizer: str
    learning_rate: float
    momentum: float
    beta2: float
    epsilon: float
    weight_decay: float
    clip_norm: float
    schedule: str
    warmup_steps: int
    total_steps: int
    seed: int
    dropout: bool
    freeze_batch_norm: bool
    accumulate: int
    recompute: str
    max_memory: str
    devices: list[str]
    stages: int
    threads: int
    replicas: int
    pipeline: str
    lora: int
    lora_alpha: float

class Validation:
    step: int
    loss: float
    accuracy: float | None

class Trainer:
    def __init__(self, model: str | bytes, options: TrainOptions, /) -> None: ...
    def inputs(self) -> list[ValueInfo]: ...
    def step(self, batch: dict[str, Datum], /) -> float: ...
    def fit(
        self,
        data: dict[str, Datum],
        batch_size: int,
        epochs: int,
        checkpoint: str | os.PathLike[str] | None,
        checkpoint_every: int,
        on_step: Callable[[int, int, float], None],
        validation: dict[str, Datum] | None,
        keep_best: bool,
        on_validation: Callable[[Validation], None],
        /,
    ) -> None: ...
    def validate(self, data: dict[str, Datum], batch_size: int, /) -> Validation: ...
    def best_step(self) -> int: ...
    def steps(self) -> int: ...
    def rank(self) -> int: ...
    def weights(self) -> dict[str, Datum]: ...
    def save(self, path: str | os.PathLike[str], /) -> None: ...
    def save_checkpoint(self, path: str | os.PathLike[str], /) -> None: ...
    def load_checkpoint(self, path: str | os.PathLike[str], /) -> None: ...
    def describe(self, lists_weights: bool, /) -> str: ...
