"""A model's file is written in place while a session uses it."""

import contextlib
import os
import resource
import threading

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, assert_same, oracle, parse

FEED = {"i": np.array([1000, 3])}


def model(seed, rows=1024):
    draw = Draw(seed)
    graph = "g (int64[n] i) => (float[n, 64] y) { e = Gather(table, i)  y = MatMul(e, w) }"
    return parse(graph, table=draw(rows, 64), w=draw(64, 64))


EXPECTED = oracle(model(0)).run(None, FEED)


@pytest.mark.parametrize("rows", [1024, 2])
@pytest.mark.parametrize("options", [{}, {"backend": "ort"}, {"stages": 2}, {"max_memory": "1GiB"}], ids=str)
def test_a_session_keeps_the_weights_that_it_was_opened_with(tmp_path, rows, options):
    onnx.save(model(0), path := tmp_path / "m.onnx")
    with skewline.InferenceSession(path, **options) as session:
        assert_same(session.run(None, FEED), EXPECTED)
        onnx.save(model(1, rows), path)
        assert_same(session.run(None, FEED), EXPECTED)
        assert_same(session.run(None, {"i": FEED["i"][:1]}), [EXPECTED[0][:1]])
    assert [file.name for file in tmp_path.iterdir()] == ["m.onnx"]


@pytest.mark.parametrize("backend", ["native", "ort"])
def test_external_data_may_be_truncated_during_requests(tmp_path, backend):
    onnx.save(model(0), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    session = skewline.InferenceSession(tmp_path / "m.onnx", backend=backend)
    writer = threading.Timer(0.02, os.truncate, [tmp_path / "w.bin", 0])
    writer.start()
    while writer.is_alive():
        assert_same(session.run(None, FEED), EXPECTED)
    assert_same(session.run(None, FEED), EXPECTED)


def test_a_file_that_is_open_for_writing_already(tmp_path):
    with (tmp_path / "m.onnx").open("wb", buffering=0) as file:
        file.write(model(0).SerializeToString())
        session = skewline.InferenceSession(tmp_path / "m.onnx")
        file.truncate(0)
        assert_same(session.run(None, FEED), EXPECTED)


@pytest.mark.parametrize("rows", [1024, 2])
@pytest.mark.parametrize("backend", ["native", "ort"])
def test_without_a_lease_a_request_fails_instead(tmp_path, rows, backend):
    onnx.save(model(0), path := tmp_path / "m.onnx")
    # No lease is taken when descriptors are scarce.
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        last = max(stack.enter_context(path.open()).fileno() for _ in range(50))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, usual)
        resource.setrlimit(resource.RLIMIT_NOFILE, (2 * last, usual[1]))
        session = skewline.InferenceSession(path, backend=backend)
    assert_same(session.run(None, FEED), EXPECTED)
    onnx.save(model(1, rows), path)
    with pytest.raises(skewline.Error, match=r"m\.onnx was overwritten while it was in use"):
        session.run(None, FEED)
