"""What all files of records have in common: every bad one is reported, with its place."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from smtvqa.errors import InputError, refuse
from smtvqa.schema import valid_text

T = TypeVar("T")


def converted(
    records: Iterable[tuple[str, Any]],
    path: Path,
    convert: Callable[[dict[str, Any], str], T],
    problems: list[str],
) -> Iterator[T]:
    """Each record comes with its place. One that cannot be converted goes to `problems`."""
    for place, record in records:
        try:
            if not isinstance(record, dict):
                raise InputError("expected a JSON object")
            yield convert(record, place)
        except KeyError as error:
            problems.append(f"{path}, {place}: {error} is missing")
        except InputError as error:
            problems.append(f"{path}, {place}: {error}")


def placed(records: Iterable[Any], key: str) -> Iterator[tuple[str, Any]]:
    return ((f"{key}[{number}]", record) for number, record in enumerate(records))


def read_records(
    content: Any, key: str, path: Path, convert: Callable[[dict[str, Any]], T]
) -> list[T]:
    """All of the list under `key`."""
    records = content.get(key) if isinstance(content, dict) else None
    if not isinstance(records, list):
        raise InputError(f"{path}: expected a JSON object with a {key!r} list")
    if not records:
        raise InputError(f"{path}: the {key!r} list is empty")
    problems: list[str] = []
    found = list(converted(placed(records, key), path, lambda it, _: convert(it), problems))
    refuse(problems)
    return found


def text_field(record: dict[str, Any], key: str) -> str:
    if not isinstance(record[key], str):
        raise InputError(f"{key!r} must be text")
    return valid_text(record[key])


def world_version(header: dict[str, Any]) -> str | None:
    """`info.version`, by which generated worlds are told apart."""
    info = header.get("info")
    version = info.get("version") if isinstance(info, dict) else None
    return None if version is None else str(version)


def clevr_image(record: dict[str, Any]) -> str:
    """Images are known by name, because `image_index` restarts in each split."""
    if "image_filename" not in record and "split" in record and "image_index" in record:
        return f"CLEVR_{record['split']}_{record['image_index']!s:0>6}.png"
    return text_field(record, "image_filename")
