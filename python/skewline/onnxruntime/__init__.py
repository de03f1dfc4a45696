"""ONNX Runtime's Python interface, on Skewline: `import skewline.onnxruntime as onnxruntime`."""

import sys
import warnings

from skewline._native import ModelMetadata
from skewline.onnxruntime import capi
from skewline.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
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
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def install() -> None:
    """Make `import onnxruntime` give this module from now on, for libraries that import it themselves."""
    this = sys.modules[__name__]
    if sys.modules.get("onnxruntime", this) is not this:
        warnings.warn("onnxruntime was imported before install(), and those who did so keep it", stacklevel=2)
        for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
            del sys.modules[name]
    sys.modules["onnxruntime"] = this


def get_version_string() -> str:
    return __version__


def set_default_logger_severity(severity: int) -> None:
    """Skewline keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Skewline keeps no log."""


def disable_telemetry_events() -> None:
    """Skewline sends none."""
