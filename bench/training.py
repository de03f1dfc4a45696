"""Training beside eager PyTorch: losses, speed, memory and stages. It runs in the peers' environment."""

import argparse
import resource
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers
from numpy.typing import NDArray

import skewline
from export_models import MINILM, Exported
from measure import MODELS

Batch = dict[str, NDArray[Any]]
Module = Any
CLASSES = 10
VOCABULARY = 4000
ADAMW = {"optimizer": "adamw", "learning_rate": 1e-4, "weight_decay": 0.01}


def classifier(sizes: dict[str, int], dropout: float = 0) -> Module:
    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    config = transformers.BertConfig(num_labels=CLASSES, attn_implementation="eager", **rates, **sizes)
    return transformers.BertForSequenceClassification(config)


def small_gpt2() -> Module:
    """Its first and last layers share a weight."""
    sizes = {"vocab_size": VOCABULARY, "n_embd": 256, "n_layer": 4, "n_head": 4, "n_positions": 128}
    rates = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    config = transformers.GPT2Config(attn_implementation="eager", use_cache=False, **sizes, **rates)
    return transformers.GPT2LMHeadModel(config)


def sentences(seed: int, count: int, length: int) -> Batch:
    random = np.random.default_rng(seed)
    tokens = random.integers(1, VOCABULARY, (count, length))
    mask = np.arange(length) < random.integers(length // 2, length + 1, (count, 1))
    return {"data": tokens, "mask": mask.astype(np.int64), "target": tokens[:, 1] % CLASSES}


def texts(seed: int, count: int, length: int) -> Batch:
    batch = sentences(seed, count, length)
    batch["data"] = np.cumsum(batch["data"] % 3, axis=1)
    return batch | {"target": np.where(batch["mask"], np.roll(batch["data"], -1, 1), -100)}


def images(seed: int, count: int, side: int) -> Batch:
    random = np.random.default_rng(seed)
    labels = random.integers(CLASSES, size=count)
    patterns = np.random.default_rng(0).standard_normal((CLASSES, 3, side, side), np.float32)
    return {
        "data": patterns[labels] + random.standard_normal((count, 3, side, side), np.float32),
        "target": labels,
    }


@dataclass(frozen=True)
class Task:
    name: str
    make: Callable[[], Module]
    batch: Callable[[int, int, int], Batch]
    options: dict[str, Any]

    def model(self) -> Module:
        torch.manual_seed(0)
        return Exported(self.make()).train()

    def tuned_model(self) -> Module:
        """The same on PyTorch's faster kernels."""
        model = self.model()
        if self.batch is images:
            return model.to(memory_format=torch.channels_last)
        model.model.set_attn_implementation("sdpa")
        return model

    def file(self, folder: Path) -> Path:
        path = folder / f"train_{self.name}.onnx"
        if path.exists():
            return path
        folder.mkdir(parents=True, exist_ok=True)
        inputs = {
            name: torch.from_numpy(array) for name, array in self.batch(0, 2, 64).items() if name != "target"
        }
        open_axes = {0: "batch", 1: "seq"} if "mask" in inputs else {0: "batch", 2: "height", 3: "width"}
        torch.onnx.export(
            self.model(),
            tuple(inputs.values()),
            str(path.with_suffix(".draft")),
            input_names=list(inputs),
            dynamic_axes=dict.fromkeys(inputs, open_axes),
            dynamo=False,
            opset_version=17,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )
        return path.with_suffix(".draft").rename(path)


TASKS = {
    task.name: task
    for task in [
        Task("minilm", lambda: classifier(MINILM), sentences, ADAMW),
        Task("minilm_dropout", lambda: classifier(MINILM, 0.1), sentences, ADAMW),
        Task("bert", lambda: classifier({}), sentences, ADAMW),
        Task("gpt2", small_gpt2, texts, ADAMW | {"learning_rate": 1e-3, "clip_norm": 1}),
        Task(
            "resnet18",
            lambda: torchvision.models.resnet18(num_classes=CLASSES),
            images,
            {"optimizer": "sgd", "learning_rate": 1e-3, "weight_decay": 1e-4},
        ),
    ]
}


class TorchTrainer:
    """The same step, with PyTorch's fastest optimizer."""

    def __init__(self, model: Module, options: dict[str, Any], accumulate: int = 1) -> None:
        self.model, self.clip_norm, self.accumulate = model, options.get("clip_norm"), accumulate
        settings = {"lr": options["learning_rate"], "weight_decay": options["weight_decay"], "fused": True}
        self.optimizer = (
            torch.optim.AdamW(model.parameters(), **settings)
            if options["optimizer"] == "adamw"
            else torch.optim.SGD(model.parameters(), momentum=0.9, **settings)
        )

    def step(self, batch: Batch) -> float:
        labels, total = int((batch["target"] >= 0).sum()), 0.0
        for *inputs, target in zip(
            *(torch.from_numpy(a).chunk(self.accumulate) for a in batch.values()), strict=True
        ):
            logits = self.model(*inputs)
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2), target.flatten(), reduction="sum")
            (loss / labels).backward()
            total += loss.item() / labels
        if self.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.clip_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return total


def losses(trainer: skewline.Trainer | TorchTrainer, batches: list[Batch]) -> NDArray[Any]:
    return np.array([trainer.step(batch) for batch in batches])


def compare_losses(folder: Path, names: list[str]) -> None:
    """The largest relative gaps in 20 steps. That between PyTorch's own kernels is what rounding does."""
    print("| Model | Rate | Loss, steps 1 and 20 | From PyTorch | Between our runs | PyTorch from itself |")
    print("|---|---|---|---|---|---|")
    runs = [("minilm", 1e-4), ("gpt2", 1e-3), ("resnet18", 1e-4), ("resnet18", 1e-3)]
    layouts = [(1, "none"), (1, "layer"), (2, "none"), (2, "stage"), (4, "none"), (4, "layer")]
    for name, rate in (run for run in runs if not names or run[0] in names):
        task = TASKS[name]
        options = task.options | {"learning_rate": rate}
        batches = [task.batch(seed, *((32, 64) if task.batch is images else (8, 32))) for seed in range(20)]
        theirs, tuned = (
            losses(TorchTrainer(model, options, 4), batches) for model in (task.model(), task.tuned_model())
        )
        ours = np.array(
            [
                losses(
                    skewline.Trainer(task.file(folder), accumulate=4, stages=n, recompute=way, **options),
                    batches,
                )
                for n, way in layouts
            ]
        )
        gaps = (
            f"{np.abs(a / b - 1).max():.0e}" for a, b in [(ours, theirs), (ours, ours[0]), (tuned, theirs)]
        )
        print(f"| {name} | {rate} | {theirs[0]:.3f}, {theirs[-1]:.3f} | {' | '.join(gaps)} |")


def interleaved(trainers: list[Any], batch: Batch, rounds: int) -> tuple[list[float], list[float]]:
    """Each one's median seconds for a step, and the median of the first's time over its own."""
    seconds: list[list[float]] = [[] for _ in trainers]
    for _ in range(rounds + 1):
        for times, trainer in zip(seconds, trainers, strict=True):
            time.sleep(0.2)  # for the threads of the one before to stop spinning
            start = time.perf_counter()
            trainer.step(batch)
            times.append(time.perf_counter() - start)
    warm = np.array(seconds)[:, 1:]
    return [statistics.median(row) for row in warm], [statistics.median(warm[0] / row) for row in warm]


def compare_speed(folder: Path, names: list[str]) -> None:
    print("| Model | Batch | PyTorch | Skewline | Speed-up |\n|---|---|---|---|---|")
    sizes = [
        ("minilm", 8, 128),
        ("minilm", 1, 128),
        ("minilm_dropout", 8, 128),
        ("gpt2", 8, 128),
        ("resnet18", 8, 128),
    ]
    for name, count, size in (entry for entry in sizes if not names or entry[0] in names):
        task = TASKS[name]
        trainers = [
            TorchTrainer(task.tuned_model(), task.options),
            skewline.Trainer(task.file(folder), **task.options),
        ]
        (theirs, ours), (_, ratio) = interleaved(trainers, task.batch(0, count, size), 7)
        print(f"| {name} | {count} of {size} | {theirs * 1e3:.0f} ms | {ours * 1e3:.0f} ms | {ratio:.2f} |")


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def compare_memory(folder: Path, names: list[str]) -> None:
    """Activations are what the process gains when a batch of one short sentence is followed by a real one."""
    task = TASKS[names[0] if names else "bert"]
    batch, gains = task.batch(0, 8, 128), []
    trainers = [
        skewline.Trainer(task.file(folder), recompute=way, **task.options) for way in ("none", "layer")
    ]
    for trainer in trainers:
        trainer.step(task.batch(0, 1, 4))
        before = resident_mib()
        trainer.step(batch)
        gains.append(resident_mib() - before)
    (kept, recomputed), (_, ratio) = interleaved(trainers, batch, 5)
    print(f"{task.name}, 8 of 128, keeping all: {gains[0]:.0f} MiB of activations, {kept:.2f} s")
    print(f"recomputing each layer: {gains[1]:.0f} MiB, {recomputed:.2f} s")
    print(f"{gains[0] / gains[1]:.1f} times less memory for {1 / ratio - 1:.0%} more time")


def compare_stages(folder: Path, names: list[str]) -> None:
    task = TASKS[names[0] if names else "minilm"]
    layouts = {"one core": ["cpu:0"], "two stages": ["cpu:0", "cpu:1"], "two threads": ["cpu:0-1"]}
    trainers = [
        skewline.Trainer(task.file(folder), accumulate=16, devices=devices, **task.options)
        for devices in layouts.values()
    ]
    for name, seconds, ratio in zip(layouts, *interleaved(trainers, task.batch(0, 16, 128), 7), strict=True):
        print(f"{task.name}, 16 micro-batches of 128, {name}: {seconds:.2f} s, {ratio:.2f} times one core")


def compare_pipelines(folder: Path, names: list[str]) -> None:
    task = TASKS[names[0] if names else "minilm"]
    orders, batch = ["1f1b", "zero-bubble", "interleaved"], task.batch(0, 4, 128)
    trainers = [
        skewline.Trainer(
            task.file(folder), accumulate=4, devices=["cpu:0", "cpu:1"], pipeline=order, **task.options
        )
        for order in orders
    ]
    timed = interleaved(trainers, batch, 15)
    for order, trainer, seconds, ratio in zip(orders, trainers, *timed, strict=True):
        print(
            f"{task.name}, 4 micro-batches of 128, {order}: {seconds * 1e3:.0f} ms, {ratio:.3f} times 1f1b,",
            end=" ",
        )
        print(f"then a loss of {trainer.step(batch)!r}")


PARTS = {
    "losses": compare_losses,
    "speed": compare_speed,
    "memory": compare_memory,
    "stages": compare_stages,
    "pipelines": compare_pipelines,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="default: all")
    parser.add_argument("--model", action="append", choices=TASKS, default=[])
    parser.add_argument("--folder", type=Path, default=MODELS, help="where the exported models are kept")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    for part in options.part or PARTS:
        PARTS[part](options.folder, options.model)


if __name__ == "__main__":
    main()
