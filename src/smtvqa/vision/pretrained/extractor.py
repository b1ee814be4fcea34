"""An extractor around a pretrained DETR or backbone."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from smtvqa import hub
from smtvqa.errors import InputError
from smtvqa.files import file_digest, read_json, short_hash
from smtvqa.hardware import best_device
from smtvqa.schema import Regions
from smtvqa.vision.detector.extractor import DetectorExtractor
from smtvqa.vision.extractor import DIGEST_LETTERS, essence
from smtvqa.vision.images import resized
from smtvqa.vision.pretrained.detr import load_detr
from smtvqa.vision.pretrained.options import Options
from smtvqa.vision.pretrained.regions import Found, crop_regions, detr_regions, grid_regions

BACKBONES = ("dinov2", "dinov2_with_registers", "vit", "resnet", "convnext")
_PREPROCESSING = "preprocessor_config.json"
_FILES = (hub.CONFIG, _PREPROCESSING, hub.WEIGHTS)
_USUAL = {"detr": (800, 36), "grid": (224, 49), "crops": (70, 36)}  # size and regions
_MOST_ASPECT = 2.0  # a longer picture is squeezed, never cropped
_CROPPED_SIDE = 640  # the shorter side of the picture from which crops are cut, at most
_PIXELS_PER_PASS = 1_000_000


class PretrainedExtractor:
    def __init__(self, options: Options, finder: DetectorExtractor | None) -> None:
        # A run must find a local model again from any working directory.
        is_local = Path(options.model).is_dir()
        name = f"{hub.HF_PREFIX}{Path(options.model).resolve() if is_local else options.model}"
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
            raise InputError(f"{name} is a {kind} model. These work: detr, {', '.join(BACKBONES)}")
        if finder and kind == "detr":
            raise InputError(f"{name} finds its own boxes. Drop boxes=, or name a backbone.")
        self._way = "detr" if kind == "detr" else "crops" if finder else "grid"
        size, regions = _USUAL[self._way]
        self._size, self._most = options.size or size, options.regions or regions

        settings = f"size={self._size},regions={self._most}" + (",boxes=detector" if finder else "")
        files = [file_digest(self._folder / file) for file in _FILES]
        digest = short_hash(files, settings, finder and essence(finder.identity))
        self.identity = f"{name},{settings}#{digest[:DIGEST_LETTERS]}"

    @cached_property
    def _network(self) -> Any:
        load = load_detr if self._way == "detr" else hub.load_network
        return load(self._folder).to(best_device())

    def regions(self, images: Sequence[Image.Image]) -> list[Regions]:
        network = self._network
        with torch.inference_mode():
            found = (
                self._in_boxes(network, images) if self._finder else self._whole(network, images)
            )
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


def _fitted(image: Image.Image, shorter: int, patch: int) -> tuple[int, int]:
    """The picture's size with that shorter side, in whole patches, so that no edge is dropped."""
    width, height = (shorter * min(side / min(image.size), _MOST_ASPECT) for side in image.size)
    return patch * max(1, round(width / patch)), patch * max(1, round(height / patch))
