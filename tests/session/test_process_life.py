"""Sessions and trainers through forks, exits, interrupts and pickles."""

import pickle
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import onnx
import pytest

import skewline
from helpers import Draw, assert_same, oracle, parse

LAYERS = " ".join(f"p{k} = MatMul(x{k}, w{k})  x{k + 1} = Tanh(p{k})" for k in range(4))
WEIGHTS = {f"w{k}": Draw(k)(96, 96) / 9 for k in range(4)}
MODEL = parse(f"g (float[n, 96] x0) => (float[n, 96] x4) {{ {LAYERS} }}", **WEIGHTS)
CELL = parse("g (float[2] x, float[2] h) => (float[2] next) { next = Sub(x, h) }")

PRELUDE = f"""
import os, signal, sys, threading, time
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import numpy as np, skewline

signal.alarm(60)
model, feed = sys.argv[1], {{"x0": np.linspace(-2, 2, 200 * 96, dtype=np.float32).reshape(200, 96)}}

def in_a_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(30)
        work()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.fixture
def run_script(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")

    def run(source, times=1):
        for _ in range(times):
            words = sys.executable, "-c", PRELUDE + textwrap.dedent(source), tmp_path / "m.onnx"
            done = subprocess.run(words, capture_output=True, text=True, check=False)
            assert (done.returncode, done.stderr) == (0, "")

    return run


@pytest.mark.parametrize(
    "options",
    [{"threads": 2}, {"stages": 2, "devices": "cpu:0"}, {"backend": "ort"}, {"max_memory": "1MiB"}],
    ids=str,
)
def test_a_forked_child_may_use_a_busy_session_or_leave_it(run_script, options):
    run_script(f"""
        session = skewline.InferenceSession(model, **{options})
        want = session.run(None, feed)[0]
        stop = threading.Event()

        def keep_busy():
            while not stop.is_set():
                session.submit(feed).result()

        def use():
            for got in session.run(None, feed), next(session.map([feed])), session.submit(feed).result():
                np.testing.assert_allclose(got[0], want, atol=1e-5)

        (busy := threading.Thread(target=keep_busy)).start()
        for work in use, session.close, lambda: None:
            in_a_child(work)
        stop.set()
        busy.join()
        use()
    """)


def test_a_forked_child_is_told_that_a_stream_runs_in_its_parent(run_script):
    run_script("""
        results = skewline.InferenceSession(model).map([feed] * 9)
        next(results)

        def go_on():
            try:
                next(results)
            except skewline.Error as error:
                sys.exit(0 if "fork" in str(error) else 1)
            sys.exit(1)

        in_a_child(go_on)
        assert len(list(results)) == 8
    """)


def test_a_forked_child_trains_on_as_its_parent_does(run_script):
    run_script("""
        trainer, batch = skewline.Trainer(model, loss="mse", threads=2), feed | {"target": -feed["x0"]}
        trainer.step(batch)
        reading, writing = os.pipe()
        in_a_child(lambda: os.write(writing, repr(trainer.step(batch)).encode()))
        assert os.read(reading, 99).decode() == repr(trainer.step(batch))
    """)


@pytest.mark.parametrize(
    "work",
    [
        "session.run(None, feed)",
        "session.submit(feed)",
        "list(session.map([feed] * 5))",
        "skewline.InferenceSession(model)",
        "skewline.optimize(model, model + '.small')",
        "trainer.fit(feed | {'target': feed['x0']}, epochs=1000)",
    ],
)
def test_python_may_end_while_a_daemon_thread_works(run_script, work):
    source = f"""
        session, trainer = skewline.InferenceSession(model), skewline.Trainer(model, loss="mse")

        def work():
            while True:
                {work}

        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)
    """
    run_script(source, times=2)


def test_python_may_end_with_a_stream_open(run_script):
    run_script("results = skewline.InferenceSession(model).map([feed] * 50); next(results)", times=3)


def test_an_interrupt_at_any_line_of_submit_leaves_later_futures_working():
    session, feed = skewline.InferenceSession(MODEL), {"x0": Draw()(3, 96)}
    want = oracle(MODEL).run(None, feed)

    def submit_interrupted_at(line):
        lines = iter(range(line, -1, -1))

        def trace(frame, event, _):
            if event == "line" and next(lines) == 0:
                raise KeyboardInterrupt
            return trace if "skewline" in frame.f_code.co_filename else None

        sys.settrace(trace)
        try:
            session.submit(feed)
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(None)
        return False

    line = 0
    while submit_interrupted_at(line):
        assert_same(session.submit(feed).result(20), want)
        line += 1
    assert line > 10


def test_a_pickled_session_has_the_same_model_and_options(tmp_path, monkeypatch):
    onnx.save(MODEL, tmp_path / "m.onnx")
    feed = {"x0": Draw()(3, 96)}
    monkeypatch.chdir(tmp_path)
    sessions = [skewline.InferenceSession(source, stages=2, hints={"n": 3}) for source in ("m.onnx", MODEL)]
    monkeypatch.chdir("/")
    for session in sessions:
        copy = pickle.loads(pickle.dumps(session))
        assert copy.describe() == session.describe()
        assert_same(copy.run(None, feed), oracle(MODEL).run(None, feed))

    onnx.save(CELL, tmp_path / "other.onnx")
    (tmp_path / "other.onnx").replace(tmp_path / "m.onnx")
    with pytest.raises(skewline.Error, match="has changed since it was opened"):
        pickle.dumps(sessions[0])


def test_a_carried_state_is_not_lost_in_a_pickle():
    session = pickle.loads(pickle.dumps(skewline.InferenceSession(CELL, carry={"next": "h"})))
    session.run(None, {"x": Draw(1)(2), "h": Draw(2)(2)})
    with pytest.raises(skewline.Error, match="holds a carried state"):
        pickle.dumps(session)


def test_a_thread_with_a_small_stack_may_open_and_use_a_session():
    feed, results = {"x0": Draw()(300, 96)}, []
    before = threading.stack_size(128 << 10)
    try:
        thread = threading.Thread(
            target=lambda: results.extend(skewline.InferenceSession(MODEL).run(None, feed))
        )
        thread.start()
    finally:
        threading.stack_size(before)
    thread.join()
    assert_same(results, oracle(MODEL).run(None, feed))


def test_a_lane_that_cannot_start_is_an_error(run_script):
    run_script("""
        import resource
        used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20),) * 2)
        try:
            skewline.InferenceSession(model, threads=200, replicas=200)
        except skewline.Error as error:
            assert "refuses to start another thread" in str(error)
        else:
            sys.exit(1)
    """)
