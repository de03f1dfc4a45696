"""The convolutions that only large or wide maps reach, against unoptimized ONNX Runtime."""

import numpy as np
import pytest

import skewline
from helpers import assert_same, model_of, oracle

pytestmark = pytest.mark.usefixtures("vector_target")


def sessions(body, feed, threads=2, **weights):
    """Only the channels of the input are fixed."""
    model = model_of(body, feed, dynamic=True, **weights)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = feed["x"].shape[1]
    return skewline.InferenceSession(model, backend="native", threads=threads), oracle(model)


def check(body, inputs, threads=2, **weights):
    ours, theirs = sessions(body, {"x": inputs[0]}, threads, **weights)
    for x in inputs:
        assert_same(ours.run(None, {"x": x}), theirs.run(None, {"x": x}))
    return ours


EXPAND = "e = Conv(m, wide, b) a = Gelu(e)"
BLOCKS = {
    "pd": f"{EXPAND} y = Conv<group=48, pads=[1,1,1,1], strides=[2,1]>(a, w, b)",
    "dp": "d = Conv<group=16, pads=[2,2,2,2]>(m, own) y = Conv(d, wide, b)",
    "pdp": f"{EXPAND} d = Conv<group=48, pads=[1,1,1,1]>(a, w) p = Conv(d, narrow) y = Add(p, m)",
    "pp": f"{EXPAND} p = Conv(a, narrow) s = Add(p, m) y = Tanh(s)",
    "dpp": "d = Conv<group=16, pads=[2,1,0,2]>(m, own) e = Conv(d, wide, b) a = Relu(e) y = Conv(a, narrow)",
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("body", BLOCKS.values(), ids=BLOCKS)
def test_a_block_of_open_size_is_one_kernel_at_every_size(body, threads, draw):
    weights = {"wide": draw(48, 16, 1, 1) / 4, "b": draw(48), "w": draw(48, 1, 3, 3)}
    weights |= {"own": draw(16, 1, 5, 5), "narrow": draw(16, 48, 1, 1) / 20}
    shapes = [(1, 5, 7), (9, 23, 19), (2, 97, 93), (1, 3, 3001), (0, 5, 7)]
    inputs = [draw(batch, 16, height, width) for batch, height, width in shapes]
    session = check(f"m = MaxPool<kernel_shape=[1,2]>(x) {body}", inputs, threads, **weights)
    # The others are the pool, and a change of layout at each end.
    assert session.describe().splitlines()[1].split()[3] == "4"


@pytest.mark.parametrize("taps", [3, 5, 7])
@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("channels", [9, 32, 43])
def test_a_depthwise_window_slides(taps, stride, channels, draw):
    maps = [draw(2, channels, 4, width) for width in (7, 13, 14, 19, 44)]
    weights = {"w": draw(channels, 1, 2, taps), "b": draw(channels)}
    for left, right in [(taps // 2, taps // 2), (0, taps // 2), (taps // 2, 0), (taps - 1, 1), (1, taps - 1)]:
        conv = f"Conv<group={channels}, strides=[1,{stride}], pads=[1,{left},0,{right}]>(x, w, b)"
        check(f"c = {conv}  y = Relu(c)", maps, **weights)


@pytest.mark.parametrize(("groups", "width"), [(3, 2), (13, 2), (2, 4), (11, 4), (5, 8), (3, 16)])
@pytest.mark.parametrize("window", ["pads=[1,1,1,1]", "strides=[2,2], pads=[1,1,0,1]", "dilations=[1,2]"])
def test_narrow_groups_share_vectors_but_not_their_values(groups, width, window, draw):
    channels = groups * width
    maps = [draw(2, channels, 4, 5), draw(1, channels, 9, 17)]
    maps[1][0, 1, 5, 5], maps[1][0, -1, 2, 12] = np.inf, np.nan
    body = f"c = Conv<group={groups}, {window}>(x, w, b)  y = Neg(c)"
    check(body, maps, w=draw(channels, width, 3, 3), b=draw(channels))


def test_a_sliding_window_adds_its_residual_once(draw):
    body = "m = MaxPool<kernel_shape=[1,2]>(x)  c = Conv<group=43, pads=[2,2,2,2]>(m, w)  y = Add(c, m)"
    check(body, [draw(2, 43, 4, 12)], w=draw(43, 1, 5, 5))


@pytest.mark.parametrize(
    "window", ["pads=[1,2,0,1]", "strides=[2,2], pads=[1,1,1,1]", "dilations=[2,3], pads=[5,70,0,3]"]
)
def test_wide_rows_are_read_in_place(window, draw):
    inputs = [draw(1, 5, 5, 131), draw(2, 5, 13, 509)]
    check(f"c = Conv<{window}>(x, w, b) y = Sigmoid(c)", inputs, w=draw(19, 5, 3, 4), b=draw(19))


@pytest.mark.parametrize("dilations", [(2, 2), (1, 3), (4, 2)])
@pytest.mark.parametrize("after", ["y = Add(c, x)", "y = Mul(c, gain)"])
def test_winograds_patches_follow_a_dilation(dilations, after, draw):
    maps = [draw(batch, 19, height, width) for batch, height, width in [(1, 1, 3), (2, 9, 14), (1, 37, 50)]]
    maps[2][0, 1, 5, 8], maps[2][0, -1, 30, 49] = np.inf, np.nan
    body = f"c = Conv<dilations={list(dilations)}, pads={2 * list(dilations)}>(x, w, b)  {after}"
    check(body, maps, w=draw(19, 19, 3, 3), b=draw(19), gain=draw(19, 1, 1))


@pytest.mark.parametrize(
    ("window", "planes", "groups"),
    [
        ("pads=[1,1,1,1,1,1]", 3, 1),
        ("strides=[2,1,1], dilations=[2,1,2], pads=[3,0,1,0,2,2]", 2, 1),
        ("pads=[1,1,1,0,1,1]", 1, 2),
    ],
)
def test_winograds_patches_in_a_volume(window, planes, groups, draw):
    volumes = [draw(batch, 19 * groups, *sizes) for batch, *sizes in [(1, 1, 2, 3), (2, 5, 13, 18)]]
    volumes[1][1, 3, 1, 6, 7], volumes[1][0, -1, 3, 0, 17] = np.inf, np.nan
    weights = {"w": draw(34, 19, planes, 3, 3), "b": draw(34), "gain": draw(34, 1, 1, 1)}
    check(f"c = Conv<group={groups}, {window}>(x, w, b)  y = Mul(c, gain)", volumes, **weights)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("window", "taps", "sizes"),
    [
        ("dilations=[6,12], pads=[6,12,6,12]", (3, 3), [(1, 5, 7), (3, 17, 23), (0, 5, 7)]),
        ("dilations=[5,7], strides=[2,3], pads=[11,9,8,20]", (3, 4), [(2, 3, 2), (1, 13, 20)]),
        ("dilations=[40], pads=[160,0]", (5,), [(1, 1), (2, 131)]),
        ("pads=[1,1,1,1,1,1]", (3, 2, 3), [(1, 1, 1, 1), (2, 2, 3, 5)]),
    ],
)
def test_taps_in_the_padding_are_left_out(window, taps, sizes, threads, draw):
    maps = [draw(batch, 67, *rest) for batch, *rest in sizes]
    body = f"c = Conv<{window}>(x, w, b)  r = Conv<{window}>(x, v)  s = Add(c, r)  t = Relu(s)  y = Neg(t)"
    check(body, maps, threads, w=draw(109, 67, *taps), v=draw(109, 67, *taps), b=draw(109))


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("dilation", [2, 5, 16])
def test_edge_pixels_with_the_same_taps_make_one_run(stride, dilation, draw):
    maps = [draw(1, 19, 3, width) for width in (2, 9, 20, 47)]
    window = f"strides=[1,{stride}], dilations=[1,{dilation}], pads=[0,{3 * dilation + 1},1,{2 * dilation}]"
    check(f"y = Conv<group=19, {window}>(x, w, b)", maps, w=draw(19, 1, 2, 3), b=draw(19))


@pytest.mark.parametrize(("taps", "dilation"), [(3, 1), (4, 2), (7, 3), (11, 5)])
def test_a_long_line(taps, dilation, draw):
    reach = (taps - 1) * dilation
    body = (
        f"c = Conv<dilations=[{dilation}], pads=[{reach // 2},{reach - reach // 2}]>(x, w, b) y = Add(c, x)"
    )
    check(body, [draw(1, 19, 70), draw(2, 19, 1531)], w=draw(19, 19, taps), b=draw(19))


@pytest.mark.parametrize("outlier", [-3e38, 1e12, np.inf, np.nan])
def test_an_outlier_on_a_long_line_stays_within_its_windows(outlier, draw):
    x = draw(1, 17, 1201)
    ours, theirs = sessions("y = Conv<dilations=[2]>(x, w)", {"x": x}, w=draw(17, 17, 7) / 8)
    x[0, 3, 601] = outlier
    (got,), (want,) = ours.run(None, {"x": x}), theirs.run(None, {"x": x})
    is_reached = np.isin(np.arange(want.shape[-1]), 601 - 2 * np.arange(7))
    assert_same([got[..., ~is_reached]], [want[..., ~is_reached]])
    assert_same([got[..., is_reached]], [want[..., is_reached]])


def test_weights_that_are_all_subnormal_are_kept(draw):
    check("y = Conv(x, w)", [1e30 * draw(1, 9, 3, 5)], w=draw(19, 9, 1, 1) * np.float32(1e-39))


def test_a_dead_channel_gives_zeros(draw):
    x, w, b = draw(1, 9, 3, 5), draw(19, 9, 1, 1), draw(19)
    w[4], b[4] = w[4] * np.float32(1e-40), 1e-40
    ours, theirs = sessions("y = Conv(x, w, b)", {"x": x}, w=w, b=b)
    got = ours.run(None, {"x": x})
    assert_same(got, theirs.run(None, {"x": x}))
    assert not got[0][:, 4].any()


@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"), [(8, 4, 4), (6, 8, 8), (9, 16, 16), (2, 24, 24), (4, 9, 5), (2, 8, 40)]
)
def test_groups_share_winograds_panels_but_not_their_values(groups, inputs, outputs, draw):
    maps = [draw(batch, groups * inputs, side, side + 3) for batch, side in [(1, 7), (2, 41), (1, 14)]]
    maps[2][0, 1, 5, 5] = np.inf
    maps[2][0, -1, 9, 2] = np.nan
    weights = {"w": draw(groups * outputs, inputs, 3, 3), "b": draw(groups * outputs)}
    check(
        f"c = Conv<group={groups}, pads=[1,1,1,1]>(x, w, b)  y = Mul(c, gain)",
        maps,
        gain=draw(groups * outputs, 1, 1),
        **weights,
    )


@pytest.mark.parametrize("outputs", [8, 16, 32, 64])
@pytest.mark.parametrize("window", ["strides=[2,2], pads=[1,1,1,1]", "dilations=[1,2]"])
def test_wide_groups_are_read_in_place(outputs, window, draw):
    maps = [draw(2, 3 * 5, 3, 9), draw(1, 3 * 5, 40, 61)]
    maps[1][0, 7, 20, 20] = np.nan
    body = f"c = Conv<group=3, {window}>(x, w, b)  y = Tanh(c)"
    check(body, maps, w=draw(3 * outputs, 5, 3, 3) / 6, b=draw(3 * outputs))
