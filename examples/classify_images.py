"""Classify images with an ImageNet model, decoding each while those before it are computed."""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

import skewline

SIDE = 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
SPREAD = np.array([0.229, 0.224, 0.225], np.float32)


def decode(path: Path) -> NDArray[np.float32]:
    with Image.open(path) as image:
        pixels = np.asarray(ImageOps.fit(image.convert("RGB"), (SIDE, SIDE)), np.float32)
    return ((pixels / 255 - MEAN) / SPREAD).transpose(2, 0, 1)[None].astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="from [1, 3, 224, 224] to a score for each class")
    parser.add_argument("images", type=Path, nargs="+")
    options = parser.parse_args()
    with skewline.InferenceSession(options.model) as session:
        name = session.get_inputs()[0].name
        # `map` pulls from this generator on a thread of its own.
        feeds = ({name: decode(path)} for path in options.images)
        for path, (scores, *_) in zip(options.images, session.map(feeds), strict=True):
            print(f"{path.name}: class {scores.argmax()}")


if __name__ == "__main__":
    main()
