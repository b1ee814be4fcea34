"""`train-detector`: from labelled pictures to a detector's file."""

import math
import statistics
from collections.abc import Mapping, Sequence
from itertools import compress
from os import PathLike
from pathlib import Path

import numpy as np

from smtvqa.core.errors import InputError, unknown_name
from smtvqa.core.progress import say
from smtvqa.core.schema import LabelledImage
from smtvqa.data.copies import groups_of
from smtvqa.datasets.boxes import Boxes, read_boxes
from smtvqa.vision.detector.fitting import DetectorScore, fit_detector, score_detector
from smtvqa.vision.detector.model import SIDES, Detector
from smtvqa.vision.detector.samples import Pictures, attributes_in, clevr_labels

Splits = Mapping[str, Sequence[LabelledImage]]

DEFAULT_STEPS = 2000
USUAL_PIXELS = 240 * 160
HELD_BACK_SHARE, MOST_HELD_BACK = 0.1, 500


def train_detector(
    labels: str | PathLike[str] | Sequence[str | PathLike[str]],
    out: str | PathLike[str],
    *,
    images: str | PathLike[str] | None = None,
    size: int | None = None,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    recolor: str | None = None,
) -> dict[str, DetectorScore]:
    """Train on COCO files and CLEVR folders. Returns the score on a held-back part of each.

    `size` is the shorter side to which pictures are scaled. `recolor` names the attribute that
    is a colour, where no other may depend on it.
    """
    out = Path(out)
    if out.suffix != ".safetensors":
        raise InputError(f"{out}: the detector's file must end in .safetensors")
    if out.exists():
        raise InputError(f"{out} already exists, and is never overwritten. Choose another file.")
    if size is not None and size not in SIDES:
        raise InputError(f"--size must be from {SIDES[0]} to {SIDES[-1]:,}, not {size}")
    if steps < 2 or seed not in range(2**32):
        raise InputError("--steps must be at least 2, and --seed from 0 to 2^32 - 1")
    paths = [labels] if isinstance(labels, str | PathLike) else labels
    folder = Path(images) if images else None
    sources = {str(path): _read(Path(path), folder) for path in paths}
    return train_on(sources, out, size=size, steps=steps, seed=seed, recolor=recolor)


def _read(path: Path, images: Path | None) -> Splits:
    if not (path / "scenes").is_dir():
        return read_boxes(path, images).splits
    if images:
        raise InputError("--images is for boxes. A CLEVR folder's pictures are in images/train.")
    is_cogent = (path / "scenes" / "CLEVR_trainA_scenes.json").is_file()
    return {"train": clevr_labels(path, "trainA" if is_cogent else "train")}


def train_on_boxes(
    boxes: Boxes, out: Path, *, size: int | None = None, steps: int | None = None, seed: int = 0
) -> dict[str, DetectorScore]:
    """Train on the train split, and write `out`. Returns the scores on the other pictures.

    The same call resumes after a stop. If `out` is there already, it is only scored.
    """
    sources = {str(boxes.source): boxes.splits}
    return train_on(sources, out, size=size, steps=steps or DEFAULT_STEPS, seed=seed)


def train_on(
    splits: Mapping[str, Splits],
    out: Path,
    *,
    size: int | None,
    steps: int,
    seed: int,
    recolor: str | None = None,
) -> dict[str, DetectorScore]:
    sources = {name: it["train"] for name, it in splits.items()}
    everything = [image for source in sources.values() for image in source]
    attributes, shape = attributes_in(everything), _picture_size(everything, size)
    if recolor is not None and recolor not in attributes:
        raise InputError(f"--recolor: {unknown_name('attribute', recolor, attributes)}")
    parts = {name: _parted(source) for name, source in sources.items()}
    if not any(image.attributes for kept, _ in parts.values() for image in kept):
        raise InputError("every box lies in the pictures that are held back. Label more pictures.")
    # Read first, so that a damaged picture does not come to light after the training.
    held_back = {
        name: Pictures([held], shape, attributes) for name, (_, held) in parts.items() if held
    }
    out.parent.mkdir(parents=True, exist_ok=True)
    named = ", ".join(f"{name} ({len(values)})" for name, values in attributes.items())
    say(f"{len(everything):,} pictures at {shape[0]}x{shape[1]}, with {named}")
    if not out.exists():
        trained_on = [kept for kept, _ in parts.values()]
        fit_detector(trained_on, shape, attributes, steps, seed, recolor).save(out)
    stored = Detector.load(out)
    return {name: score_detector(stored, pictures) for name, pictures in held_back.items()}


def _parted(source: Sequence[LabelledImage]) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """The pictures to train on, and those held back. The same for every seed."""
    shuffled = [source[place] for place in np.random.default_rng(0).permutation(len(source))]
    count = min(int(HELD_BACK_SHARE * len(source)), MOST_HELD_BACK)
    groups = groups_of([it.path for it in shuffled])  # copies of a picture stay on one side
    is_held = np.isin(groups, groups[:count])
    is_held &= not is_held.all()
    return list(compress(shuffled, ~is_held)), list(compress(shuffled, is_held))


def _picture_size(labelled: Sequence[LabelledImage], shorter: int | None) -> tuple[int, int]:
    """In the pictures' usual shape, and in whole cells of the finder's coarsest layer."""
    aspect = statistics.median(it.size[0] / it.size[1] if it.size else 3 / 2 for it in labelled)
    height = shorter / min(aspect, 1) if shorter else math.sqrt(USUAL_PIXELS / aspect)
    width, height = (
        min(max(16 * round(side / 16), SIDES[0]), SIDES[-1]) for side in (aspect * height, height)
    )
    return width, height
