"""Skewline beside ONNX Runtime and OpenVINO, in interleaved rounds. It runs in the peers' environment."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from chart import draw_chart
from measure import MODELS

Feed = dict[str, np.ndarray]
THREADS = len(os.sched_getaffinity(0))
ZOO = ["minilm", "bert", "gpt2", "vit", "resnet50", "mobilenet_v2"]
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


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
        if "float" in value.type:
            feed[value.name] = random.standard_normal(shape, np.float32)
        elif "mask" in value.name or "type" in value.name:
            feed[value.name] = np.full(shape, 1)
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
    """A model that comes with a request is run on that, and any other on drawn ones."""

    def __init__(self, name: str, peers: list[str], rounds: int) -> None:
        self.model, self.rounds = MODELS / f"{name}.onnx", rounds
        reference, request = OnnxRuntime(self.model), self.model.with_suffix(".npz")
        given = dict(np.load(request)) if request.exists() else None
        first = given or draw_feed(reference.session.get_inputs(), 0)
        self.names, self.runtimes = ["skewline"], [RUNTIMES["skewline"](self.model)]
        for peer in peers:
            with suppress(RuntimeError):  # OpenVINO cannot run every model.
                runtime = RUNTIMES[peer](self.model)
                runtime.run(first)
                self.names.append(peer)
                self.runtimes.append(runtime)
        ours, theirs = self.runtimes[0].run(first)[0], reference.run(first)[0]
        is_alike = ours.shape == theirs.shape
        self.error = float(np.abs(ours - theirs).max() / np.abs(theirs).max()) if is_alike else math.nan
        once = seconds(partial(reference.run, first))
        count = max(1, round(0.15 / once)) * THREADS
        self.feeds = [given or draw_feed(reference.session.get_inputs(), seed) for seed in range(count)]

    def where(self) -> str:
        plan = subprocess.check_output(["skewline", "plan", self.model])
        return "falls back" if b"ONNX Runtime" in plan else "native"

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
        np.savez(feed := MODELS / "feed.npz", **self.feeds[0])
        timed = ["/usr/bin/time", "-f", "%M", sys.executable, __file__, "--alone"]
        logs = (
            subprocess.run([*timed, name, self.model, feed], capture_output=True, check=True).stderr
            for name in self.names
        )
        return [int(log.split()[-1]) / 1024 for log in logs]

    def flops(self) -> float:
        plan = subprocess.check_output(["skewline", "plan", self.model, "--json"])
        return float(json.loads(plan)["stages"][0]["flops"])


def compare_on_zoo(names: list[str], rounds: int) -> dict[str, list[float]]:
    peak = float(subprocess.check_output(["bench_peak"]))
    print(f"{THREADS} threads, whose multiply-adds peak at {peak / 1e9:.0f} GFLOP/s.")
    print("Each pair of ratios is against ONNX Runtime; OpenVINO.")
    print("| Model | Time | Of the peak | Latency | Throughput | First result | Peak MiB, ours first |")
    speeds: dict[str, list[float]] = {}
    for name in names:
        contest = Contest(name, list(PEERS), rounds)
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
    return speeds


def compare_on_published(names: list[str], rounds: int) -> dict[str, list[float]]:
    print("| Model | Runs | Time | Latency | Peak MiB, ours first |")
    speeds: dict[str, list[float]] = {}
    for name in names:
        contest = Contest(f"published/{name}", list(PEERS), rounds)
        latency, ratios = contest.latency()
        speeds[name] = list(map(statistics.median, ratios))
        memory = "; ".join(f"{mib:.0f}" for mib in contest.peak_mib())
        figures = f"{latency * 1e3:.2f} ms | {'; '.join(map(shown, ratios))} | {memory}"
        print(f"| {name} | {contest.where()} | {figures} |", flush=True)
    return speeds


def compare_on_others(names: list[str], rounds: int) -> None:
    for name in names:
        contest = Contest(name, ["onnxruntime"], rounds)
        latency, (ratios,) = contest.latency()
        figures = f"{latency * 1e3:.1f} ms | {shown(ratios)} | {contest.error:.0e}"
        print(f"| {Path(name).name} | {contest.where()} | {figures} |", flush=True)


def compare_on_new_data(name: str, rounds: int) -> None:
    """No request comes twice, so the sizes that depend on data keep changing."""
    contest = Contest(f"data_dependent/{name}", list(PEERS), rounds)
    inputs, count = OnnxRuntime(contest.model).session.get_inputs(), len(contest.feeds)
    feeds = [draw_feed(inputs, 1000 + seed) for seed in range(count * (rounds + 1))]

    def run_next(runtime: Runtime, unseen: Iterator[Feed]) -> None:
        for feed in islice(unseen, count):
            runtime.run(feed)

    ours, *peers = (partial(run_next, runtime, iter(feeds)) for runtime in contest.runtimes)
    total, ratios = race(ours, [[peer] for peer in peers], rounds)
    figures = f"{total / count * 1e3:.1f} ms | {'; '.join(map(shown, ratios))} | {contest.error:.0e}"
    print(f"| {name} | {contest.where()} | {figures} |", flush=True)


def on_new_shapes(model: Path, draw: Callable[[], list[Feed]], rounds: int) -> str:
    """Each round has fresh sessions, so that nearly every request has a new shape."""
    ratios = []
    for _ in range(rounds):
        feeds = draw()
        ours, theirs = (
            min(map(seconds, make(model).ways_to_stream(feeds))) for make in (Skewline, OnnxRuntime)
        )
        ratios.append(theirs / ours)
    return f"{shown(ratios)} times ONNX Runtime's best way"


def compare_on_new_shapes(rounds: int) -> None:
    random, minilm = np.random.default_rng(0), MODELS / "minilm.onnx"
    inputs = OnnxRuntime(minilm).session.get_inputs()

    def sentences() -> list[Feed]:
        return [draw_feed(inputs, 0, int(length)) for length in random.integers(5, 257, 60)]

    def pictures() -> list[Feed]:
        sizes = 32 * random.integers(5, 25, (16, 2))
        return [{"x": random.standard_normal((1, 3, *size), np.float32)} for size in sizes]

    print(f"Sentences of 5 to 256 tokens through MiniLM: {on_new_shapes(minilm, sentences, rounds)}.")
    detector = MODELS / "published" / "ocr_detector.onnx"
    print(f"Pictures of 160 to 768 pixels through the detector: {on_new_shapes(detector, pictures, rounds)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="by default, all; `shapes` is a stream of ever new shapes")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the latencies in")
    parser.add_argument("--alone", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.alone:
        name, model, feed = options.alone
        RUNTIMES[name](Path(model)).run(dict(np.load(feed)))
        return

    def chosen(names: Iterable[str]) -> list[str]:
        return [name for name in names if not options.models or name in options.models]

    def models_in(folder: str) -> list[str]:
        return chosen(sorted(path.stem for path in (MODELS / folder).glob("*.onnx")))

    speeds = compare_on_published(models_in("published"), options.rounds)
    if zoo := chosen(ZOO):
        speeds |= compare_on_zoo(zoo, options.rounds)
    if options.chart:
        options.chart.write_text(draw_chart(speeds, list(PEERS.values())))
    compare_on_others([f"families/{name}" for name in models_in("families")], options.rounds)
    for name in models_in("data_dependent"):
        compare_on_new_data(name, options.rounds)
    if chosen(["shapes"]):
        compare_on_new_shapes(options.rounds)


if __name__ == "__main__":
    main()
