"""One model on several MPI ranks of this machine."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, assert_same, command, oracle, parse
from recurrent import cell


def network(seed=1):
    """`a` and the input `i` skip stages, and the outputs leave from the first stage, the last, and none."""
    draw = Draw(seed)
    return parse(
        """g (float[n, 48] x, int64[1] i) => (float[n, 1] y, float[n, 48] a, float[n, 48] x, float[48] bias) {
            p = MatMul(x, w0)  a = Tanh(p)  q = MatMul(a, w1)  b = Tanh(q)  r = MatMul(b, w2)  c = Tanh(r)
            s = MatMul(c, w3)  d = Add(s, a)  y = Gather<axis = 1>(d, i) }""",
        bias=draw(48),
        **{f"w{layer}": draw(48, 48) / 7 for layer in range(4)},
    )


@pytest.fixture
def model(tmp_path):
    onnx.save(network(), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.fixture
def stacks(tmp_path, draw):
    arrays = {"x": draw(23, 5, 48), "i": np.arange(23).reshape(23, 1)}
    np.savez(tmp_path / "in.npz", **arrays)
    return arrays


def job(*words, succeeds=True):
    done = subprocess.run(
        ["mpiexec", *map(str, words)], capture_output=True, text=True, check=False, timeout=60
    )
    assert (done.returncode == 0) == succeeds, done.stderr
    return done


def streaming(model, *flags, folder=None):
    folder = folder or model.parent
    return (
        "skewline",
        "run",
        model,
        "--devices",
        "mpi",
        "--stream",
        "--input",
        folder / "in.npz",
        "--output",
        folder / "out.npz",
        *flags,
    )


def assert_streamed(model, stacks):
    whole, got = oracle(model), np.load(model.parent / "out.npz")
    rows = [
        whole.run(None, dict(zip(stacks, row, strict=True))) for row in zip(*stacks.values(), strict=True)
    ]
    assert_same(
        [got[output.name] for output in whole.get_outputs()],
        [np.stack(column) for column in zip(*rows, strict=True)],
    )


def script(ranks, source, *arguments):
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
    return job("-n", ranks, sys.executable, "-c", prelude + source, *arguments).stdout


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (1, []),
        (2, []),
        (4, []),
        (4, ["--stages", 2]),
        (2, ["--stages", 1]),
        (2, ["--hint", "n=9", "--backend", "ort"]),
        (2, ["--max-memory", "50kB"]),
    ],
)
def test_a_stream_gives_the_results_of_the_whole_model(model, stacks, ranks, flags):
    assert job("-n", ranks, *streaming(model, *flags)).stdout.count("y: float32[23, 5, 1]") == 1
    assert_streamed(model, stacks)


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_rank_needs_only_its_own_part(model, stacks, tmp_path, replicas):
    command("split", model, tmp_path / "parts", "--stages", 2)
    words = []
    for rank in range(2 * replicas):
        home = tmp_path / f"rank{rank}"
        home.mkdir()
        shutil.copy(tmp_path / "parts" / "m.conn.json", home)
        shutil.copy(next((tmp_path / "parts").glob(f"m.0000{1 + rank % 2}_*.onnx")), home)
        words += [":", "-n", 1, *streaming(home / "m.conn.json", folder=tmp_path)]
    job(*words[1:])
    assert_streamed(model, stacks)


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_state_is_carried(tmp_path, draw, in_parts):
    late = "y = MatMul(d, C)" if in_parts else "e = MatMul(d, C)  y = Add(e, h)"
    recurrent = parse(
        f"""g (float[2, 8] x, float[2, 8] h) => (float[2, 8] y, float[2, 8] next) {{
            a = MatMul(x, A)  b = MatMul(h, B)  c = Add(a, b)  next = Tanh(c)  d = MatMul(next, C)  {late} }}""",
        **{name: draw(8, 8) / 3 for name in "ABC"},
    )
    onnx.save(recurrent, model := tmp_path / "cell.onnx")
    xs, state, ys = draw(9, 2, 8), draw(2, 8), []
    np.savez(tmp_path / "in.npz", x=xs, h=state)
    if in_parts:
        command("split", model, tmp_path, "--cut", "d")
    job(
        "-n",
        2 if in_parts else 3,
        *streaming(tmp_path / "cell.conn.json" if in_parts else model, "--carry", "next=h"),
    )
    for x in xs:
        y, state = oracle(recurrent).run(None, {"x": x, "h": state})
        ys.append(y)
    got = np.load(tmp_path / "out.npz")
    assert_same([got["y"], got["next"]], [np.stack(ys), state])


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_request_that_fails_on_a_later_rank_leaves_the_state(tmp_path, in_parts):
    onnx.save(cell(), tmp_path / "cell.onnx")
    if in_parts:
        command("split", tmp_path / "cell.onnx", tmp_path, "--cut", "t3", "--cut", "t8")
    source = """
import recurrent, skewline

with skewline.InferenceSession(sys.argv[1], devices="mpi", carry={"next": "h"}) as session:
    if session.rank == 0:
        recurrent.assert_failures_leave_the_state(session)
        print("checked")
"""
    assert script(3, source, tmp_path / ("cell.conn.json" if in_parts else "cell.onnx")) == "checked\n"


@pytest.mark.parametrize("stages", [4, 2])
def test_in_python_shapes_vary_and_a_request_fails_alone(model, stages):
    source = """
import numpy as np, pytest, skewline
from helpers import Draw, assert_same, oracle

draw, whole = Draw(), oracle(sys.argv[1])
feeds = [{"x": draw([3, 0, 4000, 1][index % 4], 48), "i": np.array([index])} for index in range(12)]
session = skewline.InferenceSession(sys.argv[1], devices=["mpi"], stages=int(sys.argv[2]))
outputs = list(session.map(feeds))
futures = [session.submit(feed) for feed in (feeds[0], feeds[0] | {"i": np.array([48])}, feeds[3])]
if session.rank == 0:
    assert_same(outputs, [whole.run(None, feed) for feed in feeds])
    with pytest.raises(skewline.Error, match="index 48 is out of range"):
        futures[1].result()
    assert_same([futures[0].result(), futures[2].result(), session.run(None, feeds[2])], [outputs[0], outputs[3], outputs[2]])
    print("checked")
else:
    assert outputs == futures[0].result() == session.run(None, feeds[0]) == []
"""
    assert script(4, source, model, stages) == "checked\n"


def test_strings_and_sequences_travel(tmp_path):
    model = parse(
        """g (string[n] words, float[n] x) => (string[n] same, seq(float[1]) pieces) {
            a = Neg(x)  b = Erf(a)  pieces = SplitToSequence(b)  same = Identity(words) }"""
    )
    onnx.save(model, tmp_path / "m.onnx")
    source = """
import numpy as np, skewline
from helpers import assert_same, oracle

feed = {"words": np.array(["", "zwölf"], object), "x": np.float32([0.5, -2])}
for _ in range(2):
    with skewline.InferenceSession(sys.argv[1], devices="mpi") as session:
        if session.rank == 0:
            assert_same(session.run(None, feed), oracle(sys.argv[1]).run(None, feed))
            print("checked")
"""
    assert script(2, source, tmp_path / "m.onnx") == "checked\n" * 2


def test_a_rank_with_more_threads_gets_more_work(tmp_path, draw):
    layers = " ".join(f"p{k} = MatMul(x{k}, w{k})  x{k + 1} = Tanh(p{k})" for k in range(12))
    weights = {f"w{k}": draw(256, 256) for k in range(12)}
    onnx.save(
        parse(f"g (float[64, 256] x0) => (float[64, 256] x12) {{ {layers} }}", **weights), tmp_path / "m.onnx"
    )
    source = "import sys, skewline; s = skewline.InferenceSession(sys.argv[1], devices='mpi', threads=int(sys.argv[2])); s.rank or print(s.describe())"
    rank = "-n", 1, sys.executable, "-c", source, tmp_path / "m.onnx"
    rows = job(*rank, 1, ":", *rank, 5).stdout.splitlines()[1:3]
    few, many = (int(row.split()[4]) for row in rows)
    assert few + many == 12
    assert many >= 2 * few


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("other.onnx", [], "the ranks disagree on the model"),
        ("m.onnx", ["--backend", "ort"], "disagree on the backend: rank 0 has auto, and rank 1 has ort"),
        ("m.onnx", ["--stages", 1], "disagree on the stages: rank 0 has none, and rank 1 has 1"),
        ("missing.onnx", [], "rank 1: cannot"),
        ("m.onnx", ["--max-memory", 100], "rank 1: a memory budget"),
    ],
)
def test_ranks_that_differ_stop_and_say_why(model, stacks, tmp_path, name, flags, message):
    onnx.save(network(seed=2), tmp_path / "other.onnx")
    done = job("-n", 1, *streaming(model), ":", "-n", 1, *streaming(tmp_path / name, *flags), succeeds=False)
    assert message in done.stderr
    assert not (tmp_path / "out.npz").exists()


def test_ranks_notice_one_element_that_differs_in_a_large_weight(tmp_path, draw):
    table = draw(3000, 500)
    np.savez(tmp_path / "in.npz", i=np.zeros((2, 1), np.int64))
    for name in "ab":
        table[1234, 77] += 1
        onnx.save(
            parse("g (int64[1] i) => (float[1, 500] y) { y = Gather(t, i) }", t=table),
            tmp_path / f"{name}.onnx",
        )
    one, other = (("-n", 1, *streaming(tmp_path / f"{name}.onnx", "--stages", 1)) for name in "ab")
    assert "the ranks disagree on the model" in job(*one, ":", *other, succeeds=False).stderr


def test_a_rank_that_never_joins_ends_the_job(model, stacks, monkeypatch):
    good = "-n", 1, *streaming(model)
    assert "ended before it joined" in job(*good, ":", *good, "--thraeds", succeeds=False).stderr
    monkeypatch.setenv("SKEWLINE_MPI_TIMEOUT", "1")
    assert "not all ranks have joined" in job(*good, ":", "-n", 1, "sleep", 30, succeeds=False).stderr


@pytest.mark.parametrize("second", ["other.npz", "missing.npz"])
def test_ranks_do_not_resume_from_different_checkpoints(tmp_path, draw, second):
    onnx.save(
        parse("g (float[n, 4] x) => (float[n, 3] y) { y = MatMul(x, w) }", w=draw(4, 3)), tmp_path / "m.onnx"
    )
    np.savez(tmp_path / "data.npz", x=draw(8, 4), target=draw(8, 3))
    train = (
        "train",
        tmp_path / "m.onnx",
        "--data",
        tmp_path / "data.npz",
        "--output",
        tmp_path / "o.onnx",
        "--loss",
        "mse",
    )
    for name, rate in ("first.npz", 0.1), ("other.npz", 0.2):
        command(*train, "--steps", 1, "--learning-rate", rate, "--checkpoint", tmp_path / name)
    resuming = (
        "-n",
        1,
        "skewline",
        *train,
        "--steps",
        2,
        "--devices",
        "mpi",
        "--stages",
        1,
        "--resume",
        "--checkpoint",
    )
    done = job(*resuming, tmp_path / "first.npz", ":", *resuming, tmp_path / second, succeeds=False)
    assert "the ranks disagree on the checkpoint" in done.stderr


def test_a_failure_on_rank_0_ends_the_job(model):
    assert "in.npz" in job("-n", 2, *streaming(model), succeeds=False).stderr
    assert (
        "3 ranks cannot be shared out"
        in job("-n", 3, *streaming(model, "--stages", 2), succeeds=False).stderr
    )


def test_a_killed_rank_ends_the_job_and_leaves_the_old_output(model, tmp_path):
    np.savez_compressed(
        tmp_path / "in.npz", x=np.zeros((400_000, 1, 48), np.float32), i=np.zeros((400_000, 1), np.int64)
    )
    (tmp_path / "out.npz").write_text("old")
    noting = "sh", "-c", f'echo $$ > "{tmp_path}/pid$PMI_RANK" && exec "$@"', "sh"
    with subprocess.Popen(
        ["mpiexec", "-n", "3", *noting, *streaming(model)], stdout=subprocess.DEVNULL
    ) as launcher:
        time.sleep(1.5)
        os.kill(int((tmp_path / "pid1").read_text()), signal.SIGKILL)
        assert launcher.wait(timeout=10) != 0
    assert (tmp_path / "out.npz").read_text() == "old"


def test_mpi_is_opened_only_when_it_is_used(model, stacks, monkeypatch):
    monkeypatch.setenv("SKEWLINE_MPI_LIBRARY", "/absent/libmpi.so")
    words = streaming(model)[1:]
    assert "cannot open MPI: /absent/libmpi.so" in command(*words, status=1).stderr
    command(*(word if word != "mpi" else "cpu:0" for word in words))
    with pytest.raises(skewline.OptionError, match="mpi alone"):
        skewline.InferenceSession(model, devices=["mpi", "cpu:0"])


def test_a_forecast_counts_the_bytes_on_a_slow_link(model):
    def forecasts(link):
        report = command(
            "plan", model, "--link", link, "--ranks", "2,4,64", "--hint", "n=10", "--json"
        ).stdout
        return json.loads(report)["forecasts"]

    two, four = forecasts("8 kbit/s")
    assert (two["ranks"], four["ranks"], two["bound_by"]) == (2, 4, "link")
    # Rank 0 sends the second rank `b`, `a` and `i`.
    assert two["requests_per_second"] == pytest.approx(1000 / (2 * 10 * 48 * 4 + 8))
    assert four["bytes_per_rank"] < two["bytes_per_rank"]
    assert forecasts("1kB")[0] == two
    assert forecasts("100 TB/s")[0]["bound_by"] == "compute"
    assert "--link" in command("plan", model, "--devices", "mpi", status=2).stderr
    assert "bits or bytes" in command("plan", model, "--link", "1Gb/s", status=2).stderr
