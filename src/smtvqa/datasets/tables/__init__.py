"""Tables in any format, as rows whose cells are known by their role."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from smtvqa.core.errors import InputError
from smtvqa.core.files import first_bytes
from smtvqa.datasets.base import Rows
from smtvqa.datasets.json_stream import json_stream
from smtvqa.datasets.tables.columns import assign_roles, candidates, is_scene, require_roles
from smtvqa.datasets.tables.delimited import delimited_header, delimited_rows
from smtvqa.datasets.tables.formats import (
    is_parquet,
    json_header,
    json_rows,
    parquet_header,
    parquet_rows,
    workbook_header,
    workbook_rows,
)
from smtvqa.datasets.tables.pictures import holds_picture

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", *WORKBOOK_SUFFIXES)
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ROWS_TO_LOOK_AT = 20
_UNREAD = {
    b"\xff\xff\xff\xff": "is an Arrow file. Write it with `Dataset.to_parquet`",
    b"version https://git-lfs": "only points to the real file. Fetch that with `git lfs pull`",
    b"\x1f\x8b": "is compressed. Unpack it",
    b"\x89PNG": "is a picture. Name a table of questions",
    b"\xff\xd8\xff": "is a picture. Name a table of questions",
}


class _Format(NamedTuple):
    header: Callable[[Any, Mapping[str, str]], list[str]]
    rows: Callable[[Any, Mapping[str, str], list[str]], Iterator[tuple[str, Any]]]


def is_binary(path: Path) -> bool:
    return is_parquet(path) or first_bytes(path, 32).startswith((*_WORKBOOKS, *_UNREAD))


def find_columns(path: Path | Rows, named: Mapping[str, str]) -> dict[str, str]:
    """The column for each role that the table has."""
    require_roles(named := {role: "" if it is None else it for role, it in named.items()})
    if not (header := _format(path).header(path, named)):
        raise InputError(f"{path}: the table has no rows with named columns")
    if len(set(images := candidates("image", header, named))) > 1:
        if len(holding := _holding(holds_picture, path, images, named)) == 1:
            named["image"] = holding[0]  # beside them, a table often has the names that they had
    elif not images and not named.get("image") and (scenes := candidates("scene", header, named)):
        for name in _holding(is_scene, path, scenes, named):  # a scene needs no name
            named |= {"image": name, "scene": name}
    try:
        return assign_roles(header, named)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def unused_columns(path: Path | Rows, columns: Mapping[str, str]) -> list[str]:
    return [it for it in _format(path).header(path, columns) if it not in columns.values()]


def read_rows(
    path: Path | Rows, columns: Mapping[str, str], problems: list[str]
) -> Iterator[tuple[str, Any]]:
    """Each row with its place. A file's rows of nothing but blanks and NaN are passed over."""
    for place, row in _format(path).rows(path, columns, problems):
        if not isinstance(row, dict):
            yield place, row
        elif isinstance(path, Rows) or any(
            it not in (None, "") and it == it for it in row.values()
        ):
            yield place, {role: row.get(name) for role, name in columns.items()}


def _holding(
    is_it: Callable[[Any], bool], path: Path | Rows, columns: list[str], named: Mapping[str, str]
) -> list[str]:
    wanted = {**named, **{f"image {n}": name for n, name in enumerate(columns)}}
    first = itertools.islice(_format(path).rows(path, wanted, []), _ROWS_TO_LOOK_AT)
    rows = [row for _, row in first if isinstance(row, dict)]
    return [name for name in columns if any(is_it(row.get(name)) for row in rows)]


def _format(path: Path | Rows) -> _Format:
    if isinstance(path, Rows):
        return _Format(lambda it, _: it.header, lambda it, *_: iter(it.rows))
    start = first_bytes(path, 32)
    for mark, cause in _UNREAD.items():
        if start.startswith(mark):
            raise InputError(f"{path} {cause}.")
    if is_parquet(path):
        return _Format(parquet_header, parquet_rows)
    if start.startswith(_WORKBOOKS):
        return _Format(workbook_header, workbook_rows)
    with json_stream(path) as stream:
        opening = stream.peek()
    suffix = path.suffix.lower()
    # The title above a spreadsheet's header may start with a bracket.
    is_json = (
        "json" in suffix or opening == "{" or (opening == "[" and suffix not in (".csv", ".tsv"))
    )
    return _Format(json_header, json_rows) if is_json else _Format(delimited_header, delimited_rows)
