"""Loads DETR without timm."""

import re
from pathlib import Path
from typing import Any

import safetensors.torch

from smtvqa.files import read_json
from smtvqa.hub import CONFIG, WEIGHTS, loading, whole

_RESNET = re.compile(r"(?:.*/)?resnet-?(50|101)(?:\..*)?")
_DEPTHS = {"50": [3, 4, 6, 3], "101": [3, 4, 23, 3]}
_TIMM_KEY = re.compile(
    r"(.*backbone\..*model\.)(?:layer(\d)\.(\d+)\.)?(conv|bn|downsample\.)(\d)(\.\w+)"
)


def load_detr(folder: Path) -> Any:
    """It names timm's ResNet, which needs torchvision. transformers has the same network."""
    with loading(folder) as transformers:
        settings, weights = (
            read_json(folder / CONFIG),
            safetensors.torch.load_file(folder / WEIGHTS),
        )
        # transformers would ask the Hub about a backbone that is only named.
        named = settings.pop("backbone", None) or "resnet50"
        backbone = settings.get("backbone_config") or {"backbone": named}
        if backbone.get("model_type", "timm_backbone") == "timm_backbone":
            if settings.get("dilation") or not (resnet := _RESNET.fullmatch(backbone["backbone"])):
                raise ValueError("its backbone is not a plain ResNet-50 or ResNet-101")
            settings["backbone_config"] = transformers.ResNetConfig(
                depths=_DEPTHS[resnet[1]], out_indices=[1, 2, 3, 4]
            )
            weights = {_TIMM_KEY.sub(_own_key, key): value for key, value in weights.items()}
        config = transformers.DetrConfig.from_dict(settings)
        return whole(
            *transformers.DetrForObjectDetection.from_pretrained(
                None, config=config, state_dict=weights, output_loading_info=True
            )
        )


def _own_key(match: re.Match[str]) -> str:
    prefix, stage, block, part, number, leaf = match.groups()
    is_convolution = part == "conv" or (part, number) == ("downsample.", "0")
    kind = "convolution" if is_convolution else "normalization"
    if stage is None:
        return f"{prefix}embedder.embedder.{kind}{leaf}"
    branch = "shortcut" if part == "downsample." else f"layer.{int(number) - 1}"
    return f"{prefix}encoder.stages.{int(stage) - 1}.layers.{block}.{branch}.{kind}{leaf}"
