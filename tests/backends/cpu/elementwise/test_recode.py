"""The floats of eight bits and fewer, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import skewline
from helpers import model_of


def cast(x, dtype, attributes=""):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model = model_of(f"y = Cast<to = {code}{attributes}>(x)", {"x": x}, opset=24)
    return skewline.InferenceSession(model, backend="native", threads=1).run(None, {"x": x})[0]


@pytest.mark.parametrize(
    "name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]
)
def test_every_code_and_every_tie(name):
    dtype = getattr(ml_dtypes, name)
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)
    numbers = codes.astype(np.float32)
    np.testing.assert_array_equal(cast(codes, np.float32), numbers)

    finite = np.sort(numbers[np.isfinite(numbers)])
    ties = (finite[1:] + finite[:-1]) / 2
    x = np.concatenate(
        [finite, ties, ties * 1.001, ties * 0.999, finite * 1.2, np.float32([np.inf, -np.inf])]
    )
    for saturates, held in [(0, x), (1, x.clip(finite[0], finite[-1]))]:
        got = cast(x, dtype, f", saturate = {saturates}")
        np.testing.assert_array_equal(got.astype(np.float32), held.astype(dtype).astype(np.float32))
