"""Two MPI ranks beside two stages in one process, and beside what `plan` forecasts for them."""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

from measure import MODELS

ROUNDS = 3
# Between ranks on one machine, the link is a copy in memory.
LINK = "2GB/s"


def report(*words: str | Path) -> dict:  # type: ignore[type-arg]
    return dict(json.loads(subprocess.run([*words, "--json"], check=True, capture_output=True).stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["minilm", "bert", "resnet50"])
    print(
        "| Model | Two ranks, requests a second | Over two stages | Forecast over that |\n|---|---|---|---|"
    )
    for name in parser.parse_args().models:
        model, rounds = MODELS / f"{name}.onnx", []
        for _ in range(ROUNDS):
            bench = "skewline", "bench", model, "--seconds", "3"
            stages = report(*bench, "--devices", "cpu:0,cpu:1")["requests_per_second"]
            ranks = report("mpiexec", "-n", "2", *bench, "--devices", "mpi")["requests_per_second"]
            forecast = report("skewline", "plan", model, "--ranks", "2", "--link", LINK)["forecasts"][0]
            rounds.append((ranks, ranks / stages, forecast["requests_per_second"] / ranks))
        rate, *ratios = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {rate:.1f} | {ratios[0]:.2f} | {ratios[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
