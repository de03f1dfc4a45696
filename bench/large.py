"""A transformer of 6 GB with its weights streamed through 1 GiB, beside the same with no budget."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import seeded_encoder
import skewline
from measure import MODELS

MODEL = MODELS / "large" / "encoder.onnx"
DATA = MODEL.with_suffix(".bin")
TOKENS = 128
REQUESTS_PER_LOAD = 4
# Sizes that occur nowhere else stand for the real ones, so that the graph is built without its weights.
SMALL = seeded_encoder.Config(layers=30, width=48, heads=16, hidden=80, vocabulary=96)
REAL = {SMALL.width: 2048, SMALL.width // SMALL.heads: 128, SMALL.hidden: 8192, SMALL.vocabulary: 32000}


def save_model() -> None:
    model, random = seeded_encoder.build(SMALL), np.random.default_rng(0)
    pool = random.standard_normal(70_000_000, np.float32) * np.float32(0.02)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    MODEL.parent.mkdir(exist_ok=True)
    head = SMALL.width // SMALL.heads
    with DATA.open("wb") as file:
        for weight in model.graph.initializer:
            small = numpy_helper.to_array(weight)
            if small.dtype == np.int64 and small.ndim == 1:
                sizes = np.array([REAL.get(size, size) for size in small])
                weight.CopyFrom(numpy_helper.from_array(sizes, weight.name))
            elif small.ndim == 0 and small == np.float32(head**0.5):
                weight.CopyFrom(numpy_helper.from_array(np.array(REAL[head] ** 0.5, np.float32), weight.name))
            elif small.dtype == np.float32 and small.ndim > 0:
                weight.dims[:] = [REAL.get(size, size) for size in small.shape]
                weight.ClearField("raw_data")
                weight.data_location = onnx.TensorProto.EXTERNAL
                weight.external_data.add(key="location", value=DATA.name)
                weight.external_data.add(key="offset", value=str(file.tell()))
                start = random.integers(1_000_000)
                (pool[start : start + np.prod(weight.dims)] + round(small.mean())).tofile(file)
    MODEL.write_bytes(model.SerializeToString())


def time_a_load(budget: str) -> None:
    """In a process of its own, so that the peak is the session's."""
    ids = np.random.default_rng(0).integers(0, REAL[SMALL.vocabulary], (REQUESTS_PER_LOAD, 1, TOKENS))
    feeds = [dict(zip(seeded_encoder.INPUTS, (row, np.ones_like(row), row % 2), strict=True)) for row in ids]
    session = skewline.InferenceSession(MODEL, max_memory=budget or None)
    list(session.map(feeds[:2]))
    start = time.perf_counter()
    last = list(session.map(feeds))[-1][0]
    seconds = time.perf_counter() - start
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    print(json.dumps([seconds, peak, last[0, -1, :8].tolist()]))


def cached_share() -> float:
    words = "fincore", "--bytes", "--noheadings", "--output", "RES", str(DATA)
    return int(subprocess.run(words, check=True, capture_output=True).stdout) / os.path.getsize(DATA)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--budget", help="time one load under this budget, or with an empty one under none")
    arguments = parser.parse_args()
    if arguments.budget is not None:
        return time_a_load(arguments.budget)
    if not MODEL.exists():
        save_model()
    ratios = []
    for _ in range(arguments.rounds):
        (free, free_peak, want), (bound, peak, got) = (
            json.loads(
                subprocess.run(
                    [sys.executable, __file__, "--budget", budget], check=True, stdout=subprocess.PIPE
                ).stdout
            )
            for budget in ("", "1GiB")
        )
        np.testing.assert_allclose(got, want, atol=1e-3, equal_nan=False)
        ratios.append(free / bound)
        print(
            f"{free:.1f} s in {free_peak:.0f} MiB; {bound:.1f} s in {peak:.0f} MiB;",
            f"{cached_share():.0%} of the file is in the page cache",
            flush=True,
        )
    print(
        f"{DATA.stat().st_size / 1e9:.1f} GB, {TOKENS * REQUESTS_PER_LOAD} tokens for each load:",
        f"{statistics.median(ratios):.2f} of the speed with no budget",
    )
    return None


if __name__ == "__main__":
    main()
