"""Futures for requests in flight."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

Result = TypeVar("Result")


class Collector(Generic[Result]):
    """Completes futures in order, on a thread that exists only while some are open."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: deque[tuple[Future[Result], Callable[[], Result]]] = deque()

    def future_of(self, wait: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            self._open.append((future, wait))
            if len(self._open) == 1:
                threading.Thread(target=self._collect, name="skewline-collector").start()
        return future

    def _collect(self) -> None:
        while True:
            future, wait = self._open[0]
            try:
                future.set_result(wait())
            except Exception as error:
                future.set_exception(error)
            with self._lock:
                self._open.popleft()
                if not self._open:
                    return
