"""`train-detector`: from labelled pictures to a detector's file."""

import math
import statistics
from collections.abc import Mapping, Sequence
from itertools import chain, compress
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from smtvqa.core.errors import InputError, counted, first_few, refuse, unknown_name
from smtvqa.core.files import file_digests, short_hash
from smtvqa.core.hub import HF_PREFIX
from smtvqa.core.progress import say
from smtvqa.core.schema import LabelledImage
from smtvqa.data.copies import groups_of
from smtvqa.datasets.boxes import CATEGORY, Boxes, read_boxes
from smtvqa.vision.detector.backbone import Backbone
from smtvqa.vision.detector.fitting import fit_detector
from smtvqa.vision.detector.model import SIDES, Detector
from smtvqa.vision.detector.resuming import Unfinished
from smtvqa.vision.detector.samples import as_labelled, attributes_in, clevr_labels
from smtvqa.vision.detector.scoring import (
    DetectorScore,
    candidates_in,
    choose_thresholds,
    score_detector,
)

Splits = Mapping[str, Sequence[LabelledImage]]

DEFAULT_BACKBONE = f"{HF_PREFIX}facebook/dinov2-small"
STEPS = 2000
# With a backbone, more steps learn the gaps in the labels, and count no better.
STEPS_A_PICTURE, LEAST_STEPS, MOST_STEPS = 3, 600, 6000
USUAL_PIXELS, PIXELS_WITH_BACKBONE = 240 * 160, 256 * 192
_LEAST_EXTENT, _MOST_ZOOM = 12, 1.75  # pictures are seen larger if the usual object is smaller
HELD_BACK_SHARE, MOST_HELD_BACK = 0.1, 500


def train_detector(
    labels: str | PathLike[str] | Sequence[str | PathLike[str]],
    out: str | PathLike[str],
    *,
    images: str | PathLike[str] | None = None,
    backbone: str = "auto",
    size: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    recolor: str | None = None,
) -> dict[str, DetectorScore]:
    """Train on COCO, Pascal VOC, YOLO or CLEVR. Returns the scores on what was held back of each.

    `backbone` is "auto", "none", or "hf:" and a DINOv2. `size` is the shorter side to which
    pictures are scaled. `recolor` names the attribute that is a colour, where no other may depend
    on it. The same call resumes after a stop.
    """
    out = Path(out)
    if out.suffix != ".safetensors":
        raise InputError(f"{out}: the detector's file must end in .safetensors")
    if out.exists():
        raise InputError(f"{out} already exists, and is never overwritten. Choose another file.")
    paths = [labels] if isinstance(labels, str | PathLike) else labels
    sources = {str(path): _read(Path(path), Path(images) if images else None) for path in paths}
    return train_on(
        sources, out, backbone=backbone, size=size, steps=steps, seed=seed, recolor=recolor
    )


def _read(path: Path, images: Path | None) -> Splits:
    if not any(path.glob("scenes/CLEVR_*.json")):
        return read_boxes(path, images).splits
    if images:
        raise InputError("--images is for boxes. A CLEVR folder's pictures are in images/train.")
    is_cogent = (path / "scenes" / "CLEVR_trainA_scenes.json").is_file()
    return {"train": clevr_labels(path, "trainA" if is_cogent else "train")}


def train_on_boxes(
    boxes: Boxes,
    out: Path,
    *,
    backbone: str = "auto",
    size: int | None = None,
    steps: int | None = None,
    seed: int = 0,
) -> dict[str, DetectorScore]:
    """Train on the train split, and write `out`. Returns the scores on the other pictures.

    The same call resumes after a stop. If `out` is there already, it is only scored.
    """
    sources = {str(boxes.source): boxes.splits}
    return train_on(sources, out, backbone=backbone, size=size, steps=steps, seed=seed)


def trained_and_held_back(boxes: Boxes) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """The pictures that `train_on_boxes` trains on, and those that choose its thresholds."""
    parts = _parts({str(boxes.source): boxes.splits})
    return list(chain(*parts.train)), list(chain(*parts.val.values()))


def train_on(
    sources: Mapping[str, Splits],
    out: Path,
    *,
    backbone: str = "auto",
    size: int | None,
    steps: int | None,
    seed: int,
    recolor: str | None = None,
) -> dict[str, DetectorScore]:
    """A score is named after its source, with "(val)" or "(test)" if it is of such a split."""
    if size is not None and size not in SIDES:
        raise InputError(f"--size must be from {SIDES[0]} to {SIDES[-1]:,}, not {size}")
    if (steps is not None and steps < 2) or seed not in range(2**32):
        raise InputError("--steps must be at least 2, and --seed from 0 to 2^32 - 1")
    parts = _parts(sources)
    for note in parts.notes:
        say(note)
    if out.exists():
        stored = Detector.load(out)
        return {name: score_detector(stored, it) for name, it in (parts.val | parts.test).items()}

    everything = [image for splits in sources.values() for image in splits["train"]]
    trained_on = [image for source in parts.train for image in source]
    attributes = attributes_in(everything)
    if recolor is not None and recolor not in attributes:
        raise InputError(f"--recolor: {unknown_name('attribute', recolor, attributes)}")
    _check(trained_on, [it for each in (parts.val | parts.test).values() for it in each])
    network = _backbone(backbone, recolor, has_classes=CATEGORY in attributes)
    shape = _picture_size(everything, size, has_backbone=network is not None)
    by_pictures = min(max(STEPS_A_PICTURE * len(trained_on), LEAST_STEPS), MOST_STEPS)
    steps = steps or (by_pictures if network else STEPS)
    labels = [(it.boxes_N4.tolist(), it.attributes) for it in trained_on]
    settings = shape, attributes, steps, seed, recolor, network and (backbone, network.shape)
    key = short_hash(file_digests(it.path for it in trained_on), labels, settings)
    unfinished = Unfinished(out, key)
    named = ", ".join(f"{name} ({len(values)})" for name, values in attributes.items())
    say(f"training on {counted(len(trained_on), 'picture')} at {shape[0]}x{shape[1]}, with {named}")
    if unfinished.is_resumed:
        say(f"resuming from {unfinished.folder}")
    detector = fit_detector(
        parts.train, shape, attributes, steps, seed, recolor, network, unfinished
    )

    detector.round_weights()
    found = {name: candidates_in(detector, it) for name, it in parts.val.items()}
    if CATEGORY in attributes:
        val = [image for each in parts.val.values() for image in each]
        candidates = [it for each in found.values() for it in each]
        detector.thresholds = choose_thresholds(detector, val, candidates)
    detector.save(out)
    unfinished.remove()
    return {
        name: score_detector(detector, it, found.get(name))
        for name, it in (parts.val | parts.test).items()
    }


class _Parts(NamedTuple):
    train: list[list[LabelledImage]]  # by source
    val: dict[str, Sequence[LabelledImage]]  # these choose the thresholds
    test: dict[str, Sequence[LabelledImage]]
    notes: list[str]


def _parts(sources: Mapping[str, Splits]) -> _Parts:
    parts = _Parts([], {}, {}, [])
    apart = [
        it for each in sources.values() for name in ("val", "test") for it in each.get(name, ())
    ]
    for name, splits in sources.items():
        train = _without_copies(splits["train"], apart, name, parts.notes)
        if "val" in splits:
            parts.val[f"{name} (val)"] = splits["val"]
        elif train:
            train, held = _parted(train)
            parts.val.update({name: held} if held else {})
        if "test" in splits:
            parts.test[f"{name} (test)"] = splits["test"]
        parts.train.extend([train] if train else [])
    return parts


def _without_copies(
    train: Sequence[LabelledImage], apart: Sequence[LabelledImage], source: str, notes: list[str]
) -> list[LabelledImage]:
    if not apart:
        return list(train)
    groups = groups_of([it.path for it in (*train, *apart)])
    is_copy = np.isin(groups[: len(train)], groups[len(train) :])
    if names := [it.path.name for it in compress(train, is_copy)]:
        notes.append(
            f"{source}: leaving out {counted(len(names), 'picture')} of train with a copy in val "
            f"or test: {first_few(names)}"
        )
    return list(compress(train, ~is_copy))


def _parted(source: Sequence[LabelledImage]) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """The pictures to train on, and those held back. The same for every seed."""
    shuffled = [source[place] for place in np.random.default_rng(0).permutation(len(source))]
    count = min(int(HELD_BACK_SHARE * len(source)), MOST_HELD_BACK)
    groups = groups_of([it.path for it in shuffled])  # copies of a picture stay on one side
    is_held = np.isin(groups, groups[:count])
    is_held &= not is_held.all()
    return list(compress(shuffled, ~is_held)), list(compress(shuffled, is_held))


def _check(trained_on: Sequence[LabelledImage], held_back: Sequence[LabelledImage]) -> None:
    """Before the training, so that nothing comes to light only after it."""
    if not any(image.attributes for image in trained_on):
        raise InputError("every box lies in the pictures that are held back. Label more pictures.")
    problems = []
    for image in held_back:
        try:
            as_labelled(image)
        except InputError as error:
            problems.append(str(error))
    refuse(problems)
    learned, asked = (
        {it[CATEGORY] for image in each for it in image.attributes if CATEGORY in it}
        for each in (trained_on, held_back)
    )
    if unseen := sorted(asked - learned):
        say(f"only held-back pictures show these, so they will not be found: {first_few(unseen)}")


def _backbone(asked: str, recolor: str | None, has_classes: bool) -> Backbone | None:
    if asked == "auto":
        # CLEVR's renderings are many and plain, and a backbone's features cannot be recoloured.
        if recolor or not has_classes:
            return None
        try:
            return _backbone(DEFAULT_BACKBONE, recolor, has_classes)
        except InputError as error:
            say(f"training from scratch, which needs more pictures than with a backbone: {error}")
            return None
    if asked == "none":
        return None
    if not asked.startswith(HF_PREFIX):
        raise InputError(f"--backbone must be auto, none, or a model such as {DEFAULT_BACKBONE}")
    if recolor:
        raise InputError("--recolor needs --backbone none: a backbone's features hold the colours")
    say(f"the backbone is {asked}")
    return Backbone.pretrained(asked.removeprefix(HF_PREFIX))


def _picture_size(
    labelled: Sequence[LabelledImage], shorter: int | None, has_backbone: bool
) -> tuple[int, int]:
    """In the pictures' usual shape, and in whole cells of the finder's coarsest layer."""
    aspect = statistics.median(it.size[0] / it.size[1] if it.size else 3 / 2 for it in labelled)
    pixels: float = PIXELS_WITH_BACKBONE if has_backbone else USUAL_PIXELS
    boxes_N4 = np.concatenate([it.boxes_N4 for it in labelled])
    extent = math.sqrt(pixels * np.median((boxes_N4[:, 2:] - boxes_N4[:, :2]).prod(axis=1)))
    pixels *= min(max(_LEAST_EXTENT / extent, 1), _MOST_ZOOM) ** 2
    height = shorter / min(aspect, 1) if shorter else math.sqrt(pixels / aspect)
    width, height = (
        min(max(16 * round(side / 16), SIDES[0]), SIDES[-1]) for side in (aspect * height, height)
    )
    return width, height
