"""The user's own runtimes, as the native session calls them."""

import os
import threading
from collections.abc import Callable, Mapping
from typing import Any

from skewline import _native
from skewline._values import from_datum, to_datum

Runner = Callable[[dict[str, Any]], Mapping[str, Any]]
RunnerFactories = Mapping[str, Callable[[str], Runner]]

_thread = threading.local()


class Runners:
    """All that is the user's. The native session refers to it weakly, so that cycles can be collected."""

    def __init__(self, factories: RunnerFactories) -> None:
        if not isinstance(factories, Mapping) or not all(
            isinstance(backend, str) and callable(factory) for backend, factory in factories.items()
        ):
            raise _native.OptionError(
                "runners must map the name of a backend to a callable that opens a part"
            )
        self.factories = dict(factories)
        self._opened: list[Runner] = []

    def backends(self) -> list[str]:
        return list(self.factories)

    def open(self, backend: str, part: bytes) -> int:
        runner = self.factories[backend](os.fsdecode(part))
        if not callable(runner):
            raise TypeError(f"expected a callable from inputs to outputs, but got {type(runner).__name__}")
        self._opened.append(runner)
        return len(self._opened) - 1

    def run(self, number: int, feed: Mapping[str, _native.Datum]) -> dict[str, _native.Datum]:
        was_running, _thread.is_running = is_in_a_runner(), True
        try:
            # Later parts may read the same values.
            results = self._opened[number]({name: from_datum(feed[name], writable=False) for name in feed})
            if not isinstance(results, Mapping):
                raise TypeError(f"expected a dict of arrays, but got {type(results).__name__}")
            return {str(name): to_datum(value, None, borrow=False) for name, value in results.items()}
        finally:
            _thread.is_running = was_running

    def close(self) -> None:
        self._opened.clear()


def is_in_a_runner() -> bool:
    return getattr(_thread, "is_running", False)


def close_safely(session: _native.Session) -> None:
    """Closing waits for the runners, and the collector may ask for it in the middle of one."""
    if is_in_a_runner():
        threading.Thread(target=session.close, name="skewline-closer").start()
    else:
        session.close()
