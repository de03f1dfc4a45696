"""The time to a compiled model's first result, and the memory of four processes that share one.

`starting.py [MODEL.onnx...]`. Files are in the system's cache, and every runtime has two threads.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import skewline  # isort: skip  # Its C++ library is newer than the peers', so it must be loaded first.

import numpy as np
import onnxruntime as ort

from measure import MODELS

ROUNDS = 3
PROCESSES = 4


def request_for(session: skewline.InferenceSession) -> dict[str, Any]:
    """A batch of one, with 128 for any other open size."""
    feed = {}
    for port in session.get_inputs():
        shape = [
            size if isinstance(size, int) else 128 if axis else 1 for axis, size in enumerate(port.shape)
        ]
        feed[port.name] = np.ones(shape, np.int64 if "int64" in port.type else np.float32)
    return feed


def first_results(openers: list[Callable[[], Any]], feed: dict[str, Any]) -> list[float]:
    """The median seconds of each, from rounds in which they take turns."""
    seconds: list[list[float]] = [[] for _ in openers]
    for _ in range(ROUNDS):
        for times, open_session in zip(seconds, openers, strict=True):
            start = time.perf_counter()
            session = open_session()
            session.run(None, feed)
            times.append(time.perf_counter() - start)
            del session
    return [statistics.median(times) for times in seconds]


def proportional_mib(process: int | str) -> float:
    return int(Path(f"/proc/{process}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024


def hold(path: str) -> None:
    """Runs a request, says how much memory the interpreter had before, and waits to be dismissed."""
    before = proportional_mib("self")
    session = skewline.InferenceSession(path, threads=1)
    session.run(None, request_for(session))
    print(before, flush=True)
    sys.stdin.read()


def growing_memory(path: Path) -> list[float]:
    """What the sessions take together, after each process that joins."""
    totals = []
    with ExitStack() as stack:
        interpreters = {}
        for _ in range(PROCESSES):
            words = [sys.executable, __file__, "--hold", str(path)]
            process = stack.enter_context(
                subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            assert process.stdout
            interpreters[process.pid] = float(process.stdout.readline())
            totals.append(sum(proportional_mib(pid) - before for pid, before in interpreters.items()))
    return totals


def report(source: Path, compiled: Path) -> None:
    skewline.compile(source, compiled)
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 4
    mapped, plain, peer = first_results(
        [
            lambda: skewline.InferenceSession(compiled, threads=2),
            lambda: skewline.InferenceSession(source, threads=2),
            lambda: ort.InferenceSession(source, options),
        ],
        request_for(skewline.InferenceSession(compiled)),
    )
    memory = growing_memory(compiled)
    growth = compiled.stat().st_size / source.stat().st_size
    times = " | ".join(f"{1000 * seconds:.0f}" for seconds in (mapped, plain, peer))
    print(f"| {source.stem} | {growth:.1f} | {times} | {memory[0]:.0f} | {memory[-1]:.0f} |", flush=True)


def main(paths: list[Path]) -> None:
    print("| Model | Size over ONNX | Compiled, ms | From ONNX | ONNX Runtime | One process, MiB | Four |")
    print("|---|---|---|---|---|---|---|")
    for source in paths:
        with tempfile.TemporaryDirectory() as scratch:
            report(source, Path(scratch) / "model.skw")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--hold"]:
        hold(sys.argv[2])
    else:
        main(
            [Path(word) for word in sys.argv[1:]]
            or [MODELS / f"{name}.onnx" for name in ("minilm", "bert", "resnet50")]
        )
