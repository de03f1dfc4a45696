"""The options of a session and of a request. One that could change a result is honoured or refused."""

import os
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from skewline.onnxruntime import _errors

# Other entries tune ONNX Runtime's speed, or allow it to be less exact, which Skewline need not be.
_REFUSED_ENTRIES = {"session.set_denormal_as_zero": "1", "session.load_model_format": "ORT"}


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def refuse(option: str) -> NoReturn:
    raise _errors.NotImplemented(f"skewline.onnxruntime does not support {option}")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry '{key}'")
    return entries[key]


@dataclass(slots=True, kw_only=True)
class SessionOptions:
    """Of the fields, the first three have an effect. The others change no result."""

    intra_op_num_threads: int = 0
    optimized_model_filepath: str | os.PathLike[str] = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    fixed_sizes: dict[str, int] = field(default_factory=dict, init=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if _REFUSED_ENTRIES.get(key) == value:
            refuse(f"{key}={value}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.fixed_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> NoReturn:
        refuse("add_free_dimension_override_by_denotation")

    def add_initializer(self, name: str, value: object) -> NoReturn:
        refuse("add_initializer")

    def add_external_initializers(self, names: object, values: object) -> NoReturn:
        refuse("add_external_initializers")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        refuse("register_custom_ops_library")


@dataclass(slots=True, kw_only=True)
class RunOptions:
    """While `terminate` is set, requests fail. The other fields change no result."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        refuse("add_active_adapter")
