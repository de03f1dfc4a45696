"""A model's latency in ONNX Runtime with our provider in it, beside our own session and ONNX Runtime alone.

Each model has a request beside it, in a .npz file of the same name.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

# Ours comes first, so that the process gets a C++ library that is new enough for both.
import skewline.plugin

# isort: split
import onnxruntime


def in_onnx_runtime(model: Path, threads: int, with_plugin: bool) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads would otherwise spin through the others' turns.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if with_plugin:
        devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == skewline.plugin.get_ep_name()]
        options.add_provider_for_devices(devices, {"threads": str(threads)})
    return onnxruntime.InferenceSession(model, options, enable_fallback=0)


def race(model: Path, threads: int, rounds: int) -> None:
    feed = dict(np.load(model.with_suffix(".npz")))
    sessions = {
        "own": skewline.InferenceSession(model, threads=threads),
        "plugin": in_onnx_runtime(model, threads, with_plugin=True),
        "alone": in_onnx_runtime(model, threads, with_plugin=False),
    }
    results = {name: session.run(None, feed)[0] for name, session in sessions.items()}
    seconds: dict[str, list[float]] = {name: [] for name in sessions}
    for _ in range(rounds):
        for name, session in sessions.items():
            time.sleep(0.002)
            start = time.perf_counter()
            session.run(None, feed)
            seconds[name].append(time.perf_counter() - start)
    own, alone = (statistics.median(np.divide(seconds[name], seconds["plugin"])) for name in ("own", "alone"))
    gap = np.abs(results["plugin"] - results["own"]).max() / np.abs(results["own"]).max()
    print(
        f"{model.stem:16} {statistics.median(seconds['plugin']) * 1e3:8.2f} ms, "
        f"{own:.2f} of our session's speed, {alone:.2f} of ONNX Runtime's; {gap:.0e} from our results"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=30)
    arguments = parser.parse_args()
    onnxruntime.register_execution_provider_library("skewline", skewline.plugin.get_library_path())
    for path in arguments.models:
        race(path, arguments.threads, arguments.rounds)
