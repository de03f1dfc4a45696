"""A sentiment model's agreement with its float form, after our quantizer and after ONNX Runtime's.

`quantizing.py FOLDER` reads what export_sentiment.py wrote. Every file runs in ONNX Runtime.
"""

import json
import sys
import tempfile
from pathlib import Path

import skewline  # isort: skip  # Its C++ library is newer than the peers', so it must be loaded first.

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from onnxruntime import quantization

Feeds = list[dict[str, NDArray[np.int64]]]


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Feeds) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> dict[str, NDArray[np.int64]] | None:
        return next(self.feeds, None)


def quantize_in_onnxruntime(source: Path, output: Path, to: str, feeds: Feeds) -> None:
    """With a scale for each channel, on the layers that ours quantizes too."""
    layers = {"per_channel": True, "op_types_to_quantize": ["MatMul", "Gemm", "Gather"]}
    if to == "int8-dynamic":
        quantization.quantize_dynamic(source, output, **layers)
    else:
        quantization.quantize_static(
            source, output, Reader(feeds), activation_type=quantization.QuantType.QUInt8, **layers
        )


def logits(path: Path, feeds: Feeds) -> NDArray[np.float32]:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # The files of its own quantizer would otherwise saturate on processors without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = ort.InferenceSession(path, options)
    return np.concatenate([session.run(None, feed)[0] for feed in feeds])


def main(folder: Path) -> None:
    reviews = json.loads((folder / "reviews.json").read_text())
    seen, unseen = (
        [{"input_ids": np.array([ids])} for ids in reviews[name]] for name in ("calibration", "test")
    )
    source = folder / "float.onnx"
    want = logits(source, unseen)
    print(f"{len(seen)} reviews calibrate, and {len(unseen)} test.")
    print(f"The float model has {source.stat().st_size / 1e6:.0f} MB, and likes {want.argmax(1).sum()}.\n")
    print("| Form | Quantizer | MB | Changed labels | Relative error of the logits |\n|---|---|---|---|---|")
    for to in ("int8-dynamic", "int8"):
        for maker in ("Skewline", "ONNX Runtime"):
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch) / "small.onnx"
                if maker == "Skewline":
                    skewline.quantize(source, path, to, data=seen)
                else:
                    quantize_in_onnxruntime(source, path, to, seen)
                got, megabytes = logits(path, unseen), path.stat().st_size / 1e6
            changed = np.sum(got.argmax(1) != want.argmax(1))
            error = np.linalg.norm(got - want) / np.linalg.norm(want)
            print(f"| `{to}` | {maker} | {megabytes:.0f} | {changed} | {error:.3f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
