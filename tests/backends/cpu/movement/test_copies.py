"""Copies of long rows, few colours and borders, against NumPy."""

import numpy as np
import pytest

import skewline
from helpers import model_of

each_width = pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64])


def run(body, x, **weights):
    model = model_of(body, {"x": x}, **weights)
    return skewline.InferenceSession(model, backend="native", threads=2).run(None, {"x": x})[0]


@each_width
@pytest.mark.parametrize("shape", [(2, 17001, 3), (2, 3, 17001), (1, 8193, 19), (3, 37, 3)], ids=str)
@pytest.mark.usefixtures("vector_target")
def test_long_rows_are_transposed_in_stretches(dtype, shape, draw):
    x = abs(draw(*shape) * 50).astype(dtype)
    np.testing.assert_array_equal(run("y = Transpose<perm = [0, 2, 1]>(x)", x), x.transpose(0, 2, 1))


@each_width
def test_a_constant_border_of_any_amounts(dtype, draw):
    random = np.random.default_rng(0)
    for _ in range(60):
        x = abs(
            draw(*random.choice([0, 1, 2, 5, 41], random.integers(1, 4), p=[0.04, *[0.24] * 4])) * 9
        ).astype(dtype)
        pads = random.choice([-2, -1, 0, 0, 1, 3, 37], (2, x.ndim))
        if (np.array(x.shape) + pads.sum(0) < 0).any():
            continue
        wide = np.pad(x, np.maximum(pads, 0).T, constant_values=99)
        cuts = zip(*np.maximum(-pads, 0), wide.shape, strict=True)
        expected = wide[tuple(slice(front, size - back) for front, back, size in cuts)]
        np.testing.assert_array_equal(
            run("y = Pad(x, pads, value)", x, pads=pads.ravel(), value=dtype(99)), expected
        )
