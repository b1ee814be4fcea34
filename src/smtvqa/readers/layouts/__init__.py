"""Recognises a data set, and finds the files of each split."""

from collections.abc import Mapping
from pathlib import Path

from smtvqa.errors import InputError, first_few
from smtvqa.readers.layouts import clevr, gqa, gqa_parquet, tables, vqa
from smtvqa.readers.layouts.base import WHOLE_FILE, Layout, SplitFiles, visible_files
from smtvqa.readers.questions import kind_of, question_file
from smtvqa.readers.tables.parquet import is_parquet
from smtvqa.schema import CLEVR_KIND, GQA, TABLE, VQA

__all__ = ["WHOLE_FILE", "Layout", "SplitFiles", "find_layout", "is_benchmark", "scenes_within"]

_FILE_LAYOUTS = {CLEVR_KIND: clevr.of_file, GQA: gqa.of_file, VQA: vqa.of_file}
_FOLDER_LAYOUTS = {GQA: gqa.of_files, VQA: vqa.of_files}
_BENCHMARK_FILES = [f"{it}*questions*.json" for it in ("", "*/", "*/train_all_questions/")]


def find_layout(source: Path, columns: Mapping[str, str]) -> Layout:
    if source.is_file():
        file = question_file(source, source.stem, columns)
        if file.kind == TABLE:
            return tables.of_file(file)
        if is_parquet(source):
            return Layout({WHOLE_FILE: gqa_parquet.of_files([source])})
        return Layout({WHOLE_FILE: _FILE_LAYOUTS[file.kind](source)})
    if not source.is_dir():
        raise InputError(f"{source}: no such file or folder")
    if not columns and (layout := clevr.of_folder(source) or _benchmark(source)):
        return layout
    found = tables.tables_in(source)
    usable = [path for path in found if tables.has_questions(path, columns)]
    if len(found) == 1 or (len(usable) == 1 and not tables.names_a_split(found, source)):
        return find_layout((usable or found)[0], columns)
    if layout := tables.of_folder(found, source, columns):
        return layout
    names = first_few([str(path.relative_to(source)) for path in found])
    raise InputError(
        f"{source}: not a known layout. Expected a benchmark's folder as published, tables named "
        "after their splits, an imagefolder with metadata.csv, or the output of `smtvqa prepare`. "
        f"You can also name one file{': ' * bool(found)}{names}."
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
    return gqa_parquet.of_folder(folder)
