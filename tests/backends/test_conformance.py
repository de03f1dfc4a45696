"""ONNX's own operator tests."""

import fnmatch
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import skewline
from skewline import _native

CASES = sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir())
READERS = {
    "tensor_type": lambda data: numpy_helper.to_array(onnx.TensorProto.FromString(data)),
    "sequence_type": lambda data: numpy_helper.to_list(onnx.SequenceProto.FromString(data)),
    "optional_type": lambda data: numpy_helper.to_optional(onnx.OptionalProto.FromString(data)),
}


def known_failures():
    reasons, reason = {}, ""
    for line in Path(__file__).with_name("known_failures.txt").read_text().splitlines():
        if line.startswith("#"):
            reason = line[1:].strip()
        else:
            reasons.update(dict.fromkeys(line.split(), reason))
    return reasons


FAILURES = known_failures()


def reason_to_fail(case):
    return next((FAILURES[name] for name in FAILURES if fnmatch.fnmatchcase(case.name, f"test_{name}")), None)


def with_marks(case):
    reason = reason_to_fail(case)
    marks = [pytest.mark.xfail(reason=reason, strict=True)] if reason else []
    return pytest.param(case, id=case.name, marks=marks)


def read_values(case, side, infos):
    files = (case / f"test_data_set_0/{side}_{index}.pb" for index in range(len(infos)))
    return [
        READERS[info.type.WhichOneof("value")](file.read_bytes())
        for info, file in zip(infos, files, strict=True)
    ]


def read_feed(case, model):
    return dict(
        zip(
            [info.name for info in model.graph.input],
            read_values(case, "input", model.graph.input),
            strict=True,
        )
    )


def assert_conforms(got, want, name):
    if isinstance(want, list):
        for ours, theirs in zip(got, want, strict=True):
            assert_conforms(ours, theirs, name)
        return
    assert (got.dtype, got.shape) == (want.dtype, want.shape), name
    if want.dtype.kind in "Oiub":
        np.testing.assert_array_equal(got, want, name)
    else:
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), 1e-3, 1e-5, err_msg=name)


@pytest.mark.parametrize("case", [with_marks(case) for case in CASES])
def test_operator(case):
    model = onnx.load(case / "model.onnx")
    feed, expected = read_feed(case, model), read_values(case, "output", model.graph.output)
    assert_conforms(skewline.InferenceSession(model, threads=1).run(None, feed), expected, case.name)


def with_constant_operands(model, feed):
    """All inputs but the first become weights, as in real models, which reaches other kernels."""
    for info in list(model.graph.input)[1:]:
        model.graph.initializer.append(numpy_helper.from_array(feed[info.name], info.name))
        model.graph.input.remove(info)
    return model, dict(list(feed.items())[:1])


@pytest.mark.usefixtures("vector_target")
def test_every_native_kernel_passes_its_operator_tests():
    exercised = set()
    for case in CASES:
        if reason_to_fail(case):
            continue
        model = onnx.load(case / "model.onnx")
        try:
            session = skewline.InferenceSession(model, backend="native", threads=1)
        except skewline.ModelError:
            continue
        feed, expected = read_feed(case, model), read_values(case, "output", model.graph.output)
        if not all(isinstance(value, np.ndarray) for value in feed.values()):
            continue
        assert_conforms(session.run(None, feed), expected, case.name)
        exercised.update(node.op_type for node in model.graph.node)
        model, feed = with_constant_operands(model, feed)
        assert_conforms(skewline.InferenceSession(model, threads=1).run(None, feed), expected, case.name)
    # ONNX has no test of these, or only with NumPy's random numbers.
    random = {
        "Bernoulli",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    }
    assert set(_native.native_operators()) - exercised == {
        "GlobalLpPool",
        "SimplifiedLayerNormalization",
        *random,
    }
