"""Writing a file loses no other file, and exposes none."""

import json
import os
import resource
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, assert_same, command, oracle, parse

FEED = {"x": Draw(9)(2, 32)}
TOOLS = {
    "optimize": {},
    "outline": {},
    "inline": {},
    "pipeline": {"stages": 2},
    "grad": {"loss": "y"},
}


def save(path, seed=0, location=None):
    """Returns the model's results."""
    draw = Draw(seed)
    body = "a = MatMul(x, u)  b = MatMul(a, v)  y = MatMul(b, w)"
    model = parse(f"g (float[n, 32] x) => (float[n, 32] y) {{ {body} }}", **{k: draw(32, 32) for k in "uvw"})
    onnx.save(model, path, save_as_external_data=bool(location), location=location)
    return results(path)


def results(path):
    return oracle(path).run(None, FEED)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("tool", TOOLS)
def test_the_input_keeps_data_that_is_named_after_the_output(tool):
    expected = save("m.onnx", location="m.onnx.data")
    os.rename("m.onnx", "original")
    getattr(skewline, tool)("original", "m.onnx", **TOOLS[tool])
    assert_same(results("original"), expected)
    oracle("m.onnx")


@pytest.mark.parametrize("backup", ["copy.onnx", "m.onnx.old"])
def test_a_copy_of_the_output_keeps_its_data(tmp_path, backup):
    old, new = save("m.onnx", 1, "m.onnx.data"), save("new.onnx", 2, "new.bin")
    shutil.copy("m.onnx", backup)
    for _ in range(2):
        skewline.optimize("new.onnx", "m.onnx")
        assert_same(results(backup), old)
        assert_same(results("m.onnx"), new)
        assert set(names(tmp_path)) == {
            backup,
            "m.onnx",
            "m.onnx.data",
            "m.onnx.1.data",
            "new.onnx",
            "new.bin",
        }


def test_only_the_replaced_models_own_data_is_removed(tmp_path):
    save("external.onnx", location="weights.bin")
    save("whole.onnx")
    (tmp_path / "m.onnx.data").write_text("notes")
    skewline.optimize("external.onnx", "m.onnx")
    skewline.optimize("whole.onnx", "m.onnx")
    skewline.optimize("whole.onnx", "external.onnx")
    assert names(tmp_path) == ["external.onnx", "m.onnx", "m.onnx.data", "weights.bin", "whole.onnx"]
    assert (tmp_path / "m.onnx.data").read_text() == "notes"


@pytest.mark.parametrize(
    "line",
    [
        "optimize m.onnx w.bin",
        "optimize m.conn.json m.00001_cpu.onnx",
        "optimize m.conn.json m.conn.json",
        "run m.onnx --input d.npz --output ./m.onnx",
        "run m.conn.json --input d.npz --output m.00002_cpu.onnx.data",
        "run m.onnx --input d.npz --output o.npz --trace o.npz",
        "plan m.onnx --html w.bin",
        "bench m.onnx --save-costs m.onnx",
        "train m.onnx --data d.npz --output o.onnx --checkpoint d.npz",
        "train m.onnx --data d.npz --output o.onnx --checkpoint m.onnx",
        "train m.onnx --data d.npz --output d.npz",
    ],
)
def test_a_command_refuses_to_write_over_what_it_needs(tmp_path, line):
    save("m.onnx", location="w.bin")
    skewline.split("m.onnx", ".", stages=2)
    np.savez("d.npz", **FEED, **({"target": [0, 1]} if "train" in line else {}))
    before = {name: (tmp_path / name).read_bytes() for name in names(tmp_path)}
    assert subprocess.run(["skewline", *line.split()], capture_output=True, check=False).returncode in (1, 2)
    assert {name: (tmp_path / name).read_bytes() for name in names(tmp_path)} == before


# It ends the process in place of the Nth change to a folder.
STOPPER = """
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>
static void count() { static int left = atoi(getenv("STOP_AT")); if (--left == 0) _exit(9); }
template <class... A> int call(const char* name, A... a) { count(); return ((int (*)(A...))dlsym(RTLD_NEXT, name))(a...); }
extern "C" int rename(const char* a, const char* b) { return call("rename", a, b); }
extern "C" int remove(const char* a) { return call("remove", a); }
"""


@pytest.fixture(scope="module")
def stop_at(tmp_path_factory):
    library = tmp_path_factory.mktemp("stopper") / "stopper.so"
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", library], input=STOPPER, text=True, check=True
    )

    def was_stopped(step, line):
        environment = os.environ | {"LD_PRELOAD": str(library), "STOP_AT": str(step)}
        done = subprocess.run(["skewline", *line.split()], env=environment, capture_output=True, check=False)
        assert done.returncode in (0, 9), done.stderr
        return done.returncode == 9

    return was_stopped


def test_at_each_step_of_its_replacement_a_model_is_the_old_or_the_new(tmp_path, stop_at):
    expected = [save(f"{name}.onnx", seed, f"{name}.bin")[0] for seed, name in enumerate(["old", "new"])]
    versions = []
    for step in range(1, 20):
        (folder := tmp_path / str(step)).mkdir()
        skewline.optimize("old.onnx", folder / "m.onnx")
        was_stopped = stop_at(step, f"optimize new.onnx {step}/m.onnx")
        for hidden in folder.glob(".*"):
            hidden.unlink()
        versions.append([np.allclose(results(folder / "m.onnx")[0], each) for each in expected].index(True))
        if not was_stopped:
            break
    assert versions[0] == 0
    assert versions[1:] == [1] * 4
    assert names(folder) == ["m.onnx", "m.onnx.data"]


def test_a_stopped_split_never_runs_as_a_mix_and_the_next_one_tidies_up(tmp_path, stop_at):
    os.mkdir("new")
    expected = [save("m.onnx", 1)[0], save("new/m.onnx", 2)[0]]
    outcomes = []
    for step in range(1, 20):
        skewline.split("m.onnx", "parts", stages=3)
        was_stopped = stop_at(step, "split new/m.onnx parts --stages 2")
        try:
            got = skewline.InferenceSession("parts/m.conn.json").run(None, FEED)[0]
            outcomes.append([np.allclose(got, each, atol=1e-3) for each in expected].index(True))
        except skewline.ModelError as error:
            outcomes.append("refused" if "has not finished" in str(error) else error)
        skewline.split("m.onnx", "parts", stages=1)
        assert [path.name for path in tmp_path.glob("parts/m.*.onnx")] == ["m.00001_cpu.onnx"]
        if not was_stopped:
            break
    assert outcomes == [0, 0, *["refused"] * 4, 1]


def test_a_split_removes_only_the_parts_that_the_last_one_wrote(tmp_path):
    save("m.onnx", location="w.bin")
    skewline.split("m.onnx", ".", stages=3)
    listed = json.loads((tmp_path / "m.conn.json").read_text())
    listed["parts"] += [{"file": name, "inputs": [], "outputs": []} for name in ("m.onnx", "notes.onnx")]
    (tmp_path / "m.conn.json").write_text(json.dumps(listed))
    (tmp_path / "notes.onnx").touch(), (tmp_path / "m.00009_mine.onnx").touch()
    skewline.split("m.onnx", ".", stages=1)
    parts = ["m.00001_cpu.onnx", "m.00001_cpu.onnx.data", "m.00009_mine.onnx"]
    assert names(tmp_path) == [*parts, "m.conn.ini", "m.conn.json", "m.onnx", "notes.onnx", "w.bin"]


def test_writers_at_the_same_time_leave_one_whole_model(tmp_path):
    expected = [save(f"{seed}.onnx", seed, f"{seed}.bin")[0] for seed in range(4)]
    os.mkdir("out")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda turn: skewline.optimize(f"{turn % 4}.onnx", "out/m.onnx"), range(16)))
    assert names(tmp_path / "out") == ["m.onnx", "m.onnx.data"]
    assert any(np.allclose(results("out/m.onnx")[0], each) for each in expected)


@pytest.mark.parametrize("private", ["m.onnx", "w.bin"])
def test_all_that_is_made_from_a_private_model_is_private(tmp_path, private):
    save("m.onnx", location="w.bin")
    os.chmod("w.bin", 0o644), os.chmod(private, 0o600)
    os.mkdir("out")
    for tool, options in TOOLS.items():
        getattr(skewline, tool)("m.onnx", f"out/{tool}.onnx", **options)
    skewline.split("m.onnx", "out", stages=2)
    trainer = skewline.Trainer("m.onnx")
    trainer.save("out/trained.onnx"), trainer.save_checkpoint("out/state.npz")
    skewline.optimize("m.onnx", "m.onnx")
    assert {path.stat().st_mode & 0o777 for path in [*tmp_path.glob("out/*"), *tmp_path.glob("m.*")]} == {
        0o600
    }


def test_a_replaced_file_keeps_its_mode_and_a_new_one_follows_the_umask(tmp_path):
    save("m.onnx", location="w.bin")
    os.chmod("w.bin", 0o644)
    np.savez("x.npz", **FEED)
    os.mkdir("out")

    def write_all():
        skewline.optimize("m.onnx", "out/m.onnx")
        skewline.Trainer("m.onnx").save_checkpoint("out/state.npz")
        command("run", "m.onnx", "--input", "x.npz", "--output", "out/y.npz", "--trace", "out/trace.json")
        return {path.stat().st_mode & 0o777 for path in (tmp_path / "out").iterdir()}

    assert write_all() == {0o644}
    for path in (tmp_path / "out").iterdir():
        path.chmod(0o660)
    assert write_all() == {0o660}


def test_data_may_be_a_link_only_within_the_folder_or_the_models_own_store(tmp_path):
    for folder in ("blobs", "snapshot", "download", "nested"):
        os.mkdir(folder)
    expected = save("blobs/m", location="w.bin")
    os.rename("blobs/w.bin", "blobs/w")
    os.symlink("../blobs/m", "snapshot/m.onnx"), os.symlink("../blobs/w", "snapshot/w.bin")
    assert_same(skewline.InferenceSession("snapshot/m.onnx").run(None, FEED), expected)
    shutil.copy("blobs/m", "nested/m.onnx"), shutil.copytree("blobs", "nested/store")
    os.symlink("store/w", "nested/w.bin"), os.symlink("nested", "current")
    assert_same(skewline.InferenceSession("current/m.onnx").run(None, FEED), expected)

    shutil.copy("blobs/m", "download/m.onnx"), os.symlink("../blobs/w", "download/w.bin")
    shutil.copy("blobs/m", "top.onnx"), os.symlink("../top.onnx", "download/linked.onnx")
    skewline.split("snapshot/m.onnx", "blobs", stages=1)
    (
        shutil.copy("blobs/m.conn.json", "download"),
        os.symlink("../blobs/m.00001_cpu.onnx", "download/m.00001_cpu.onnx"),
    )
    for name in ("m.onnx", "linked.onnx", "m.conn.json"):
        with pytest.raises(skewline.ModelError, match=r"is a link to .*blobs.*not inside the model's folder"):
            skewline.optimize(f"download/{name}")


def test_a_long_list_of_sizes_stays_where_shape_inference_can_read_it():
    pieces = ", ".join(f"p{index}" for index in range(200))
    graph = f"g (float[200, 2] x) => (float[1, 999] y) {{ {pieces} = Split(x, sizes)  y = MatMul(p5, w) }}"
    model, feed = parse(graph, sizes=np.ones(200, np.int64), w=Draw()(2, 999)), {"x": Draw(1)(200, 2)}
    expected = oracle(model).run(None, feed)
    assert_same(skewline.InferenceSession(model, backend="ort").run(None, feed), expected)
    onnx.save(model, "m.onnx", save_as_external_data=True, size_threshold=2000)
    skewline.inline("m.onnx", "out.onnx")
    assert_same(oracle("out.onnx").run(None, feed), expected)


def scaled_copies(outputs):
    model = parse(
        "g (float[2] x) => () {}", **{f"k{index}": np.float32(index) for index in range(len(outputs))}
    )
    for index, name in enumerate(outputs):
        model.graph.node.append(onnx.helper.make_node("Mul", ["x", f"k{index}"], [name]))
        model.graph.output.add(name=name)
    onnx.save(model, "m.onnx")


@pytest.mark.parametrize("shape", [(2,), (3, 2)], ids=["one", "stream"])
def test_outputs_need_no_descriptor_each(shape):
    scaled_copies([f"y/é{index}" for index in range(100)])
    np.save("x.npy", x := Draw()(*shape))
    line = f"skewline run m.onnx --input x.npy --output y.npz {'--stream' * (len(shape) - 1)}"
    subprocess.run(
        line.split(), check=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
    )
    with np.load("y.npz") as written:
        assert_same([written[f"y/é{index}"] for index in range(100)], [x * index for index in range(100)])


def test_names_that_an_archive_would_cut_short_are_refused(tmp_path):
    scaled_copies(["y\0a", "y\0b"])
    np.save("x.npy", Draw()(2))
    assert (
        r"'y\u0000a' holds a NUL"
        in command("run", "m.onnx", "--input", "x.npy", "--output", "y.npz", status=1).stderr
    )
    assert names(tmp_path) == ["m.onnx", "x.npy"]
