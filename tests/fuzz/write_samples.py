"""Small files of each kind for the fuzzer to start from: `write_samples.py FOLDER`."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx

import skewline

ROOT = Path(__file__).parents[2]
LARGEST_MODEL = 3000


def write_checkpoints(folder):
    graph = "g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, -3, 4}> { y = MatMul(x, w) }"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    for optimizer in ("sgd", "adamw"):
        trainer = skewline.Trainer(model, optimizer=optimizer)
        trainer.step({"x": np.float32([[1, -2]]), "target": np.array([1])})
        trainer.save_checkpoint(folder / f"{optimizer}.npz")


def write_compiled(folder):
    graph = """g (float[n, 2] x, bool c) => (float[?, 2] y) <float[2, 2] w = {1, 2, -3, 4}> {
        p = MatMul(x, w)  r = Relu(p)  j = Concat<axis = 0>(r, x)
        y = If(c) <then_branch = a () => (u) { u = Neg(j) }, else_branch = b () => (v) { v = Sin(j) }> }"""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    for backend in ("native", "ort"):
        skewline.compile(model, folder / f"{backend}.skw", backend=backend)


def main(folder):
    for kind in ("onnx", "compile", "compiled", "npy", "checkpoint", "part", "profile", "conn"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    native = set(skewline._native.native_operators()) | {"Constant"}
    for path in (Path(onnx.__file__).parent / "backend" / "test" / "data").glob("*/*/model.onnx"):
        if path.stat().st_size <= LARGEST_MODEL:
            shutil.copy(path, folder / "onnx" / f"{path.parent.name}.onnx")
            if {node.op_type for node in onnx.load(path).graph.node} <= native:
                shutil.copy(path, folder / "compile" / f"{path.parent.name}.onnx")

    arrays = [
        np.arange(6.0).reshape(2, 3).T,
        np.array([[1, 2]], ">i2"),
        np.array(["ab", "c"]),
        np.array([b"x"]),
        np.array(True),
    ]
    for index, array in enumerate(arrays):
        np.save(folder / "npy" / f"{index}.npy", array)
    with (folder / "npy" / "zipped.npy").open("wb") as file:
        np.savez_compressed(file, *arrays)
    write_checkpoints(folder / "checkpoint")
    write_compiled(folder / "compiled")
    rules = "[partition]\nbackends=a,b\ndefault=a\ncomply=opcode\n; note\n[OPCODE]\n_=b\nSIN=a\n[OPNAME]\nx\\;*=b\n"
    (folder / "part" / "rules.part").write_text(rules)
    shutil.copytree(ROOT / "examples" / "profiles", folder / "profile", dirs_exist_ok=True)
    graph = "g (float[n] x) => (float[n] y, float[n] a) { a = Neg(x)  b = Sin(a)  y = Add(b, x) }"
    skewline.split(
        onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}'),
        folder / "conn",
        stages=3,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
