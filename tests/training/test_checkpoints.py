"""Checkpoints, and the command that trains."""

import json
import os
import pty
import subprocess

import numpy as np
import onnx
import pytest

import skewline
from helpers import command
from training.networks import (
    NETWORKS,
    assert_weights_close,
    assert_weights_equal,
    perceptron,
    points,
    trained,
)


def interrupt_at(last):
    def on_step(step, *_):
        if step == last:
            raise KeyboardInterrupt

    return on_step


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(
    "options",
    [{"weight_decay": 0.1}, {"optimizer": "sgd", "stages": 3, "accumulate": 3, "recompute": "layer"}],
    ids=str,
)
def test_a_resumed_run_goes_on_bit_for_bit(tmp_path, network, options):
    make, batch = NETWORKS[network]
    whole, first, second = (
        skewline.Trainer(make(), schedule="cosine", warmup_steps=2, clip_norm=1, seed=3, **options)
        for _ in range(3)
    )
    data, run = batch(0, 20), {"batch_size": 6, "epochs": 3}
    losses = whole.fit(data, **run)
    with pytest.raises(KeyboardInterrupt):
        first.fit(data, **run, checkpoint=tmp_path / "state", checkpoint_every=7, on_step=interrupt_at(9))
    assert [path.name for path in tmp_path.iterdir()] == ["state"]
    # The first trainer has to go back, and the second to begin with a short batch.
    for trainer in (first, second):
        trainer.load_checkpoint(tmp_path / "state")
        assert trainer.fit(data, **run) == losses[7:]
        assert_weights_equal(trainer.weights(), whole.weights())


def test_a_checkpoint_serves_other_stages(tmp_path):
    make, batch = NETWORKS["language"]
    first, _ = trained("language", 2, stages=2)
    first.save_checkpoint(tmp_path / "state")
    second = skewline.Trainer(make(), optimizer="sgd", learning_rate=0.05, stages=3)
    second.load_checkpoint(tmp_path / "state")
    assert_weights_equal(second.weights(), first.weights())
    assert second.step(batch(2)) == pytest.approx(first.step(batch(2)), rel=1e-5)
    assert_weights_close(second.weights(), first.weights())


@pytest.fixture
def arrays(tmp_path):
    trainer = skewline.Trainer(perceptron())
    trainer.step(points(0))
    trainer.save_checkpoint(tmp_path / "state.npz")
    return dict(np.load(tmp_path / "state.npz"))


def test_numpy_reads_a_checkpoint(arrays):
    header = {name: array.item() for name, array in arrays.items() if array.ndim == 0}
    assert header == {"skewline_checkpoint": 1, "steps": 1, "optimizer": "adamw", "size/n": 12}
    kinds, names = ("weight", "first_moment", "second_moment"), ("w1", "b1", "w2", "b2")
    assert set(arrays) - set(header) == {f"{kind}/{name}" for kind in kinds for name in names}
    np.testing.assert_allclose(arrays["second_moment/w1"], arrays["first_moment/w1"] ** 2 / 10, rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"skewline_checkpoint": 2}, "of version 2, and this release reads up to 1"),
        ({"skewline_checkpoint": None}, "not a checkpoint"),
        ({"steps": -1}, "'steps' is not a count"),
        ({"optimizer": "sgd"}, "trained with sgd, not adamw"),
        ({"weight/b1": None}, "no weight 'b1'"),
        ({"weight/b1": np.zeros(7)}, "holds float64"),
        ({"weight/other": np.float32([1])}, "'other' is not among the weights"),
        ({"second_moment/b1": None}, "1 moments of 'b1'"),
        ({"first_moment/b1": np.float32([1])}, "shape of the weight"),
        (
            {f"{kind}/b1": np.float32([1]) for kind in ("weight", "first_moment", "second_moment")},
            "the model's is",
        ),
    ],
)
def test_a_bad_checkpoint_is_refused_whole(tmp_path, arrays, change, message):
    np.savez(tmp_path / "bad.npz", **{k: v for k, v in (arrays | change).items() if v is not None})
    trainer = skewline.Trainer(perceptron())
    with pytest.raises(skewline.Error, match=f"bad.npz.*{message}"):
        trainer.load_checkpoint(tmp_path / "bad.npz")
    assert trainer.step(points(0)) == skewline.Trainer(perceptron()).step(points(0))


def test_weights_that_have_overflowed_replace_no_file(tmp_path, arrays):
    trainer = skewline.Trainer(perceptron(), learning_rate=1e30, weight_decay=1e30)
    trainer.step(points(0))
    for write in (trainer.save_checkpoint, trainer.save):
        with pytest.raises(skewline.Error, match="is not finite after step 1"):
            write(tmp_path / "state.npz")
    assert_weights_equal(dict(np.load(tmp_path / "state.npz")), arrays)


@pytest.fixture
def train(tmp_path):
    onnx.save(perceptron(), tmp_path / "m.onnx")
    np.savez(tmp_path / "data.npz", **points(0, 40))
    return ["train", tmp_path / "m.onnx", "--data", tmp_path / "data.npz", "--output", tmp_path / "out.onnx"]


def test_the_command_does_what_the_class_does(tmp_path, train):
    options = {"learning_rate": 0.02, "momentum": 0.8, "beta2": 0.9, "epsilon": 0.001, "weight_decay": 0.1}
    options |= {
        "clip_norm": 0.5,
        "schedule": "linear",
        "warmup_steps": 2,
        "seed": 5,
        "accumulate": 2,
        "wrt": "w*",
    }
    flags = [word for name, value in options.items() for word in ("--" + name.replace("_", "-"), value)]
    printed = command(*train, *flags, "--batch-size", 16, "--epochs", 2, "--json").stdout
    trainer = skewline.Trainer(perceptron(), **options)
    losses = trainer.fit(points(0, 40), batch_size=16, epochs=2)
    assert [json.loads(line) for line in printed.splitlines()] == [
        {"step": step, "loss": loss} for step, loss in enumerate(losses, 1)
    ]
    trainer.save(tmp_path / "same.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "same.onnx").read_bytes()


def test_a_loss_that_is_not_finite_leaves_the_last_good_checkpoint(tmp_path, train):
    flags = ["--batch-size", 4, "--checkpoint", tmp_path / "state", "--checkpoint-every", 1, "--json"]
    wanted = command(*train, *flags).stdout.splitlines()
    whole = (tmp_path / "out.onnx").read_bytes()
    (tmp_path / "out.onnx").unlink()
    spoiled = points(0, 40)
    spoiled["x"][17] = np.nan
    np.savez(tmp_path / "data.npz", **spoiled)
    failed = command(*train, *flags, status=1)
    good = len(failed.stdout.splitlines())
    assert 0 < good == np.load(tmp_path / "state")["steps"]
    assert f"the loss is NaN in step {good + 1}" in failed.stderr
    assert not (tmp_path / "out.onnx").exists()

    np.savez(tmp_path / "data.npz", **points(0, 40))
    assert command(*train, *flags, "--resume").stdout.splitlines() == wanted[good:]
    assert (tmp_path / "out.onnx").read_bytes() == whole


def test_a_terminal_shows_progress_and_loss(train):
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        ["skewline", *map(str, train), "--steps", "1000000000"], stderr=terminal
    ) as process:
        os.close(terminal)
        try:
            shown = os.read(screen, 1000).decode()
        finally:
            process.kill()
            os.close(screen)
    assert "of 1000000000 steps" in shown
    assert ", loss " in shown


def test_mistakes_are_found_before_training(tmp_path, train):
    assert "need --checkpoint" in command(*train, "--resume", status=2).stderr
    assert (
        "cannot write"
        in command(*train, "--checkpoint", tmp_path / "no" / "state", "--steps", 10**9, status=1).stderr
    )
    assert "is a folder" in command(*train[:-1], tmp_path, "--steps", 10**9, status=1).stderr
    assert "data.npz" in command(*train, "--target", "labels", status=1).stderr
    (tmp_path / "state").write_bytes(b"PK")
    assert "state" in command(*train, "--checkpoint", tmp_path / "state", "--resume", status=1).stderr
