"""A session's profile, in the form of ONNX Runtime's: a list of Chrome's trace events."""

import json
import os
import re
import threading
import time
import weakref
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from skewline._native import KernelTime
from skewline.onnxruntime._providers import CPU

_MOST_EVENTS = 1_000_000


def _write(path: Path, events: list[dict[str, Any]]) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text("[\n" + ",\n".join(map(json.dumps, events)) + "\n]\n")
    draft.replace(path)


class Profiler:
    """While it is on, it keeps events. It writes them when it is ended or freed."""

    def __init__(self, prefix: str, is_on: bool) -> None:
        self.is_on = is_on
        self.start_time_ns = time.time_ns() if is_on else 0
        if is_on:
            self._origin = time.perf_counter()
            self._name = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
            self._events: list[dict[str, Any]] = []
            self._write_once = weakref.finalize(self, _write, Path(self._name).absolute(), self._events)

    def record(self, name: str, start: float, kernels: Sequence[KernelTime]) -> None:
        """An event that ends now. Its kernels are laid end to end, since only their durations are known."""
        if not self.is_on or len(self._events) >= _MOST_EVENTS:
            return
        self._add("Session", name, start, time.perf_counter() - start, {})
        for kernel in kernels:
            # A label is such as "MatMul[64x32]+Add -> 1x32".
            operators = re.sub(r"\[.*?\]| -> .*", "", kernel.label)
            details = {"op_name": operators, "provider": CPU}
            self._add("Node", f"{kernel.label}_kernel_time", start, kernel.seconds, details)
            start += kernel.seconds

    def end(self) -> str:
        if not self.is_on:
            return ""
        self.is_on = False
        self._write_once()
        return self._name

    def _add(self, category: str, name: str, start: float, seconds: float, details: dict[str, str]) -> None:
        span = {"ts": round((start - self._origin) * 1e6), "dur": round(seconds * 1e6)}
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append({"cat": category, "name": name, "ph": "X", **place, **span, "args": details})
