"""One table, a folder of tables named after their splits, or Hugging Face's imagefolder."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from smtvqa.errors import InputError
from smtvqa.progress import say
from smtvqa.readers.layouts.base import WHOLE_FILE, Layout, SplitFiles, visible_files
from smtvqa.readers.picture_folder import find_pictures
from smtvqa.readers.predictions import holds_predictions
from smtvqa.readers.questions import question_file
from smtvqa.readers.questions.file import QuestionFile
from smtvqa.readers.questions.table import split_places
from smtvqa.readers.tables import SUFFIXES, WORKBOOK_SUFFIXES, read_rows
from smtvqa.readers.tables.pictures import is_picture_table
from smtvqa.schema import TABLE, USUAL_SPLITS

_SHARD = re.compile(r".*\d-of-(\d+).*|\d+")
_SPLIT_NAME = re.compile(r"\w[\w -]{0,39}")  # it becomes a folder's name


def of_file(file: QuestionFile) -> Layout:
    return Layout({name: _split([it]) for name, it in (_parts(file) or {WHOLE_FILE: file}).items()})


def tables_in(folder: Path) -> list[Path]:
    """An imagefolder's, or else those of the shallowest level that has any."""
    for pattern in ("metadata.*", "*/metadata.*", "*/*/metadata.*", "*", "*/*"):
        found = [it for it in visible_files(folder, pattern) if it.suffix.lower() in SUFFIXES]
        found = [it for it in found if it.is_file() and not holds_predictions(it)]
        found = _without_originals([it for it in found if not is_picture_table(it)], folder)
        if "metadata" in pattern:  # other programs use that name too
            found = [it for it in found if it.suffix != ".json"]
        if found := [
            it for it in found if it.stem.lower() not in ("dataset_info", "dataset_infos")
        ]:
            return found
    return []


def of_folder(paths: Sequence[Path], root: Path, columns: Mapping[str, str]) -> Layout | None:
    names = {path: _split_of(path, root) for path in paths}
    others = [path for path in paths if not names[path] and has_questions(path, columns)]
    if len(others) == 1 and "train" not in names.values():
        names[others.pop()] = "train"
    groups = defaultdict(list)
    for path, name in names.items():
        if name:
            file = question_file(path, name, columns)
            for part_name, part in (_parts(file) if file.kind == TABLE else {}).items() or [
                (name, file)
            ]:
                groups[part_name].append(part)
    for name, (first, *rest) in groups.items():
        for other in rest:
            if other.path.parent != first.path.parent or not _SHARD.fullmatch(other.path.stem):
                raise InputError(
                    f"both {first.path} and {other.path} may be the {name} split. Move one away."
                )
        if (match := _SHARD.fullmatch(first.path.stem)) and int(match[1] or 0) > 1 + len(rest):
            say(f"warning: the {name} split has only {1 + len(rest)} of its {int(match[1])} files")
    for path in others if groups else ():
        say(f"leaving out {path}, whose name is that of no split")
    return Layout({name: _split(files) for name, files in groups.items()}) if groups else None


def names_a_split(paths: Sequence[Path], root: Path) -> bool:
    return any(_split_of(path, root) for path in paths)


def has_questions(path: Path, columns: Mapping[str, str]) -> bool:
    try:
        question_file(path, "", columns)
    except InputError:
        return False
    return True


def _without_originals(paths: Sequence[Path], root: Path) -> list[Path]:
    """A workbook often lies beside the CSV file that was saved from it."""
    books = [it for it in paths if it.suffix.lower() in WORKBOOK_SUFFIXES]
    taken = {_split_of(it, root) for it in paths if it not in books}
    spare = [it for it in books if taken and _split_of(it, root) in (None, *taken)]
    return [it for it in paths if it not in spare]


def _parts(file: QuestionFile) -> dict[str, QuestionFile]:
    """By its split column, which may go by the name `set`."""
    if "split" not in file.columns and "set" in file.columns:
        renamed = {"split" if role == "set" else role: it for role, it in file.columns.items()}
        if split_places(as_splits := replace(file, columns=renamed)).keys() <= set(USUAL_SPLITS):
            file = as_splits
    places = split_places(file)
    if len(places) == 1 and not places.keys() <= set(USUAL_SPLITS):
        return {}
    for name, place in places.items():
        if not _SPLIT_NAME.fullmatch(name):
            cause = f"{name[:80]!r} is no name such as train or val" if name else "is blank"
            raise InputError(f"{file.path}, {place}: the split {cause}")
    return {name: replace(file, set_name=name, part=name) for name in places}


def _split(files: Sequence[QuestionFile]) -> SplitFiles:
    first, folder = files[0], files[0].path.parent
    if "scene" in first.columns:
        _, row = next(read_rows(first.path, first.columns, []), ("", None))
        if isinstance(row, dict) and isinstance(row["scene"], dict):  # not "kitchen" or "beach"
            has_pictures = find_pictures(folder, [str(row["image"])], may_leave=True)
            return SplitFiles(files, first.path, folder if has_pictures else None)
    return SplitFiles(files, images=folder)


def _split_of(path: Path, root: Path) -> str | None:
    return _split_in(path.stem) or _split_in(str(path.parent.relative_to(root)))


def _split_in(name: str) -> str | None:
    found = {USUAL_SPLITS[it] for it in re.findall(r"[a-z]+", name.lower()) if it in USUAL_SPLITS}
    return found.pop() if len(found) == 1 else None
