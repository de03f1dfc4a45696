"""Put detectors and a mixture of experts in a folder: `export_data_dependent.py FOLDER`, among the peers."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torchvision

from export_models import Module, save

DETECTION = torchvision.models.detection
UNTRAINED = {"weights": None, "weights_backbone": None, "num_classes": 21}


class Detector(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, make: Callable[..., Module], size: int) -> None:
        super().__init__()
        self.model = make(**UNTRAINED).eval()
        # Seeded weights give sensible boxes only once the normalizations have seen some pictures.
        for layer in self.model.backbone.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        pictures = self.model.transform(list(torch.randn(2, 3, size, size)))[0].tensors
        self.model.backbone.train()(pictures)

    def forward(self, data: Module) -> Module:
        return tuple(self.model([data[0]])[0].values())


class Experts(torch.nn.Module):  # type: ignore[misc]
    """Each token goes to two of eight gated layers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.router = torch.nn.LayerNorm(width), torch.nn.Linear(width, 8)
        self.experts = torch.nn.ModuleList(
            torch.nn.Sequential(
                torch.nn.Linear(width, 4 * width), torch.nn.GLU(), torch.nn.Linear(2 * width, width)
            )
            for _ in range(8)
        )

    def forward(self, data: Module) -> Module:
        tokens, result = self.norm(data[0]), data[0]
        shares, chosen = self.router(tokens).softmax(-1).topk(2)
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == number)
            part = expert(tokens[rows]) * shares[rows, ranks, None]
            result = result.scatter_add(0, rows[:, None].expand_as(part), part)
        return result[None]


def detector(make: Callable[..., Module], size: int, **options: float) -> tuple[Module, Module]:
    return Detector(partial(make, **options), size), torch.randn(1, 3, size, size)


MODELS: dict[str, Callable[[], tuple[Module, Module]]] = {
    "ssdlite": partial(detector, DETECTION.ssdlite320_mobilenet_v3_large, 320, score_thresh=0.05),
    "faster_rcnn": partial(detector, DETECTION.fasterrcnn_mobilenet_v3_large_320_fpn, 320),
    "mask_rcnn": partial(
        detector,
        DETECTION.maskrcnn_resnet50_fpn,
        256,
        min_size=256,
        max_size=256,
        rpn_post_nms_top_n_test=300,
        box_detections_per_img=20,
    ),
    "experts": lambda: (torch.nn.Sequential(*(Experts(256) for _ in range(4))), torch.randn(1, 128, 256)),
}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in MODELS.items():
        if not (path := folder / f"{name}.onnx").exists():
            torch.manual_seed(0)
            with torch.no_grad():
                model, data = make()
                save(model.eval(), {"data": data}, {}, path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
