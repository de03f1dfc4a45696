"""Building small models, and the oracles that they are checked against."""

import subprocess

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper


def parse(graph, opset=21, imports="", **weights):
    """A model from ONNX's text syntax. Keywords become initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{imports}]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    return model


def model_of(body, feed, outputs="y", opset=21, dynamic=False, **weights):
    """A model whose inputs are those of `feed`, with unnamed sizes if `dynamic`, and whose outputs are inferred."""
    model = parse(f"g () => () {{ {body} }}", opset, **weights)
    for name, array in feed.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(
            helper.make_tensor_value_info(name, kind, [None] * array.ndim if dynamic else array.shape)
        )
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    return model


class Draw:
    """Seeded, signed values that all differ."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)

    def __call__(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)


def oracle(model):
    """ONNX Runtime with its optimizations off."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def assert_same(got, want, tolerance=2e-5):
    """Types and shapes are equal; floats are within `tolerance` of the largest finite value."""
    assert len(got) == len(want)
    for ours, theirs in zip(got, want, strict=True):
        if isinstance(theirs, list):
            assert_same(ours, theirs, tolerance)
        elif isinstance(theirs, dict):
            assert ours == theirs
        elif theirs.dtype.kind == "f":
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-6)
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def command(*words, status=0):
    done = subprocess.run(
        ["skewline", *map(str, words)], capture_output=True, text=True, check=False, timeout=120
    )
    assert done.returncode == status, done.stderr
    return done


def kernel_labels(model, feed, folder):
    """What a request runs, with the sizes of its weights."""
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    np.savez(folder / "m.npz", **feed)
    report = command(
        "bench", folder / "m.onnx", "--input", folder / "m.npz", "--kernels", "--seconds", 0
    ).stdout
    rows = [line.split(" -> ")[0].split() for line in report.splitlines() if " -> " in line]
    return [row[-1] for row in rows for _ in range(int(row[1]))]


def kernels_of(model, feed, folder):
    """The same, up to the first sizes."""
    return sorted(label.split("[")[0] for label in kernel_labels(model, feed, folder))
