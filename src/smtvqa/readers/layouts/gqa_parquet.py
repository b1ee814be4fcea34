"""lmms-lab's GQA: `val_balanced_instructions/` has questions, and `..._images/` their pictures."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from smtvqa.readers.layouts.base import Layout, SplitFiles, first_existing, visible_files
from smtvqa.readers.questions import kind_of, question_file
from smtvqa.schema import GQA

_QUESTIONS, _PICTURES = "_instructions", "_images"


def of_folder(folder: Path) -> Layout | None:
    is_one_split = folder.resolve().name.endswith(_QUESTIONS)
    groups = defaultdict(list)
    for path in visible_files(folder, "*.parquet" if is_one_split else f"*{_QUESTIONS}/*.parquet"):
        if kind_of(path) == GQA:
            groups[_split_name(path)].append(path)
    return Layout({name: of_files(paths) for name, paths in groups.items()}) if groups else None


def of_files(paths: Sequence[Path]) -> SplitFiles:
    folder = paths[0].absolute().parent
    beside = folder.with_name(folder.name.removesuffix(_QUESTIONS) + _PICTURES)
    files = [question_file(path, _split_name(path)) for path in paths]
    return SplitFiles(files, images=first_existing([beside]) or folder)


def _split_name(path: Path) -> str:
    """As for the official files: the balanced questions get the plain name."""
    name = path.absolute().parent.name
    if not name.endswith(_QUESTIONS):
        return path.stem
    return re.sub(r"_balanced$|(?<=^submission)_all$", "", name.removesuffix(_QUESTIONS))
