"""Compiled files: what they compute, when their lowered graph is used, and what is refused."""

import re
import struct

import numpy as np
import onnx
import pytest

import skewline
from helpers import assert_same, command, oracle, parse
from skewline import _native

MAPPED = "those of the compiled file"
BRANCHES = "then_branch = a () => (u) { u = MatMul(h, v) }, else_branch = b () => (t) { t = Neg(h) }"
LOOP = "body = l (int64 i, bool go, float[?, 64] s) => (on, next) { on = Identity(go)  m = MatMul(s, v)  next = Tanh(m) }"
ROWS = "float[n, 64] x", (3, 64), (17, 64)
IMAGE = "float[n, 8, ?, ?] x", (1, 8, 12, 12), (2, 8, 9, 14)
MODELS = {
    "layers": (*ROWS, "p = MatMul(x, w)  a = Add(p, b)  h = Gelu(a)  y = Gemm<transB = 1>(h, v)"),
    "tied": (*ROWS, "p = MatMul(x, w)  i = ArgMax<axis = 1>(p)  y = Gather(w, i)"),
    "computed sizes": (
        *ROWS,
        "j = Concat<axis = 0>(x, x)  s = Shape(j)  f = Flatten<axis = 0>(j)  r = Reshape(f, s)  y = MatMul(r, w)",
    ),
    "branches": (
        *ROWS,
        f"h = MatMul(x, w)  s = ReduceSum<keepdims = 0>(h)  c = Less(s, zero)  y = If(c) <{BRANCHES}>",
    ),
    "loop": (*ROWS, f"y = Loop(three, yes, x) <{LOOP}>"),
    "convolutions": (
        *IMAGE,
        "a = Conv<pads = [1, 1, 1, 1]>(x, k)  r = Relu(a)  y = Conv<group = 2, strides = [2, 2]>(r, g)",
    ),
    "fallback": (
        *ROWS,
        "p = MatMul(x, w)  q = Cast<to = 7>(p)  s = Cast<to = 8>(q)  y = StringConcat(s, mark)",
    ),
    "no nodes": (*ROWS, "y = Identity(x)"),
}


def build(name, draw):
    inputs, *shapes, body = MODELS[name]
    weights = {
        "w": draw(64, 64) / 8,
        "v": draw(64, 64) / 8,
        "b": draw(64),
        "k": draw(16, 8, 3, 3),
        "g": draw(8, 8, 3, 3),
    }
    scalars = {"zero": np.float32(0), "three": np.int64(3), "yes": np.True_, "mark": np.array("!", object)}
    model = parse(f"g ({inputs}) => (y) {{ {body} }}", **weights, **scalars)
    return model, [{"x": sign * x} for x in (draw(*shape) for shape in shapes) for sign in (1, -1)]


def assert_runs_like(session, model, feeds):
    reference = oracle(model)
    for feed in feeds:
        assert_same(session.run(None, feed), reference.run(None, feed))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.skw"


@pytest.mark.parametrize("name", MODELS)
def test_it_gives_the_bits_of_a_session_at_any_shape(name, draw, out):
    model, feeds = build(name, draw)
    skewline.compile(model, out, sample=feeds[0])
    plain, compiled = skewline.InferenceSession(model), skewline.InferenceSession(out)
    assert MAPPED in compiled.describe()
    assert (compiled.get_inputs(), compiled.get_outputs()) == (plain.get_inputs(), plain.get_outputs())
    assert_runs_like(compiled, model, feeds)
    for feed, result in zip(feeds, compiled.map(feeds), strict=True):
        assert_same(compiled.run(None, feed), plain.run(None, feed), 0)
        assert_same(result, plain.run(None, feed))


@pytest.mark.parametrize("to", ["int8", "int8-dynamic", "int4"])
def test_quantized_models(to, draw, out, tmp_path):
    model, feeds = build("layers", draw)
    skewline.quantize(model, tmp_path / "small.onnx", to, data=feeds)
    skewline.compile(tmp_path / "small.onnx", out)
    plain, compiled = skewline.InferenceSession(tmp_path / "small.onnx"), skewline.InferenceSession(out)
    assert MAPPED in compiled.describe()
    assert_same(compiled.run(None, feeds[2]), plain.run(None, feeds[2]), 0)


@pytest.mark.parametrize("name", ["layers", "convolutions"])
def test_another_vector_target(name, draw, out):
    targets = _native.vector_targets()
    if len(targets) < 2:
        pytest.skip("this processor has one vector target")
    model, feeds = build(name, draw)
    skewline.compile(model, out)
    _native.force_vector_target(targets[-1])
    try:
        with skewline.InferenceSession(out) as session:
            assert f"it is for {targets[0]}" in session.describe()
            assert f"this processor runs {targets[-1]}" in session.describe()
            assert_runs_like(session, model, feeds)
    finally:
        _native.force_vector_target("")


def test_a_file_of_another_build_still_opens(request):
    """The first build that had the format wrote this file, of y = Relu(x @ w) with the `w` below."""
    session = skewline.InferenceSession(request.path.with_name("version_1.skw"))
    assert "another build of Skewline wrote it" in session.describe()
    x, w = (
        np.sin(np.arange(32, dtype=np.float32)).reshape(2, 16),
        np.cos(np.arange(256, dtype=np.float32)).reshape(16, 16),
    )
    assert_same(session.run(None, {"x": x}), [np.maximum(x @ w, 0)])


@pytest.mark.parametrize(
    ("options", "origin"),
    [
        ({"stages": 2}, MAPPED),
        ({"replicas": 2, "threads": 2}, MAPPED),
        ({"backend": "native", "hints": {"n": 9}}, MAPPED),
        ({"stages": 3}, "fewer kernels than there are stages"),
        ({"backend": "ort"}, "another backend"),
        ({"max_memory": "64MiB"}, "memory budget"),
        ({"carry": {"y": "x"}}, "other carried states"),
    ],
)
def test_session_options(options, origin, draw, out):
    model, feeds = build("layers", draw)
    skewline.compile(model, out)
    session = skewline.InferenceSession(out, **options)
    assert origin in session.describe()
    assert ("mapped from the file" in session.describe()) == (
        origin != MAPPED and "max_memory" not in options
    )
    assert_runs_like(session, model, feeds)


def test_a_carried_state(draw, out):
    model, feeds = build("layers", draw)
    skewline.compile(model, out, carry="y=x")
    session = skewline.InferenceSession(out, carry="y=x")
    assert MAPPED in session.describe()
    first = session.run(None, feeds[0])[0]
    assert_same(session.run(None, {}), oracle(model).run(None, {"x": first}))


def test_it_stands_alone_and_opens_like_any_model(draw, out, tmp_path):
    model, feeds = build("layers", draw)
    source = tmp_path / "m.onnx"
    onnx.save(
        onnx.ModelProto.FromString(model.SerializeToString()),
        source,
        save_as_external_data=True,
        location="w.data",
    )
    np.savez(tmp_path / "in.npz", **feeds[0])
    assert "Wrote" in command("compile", source, out, "--threads", 2, "--input", tmp_path / "in.npz").stdout
    assert "a file of the model" in command("compile", source, source, status=2).stderr
    assert "a file of the model" in command("compile", source, tmp_path / "w.data", status=2).stderr
    (tmp_path / "w.data").unlink()

    command("compile", out, out)
    command("run", out, "--input", tmp_path / "in.npz", "--output", tmp_path / "y.npy")
    assert_same([np.load(tmp_path / "y.npy")], oracle(model).run(None, feeds[0]))
    assert "stage" in command("plan", out).stdout
    assert_runs_like(oracle(skewline.optimize(out)), model, feeds)
    assert_runs_like(skewline.InferenceSession(out.read_bytes()), model, feeds)


def test_a_failure_leaves_the_old_file(draw, out):
    out.write_text("old")
    with pytest.raises(skewline.InputError):
        skewline.compile(build("layers", draw)[0], out, sample={"x": draw(3, 5)})
    assert [path.read_text() for path in out.parent.iterdir()] == ["old"]


@pytest.fixture
def large(draw, out):
    """Its weight of 1 MiB spans several pieces, both as it came and packed."""
    model = parse("g (float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, w) }", w=draw(512, 512))
    skewline.compile(model, out)
    return model, [{"x": draw(2, 512)}]


def test_a_changed_bit_is_refused_or_never_read(large, out):
    whole = out.read_bytes()
    assert len(whole) < 2.01 * 2**20
    refused = {"auto": set(), "ort": set()}
    places = [*range(0, 64, 8), *range(100, len(whole), 200_000), len(whole) - 200, len(whole) - 1]
    for place in places:
        out.write_bytes(whole[:place] + bytes([whole[place] ^ 64]) + whole[place + 1 :])
        for backend, places_refused in refused.items():
            try:
                assert_runs_like(skewline.InferenceSession(out, backend=backend), *large)
            except skewline.ModelError as error:
                assert re.search(r"model\.skw: .*(damaged|no ONNX model)", str(error))  # noqa: PT017
                places_refused.add(place)
    assert refused["auto"] | refused["ort"] == set(places)
    assert 400_100 not in refused["auto"], "a session on packed weights does not read the plain ones"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda whole: whole[:20], "cut short"),
        (lambda whole: whole[:-1], "cut short"),
        (lambda whole: whole + b"\n", "damaged"),
        (
            lambda whole: whole[:8] + struct.pack("<Q", 2) + whole[16:],
            "format version 2; this release reads version 1",
        ),
    ],
)
@pytest.mark.usefixtures("large")
def test_a_file_of_another_length_or_version_is_refused(change, cause, out):
    out.write_bytes(change(out.read_bytes()))
    with pytest.raises(skewline.ModelError, match=rf"model\.skw: .*{cause}"):
        skewline.InferenceSession(out)


def test_a_session_outlives_its_file(large, out, draw):
    session = skewline.InferenceSession(out)
    skewline.compile(build("layers", draw)[0], out)
    assert_runs_like(session, *large)
