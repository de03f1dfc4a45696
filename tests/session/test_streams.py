"""Futures, replicas, and the ways in which a stream can end."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, assert_same, command, oracle, parse

MODEL = parse(
    "g (float[n, 8] x, int64[1] i) => (float[n, 1] y) { a = MatMul(x, w)  b = Tanh(a)  c = MatMul(b, w)  y = Gather<axis = 1>(c, i) }",
    w=Draw(1)(8, 8),
)
LAYOUTS = [
    {},
    {"stages": 3},
    {"replicas": 2, "threads": 2},
    {"replicas": 2, "stages": 2, "threads": 4},
    {"backend": "ort"},
]


def feeds(count=None):
    draw = Draw()
    return (
        {"x": draw(1 + index % 3, 8), "i": np.array([index % 8])}
        for index in itertools.islice(itertools.count(), count)
    )


@pytest.fixture
def no_leaked_thread():
    skewline.InferenceSession(MODEL, backend="ort").close()  # its library keeps threads of its own
    before = set(os.listdir("/proc/self/task"))
    yield
    deadline = time.monotonic() + 20
    while set(os.listdir("/proc/self/task")) - before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert set(os.listdir("/proc/self/task")) <= before


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_futures_from_many_threads_and_a_failure_among_them(layout, no_leaked_thread):
    reference = oracle(MODEL)
    requests = list(feeds(60))
    requests[31]["i"] = np.array([8])
    with skewline.InferenceSession(MODEL, **layout) as session, ThreadPoolExecutor(4) as pool:
        futures = list(pool.map(session.submit, requests))
        assert isinstance(futures[0], Future)
        assert "Gather" in str(futures.pop(31).exception())
        del requests[31]
        expected = [reference.run(None, feed) for feed in requests]
        assert_same([future.result() for future in futures], expected)
        assert_same(list(session.map(requests)), expected)


def test_closing_a_busy_session_fails_what_is_left(no_leaked_thread):
    session = skewline.InferenceSession(MODEL, stages=2)
    threading.Timer(0.05, session.close).start()
    with pytest.raises(skewline.Error, match="was closed"):
        sum(1 for _ in session.map(feeds()))
    with pytest.raises(skewline.Error, match="was closed"):
        session.run(None, next(feeds()))


def test_a_failing_source_and_an_abandoned_stream_leave_no_reader(no_leaked_thread):
    def failing():
        yield from feeds(5)
        raise KeyError("the source")

    with skewline.InferenceSession(MODEL, stages=2) as session:
        results = []
        with pytest.raises(KeyError, match="the source"):
            results.extend(session.map(failing()))
        assert len(results) == 5
        next(session.map(feeds()))


def test_ctrl_c_ends_a_stream(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    script = """if True:
        import itertools, signal, sys, numpy as np, skewline
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
        signal.alarm(60)
        feed = {"x": np.ones((2, 8), np.float32), "i": np.array([0])}
        for index, _ in enumerate(skewline.InferenceSession(sys.argv[1], stages=2).map(itertools.repeat(feed))):
            if index == 20: print(flush=True)"""
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path / "m.onnx"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=30)[1].endswith(b"KeyboardInterrupt\n")


def test_the_planner_gives_a_stream_replicas_and_says_why(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")

    def plan(*flags):
        result = json.loads(command("plan", tmp_path / "m.onnx", "--json", "--threads", 4, *flags).stdout)
        return result["replicas"], [stage["threads"] for stage in result["stages"]], result["reason"]

    assert plan() == (1, [4], "a lone request is fastest with all threads in one stage")
    assert plan("--stream")[:2] == (4, [1])
    assert plan("--stream", "--stages", 2) == (1, [2, 2], "the options ask for it")
    assert plan("--replicas", 2)[:2] == (2, [2])


def test_a_stream_keeps_its_results_while_it_is_timed_and_perhaps_cut_anew(draw):
    slow = " ".join(f"e{i} = Erf(s{i})  s{i + 1} = Softmax(e{i})" for i in range(6))
    model = parse(
        f"g (float[64, 64] s0) => (float[64, 64] y) {{ {slow} a = MatMul(s6, w)  y = MatMul(a, w) }}",
        w=draw(64, 64),
    )
    requests, reference = [{"s0": draw(64, 64)} for _ in range(40)], oracle(model)
    session = skewline.InferenceSession(model, stages=2, threads=2)
    assert_same(list(session.map(requests)), [reference.run(None, request) for request in requests])


def kernels_by_stage(session):
    return [int(line.split()[3]) for line in session.describe().splitlines()[1:3]]


def test_the_cuts_follow_the_requests_that_come_after_a_warm_up(draw):
    chains = " ".join(f"{x}{i + 1} = Softmax({x}{i})" for x in "ab" for i in range(4))
    ports = "(float[n, 64] a0, float[m, 64] b0) => (float[n, 64] a4, float[m, 64] y)"
    model = parse(f"g {ports} {{ {chains} s = ReduceSum(a4)  c = Add(b4, s)  y = Softmax(c) }}")
    warm_up, request = {"a0": draw(4000, 64), "b0": draw(1, 64)}, {"a0": draw(1, 64), "b0": draw(4000, 64)}
    session = skewline.InferenceSession(model, stages=2, threads=2)
    for _ in range(12):
        session.run(None, warm_up)
    first_cut = kernels_by_stage(session)
    expected = oracle(model).run(None, request)
    for results in session.map([request] * 250):
        assert_same(results, expected)
    assert kernels_by_stage(session) != first_cut
    assert session.describe().count("the cuts follow measured times") == 1


@pytest.mark.parametrize(
    ("chosen", "policy"), [(os.SCHED_OTHER, os.SCHED_BATCH), (os.SCHED_IDLE, os.SCHED_IDLE)]
)
def test_a_lane_on_its_own_core_lets_the_reader_go_first_unless_the_user_chose_a_policy(chosen, policy):
    def policies_of_new_threads():
        os.sched_setscheduler(0, chosen, os.sched_param(0))
        os.nice(1)
        before = set(os.listdir("/proc/self/task"))
        with skewline.InferenceSession(MODEL, devices="cpu:0") as session:
            session.run(None, next(feeds()))
            (lane,) = map(int, set(os.listdir("/proc/self/task")) - before)
            return os.sched_getscheduler(lane), os.getpriority(os.PRIO_PROCESS, lane) - os.nice(0)

    with ThreadPoolExecutor(1) as apart:
        assert apart.submit(policies_of_new_threads).result() == (policy, 0)
