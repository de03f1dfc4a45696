"""Normalizations over a sample's positions, in both layouts, against float64."""

import numpy as np
import pytest

import skewline
from helpers import assert_same, model_of, oracle

pytestmark = pytest.mark.usefixtures("vector_target")

CHANNELS = 36
SIZES = [(1, 1, 1), (3, 5, 7), (2, 131, 127), (0, 2, 2)]
EXPORTED = "g = Reshape(p, grouped)  n = InstanceNormalization<epsilon=0.01>(g, scale, bias)  s = Shape(p)  y = Reshape(n, s)"
# A pool of one pixel changes nothing but the layout.
LAYOUTS = {"first": "p = Identity(x)", "last": "p = MaxPool<kernel_shape=[1,1]>(x)"}


def session_of(body, threads=2, **weights):
    model = model_of(body, {"x": np.float32([[[[0]]]])}, dynamic=True, **weights)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = CHANNELS
    return skewline.InferenceSession(model, backend="native", threads=threads, stages=1), model


def normalized(x, groups, scale, bias):
    rows = np.float64(x).reshape(len(x), groups, np.prod(x.shape[1:]) // groups)
    centred = rows - rows.mean(2, keepdims=True)
    normal = (centred / np.sqrt((centred**2).mean(2, keepdims=True) + 0.01)).reshape(x.shape)
    scale, bias = (np.repeat(each, CHANNELS // len(each))[:, None, None] for each in (scale, bias))
    return np.float32(normal * scale + bias)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(
    ("body", "groups", "parameters"),
    [
        ("y = InstanceNormalization<epsilon=0.01>(p, scale, bias)", CHANNELS, CHANNELS),
        ("y = GroupNormalization<epsilon=0.01, num_groups=4>(p, scale, bias)", 4, CHANNELS),
        (EXPORTED, 1, 1),
        (EXPORTED, 3, 3),
    ],
)
def test_every_spelling_at_every_size(layout, body, groups, parameters, draw):
    scale, bias = draw(parameters), draw(parameters)
    session, _ = session_of(f"{layout}  {body}", scale=scale, bias=bias, grouped=np.array([0, groups, -1]))
    for batch, height, width in SIZES[: 3 if body == EXPORTED else 4]:
        x = draw(batch, CHANNELS, height, width) + draw(batch, CHANNELS, 1, 1) + draw(height, 1)
        assert_same(session.run(None, {"x": x}), [normalized(x, groups, scale, bias)])


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_large_mean_does_not_cancel_the_variance(layout, draw):
    x, scale, bias = draw(1, CHANNELS, 131, 127) + 3000, draw(CHANNELS), draw(CHANNELS)
    body = f"{layout}  y = GroupNormalization<epsilon=0.01, num_groups=4>(p, scale, bias)"
    got = [session_of(body, threads, scale=scale, bias=bias)[0].run(None, {"x": x}) for threads in (1, 2)]
    assert_same(got[0], [normalized(x, 4, scale, bias)], 1e-4)
    np.testing.assert_array_equal(*got)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_an_infinity_spoils_only_its_group(layout, draw):
    x, scale, bias = draw(2, CHANNELS, 5, 7), draw(CHANNELS), draw(CHANNELS)
    want = normalized(x, 4, scale, bias)
    x[1, 10, 2, 3], want[1, 9:18] = np.inf, np.nan
    body = f"{layout}  y = GroupNormalization<epsilon=0.01, num_groups=4>(p, scale, bias)"
    assert_same(session_of(body, scale=scale, bias=bias)[0].run(None, {"x": x}), [want])


def test_an_export_between_convolutions_keeps_their_layout(draw):
    body = f"p = Conv(x, w)  {EXPORTED.replace('y =', 'm =')}  y = Conv(m, w)"
    weights = {"w": draw(CHANNELS, CHANNELS, 1, 1), "scale": draw(3), "bias": draw(3)}
    session, model = session_of(body, grouped=np.array([0, 3, -1]), **weights)
    feed = {"x": draw(2, CHANNELS, 5, 7)}
    assert_same(session.run(None, feed), oracle(model).run(None, feed))
    # The moments, the factors and their use, two convolutions, and a change of layout at each end.
    assert session.describe().splitlines()[1].split()[3] == "7"


@pytest.mark.parametrize(
    ("grouped", "back"),
    [((1, 3, -1), (2, 36, 5, 7)), ((2, 5, -1), (2, 36, 5, 7)), ((2, 3, -1), (2, 35, 6, 6))],
)
def test_other_reshapes_are_no_groups_of_channels(grouped, back, draw):
    body = "g = Reshape(x, grouped)  n = InstanceNormalization(g, scale, bias)  y = Reshape(n, back)"
    feed = {"x": draw(2, CHANNELS, 5, 7)}
    model = model_of(
        body,
        feed,
        grouped=np.array(grouped),
        back=np.array(back),
        scale=draw(grouped[1]),
        bias=draw(grouped[1]),
    )
    assert_same(
        skewline.InferenceSession(model, backend="native").run(None, feed), oracle(model).run(None, feed)
    )


def test_groups_must_divide_the_channels(draw):
    body = "y = GroupNormalization<num_groups=5>(x, scale, scale)"
    with pytest.raises(skewline.Error, match="36 channels do not make 5 groups"):
        session_of(body, scale=draw(CHANNELS))[0].run(None, {"x": draw(1, CHANNELS, 5, 1)})
