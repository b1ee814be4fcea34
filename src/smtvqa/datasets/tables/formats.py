"""The header and the rows of a table in JSON, Parquet or a workbook."""

import datetime
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from smtvqa.core.errors import InputError
from smtvqa.core.files import first_bytes
from smtvqa.datasets.json_stream import json_stream
from smtvqa.datasets.tables.columns import (
    NEEDED,
    ROWS_ABOVE_HEADER,
    USUAL_NAMES,
    candidates,
    fit_as_header,
    needed_roles_in,
)

# JSON Lines, a JSON list of rows, and the other shapes in which pandas writes a table.


def json_header(path: Path, named: Mapping[str, str]) -> list[str]:
    """From all rows, for the first may lack a column."""
    keys = (key for _, row in json_rows(path, named, []) if isinstance(row, dict) for key in row)
    return list(dict.fromkeys(keys))


def json_rows(
    path: Path, named: Mapping[str, str], problems: list[str]
) -> Iterator[tuple[str, Any]]:
    with json_stream(path) as stream:
        if stream.peek() == "[":
            yield from _numbered(_with_picture(it, named) for it in stream.items())
            stream.require_end()
            return
        is_first = True
        while stream.peek():
            line, value = stream.line, _with_picture(stream.value(), named)
            is_whole = is_first and not stream.peek() and isinstance(value, dict)
            if is_whole and (inner := _rows_within(value, named)) is not None:
                yield from _numbered(inner)
            else:
                yield f"line {line}", value
            is_first = False


def _with_picture(row: Any, named: Mapping[str, str]) -> Any:
    """OpenAI's format has the picture within a message."""
    if not (isinstance(row, dict) and isinstance(turns := row.get("messages"), list)):
        return row
    said = (it.get("content") for it in turns if isinstance(it, dict))
    parts = (part for it in said if isinstance(it, list) for part in it if isinstance(part, dict))
    found = [it for part in parts if (it := part.get("image_url") or part.get("image"))]
    if not found or candidates("image", list(row), named):
        return row
    return row | {"image": [it.get("url", it) if isinstance(it, dict) else it for it in found]}


def _rows_within(whole: dict[str, Any], named: Mapping[str, str]) -> Iterable[Any] | None:
    """None if the file's one object is itself the one row."""
    if needed_roles_in(list(whole), named) == len(NEEDED):
        questions = whole[candidates("question", list(whole), named)[0]]
        images = whole[candidates("image", list(whole), named)[0]]
        is_conversation = isinstance(questions, list) and dict in map(type, questions)
        if is_conversation or not all(isinstance(it, list | dict) for it in (questions, images)):
            return None
        columns = {
            name: dict(enumerate(cells)) if isinstance(cells, list) else cells
            for name, cells in whole.items()
            if isinstance(cells, list | dict)
        }
        keys = dict.fromkeys(key for cells in columns.values() for key in cells)
        return ({name: cells.get(key) for name, cells in columns.items()} for key in keys)
    if list(whole) == ["messages"]:
        return None
    if all(isinstance(row, dict) for row in whole.values()):
        return (
            row if candidates("id", list(row), named) else row | {"id": key}
            for key, row in whole.items()
        )
    lists = {
        name: it
        for name, it in whole.items()
        if isinstance(it, list) and it and isinstance(it[0], dict)
    }
    asking = {name: it for name, it in lists.items() if candidates("question", list(it[0]), named)}
    if len(asking) > 1:  # such as train and test
        return (
            {"split": name} | row if isinstance(row, dict) else row
            for name, it in asking.items()
            for row in it
        )
    return next(iter((asking or lists).values()), None)


def _numbered(values: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"row {number}", value) for number, value in enumerate(values, 1))


# Parquet, read a few rows at a time because they may hold pictures.

_ROWS_PER_BATCH = 256


def is_parquet(path: Path) -> bool:
    return first_bytes(path, 4) == b"PAR1"


def parquet_header(path: Path, named: Mapping[str, str]) -> list[str]:
    with _opened(path) as file:
        return file.schema_arrow.names


def binary_columns(path: Path) -> list[str]:
    with _opened(path) as file:
        return [it.name for it in file.schema_arrow if "binary" in str(it.type)]


def parquet_rows(
    path: Path, named: Mapping[str, str], problems: list[str]
) -> Iterator[tuple[str, Any]]:
    with _opened(path) as file:
        classes = _class_names(file.schema_arrow)
        columns = sorted(set(named.values()) & set(file.schema_arrow.names))
        batches = file.iter_batches(_ROWS_PER_BATCH, columns=columns)
        for number, row in enumerate((row for it in batches for row in it.to_pylist()), 1):
            for column in classes.keys() & row.keys():
                row[column] = classes[column].get(row[column])
            yield f"row {number}", row


def _class_names(schema: pa.Schema) -> dict[str, dict[int, str]]:
    """Hugging Face's ClassLabel columns hold numbers, whose names are in the file's metadata."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: dict(enumerate(it["names"]))
            for name, it in features.items()
            if isinstance(it, dict) and it.get("_type") == "ClassLabel"
        }
    except (KeyError, TypeError, ValueError):
        return {}


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: not a readable Parquet file ({error})") from error


# Workbooks, with each cell as the text that a CSV file of the sheet would have.


class _Sheet(NamedTuple):
    name: str
    header: list[str]
    rows: list[tuple[int, list[str]]]  # each after its number


def workbook_header(path: Path, named: Mapping[str, str]) -> list[str]:
    first, *others = _sheets(path, named)
    names = [*first.header, *(name for it in others for name in it.header)]
    if not others:
        return names
    return list(dict.fromkeys(names)) + ([] if candidates("split", names, {}) else ["split"])


def workbook_rows(
    path: Path, named: Mapping[str, str], problems: list[str]
) -> Iterator[tuple[str, Any]]:
    """Where several sheets have questions, each is a split."""
    sheets = _sheets(path, named)
    for sheet in sheets:
        name = re.sub(r"\W+", " ", sheet.name)
        split = {named.get("split", "split"): name} if len(sheets) > 1 else {}
        _require_picture_names(path, sheet, named.get("image"))
        for number, cells in sheet.rows:
            place = f"sheet {sheet.name}, row {number}" if split else f"row {number}"
            yield place, split | dict(zip(sheet.header, cells, strict=True))


def _require_picture_names(path: Path, sheet: _Sheet, column: str | None) -> None:
    """A picture in a workbook leaves its cell blank, or with an error or a formula in it."""
    if column not in sheet.header or not zipfile.is_zipfile(path):
        return
    place = sheet.header.index(column)
    if any(re.match(r"[^#=]", cells[place]) for _, cells in sheet.rows):
        return
    with zipfile.ZipFile(path) as book:
        if any(name.startswith(("xl/media/", "Pictures/")) for name in book.namelist()):
            raise InputError(
                f"{path}: the pictures are embedded in the workbook, from which they cannot be "
                f"read. Save them as files, and write their names in the column {column!r}."
            )


def _sheets(path: Path, named: Mapping[str, str]) -> list[_Sheet]:
    """Those with questions, or else the one that comes nearest."""
    sheets = []
    for name, grid in _grids(path).items():
        if filled := [it for it in enumerate(grid, 1) if any(it[1])]:
            top = max(filled[: ROWS_ABOVE_HEADER + 1], key=lambda it: fit_as_header(it[1], named))
            below = [it for it in filled if it[0] > top[0] and it[1] != top[1]]
            sheets.append(_Sheet(name, top[1], below))
    if not sheets:
        raise InputError(f"{path}: the workbook has no header and no rows")
    asking = [it for it in sheets if it.rows and fit_as_header(it.header, named)[0] == len(NEEDED)]
    for sheet in asking[1:]:  # they take the first one's names for their columns
        for role in USUAL_NAMES:
            first, own = (candidates(role, it.header, named) for it in (asking[0], sheet))
            if len(first) == len(own) == 1:
                sheet.header[sheet.header.index(own[0])] = first[0]
    return asking or [max(sheets, key=lambda it: fit_as_header(it.header, named))]


def _grids(path: Path) -> dict[str, list[list[str]]]:
    import python_calamine as calamine

    is_excel = path.suffix.lower() in (".xlsx", ".xlsm", ".xls")
    try:
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            sheets = [
                book.get_sheet_by_name(it.name, load_merged_cells=is_excel)
                for it in book.sheets_metadata
                if it.visible == calamine.SheetVisibleEnum.Visible
            ]
            return {it.name: _grid(it, it.merged_cell_ranges if is_excel else []) for it in sheets}
    except calamine.CalamineError as error:
        raise InputError(
            f"{path}: not a readable workbook ({error}). If it is a zip, unpack it. If it is "
            "damaged or has a password, save it again without one."
        ) from error


def _grid(sheet: Any, merged: Any) -> list[list[str]]:
    grid = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    # A picture's name may be merged down over its questions.
    for (top, left), (bottom, _) in merged:
        for row in grid[top + 1 : bottom + 1]:
            if any(row) and left < len(row):
                row[left] = grid[top][left]
    return grid


def _text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):  # a spreadsheet shows 15 digits
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
    if isinstance(cell, datetime.time) and not cell.second:
        return f"{cell.hour}:{cell.minute:02}"
    return str(cell).strip()
