"""Train a small convolutional network on scikit-learn's digits, and run the result in ONNX Runtime."""

import argparse
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import skewline

NETWORK = """
<ir_version: 10, opset_import: ["": 21]>
digits (float[batch, 1, 8, 8] image) => (float[batch, 10] scores) {
    lines = Conv <pads = [1, 1, 1, 1]> (image, first)
    even = BatchNormalization (lines, scale, shift, mean, variance)
    strokes = Relu (even)
    curves = Conv <pads = [1, 1, 1, 1]> (strokes, second, second_bias)
    shapes = Relu (curves)
    pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (shapes)
    flat = Flatten (pooled)
    thinned = Dropout (flat)
    scores = Gemm <transB = 1> (thinned, last, last_bias)
}"""


def untrained_model() -> onnx.ModelProto:
    random = np.random.default_rng(0)
    shapes = {"first": (16, 1, 3, 3), "second": (32, 16, 3, 3), "last": (10, 32 * 4 * 4)}
    weights = {name: random.normal(0, np.prod(shape[1:]) ** -0.5, shape) for name, shape in shapes.items()}
    weights |= {"scale": np.ones(16), "shift": np.zeros(16), "mean": np.zeros(16), "variance": np.ones(16)}
    weights |= {"second_bias": np.zeros(32), "last_bias": np.zeros(10)}
    model = onnx.parser.parse_model(NETWORK)
    for name, weight in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype(np.float32), name))
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="where to write the trained model")
    output = parser.parse_args().output
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).reshape(-1, 1, 8, 8).astype(np.float32)
    seen, held_out, seen_labels, held_out_labels = train_test_split(images, labels, random_state=0)

    trainer = skewline.Trainer(untrained_model(), learning_rate=5e-3, schedule="cosine")
    losses = trainer.fit({"image": seen, "target": seen_labels}, batch_size=32, epochs=12)
    trainer.save(output)

    (scores,) = onnxruntime.InferenceSession(output).run(None, {"image": held_out})
    print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f} in {trainer.steps} steps.")
    print(f"Right on {np.mean(scores.argmax(1) == held_out_labels):.1%} of {len(held_out)} held-out images.")


if __name__ == "__main__":
    main()
