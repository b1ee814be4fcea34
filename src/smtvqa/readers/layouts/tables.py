"""One table, a folder of tables named after their splits, or Hugging Face's imagefolder."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from smtvqa.errors import InputError
from smtvqa.readers.layouts.base import WHOLE_FILE, Layout, SplitFiles, visible_files
from smtvqa.readers.questions import question_file
from smtvqa.readers.questions.file import QuestionFile
from smtvqa.readers.questions.table import split_names
from smtvqa.readers.tables import SUFFIXES, read_rows
from smtvqa.schema import USUAL_SPLITS

_SHARD = re.compile(r".*\d+-of-\d+.*|\d+")


def of_file(file: QuestionFile) -> Layout:
    parts = {name: replace(file, set_name=name, part=name) for name in split_names(file)}
    return Layout({name: _split([it]) for name, it in (parts or {WHOLE_FILE: file}).items()})


def tables_in(folder: Path) -> list[Path]:
    """Those of the shallowest level that has any."""
    for pattern in ("*", "*/*", "*/*/metadata.*"):
        found = [it for it in visible_files(folder, pattern) if it.suffix.lower() in SUFFIXES]
        found = [it for it in found if it.stem.lower() not in ("dataset_info", "dataset_infos")]
        if found := [it for it in found if it.stem == "metadata"] or found:
            return found
    return []


def of_folder(paths: Sequence[Path], root: Path, columns: Mapping[str, str]) -> Layout | None:
    groups = defaultdict(list)
    for path in paths:
        if name := _split_in(path.stem) or _split_in(str(path.parent.relative_to(root))):
            groups[name].append(path)
    for name, (first, *others) in groups.items():
        for other in others:
            if other.parent != first.parent or not _SHARD.fullmatch(other.stem):
                raise InputError(
                    f"both {first} and {other} may be the {name} split. Move one away."
                )
    splits = {
        name: _split([question_file(path, name, columns) for path in group])
        for name, group in groups.items()
    }
    return Layout(splits) if splits else None


def _split(files: Sequence[QuestionFile]) -> SplitFiles:
    first = files[0]
    if "scene" in first.columns:
        _, row = next(read_rows(first.path, first.columns, []), ("", None))
        if isinstance(row, dict) and isinstance(row["scene"], dict):  # not "kitchen" or "beach"
            return SplitFiles(files, scenes=first.path)
    return SplitFiles(files, images=first.path.parent)


def _split_in(name: str) -> str | None:
    found = {USUAL_SPLITS[it] for it in re.findall(r"[a-z]+", name.lower()) if it in USUAL_SPLITS}
    return found.pop() if len(found) == 1 else None
