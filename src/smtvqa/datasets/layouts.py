"""Recognises a data set from its content, and finds its files, its reader and its rule."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from smtvqa.core.errors import InputError, first_few, refuse
from smtvqa.core.progress import say
from smtvqa.core.schema import CLEVR_KIND, GQA, TABLE, USUAL_SPLITS, VQA, Example
from smtvqa.datasets import clevr, gqa, vqa
from smtvqa.datasets.base import WHOLE_FILE, Layout, Notes, QuestionFile, SplitFiles, visible_files
from smtvqa.datasets.json_stream import json_stream
from smtvqa.datasets.pictures import find_pictures
from smtvqa.datasets.predictions import holds_predictions
from smtvqa.datasets.scoring import Rule
from smtvqa.datasets.tables import SUFFIXES, WORKBOOK_SUFFIXES, find_columns, is_binary, read_rows
from smtvqa.datasets.tables.formats import is_parquet
from smtvqa.datasets.tables.pictures import is_picture_table
from smtvqa.datasets.tables.questions import (
    SeveralAnswersRule,
    TableRule,
    VqaTableRule,
    read_table,
    split_places,
)

_FILE_LAYOUTS = {CLEVR_KIND: clevr.of_file, GQA: gqa.of_file, VQA: vqa.of_file}
_FOLDER_LAYOUTS = {GQA: gqa.of_files, VQA: vqa.of_files}
_BENCHMARK_FILES = [f"{it}*questions*.json" for it in ("", "*/", "*/train_all_questions/")]


def find_layout(source: Path, columns: Mapping[str, str]) -> Layout:
    if source.is_file():
        file = question_file(source, source.stem, columns)
        if file.kind == TABLE:
            return _table_layout(file)
        if is_parquet(source):
            return Layout({WHOLE_FILE: gqa.of_parquet_files([source])})
        return Layout({WHOLE_FILE: _FILE_LAYOUTS[file.kind](source)})
    if not source.is_dir():
        raise InputError(f"{source}: no such file or folder")
    if not columns and (layout := clevr.of_folder(source) or _benchmark(source)):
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
    if source.is_file():
        return kind_of(source) != TABLE
    return bool(clevr.of_folder(source) or _benchmark(source))


def scenes_within(folder: Path, split: str, layout: Layout) -> Path | None:
    """The scene file of a split, where --scenes names a folder."""
    if layout.splits[split].kind == GQA:
        return gqa.scenes_within(folder, split)
    return clevr.scenes_within(folder, split, layout.is_closure)


def _benchmark(folder: Path) -> Layout | None:
    kinds = {path: kind_of(path) for path in visible_files(folder, *_BENCHMARK_FILES)}
    for kind, layout in _FOLDER_LAYOUTS.items():
        if paths := [path for path in kinds if kinds[path] == kind]:
            return layout(paths)
    return gqa.of_parquet_folder(folder)


# One table, a folder of tables named after their splits, or Hugging Face's imagefolder.

_SHARD = re.compile(r".*\d-of-(\d+).*|\d+")
_SPLIT_NAME = re.compile(r"\w[\w -]{0,39}")  # it becomes a folder's name


def _table_layout(file: QuestionFile) -> Layout:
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


# Question files of every kind, recognised from their content and read one question at a time.

_READERS = {CLEVR_KIND: clevr.read, GQA: gqa.read, VQA: vqa.read, TABLE: read_table}
_MEMBERS_TO_LOOK_AT = 20
_COMPANIONS = {"annotations": "VQA's answers or COCO's boxes", "scenes": "scenes"}


def question_file(path: Path, set_name: str, columns: Mapping[str, str] = {}) -> QuestionFile:
    """Naming any of its `columns` says that it is a table."""
    kind = TABLE if columns else kind_of(path)
    if kind in _COMPANIONS:
        raise InputError(f"{path} holds {_COMPANIONS[kind]}. Name the file with the questions.")
    return QuestionFile(
        path,
        kind,
        set_name,
        annotations=vqa.annotations_of(path) if kind == VQA else None,
        columns=find_columns(path, columns) if kind == TABLE or is_parquet(path) else {},
    )


def read_examples(file: QuestionFile, notes: Notes) -> Iterator[Example]:
    return _READERS[file.kind](file, notes)


def read_questions(path: Path) -> list[Example]:
    notes = Notes()
    examples = list(read_examples(question_file(path, path.stem), notes))
    refuse(notes.problems)
    return examples


def kind_of(path: Path) -> str:
    """From the file's first record. Whatever is no benchmark's has to be a table."""
    if is_parquet(path):
        return GQA if gqa.is_gqas_table(path) else TABLE
    if is_binary(path):
        return TABLE
    with json_stream(path) as stream:
        if stream.peek() != "{":
            return TABLE
        is_vqa = "_mscoco_" in path.name
        for name in itertools.islice(stream.names(), _MEMBERS_TO_LOOK_AT):
            is_vqa |= name == "data_subtype"
            if stream.peek() == "[":
                if name == "questions":
                    return _kind_of_list(next(stream.items(), None), is_vqa)
                if name in _COMPANIONS and (is_vqa or name == "scenes"):
                    return name
                if any(isinstance(item, dict) for item in stream.items()):
                    return TABLE
            elif isinstance(value := stream.value(), dict):
                if {"imageId", "question"} <= value.keys():
                    return GQA
                if {"objects", "width"} <= value.keys() and name != "scene":
                    return "scenes"
    return TABLE


def _kind_of_list(first: Any, is_vqa: bool) -> str:
    if isinstance(first, str):  # a row with several questions
        return TABLE
    if not isinstance(first, dict) or first.keys() & {"image_filename", "image_index"}:
        return CLEVR_KIND
    return VQA if is_vqa else TABLE


# The rule that scores each kind of questions.

RULES: dict[str, Rule] = {
    CLEVR_KIND: Rule(),
    TABLE: TableRule(),
    GQA: gqa.GqaRule(),
    VQA: vqa.VqaRule(),
}


def rule_for(kind: str, questions: pa.Table) -> Rule:
    """A table's rule depends on how many answers its questions have."""
    if kind != TABLE or "references" not in questions.column_names:
        return RULES[kind]
    if questions["references"].null_count == len(questions):
        return RULES[kind]
    is_vqa = pc.all(pc.or_(questions["is_vqa"], questions["answer"].is_null())).as_py()
    return VqaTableRule() if is_vqa else SeveralAnswersRule()
