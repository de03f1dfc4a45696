"""What a request costs the runtime, how well IO overlaps, and whether a long stream's memory grows."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
import onnx

import skewline
from measure import MODELS

WIDTH = 256
Item = TypeVar("Item")


def slowly(items: Iterable[Item], pause: float) -> Iterator[Item]:
    for item in items:
        time.sleep(pause)
        yield item


def seconds_of(stream: Iterable[object]) -> float:
    start = time.perf_counter()
    list(stream)
    return time.perf_counter() - start


def measure_overlap(name: str) -> None:
    """The reader and the writer each take as long for a request as the pipeline."""
    session = skewline.InferenceSession(MODELS / f"{name}.onnx", devices=["cpu:0", "cpu:1"], stages=2)
    picture = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    feeds = [{session.get_inputs()[0].name: picture}] * 100
    seconds_of(session.map(feeds))
    shares = []
    for _ in range(9):
        alone = seconds_of(session.map(feeds))
        pause = alone / len(feeds)
        shares.append(alone / seconds_of(slowly(session.map(slowly(feeds, pause)), pause)))
    share = f"{statistics.median(shares):.2f} ({min(shares):.2f} to {max(shares):.2f})"
    print(f"{name} with a slow reader and writer: {share} of its speed without", flush=True)


def main() -> None:
    subprocess.run(["bench_streaming"], check=True)
    for name in ("mobilenet_v2", "resnet50"):
        measure_overlap(name)
    with tempfile.TemporaryDirectory() as scratch:
        model, inputs = Path(scratch, "m.onnx"), Path(scratch, "in.npz")
        graph = f"g (float[{WIDTH}] x) => (float[{WIDTH}] y) {{ y = Neg(x) }}"
        text = f'<ir_version: 10, opset_import: ["": 21]> {graph}'
        onnx.save(onnx.parser.parse_model(text), model)
        for count in (10_000, 1_000_000):
            np.savez(inputs, x=np.broadcast_to(np.arange(WIDTH, dtype=np.float32), (count, WIDTH)))
            timed = [
                "/usr/bin/time",
                "-f",
                f"run --stream, {count:,} requests of 1 KiB: %e s, a peak of %M KiB",
            ]
            flags = ["--stream", "--input", str(inputs), "--output", f"{scratch}/out.npz"]
            subprocess.run([*timed, "skewline", "run", model, *flags], check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    main()
