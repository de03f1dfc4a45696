"""LSTM, GRU and RNN on every vector target, against unoptimized ONNX Runtime."""

import numpy as np
import pytest

import skewline
from helpers import assert_same, model_of, oracle

pytestmark = pytest.mark.usefixtures("vector_target")

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(op, draw, attributes="", hidden=19, steps=5, batch=3):
    """The text of a node with all its inputs and outputs, what it is fed, and its weights."""
    directions, width = 2 if "bidirectional" in attributes else 1, GATES[op] * hidden
    feed = {
        "x": draw(steps, batch, 7),
        "lengths": np.int32([steps, 2, 0] * batch)[:batch],
        "h": draw(directions, batch, hidden),
    }
    weights = {
        "w": draw(directions, width, 7) / 2,
        "r": draw(directions, width, hidden) / np.float32(2 * hidden**0.5),
        "b": draw(directions, 2 * width) / 2,
    }
    inputs, outputs = "x, w, r, b, lengths, h", "y, last"
    if op == "LSTM":
        feed["c"], weights["p"] = draw(directions, batch, hidden), draw(directions, 3 * hidden) / 2
        inputs, outputs = f"{inputs}, c, p", f"{outputs}, cell"
    return f"{outputs} = {op}<{attributes} hidden_size = {hidden}>({inputs})", feed, weights


def model_for(body, feed, weights):
    return model_of(body, feed, body.split("=")[0].replace(",", ""), dynamic=True, **weights)


def native(model):
    return skewline.InferenceSession(model, backend="native", threads=2)


def check(body, feed, weights):
    model = model_for(body, feed, weights)
    assert_same(native(model).run(None, feed), oracle(model).run(None, feed))


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_directions_with_sequences_of_different_lengths(op, direction, draw):
    body, feed, weights = layer(op, draw, f'direction = "{direction}",')
    check(body, feed, weights)
    check(body, feed | weights, {})


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LSTM", "input_forget = 1,"),
        ("LSTM", "clip = 0.7,"),
        ("GRU", "clip = 0.7,"),
        ("RNN", "clip = 0.7,"),
        ("GRU", "linear_before_reset = 1,"),
        ("RNN", 'activations = ["LeakyRelu"], activation_alpha = [0.3], activation_beta = [0.0],'),
        (
            "LSTM",
            'direction = "bidirectional", activation_alpha = [0.3, 0.8, 1.2, 0.4], activation_beta = [0.4, 0.7],'
            ' activations = ["HardSigmoid", "Softsign", "Elu", "Sigmoid", "ScaledTanh", "ThresholdedRelu"],',
        ),
        ("GRU", 'activations = ["Affine", "Softplus"], activation_alpha = [0.1], activation_beta = [0.4],'),
        ("GRU", 'activations = ["HardSigmoid", "Relu"],'),
    ],
)
def test_attributes(op, attributes, draw):
    check(*layer(op, draw, attributes))


@pytest.mark.parametrize("op", GATES)
def test_a_layer_that_is_worth_two_threads_with_only_what_it_must_have(op, draw):
    _, feed, weights = layer(op, draw, hidden=150, steps=4, batch=61)
    check(f"y = {op}<hidden_size = 150>(x, w, r)", {"x": feed["x"]}, {name: weights[name] for name in "wr"})


@pytest.mark.parametrize("op", GATES)
def test_batch_first_is_the_same_with_other_axes(op, draw):
    body, feed, weights = layer(op, draw, 'direction = "bidirectional",')
    y, *states = oracle(model_for(body, feed, weights)).run(None, feed)
    feed = {name: x.swapaxes(0, 1) if x.ndim == 3 else x for name, x in feed.items()}
    got = native(model_for(body.replace("<", "<layout = 1, "), feed, weights)).run(None, feed)
    assert_same(got, [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)])


@pytest.mark.parametrize("op", GATES)
def test_nan_reaches_the_rest_of_its_sequence_and_no_other(op, draw):
    body, feed, weights = layer(op, draw)
    feed["x"][2, 0, 3] = np.nan
    expected = np.zeros((5, 1, 3, 19), bool)
    expected[2:, :, 0] = True
    np.testing.assert_array_equal(
        np.isnan(native(model_for(body, feed, weights)).run(None, feed)[0]), expected
    )


def test_inputs_that_do_not_fit_are_refused(draw):
    body, feed, weights = layer("LSTM", draw)
    session = native(model_for(body, feed, weights))
    for change, message in [
        ({"lengths": np.int32([1, 6, 1])}, "length 6 in an input of 5 steps"),
        ({"c": draw(1, 2, 19)}, r"initial_c .* must have the shape \[1, 3, 19\]"),
        ({"x": draw(5, 3, 8)}, r"W .* must have the shape \[1, 76, 8\]"),
    ]:
        with pytest.raises(skewline.Error, match=message):
            session.run(None, feed | change)


@pytest.mark.parametrize("backend", ["native", "ort"])
@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 0)])
def test_empty_inputs_which_onnx_runtime_crashes_on(backend, steps, batch, draw):
    _, feed, weights = layer("GRU", draw, steps=steps, batch=batch)
    feed, weights = {"x": feed["x"]}, {name: weights[name] for name in "wr"}
    model = model_for("y, last = GRU<hidden_size = 19>(x, w, r)", feed, weights)
    got = skewline.InferenceSession(model, backend=backend).run(None, feed)
    assert_same(got, [np.zeros(shape, np.float32) for shape in [(steps, 1, batch, 19), (1, batch, 19)]])
