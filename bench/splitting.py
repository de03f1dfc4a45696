"""`skewline split` beside onnx.utils.extract_model, and on very long graphs and very large weights."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import MODELS, measure
from scaling import ROUNDS, save_large_model, save_long_graph

EXTRACT = """
import json, sys, onnx.utils
for part in json.load(open(sys.argv[2]))["parts"]:
    onnx.utils.extract_model(sys.argv[1], sys.argv[3] + "/" + part["file"], part["inputs"], part["outputs"])
"""


def halve(model: Path, scratch: Path) -> None:
    """The peer is told the tensors to cut at, which `split` has to find."""
    plan = scratch / "plan.json"
    plan.write_bytes(subprocess.check_output(["skewline", "split", model, "--stages", "2", "--json"]))
    cuts = json.loads(plan.read_text())["parts"][0]["outputs"]
    for name, flags in (("--stages 2", ["--stages", "2"]), ("--cut", ["--cut", cuts[-1]])):
        rounds = [
            (
                measure("skewline", "split", model, tempfile.mkdtemp(dir=scratch), *flags).seconds,
                measure(sys.executable, "-c", EXTRACT, model, plan, tempfile.mkdtemp(dir=scratch)).seconds,
            )
            for _ in range(ROUNDS)
        ]
        ours, ratio = statistics.median(r[0] for r in rounds), statistics.median(r[1] / r[0] for r in rounds)
        print(f"{model.stem} halved by {name}: {ours:.2f} s, {ratio:.1f} times as fast as extract_model")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        halve(MODELS / "gpt2.onnx", Path(scratch))
    with tempfile.TemporaryDirectory() as scratch:
        short, long, large = (Path(scratch, f"{name}.onnx") for name in ("short", "long", "large"))
        save_long_graph(50_000, short)
        save_long_graph(500_000, long)
        rounds = [
            [measure("skewline", "split", model, scratch, "--stages", "8").seconds for model in (short, long)]
            for _ in range(ROUNDS)
        ]
        few, many = map(statistics.median, zip(*rounds, strict=True))
        print(f"8 stages of 50,000 nodes: {few:.2f} s; of 500,000: {many / few:.1f} times as long")

        size = save_large_model(large)
        limited = 'ulimit -d 1048576 && exec skewline split "$0" "$1" --max-weights 2GB'
        usage = measure("sh", "-c", limited, large, scratch)
        print(f"{size / 1e9:.1f} GB into parts of 2 GB, under ulimit -d of 1 GiB: {usage.seconds:.0f} s")


if __name__ == "__main__":
    main()
