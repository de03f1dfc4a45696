"""What a trainer says of its weights, and of how well they do."""

import json
import subprocess

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, command, oracle, parse
from training.networks import NETWORKS, assert_weights_equal, perceptron, points

# The labels are random, so that the held-out loss soon rises.
OVERFITTING = {"batch_size": 6, "epochs": 12, "validation": points(1, 21), "keep_best": True}


def scored(path, data):
    """By ONNX Runtime and NumPy."""
    logits = oracle(path).run(["y"], {name: data[name] for name in data if name != "target"})[0]
    logits, labels = logits[data["target"] >= 0].astype(np.float64), data["target"][data["target"] >= 0]
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels]
    return pytest.approx((losses.mean(), (logits.argmax(1) == labels).mean()), rel=1e-5)


@pytest.mark.parametrize("network", NETWORKS)
def test_validation_scores_the_model_as_it_would_be_saved_and_changes_nothing(tmp_path, network):
    make, batch = NETWORKS[network]
    data, held_out = batch(0, 8), batch(1, 11)
    trainer, plain = (skewline.Trainer(make(), stages=2, accumulate=2, total_steps=5) for _ in range(2))
    losses = trainer.fit(data, batch_size=4, validation=held_out)
    assert losses == plain.fit(data, batch_size=4)
    assert [found.step for found in trainer.validations] == [2, 4, 5]
    trainer.save(tmp_path / "m.onnx")
    assert trainer.validations[-1][1:] == scored(tmp_path / "m.onnx", held_out)
    assert trainer.validate(held_out)[1:] == scored(tmp_path / "m.onnx", held_out)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("", "mode = Identity(on)  h = Dropout(x, half, mode)"),
        (", bool on", "h = Dropout(x, half, on)"),
        ("", "h = local.drop(x, half, on)"),
        ("", "d, mask = Dropout(x, half, on)  h = Where(mask, d, half)"),
        (
            "",
            """h = If(on)<then_branch=a () => (float[n, 6] d) { d = Dropout(x, half, on) },
                          else_branch=b () => (float[n, 6] e) { e = Neg(x) }>""",
        ),
    ],
)
def test_dropout_is_off_in_validation_and_once_saved_however_it_was_turned_on(tmp_path, inputs, body):
    drop = '<domain: "local", opset_import: ["": 21]> drop (a, r, m) => (b) { b = Dropout(a, r, m) }'
    graph = f"g (float[n, 6] x{inputs}) => (float[n, 5] y) {{ {body}  y = MatMul(h, w) }} {drop}"
    model = parse(graph, imports=', "local": 1', w=Draw()(6, 5), half=np.float32(0.5), on=np.True_)
    trainer, data = skewline.Trainer(model), points(0)
    trainer.step(data)
    trainer.save(tmp_path / "m.onnx")
    got = oracle(tmp_path / "m.onnx").run(None, {"x": data["x"]})[0]
    np.testing.assert_allclose(got, data["x"] @ trainer.weights()["w"], atol=1e-5)
    assert trainer.validate(data)[1:] == scored(tmp_path / "m.onnx", data)


@pytest.mark.parametrize("count", [3, 25, 40])
def test_the_accuracy_of_right_answers_is_exactly_one(count):
    x = Draw()(count, 6)
    labels = oracle(perceptron()).run(["y"], {"x": x})[0].argmax(1)
    assert skewline.Trainer(perceptron()).validate({"x": x, "target": labels}, batch_size=7).accuracy == 1


def test_a_squared_error_has_no_accuracy():
    data = {"x": Draw()(7, 6), "target": Draw(1)(7, 5)}
    wanted = np.mean((oracle(perceptron()).run(["y"], {"x": data["x"]})[0] - data["target"]) ** 2)
    assert skewline.Trainer(perceptron(), loss="mse").validate(data, batch_size=3) == (
        0,
        pytest.approx(wanted),
        None,
    )


def test_the_best_weights_are_kept_until_the_next_step(tmp_path):
    trainer, plain = (skewline.Trainer(perceptron(), learning_rate=0.03) for _ in range(2))
    trainer.fit(points(0), **OVERFITTING)
    best = min(trainer.validations, key=lambda found: found.loss)
    assert trainer.best_step == best.step < trainer.steps
    trainer.save(tmp_path / "m.onnx")
    assert best[1:] == scored(tmp_path / "m.onnx", OVERFITTING["validation"])
    plain.fit(points(0), batch_size=6, epochs=12)
    assert trainer.step(points(2)) == plain.step(points(2))
    assert trainer.best_step is None
    assert_weights_equal(trainer.weights(), plain.weights())


def test_the_best_weights_are_kept_when_a_run_is_stopped_early():
    trainer = skewline.Trainer(perceptron(), learning_rate=0.03)

    def stop(found):
        if found.loss > min(earlier.loss for earlier in trainer.validations):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer.fit(points(0), **OVERFITTING, on_validation=stop)
    best = trainer.validations[-2]
    assert trainer.best_step == best.step
    assert trainer.validate(OVERFITTING["validation"]).loss == pytest.approx(best.loss)


def test_the_best_weights_outlast_a_checkpoint(tmp_path):
    first, second, third = (skewline.Trainer(perceptron(), learning_rate=0.03) for _ in range(3))
    first.fit(points(0), **OVERFITTING, checkpoint=tmp_path / "state")
    second.load_checkpoint(tmp_path / "state")
    assert len(second.fit(points(0), **OVERFITTING | {"epochs": 13})) == 2
    third.load_checkpoint(tmp_path / "state")
    with pytest.warns(UserWarning, match="has ended already"):
        assert third.fit(points(0), **OVERFITTING) == []
    for trainer in second, third:
        assert_weights_equal(trainer.weights(), first.weights())


def test_the_command_reports_and_names_the_file_at_fault(tmp_path):
    onnx.save(perceptron(), tmp_path / "m.onnx")
    np.savez(tmp_path / "data.npz", **points(0))
    np.savez(tmp_path / "held.npz", **points(1, 21))
    train = ["train", tmp_path / "m.onnx", "--data", tmp_path / "data.npz", "--output", tmp_path / "out.onnx"]
    train += ["--batch-size", 6, "--epochs", 12, "--learning-rate", 0.03, "--keep-best"]
    assert "needs --validation" in command(*train, status=2).stderr
    train += ["--validation", tmp_path / "held.npz"]
    on_ranks = ["mpiexec", "-n", "2", "skewline", *map(str, train), "--devices", "mpi", "--json"]
    for printed in command(*train, "--json").stdout, subprocess.check_output(on_ranks, timeout=60):
        lines = [line for line in map(json.loads, printed.splitlines()) if "loss" not in line]
        best = min(lines, key=lambda line: line["validation_loss"])
        assert len(lines) == 12
        assert (best["validation_loss"], best["validation_accuracy"]) == scored(
            tmp_path / "out.onnx", points(1, 21)
        )
    printed = command(*train).stdout
    assert printed.index("w1 ") < printed.index("After step 2: validation loss")
    assert f"Kept the weights of step {best['step']}." in printed
    np.savez(tmp_path / "held.npz", x=points(1)["x"], target=points(1)["target"] + 9)
    assert "held.npz: 'target' holds the label" in command(*train, status=1).stderr


def exported_layers(is_dynamo):
    """With the names that PyTorch's two exporters give."""
    draw = Draw()
    body = "p0 = MatMul(x, w0) h = Add(p0, b0) t = Transpose(w1) p1 = MatMul(h, t) y = Add(p1, b1)"
    model = parse(
        f"g (float[n, 3] x) => (float[n, 2] y) {{ {body} }}",
        w0=draw(3, 4),
        b0=draw(4),
        w1=draw(2, 4),
        b1=draw(2),
    )
    names = {"w0": "onnx::MatMul_7", "w1": "onnx::MatMul_8", "b0": "net.0.fc.bias", "b1": "net.1.fc.bias"}
    for weight in model.graph.initializer:
        weight.name = names[weight.name]
    for node, layer in zip(model.graph.node, [0, 0, None, 1, 1], strict=True):
        node.input[:] = [names.get(name, name) for name in node.input]
        if layer is not None and is_dynamo:
            node.metadata_props.add(
                key="pkg.torch.onnx.name_scopes", value=str(["", f"net.{layer}.fc", "linear"])
            )
        elif layer is not None:
            node.name = f"/net/net.{layer}/fc/{node.op_type}"
    return model


@pytest.mark.parametrize("is_dynamo", [False, True])
def test_a_glob_finds_a_renamed_matrix_by_the_node_that_reads_it(is_dynamo):
    trainer = skewline.Trainer(exported_layers(is_dynamo), wrt="net.1.*")
    assert set(trainer.weights()) == {"onnx::MatMul_8", "net.1.fc.bias"}
    trained, frozen = trainer.describe().split("Frozen")
    assert "Training 10 numbers in 2 weights" in trained
    assert ["onnx::MatMul_8", "2x4", "8", "net.1.fc.MatMul"] in [
        line.split() for line in trained.splitlines()
    ]
    assert frozen.startswith(": 16 numbers in 2 weights")
    assert "onnx::MatMul_7" in frozen
    adapted = skewline.Trainer(exported_layers(is_dynamo), wrt="net.0.*", lora=1)
    assert set(adapted.weights()) == {"onnx::MatMul_7.lora_A", "onnx::MatMul_7.lora_B"}
    with pytest.raises(skewline.OptionError, match=r"matches 'net\.2\.\*'"):
        skewline.Trainer(exported_layers(is_dynamo), wrt=["net.1.*", "net.2.*"])
