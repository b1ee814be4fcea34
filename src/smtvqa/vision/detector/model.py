"""A trained detector, its file, and the extractor around it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import safetensors
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor, nn

from smtvqa.core.errors import InputError
from smtvqa.core.files import file_digest, write_file
from smtvqa.core.hardware import best_device
from smtvqa.core.schema import Floats, Regions
from smtvqa.datasets.boxes import CATEGORY
from smtvqa.vision.borders import within_border
from smtvqa.vision.boxes import centres, extents, nms, overlaps, shared_areas
from smtvqa.vision.detector.backbone import Backbone, BackboneShape
from smtvqa.vision.detector.networks import Describer, Finder, as_input, crop_sides, describer_input
from smtvqa.vision.extractor import DETECTOR_FILE, DIGEST_LETTERS, SHIPPED_RUN, digest
from smtvqa.vision.images import resized

DETECTOR_FORMATS = (1, 2)  # the second has thresholds or a backbone
ANY_CLASS = "object"  # where no attribute is the category, as in CLEVR
SIDES = range(64, 1025)
MOST_VALUES = 2000  # over all attributes
WORTH_A_LOOK = 0.1  # the finder's chance from which the describer is asked
_FINDER_ALONE = 0.35
_SAME_CENTRE = 0.17  # in crop sides
_SAME_BOX, _PART = 0.5, 0.85  # of one class: the overlap, and the share inside the other


@dataclass(frozen=True)
class Detections:
    """In shares of the picture, likeliest first."""

    boxes_N4: Tensor
    centres_N2: Tensor
    values_NV: Tensor  # the chance of each value of each attribute
    scores_N: Tensor  # logits

    def only(self, places: list[int]) -> "Detections":
        return Detections(*(it[places].cpu() for it in vars(self).values()))


class Detector(nn.Module):
    ground_T2: Tensor  # from `ground_terms` to a position; zero where no positions were given

    def __init__(
        self,
        size: tuple[int, int],
        attributes: Mapping[str, Sequence[str]],
        recolor: str | None = None,
        backbone: Backbone | None = None,
    ) -> None:
        """`recolor` is the attribute that is a colour, where the others are to be free of it."""
        super().__init__()
        self.size, self.attributes, self.recolor = size, attributes, recolor
        self.group_sizes = [len(values) for values in attributes.values()]
        colours = None
        if recolor:
            start = sum(self.group_sizes[: list(attributes).index(recolor)])
            colours = range(start, start + len(attributes[recolor]))
        self.classes = attributes.get(CATEGORY, [ANY_CLASS])
        self.thresholds: dict[str, float] = {}  # by class, the score to exceed; 0 if there is none
        features = backbone.width if backbone else 0
        self.finder = Finder(features)
        self.describer = Describer(sum(self.group_sizes), colours, features)
        terms = ground_terms(torch.zeros(1, 2), torch.zeros(1, sum(self.group_sizes))).shape[1]
        self.register_buffer("ground_T2", torch.zeros(terms, 2))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.backbone = backbone

    def regions(self, images: Sequence[Image.Image]) -> list[Regions]:
        """Features are the chances of the values, then the position: for CLEVR, as `scene` has."""
        regions = []
        for found in map(self.accepted, self.candidates(images)):
            values_NV, boxes_N4 = found.values_NV.numpy(), found.boxes_N4.numpy()
            positions_N2 = Regions.in_boxes(values_NV, boxes_N4).positions_N2
            if self.ground_T2.any():
                positions_N2 = self.positions(found).numpy()
            regions.append(Regions(np.hstack([values_NV, positions_N2]), boxes_N4, positions_N2))
        return regions

    @torch.inference_mode()
    def boxes(self, images: Sequence[Image.Image]) -> list[Tensor]:
        """From the finder alone, so that no attribute label has a part in them."""
        found = self.finder.find(*self._inputs(images), _FINDER_ALONE)
        return [boxes.cpu() / torch.tensor(self.size * 2) for boxes, _ in found]

    @torch.inference_mode()
    def candidates(self, images: Sequence[Image.Image]) -> list[Detections]:
        """Whatever their scores."""
        inputs_B3HW, maps_BHWC = self._inputs(images)
        return [
            self._describe(inputs_B3HW[row], None if maps_BHWC is None else maps_BHWC[row], *each)
            for row, each in enumerate(self.finder.find(inputs_B3HW, maps_BHWC, WORTH_A_LOOK))
        ]

    def accepted(self, found: Detections) -> Detections:
        bars = [self.thresholds.get(it.get(CATEGORY, ANY_CLASS), 0) for it in self.described(found)]
        return found.only([n for n, score in enumerate(found.scores_N.tolist()) if score > bars[n]])

    def described(self, found: Detections) -> list[dict[str, str]]:
        """Each object's likeliest values."""
        groups = found.values_NV.split(self.group_sizes, dim=1)
        return [
            {
                name: values[n]
                for (name, values), n in zip(self.attributes.items(), row, strict=True)
            }
            for row in torch.stack([it.argmax(dim=1) for it in groups], dim=1).tolist()
        ]

    def positions(self, found: Detections) -> Tensor:
        return ground_terms(found.centres_N2, found.values_NV) @ self.ground_T2.cpu()

    def map_of(self, image: Image.Image) -> Tensor:
        assert self.backbone
        return self.backbone(torch.tensor(resized(image, self.backbone.input_size(self.size))))

    def _inputs(self, images: Sequence[Image.Image]) -> tuple[Tensor, Tensor | None]:
        pixels_BHW3 = torch.from_numpy(np.stack([resized(image, self.size) for image in images]))
        maps_BHWC = torch.stack([self.map_of(it) for it in images]) if self.backbone else None
        return as_input(pixels_BHW3.to(self.ground_T2.device)), maps_BHWC

    def _describe(
        self, image_3HW: Tensor, map_HWC: Tensor | None, boxes_N4: Tensor, chances_N: Tensor
    ) -> Detections:
        logits_N, ways_N2, logits_NV = self.describer(
            *describer_input(image_3HW, map_HWC, boxes_N4)
        )
        groups = [group.softmax(dim=1) for group in logits_NV.split(self.group_sizes, dim=1)]
        values_NV, sides_N1 = torch.cat(groups, dim=1), crop_sides(boxes_N4)
        centres_N2 = centres(boxes_N4) + ways_N2 * sides_N1
        scores_N = logits_N + chances_N.logit(1e-4)
        # The finder cannot outvote the describer.
        scores_N = scores_N.where(logits_N > 0, scores_N.minimum(logits_N))

        # Two parts of one half-hidden object point to one centre, and have one description.
        is_near_NN = torch.cdist(centres_N2, centres_N2) < _SAME_CENTRE * sides_N1.maximum(
            sides_N1.T
        )
        is_repeat_NN = is_near_NN & (values_NV @ values_NV.T > len(groups) - 0.5)
        if self.backbone and CATEGORY in self.attributes:
            # In photographs the class is often in doubt, and a large object has several peaks.
            sure_N, class_N = groups[list(self.attributes).index(CATEGORY)].max(dim=1)
            scores_N = scores_N + sure_N.log()
            areas_N1 = extents(boxes_N4).prod(dim=1, keepdim=True)
            is_part_NN = shared_areas(boxes_N4, boxes_N4) > _PART * areas_N1
            is_same_NN = is_part_NN | (overlaps(boxes_N4, boxes_N4) > _SAME_BOX)
            is_repeat_NN = is_same_NN & (class_N[:, None] == class_N)
        size_2 = boxes_N4.new_tensor(self.size)
        found = Detections(boxes_N4 / size_2.repeat(2), centres_N2 / size_2, values_NV, scores_N)
        return found.only(nms(scores_N, is_repeat_NN))

    @torch.no_grad()
    def round_weights(self) -> None:
        """As its file will hold them, so that thresholds and scores are those of the file."""
        for weight in self.parameters():
            if weight.dim() == 4:
                weight.copy_(weight.half())

    def save(self, path: Path) -> None:
        tensors = {
            name: (it.half() if it.dim() == 4 or name.startswith("backbone.") else it)
            .cpu()
            .contiguous()
            for name, it in self.state_dict().items()
        }
        later = {"thresholds": self.thresholds, "backbone": self.backbone and self.backbone.shape}
        about: dict[str, object] = {
            "format": DETECTOR_FORMATS[any(later.values())],
            "size": self.size,
        }
        about |= {"attributes": self.attributes, "recolor": self.recolor} | later
        notes = json.dumps({name: it for name, it in about.items() if it})
        write_file(path, safetensors.torch.save(tensors, {"detector": notes}))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safetensors.safe_open(path, "pt") as file:
                notes = file.metadata() or {}
            if "detector" not in notes:
                raise ValueError("it holds other weights")
            about = json.loads(notes["detector"])
            if about["format"] not in DETECTOR_FORMATS:
                raise ValueError(f"its format is {about['format']!r}, not 1 or 2")
            width, height = about["size"]
            if width not in SIDES or height not in SIDES:
                raise ValueError(f"its picture size is {width}x{height}")
            if sum(map(len, about["attributes"].values())) > MOST_VALUES:
                raise ValueError(f"its attributes have more than {MOST_VALUES:,} values")
            with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's numbers
                shape = about.get("backbone")
                backbone = Backbone(BackboneShape(*shape)).to_empty(device="cpu") if shape else None
                detector = cls((width, height), about["attributes"], about.get("recolor"), backbone)
            detector.load_state_dict(safetensors.torch.load_file(path))
            detector.thresholds = {n: float(it) for n, it in about.get("thresholds", {}).items()}
        except (
            AttributeError,
            KeyError,
            OSError,
            RuntimeError,
            TypeError,
            ValueError,
            safetensors.SafetensorError,
        ) as error:
            raise InputError(f"{path}: not a file that train-detector wrote ({error})") from error
        return detector.eval()


def ground_terms(centres_N2: Tensor, values_NV: Tensor) -> Tensor:
    """A position is cubic in the place in the picture. Attributes shift it, as size does."""
    x_N, y_N = (2 * centres_N2 - 1).T
    powers = [x_N**a * y_N ** (degree - a) for degree in range(4) for a in range(degree + 1)]
    powers_NP = torch.stack(powers, dim=1)
    return torch.cat([powers_NP, (powers_NP[:, :3, None] * values_NV[:, None]).flatten(1)], dim=1)


class DetectorExtractor:
    """`--features clevr`, or the file of another detector."""

    detector_file: Path | None

    def __init__(self, path: Path, name: str = "detector") -> None:
        self._path = self.detector_file = path
        self.identity = f"{name}#{file_digest(path)[:DIGEST_LETTERS]}"

    @cached_property
    def detector(self) -> Detector:
        return Detector.load(self._path).to(best_device())

    def regions(self, images: Sequence[Image.Image]) -> list[Regions]:
        if not self._is_shipped:  # a user's objects may lie among any clutter, or on plain white
            return self.detector.regions(images)
        # CLEVR's scenes fill the frame. Within a border, objects are too small and out of place.
        frames = list(map(within_border, images))
        scenes = [image.crop(frame) for image, frame in zip(images, frames, strict=True)]
        regions = []
        for image, frame, scene, it in zip(
            images, frames, scenes, self.detector.regions(scenes), strict=True
        ):
            # Its floor is bare. Amid much else, a blood cell or a lamp has passed for a sphere.
            if not hold_most_detail(it.boxes_N4, scene):
                it = Regions(*(a[:0] for a in it.columns))
            if scene.size != image.size:
                boxes_N4 = (it.boxes_N4 * (scene.size * 2) + frame[:2] * 2) / (image.size * 2)
                it = replace(it, boxes_N4=boxes_N4.astype(np.float32))
            regions.append(it)
        return regions

    @cached_property
    def _is_shipped(self) -> bool:
        """By content, for runs and prepared data hold copies, and the cache goes by the digest."""
        return file_digest(SHIPPED_RUN / DETECTOR_FILE).startswith(digest(self.identity))


GLANCE = (48, 32)  # so coarse that noise and JPEG's blocks average out
_FAINT = 1  # the detail that rounding to 8 bits leaves on a plain floor


def hold_most_detail(boxes_N4: Floats, image: Image.Image) -> bool:
    """Whether most of the picture's detail lies in or right beside the boxes.

    Otherwise they are a stray match in something else. Detail is the mixed derivative, to which
    shading and a straight frame add nearly nothing.
    """
    pixels_HW3 = resized(image, GLANCE).astype(float)
    across_HW3 = pixels_HW3[:, 2:] - pixels_HW3[:, :-2]
    detail_HW = (np.abs(across_HW3[2:] - across_HW3[:-2]).mean(axis=2) - _FAINT).clip(0)
    is_boxed_HW = np.zeros(pixels_HW3.shape[:2], bool)
    for left, top, right, bottom in (boxes_N4 * (GLANCE * 2)).astype(int):
        is_boxed_HW[max(0, top - 1) : bottom + 2, max(0, left - 1) : right + 2] = True
    return bool(detail_HW[is_boxed_HW[1:-1, 1:-1]].sum() > detail_HW.sum() / 2)
