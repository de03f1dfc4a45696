"""GroupQueryAttention, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import skewline
from helpers import assert_same, model_of, oracle

HEADS, SHARED = 6, 2
SLOTS = [
    "q",
    "k",
    "v",
    "past_k",
    "past_v",
    "lengths",
    "total",
    "cos",
    "sin",
    "positions",
    "bias",
    "sinks",
    "",
    "",
    "q_norm",
    "k_norm",
]


def attention(feed, attributes=""):
    operands = [name if name in feed else '""' for name in SLOTS]
    while operands[-1] == '""':
        operands.pop()
    body = f"y, keys, values = com.microsoft.GroupQueryAttention <num_heads={HEADS}, kv_num_heads={SHARED}{attributes}> ({', '.join(operands)})"
    model = model_of(body, feed, "y keys values")
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def request(draw, pasts, tokens, width=16, room=0):
    """One sequence for each of `pasts`, in buffers that have `room` to spare."""
    batch, held = len(pasts), max(pasts) + room
    return {
        "q": draw(batch, tokens, HEADS * width),
        "k": draw(batch, tokens, SHARED * width),
        "v": draw(batch, tokens, SHARED * width),
        "past_k": draw(batch, SHARED, held, width),
        "past_v": draw(batch, SHARED, held, width),
        "lengths": np.int32(pasts) + tokens - 1,
        "total": np.array(max(pasts) + tokens, np.int32),
    }


def native(model, feed):
    return skewline.InferenceSession(model, backend="native", threads=2).run(None, feed)


def check(feed, attributes=""):
    model = attention(feed, attributes)
    assert_same(native(model, feed), oracle(model).run(None, feed))


@pytest.mark.parametrize("width", [8, 16, 40, 64])
def test_prompts_and_steps(draw, vector_target, width):
    for pasts, tokens, room in [
        ([0, 0], 5, 0),
        ([0], 150, 0),
        ([120], 21, 0),
        ([300, 31, 128], 1, 0),
        ([33], 1, 9),
    ]:
        check(request(draw, pasts, tokens, width, room))


@pytest.mark.parametrize(("pasts", "tokens"), [([0], 140), ([270], 1), ([100], 40)])
@pytest.mark.parametrize(
    "attributes",
    ["local_window_size=7", "local_window_size=130", "softcap=1.5", "scale=0.7", "smooth_softmax=1"],
)
def test_attributes(draw, pasts, tokens, attributes):
    check(request(draw, pasts, tokens), ", " + attributes)


@pytest.mark.parametrize(("pasts", "tokens"), [([0, 0], 9), ([40, 3], 1)])
@pytest.mark.parametrize(("interleaved", "pairs"), [(0, 16), (1, 16), (0, 8)])
def test_rotation_of_packed_operands(draw, pasts, tokens, interleaved, pairs):
    feed, angles = request(draw, pasts, tokens, 32), draw(50, pairs)
    feed |= {
        "q": np.concatenate([feed["q"], feed.pop("k"), feed.pop("v")], 2),
        "cos": np.cos(angles),
        "sin": np.sin(angles),
    }
    check(feed, f", do_rotary=1, rotary_interleaved={interleaved}")
    if tokens == 1:
        check(feed | {"positions": np.array([[7], [49]])}, f", do_rotary=1, rotary_interleaved={interleaved}")


@pytest.mark.parametrize("shape", [(1, 1), (2, HEADS)])
def test_bias_and_sinks(draw, shape):
    check(request(draw, [140, 140], 1) | {"bias": draw(*shape, 1, 141), "sinks": draw(HEADS)})
    check(request(draw, [0, 0], 20) | {"bias": draw(*shape, 20, 20)})


def test_norms_of_queries_and_keys(draw):
    feed, norms = request(draw, [12], 3), {"q_norm": draw(16), "k_norm": draw(16)}
    normalized = dict(feed)
    for name in "qk":
        heads = feed[name].reshape(-1, 16)
        heads = heads / np.sqrt((heads**2).mean(1, keepdims=True) + np.float32(1e-6)) * norms[name + "_norm"]
        normalized[name] = heads.reshape(feed[name].shape)
    assert_same(native(attention(feed | norms), feed | norms), oracle(attention(feed)).run(None, normalized))


@pytest.mark.parametrize("length", [-5, 0, 15, 2**31 - 1])
def test_lengths_that_do_not_fit_are_refused(draw, length):
    feed = request(draw, [12], 3) | {"lengths": np.int32([length])}
    with pytest.raises(skewline.Error, match="seqlens_k"):
        native(attention(feed), feed)


def test_a_position_past_the_rotation_table_is_refused(draw):
    feed = request(draw, [12], 3) | {"cos": draw(14, 8), "sin": draw(14, 8)}
    with pytest.raises(skewline.Error, match="position 14 is outside"):
        native(attention(feed, ", do_rotary=1"), feed)
