"""VQA's folder."""

from collections.abc import Sequence
from pathlib import Path

from smtvqa.errors import InputError
from smtvqa.readers.layouts.base import Layout, SplitFiles, folder_and_parent
from smtvqa.readers.questions import question_file
from smtvqa.readers.questions.vqa import SUBTYPE

_PICTURE_FOLDERS = ("", "images", "Images", "Images/mscoco", "mscoco", "coco")


def of_files(paths: Sequence[Path]) -> Layout:
    splits: dict[str, SplitFiles] = {}
    for path in paths:
        if other := splits.get(name := _split_name(path)):
            raise InputError(f"both {other.questions[0].path} and {path} are {name}. Name one.")
        splits[name] = of_file(path)
    return Layout(splits)


def of_file(path: Path) -> SplitFiles:
    places = (root / it for root in folder_and_parent(path) for it in _PICTURE_FOLDERS)
    images = (it for it in places if any(SUBTYPE.fullmatch(p.name) for p in it.glob("*20??")))
    return SplitFiles([question_file(path, _split_name(path))], images=next(images, None))


def _split_name(path: Path) -> str:
    return match[1] if (match := SUBTYPE.search(path.name)) else path.stem
