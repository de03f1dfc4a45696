"""A converted model computes what ONNX Runtime computes from the original, or the node in the way is named."""

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, assert_same, command, model_of, oracle, parse

RULES = [line.split()[0] for line in command("optimize", "--list-rules").stdout.splitlines()[1:]]
draw = Draw()
FEED = {"x": draw(2, 4, 5, 6), "m": draw(3, 4)}
CONSTANTS = {
    **{f"i{n}".replace("-", "m"): np.array([n]) for n in (-2, -1, 0, 1, 2, 3)},
    "grow": np.float32([1, 1, 1.7, 2.5]),
    "shrink": np.float32([1, 1, 0.7, 0.6]),
    "mixed": np.float32([1, 1, 2, 0.6]),
    "none": np.float32([]),
    "sizes": np.array([2, 4, 3, 9]),
    "pads": np.array([0, 0, 1, 2, 0, 0, 2, 0]),
    "pair": np.array([1, 3]),
    "flat": np.array([-1, 6]),
    "half": np.float32(0.5),
    "yes": np.array(True),
    "no": np.array(False),
    "c": draw(4),
    "d": draw(4),
    "var": np.abs(draw(4)),
    "two": draw(2),
    "w": draw(4, 4),
    "kernel": draw(4, 2, 3, 3),
    "grid": draw(2, 3, 3, 2),
    "rois": np.float32([[0.5, 1, 4, 3]]),
    "places": np.array([[1, 0, 2, 0]]),
}
ASYMMETRIC = 'coordinate_transformation_mode="asymmetric"'


def build(body, opset):
    used = {
        name: value
        for name, value in CONSTANTS.items()
        if name in body.translate(str.maketrans("(),", "   ")).split()
    }
    return model_of(body, FEED, "y", opset, **used)


def converted(model, opset):
    result = skewline.optimize(model, opset=opset, skip=RULES)
    assert result.opset_import[0].version == opset
    return result


# Each of these goes from its own opset to the other, and back again.
ROUND_TRIPS = [
    *[(f"y = {kind}{axis}(x)", *opsets) for kind in ("Softmax", "LogSoftmax", "Hardmax") for axis in ("", "<axis=2>", "<axis=-1>") for opsets in ((12, 13), (13, 9))],
    ('y = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 1.5]>(x)', 7, 19),
    ("y = Upsample(x, grow)", 9, 13),
    ('y = Resize<mode="linear">(x, grow)', 10, 13),
    ('y = Resize<mode="linear">(x, shrink)', 10, 11),
    ("y = Resize(x, grow)", 10, 19),
    ("y = Resize(x, shrink)", 10, 19),
    ('y = Resize<mode="cubic">(x, none, none, sizes)', 11, 18),
    ('y = Resize<mode="linear">(x, "", grow)', 19, 11),
    ("y = Slice<starts=[1, -3], ends=[4, 99], axes=[1, 3]>(x)", 9, 13),
    ("y = Slice(x, i1, im1, im2, i1)", 13, 9),
    ("y, at = TopK<k=2, axis=2>(x)", 9, 13),
    ("y = Clip<max=0.3>(x)", 10, 13),
    ("y = Clip(x, half)", 13, 10),
    ("y = Pad<pads=[0, 0, 1, 2, 0, 0, 2, 0], value=1.5>(x)", 10, 18),
    ("y = Pad(x, pair, half, im2)", 18, 10),
    ("y = Gemm<beta=3.0>(m, w)", 13, 9),
    ("y = Dropout(x, half, no)", 13, 9),
    ("a = Unsqueeze(x, im2) b = Squeeze(a, i3) y = ReduceSum<keepdims=0>(b, im1)", 13, 10),
    ("a = ReduceMean<axes=[1, 3]>(x) b = ReduceMax(x) y = Add(a, b)", 11, 18),
    ("y = ReduceMin<noop_with_empty_axes=1>(x, im1)", 18, 13),
    ("a, y = Split<axis=1, split=[1, 3]>(x)", 11, 18),
    ("a, y = Split<axis=3>(x)", 13, 18),
    ("a, y = Split<axis=2, num_outputs=2>(x)", 18, 13),
    ("y = Shape<start=1, end=-1>(x)", 15, 13),
    ("y = Reshape<allowzero=1>(x, flat)", 14, 13),
    ("y = BatchNormalization<spatial=1>(x, c, d, d, var)", 7, 15),
    ("y = RoiAlign<output_height=2, output_width=2>(x, rois, i1)", 10, 16),
    ('y = GridSample<mode="bicubic">(x, grid)', 16, 20),
    ("y = GridSample(x, grid)", 20, 16),
    ("u = Unsqueeze(x, im1) y = DFT(u)", 17, 20),
    ("u = Unsqueeze(x, im1) y = DFT(u)", 20, 17),
    ("y = MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, dilations=[1, 1]>(x)", 12, 22),
    ("y = If(yes) <then_branch = a () => (float[] t) { t = Softmax<axis=1>(x) }, else_branch = b () => (float[] e) { e = Neg(x) }>", 12, 14),
]  # fmt: skip


@pytest.mark.parametrize(("body", "own", "other"), ROUND_TRIPS)
def test_results_are_kept_there_and_back(body, own, other):
    model = build(body, own)
    want = oracle(model).run(None, FEED)
    there = converted(model, other)
    assert_same(oracle(there).run(None, FEED), want)
    assert_same(oracle(converted(there, own)).run(None, FEED), want)


@pytest.mark.parametrize(
    ("body", "own", "other"),
    [
        ("h = Cast<to=10>(x) y = Clip<min=-0.5>(h)", 9, 12),
        ("y = GroupNormalization<num_groups=2>(x, two, two)", 18, 21),
        ("t = Slice<starts=[0], ends=[1]>(m) y = Scatter(m, places, t)", 9, 13),
        ("y, a, b, saved, other = BatchNormalization(x, c, d, d, var)", 12, 15),
    ],
)
def test_results_are_kept_on_the_way_up(body, own, other):
    model = build(body, own)
    assert_same(oracle(converted(model, other)).run(None, FEED), oracle(model).run(None, FEED))


def test_opsets_before_7_align_operands_from_an_axis():
    body = "a = Add<broadcast=1, axis=1>(x, c) b = PRelu(a, d) y = Dropout<is_test=1>(b)"
    shifted = FEED["x"] + CONSTANTS["c"][:, None, None]
    want = np.where(shifted < 0, shifted * CONSTANTS["d"][:, None, None], shifted)
    assert_same(oracle(converted(build(body, 6), 13)).run(None, FEED), [want])


@pytest.mark.parametrize(
    ("body", "own", "other", "reason"),
    [
        ("y = Resize(x, mixed)", 10, 11, "its scales are mixed"),
        ('y = Resize<mode="linear">(x, none, grow)', 11, 10, "asymmetric"),
        (f"y = Resize<{ASYMMETRIC}>(x, none, grow)", 11, 10, "rounds"),
        (
            'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(x, none, grow)',
            11,
            13,
            "tf_half",
        ),
        ("y = GroupNormalization<num_groups=2>(x, c, d)", 21, 18, "one scale for a whole group"),
        ("y = RoiAlign(x, rois, i1)", 16, 13, "half a pixel"),
        ("y = Slice(x, i0, i3, i2, i2)", 10, 9, "steps"),
        ("s = ReduceMax<keepdims=0>(m) y = Clip(x, s)", 11, 10, "constant"),
        ("y, kept = Dropout(x) z = Not(kept)", 11, 12, "its mask is read"),
        ("y = Dropout(x, half, yes)", 12, 11, "training mode"),
        ("y = ReduceSum<noop_with_empty_axes=1>(x)", 13, 12, "noop_with_empty_axes"),
        ("y = ArgMax<select_last_index=1>(x)", 12, 11, "select_last_index"),
        ("k = Cast<to=7>(two) y = Reshape<allowzero=1>(m, k)", 14, 13, "may hold a 0"),
        ('y = Pad<mode="wrap">(x, pads)', 19, 18, "wrap"),
        ("y = Max(m, c)", 8, 7, "broadcast"),
        ("y = Cast<to=17>(x)", 19, 18, "float8"),
        ("y = LayerNormalization(m, c)", 17, 16, "no such operator"),
        ('y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2, 2]>(x, kernel)', 10, 11, "padding"),
        (
            "y = MaxPool<kernel_shape=[2, 2], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1>(x)",
            21,
            22,
            "window",
        ),
    ],
)
def test_what_would_change_is_refused(body, own, other, reason):
    with pytest.raises(
        skewline.ModelError, match=f"node with output 'y' from opset {own} to {other}: .*{reason}"
    ):
        converted(build(body, own), other)


def test_training_and_gradients_keep_the_meaning_of_an_old_model(tmp_path):
    body = """g (float[2,4,5,6] x) => (float[2,4,8,15] y, float loss) {
        r = Resize<mode="linear">(x, grow) p = Mul(r, k) y = Softmax<axis=2>(p) q = Mul(y, r) loss = ReduceSum<keepdims=0>(q) }"""
    model, feed = parse(body, 10, grow=CONSTANTS["grow"], k=draw(15)), {"x": FEED["x"]}
    want = oracle(model).run(None, feed)
    with_gradients = skewline.grad(model, loss="loss")
    onnx.checker.check_model(with_gradients)
    assert_same(oracle(with_gradients).run(["y", "loss"], feed), want)
    assert skewline.Trainer(model, loss="loss").step(feed) == pytest.approx(want[1], rel=1e-4)
