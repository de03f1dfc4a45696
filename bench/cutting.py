"""How even three stages are, when cut by estimates and by times: `cutting.py MODEL.onnx...`.

Each model needs a typical request beside it, as MODEL.npz.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import skewline

ROUNDS = 7
Stage = tuple[skewline.InferenceSession, dict[str, Any]]


def cut(model: Path, feed: dict[str, Any], folder: Path, estimate: bool) -> tuple[list[Stage], float]:
    """Each stage with its inputs, and the seconds that `split` took."""
    start = time.perf_counter()
    report = skewline.split(model, folder, stages=3, sample=feed, estimate=estimate)
    seconds = time.perf_counter() - start
    values, stages = dict(feed), []
    for part in report["parts"]:
        session = skewline.InferenceSession(folder / part["file"], threads=1)
        inputs = {name: values[name] for name in part["inputs"]}
        values.update(zip(part["outputs"], session.run(part["outputs"], inputs), strict=True))
        stages.append((session, inputs))
    return stages, seconds


def unevenness(stages: list[Stage]) -> float:
    """The slowest stage over the mean, in one round."""
    seconds = []
    for session, inputs in stages:
        start = time.perf_counter()
        session.run(None, inputs)
        seconds.append(time.perf_counter() - start)
    return max(seconds) / statistics.mean(seconds)


def main(models: list[Path]) -> None:
    print("| Model | By estimates | By times | Seconds to split, each way |\n|---|---|---|---|")
    for model in models:
        feed = dict(np.load(model.with_suffix(".npz")))
        with tempfile.TemporaryDirectory() as scratch:
            estimated, quick = cut(model, feed, Path(scratch, "estimated"), estimate=True)
            timed, slow = cut(model, feed, Path(scratch, "timed"), estimate=False)
            rounds = [(unevenness(estimated), unevenness(timed)) for _ in range(ROUNDS)]
        before, after = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {model.stem} | {before:.2f} | {after:.2f} | {quick:.1f}, {slow:.1f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.exit(__doc__)
    main([Path(word) for word in sys.argv[1:]])
