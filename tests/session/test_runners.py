"""Parts that the user's own runtime runs. Unoptimized ONNX Runtime stands in for that."""

import gc
import json
import pickle
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import skewline
from helpers import Draw, assert_same, oracle, parse

# The parts are on npu, cpu, npu and cpu. `a` passes a part by, and the size of `j` is a formula.
MODEL = parse(
    """g (float[n, 4] x) => (float[m, 4] y, float[n, 4] a) {
        p = MatMul(x, w)  a = Tanh(p)  s = Sin(a)  q = MatMul(s, w)  j = Concat<axis = 0>(q, a)  y = Cos(j) }""",
    w=Draw(1)(4, 4),
)
FEEDS = [{"x": Draw(seed)(1 + seed % 3, 4)} for seed in range(9)]
WANTED = [oracle(MODEL).run(None, feed) for feed in FEEDS]


def split(model, folder, operators="MatMul Tanh Concat"):
    (folder / "npu.json").write_text(json.dumps({"operators": {name: {} for name in operators.split()}}))
    skewline.split(model, folder, device_profile=folder / "npu.json")
    return folder / "model.conn.json"


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return split(MODEL, tmp_path_factory.mktemp("parts with spaces"))


def stand_in(path):
    session = oracle(path)
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed), strict=True))


def changing(change, number=3):
    """Runners of which that for one part passes its inputs and results through `change`."""

    def make(path):
        run = stand_in(path)
        return (lambda feed: change(feed, run(feed))) if f"0000{number}" in Path(path).name else run

    return {"npu": make}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"threads": 1},
        {"backend": "native"},
        {"backend": "ort"},
        {"devices": "ort:cpu"},
        {"max_memory": "64MiB"},
    ],
    ids=str,
)
def test_each_part_of_the_backend_is_opened_once_and_does_its_work(parts, options):
    opened, calls = [], []

    def make(path):
        opened.append(Path(path).name)
        run = stand_in(path)
        return lambda feed: calls.append(sorted(feed)) or run(feed)

    with skewline.InferenceSession(parts, runners={"NPU": make}, **options) as session:
        assert opened == ["model.00001_npu.onnx", "model.00003_npu.onnx"]
        assert_same(session.run(None, FEEDS[0]), WANTED[0])
        assert calls == [["x"], ["a", "s"]]
        assert_same(list(session.map(FEEDS)), WANTED)
        assert [line.split()[1] == "npu" for line in session.describe().splitlines()[1:5]] == [1, 0, 1, 0]
    assert (len(opened), len(calls)) == (2, 2 + 2 * len(FEEDS))


def test_each_replica_has_runners_of_its_own(parts):
    threads = []

    def make(path):
        run, own = stand_in(path), set()
        threads.append(own)
        return lambda feed: own.add(threading.get_ident()) or run(feed)

    session = skewline.InferenceSession(parts, runners={"npu": make}, replicas=2, threads=2)
    assert_same(list(session.map(FEEDS * 4)), WANTED * 4)
    assert len(threads) == 4
    assert all(len(own) <= 1 for own in threads)


def test_the_parts_of_two_backends_overlap(parts):
    """The first request can leave its second part only while the next is in its first."""
    both = threading.Barrier(2, timeout=20)

    def meeting(part, call):
        def make(path):
            run, calls = stand_in(path), []

            def run_and_meet(feed):
                calls.append(feed)
                if part in path and len(calls) == call:
                    both.wait()
                return run(feed)

            return run_and_meet

        return make

    runners = {"npu": meeting("00001_npu", 2), "cpu": meeting("00002_cpu", 1)}
    assert_same(list(skewline.InferenceSession(parts, runners=runners).map(FEEDS)), WANTED)


def test_many_parts_on_two_lanes_hold_few_requests(tmp_path):
    layers = "".join(f"  t{at} = Tanh(s{at})  s{at + 1} = Sin(t{at})" for at in range(8))
    model = parse(f"g (float[n, 4] s0) => (float[n, 4] y) {{ {layers}  y = Tanh(s8) }}")
    calls = []

    def make(path):
        run = stand_in(path)
        return lambda feed: calls.append(Path(path).name) or run(feed)

    feeds = [{"s0": feed["x"]} for feed in FEEDS] * 3
    session = skewline.InferenceSession(split(model, tmp_path, "Tanh"), runners={"npu": make}, threads=1)
    assert_same(list(session.map(feeds)), [oracle(model).run(None, feed) for feed in feeds])
    under_way = np.cumsum([(name == min(calls)) - (name == max(calls)) for name in calls])
    assert under_way.max() <= 4


def test_an_exception_fails_its_request_alone_and_is_the_cause(parts):
    def overheat(feed, results):
        if len(feed["s"]) == 2:
            raise TimeoutError("too hot")
        return results

    session = skewline.InferenceSession(parts, runners=changing(overheat))
    for future, feed, wanted in zip([session.submit(feed) for feed in FEEDS], FEEDS, WANTED, strict=True):
        if len(feed["x"]) == 2:
            assert isinstance(future.exception().__cause__, TimeoutError)
        else:
            assert_same(future.result(), wanted)
    with pytest.raises(skewline.Error, match=r"model\.00003_npu\.onnx failed: TimeoutError: too hot$"):
        session.run(None, FEEDS[1])
    assert_same(session.run(None, FEEDS[0]), WANTED[0])


def interrupt(feed, results):
    raise KeyboardInterrupt


def test_ctrl_c_in_a_runner_stays_what_it_is(parts):
    with pytest.raises(KeyboardInterrupt):
        skewline.InferenceSession(parts, runners=changing(interrupt)).run(None, FEEDS[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _, out: {"j": out["j"][1:]}, r"gave 'j' as float32\[3, 4\], but it must be float32\[4, 4\]"),
        (lambda _, out: {"j": out["j"][None]}, r"gave 'j' as float32\[1, 4, 4\]"),
        (lambda _, out: {"j": out["j"].astype(np.float16)}, "gave 'j' as float16"),
        (lambda _, out: {"j": None}, "gave 'j' as no tensor"),
        (lambda _, out: {"output0": out["j"]}, "did not give 'j', but only 'output0'"),
        (lambda _, out: [out["j"]], "expected a dict of arrays, but got list"),
        (lambda feed, _: feed["a"].fill(0), "read-only"),
    ],
)
def test_what_comes_back_is_held_to_the_parts_signature(parts, change, message):
    with pytest.raises(skewline.Error, match=f"the runner of model.00003_npu.onnx.*{message}"):
        skewline.InferenceSession(parts, runners=changing(change)).run(None, FEEDS[1])


def test_a_runner_may_keep_its_inputs_and_use_its_outputs_again(parts):
    kept, buffer = [], np.zeros((4, 3), np.float32).T

    def reuse(feed, results):
        kept.append(feed["x"])
        buffer[: len(feed["x"])] = results["a"]
        return {"a": buffer[: len(feed["x"])], "unasked": buffer}

    session = skewline.InferenceSession(parts, runners=changing(reuse, 1))
    x = FEEDS[0]["x"].copy()
    session.run(None, {"x": x})
    x.fill(0)
    assert_same(list(session.map(FEEDS)), WANTED)
    assert_same(kept, [feed["x"] for feed in FEEDS[:1] + FEEDS])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runners": {"gpu": stand_in}}, "a runner for 'gpu', but the parts are for 'cpu', 'npu'"),
        ({"runners": {"npu": stand_in, "NPU": stand_in}}, "two runners"),
        ({"runners": stand_in}, "must map"),
        ({"runners": {"npu": "vendor"}}, "must map"),
        ({"runners": {"npu": lambda path: None}}, "00001_npu.onnx could not be made.*got NoneType"),
        ({"runners": {"npu": lambda path: 1 / 0}}, "could not be made: ZeroDivisionError"),
        ({"runners": {"npu": stand_in}, "stages": 2}, "4 parts"),
        ({"runners": {"npu": stand_in}, "devices": "mpi"}, "ranks"),
    ],
)
def test_wrong_runners_are_refused_at_once(parts, options, message):
    with pytest.raises(skewline.Error, match=message):
        skewline.InferenceSession(parts, **options)


def test_a_whole_model_has_no_parts_for_runners():
    with pytest.raises(skewline.OptionError, match=r"\.conn\.json"):
        skewline.InferenceSession(MODEL, runners={"npu": stand_in})


def test_a_part_gets_all_its_inputs_whatever_became_of_the_part_before(tmp_path, draw):
    body = "s = Shape(x)  c = Cast<to = 1>(s)  i = Abs(x)  k = Abs(x)  y = Sum(i, k, c)"
    model = parse(f"g (float[3] x) => (float[3] y) {{ {body} }}")
    session = skewline.InferenceSession(split(model, tmp_path, "Sum"), runners={"npu": stand_in})
    feed = {"x": draw(3)}
    assert_same(session.run(None, feed), oracle(model).run(None, feed))


def test_a_default_is_given_only_where_it_was_replaced(tmp_path, draw):
    model, seen = parse("g (float[3] x, float[3] b) => (float[3] y) { y = Sub(x, b) }", b=draw(3)), []
    runners = changing(lambda feed, results: seen.append(sorted(feed)) or results, 1)
    session = skewline.InferenceSession(split(model, tmp_path, "Sub"), runners=runners)
    feeds = [{"x": draw(3)}, {"x": draw(3), "b": draw(3)}]
    assert_same(list(session.map(feeds)), [oracle(model).run(None, feed) for feed in feeds])
    assert seen == [["x"], ["b", "x"]]


def test_an_operator_that_only_the_vendor_knows_is_held_to_its_declaration(tmp_path, draw):
    graph = "g (float[3] x) => (float[3] y) <float[3] t> { t = vendor.Twice(x)  y = Sin(t) }"
    parts = split(parse(graph, imports=', "vendor": 1'), tmp_path, "vendor.Twice")
    x = draw(3)
    session = skewline.InferenceSession(parts, runners={"npu": lambda _: lambda feed: {"t": 2 * feed["x"]}})
    assert_same(session.run(None, {"x": x}), [np.sin(2 * x)])
    with pytest.raises(skewline.Error, match=r"gave .t. as float32\[1, 3\], but it must be"):
        skewline.InferenceSession(parts, runners={"npu": lambda _: lambda _: {"t": x[None]}}).run(
            None, {"x": x}
        )


@pytest.mark.parametrize("backend", ["auto", "ort"])
def test_a_state_is_carried_through_a_runner(tmp_path, draw, backend):
    model = parse("g (float[3] x, float[3] h) => (float[3] next) { s = Sin(x)  next = Sub(s, h) }")
    options = {"runners": {"npu": stand_in}, "carry": {"next": "h"}, "backend": backend}
    session = skewline.InferenceSession(split(model, tmp_path, "Sub"), **options)
    first, second, h = draw(3), draw(3), draw(3)
    results = list(session.map([{"x": first, "h": h}, {"x": second}]))
    assert_same(results[1], [np.sin(second) - (np.sin(first) - h)])


def test_a_pickle_opens_its_runners_anew(parts):
    copy = pickle.loads(pickle.dumps(skewline.InferenceSession(parts, runners={"npu": stand_in})))
    assert "npu" in copy.describe()
    assert_same(copy.run(None, FEEDS[0]), WANTED[0])


def test_a_session_in_a_cycle_with_its_runners_is_collected(parts):
    class Application:
        def __init__(self):
            self.session = skewline.InferenceSession(parts, runners=changing(self.look))

        def look(self, feed, results):
            return results

    application = Application()
    assert_same(next(application.session.map(FEEDS)), WANTED[0])
    alive = weakref.ref(application)
    del application
    for thread in threading.enumerate():
        if thread.name == "skewline-reader":
            thread.join(5)
    for _ in range(500):
        if gc.collect() >= 0 and alive() is None:
            break
    assert alive() is None


def test_python_may_end_while_a_runner_works(tmp_path):
    parts = split(parse("g (float[3] x) => (float[3] y) { s = Sin(x)  y = Abs(s) }"), tmp_path, "Abs")
    script = """if True:
        import itertools, sys, time, numpy, skewline
        def run(feed):
            time.sleep(0.02)
            return {"y": abs(feed["s"])}
        session = skewline.InferenceSession(sys.argv[1], runners={"npu": lambda path: run})
        stream = session.map(itertools.repeat({"x": numpy.ones(3, numpy.float32)}))
        next(stream)"""
    done = subprocess.run([sys.executable, "-c", script, parts], capture_output=True, timeout=60, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
