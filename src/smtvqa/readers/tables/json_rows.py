"""JSON Lines, a JSON list of rows, and the other shapes in which pandas writes a table."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from smtvqa.readers.json_stream import json_stream
from smtvqa.readers.tables.columns import NEEDED, candidates, needed_roles_in


def header(path: Path, named: Mapping[str, str]) -> list[str]:
    """From all rows, for the first may lack a column."""
    keys = (key for _, row in rows(path, named, []) if isinstance(row, dict) for key in row)
    return list(dict.fromkeys(keys))


def rows(path: Path, named: Mapping[str, str], problems: list[str]) -> Iterator[tuple[str, Any]]:
    with json_stream(path) as stream:
        if stream.peek() == "[":
            yield from _numbered(stream.items())
            stream.require_end()
            return
        is_first = True
        while stream.peek():
            line, value = stream.line, stream.value()
            is_whole = is_first and not stream.peek() and isinstance(value, dict)
            if is_whole and (inner := _rows_within(value, named)) is not None:
                yield from _numbered(inner)
            else:
                yield f"line {line}", value
            is_first = False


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
