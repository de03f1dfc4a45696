"""Reading an iterable ahead, on a thread of its own."""

import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from skewline import _native

Item = TypeVar("Item")
Started = TypeVar("Started")


def prefetch(
    items: Iterable[Item], start: Callable[[Item], Started], depth: int
) -> Generator[Started, None, None]:
    """Yield `start(item)` for each item, at most `depth` ahead. A failure is raised in its turn."""
    ready: queue.SimpleQueue[tuple[Started] | BaseException | None] = queue.SimpleQueue()
    # These take no lock in Python, which Ctrl-C, a fork or the end of the interpreter could leave held.
    room: queue.SimpleQueue[None] = queue.SimpleQueue()
    stopped: list[bool] = []
    for _ in range(depth):
        room.put(None)

    def read() -> None:
        try:
            for item in items:
                if stopped:
                    return
                ready.put((start(item),))
                room.get()
                if stopped:
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    # A daemon, since the iterable may block for ever.
    threading.Thread(target=read, name="skewline-reader", daemon=True).start()
    process = os.getpid()
    try:
        while (entry := ready.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            yield entry[0]
            if os.getpid() != process:
                raise _native.Error("the stream began before this process was forked, and runs in its parent")
            room.put(None)
    finally:
        stopped.append(True)
        room.put(None)
