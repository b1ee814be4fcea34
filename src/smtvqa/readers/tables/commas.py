"""Finds the comma that has cut a text in two, in a row that still fits under its header.

People put a space after a comma within a text, and programs put none between cells.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from smtvqa.schema import PICTURE_SUFFIX

_GOES_ON = re.compile(r"(or|and|but) ")
_ENDS_SENTENCE = re.compile(r"[a-z]\S* .*\.")
_THOUSANDS = re.compile(r"[0-9]{1,3},[0-9]{3}")


@dataclass(frozen=True)
class Habits:
    """How the table's rows are written, against which one that has shifted stands out."""

    delimiter: str
    question: int  # the place of its column
    last_used: int  # the place of the last column that is read
    width: int  # of the header
    narrowest: int  # of the rows
    ends_questions: bool  # whether it writes question marks

    def cut_text(self, cells: Sequence[str], line: str) -> str | None:
        """The row's text around such a comma. `line` is the row as the file has it."""
        if self.question >= len(cells):
            return None
        return self._cut_question(cells, line) or (
            self._cut_in_long_row(cells, line) if len(cells) > self.narrowest else None
        )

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
            if left.endswith("?") or PICTURE_SUFFIX.search(left):
                continue
            text = left + (gap := self._gap(left, right, line)) + right
            is_number = len(cells) > self.width and _THOUSANDS.fullmatch(text)
            if is_number or self._is_odd(gap, line):
                return text
        return None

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
