"""CSV and TSV, as spreadsheets save them. Every cell stays text."""

import csv
import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from smtvqa.errors import InputError
from smtvqa.files import open_text
from smtvqa.readers.json_stream import LONGEST_RECORD
from smtvqa.readers.tables.columns import ROWS_ABOVE_HEADER, fit_as_header
from smtvqa.readers.tables.commas import Habits
from smtvqa.schema import PICTURE_SUFFIX

DELIMITERS = ",;\t|"
_ROWS_FOR_HABITS = 200


class _Header(NamedTuple):
    names: list[str]
    delimiter: str
    lines_above: int


def header(path: Path, named: Mapping[str, str]) -> list[str]:
    return _find_header(path, named).names


def rows(path: Path, named: Mapping[str, str], problems: list[str]) -> Iterator[tuple[str, Any]]:
    names, delimiter, _ = found = _find_header(path, named)
    width, habits = _width(names), _habits(path, found, named)
    for number, cells, line in _records(path, found):
        cut = habits and habits.cut_text(cells, line)
        if cut or (len(cells) > len(names) and any(cells[width:])):
            mark = "comma" if delimiter == "," else repr(delimiter)
            cause = (
                f"a {mark} cuts {cut[:200]!r} in two"
                if cut
                else f"{len(cells)} cells under a header of {len(names)}"
            )
            problems.append(
                f"{path}, row {number}: {cause}. Put quotes around a text that has a {mark} in it"
            )
        elif _has_swallowed_a_row(line, delimiter):
            problems.append(
                f"{path}, row {number}: a stray quote has taken the next row into a cell"
            )
        else:
            yield f"row {number}", dict(zip(names, cells, strict=False))


def _records(path: Path, header: _Header) -> Iterator[tuple[int, list[str], str]]:
    """Each row's number in a spreadsheet, its cells, and its text in the file."""
    names, delimiter, number = header
    width, taken = _width(names), list[str]()

    def noted(lines: Iterator[str]) -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))  # a cell may be a picture
    with open_text(path) as file:
        lines = noted(itertools.islice(file, number, None))
        try:
            for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
                number += 1
                cells = [cell.strip() for cell in cells]
                # Joined files repeat the header, and a table pasted from a chat ends in a fence.
                if any(cells) and cells[:width] != names[:width] and cells != ["```"]:
                    yield number, cells, "".join(taken)
                taken.clear()
        except csv.Error as error:
            cause = (
                f"a cell is over {LONGEST_RECORD >> 20} MB, or a quote is not closed"
                if "limit" in str(error)
                else "a quote is not closed, or text follows it"
            )
            raise InputError(
                f'{path}, row {number + 1}: {cause} ({error}). Within quotes, write " twice.'
            ) from error


def _habits(path: Path, header: _Header, named: Mapping[str, str]) -> Habits | None:
    """None where the delimiter is no part of ordinary writing."""
    names = header.names
    if header.delimiter not in ",;" or named.get("question") not in names:
        return None
    question = names.index(named["question"])
    sample = [it for _, it, _ in itertools.islice(_records(path, header), _ROWS_FOR_HABITS)]
    asked = [it[question:] for it in sample if len(it) > question]
    return Habits(
        header.delimiter,
        question,
        last_used=max(place for place, name in enumerate(names) if name in named.values()),
        width=len(names),
        narrowest=min([len(names), *(len(it) for it in sample if len(it) > 1)]),
        ends_questions=any(it[0].endswith("?") for it in asked),
    )


def _width(names: list[str]) -> int:
    return 1 + max(place for place, name in enumerate(names) if name)


def _has_swallowed_a_row(line: str, delimiter: str) -> bool:
    if "\n" not in line.rstrip():
        return False
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    rests = (cell.partition("\n")[2].split(delimiter) for cell in cells)
    return any(len(it) > 1 and PICTURE_SUFFIX.search(part.strip()) for it in rests for part in it)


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
    return max(found, key=lambda it: fit_as_header(it.names, named))
