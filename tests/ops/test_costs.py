"""The work that `plan` and `split` report, against counts by hand, and what they say where they cannot tell."""

import json

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, command, parse

WIDTH = 64
W = Draw(1)(WIDTH, WIDTH)
PRODUCT = 2 * WIDTH * WIDTH  # of one row with W


@pytest.fixture
def plan(tmp_path):
    def run(model, *flags, feed=None, as_json=True, status=0):
        onnx.save(model, path := tmp_path / "m.onnx")
        if feed is not None:
            np.savez(tmp_path / "in.npz", **feed)
            flags = (*flags, "--input", tmp_path / "in.npz")
        done = command("plan", path, *flags, *["--json"] * as_json, status=status)
        return done.stderr if status else json.loads(done.stdout) if as_json else done.stdout

    return run


def assert_work(plan, model, flops, hints=None, feed=None):
    """Elementwise nodes count too, which the tolerance is for."""
    hints = hints or {}
    planned = plan(model, *(f"--hint={name}={size}" for name, size in hints.items()), feed=feed)
    parted = skewline.split(model, stages=1, hints=hints, sample=feed)
    for report, (stage,) in ((planned, planned["stages"]), (parted, parted["parts"])):
        assert (report["lost_sizes"], stage["unknown"]) == ("", [])
        assert stage["flops"] == pytest.approx(flops, rel=0.05)


def test_sizes_are_followed_through_float_arithmetic_and_resize(plan):
    model = parse(
        """g (float[1, 1, h, 64] x) => (float[1, 1, ?, 64] y) {
            s = Shape(x)  f = Cast<to = 1>(s)  m = Mul(f, factors)  r = Ceil(m)  sizes = Cast<to = 7>(r)
            a = Resize(x, , , sizes)  b = Resize(a, , scales)  y = MatMul(b, w) }""",
        factors=np.float32([1, 1, 0.7, 1]),
        scales=np.float32([1, 1, 1.5, 1]),
        w=W,
    )
    assert_work(plan, model, 39 * PRODUCT, {"h": 37})


BRANCH = parse(
    """g (float[n, 64] x, bool c) => (float[n, 64] y) {
        y = If(c) <then_branch = t () => (float[n, 64] a) { a = MatMul(x, w) },
                   else_branch = e () => (float[n, 64] b) { p = MatMul(x, w)  q = Tanh(p)  b = MatMul(q, w) }> }
    """,
    w=W,
)


def test_the_dearer_branch_counts_unless_a_request_takes_the_other(plan, draw):
    assert_work(plan, BRANCH, 2 * 5 * PRODUCT, {"n": 5})
    assert_work(plan, BRANCH, 5 * PRODUCT, feed={"x": draw(5, WIDTH), "c": np.array(True)})


def test_a_loop_counts_once_for_each_trip(plan):
    model = parse(
        """g (float[n, 64] x) => (float[?, ?, ?] y) {
            s = Shape(x)  count = Gather(s, zero)
            last, rows = Loop(count, , x) <body = b (int64 i, bool c, float[?, ?] h) =>
                (bool d, float[?, ?] next, float[?, ?] row) { d = Identity(c)  next = MatMul(h, w)  row = Tanh(next) }>
            y = MatMul(rows, w) }""",
        zero=np.int64(0),
        w=W,
    )
    assert_work(plan, model, 2 * 7 * 7 * PRODUCT, {"n": 7})


def test_a_scan_counts_once_for_each_slice(plan):
    model = parse(
        """g (float[3, 64] h, float[3, t, 64] x) => (float[3, 64] last, float[t, 3, 64] y) {
            last, y = Scan <num_scan_inputs = 1, scan_input_axes = [1],
                            body = b (float[3, 64] s, float[3, 64] row) => (float[3, 64] next, float[3, 64] out) {
                p = MatMul(s, w)  next = Add(p, row)  out = Tanh(next) }> (h, x) }""",
        w=W,
    )
    assert_work(plan, model, 11 * 3 * PRODUCT, {"t": 11})


def test_a_request_tells_when_a_loop_ends(plan, draw):
    model = parse(
        """g (float[4, 64] x, float left) => (float[4, 64] y) {
            y, rest = Loop(, yes, x, left) <body = b (int64 i, bool c, float[4, 64] h, float n) =>
                (bool d, float[4, 64] next, float m) { next = MatMul(h, w)  m = Sub(n, one)  d = Greater(m, one) }> }""",
        yes=np.array(True),
        one=np.float32(1),
        w=W,
    )
    report = plan(model)
    assert "Loop" in report["lost_sizes"]
    assert "number of trips" in report["lost_sizes"]
    assert "flops" in report["stages"][0]["unknown"]
    assert_work(plan, model, 9 * 4 * PRODUCT, feed={"x": draw(4, WIDTH), "left": np.float32(10)})


def test_a_loop_whose_value_grows_is_not_counted_at_its_first_size(plan):
    model = parse(
        """g (float[1, 64] x) => (float[?, 64] y) {
            y = Loop(five, , x) <body = b (int64 i, bool c, float[?, 64] h) => (bool d, float[?, 64] next) {
                d = Identity(c)  p = MatMul(h, w)  next = Concat<axis = 0>(h, p) }> }""",
        five=np.int64(5),
        w=W,
    )
    report = plan(model)
    assert "whose shape changes" in report["lost_sizes"]
    assert report["stages"][0]["flops"] is None


def chosen_rows():
    model = parse(
        """g (float[n, 64] x, bool[n] keep) => (float[?, 64] y) {
            a = MatMul(x, w)  rows = Compress<axis = 0>(a, keep)  b = MatMul(rows, w)  c = Tanh(b)  y = MatMul(c, w) }""",
        w=W,
    )
    model.graph.node[1].name = "choose"
    return model


def test_work_after_sizes_that_follow_from_values_is_unknown_until_a_request_is_given(plan, draw):
    report = plan(chosen_rows(), "--hint=n=1000")
    assert report["stages"][0]["flops"] == pytest.approx(1000 * PRODUCT, rel=0.05)
    assert report["stages"][0]["unknown"] == ["flops"]
    text = plan(chosen_rows(), "--hint=n=1000", as_json=False)
    assert "0.008 + unknown" in text
    assert "Sizes are lost at Compress node 'choose'" in text
    assert "--input" in text
    feed = {"x": draw(30, WIDTH), "keep": np.arange(30) % 3 == 0}
    assert_work(plan, chosen_rows(), (30 + 2 * 10) * PRODUCT, feed=feed)


def test_split_shows_what_crosses_after_a_loss_as_unknown(tmp_path):
    onnx.save(chosen_rows(), path := tmp_path / "m.onnx")
    first, second = skewline.split(path, cut="b", hints={"n": 9})["parts"]
    assert (first["output_bytes"], second["input_bytes"], second["flops"]) == (None, None, None)
    assert first["input_bytes"] == 9 * WIDTH * 4 + 9
    text = command("split", path, "--cut", "b", "--dry-run").stdout
    assert "Sizes are lost at Compress node 'choose'" in text
    assert "This size was guessed: n" in text


def test_an_unknown_operator_is_named_and_has_no_figure(plan):
    model = parse("g (float[2, 64] x) => (float[2, 64] y) { y = vendor.Magic(x) }", imports=', "vendor": 1')
    report = plan(model)
    assert report["stages"][0]["flops"] is None
    assert "The work of vendor.Magic node" in report["lost_sizes"]
    assert "1 Magic, since there is no native kernel" in plan(model, as_json=False)


def test_hints_that_do_not_suit_the_model_are_blamed(plan):
    model = parse(
        """g (float[1, 1, h, 8] x, float[1, 1, g, 8] z) => (float[1, 1, ?, 8] y) {
            s = Shape(x)  f = Cast<to = 1>(s)  r = Sqrt(f)  m = Mul(r, r)  n = Round(m)  sizes = Cast<to = 7>(n)
            a = Resize(x, , , sizes)  y = Add(a, z) }"""
    )
    assert plan(model, "--hint=h=6", "--hint=g=6")["lost_sizes"] == ""
    complaint = plan(model, "--hint=h=6", "--hint=g=7")["lost_sizes"]
    assert "Add node" in complaint
    assert "--hint" in complaint


def test_only_the_sizes_that_nobody_gave_are_called_guesses(plan):
    model = parse("g (float[b, n, 64] x) => (float[b, n, 64] y) { y = MatMul(x, w) }", w=W)
    assert plan(model, "--hint=n=3")["guessed"] == ["b"]
    assert "guessed" not in plan(model, "--hint=n=3", "--hint=b=2", as_json=False)


def test_a_named_size_that_the_model_fixes_is_not_guessed(plan):
    model = parse(
        """g (float[n, 64] x, float[p, width] past) => (float[?, width] present) {
            k = MatMul(x, w)  present = Concat<axis = 0>(k, past) }""",
        w=W,
    )
    report = plan(model, "--hint=n=3")
    assert (report["sizes"], report["guessed"]) == ({"n": 3, "p": 1, "width": 64}, ["p"])


def test_the_work_inside_a_function_counts(plan):
    model = parse(
        """g (float[n, 64] x) => (float[n, 64] y) { a = local.layer(x, w)  y = local.layer(a, w) }
        <domain: "local", opset_import: ["": 21]> layer (h, m) => (out) { p = MatMul(h, m)  out = Tanh(p) }""",
        imports=', "local": 1',
        w=W,
    )
    assert_work(plan, model, 2 * 6 * PRODUCT, {"n": 6})


CODES = np.random.default_rng(2).integers(-128, 128, (WIDTH, WIDTH), np.int8)


@pytest.mark.parametrize(
    "body",
    [
        "q, s, z = DynamicQuantizeLinear(x)  p = MatMulInteger(q, codes, z)  f = Cast<to = 1>(p)  y = Mul(f, s)",
        "y = com.microsoft.DynamicQuantizeMatMul(x, codes, scale)",
        """q = QuantizeLinear(x, scale, zero)  p = QLinearMatMul(q, scale, zero, codes, scale, zero, scale, zero)
           y = DequantizeLinear(p, scale, zero)""",
        "y = com.microsoft.MatMulNBits<K = 64, N = 64, bits = 4, block_size = 32>(x, nibbles, scales)",
    ],
)
def test_a_quantized_product_is_as_much_work_as_one_of_floats(plan, body):
    model = parse(
        f"g (float[n, 64] x) => (float[n, 64] y) {{ {body} }}",
        imports=', "com.microsoft": 1',
        codes=CODES,
        scale=np.float32(0.1),
        zero=np.int8(0),
        nibbles=CODES.view(np.uint8)[:, :32].reshape(WIDTH, 2, 16),
        scales=Draw(3)(WIDTH * 2),
    )
    assert_work(plan, model, 9 * PRODUCT, {"n": 9})


def test_a_depthwise_convolution_weighs_more_than_its_few_operations():
    depthwise, pointwise = "Conv<group = 48, pads = [1, 1, 1, 1]>(x{}, thin)", "Conv(x{}, square)"
    layers = " ".join(f"x{i + 1} = {(depthwise if i < 8 else pointwise).format(i)}" for i in range(12))
    model = parse(
        f"g (float[1, 48, 16, 16] x0) => (float[1, 48, 16, 16] x12) {{ {layers} }}",
        thin=Draw(1)(48, 1, 3, 3),
        square=Draw(2)(48, 48, 1, 1),
    )
    parts = skewline.split(model, stages=2, estimate=True)["parts"]
    assert [part["flops"] / (48 * 16 * 16) for part in parts] == [8 * 18, 4 * 96]
