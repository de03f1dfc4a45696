"""Help, suggestions, JSON, the HTML page, and outputs that survive a failure."""

import json
import os
import pty
import re
import resource
import select
import shutil
import signal
import subprocess
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest

import skewline
from helpers import assert_same, command, oracle, parse
from seeded_encoder import Config, build

COMMANDS = [
    "run",
    "plan",
    "bench",
    "optimize",
    "quantize",
    "compile",
    "outline",
    "inline",
    "split",
    "pipeline",
    "grad",
    "train",
    "verify",
    "devices",
]
HOSTILE = "</text></svg><script>document.title='run'</script>&amp;"


@pytest.fixture
def model(tmp_path, draw):
    path = tmp_path / "m.onnx"
    body = "a = MatMul(x, w)  i = Identity(a)  b = Tanh(i)  y = MatMul(b, v)"
    onnx.save(
        parse(f"g (float[n, 64] x) => (float[n, 64] y) {{ {body} }}", w=draw(64, 64), v=draw(64, 64)),
        path,
        save_as_external_data=True,
        location="m.onnx.data",
    )
    return path


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example(name):
    assert f"Example: skewline {name} " in command(name, "--help").stdout


def test_a_mistyped_command_or_flag_gets_a_suggestion(model):
    assert "did you mean 'optimize'?" in command("optimise", model, model, status=2).stderr
    assert "did you mean '--stages'?" in command("plan", model, "--stage=2", status=2).stderr


def test_json_for_scripts(model):
    report = json.loads(command("optimize", model, model.with_stem("o"), "--json").stdout)
    assert (report["before"]["operators"]["Identity"], report["after"]["operators"]) == (
        1,
        {"MatMul": 2, "Tanh": 1},
    )
    assert json.loads(command("outline", model, model.with_stem("f"), "--json").stdout) == {
        "functions": [],
        "graph_nodes": 4,
        "all_nodes": 4,
    }
    assert json.loads(command("verify", model, model.with_stem("o"), "--json").stdout) == {"agree": True}


def test_a_script_for_onnxruntime_needs_only_another_import(model, draw):
    feed = {"x": draw(2, 64)}
    session = skewline.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    assert_same(session.run(["y"], feed), oracle(model).run(["y"], feed))
    with pytest.raises(skewline.OptionError, match="CUDAExecutionProvider"):
        skewline.InferenceSession(model, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data + "\n"


@pytest.fixture
def page(tmp_path):
    encoder = build(Config(layers=8, width=256, heads=4, hidden=1024, vocabulary=9))
    last = encoder.graph.node[-1]
    encoder.graph.node.append(onnx.helper.make_node("Asinh", ["before"], [last.output[0]], HOSTILE))
    last.output[0] = "before"
    onnx.save(encoder, tmp_path / "m.onnx")
    command("plan", tmp_path / "m.onnx", "--stages", 2, "--threads", 2, "--html", tmp_path / "plan.html")
    return tmp_path / "plan.html"


def test_the_page_folds_layers_explains_fallbacks_and_keeps_names_as_text(page):
    parsed = Page(page.read_text())
    assert len(re.findall(r"× [34]\n", parsed.text)) == 2  # noqa: RUF001
    assert "1 Asinh: there is no native kernel" in parsed.text
    assert re.search(r"Cut: [\d.]+ KiB in \d tensors", parsed.text)
    assert HOSTILE in parsed.text
    assert not {"script", "link", "img"} & set(parsed.tags)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_sees_the_same(page, tmp_path):
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        f"--user-data-dir={tmp_path}/browser",
        "--dump-dom",
    ]
    dom = subprocess.run(
        ["chromium", *flags, page.as_uri()], capture_output=True, text=True, check=True, timeout=120
    ).stdout
    assert "<title>m.onnx</title>" in dom
    assert Page(dom).tags.count("rect") == Page(page.read_text()).tags.count("rect") > 10


def test_long_work_shows_itself_on_a_terminal(tmp_path):
    endless = """g (float[1] x) => (float[1] y) {
        y = Loop(trips, , x) <body = b (int64 i, bool go, float[1] a) => (bool on, float[1] c) {
            on = Identity(go)  c = Neg(a) }> }"""
    onnx.save(parse(endless, trips=np.array(2**62)), model := tmp_path / "m.onnx")
    screen, terminal = pty.openpty()
    with subprocess.Popen(["skewline", "verify", model, model], stderr=terminal) as process:
        os.close(terminal)
        shown = os.read(screen, 100) if select.select([screen], [], [], 60)[0] else b""
        process.kill()
    os.close(screen)
    assert shown.startswith(b"\rComparing for 1 s")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize(
    "words",
    [
        ["optimize", "m.onnx", "m.onnx"],
        ["split", "m.onnx", ".", "--cut", "a"],
        ["run", "m.onnx", "--input", "x.npz", "--output", "x.npz"],
    ],
)
def test_a_full_disk_or_a_kill_while_writing_changes_no_file(model, draw, words, is_killed):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    np.savez(model.with_name("x.npz"), x=draw(100, 64))
    command("split", model, model.parent, "--stages", 2)
    before = contents(model.parent)
    done = subprocess.run(
        ["skewline", *words],
        cwd=model.parent,
        preexec_fn=limit_file_size,
        restore_signals=False,
        capture_output=True,
        check=False,
    )
    assert done.returncode == (-signal.SIGXFSZ if is_killed else 1)
    assert is_killed or b"cannot write" in done.stderr
    assert contents(model.parent) == before


def test_a_model_with_external_data_may_replace_itself(model, draw):
    feed = {"x": draw(2, 64)}
    expected = oracle(model).run(None, feed)
    command("optimize", model, model)
    assert sorted(path.name for path in model.parent.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert model.with_name("m.onnx.data").stat().st_nlink == 1
    assert_same(oracle(model).run(None, feed), expected)
