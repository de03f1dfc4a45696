"""The options of a session and of a request. One that could change a result is honoured or refused."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from skewline._native import StopSource
from skewline.onnxruntime import _errors
from skewline.onnxruntime._providers import check_providers

# Other entries tune ONNX Runtime's speed, or allow it to be less exact, which Skewline need not be.
# Each of these is refused unless it has the value that turns it off.
_REFUSED_ENTRIES = {
    "ep.context_enable": "0",
    "session.disable_cpu_ep_fallback": "0",
    "session.load_model_format": "ONNX",
    "session.model_external_initializers_file_folder_path": "",
    "session.optimized_model_external_initializers_file_name": "",
    "session.save_model_format": "ONNX",
    "session.set_denormal_as_zero": "0",
}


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


@dataclass(slots=True, weakref_slot=True, kw_only=True, eq=False)
class SessionOptions:
    """Of the fields, the first four have an effect. The others change no result."""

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
    _has_providers: bool = field(default=False, init=False)

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        check_providers([name], [options])
        self._has_providers = True

    def has_providers(self) -> bool:
        return self._has_providers

    def add_session_config_entry(self, key: str, value: str) -> None:
        if value not in ("", _REFUSED_ENTRIES.get(key, value)):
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

    def add_external_initializers_from_files_in_memory(self, *files: object) -> NoReturn:
        refuse("add_external_initializers_from_files_in_memory")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        refuse("register_custom_ops_library")


@dataclass(slots=True, weakref_slot=True, kw_only=True, eq=False)
class RunOptions:
    """While `terminate` is set, requests fail, even those that are running. The fields change no result."""

    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    stop_source: StopSource = field(default_factory=StopSource, init=False, repr=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    @property
    def terminate(self) -> bool:
        return self.stop_source.stop_requested()

    @terminate.setter
    def terminate(self, wanted: bool) -> None:
        if wanted:
            self.stop_source.request_stop()
        elif self.terminate:
            self.stop_source = StopSource()

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        refuse("add_active_adapter")
