"""Tables as delimited text, and the commas that cut a cell in two."""

import csv
import itertools
import re
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from smtvqa.core.errors import InputError
from smtvqa.core.files import open_text
from smtvqa.core.schema import PICTURE_SUFFIX
from smtvqa.datasets.json_stream import LONGEST_RECORD
from smtvqa.datasets.tables.columns import ROWS_ABOVE_HEADER, fit_as_header

# Finds the comma that has cut a text in two, in a row that still fits under its header.
# People put a space after a comma within a text, and programs put none between cells.

_GOES_ON = re.compile(r"(or|and|but) ")
_ENDS_SENTENCE = re.compile(r"[a-z]\S* .*\.")
_THOUSANDS = re.compile(r"(.*[^\w.])?[0-9]{1,3},[0-9]{3}(\.[0-9]+)?( .*)?")


@dataclass(frozen=True)
class Habits:
    """How the table's rows are written, against which one that has shifted stands out."""

    delimiter: str
    question: int  # the place of its column
    last_used: int  # the place of the last column that is read
    last_needed: int  # of the picture, the question and the answer. Spare columns follow
    width: int  # of the header
    usual_width: int  # of the rows, or of the header if that is wider
    narrowest: int  # of the rows
    ends_questions: bool  # whether it writes question marks
    records: Callable[[], Iterator[tuple[int, list[str], str]]]
    _sound_cells: dict[int, set[str] | None] = field(default_factory=dict)  # by place

    def cut_text(self, cells: Sequence[str], line: str) -> str | None:
        """The row's text around such a comma. `line` is the row as the file has it."""
        if self.question >= len(cells):
            return None
        return (
            self._cut_question(cells, line)
            or (self._cut_in_long_row(cells, line) if len(cells) > self.narrowest else None)
            or (self._cut_in_full_row(cells, line) if self._spare_cell(cells) else None)
        )

    def is_too_long(self, cells: Sequence[str]) -> bool:
        """Even if it ends in blanks, for a spare column may have taken the last cell."""
        return len(cells) > self.usual_width and bool(self._spare_cell(cells))

    def _spare_cell(self, cells: Sequence[str]) -> str:
        return "".join(cells[self.last_needed + 1 : self.last_needed + 2])

    def _cut_question(self, cells: Sequence[str], line: str) -> str | None:
        """The question is unfinished, and the cells after it read as its rest."""
        text = cells[self.question]
        if text.endswith("?") or not text:
            return None
        for number, cell in enumerate(cells[self.question + 1 :]):
            is_odd = self._is_odd(gap := self._gap(text, cell, line), line)
            if not (is_odd or (gap and self.ends_questions and not number)):
                return None
            text += gap + cell
            ends = self.ends_questions and _ENDS_SENTENCE.fullmatch(cell)
            if cell.endswith("?") or (is_odd and (ends or _GOES_ON.match(cell))):
                return text
        return None

    def _cut_in_long_row(self, cells: Sequence[str], line: str) -> str | None:
        for left, right in itertools.pairwise(cells[: self.last_used + 2]):
            if _is_finished(left):
                continue
            text = left + (gap := self._gap(left, right, line)) + right
            is_number = len(cells) > self.width and _THOUSANDS.fullmatch(text)
            if is_number or self._is_odd(gap, line):
                return text
        return None

    def _cut_in_full_row(self, cells: Sequence[str], line: str) -> str | None:
        """A spare column has taken the last cell, so only the other rows can tell."""
        for place in range(1, self.last_needed + 2):
            if (text := self._joined(cells, place, line)) and self._is_stray(cells[place], place):
                return text
        return None

    def _joined(self, cells: Sequence[str], place: int, line: str) -> str | None:
        """The cell with the one before it, if they read as one text."""
        left, right = cells[place - 1 : place + 1]
        if _is_finished(left):
            return None
        text = left + (gap := self._gap(left, right, line)) + right
        is_number = place > self.last_needed and gap and _THOUSANDS.fullmatch(text)
        return text if is_number or self._is_odd(gap, line) else None

    def _is_stray(self, cell: str, place: int) -> bool:
        """Whether nothing like it stands in the other rows of its column."""
        if place not in self._sound_cells:
            self._sound_cells[place] = self._find_sound_cells(place)
        sound = self._sound_cells[place]
        return sound is not None and _kind(cell) not in sound

    def _find_sound_cells(self, place: int) -> set[str] | None:
        """Their kinds. None if most rows look cut there, or the file is spaced carelessly."""
        sound, lead = set[str](), 0
        for _, cells, line in self.records():
            pairs = (it for it in itertools.pairwise(cells) if _is_finished(it[0]))
            if any(self._gap(*it, line).endswith(" ") for it in pairs):
                return None
            is_cut = len(cells) > place and self._joined(cells, place, line)
            sound.update(() if is_cut else map(_kind, cells[place : place + 1]))
            lead += -1 if is_cut else 1
        return sound if lead >= 0 else None

    def _gap(self, left: str, right: str, line: str) -> str:
        """Empty if one of the two is blank or in quotes."""
        gaps = (self.delimiter, f"{self.delimiter} ") if left and right else ()
        return next((gap for gap in gaps if left + gap + right in line), "")

    def _is_odd(self, gap: str, line: str) -> bool:
        """Whether it has a space, in a row that does not have one between all cells."""
        if not gap.endswith(" "):
            return False
        _, *rest = line.strip().strip(self.delimiter).split(self.delimiter)
        return not all(it.startswith(" ") for it in (rest[:1] if self.question else rest))


def _is_finished(cell: str) -> bool:
    return cell.endswith("?") or bool(PICTURE_SUFFIX.search(cell))


def _kind(cell: str) -> str:
    """All numbers are alike."""
    return "0" if cell[:1].isdecimal() else cell


# CSV and TSV, as spreadsheets save them. Every cell stays text.

DELIMITERS = ",;\t|"
_ROWS_FOR_HABITS = 200


class _Header(NamedTuple):
    names: list[str]
    delimiter: str
    lines_above: int


def delimited_header(path: Path, named: Mapping[str, str]) -> list[str]:
    return _find_header(path, named).names


def delimited_rows(
    path: Path, named: Mapping[str, str], problems: list[str]
) -> Iterator[tuple[str, Any]]:
    names, delimiter, _ = found = _find_header(path, named)
    width, habits = _width(names), _habits(path, found, named)
    for number, cells, line in _records(path, found):
        cut = habits and habits.cut_text(cells, line)
        is_long = len(cells) > len(names) and (
            any(cells[width:]) or (habits and habits.is_too_long(cells))
        )
        if cut or is_long:
            mark = "comma" if delimiter == "," else repr(delimiter)
            cause = (
                f"a {mark} cuts {cut[:200]!r} in two"
                if cut
                else f"{len(cells)} cells under a header of {len(names)}"
            )
            problems.append(
                f"{path}, row {number}: {cause}. Put quotes around a text that has a {mark} in it"
                + (", or else around each of the two" if cut else "")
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
    needed = [named.get(role) for role in ("image", "question", "answer")]
    asked = [it[question:] for it in sample if len(it) > question]
    return Habits(
        header.delimiter,
        question,
        last_used=max(place for place, name in enumerate(names) if name in named.values()),
        last_needed=max(place for place, name in enumerate(names) if name in needed),
        width=len(names),
        usual_width=max(len(names), statistics.median_low([*map(len, sample)] or [0])),
        narrowest=min([len(names), *(len(it) for it in sample if len(it) > 1)]),
        ends_questions=any(it[0].endswith("?") for it in asked),
        records=partial(_records, path, header),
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
