"""Labelled boxes as the labelling tools export them: COCO JSON, Pascal VOC and YOLO."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from smtvqa.core.errors import InputError, counted
from smtvqa.core.progress import say
from smtvqa.core.schema import LabelledImage
from smtvqa.datasets.boxes import coco, voc, yolo
from smtvqa.datasets.boxes.coco import read_coco
from smtvqa.datasets.boxes.objects import CATEGORY
from smtvqa.datasets.layouts import is_benchmark

__all__ = ["CATEGORY", "Boxes", "holds_boxes", "read_boxes", "read_coco"]


@dataclass(frozen=True)
class Boxes:
    """There is always a "train" split, and may be "val" and "test". No picture is in two."""

    source: Path
    splits: Mapping[str, Sequence[LabelledImage]]


def holds_boxes(path: Path) -> bool:
    """Questions may lie beside the boxes, but a published benchmark is always its questions."""
    is_export = any(it.is_export(path) for it in (coco, voc, yolo))
    return is_export and not (path.is_dir() and is_benchmark(path))


def read_boxes(path: Path, images: Path | None = None) -> Boxes:
    """`images` is the pictures' folder, where they are not in the export."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if images and not images.exists():
        raise InputError(f"{images}: no such folder of pictures")
    for layout in (coco, voc, yolo):
        if layout.is_export(path):
            return Boxes(path, _apart(layout.read_export(path, images), path))
    if path.suffix.lower() == ".json":  # its reader says what is wrong with it
        return Boxes(path, _apart(coco.read_export(path, images), path))
    raise InputError(
        f"{path}: no boxes found. Expected COCO's JSON, a folder of Pascal VOC's XML files, or "
        "a folder of YOLO's text files."
    )


def _apart(
    found: Mapping[str, Sequence[LabelledImage]], source: Path
) -> dict[str, list[LabelledImage]]:
    """A picture in several splits stays in the last, unless that list only repeats "train"."""
    trained = {it.path for it in found.get("train", ())}
    splits: dict[str, list[LabelledImage]] = {}
    taken: set[Path] = set()
    for name in ("test", "val", "train"):
        own = found.get(name, ())
        if name != "train" and trained and trained <= {it.path for it in own}:
            say(f"{source}: the {name} list repeats the train list, so nothing is held back by it")
            own = [it for it in own if it.path not in trained]
        if shared := sum(it.path in taken for it in own):
            say(f"{source}: {counted(shared, 'picture')} of {name} will count only as held back")
        if own := [it for it in own if it.path not in taken]:
            splits = {name: own} | splits
            taken |= {it.path for it in own}
    if "train" not in splits and "val" in splits:
        say(f"{source} has no train split, so val takes its place")
        splits = {"train": splits.pop("val")} | splits
    if not any(it.attributes for it in splits.get("train", ())):
        aside = ", and its test split is never trained on" if "test" in splits else ""
        raise InputError(f"{source} has no box to train on{aside}")
    return splits
