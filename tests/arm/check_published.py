"""Run MiniLM through a `skewline` program, beside ONNX Runtime: `check_published.py PROGRAM`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import published
from helpers import assert_same, oracle


def main(program, folder):
    model, request, results = folder / "model.onnx", folder / "in.npz", folder / "out.npz"
    feed = published.typical_request("sentences")
    published.fetch("sentences", model)
    np.savez(request, **feed)
    words = ["run", model, "--backend", "native", "--input", request, "--output", results]
    subprocess.run([program, *words], check=True, stdout=subprocess.DEVNULL)
    (got,), (want,) = np.load(results).values(), oracle(model).run(None, feed)
    print(f"MiniLM differs by {np.abs(got - want).max():.1e}, in results of up to {np.abs(want).max():.1f}")
    assert_same([got], [want])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
