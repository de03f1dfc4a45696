"""Taking the name `onnxruntime` in a process, and in those that it starts with `multiprocessing`."""

import importlib.util
import sys
import warnings
from collections.abc import Callable
from typing import Any

# These are plain Python, and reach the runtime only through `onnxruntime`.
TOOL_PACKAGES = ("datasets", "quantization", "tools", "transformers")


class _InstallsWhenUnpickled:
    def __reduce__(self) -> tuple[Callable[..., None], tuple[str]]:
        # The child does not have the parent's path yet, on which alone Skewline may be.
        path = [entry for entry in sys.path if isinstance(entry, str)]
        return exec, (f"import sys; sys.path = {path!r}; import {__name__} as module; module.install()",)


def _install_in_children() -> None:
    """A spawned child unpickles its preparation before it imports anything of the program."""
    from multiprocessing import spawn  # noqa: PLC0415  (only this needs it)

    prepare = spawn.get_preparation_data

    def prepare_and_install(name: str) -> dict[str, Any]:
        return prepare(name) | {"skewline": _InstallsWhenUnpickled()}

    spawn.get_preparation_data = prepare_and_install


def install() -> None:
    """Make `import onnxruntime` give this module from now on, for libraries that import it themselves.

    If ONNX Runtime is installed, its tools can still be imported, and their sessions are then Skewline's.
    """
    this = sys.modules["skewline.onnxruntime"]
    if sys.modules.get("onnxruntime") is this:
        return
    if "onnxruntime" in sys.modules:
        warnings.warn("onnxruntime was imported before install(), and those who did so keep it", stacklevel=2)
        for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
            del sys.modules[name]
    if installed := importlib.util.find_spec("onnxruntime"):
        this.__path__.extend(installed.submodule_search_locations or ())
    sys.modules["onnxruntime"] = this
    _install_in_children()
