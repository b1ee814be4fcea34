"""A trained detector, its file, and the extractor around it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
from smtvqa.vision.boxes import centres, nms
from smtvqa.vision.detector.networks import Describer, Finder, as_input, crop_sides, describer_input
from smtvqa.vision.extractor import DETECTOR_FILE, DIGEST_LETTERS, SHIPPED_RUN, digest
from smtvqa.vision.images import resized

DETECTOR_FORMAT = 1
SIDES = range(64, 1025)
MOST_VALUES = 2000  # over all attributes
WORTH_A_LOOK = 0.1  # the finder's chance from which the describer is asked
_FINDER_ALONE = 0.35
_SAME_CENTRE = 0.17  # in crop sides


@dataclass(frozen=True)
class Detections:
    """In shares of the picture, likeliest first."""

    boxes_N4: Tensor
    centres_N2: Tensor
    values_NV: Tensor  # the chance of each value of each attribute


class Detector(nn.Module):
    ground_T2: Tensor  # from `ground_terms` to a position; zero where no positions were given

    def __init__(
        self,
        size: tuple[int, int],
        attributes: Mapping[str, Sequence[str]],
        recolor: str | None = None,
    ) -> None:
        """`recolor` is the attribute that is a colour, where the others are to be free of it."""
        super().__init__()
        self.size, self.attributes, self.recolor = size, attributes, recolor
        self.group_sizes = [len(values) for values in attributes.values()]
        colours = None
        if recolor:
            start = sum(self.group_sizes[: list(attributes).index(recolor)])
            colours = range(start, start + len(attributes[recolor]))
        self.finder, self.describer = Finder(), Describer(sum(self.group_sizes), colours)
        terms = ground_terms(torch.zeros(1, 2), torch.zeros(1, sum(self.group_sizes))).shape[1]
        self.register_buffer("ground_T2", torch.zeros(terms, 2))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def regions(self, images: Sequence[Image.Image]) -> list[Regions]:
        """Features are the chances of the values, then the position: for CLEVR, as `scene` has."""
        regions = []
        for found in self.detect(self._pixels(images)):
            values_NV, boxes_N4 = found.values_NV.numpy(), found.boxes_N4.numpy()
            positions_N2 = Regions.in_boxes(values_NV, boxes_N4).positions_N2
            if self.ground_T2.any():
                positions_N2 = self.positions(found).numpy()
            regions.append(Regions(np.hstack([values_NV, positions_N2]), boxes_N4, positions_N2))
        return regions

    @torch.inference_mode()
    def boxes(self, images: Sequence[Image.Image]) -> list[Tensor]:
        """From the finder alone, so that no attribute label has a part in them."""
        inputs_B3HW = as_input(self._pixels(images).to(self.ground_T2.device))
        size_4 = torch.tensor(self.size * 2)
        return [boxes.cpu() / size_4 for boxes, _ in self.finder.find(inputs_B3HW, _FINDER_ALONE)]

    @torch.inference_mode()
    def detect(self, pixels_BHW3: Tensor) -> list[Detections]:
        inputs_B3HW = as_input(pixels_BHW3.to(self.ground_T2.device))
        candidates = self.finder.find(inputs_B3HW, WORTH_A_LOOK)
        return [
            self._describe(image, *each)
            for image, each in zip(inputs_B3HW, candidates, strict=True)
        ]

    def positions(self, found: Detections) -> Tensor:
        return ground_terms(found.centres_N2, found.values_NV) @ self.ground_T2.cpu()

    def _pixels(self, images: Sequence[Image.Image]) -> Tensor:
        return torch.from_numpy(np.stack([resized(image, self.size) for image in images]))

    def _describe(self, image_3HW: Tensor, boxes_N4: Tensor, chances_N: Tensor) -> Detections:
        logits_N, ways_N2, logits_NV = self.describer(*describer_input(image_3HW, boxes_N4))
        groups = [group.softmax(dim=1) for group in logits_NV.split(self.group_sizes, dim=1)]
        values_NV, sides_N1 = torch.cat(groups, dim=1), crop_sides(boxes_N4)
        centres_N2 = centres(boxes_N4) + ways_N2 * sides_N1

        # Two parts of one half-hidden object point to one centre, and have one description.
        is_near_NN = torch.cdist(centres_N2, centres_N2) < _SAME_CENTRE * sides_N1.maximum(
            sides_N1.T
        )
        is_alike_NN = values_NV @ values_NV.T > len(groups) - 0.5
        scores_N = logits_N + chances_N.logit(1e-4)
        is_object_N = (scores_N > 0) & (logits_N > 0)
        is_repeat_NN = is_near_NN & is_alike_NN & is_object_N
        kept = [n for n in nms(scores_N, is_repeat_NN) if is_object_N[n]]
        size_2 = torch.tensor(self.size)
        return Detections(
            boxes_N4[kept].cpu() / size_2.repeat(2),
            centres_N2[kept].cpu() / size_2,
            values_NV[kept].cpu(),
        )

    def save(self, path: Path) -> None:
        tensors = {
            name: (tensor.half() if tensor.dim() == 4 else tensor).cpu().contiguous()
            for name, tensor in self.state_dict().items()
        }
        about = {"format": DETECTOR_FORMAT, "size": self.size, "attributes": self.attributes}
        about |= {"recolor": self.recolor} if self.recolor else {}
        write_file(path, safetensors.torch.save(tensors, {"detector": json.dumps(about)}))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safetensors.safe_open(path, "pt") as file:
                notes = file.metadata() or {}
            if "detector" not in notes:
                raise ValueError("it holds other weights")
            about = json.loads(notes["detector"])
            if about["format"] != DETECTOR_FORMAT:
                raise ValueError(f"its format is {about['format']!r}, not {DETECTOR_FORMAT}")
            width, height = about["size"]
            if width not in SIDES or height not in SIDES:
                raise ValueError(f"its picture size is {width}x{height}")
            if sum(map(len, about["attributes"].values())) > MOST_VALUES:
                raise ValueError(f"its attributes have more than {MOST_VALUES:,} values")
            with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's numbers
                detector = cls((width, height), about["attributes"], about.get("recolor"))
            detector.load_state_dict(safetensors.torch.load_file(path))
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
        found = self.detector.regions(images)
        if not self._is_shipped:  # a user's objects may lie among any clutter
            return found
        # CLEVR's floor is bare. Amid much else, a blood cell or a lamp has passed for a sphere.
        return [
            it if hold_most_detail(it.boxes_N4, image) else Regions(*(a[:0] for a in it.columns))
            for it, image in zip(found, images, strict=True)
        ]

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
