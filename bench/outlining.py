"""How the repeat finder scales, and what a session gains from repeated layers."""

import subprocess
import tempfile
from pathlib import Path

import onnx

from seeded_encoder import Config, build


def main() -> None:
    subprocess.run(["bench_repeats"], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "deep.onnx")
        onnx.save(build(Config(layers=96, width=128, heads=4, hidden=512, vocabulary=1000)), model)
        print("A transformer of 96 layers and width 128, on one thread:", flush=True)
        subprocess.run(["bench_shared_plans", model], check=True)


if __name__ == "__main__":
    main()
