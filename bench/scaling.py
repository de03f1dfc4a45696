"""How Skewline copes with very long graphs, very wide ones, and very large weights."""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from measure import measure
from wide_graphs import WIDE_GRAPHS

WIDTH = 8192
LAYERS = 23
ROUNDS = 3
NARROW, WIDE = 1_000, 10_000
MOST_GROWTH = 15


def save(nodes: list[onnx.NodeProto], weights: list[TensorProto], width: int, path: Path) -> None:
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", width])]
        for name in ("x0", nodes[-1].output[0])
    ]
    graph = helper.make_graph(nodes, "scaling", ends[0], ends[1], weights)
    path.write_bytes(
        helper.make_model(
            graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]
        ).SerializeToString()
    )


def save_long_graph(count: int, path: Path) -> None:
    """Blocks of ten nodes, which give work to the shape, view, transpose and duplicate rules."""
    nodes = []
    for block in range(count // 10):
        for kind, inputs, output in [
            ("Shape", "x", "s"), ("Reshape", "x flat", "f"), ("Reshape", "f s", "r"),
            ("Transpose", "r", "t"), ("Mul", "t k", "m"), ("Transpose", "m", "u"),
            ("Tanh", "u", "a"), ("Tanh", "u", "b"), ("Add", "a b", "c"), ("Add", "c x", "x"),
        ]:  # fmt: skip
            names = [name if name in ("flat", "k") else f"{name}{block}" for name in inputs.split()]
            nodes.append(helper.make_node(kind, names, [f"{output}{block + (output == 'x')}"]))
    save(
        nodes,
        [
            numpy_helper.from_array(np.array([-1]), "flat"),
            numpy_helper.from_array(np.array(0.3, np.float32), "k"),
        ],
        8,
        path,
    )


def save_large_model(path: Path) -> int:
    """Every weight changes, since the scale after each layer is folded into it. Returns the weights' size."""
    random, nodes, weights = np.random.default_rng(0), [], []
    matrix = random.standard_normal((WIDTH, WIDTH), np.float32)
    with path.with_suffix(".bin").open("wb") as file:
        for layer in range(LAYERS):
            weight = TensorProto(
                name=f"w{layer}",
                data_type=TensorProto.FLOAT,
                dims=matrix.shape,
                data_location=TensorProto.EXTERNAL,
            )
            weight.external_data.add(key="location", value=path.with_suffix(".bin").name)
            weight.external_data.add(key="offset", value=str(file.tell()))
            matrix[0] += 1
            matrix.tofile(file)
            weights += [
                weight,
                numpy_helper.from_array(random.standard_normal(WIDTH, np.float32), f"k{layer}"),
            ]
            nodes.append(helper.make_node("Gemm", [f"x{layer}", f"w{layer}"], [f"p{layer}"]))
            nodes.append(helper.make_node("Mul", [f"p{layer}", f"k{layer}"], [f"x{layer + 1}"]))
    save(nodes, weights, WIDTH, path)
    return LAYERS * matrix.nbytes


def cpu_seconds(model: onnx.ModelProto, commands: list[str], folder: Path) -> list[float]:
    """The least that each command takes in some rounds. Other work on the machine hardly changes it."""
    onnx.save(model, folder / "in.onnx")
    shapes = {
        x.name: [size.dim_value or 2 for size in x.type.tensor_type.shape.dim] for x in model.graph.input
    }
    np.savez(folder / "feed.npz", allow_pickle=False, **{x: np.ones(shapes[x], np.float32) for x in shapes})
    places = {"IN": folder / "in.onnx", "FEED": folder / "feed.npz", "LAST": model.graph.output[-1].name}
    places |= {name: folder / name for name in ("OUT.onnx", "OUT.npz")}
    lines = [[places.get(word, word) for word in command.split()] for command in commands]
    return [min(measure("skewline", *line).cpu_seconds for _ in range(ROUNDS)) for line in lines]


def wide_graphs_scale(folder: Path) -> bool:
    growths = []
    for build, commands in WIDE_GRAPHS.items():
        narrow, wide = (cpu_seconds(build(count), commands, folder) for count in (NARROW, WIDE))
        for command, few, many in zip(commands, narrow, wide, strict=True):
            growths.append(many / few)
            label = f"{command.split()[0]} on {build.__name__.replace('_', ' ')}"
            print(f"{label}: {few:.2f} s of CPU for {NARROW:,}, and {many / few:.1f} times that for {WIDE:,}")
    return max(growths) <= MOST_GROWTH


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        is_linear = wide_graphs_scale(Path(scratch))
        short, long, large, out = (
            Path(scratch, f"{name}.onnx") for name in ("short", "long", "large", "out")
        )
        save_long_graph(50_000, short)
        save_long_graph(500_000, long)
        rounds = [
            [measure("skewline", "optimize", model, out).seconds for model in (short, long)]
            for _ in range(ROUNDS)
        ]
        few, many = map(statistics.median, zip(*rounds, strict=True))
        print(f"50,000 nodes: {few:.2f} s; 500,000 nodes: {many:.2f} s, {many / few:.1f} times as long")

        size = save_large_model(large)
        usage = measure("sh", "-c", 'ulimit -d 1048576 && exec skewline optimize "$0" "$1"', large, out)
        print(f"{size / 1e9:.1f} GB of weights, all changed, under ulimit -d of 1 GiB: {usage.seconds:.0f} s")
    if not is_linear:
        sys.exit(f"a graph ten times as wide took over {MOST_GROWTH} times as long")


if __name__ == "__main__":
    main()
