"""What a request costs the runtime, and whether a stream's memory grows with its length."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx

WIDTH = 256


def main() -> None:
    subprocess.run(["bench_streaming"], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        model, inputs = Path(scratch, "m.onnx"), Path(scratch, "in.npz")
        graph = f"g (float[{WIDTH}] x) => (float[{WIDTH}] y) {{ y = Neg(x) }}"
        text = f'<ir_version: 10, opset_import: ["": 21]> {graph}'
        onnx.save(onnx.parser.parse_model(text), model)
        for count in (10_000, 1_000_000):
            np.savez(inputs, x=np.broadcast_to(np.arange(WIDTH, dtype=np.float32), (count, WIDTH)))
            timed = [
                "/usr/bin/time",
                "-f",
                f"run --stream, {count:,} requests of 1 KiB: %e s, a peak of %M KiB",
            ]
            flags = ["--stream", "--input", str(inputs), "--output", f"{scratch}/out.npz"]
            subprocess.run([*timed, "skewline", "run", model, *flags], check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    main()
