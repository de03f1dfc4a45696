"""Loops and sizes that depend on data, beside ONNX Runtime: microseconds for a trip or a request.

python bench/control_flow.py
"""

import statistics
import time

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

import skewline

ROUNDS, TRIPS, THREADS = 5, 2000, 2
RANDOM = np.random.default_rng(0)

LOOP = """g (float[T, 16] x, int64 n, float[1, 16] h) => (float[1, 16] y)
    <int64[1] zero = {0}, int64[1] one = {1}> {
    y = Loop(n, "", h) <body = b (int64 i, bool on, float[1, 16] s) => (bool more, float[1, 16] next) {
        more = Identity(on)  ROW  p = MatMul(s, w)  q = Add(p, row)  next = Tanh(q) }> }"""
FILTER = """g (float[N, 16] x, bool[N] wanted) => (int64[M, 1] y) {
    found = NonZero(wanted)  at = Transpose(found)  rows = GatherND(x, at)
    p = MatMul(rows, w)  r = Relu(p)  q = MatMul(r, w)  s = Softmax(q)  y = ArgMax<axis = 1>(s) }"""

Feeds = list[dict[str, np.ndarray]]


def floats(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def seconds(session: skewline.InferenceSession | ort.InferenceSession, feeds: Feeds) -> float:
    time.sleep(0.05)  # The other side's threads stop spinning.
    start = time.perf_counter()
    for feed in feeds:
        session.run(None, feed)
    return time.perf_counter() - start


def race(name: str, graph: str, warming: Feeds, feeds: Feeds, units: int) -> None:
    """Each round has new sessions, which have seen only the `warming` requests."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    model.graph.initializer.append(numpy_helper.from_array(floats(16, 16), "w"))
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    rounds = []
    for _ in range(ROUNDS):
        sessions = (
            skewline.InferenceSession(model, backend="native", threads=THREADS),
            ort.InferenceSession(model.SerializeToString(), options),
        )
        for session in sessions:
            seconds(session, warming)
        rounds.append([seconds(session, feeds) for session in sessions])
    own = statistics.median(ours for ours, _ in rounds) / units
    lead = statistics.median(theirs / ours for ours, theirs in rounds)
    print(f"{name:44} {own * 1e6:6.1f} µs  {lead:.2f}x")


def main() -> None:
    loop = [{"x": floats(TRIPS, 16), "n": np.array(TRIPS), "h": floats(1, 16)}]
    sliced = "start = Unsqueeze(i, zero)  end = Add(start, one)  row = Slice(x, start, end)"
    race("a trip that gathers at its counter", LOOP.replace("ROW", "row = Gather(x, i)"), loop, loop, TRIPS)
    race("a trip that slices at its counter", LOOP.replace("ROW", sliced), loop, loop, TRIPS)
    counts = [{"x": floats(400, 16), "wanted": np.arange(400) < count} for count in range(1, 400)]
    race("a request with a count that was seen before", FILTER, counts, counts, len(counts))
    race("a request with a new count", FILTER, counts[:1], counts[1:], len(counts) - 1)


if __name__ == "__main__":
    main()
