"""`--features hf:MODEL`: regions from a pretrained network, for any pictures."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias

import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from smtvqa.core import hub
from smtvqa.core.errors import InputError, unknown_name
from smtvqa.core.files import read_json, short_hash
from smtvqa.core.hardware import best_device, fastest_dtype
from smtvqa.core.hub import CONFIG, HF_PREFIX, WEIGHTS, loading, whole
from smtvqa.core.schema import MOST_REGIONS, Regions
from smtvqa.vision import aligned
from smtvqa.vision.boxes import around, centres, cut_out, extents, nms, overlaps
from smtvqa.vision.detector.model import DetectorExtractor
from smtvqa.vision.extractor import DIGEST_LETTERS, digest
from smtvqa.vision.images import resized

# The text `hf:MODEL,size=224,regions=49,boxes=DETECTOR,text=MODEL`.

_COMMA = re.compile(r",(?=\s*\w+=)")  # not one in a folder's name
_RANGES = {"size": range(32, 1601), "regions": range(1, MOST_REGIONS + 1)}


@dataclass(frozen=True)
class Options:
    model: str  # a name on the Hugging Face Hub, or a folder
    size: int | None = None  # of the picture's shorter side, or with `boxes` of each crop
    regions: int | None = None
    boxes: str | None = None
    text: str | None = None  # a SigLIP, whose view of each cell comes last in its features

    @classmethod
    def parse(cls, text: str) -> Self:
        model, *assignments = (part.strip() for part in _COMMA.split(text.removeprefix(HF_PREFIX)))
        if not model:
            raise InputError(f"{text!r} names no model. Try {HF_PREFIX}facebook/dinov2-small")
        given = {name: value for name, _, value in (each.partition("=") for each in assignments)}
        boxes, siglip, numbers = given.pop("boxes", None), given.pop("text", None), {}
        for name, value in given.items():
            if name not in _RANGES:
                known = [*_RANGES, "boxes", "text"]
                raise InputError(f"{text}: {unknown_name('option', name, known)}")
            allowed = _RANGES[name]
            if not (value.isdecimal() and len(value) < 9 and int(value) in allowed):
                raise InputError(f"{text}: {name} must be from {allowed[0]} to {allowed[-1]:,}")
            numbers[name] = int(value)
        if boxes == "":
            raise InputError(f"{text}: boxes must be clevr, or a file that train-detector wrote")
        if siglip == "":
            raise InputError(f"{text}: text must name a SigLIP model")
        return cls(model, boxes=boxes, text=siglip, **numbers)

    @property
    def models(self) -> list[str]:
        return [self.model, *filter(None, [self.text])]


# Three ways from a pretrained network to regions. Each gives features and boxes a picture.
# Features join several depths, because the last layer of a network has little left of colour.

Found: TypeAlias = tuple[Tensor, Tensor]

DEPTHS = 4
_CONTEXT, _SAME_BOX, _INNER_SHARE = 1.1, 0.4, 0.7


def grid_regions(backbone: Any, images_B3HW: Tensor, most: int) -> list[Found]:
    side = math.isqrt(most)
    layers = _maps(backbone, images_B3HW.to(backbone.dtype))
    maps = [F.adaptive_avg_pool2d(each.float(), side) for each in layers]
    corners_N2 = torch.cartesian_prod(torch.arange(side), torch.arange(side)).flip(1)
    boxes_N4 = torch.cat([corners_N2, corners_N2 + 1], dim=1) / side
    return [(features_NF, boxes_N4) for features_NF in torch.cat(maps, dim=1).flatten(2).mT]


def crop_regions(
    backbone: Any, images: Sequence[Tensor], boxes: Sequence[Tensor], side: int
) -> list[Found]:
    crops = [
        cut_out(image_3HW, around(centres(own), _CONTEXT * extents(own)).to(image_3HW.device), side)
        for image_3HW, own in zip(images, boxes, strict=True)
    ]
    # The blank crop lets pictures without any box learn the width of their features.
    crops_N3SS = torch.cat(
        [*crops, images[0].new_zeros(int(not any(map(len, crops))), 3, side, side)]
    )
    features_NF = torch.cat([each.mean(dim=(2, 3)) for each in _maps(backbone, crops_N3SS)], dim=1)
    counts = [len(own) for own in boxes]
    return list(zip(features_NF[: sum(counts)].split(counts), boxes, strict=True))


def detr_regions(detr: Any, images_B3HW: Tensor, most: int) -> list[Found]:
    """The likeliest boxes of any class, each with its query and the backbone's view of it."""
    stages: list[tuple[Tensor, Tensor]] = []
    with detr.model.backbone.register_forward_hook(lambda _, __, output: stages.extend(output)):
        output = detr(images_B3HW.contiguous(memory_format=torch.channels_last))
    found = []
    for row, predicted_Q4 in enumerate(output.pred_boxes):
        boxes_Q4 = around(predicted_Q4[:, :2], predicted_Q4[:, 2:]).clamp(0, 1)
        scores_Q = -output.logits[row].log_softmax(dim=1)[:, -1]  # the last class is "no object"
        kept = nms(scores_Q, overlaps(boxes_Q4, boxes_Q4) > _SAME_BOX)[:most]
        inner_N4 = around(centres(boxes_Q4[kept]), _INNER_SHARE * extents(boxes_Q4[kept]))
        pooled = [cut_out(maps[row], inner_N4, 2).mean(dim=(2, 3)) for maps, _ in stages[:-1]]
        found.append(
            (torch.cat([*pooled, output.last_hidden_state[row, kept]], dim=1), boxes_Q4[kept])
        )
    return found


def _maps(backbone: Any, images_B3HW: Tensor) -> list[Tensor]:
    """Evenly spaced layers, from the first to the last, each as (B, C, H, W)."""
    patch = getattr(backbone.config, "patch_size", 1)
    # ViT takes other sizes than its own only when asked. DINOv2 always does.
    any_size = {"interpolate_pos_encoding": True} if backbone.config.model_type == "vit" else {}
    layers = backbone(images_B3HW, output_hidden_states=True, **any_size).hidden_states
    places = sorted({round(depth * (len(layers) - 1) / (DEPTHS - 1)) for depth in range(DEPTHS)})
    rows, columns = (length // patch for length in images_B3HW.shape[2:])
    return [
        layer if layer.dim() == 4 else layer[:, -rows * columns :].mT.unflatten(2, (rows, columns))
        for layer in (layers[place] for place in places)
    ]


# Loads DETR without timm.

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


# An extractor around a pretrained DETR or backbone.

BACKBONES = ("dinov2", "dinov2_with_registers", "vit", "resnet", "convnext")
_PREPROCESSING = "preprocessor_config.json"
_FILES = (hub.CONFIG, _PREPROCESSING, hub.WEIGHTS)
_USUAL = {"detr": (800, 36), "grid": (224, 49), "crops": (70, 36)}  # size and regions
_MOST_ASPECT = 2.0  # a longer picture is squeezed, never cropped
_CROPPED_SIDE = 640  # the shorter side of the picture from which crops are cut, at most
_PIXELS_PER_PASS = 1_000_000


class PretrainedExtractor:
    def __init__(self, options: Options, finder: DetectorExtractor | None) -> None:
        name = hub.HF_PREFIX + _lasting_name(options.model)
        self._folder, self._finder = hub.model_folder(options.model, _FILES, "picture"), finder
        self.detector_file = finder.detector_file if finder else None
        try:
            kind = read_json(self._folder / hub.CONFIG)["model_type"]
            usual = read_json(self._folder / _PREPROCESSING)
            self._mean_3, self._std_3 = (
                torch.tensor(usual[k]) for k in ("image_mean", "image_std")
            )
        except (KeyError, TypeError) as error:
            raise InputError(f"{name}: its settings lack {error}") from error
        if kind not in (*BACKBONES, "detr"):
            works = f"These work: detr, {', '.join(BACKBONES)}"
            beside = f". Name it beside one of them, with ,text={options.model}"
            raise InputError(
                f"{name} is a {kind} model. {works}{beside if kind == aligned.KIND else ''}"
            )
        if finder and kind == "detr":
            raise InputError(f"{name} finds its own boxes. Drop boxes=, or name a backbone.")
        self._way = "detr" if kind == "detr" else "crops" if finder else "grid"
        if options.text and self._way != "grid":
            raise InputError(f"{name}: text= goes with a grid, and not with boxes")
        self.aligned = aligned.AlignedNetwork(options.text) if options.text else None
        size, regions = _USUAL[self._way]
        self._size, self._most = options.size or size, options.regions or regions

        settings = f"size={self._size},regions={self._most}" + (",boxes=detector" if finder else "")
        files = [hub.digest(self._folder / file) for file in _FILES]
        fingerprint = short_hash(files, settings, finder and digest(finder.identity))
        if options.text and self.aligned:
            settings += f",text={_lasting_name(options.text)}"
            fingerprint = short_hash(fingerprint, self.aligned.fingerprint)
        self.identity = f"{name},{settings}#{fingerprint[:DIGEST_LETTERS]}"

    @cached_property
    def _network(self) -> Any:
        load = load_detr if self._way == "detr" else hub.load_network
        # Without SigLIP it is float32, for runs and caches have such features under that identity.
        return load(self._folder).to(best_device(), fastest_dtype() if self.aligned else None)

    def regions(self, images: Sequence[Image.Image]) -> list[Regions]:
        network = self._network
        with torch.inference_mode():
            found = (
                self._in_boxes(network, images) if self._finder else self._whole(network, images)
            )
        if self.aligned and images:
            cells_BND = self.aligned.cells(images, math.isqrt(self._most))
            found = [
                (torch.cat([each, cells_ND], dim=1), boxes)
                for cells_ND, (each, boxes) in zip(cells_BND, found, strict=True)
            ]
        return [Regions.in_boxes(each.cpu().numpy(), boxes.cpu().numpy()) for each, boxes in found]

    def _in_boxes(self, network: Any, images: Sequence[Image.Image]) -> list[Found]:
        assert self._finder
        boxes = [own[: self._most] for own in self._finder.detector.boxes(images)]
        inputs = [self._input(it, _fitted(it, min(*it.size, _CROPPED_SIDE), 1)) for it in images]
        return crop_regions(network, inputs, boxes, self._size)

    def _whole(self, network: Any, images: Sequence[Image.Image]) -> list[Found]:
        """Only pictures of one size share a pass, for padding would change their features."""
        places_by_size = defaultdict(list)
        for place, image in enumerate(images):
            patch = getattr(network.config, "patch_size", 1)
            places_by_size[_fitted(image, self._size, patch)].append(place)
        extract = detr_regions if self._way == "detr" else grid_regions
        found: dict[int, Found] = {}
        for size, places in places_by_size.items():
            inputs = torch.stack([self._input(images[place], size) for place in places])
            passes = inputs.split(max(1, _PIXELS_PER_PASS // (size[0] * size[1])))
            results = [each for part in passes for each in extract(network, part, self._most)]
            found.update(zip(places, results, strict=True))
        return [found[place] for place in range(len(images))]

    def _input(self, image: Image.Image, size: tuple[int, int]) -> Tensor:
        pixels_HW3 = torch.from_numpy(resized(image, size)) / 255
        return ((pixels_HW3 - self._mean_3) / self._std_3).movedim(2, 0).to(best_device())


def _lasting_name(model: str) -> str:
    """A run must find a local model again from any working directory."""
    return str(Path(model).resolve()) if Path(model).is_dir() else model


def _fitted(image: Image.Image, shorter: int, patch: int) -> tuple[int, int]:
    """The picture's size with that shorter side, in whole patches, so that no edge is dropped."""
    width, height = (shorter * min(side / min(image.size), _MOST_ASPECT) for side in image.size)
    return patch * max(1, round(width / patch)), patch * max(1, round(height / patch))
