"""Losses, optimizers and layers with a training mode, against NumPy and ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import skewline
from helpers import Draw, model_of, oracle, parse
from training.networks import (
    CLASSES,
    assert_weights_close,
    assert_weights_equal,
    image_model,
    images,
    language_model,
    perceptron,
    perceptron_gradients,
    points,
    texts,
)

DESCENT = {"optimizer": "sgd", "momentum": 0, "learning_rate": 1}


def weights_of(model):
    return {weight.name: numpy_helper.to_array(weight) for weight in model.graph.initializer}


def follow_numpy(batches, rates=None, **options):
    """Trains the perceptron both ways, by PyTorch's definitions of the optimizers."""
    trainer = skewline.Trainer(perceptron(), **options)
    weights = {name: array.astype(np.float64) for name, array in weights_of(perceptron()).items()}
    first, second = dict.fromkeys(weights, 0), dict.fromkeys(weights, 0)
    beta1, beta2, decay = (
        options.get("momentum", 0.9),
        options.get("beta2", 0.999),
        options.get("weight_decay", 0),
    )
    for step, batch in enumerate(batches, 1):
        loss, gradients = perceptron_gradients(weights, batch)
        assert trainer.step(batch) == pytest.approx(loss, rel=1e-5)
        norm = np.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))
        rate = rates[step - 1] if rates else options["learning_rate"]
        for name, weight in weights.items():
            gradient = gradients[name] * min(1, options.get("clip_norm", np.inf) / norm)
            if options.get("optimizer") == "sgd":
                first[name] = beta1 * first[name] + gradient + decay * weight
                weights[name] -= rate * first[name]
                continue
            first[name] = beta1 * first[name] + (1 - beta1) * gradient
            second[name] = beta2 * second[name] + (1 - beta2) * gradient**2
            spread = np.sqrt(second[name] / (1 - beta2**step)) + options.get("epsilon", 1e-8)
            weights[name] -= rate * (decay * weight + first[name] / (1 - beta1**step) / spread)
    assert trainer.steps == len(batches)
    assert_weights_close(trainer.weights(), weights)


@pytest.mark.usefixtures("vector_target")
@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "sgd", "momentum": 0},
        {"optimizer": "sgd", "momentum": 0.7, "weight_decay": 0.1},
        {"optimizer": "sgd", "clip_norm": 0.3},
        {"optimizer": "sgd", "clip_norm": 100},
        {},
        {"momentum": 0.6, "beta2": 0.8, "epsilon": 0.01, "weight_decay": 0.2, "clip_norm": 0.3},
    ],
    ids=str,
)
def test_optimizers(options):
    follow_numpy([points(seed) for seed in range(6)], learning_rate=0.05, **options)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("constant", [0.5, 1, 1, 1, 1, 1]),
        ("linear", [0.5, 1, 1, 2 / 3, 1 / 3, 0]),
        ("cosine", [0.5, 1, 1, 0.75, 0.25, 0]),
    ],
)
def test_schedules(schedule, factors):
    options = {"optimizer": "sgd", "learning_rate": 0.1, "warmup_steps": 2, "total_steps": 5}
    follow_numpy([points(seed) for seed in range(6)], [f / 10 for f in factors], schedule=schedule, **options)


@pytest.mark.parametrize("accumulate", [1, 5, 50])
def test_micro_batches_of_unequal_weight_sum_to_the_batch(accumulate):
    labelled = [points(seed, count) for seed, count in enumerate([13, 7, 13])]
    for batch in labelled:
        batch["target"][[0, 1, 2, 5]] = -100
    follow_numpy(labelled, optimizer="sgd", learning_rate=0.1, accumulate=accumulate)
    measured = [batch | {"target": Draw(7)(len(batch["x"]), CLASSES)} for batch in labelled]
    follow_numpy(measured, loss="mse", optimizer="sgd", learning_rate=0.1, accumulate=accumulate)


def test_a_loss_of_the_model_is_a_mean_over_examples(draw):
    w, batch = draw(3), {"x": draw(7, 3), "want": draw(7)}
    body = "p = MatMul(x, w) e = Sub(p, want) s = Mul(e, e) error = ReduceMean<keepdims=0>(s)"
    model = parse(f"g (float[n, 3] x, float[n] want) => (float[n] p, float error) {{ {body} }}", w=w)
    trainer = skewline.Trainer(model, loss="error", accumulate=3, **DESCENT)
    error = batch["x"] @ w - batch["want"]
    assert trainer.step(batch) == pytest.approx(np.mean(error**2), rel=1e-5)
    assert_weights_close(trainer.weights(), {"w": w - 2 * error @ batch["x"] / 7})


def test_another_output_and_another_name_for_the_target(draw):
    batch = {"x": draw(4, 6), "want": draw(4, 7)}
    trainer = skewline.Trainer(perceptron(), loss="mse", prediction="hidden", target="want")
    (hidden,) = oracle(perceptron()).run(["hidden"], {"x": batch["x"]})
    assert trainer.step(batch) == pytest.approx(np.mean((hidden - batch["want"]) ** 2), rel=1e-5)
    assert set(trainer.weights()) == {"w1", "b1"}


def test_cross_entropy_of_large_scores_is_finite():
    model = model_of("y = Mul(x, w)", {"x": np.ones((1, 3), np.float32)}, w=np.float32([900, -900, 1]))
    trainer = skewline.Trainer(model, **DESCENT)
    assert trainer.step({"x": np.ones((1, 3), np.float32), "target": np.uint8([1])}) == 1800
    np.testing.assert_array_equal(trainer.weights()["w"], [899, -899, 1])


def test_the_saved_model_is_the_original_with_new_weights(tmp_path):
    original = language_model(2)
    trainer = skewline.Trainer(original, wrt=["w[qk]*", "words"], dropout=False, weight_decay=0.1)
    for seed in range(3):
        trainer.step(texts(seed))
    trainer.save(tmp_path / "m.onnx")
    saved = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert list(map(onnx.printer.to_text, saved.graph.node)) == list(
        map(onnx.printer.to_text, original.graph.node)
    )
    assert (saved.graph.input, saved.graph.output) == (original.graph.input, original.graph.output)
    assert set(trainer.weights()) == {"words", "wq0", "wk0", "wq1", "wk1"}
    assert_weights_equal(weights_of(saved), weights_of(original) | trainer.weights())

    batch = texts(9, length=7)
    (scores,) = oracle(saved).run(None, {"tokens": batch["tokens"]})
    logs = scores - np.log(np.exp(scores).sum(-1, keepdims=True))
    want = -logs[np.arange(scores.shape[-1]) == batch["target"][..., None]].mean()
    assert trainer.step(batch) == pytest.approx(want, rel=1e-5)


def masks(steps=1, **options):
    """What two Dropout nodes did to each element in each step, read from the gradients."""
    ones, zeros = np.ones((1, 4000), np.float32), np.zeros(4000, np.float32)
    body = "p = Mul(x, a) q = Mul(x, b) c = Dropout(p, ratio) d = Dropout(q, ratio) s = Add(c, d) y = ReduceSum(s)"
    model = model_of(body, {"x": ones}, dynamic=True, a=zeros, b=zeros, ratio=np.float32(0.2))
    trainer, found = skewline.Trainer(model, loss="y", **DESCENT, **options), []
    for _ in range(steps):
        before = trainer.weights()
        trainer.step({"x": ones.repeat(options.get("accumulate", 1), 0)})
        found += [before[name] - after for name, after in trainer.weights().items()]
    return np.array(found)


def test_dropout_differs_by_node_step_seed_and_micro_batch():
    drawn = np.concatenate([masks(2, seed=1), masks(2, seed=2)])
    assert set(drawn.ravel()) == {0, 1.25}
    np.testing.assert_allclose((drawn == 0).mean(1), 0.2, atol=0.025)
    np.testing.assert_allclose(np.corrcoef(drawn), np.eye(8), atol=0.06)
    assert np.mean(masks(accumulate=2) == 0.625) == pytest.approx(2 * 0.2 * 0.8, abs=0.025)


def test_dropout_follows_from_the_seed_or_is_off():
    np.testing.assert_array_equal(masks(2, seed=1, threads=1), masks(2, seed=1, threads=3))
    assert set(masks(dropout=False).ravel()) == {1}


@pytest.mark.parametrize("is_frozen", [False, True])
def test_batch_norm(is_frozen, draw, tmp_path):
    start = {"s": draw(3), "b": draw(3), "m": draw(3), "v": 1 + draw(3) ** 2}
    x, target = draw(6, 3, 4) * 2 + 1, draw(6, 3, 4)
    body = "y, next_m, next_v = BatchNormalization<momentum=0.8, training_mode=1>(x, s, b, m, v)"
    model = parse(f"g (float[n, 3, 4] x) => (float[n, 3, 4] y) {{ {body} }}", **start)
    trainer = skewline.Trainer(model, loss="mse", accumulate=2, freeze_batch_norm=is_frozen, **DESCENT)

    def normalized(data, mean, variance):
        return (data - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5)

    want, units = dict(start), []
    for half in np.split(x, 2):
        mean, variance = (start["m"], start["v"]) if is_frozen else (half.mean((0, 2)), half.var((0, 2)))
        want |= {"m": 0.8 * want["m"] + 0.2 * mean, "v": 0.8 * want["v"] + 0.2 * variance}
        units.append(normalized(half, mean, variance))
    unit = np.concatenate(units)
    error = unit * start["s"][:, None] + start["b"][:, None] - target
    want["s"] = start["s"] - 2 * (error * unit).sum((0, 2)) / error.size
    want["b"] = start["b"] - 2 * error.sum((0, 2)) / error.size
    assert trainer.step({"x": x, "target": target}) == pytest.approx(np.mean(error**2), rel=1e-5)

    trainer.save(tmp_path / "m.onnx")
    assert_weights_close(weights_of(onnx.load(tmp_path / "m.onnx")), want)
    inferred = normalized(x, want["m"], want["v"]) * want["s"][:, None] + want["b"][:, None]
    np.testing.assert_allclose(oracle(tmp_path / "m.onnx").run(None, {"x": x})[0], inferred, atol=1e-4)


def test_each_epoch_takes_every_example_once_in_an_order_of_its_own():
    """The loss of a step spells which examples it had."""
    model = parse("g (float[n] x) => (float[n] y) { y = Mul(x, w) }", w=np.float32([1]))
    data, seen = {"x": 2 ** np.arange(10, dtype=np.float32)}, []
    trainer = skewline.Trainer(model, loss="y", wrt="w", learning_rate=0)
    losses = trainer.fit(data, batch_size=4, epochs=3, on_step=lambda *step: seen.append(step))
    assert seen == [(step + 1, 9, loss) for step, loss in enumerate(losses)]
    epochs = np.reshape(losses, (3, 3)) * [4, 4, 2]
    assert [[int(total).bit_count() for total in epoch] for epoch in epochs] == [[4, 4, 2]] * 3
    assert epochs.sum(1).tolist() == [1023] * 3
    assert len(set(map(tuple, epochs))) == 3
    with pytest.raises(skewline.OptionError, match=r"has taken \d+ already; .* ask for 4 or more"):
        trainer.fit(data, batch_size=4, epochs=3)
    assert len(trainer.fit(data, batch_size=4, epochs=4)) == len(losses) // 3


@pytest.mark.parametrize("stages", [1, 3])
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("image", np.nan, "the loss is NaN in step 2"), ("target", CLASSES, "label")],
)
def test_a_step_that_fails_changes_nothing(stages, name, value, message):
    disturbed, calm = (skewline.Trainer(image_model(), accumulate=4, stages=stages) for _ in range(2))
    bad = images(5)
    bad[name][3] = value
    assert disturbed.step(images(0)) == calm.step(images(0))
    with pytest.raises(skewline.Error, match=message):
        disturbed.step(bad)
    assert disturbed.step(images(1)) == calm.step(images(1))
    assert_weights_equal(disturbed.weights(), calm.weights())


def test_a_gradient_that_is_not_finite_stops_the_step():
    feed = {"x": np.float32([[0, 4]])}
    trainer = skewline.Trainer(model_of("p = Mul(x, w) y = Sqrt(p)", feed, w=np.float32([1, 1])), loss="y")
    with pytest.raises(skewline.Error, match="the norm of the gradients is NaN in step 1"):
        trainer.step(feed)


def test_a_mask_of_infinities_is_not_taken_for_a_weight(draw):
    feed = {"x": draw(2, 3), "target": draw(2, 3)}
    body = "p = Mul(x, w) q = Add(p, mask) y = Softmax(q)"
    model = model_of(body, {"x": feed["x"]}, w=draw(3), mask=np.float32([0, -np.inf, 0]))
    trainer = skewline.Trainer(model, loss="mse", optimizer="sgd")
    assert trainer.step(feed) > trainer.step(feed)
    assert set(trainer.weights()) == {"w"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": None}, "'target'"),
        ({"extra": np.zeros(12)}, "'extra'"),
        ({"target": np.zeros(11, np.int64)}, "has 12 examples along its first axis, but 'target' has 11"),
        ({"target": np.zeros((12, 1), np.int64)}, "input 'target'"),
        ({"target": np.zeros(12, np.float32)}, "input 'target'"),
        ({"target": np.full(12, -1)}, "holds the label -1"),
        ({"target": np.full(12, CLASSES)}, f"'target' holds the label {CLASSES}"),
        (points(0, 0), "no examples"),
    ],
)
def test_bad_batches(change, message):
    batch = {name: array for name, array in (points(0) | change).items() if array is not None}
    with pytest.raises(skewline.InputError, match=message):
        skewline.Trainer(perceptron()).step(batch)


def test_a_model_of_fixed_sizes_needs_micro_batches_of_that_size(draw):
    model = model_of("y = MatMul(x, w)", {"x": draw(2, 6)}, w=draw(6, CLASSES))
    trainer = skewline.Trainer(model, accumulate=3)
    with pytest.raises(skewline.InputError, match=r"'x'.*\[2, 6\].*\[1, 6\]"):
        trainer.fit(points(0, 13), batch_size=6)
    assert trainer.steps == 0
    assert len(trainer.fit(points(0, 12), batch_size=6)) == 2


def test_a_target_is_never_broadcast(draw):
    model = parse(
        "g (float[n, m] x) => (float[n, k] y) { p = Mul(x, w) y = Concat<axis=1>(p, p) }", w=draw(1)
    )
    with pytest.raises(skewline.InputError, match=r"'target': expected the shape \[4, 6\]"):
        skewline.Trainer(model, loss="mse", wrt="w").step({"x": draw(4, 3), "target": draw(4, 1)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "adam"}, "one of adamw, sgd, not 'adam'"),
        ({"loss": "hiden"}, "did you mean 'hidden'"),
        ({"learning_rate": float("nan")}, "learning rate"),
        ({"momentum": 1}, "below 1"),
        ({"epsilon": 0}, "epsilon"),
        ({"schedule": "cosine"}, "needs the total number of steps"),
        ({"recompute": "all"}, "none, stage, layer, auto"),
        ({"wrt": "w3"}, "no weight of the model matches 'w3'"),
        ({"target": "x"}, "an input of the model"),
        ({"stages": 100}, "cannot be cut into 100 stages"),
        ({"replicas": 2}, "need the device mpi"),
        ({"devices": "ort:cpu"}, "runs on cores"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(skewline.OptionError, match=message):
        skewline.Trainer(perceptron(), **options).step(points(0))
