"""Tables in any format, as rows whose cells are known by their role."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from smtvqa.errors import InputError
from smtvqa.files import first_bytes
from smtvqa.readers.json_stream import json_stream
from smtvqa.readers.tables import delimited, json_rows, parquet
from smtvqa.readers.tables.columns import assign_roles, require_roles

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
_PARQUET = b"PAR1"
_UNREAD = {
    b"PK\x03\x04": "is a workbook or a zip. Save the sheet as CSV UTF-8, or unpack the zip",
    b"\xd0\xcf\x11\xe0": "is a workbook. Save the sheet as CSV UTF-8",
    b"\x1f\x8b": "is compressed. Unpack it",
    b"\x89PNG": "is a picture. Name a table of questions",
    b"\xff\xd8\xff": "is a picture. Name a table of questions",
}


def is_binary(path: Path) -> bool:
    return first_bytes(path, 4).startswith((_PARQUET, *_UNREAD))


def find_columns(path: Path, named: Mapping[str, str]) -> dict[str, str]:
    """The column for each role that the table has."""
    require_roles(named := {role: "" if it is None else it for role, it in named.items()})
    if not (header := _format(path).header(path, named)):
        raise InputError(f"{path}: the table has no rows with named columns")
    try:
        return assign_roles(header, named)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def read_rows(
    path: Path, columns: Mapping[str, str], problems: list[str]
) -> Iterator[tuple[str, Any]]:
    """Each row that is not empty, with its place."""
    for place, row in _format(path).rows(path, columns, problems):
        if not isinstance(row, dict):
            yield place, row
        elif any(cell not in (None, "") and cell == cell for cell in row.values()):  # not NaN
            yield place, {role: row.get(name) for role, name in columns.items()}


def _format(path: Path) -> ModuleType:
    start = first_bytes(path, 4)
    for mark, cause in _UNREAD.items():
        if start.startswith(mark):
            raise InputError(f"{path} {cause}.")
    if start == _PARQUET:
        return parquet
    with json_stream(path) as stream:
        opening = stream.peek()
    suffix = path.suffix.lower()
    # The title above a spreadsheet's header may start with a bracket.
    is_json = (
        "json" in suffix or opening == "{" or (opening == "[" and suffix not in (".csv", ".tsv"))
    )
    return json_rows if is_json else delimited
