"""Stages, recomputation and MPI ranks change where and when the work is done, and not its result."""

import functools
import re
import subprocess

import numpy as np
import onnx
import pytest

import skewline
from helpers import command, parse
from training.networks import (
    NETWORKS,
    assert_weights_close,
    assert_weights_equal,
    language_model,
    texts,
    trained,
)

OPTIONS = {"accumulate": 4, "clip_norm": 1}


@functools.cache
def plainly_trained(network):
    trainer, losses = trained(network, threads=1, recompute="none", **OPTIONS)
    return trainer.weights(), losses


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("stages", [1, 2, 4])
@pytest.mark.parametrize("recompute", ["none", "stage", "layer"])
def test_results_are_those_of_plain_training(network, stages, recompute):
    trainer, losses = trained(network, stages=stages, threads=stages + 1, recompute=recompute, **OPTIONS)
    weights, plain_losses = plainly_trained(network)
    np.testing.assert_allclose(losses, plain_losses, rtol=1e-5)
    assert_weights_close(trainer.weights(), weights)
    assert trainer.describe().count("\nstage ") == stages
    assert ("Recomputed: nothing" in trainer.describe()) == (
        recompute == "none" or (recompute, stages) == ("stage", 1)
    )


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(("stages", "recompute"), [(1, "none"), (2, "none"), (4, "layer")])
def test_zero_bubble_gives_the_same_bits(network, stages, recompute):
    options = {"stages": stages, "threads": stages, "recompute": recompute, **OPTIONS}
    (trainer, losses), (usual, wanted) = (
        trained(network, pipeline=order, **options) for order in ("zero-bubble", "1f1b")
    )
    np.testing.assert_array_equal(losses, wanted)
    assert_weights_equal(trainer.weights(), usual.weights())


@pytest.mark.parametrize(("network", "stages", "devices"), [("language", None, 2), ("image", 6, 3)])
def test_interleaved_stages_go_round_the_devices(network, stages, devices):
    trainer, _ = trained(network, pipeline="interleaved", stages=stages, threads=devices, **OPTIONS)
    assert_weights_close(trainer.weights(), plainly_trained(network)[0])
    assert trainer.describe().count("\nstage ") == 2 * devices
    with pytest.raises(skewline.OptionError, match="to interleave stages there must be more"):
        trained(network, pipeline="interleaved", stages=1)


@pytest.mark.parametrize(
    ("pipeline", "turns"),
    [
        ("zero-bubble", ["0 forward", "0 backward", "1 forward and backward", "1 weights"]),
        (
            "interleaved",
            [f"{s} {way}ward" for s in "012" for way in ("for", "back")] + ["3 forward and backward"],
        ),
    ],
)
def test_the_page_draws_each_turn_of_each_micro_batch(tmp_path, pipeline, turns):
    prepare(tmp_path, "language", 8)
    flags = ["--pipeline", pipeline, "--threads", 2, "--stages", 2 if pipeline == "zero-bubble" else 4]
    command(*training(tmp_path, "out"), *flags, "--accumulate", 4, "--html", tmp_path / "plan.html")
    drawn = re.findall(r"<title>stage (.*?), micro-batch (\d)</title>", (tmp_path / "plan.html").read_text())
    assert sorted(drawn) == sorted((turn, batch) for turn in turns for batch in "0123")


def test_stages_may_share_a_core():
    trainer, _ = trained("language", stages=3, devices="cpu:0", **OPTIONS)
    assert_weights_close(trainer.weights(), plainly_trained("language")[0])


def test_a_tied_weight_gets_the_sum_of_its_gradients():
    model, batch = language_model(), texts(0)
    untied = language_model()
    untied.graph.initializer.add().CopyFrom(next(w for w in model.graph.initializer if w.name == "words"))
    untied.graph.initializer[-1].name = untied.graph.node[-2].input[0] = "twin"

    def changes(model, **options):
        trainer = skewline.Trainer(model, optimizer="sgd", learning_rate=1, accumulate=2, **options)
        before = trainer.weights()
        trainer.step(batch)
        return {name: after - before[name] for name, after in trainer.weights().items()}

    apart = changes(untied)
    assert min(np.abs(apart[name]).max() for name in ("words", "twin")) > 0.01
    apart["words"] += apart.pop("twin")
    assert_weights_close(changes(model, stages=3), apart)


def planned(**options):
    """How many layers are recomputed, the bytes of weights and of activations, and the trainer."""
    trainer = skewline.Trainer(language_model(8), optimizer="sgd", **options)
    trainer.step(texts(0, 8, 32))
    described = trainer.describe()
    layers = re.search(r"Recomputed: (\d+) of", described)
    sizes = [float(n) * 1024 ** " KM".index(unit) for n, unit in re.findall(r"([\d.]+) ([KM])iB", described)]
    return int(layers[1]) if layers else 0, *sizes, trainer


def test_as_little_is_recomputed_as_fits():
    _, weights, most, plain = planned()
    every, _, least, _ = planned(recompute="layer")
    assert least < most / 2
    counts = []
    for room in (1.1 * most, (most + least) / 2, 1.1 * least):
        count, _, activations, trainer = planned(max_memory=int(weights + room))
        assert activations <= room
        assert_weights_close(trainer.weights(), plain.weights())
        counts.append(count)
    assert 0 == counts[0] < counts[1] < counts[2] <= every
    with pytest.raises(skewline.OptionError, match=r"training needs .* and may have"):
        planned(max_memory=int(weights + least / 2))


def job(folder, ranks, *flags, status=0):
    words = ["mpiexec", "-n", ranks, "skewline", *training(folder, "ranks"), "--devices", "mpi", *flags]
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False, timeout=60)
    assert done.returncode == status, done.stderr
    return done


def training(folder, name):
    files = ["--data", folder / "data.npz", "--output", folder / f"{name}.onnx"]
    return [
        "train",
        folder / "m.onnx",
        *files,
        "--batch-size",
        8,
        "--optimizer",
        "sgd",
        "--learning-rate",
        0.05,
    ]


def prepare(folder, network, count=25):
    """The last batch has one example, which leaves a replica with none."""
    make, batch = NETWORKS[network]
    onnx.save(make(), folder / "m.onnx")
    np.savez(folder / "data.npz", **batch(0, count))


def saved_weights(path):
    return {weight.name: onnx.numpy_helper.to_array(weight) for weight in onnx.load(path).graph.initializer}


@pytest.mark.parametrize(
    ("network", "ranks", "flags"),
    [
        ("language", 3, ["--accumulate", 4, "--recompute", "stage"]),
        ("language", 2, ["--accumulate", 2, "--replicas", 2]),
        ("language", 4, ["--accumulate", 2, "--stages", 2]),
        ("language", 3, ["--accumulate", 4, "--pipeline", "zero-bubble"]),
        ("image", 2, ["--accumulate", 4]),
    ],
)
def test_ranks_train_as_one_process_does(tmp_path, network, ranks, flags):
    prepare(tmp_path, network)
    command(*training(tmp_path, "alone"), "--accumulate", 4, "--clip-norm", 1)
    assert job(tmp_path, ranks, "--clip-norm", 1, *flags).stdout.count("Steps: 4") == 1
    assert_weights_close(saved_weights(tmp_path / "ranks.onnx"), saved_weights(tmp_path / "alone.onnx"))


def test_replicas_average_their_running_statistics(tmp_path):
    prepare(tmp_path, "image", 8)
    command(*training(tmp_path, "alone"))
    job(tmp_path, 2, "--replicas", 2)
    ranks, alone = (saved_weights(tmp_path / f"{name}.onnx")["mean0"] for name in ("ranks", "alone"))
    np.testing.assert_allclose(ranks, alone, atol=1e-6)


def test_ranks_resume_bit_for_bit(tmp_path):
    prepare(tmp_path, "language")
    flags = ["--stages", 2, "--accumulate", 2, "--checkpoint", tmp_path / "state"]
    job(tmp_path, 4, *flags, "--steps", 5)
    whole = (tmp_path / "ranks.onnx").read_bytes()
    job(tmp_path, 4, *flags, "--steps", 2)
    assert "of which 3 now" in job(tmp_path, 4, *flags, "--steps", 5, "--resume").stdout
    assert (tmp_path / "ranks.onnx").read_bytes() == whole


def test_a_failure_on_one_rank_ends_all(tmp_path):
    prepare(tmp_path, "language")
    data = texts(0, 8)
    data["tokens"][3, 1] = 99
    np.savez(tmp_path / "data.npz", **data)
    assert "99" in job(tmp_path, 4, "--stages", 2, "--accumulate", 2, status=1).stderr
    assert not (tmp_path / "ranks.onnx").exists()
    assert "number of ranks, which is 3" in job(tmp_path, 3, "--stages", 2, status=2).stderr


@pytest.mark.parametrize(
    ("old", "new", "what"),
    [
        ("m.onnx", "other.onnx", "the model"),
        ("data.npz", "other.npz", "the batch"),
        ("0.05", "0.5", "the learning rate"),
    ],
)
def test_ranks_that_differ_stop_and_say_in_what(tmp_path, old, new, what):
    prepare(tmp_path, "language")
    onnx.save(NETWORKS["image"][0](), tmp_path / "other.onnx")
    np.savez(tmp_path / "other.npz", **texts(1, 25))
    words = ["skewline", *map(str, training(tmp_path, "ranks")), "--devices", "mpi"]
    other = [
        str(tmp_path / new) if word == str(tmp_path / old) else new if word == old else word for word in words
    ]
    assert f"disagree on {what}" in job(tmp_path, 1, ":", "-n", 1, *other, status=1).stderr
    assert not (tmp_path / "ranks.onnx").exists()


def test_a_batch_that_outgrows_the_memory_limit_gets_a_new_plan_or_is_refused(draw):
    layers = " ".join(f"p{k} = MatMul(x{k}, w{k})  x{k + 1} = Tanh(p{k})" for k in range(16))
    model = parse(
        f"g (float[n, 16] x0) => (float[n, 16] x16) {{ {layers} }}",
        **{f"w{k}": draw(16, 16) / 4 for k in range(16)},
    )
    limited, free = (skewline.Trainer(model, loss="mse", **limit) for limit in ({"max_memory": "1MiB"}, {}))
    for rows, recomputes in (10, False), (20, False), (1000, True):
        batch = {"x0": draw(rows, 16), "target": draw(rows, 16)}
        assert limited.step(batch) == pytest.approx(free.step(batch), rel=1e-5)
        assert ("Recomputed: nothing" not in limited.describe()) == recomputes
    with pytest.raises(skewline.OptionError, match="training needs"):
        limited.step({"x0": draw(9000, 16), "target": draw(9000, 16)})
    assert limited.step(batch) == pytest.approx(free.step(batch), rel=1e-5)
