"""Finds an export's files, pairs label files with pictures, and tells splits by their names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import ExifTags, Image

from smtvqa.core.errors import InputError, counted, first_few
from smtvqa.core.progress import say
from smtvqa.core.schema import PICTURE_SUFFIX, USUAL_SPLITS

GLANCE_DEPTH, FULL_DEPTH = 3, 8  # folders below an export: to recognise it, and to read it
_ROLES = frozenset({"images", "jpegimages", "labels", "annotations"})
_NOT_OF_BOXES = (".", "__MACOSX", "SegmentationClass", "SegmentationObject")


def files_below(folder: Path, suffix: str | re.Pattern[str], depth: int) -> Iterator[Path]:
    """Those of each folder before those of its subfolders."""
    if not (folder.is_dir() and os.access(folder, os.R_OK)):
        return
    entries = sorted(os.scandir(folder), key=lambda it: it.name)
    entries = [it for it in entries if not it.name.startswith(_NOT_OF_BOXES)]
    for it in entries:
        fits = (
            it.name.lower().endswith(suffix) if isinstance(suffix, str) else suffix.search(it.name)
        )
        if fits and not it.is_dir():
            yield Path(it)
    for it in entries if depth else ():
        if it.is_dir():
            yield from files_below(Path(it), suffix, depth - 1)


def split_named(name: str | Path) -> str | None:
    words = re.findall(r"[a-z]+", str(name).lower())
    found = {USUAL_SPLITS[it] for it in words if it in USUAL_SPLITS}
    # What is called both, such as test-dev, is kept as far from training as either.
    return next((it for it in ("test", "val", "train") if it in found), None)


def split_by_folder(path: Path, root: Path) -> str | None:
    return next(filter(None, map(split_named, path.relative_to(root).parts[-2::-1])), None)


def paired(
    labels: Sequence[Path], root: Path, images: Path | None
) -> tuple[dict[Path, Path], list[Path]]:
    """Each label file's picture, and the pictures that are left over.

    They share a name, and lie side by side or in like places under `labels` and `images`.
    Anywhere else, the name has to be unique in its split.
    """
    folder = images or root
    pictures = list(files_below(folder, PICTURE_SUFFIX, FULL_DEPTH))
    by_place = {_place(it, folder): it for it in reversed(pictures)}
    pairs = {it: by_place[place] for it in labels if (place := _place(it, root)) in by_place}
    taken, by_name = set(pairs.values()), defaultdict(list)
    for picture in pictures:
        if picture not in taken:
            by_name[_folded(picture.stem)].append(picture)
    for label in labels:
        split = split_by_folder(label, root)
        alike = [
            it
            for it in ([] if label in pairs else by_name[_folded(label.stem)])
            if not split or split_by_folder(it, folder) in (split, None)
        ]
        if len(alike) > 1:
            raise InputError(
                f"{label} may belong to {alike[0]} or to {alike[1]}. Name one folder with --images."
            )
        if alike:
            pairs[label] = alike[0]
            by_name[_folded(label.stem)].remove(alike[0])
    taken = set(pairs.values())
    return pairs, [it for it in pictures if it not in taken]


def report_left_out(root: Path, paths: Sequence[Path | str], noun: str, why: str) -> None:
    if paths:
        names = first_few([Path(it).name for it in paths])
        say(f"{root}: leaving out {counted(len(paths), noun)} {why}: {names}")


def report_without_picture(root: Path, labels: Sequence[Path], pairs: dict[Path, Path]) -> None:
    if not pairs:
        raise InputError(f"{root}: no label file has its picture. Name their folder with --images.")
    report_left_out(root, [it for it in labels if it not in pairs], "label file", "with no picture")


def upright_size(picture: Path) -> tuple[int, int] | None:
    """From its header. None for a picture that only `load_image` can read, or say why not."""
    try:
        with Image.open(picture, formats=("JPEG", "PNG", "WEBP", "BMP", "TIFF")) as header:
            # A PNG would have to be decoded to find its EXIF.
            turn = header.getexif().get(ExifTags.Base.Orientation) if "exif" in header.info else 1
            return (header.height, header.width) if turn in (5, 6, 7, 8) else header.size
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


def _place(path: Path, root: Path) -> tuple[str, ...]:
    folders = map(_folded, path.relative_to(root).parts[:-1])
    return *(it for it in folders if it not in _ROLES), _folded(path.stem)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
