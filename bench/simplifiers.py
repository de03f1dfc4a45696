"""Compare `skewline optimize` with onnxsim and onnxslim: time, peak memory and nodes."""

import argparse
import statistics
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measure import Usage, measure

PEERS = ("onnxsim", "onnxslim")


def count_nodes(path: Path) -> int:
    """In subgraphs and functions too, and without Constants."""
    import onnx  # noqa: PLC0415  (in a process of its own, so that this one stays small)

    model = onnx.load(path, load_external_data=False)
    pending = [node for owner in (model.graph, *model.functions) for node in owner.node]
    for node in pending:
        pending.extend(inner for attribute in node.attribute for inner in attribute.g.node)
    return sum(node.op_type != "Constant" for node in pending)


def compare(model: Path, tools: dict[str, list[str]], rounds: int) -> dict[str, tuple[Usage, int]]:
    """Each round runs every tool once. A tool that fails on the model is left out."""
    runs: dict[str, list[Usage]] = {name: [] for name in tools}
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as counter:
        for _ in range(rounds):
            for name in list(runs):
                try:
                    runs[name].append(measure(*tools[name], model, Path(scratch, f"{name}.onnx")))
                except subprocess.CalledProcessError:
                    del runs[name]
        return {
            name: (
                sorted(usages, key=lambda usage: usage.seconds)[rounds // 2],
                counter.submit(count_nodes, Path(scratch, f"{name}.onnx")).result(),
            )
            for name, usages in runs.items()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the folder of the peers' commands")
    parser.add_argument("--models", type=Path, required=True, help="a folder of ONNX files")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("names", nargs="*", help="only these models")
    arguments = parser.parse_args()
    tools = {"skewline": ["skewline", "optimize"]} | {peer: [str(arguments.peers / peer)] for peer in PEERS}
    ratios: dict[str, list[float]] = {peer: [] for peer in PEERS}
    print(f"| Model | {' | '.join(tools)} |\n|---{'|---' * len(tools)}|")
    for model in sorted(arguments.models.glob("*.onnx")):
        if arguments.names and model.stem not in arguments.names:
            continue
        results = compare(model, tools, arguments.rounds)
        cells = {
            name: f"{nodes} nodes, {u.seconds:.2f} s, {u.peak_mib:.0f} MiB"
            for name, (u, nodes) in results.items()
        }
        print(f"| {model.stem} | {' | '.join(cells.get(name, 'fails') for name in tools)} |", flush=True)
        for peer in results.keys() & ratios.keys():
            ratios[peer].append(results[peer][0].seconds / results["skewline"][0].seconds)
    for peer, values in ratios.items():
        if values:
            print(f"\n{statistics.geometric_mean(values):.1f} times as fast as {peer}, as a geometric mean")


if __name__ == "__main__":
    main()
