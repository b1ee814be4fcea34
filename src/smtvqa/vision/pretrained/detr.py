"""Loads DETR without timm."""

import re
from pathlib import Path
from typing import Any

import safetensors.torch

from smtvqa.hub import WEIGHTS, loading, whole

_TIMM_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
_TIMM_KEY = re.compile(
    r"(.*backbone\..*model\.)(?:layer(\d)\.(\d+)\.)?(conv|bn|downsample\.)(\d)(\.\w+)"
)


def load_detr(folder: Path) -> Any:
    """It names timm's ResNet, which needs torchvision. transformers has the same network."""
    with loading(folder) as transformers:
        config = transformers.DetrConfig.from_pretrained(folder)
        weights = safetensors.torch.load_file(folder / WEIGHTS)
        if config.backbone_config.model_type == "timm_backbone":
            if config.dilation or config.backbone_config.backbone not in _TIMM_DEPTHS:
                raise ValueError("its backbone is not a plain ResNet-50 or ResNet-101")
            depths = _TIMM_DEPTHS[config.backbone_config.backbone]
            config.backbone_config = transformers.ResNetConfig(
                depths=depths, out_indices=[1, 2, 3, 4]
            )
            weights = {_TIMM_KEY.sub(_own_key, key): value for key, value in weights.items()}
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
