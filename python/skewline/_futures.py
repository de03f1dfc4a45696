"""Futures for requests in flight."""

import _thread
import atexit
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, NoReturn, TypeVar

from skewline import _native

Result = TypeVar("Result")


class Collector(Generic[Result]):
    """Completes futures in order, on a thread that exists only while some are open.

    Ctrl-C can end `future_of` at any line, so that takes no lock and leaves nothing half done.
    """

    def __init__(self) -> None:
        self._collecting = threading.Lock()
        self._open: deque[tuple[Future[Result], Callable[[], Result]]] = deque()
        _collectors.add(self)

    def future_of(self, wait: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()
        self._open.append((future, wait))
        if not self._collecting.locked():
            # Unlike `Thread.start`, this cannot be interrupted halfway.
            _thread.start_new_thread(self._collect, ())
        return future

    def finish(self) -> None:
        """Wait for the futures that are open now, and their callbacks. A daemon thread may add others."""
        if entries := list(self._open):
            _thread.start_new_thread(self._collect, ())
            while entries[-1] in list(self._open):
                time.sleep(0.001)

    def abandon(self) -> None:
        """In a forked child, fail the futures whose requests run in the parent."""
        self._collecting = threading.Lock()
        self._open = deque((future, _refuse_after_fork) for future, _ in self._open)
        if self._open:
            _thread.start_new_thread(self._collect, ())

    def _collect(self) -> None:
        # A future may arrive between the last look and the release, and its caller starts no thread.
        while self._open and self._collecting.acquire(blocking=False):
            try:
                while self._open:
                    _complete(*self._open[0])
                    self._open.popleft()
            finally:
                self._collecting.release()


def _complete(future: Future[Result], wait: Callable[[], Result]) -> None:
    if future.done():
        return
    try:
        result = wait()
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(result)


def _refuse_after_fork() -> NoReturn:
    raise _native.Error("the request was made before this process was forked, and runs in its parent")


_collectors: weakref.WeakSet[Collector[Any]] = weakref.WeakSet()


def _finish_all() -> None:
    for collector in list(_collectors):
        collector.finish()


def _abandon_all() -> None:
    for collector in list(_collectors):
        collector.abandon()


atexit.register(_finish_all)
os.register_at_fork(after_in_child=_abandon_all)
