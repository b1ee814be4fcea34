"""CSV and TSV, as spreadsheets save them. Every cell stays text."""

import csv
import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from smtvqa.errors import InputError
from smtvqa.files import open_text
from smtvqa.readers.tables.columns import needed_roles_in
from smtvqa.schema import PICTURE_SUFFIX

DELIMITERS = ",;\t|"
ROWS_ABOVE_HEADER = 50


class _Header(NamedTuple):
    names: list[str]
    delimiter: str
    lines_above: int


def header(path: Path, named: Mapping[str, str]) -> list[str]:
    return _find_header(path, named).names


def rows(path: Path, named: Mapping[str, str], problems: list[str]) -> Iterator[tuple[str, Any]]:
    """Rows are numbered as a spreadsheet numbers them."""
    names, delimiter, lines_above = _find_header(path, named)
    width = 1 + max(place for place, name in enumerate(names) if name)
    number = lines_above
    with open_text(path) as file:
        lines = itertools.islice(file, lines_above, None)
        try:
            for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
                number += 1
                has_swallowed = any("\n" in it and _swallowed_row(it, delimiter) for it in cells)
                cells = [cell.strip() for cell in cells]
                if not any(cells) or cells[:width] == names[:width]:  # joined files repeat it
                    continue
                if len(cells) > len(names) and any(cells[width:]):
                    problems.append(
                        f"{path}, row {number}: {len(cells)} cells under a header of {len(names)}. "
                        f"Put quotes around a text that has {delimiter!r} in it"
                    )
                    continue
                if has_swallowed:
                    problems.append(
                        f"{path}, row {number}: a stray quote has taken the next row into a cell"
                    )
                    continue
                yield f"row {number}", dict(zip(names, cells, strict=False))
        except csv.Error as error:
            raise InputError(
                f"{path}, row {number + 1}: a quote is not closed, or text follows it ({error}). "
                'Within quotes, write " twice.'
            ) from error


def _swallowed_row(cell: str, delimiter: str) -> bool:
    parts = cell.partition("\n")[2].split(delimiter)
    return len(parts) > 1 and any(PICTURE_SUFFIX.search(part.strip()) for part in parts)


def _find_header(path: Path, named: Mapping[str, str]) -> _Header:
    """The first line, by any delimiter, with the most of the needed columns."""
    with open_text(path) as file:
        lines = [file.readline(1 << 20) for _ in range(ROWS_ABOVE_HEADER + 1)]
    found = []
    for (number, line), delimiter in itertools.product(enumerate(lines), DELIMITERS):
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if any(names := [cell.strip() for cell in cells]):
                found.append(_Header(names, delimiter, number))
    if not found:
        raise InputError(f"{path}: the file has no header and no rows")
    return max(
        found, key=lambda it: (needed_roles_in(it.names, named), sum(map(bool, it.names)) > 1)
    )
