"""Recognises a data set from its content, and finds the files of each split."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from smtvqa.core.errors import InputError, first_few, refuse
from smtvqa.core.progress import say
from smtvqa.core.schema import USUAL_SPLITS, Example
from smtvqa.datasets.base import (
    WHOLE_FILE,
    Benchmark,
    Notes,
    QuestionFile,
    Rows,
    SplitFiles,
    visible_files,
)
from smtvqa.datasets.benchmarks import BENCHMARKS, TABLE, benchmark_of
from smtvqa.datasets.pictures import find_pictures
from smtvqa.datasets.predictions import holds_predictions
from smtvqa.datasets.tables import SUFFIXES, WORKBOOK_SUFFIXES, find_columns, read_rows
from smtvqa.datasets.tables.pictures import is_picture_table
from smtvqa.datasets.tables.questions import split_places


class Layout(NamedTuple):
    benchmark: Benchmark
    splits: dict[str, SplitFiles]


def find_layout(source: Path, columns: Mapping[str, str]) -> Layout:
    if source.is_file():
        file = question_file(source, source.stem, columns)
        if file.benchmark.is_table:
            return _table_layout(file)
        return Layout(file.benchmark, {WHOLE_FILE: file.benchmark.of_file(source)})
    if not source.is_dir():
        raise InputError(f"{source}: no such file or folder")
    if not columns and (layout := _published(source)):
        return layout
    found = tables_in(source)
    usable = [path for path in found if has_questions(path, columns)]
    if len(found) == 1 or (len(usable) == 1 and not names_a_split(found, source)):
        return find_layout((usable or found)[0], columns)
    if layout := _folder_of_tables(found, source, columns):
        return layout
    names = first_few([str(path.relative_to(source)) for path in found])
    raise InputError(
        f"{source}: not a known layout. Expected a benchmark's folder as published, tables named "
        "after their splits, an imagefolder with metadata.csv, or the output of `smtvqa prepare`. "
        f"You can also name one file{': ' if found else ''}{names}."
    )


def is_benchmark(source: Path) -> bool:
    """Where no column is named."""
    return not benchmark_of(source).is_table if source.is_file() else bool(_published(source))


def _published(folder: Path) -> Layout | None:
    found = (Layout(it, it.of_folder(folder)) for it in BENCHMARKS.values())
    return next((it for it in found if it.splits), None)


# One table, a folder of tables named after their splits, or Hugging Face's imagefolder.

_SHARD = re.compile(r".*\d-of-(\d+).*|\d+")
_SPLIT_NAME = re.compile(r"\w[\w -]{0,39}")  # it becomes a folder's name


def _table_layout(file: QuestionFile) -> Layout:
    parts = _parts(file) or {WHOLE_FILE: file}
    return Layout(TABLE, {name: _split([it]) for name, it in parts.items()})


def layout_of_rows(tables: Mapping[str | None, Rows], columns: Mapping[str, str]) -> Layout:
    """One table under None, or one for each split."""
    splits: dict[str, SplitFiles] = {}
    for key, rows in tables.items():
        name = WHOLE_FILE if key is None else USUAL_SPLITS.get(key.lower(), key)
        found = find_columns(rows, columns if key is None else {**columns, "split": ""})
        file = QuestionFile(rows.label, TABLE, name, columns=found, rows=rows)
        if key is None:
            return _table_layout(file)
        if name in splits or not _SPLIT_NAME.fullmatch(name):
            raise InputError(f"{rows}: each split needs a name of its own, such as train or val")
        splits[name] = _split([file])
    return Layout(TABLE, splits)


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


def _folder_of_tables(
    paths: Sequence[Path], root: Path, columns: Mapping[str, str]
) -> Layout | None:
    names = {path: _split_of(path, root) for path in paths}
    others = [path for path in paths if not names[path] and has_questions(path, columns)]
    if len(others) == 1 and "train" not in names.values():
        names[others.pop()] = "train"
    groups = defaultdict(list)
    for path, name in names.items():
        if name:
            file = question_file(path, name, columns)
            for part_name, part in (_parts(file) or {name: file}).items():
                groups[part_name].append(part)
    for name, (first, *rest) in groups.items():
        for other in rest:
            if other.path.parent != first.path.parent or not _SHARD.fullmatch(other.path.stem):
                raise InputError(
                    f"both {first.path} and {other.path} may be the {name} split. Move one away."
                )
    for path in others if groups else ():
        say(f"leaving out {path}, whose name is that of no split")
    others_than_tables = (it[0].benchmark for it in groups.values() if not it[0].benchmark.is_table)
    splits = {name: _split(files) for name, files in groups.items()}
    return Layout(next(others_than_tables, TABLE), splits) if splits else None


def missing_shards(files: SplitFiles) -> list[str]:
    """The problem, if their names say that there are more."""
    paths = [it.path for it in files.questions]
    if not (match := _SHARD.fullmatch(paths[0].stem)) or int(match[1] or 0) <= len(paths):
        return []
    cause = f"its split has only {len(paths)} of its {int(match[1])} files"
    return [f"{paths[0]}: {cause}. Fetch the others, or name one file"]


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
    if not file.benchmark.is_table:
        return {}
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
        _, row = next(read_rows(first.table, first.columns, []), ("", None))
        if isinstance(row, dict) and isinstance(row["scene"], dict):  # not "kitchen" or "beach"
            has_pictures = find_pictures(folder, [str(row["image"])], may_leave=True)
            return SplitFiles(files, first.path, folder if has_pictures else None)
    return SplitFiles(files, images=folder)


def _split_of(path: Path, root: Path) -> str | None:
    return _split_in(path.stem) or _split_in(str(path.parent.relative_to(root)))


def _split_in(name: str) -> str | None:
    found = {USUAL_SPLITS[it] for it in re.findall(r"[a-z]+", name.lower()) if it in USUAL_SPLITS}
    return found.pop() if len(found) == 1 else None


def question_file(path: Path, set_name: str, columns: Mapping[str, str] = {}) -> QuestionFile:
    """Naming any of its `columns` says that it is a table."""
    if columns or (benchmark := benchmark_of(path)).is_table:
        return QuestionFile(path, TABLE, set_name, columns=find_columns(path, columns))
    return replace(benchmark.of_file(path).questions[0], set_name=set_name)


def read_questions(path: Path) -> list[Example]:
    file, notes = question_file(path, path.stem), Notes()
    examples = list(file.benchmark.read(file, notes))
    refuse(notes.problems)
    return examples
