"""Workbooks, with each cell as the text that a CSV file of the sheet would have."""

import datetime
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from smtvqa.errors import InputError
from smtvqa.readers.tables.columns import (
    NEEDED,
    ROWS_ABOVE_HEADER,
    USUAL_NAMES,
    candidates,
    fit_as_header,
)


class _Sheet(NamedTuple):
    name: str
    header: list[str]
    rows: list[tuple[int, list[str]]]  # each after its number


def header(path: Path, named: Mapping[str, str]) -> list[str]:
    first, *others = _sheets(path, named)
    names = [*first.header, *(name for it in others for name in it.header)]
    if not others:
        return names
    return list(dict.fromkeys(names)) + ([] if candidates("split", names, {}) else ["split"])


def rows(path: Path, named: Mapping[str, str], problems: list[str]) -> Iterator[tuple[str, Any]]:
    """Where several sheets have questions, each is a split."""
    sheets = _sheets(path, named)
    for sheet in sheets:
        name = re.sub(r"\W+", " ", sheet.name)
        split = {named.get("split", "split"): name} if len(sheets) > 1 else {}
        for number, cells in sheet.rows:
            place = f"sheet {sheet.name}, row {number}" if split else f"row {number}"
            yield place, split | dict(zip(sheet.header, cells, strict=True))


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
