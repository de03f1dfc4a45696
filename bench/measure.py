"""Running a command and taking its measure."""

import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

# Where `./dev bench` has exported them.
MODELS = Path(__file__).parents[1] / "build" / "models"


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_mib: float
    cpu_seconds: float


def measure(*words: str | Path) -> Usage:
    """Raises if the command fails. The peak counts mapped pages, and is at least this process's."""
    start = time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, words)
    return Usage(time.perf_counter() - start, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)
