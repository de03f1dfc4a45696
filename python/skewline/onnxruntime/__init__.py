"""ONNX Runtime's Python interface, on Skewline: `import skewline.onnxruntime as onnxruntime`."""

import importlib
import sys
from typing import NoReturn

from skewline._native import ModelMetadata, version
from skewline.onnxruntime import capi
from skewline.onnxruntime._install import TOOL_PACKAGES, install
from skewline.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    refuse,
)
from skewline.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from skewline.onnxruntime._session import InferenceSession, NodeArg
from skewline.onnxruntime._values import IOBinding, OrtValue

# Programs compare this to learn what they may call, so it is that of the interface.
__version__ = "1.24.0"

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "__version__",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "register_execution_provider_library",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def __getattr__(name: str) -> object:
    """`from onnxruntime import quantization` would otherwise load that package under our name too."""
    if name not in TOOL_PACKAGES or sys.modules.get("onnxruntime") is not sys.modules[__name__]:
        raise AttributeError(f"skewline.onnxruntime has no '{name}'")
    return importlib.import_module(f"onnxruntime.{name}")


def get_build_info() -> str:
    return f"Skewline {version}"


def set_seed(seed: int) -> NoReturn:
    refuse("set_seed; give the random nodes a seed attribute")


def register_execution_provider_library(name: str, path: str) -> NoReturn:
    refuse("register_execution_provider_library")


def preload_dlls(*arguments: object, **keywords: object) -> None:
    """This module uses no accelerator's libraries."""


def get_version_string() -> str:
    return __version__


def set_default_logger_severity(severity: int) -> None:
    """Skewline keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Skewline keeps no log."""


def disable_telemetry_events() -> None:
    """Skewline sends none."""


def enable_telemetry_events() -> None:
    """Skewline sends none."""
