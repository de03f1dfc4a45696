"""Put the measured models in a folder: `export_models.py FOLDER`. It runs in the peers' environment."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import torchvision
import transformers

from published import ON_THE_HUB

DOWNLOADS = {
    "hub_minilm": ON_THE_HUB["sentences"],
    "hub_piper": ON_THE_HUB["piper"],
    "hub_kokoro": ON_THE_HUB["kokoro"],
}
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
Module = Any


def encoder(**sizes: int) -> Module:
    return transformers.BertModel(transformers.BertConfig(attn_implementation="eager", **sizes))


IMAGE_MODELS: dict[str, Callable[[], Module]] = {
    "resnet50": torchvision.models.resnet50,
    "mobilenet_v2": torchvision.models.mobilenet_v2,
    "vit": lambda: transformers.ViTModel(transformers.ViTConfig(attn_implementation="eager")),
}
TEXT_MODELS: dict[str, Callable[[], Module]] = {
    "minilm": lambda: encoder(**MINILM),
    "bert": encoder,
    "gpt2": lambda: transformers.GPT2Model(
        transformers.GPT2Config(attn_implementation="eager", use_cache=False)
    ),
    "dynamo_minilm": lambda: transformers.BertModel(transformers.BertConfig(**MINILM)),
}


class Exported(torch.nn.Module):  # type: ignore[misc]
    """A model with one result, and with parameters that all differ, so that none can be merged away."""

    def __init__(self, model: Module) -> None:
        super().__init__()
        self.model = model
        for parameter in model.parameters():
            parameter.data += 0.02 * torch.randn_like(parameter)

    def forward(self, data: Module, mask: Module = None) -> Module:
        result = self.model(data) if mask is None else self.model(data, attention_mask=mask)
        return result if isinstance(result, torch.Tensor) else result[0]


def save(model: Module, inputs: dict[str, Module], axes: dict[str, dict[int, str]], path: Path) -> None:
    """A file whose name starts with "dynamo" comes from the newer exporter."""
    how: dict[str, Any] = {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
    if path.name.startswith("dynamo"):
        how = {"dynamo": True, "dynamic_shapes": axes, "external_data": False, "verbose": False}
    draft = path.with_suffix(".draft")
    torch.onnx.export(model, tuple(inputs.values()), str(draft), input_names=list(inputs), **how)
    draft.rename(path)


def export_image_model(make: Callable[[], Module], path: Path) -> None:
    batch = 2 if path.name.startswith("dynamo") else 1  # that exporter fixes a size of 1
    save(Exported(make()).eval(), {"data": torch.randn(batch, 3, 224, 224)}, {"data": {0: "batch"}}, path)


def export_text_model(make: Callable[[], Module], path: Path) -> None:
    tokens = torch.randint(1000, (2, 16))
    inputs = {"data": tokens, "mask": torch.ones_like(tokens)}
    save(Exported(make()).eval(), inputs, {name: {0: "batch", 1: "seq"} for name in inputs}, path)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in [*IMAGE_MODELS, *TEXT_MODELS, *DOWNLOADS]:
        path = folder / f"{name}.onnx"
        if path.exists():
            continue
        torch.manual_seed(0)
        if name in DOWNLOADS:
            path.unlink(missing_ok=True)
            path.symlink_to(huggingface_hub.hf_hub_download(*DOWNLOADS[name]))
        elif name in IMAGE_MODELS:
            export_image_model(IMAGE_MODELS[name], path)
        else:
            export_text_model(TEXT_MODELS[name], path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
