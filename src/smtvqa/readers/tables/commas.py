"""Finds the comma that has cut a text in two, in a row that still fits under its header."""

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
        for cell in itertools.takewhile(bool, cells[self.question + 1 :]):
            if not (gap := self._gap(text, cell, line)):
                return None
            text, is_odd = text + gap + cell, self._is_odd(gap, cells, line)
            if cell.endswith("?") and (is_odd or self.ends_questions):
                return text
            if is_odd and (
                _GOES_ON.match(cell) or (self.ends_questions and _ENDS_SENTENCE.fullmatch(cell))
            ):
                return text
        return None

    def _cut_in_long_row(self, cells: Sequence[str], line: str) -> str | None:
        for left, right in itertools.pairwise(cells[: self.last_used + 2]):
            if not (left and right) or left.endswith("?") or PICTURE_SUFFIX.search(left):
                continue
            text = left + (gap := self._gap(left, right, line)) + right
            if self._is_odd(gap, cells, line) or (
                gap and len(cells) > self.width and _THOUSANDS.fullmatch(text)
            ):
                return text
        return None

    def _gap(self, left: str, right: str, line: str) -> str:
        """Empty if a quote stands between the two."""
        gaps = (self.delimiter, f"{self.delimiter} ")
        return next((gap for gap in gaps if left + gap + right in line), "")

    def _is_odd(self, gap: str, cells: Sequence[str], line: str) -> bool:
        """People put a space after a comma in a text. Some also do between all cells."""
        tight = re.findall(
            rf"{self.delimiter}(?=[^\s{self.delimiter}])", line.lstrip(self.delimiter)
        )
        return gap.endswith(" ") and (bool(tight) or not self.question)
