"""Run a split model with its NPU parts in a vendor's runtime, for which OpenVINO on one core stands in."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import skewline

Arrays = dict[str, Any]


def open_part(path: str) -> Callable[[Arrays], Arrays]:
    import openvino  # noqa: PLC0415  (this function is all that knows the vendor)

    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()

    def run(inputs: Arrays) -> Arrays:
        results = request.infer(inputs, share_outputs=True)
        return {name: array for port, array in results.items() for name in port.get_names()}

    return run


def milliseconds_each(results: Iterable[object]) -> float:
    start = time.perf_counter()
    count = sum(1 for _ in results)
    return 1000 * (time.perf_counter() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the whole model")
    parser.add_argument("parts", type=Path, help="the .conn.json file of its split")
    parser.add_argument("request", type=Path, help="a .npz file of its inputs")
    parser.add_argument("--requests", type=int, default=16, help="in each timed round")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    feed = dict(np.load(options.request))

    with skewline.InferenceSession(options.parts, runners={"npu": open_part}, threads=1) as session:
        print(session.describe())
        wanted = skewline.InferenceSession(options.model, threads=1).run(None, feed)
        for output, got, want in zip(session.get_outputs(), session.run(None, feed), wanted, strict=True):
            error = np.linalg.norm(got - want) / np.linalg.norm(want)
            print(f"'{output.name}' is within {error:.0e} of the whole model's.")

        feeds = [feed] * options.requests
        rounds = [
            (
                milliseconds_each(session.run(None, each) for each in feeds),
                milliseconds_each(session.map(feeds)),
            )
            for _ in range(options.rounds)
        ]
    in_turn, streamed = map(statistics.median, zip(*rounds, strict=True))
    print(f"One part after another, a request takes {in_turn:.1f} ms; streamed, {streamed:.1f} ms.")
    gains = sorted(slow / fast for slow, fast in rounds)
    print(f"The stream is {statistics.median(gains):.2f} times as fast ({gains[0]:.2f} to {gains[-1]:.2f}).")


if __name__ == "__main__":
    main()
