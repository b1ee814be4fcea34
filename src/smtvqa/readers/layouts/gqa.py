"""GQA's folder. Its downloads may be unpacked side by side, or each into a folder of its own."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from smtvqa.readers.layouts.base import Layout, SplitFiles, first_existing, folder_and_parent
from smtvqa.readers.questions.file import QuestionFile
from smtvqa.schema import GQA

_FILE = re.compile(r"([a-z]+)_(balanced|all)_questions(_\d+)?")


def of_files(paths: Sequence[Path]) -> Layout:
    groups = defaultdict(list)
    for path in paths:
        groups[_split_name(path)].append(QuestionFile(path, GQA, _split_name(path)))
    return Layout({name: replace(of_file(it[0].path), questions=it) for name, it in groups.items()})


def of_file(path: Path) -> SplitFiles:
    name = _split_name(path)
    roots = folder_and_parent(path.parent if path.parent.name == "train_all_questions" else path)
    return SplitFiles(
        [QuestionFile(path, GQA, name)],
        next(filter(None, (scenes_within(root, name) for root in roots)), None),
        first_existing(root / it for root in roots for it in ("images", "allImages/images")),
        first_existing(
            root / it / f"{name.removesuffix('_all')}_choices.json"
            for root in roots
            for it in ("", "eval")
        ),
    )


def scenes_within(folder: Path, split: str) -> Path | None:
    names = (f"{split.removesuffix('_all')}_sceneGraphs.json", "sceneGraphs.json")
    return first_existing(folder / it / name for name in names for it in ("", "sceneGraphs"))


def _split_name(path: Path) -> str:
    """The balanced questions, which the field uses, get the plain name."""
    if match := _FILE.fullmatch(path.stem):
        return match[1] + "_all" * (match[2] == "all" and match[1] != "submission")
    return path.stem.removesuffix("_questions")
