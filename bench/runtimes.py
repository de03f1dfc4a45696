"""Skewline beside ONNX Runtime and OpenVINO, in interleaved rounds. It runs in the peers' environment."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from chart import draw_chart
from measure import MODELS

Feed = dict[str, np.ndarray]
THREADS = len(os.sched_getaffinity(0))
ZOO = ["minilm", "bert", "gpt2", "vit", "resnet50", "mobilenet_v2"]
FALLING_BACK = ["families/minilm_int8", "families/minilm_qdq", "hub_piper"]


class Runtime(Protocol):
    def run(self, feed: Feed) -> Sequence[np.ndarray]: ...
    def ways_to_stream(self, feeds: list[Feed]) -> list[Callable[[], object]]: ...


class Skewline:
    def __init__(self, model: Path) -> None:
        import skewline  # noqa: PLC0415  (each runtime's memory is measured alone)

        self.session = skewline.InferenceSession(model)

    def run(self, feed: Feed) -> Sequence[np.ndarray]:
        return self.session.run(None, feed)

    def ways_to_stream(self, feeds: list[Feed]) -> list[Callable[[], object]]:
        return [lambda: list(self.session.map(feeds))]


class OnnxRuntime:
    def __init__(self, model: Path, threads: int = THREADS) -> None:
        import onnxruntime  # noqa: PLC0415

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        self.model, self.session = model, onnxruntime.InferenceSession(model, options)

    def run(self, feed: Feed) -> Sequence[np.ndarray]:
        return list(self.session.run(None, feed))

    def ways_to_stream(self, feeds: list[Feed]) -> list[Callable[[], object]]:
        narrow, pool = OnnxRuntime(self.model, 1), ThreadPoolExecutor(THREADS)
        return [lambda: list(map(self.run, feeds)), lambda: list(pool.map(narrow.run, feeds))]


class OpenVino:
    def __init__(self, model: Path) -> None:
        import openvino  # noqa: PLC0415

        self.model, self.openvino = model, openvino
        self.request = self.compile("LATENCY").create_infer_request()

    def compile(self, goal: str, **more: str) -> Any:  # noqa: ANN401
        settings = {"PERFORMANCE_HINT": goal, "INFERENCE_PRECISION_HINT": "f32", **more}
        return self.openvino.Core().compile_model(self.model, "CPU", settings)

    def run(self, feed: Feed) -> Sequence[np.ndarray]:
        return list(self.request.infer(feed, share_outputs=True).values())

    def ways_to_stream(self, feeds: list[Feed]) -> list[Callable[[], object]]:
        queue = self.openvino.AsyncInferQueue(self.compile("THROUGHPUT", NUM_STREAMS=str(THREADS)))
        return [
            lambda: list(map(self.run, feeds)),
            lambda: (list(map(queue.start_async, feeds)), queue.wait_all()),
        ]


RUNTIMES: dict[str, Callable[[Path], Runtime]] = {
    "skewline": Skewline,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
}


def draw_feed(inputs: Sequence[Any], seed: int, length: int = 128) -> Feed:
    """A batch of one. Named sizes that are not leading get `length`."""
    random = np.random.default_rng(seed)
    feed: Feed = {}
    for value in inputs:
        shape = [
            size if isinstance(size, int) else length if axis else 1 for axis, size in enumerate(value.shape)
        ]
        if value.name == "scales":  # a voice without noise, so that its length is the same in each runtime
            feed[value.name] = np.array([0, 1, 0], np.float32)
        elif "float" in value.type:
            feed[value.name] = random.standard_normal(shape, np.float32)
        elif "mask" in value.name or "type" in value.name or "lengths" in value.name:
            feed[value.name] = np.full(shape, length if "lengths" in value.name else 1)
        else:
            feed[value.name] = random.integers(5, 100, shape)
    return feed


def seconds(work: Callable[[], object]) -> float:
    time.sleep(0.15)  # the others' threads stop spinning
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(
    ours: Callable[[], object], peers: list[list[Callable[[], object]]], rounds: int
) -> tuple[float, list[list[float]]]:
    """Our median time, and each round's ratio against each peer's best way, after a round to warm up."""
    times = [(seconds(ours), [[seconds(way) for way in ways] for ways in peers]) for _ in range(rounds + 1)][
        1:
    ]
    ratios = [
        min(
            ([theirs[peer][way] / mine for mine, theirs in times] for way in range(len(ways))),
            key=statistics.median,
        )
        for peer, ways in enumerate(peers)
    ]
    return statistics.median(mine for mine, _ in times), ratios


def shown(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


class Contest:
    def __init__(self, name: str, peers: list[str], rounds: int) -> None:
        self.model, self.names, self.rounds = MODELS / f"{name}.onnx", ["skewline", *peers], rounds
        self.runtimes = [RUNTIMES[runtime](self.model) for runtime in self.names]
        self.inputs = OnnxRuntime(self.model).session.get_inputs()
        first = draw_feed(self.inputs, 0)
        ours, theirs = (runtime.run(first)[0] for runtime in self.runtimes[:2])
        self.error = float(np.abs(ours - theirs).max() / np.abs(theirs).max())
        count = max(2, round(0.15 / seconds(partial(self.runtimes[1].run, first)))) * THREADS
        self.feeds = [draw_feed(self.inputs, seed) for seed in range(count)]

    def latency(self) -> tuple[float, list[list[float]]]:
        ours, *peers = (
            partial(lambda run: list(map(run, self.feeds)), runtime.run) for runtime in self.runtimes
        )
        total, ratios = race(ours, [[peer] for peer in peers], self.rounds)
        return total / len(self.feeds), ratios

    def throughput(self) -> list[list[float]]:
        ours, *peers = (runtime.ways_to_stream(self.feeds) for runtime in self.runtimes)
        return race(ours[0], peers, self.rounds)[1]

    def first_result(self) -> list[list[float]]:
        ours, *peers = (
            partial(lambda make: make(self.model).run(self.feeds[0]), RUNTIMES[name]) for name in self.names
        )
        return race(ours, [[peer] for peer in peers], min(self.rounds, 3))[1]

    def peak_mib(self) -> list[float]:
        np.savez(feed := MODELS / "feed.npz", **self.feeds[0])  # type: ignore[arg-type]
        timed = ["/usr/bin/time", "-f", "%M", sys.executable, __file__, "--alone"]
        logs = (
            subprocess.run([*timed, name, self.model, feed], capture_output=True, check=True).stderr
            for name in self.names
        )
        return [int(log.split()[-1]) / 1024 for log in logs]

    def flops(self) -> float:
        plan = subprocess.check_output(["skewline", "plan", self.model, "--json"])
        return float(json.loads(plan)["stages"][0]["flops"])


def compare_on_zoo(names: list[str], rounds: int, chart: Path | None) -> None:
    peak = float(subprocess.check_output(["bench_peak"]))
    print(f"{THREADS} threads, whose multiply-adds peak at {peak / 1e9:.0f} GFLOP/s.")
    print("Each pair of ratios is against ONNX Runtime; OpenVINO.")
    print("| Model | Time | Of the peak | Latency | Throughput | First result | Peak MiB, ours first |")
    speeds: dict[str, list[float]] = {}
    for name in names:
        contest = Contest(name, ["onnxruntime", "openvino"], rounds)
        latency, ratios = contest.latency()
        speeds[name] = list(map(statistics.median, ratios))
        cells = ["; ".join(map(shown, row)) for row in (ratios, contest.throughput(), contest.first_result())]
        memory = "; ".join(f"{mib:.0f}" for mib in contest.peak_mib())
        share = f"{contest.flops() / latency / peak:.0%}"
        print(f"| {name} | {latency * 1e3:.1f} ms | {share} | {' | '.join(cells)} | {memory} |", flush=True)
    means = [math.prod(column) ** (1 / len(column)) for column in zip(*speeds.values(), strict=True)]
    print(
        f"Latency, as a geometric mean: {means[0]:.2f} times ONNX Runtime, and {means[1]:.2f} times OpenVINO."
    )
    if chart:
        chart.write_text(draw_chart(speeds, ["ONNX Runtime", "OpenVINO"]))


def compare_on_others(names: list[str], rounds: int) -> None:
    for name in names:
        contest = Contest(name, ["onnxruntime"], rounds)
        latency, (ratios,) = contest.latency()
        is_native = b"ONNX Runtime" not in subprocess.check_output(["skewline", "plan", contest.model])
        figures = f"{latency * 1e3:.1f} ms | {shown(ratios)} | {contest.error:.0e}"
        print(f"| {Path(name).name} | {'native' if is_native else 'falls back'} | {figures} |", flush=True)


def compare_on_sentences(rounds: int) -> None:
    """Each round has fresh sessions, so that nearly every length is a new shape."""
    model = MODELS / "minilm.onnx"
    inputs, random, ratios = OnnxRuntime(model).session.get_inputs(), np.random.default_rng(0), []
    for _ in range(rounds):
        feeds = [draw_feed(inputs, 0, int(length)) for length in random.integers(5, 257, 60)]
        ours, theirs = (
            min(map(seconds, make(model).ways_to_stream(feeds))) for make in (Skewline, OnnxRuntime)
        )
        ratios.append(theirs / ours)
    print(f"Sentences of 5 to 256 tokens through MiniLM: {shown(ratios)} times ONNX Runtime's best way.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="by default, all")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the latencies in")
    parser.add_argument("--alone", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.alone:
        name, model, feed = options.alone
        RUNTIMES[name](Path(model)).run(dict(np.load(feed)))
        return
    families = sorted(f"families/{path.stem}" for path in (MODELS / "families").glob("*.onnx"))
    chosen = [
        name
        for name in dict.fromkeys([*ZOO, *families, *FALLING_BACK])
        if Path(name).name in (options.models or [Path(name).name])
    ]
    if zoo := [name for name in chosen if name in ZOO]:
        compare_on_zoo(zoo, options.rounds, options.chart)
    compare_on_others([name for name in chosen if name not in ZOO], options.rounds)
    if not options.models or "sentences" in options.models:
        compare_on_sentences(options.rounds)


if __name__ == "__main__":
    main()
