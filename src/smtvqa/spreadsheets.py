"""CSV files in which a spreadsheet takes no text for a formula."""

import csv
import io
from collections.abc import Iterable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """It starts with the byte-order mark by which Excel knows UTF-8."""
    csv.writer(text := io.StringIO()).writerows(map(_as_text, row) for row in rows)
    return "\ufeff" + text.getvalue()


def as_written(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_FORMULA_STARTS) else cell


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
