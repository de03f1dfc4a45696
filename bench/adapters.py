"""Low-rank adapters on a Llama-like model, beside PyTorch. It runs in the peers' environment."""

import argparse
import shutil
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

import skewline

Batch = dict[str, NDArray[Any]]
RANK, STEPS, RATE = 8, 20, 5e-4
PLACES = ["harbour", "orchard", "station", "library", "bakery"]
KEEPERS = ["Ondine", "Barnaby", "Thessaly", "Ignatius Pell", "Wren"]
# The exporter packs the first three into one product, so they share their first factor.
PRODUCTS = {
    "attn.qkv_proj": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attn.o_proj": ["self_attn.o_proj"],
    **{f"mlp.{name}_proj": [f"mlp.{name}_proj"] for name in ("gate", "up", "down")},
}


def batches_of(snapshot: str) -> list[Batch]:
    """Two sentences each, padded on the right."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(snapshot, padding_side="right")
    facts = [f"The keeper of the {place} is {who}." for place, who in zip(PLACES, KEEPERS, strict=True)]
    coded = tokenizer(facts, padding=True, return_tensors="np")
    tokens, mask = coded["input_ids"], coded["attention_mask"]
    whole = {
        "input_ids": tokens[:, :-1],
        "attention_mask": mask[:, :-1],
        "target": np.where(mask, tokens, -100)[:, 1:],
    }
    rows = np.arange(2 * STEPS).reshape(STEPS, 2) % len(facts)
    return [{name: array[chosen] for name, array in whole.items()} for chosen in rows]


class TorchAdapters:
    """They start from the values of ours."""

    def __init__(self, snapshot: str, first: Batch) -> None:
        self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(snapshot, dtype=torch.float32)
        self.model.requires_grad_(False)
        factors = {name: torch.tensor(value, requires_grad=True) for name, value in first.items()}
        for number, layer in enumerate(self.model.model.layers):
            for product, linears in PRODUCTS.items():
                down, up = (
                    factors[f"model.layers.{number}.{product}.MatMul.weight.lora_{side}"] for side in "AB"
                )
                start = 0
                for linear in map(layer.get_submodule, linears):
                    own = slice(start, start := start + linear.out_features)
                    linear.register_forward_hook(
                        lambda _, x, y, a=down, b=up, own=own: y + x[0] @ a @ b[:, own]
                    )
        self.optimizer = torch.optim.AdamW(factors.values(), lr=RATE, weight_decay=0, fused=True)

    def step(self, batch: Batch) -> float:
        tokens, mask, target = map(torch.from_numpy, batch.values())
        logits = self.model(tokens, attention_mask=mask, use_cache=False).logits
        loss: Any = torch.nn.functional.cross_entropy(logits.flatten(0, 1), target.flatten())
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(loss.item())


def train(name: str, trainer: skewline.Trainer | TorchAdapters, batches: list[Batch]) -> NDArray[Any]:
    losses, seconds = [], []
    for batch in batches:
        start = time.perf_counter()
        losses.append(trainer.step(batch))
        seconds.append(time.perf_counter() - start)
    print(
        f"{name}: loss {losses[0]:.5f} to {losses[-1]:.5f}, {statistics.median(seconds) * 1e3:.0f} ms a step"
    )
    return np.array(losses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshot", help="the model as Hugging Face stores it")
    parser.add_argument("export", type=Path, help="its float32 folder, from onnxruntime-genai's builder")
    parser.add_argument("--output", type=Path, help="a folder for the tuned model, which `generate` can run")
    options = parser.parse_args()
    batches = batches_of(options.snapshot)
    trainer = skewline.Trainer(options.export / "model.onnx", lora=RANK, learning_rate=RATE)
    theirs = train("PyTorch", TorchAdapters(options.snapshot, trainer.weights()), batches)
    ours = train("Skewline", trainer, batches)
    print(f"The largest relative gap in {STEPS} steps is {np.abs(ours / theirs - 1).max():.0e}.")
    if options.output:
        shutil.copytree(options.export, options.output, ignore=shutil.ignore_patterns("model.onnx*"))
        trainer.save(options.output / "model.onnx")


if __name__ == "__main__":
    main()
