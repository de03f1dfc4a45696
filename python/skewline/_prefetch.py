"""Reading an iterable ahead, on a thread of its own."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

Item = TypeVar("Item")
Started = TypeVar("Started")


def prefetch(
    items: Iterable[Item], start: Callable[[Item], Started], depth: int
) -> Generator[Started, None, None]:
    """Yield `start(item)` for each item, at most `depth` ahead. A failure is raised in its turn."""
    ready: queue.SimpleQueue[tuple[Started] | BaseException | None] = queue.SimpleQueue()
    room, starting, stopped = threading.Semaphore(depth), threading.Lock(), threading.Event()

    def read() -> None:
        try:
            for item in items:
                with starting:
                    if not stopped.is_set():
                        ready.put((start(item),))
                room.acquire()
                if stopped.is_set():
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    # A daemon, since the iterable may block for ever.
    threading.Thread(target=read, name="skewline-reader", daemon=True).start()
    try:
        while (entry := ready.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            yield entry[0]
            room.release()
    finally:
        stopped.set()
        room.release()
        # The reader must not be inside native code when the interpreter ends.
        if starting.acquire(timeout=10):
            starting.release()
