"""What a detector trains on: labelled pictures, their augmentations, and negative examples."""

import io
import math
import string
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor

from smtvqa.core.errors import InputError, first_few
from smtvqa.core.progress import Progress, say
from smtvqa.core.schema import ATTRIBUTES, IMAGE_HEIGHT, IMAGE_WIDTH, LabelledImage, Scene
from smtvqa.datasets.boxes import CATEGORY
from smtvqa.datasets.pictures import find_pictures
from smtvqa.datasets.scenes import read_scenes
from smtvqa.vision.boxes import around, centres, extents, shared_areas
from smtvqa.vision.detector.model import MOST_VALUES
from smtvqa.vision.detector.networks import as_input
from smtvqa.vision.extractor import scene_regions
from smtvqa.vision.images import load_image, resized
from smtvqa.world.renderer import view_of

# Labelled pictures from CLEVR's scenes.


def clevr_labels(folder: Path, split: str = "train", first_number: int = 0) -> list[LabelledImage]:
    """The scenes of a split that have a picture, from that image number on."""
    scene_file = folder / "scenes" / f"CLEVR_{split}_scenes.json"
    if not scene_file.is_file():
        raise InputError(
            f"{folder} has no scenes/{scene_file.name}. Name a CLEVR folder or a COCO file."
        )
    scenes = read_scenes(scene_file).scenes
    names = [
        name for name in scenes if name >= f"CLEVR_{split}_{first_number:06d}" or not first_number
    ]
    found = find_pictures(folder / "images" / split, names)
    if not found:
        raise InputError(f"{folder}: no scene has its picture in images/{split}")
    if len(found) < len(names):
        say(f"{folder}: {len(found):,} of {len(names):,} {split} scenes have a picture")
    labelled = []
    with Progress("tracing boxes", len(found)) as progress:
        for name, picture in found.items():
            labelled.append(labels_of_scene(scenes[name], picture))
            progress.advance()
    return labelled


def labels_of_scene(scene: Scene, picture: Path) -> LabelledImage:
    """CLEVR's scenes have no boxes, so each is traced through its own camera."""
    if scene.is_flat:
        raise InputError(f"{picture}: its scene has no '3d_coords'. Give the boxes in a COCO file.")
    for it in scene.objects:
        if it.attributes.get("size") not in ATTRIBUTES["size"] or (
            it.attributes.get("shape") not in ATTRIBUTES["shape"]
        ):
            raise InputError(
                f"{picture}: boxes are traced only for CLEVR's sizes and shapes, not for a "
                f"{' '.join(it.attributes.values())}. Give the boxes in a COCO file."
            )
    view = view_of(scene)
    shown = [place for place, pixels in enumerate(view.visible_pixels) if pixels]
    described = [scene.objects[place].attributes for place in shown]
    centres_N2 = np.reshape([it.pixel[:2] for it in scene.objects], (-1, 2))
    return LabelledImage(
        picture,
        view.boxes_N4[shown],
        [{n: v for n, v in it.items() if n in ATTRIBUTES} for it in described],
        centres_N2[shown] / (IMAGE_WIDTH, IMAGE_HEIGHT),
        scene_regions(scene).positions_N2[shown],
    )


def attributes_in(labelled: Iterable[LabelledImage]) -> dict[str, Sequence[str]]:
    """Each attribute's values. CLEVR's keep their order, and so the columns of `scene`."""
    pairs = {pair for image in labelled for it in image.attributes for pair in it.items()}
    if not pairs:
        raise InputError("the pictures to train on have no box")
    if len(pairs) > MOST_VALUES:
        raise InputError(f"the attributes have {len(pairs):,} values; the limit is {MOST_VALUES:,}")
    if all(value in ATTRIBUTES.get(name, ()) for name, value in pairs):
        return dict(ATTRIBUTES)
    return {name: sorted(v for n, v in pairs if n == name) for name in sorted(dict(pairs))}


# The pictures that a detector trains on, and how they are varied. Boxes are in pixels here.
# Nothing is flipped, and unless asked no hue is changed: either could falsify an attribute.

UNLABELLED = -100  # cross_entropy's ignore_index
MOST_CLUTTER, CLUTTER_SHARE = 2000, 0.12
_CLUTTER_WITH_BACKBONE = 16  # which tells it from a photograph at once, and is slow to run
_EASY, _GRAY_SHARE = 0.12, 0.15


class Pictures:
    """Decoded once, into a temporary file, so that their number does not bound the memory."""

    def __init__(
        self,
        sources: Sequence[Sequence[LabelledImage]],
        size: tuple[int, int],
        attributes: Mapping[str, Sequence[str]],
        clutter_rng: np.random.Generator | None = None,
        has_backbone: bool = False,
    ) -> None:
        self.labelled = [image for source in sources for image in source]
        self.maps: NDArray[np.float16] | None = None  # the backbone's, (rows, H, W, C)
        most = _CLUTTER_WITH_BACKBONE if has_backbone else MOST_CLUTTER
        extra = min(most, len(self.labelled)) if clutter_rng else 0
        shape = (len(self.labelled) + extra, size[1], size[0], 3)
        with tempfile.TemporaryFile() as file:
            self.pixels = np.asarray(np.memmap(file, np.uint8, "w+", shape=shape))
        self._decode(size)
        if clutter_rng:
            for row in range(len(self.labelled), len(self.pixels)):
                self.pixels[row] = clutter(size, clutter_rng)

        def joined(found: list[Tensor], width: int) -> list[Tensor]:
            return [*found, *[found[0].new_zeros(0, width)] * extra]

        self.boxes = joined([_scaled(it.boxes_N4, size * 2) for it in self.labelled], 4)
        self.centres = joined([_scaled(it.centres_N2, size) for it in self.labelled], 2)
        self.labels = joined([_numbers(it, attributes) for it in self.labelled], len(attributes))
        extents_N2 = extents(torch.cat(self.boxes)).numpy()
        self.large_extent_2 = (
            np.quantile(extents_N2, 0.95, axis=0) if len(extents_N2) else np.zeros(2)
        )
        self.hardness = [_hardness(boxes_N4) for boxes_N4 in self.boxes]
        if has_backbone:
            self.hardness = [*_rarities(self.labelled), *self.hardness[len(self.labelled) :]]

        # A source's share grows as the root of its size, so that a few real pictures count.
        odds = np.concatenate([np.full(len(source), len(source) ** -0.5) for source in sources])
        odds *= [_EASY + float(each.sum()) for each in self.hardness[: len(odds)]]
        spare = np.full(extra, CLUTTER_SHARE * odds.sum() / max(extra, 1))
        self._odds = np.concatenate([odds, spare]).cumsum()

    def draw(self, rng: np.random.Generator) -> int:
        return int(self._odds.searchsorted(rng.uniform(0, self._odds[-1])))

    def map_at(self, row: int) -> Tensor | None:
        return None if self.maps is None else torch.from_numpy(self.maps[row]).float()

    def originals(self) -> Iterator[Image.Image]:
        yield from map(as_labelled, self.labelled)
        yield from map(Image.fromarray, self.pixels[len(self.labelled) :])

    def _decode(self, size: tuple[int, int]) -> None:
        problems = []
        with Progress("reading pictures", len(self.labelled)) as progress:
            for row, image in enumerate(self.labelled):
                try:
                    self.pixels[row] = resized(as_labelled(image), size)
                except InputError as error:
                    problems.append(str(error))
                progress.advance()
        if problems:
            raise InputError(first_few(problems, "\n", shown=10))


def as_labelled(image: LabelledImage) -> Image.Image:
    picture = load_image(image.path)
    if image.size and not math.isclose(
        picture.width / picture.height, image.size[0] / image.size[1], rel_tol=0.02
    ):
        raise InputError(
            f"{image.path}: upright it is {picture.width}x{picture.height}, but its boxes were "
            f"drawn on {image.size[0]}x{image.size[1]}. Did the labelling tool ignore its rotation?"
        )
    return picture


def varied(image: Image.Image, rng: np.random.Generator) -> Tensor:
    """As another camera or file might give the picture, ready for a network."""
    if rng.random() < 0.15:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 0.9)))
    if rng.random() < 0.15:
        image.save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(60, 96)))
        image = Image.open(file)
    gains_3 = np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.015, 3))
    pixels_HW3 = np.asarray(image) * gains_3.astype(np.float32) + np.float32(rng.normal(0, 3))
    if rng.random() < 0.15:
        pixels_HW3 += rng.uniform(0, 10) * (rng.random(pixels_HW3.shape, np.float32) - 0.5)
    return as_input(torch.from_numpy(pixels_HW3.clip(0, 255)))


def recolored(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """With its hues turned and its saturation scaled, now and then to gray. Grays stay."""
    angle, saturation = (
        rng.uniform(0, 2 * np.pi),
        (rng.random() > _GRAY_SHARE) * rng.uniform(0.5, 1.3),
    )
    gray_33, turn_33 = np.full((3, 3), 1 / 3), np.cross(np.eye(3), np.full(3, 3**-0.5))
    mix_33 = gray_33 + saturation * (
        np.cos(angle) * (np.eye(3) - gray_33) + np.sin(angle) * turn_33
    )
    return image.convert("RGB", tuple(np.pad(mix_33, ((0, 0), (0, 1))).flat))


def _hardness(boxes_N4: Tensor) -> Tensor:
    """How often to show each object. Nearly all mistakes are on those that others partly hide."""
    wider_N4 = around(centres(boxes_N4), extents(boxes_N4) + 4)
    shared_NN = shared_areas(wider_N4, boxes_N4).fill_diagonal_(0)
    covered_N = shared_NN.sum(dim=1) / extents(wider_N4).prod(dim=1)
    return (_EASY + 1.8 * covered_N).clamp(max=1)


def _rarities(labelled: Sequence[LabelledImage]) -> list[Tensor]:
    """How often to show each object of a photograph, against class imbalance."""
    counts = Counter(it.get(CATEGORY) for image in labelled for it in image.attributes)
    usual = float(np.median(list(counts.values())))
    return [
        (usual / torch.tensor([counts[it.get(CATEGORY)] for it in image.attributes]))
        .sqrt()
        .clamp(max=1)
        for image in labelled
    ]


def _scaled(shares: NDArray[np.floating], size: tuple[int, ...]) -> Tensor:
    return torch.from_numpy(shares * size).float()


def _numbers(image: LabelledImage, attributes: Mapping[str, Sequence[str]]) -> Tensor:
    rows = [
        [
            values.index(it[name]) if name in it else UNLABELLED
            for name, values in attributes.items()
        ]
        for it in image.attributes
    ]
    return torch.tensor(rows, dtype=torch.long).reshape(len(rows), len(attributes))


# Made-up pictures that hold no object, so that the detector finds none in a photograph.


def clutter(size: tuple[int, int], rng: Generator) -> NDArray[np.uint8]:
    """Shaded patches of all sizes, piled on each other."""
    picture = _texture(size, rng)
    for _ in range(int(np.exp(rng.uniform(0, 4.5)))):
        extent = np.exp(rng.uniform(np.log(8), np.log(max(size)))) * rng.uniform(0.5, 1.3, 2)
        width, height = extent.astype(int).tolist()
        left, top = (rng.uniform(0, size) - extent / 2).astype(int).tolist()
        picture.paste(_texture((width, height), rng), (left, top), _outline(width, height, rng))
    return np.array(picture.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.2))))


def _texture(size: tuple[int, int], rng: Generator) -> Image.Image:
    colour_3 = rng.uniform(0, 255) + rng.choice([5, 30, 90]) * rng.normal(size=3)
    cells = rng.choice([1, 2, 2, 3, 5, 12, 40], size=2)
    shades = rng.uniform(0, 60) * (
        rng.normal(size=(*cells, 1)) + 0.3 * rng.normal(size=(*cells, 3))
    )
    coarse = Image.fromarray((colour_3 + shades).clip(0, 255).astype(np.uint8))
    return coarse.resize(size, Image.Resampling.BICUBIC)


def _outline(width: int, height: int, rng: Generator) -> Image.Image:
    mask = Image.new("L", (width, height))
    pen, kind = ImageDraw.Draw(mask), rng.integers(6)
    points = rng.uniform(0, (width, height), (rng.integers(3, 9), 2)).ravel().tolist()
    if kind == 0:
        pen.ellipse((0, 0, width, height), 255)
    elif kind == 1:
        pen.rectangle((0, 0, width, height), 255)
    elif kind == 2:
        pen.line(points, 255, int(rng.integers(1, 5)))
    elif kind == 3:
        pen.text((0, 0), "".join(rng.choice(list(string.ascii_letters), 12)), 255)
    else:
        pen.polygon(points, 255)
    return mask
