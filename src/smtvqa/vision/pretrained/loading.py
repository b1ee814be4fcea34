"""Pretrained networks from the Hugging Face Hub or a folder. Only safetensors are read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import safetensors.torch

from smtvqa.errors import InputError, first_few, missing_extra
from smtvqa.hardware import best_device

CONFIG, PREPROCESSING, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
FILES = (CONFIG, PREPROCESSING, WEIGHTS)
_TIMM_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
_TIMM_KEY = re.compile(
    r"(.*backbone\..*model\.)(?:layer(\d)\.(\d+)\.)?(conv|bn|downsample\.)(\d)(\.\w+)"
)


def model_folder(model: str) -> Path:
    folder = Path(model)
    if not folder.is_dir():
        with missing_extra("pretrained", "an hf: model"):
            import huggingface_hub
        try:
            folder = Path(huggingface_hub.snapshot_download(model, allow_patterns=list(FILES)))
        except Exception as error:  # the client's and the network's errors share no other base
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"hf:{model} is no folder, and could not be fetched from the Hugging Face Hub "
                f"({cause}). Check the name and the network, or name a folder that holds the model."
            ) from error
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise InputError(f"hf:{model} has no {first_few(missing)}, so it is no picture model")
    return folder


def load_backbone(folder: Path) -> Any:
    with _loading(folder) as transformers:
        return _whole(
            *transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
        )


def load_detr(folder: Path) -> Any:
    """It names timm's ResNet, which needs torchvision. transformers has the same network."""
    with _loading(folder) as transformers:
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
        return _whole(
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


def _whole(network: Any, report: dict[str, Any]) -> Any:
    """transformers fills missing weights with random ones. Only a pooler may lack: it is unused."""
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"its weights lack {first_few(missing)}")
    return network.eval().float().to(best_device())


@contextmanager
def _loading(folder: Path) -> Iterator[ModuleType]:
    with missing_extra("pretrained", "an hf: model"):
        import transformers
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would list the heads that are left unused
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (ImportError, OSError, RuntimeError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder}: the model cannot be loaded ({error})") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
