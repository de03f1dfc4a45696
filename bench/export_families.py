"""Put models of other families in a folder: `export_families.py FOLDER`, in the peers' environment."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers
from onnxruntime import quantization

from export_models import Module, export_image_model, export_text_model, save

DECODER = {"hidden_size": 512, "intermediate_size": 1408, "num_hidden_layers": 4, "vocab_size": 2000}
HEADS, KEY_HEADS, HEAD_SIZE = 8, 2, 64


def llama(attention: str) -> Module:
    heads = {"num_attention_heads": HEADS, "num_key_value_heads": KEY_HEADS}
    config = transformers.LlamaConfig(attn_implementation=attention, use_cache=False, **heads, **DECODER)
    return transformers.LlamaModel(config)


class Cached(torch.nn.Module):  # type: ignore[misc]
    """One step of a decoder, with its keys and values as inputs and outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.model = llama("sdpa")

    def forward(self, data: Module, *past: Module) -> Module:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        hidden = self.model(data, past_key_values=cache, use_cache=True)[0]
        return hidden, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def export_cached(path: Path) -> None:
    past = {
        f"past{i}": torch.randn(1, KEY_HEADS, 9, HEAD_SIZE) for i in range(2 * DECODER["num_hidden_layers"])
    }
    axes = {name: {2: "past"} for name in past}
    save(Cached().eval(), {"data": torch.randint(1000, (1, 1)), **past}, axes, path)


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self) -> None:
        tokens = np.random.default_rng(0).integers(1000, size=(4, 1, 32))
        self.feeds = iter({"data": row, "mask": np.ones_like(row)} for row in tokens)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def export_quantized(path: Path) -> None:
    source = path.parents[1] / "minilm.onnx"
    quantization.quantize_static(source, path, Calibration(), op_types_to_quantize=["MatMul"])


def t5_encoder() -> Module:
    return transformers.T5EncoderModel(transformers.T5Config(vocab_size=2000))


FAMILIES: dict[str, Callable[[Path], None]] = {
    **{
        name: partial(export_image_model, getattr(torchvision.models, name.removeprefix("dynamo_")))
        for name in ["efficientnet_b0", "densenet121", "convnext_tiny", "swin_t", "dynamo_mobilenet_v3_large"]
    },
    "t5_encoder": partial(export_text_model, t5_encoder),
    "llama_eager": partial(export_text_model, partial(llama, "eager")),
    "llama_sdpa": partial(export_text_model, partial(llama, "sdpa")),
    "dynamo_llama": partial(export_text_model, partial(llama, "sdpa")),
    "llama_cached": export_cached,
    "minilm_qdq": export_quantized,
}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, export in FAMILIES.items():
        if not (folder / f"{name}.onnx").exists():
            torch.manual_seed(0)
            export(folder / f"{name}.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
