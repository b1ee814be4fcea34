"""What CLEVR's question and scene files have in common."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from smtvqa.errors import InputError, first_few
from smtvqa.schema import valid_text

T = TypeVar("T")


def read_records(
    content: Any, key: str, path: Path, convert: Callable[[dict[str, Any], int], T]
) -> tuple[list[T], str | None]:
    """Convert each record under `key`, and report all bad ones at once. Also `info.version`."""
    records = content.get(key) if isinstance(content, dict) else None
    if not isinstance(records, list):
        raise InputError(f"{path}: expected a JSON object with a {key!r} list, as CLEVR has")
    if not records:
        raise InputError(f"{path}: the {key!r} list is empty")

    converted, problems = [], []
    for place, record in enumerate(records):
        try:
            if not isinstance(record, dict):
                raise InputError("expected a JSON object")
            converted.append(convert(record, place))
        except KeyError as error:
            problems.append(f"{path}, {key}[{place}]: {error} is missing")
        except InputError as error:
            problems.append(f"{path}, {key}[{place}]: {error}")
    if problems:
        raise InputError(first_few(problems, "\n", shown=10))

    info = content.get("info")
    version = info.get("version") if isinstance(info, dict) else None
    return converted, None if version is None else str(version)


def image_name(record: dict[str, Any]) -> str:
    """Images are known by name, because `image_index` restarts in each split."""
    if "image_filename" not in record and "split" in record and "image_index" in record:
        return f"CLEVR_{record['split']}_{record['image_index']!s:0>6}.png"
    if not isinstance(record["image_filename"], str):
        raise InputError("'image_filename' must be text")
    return valid_text(record["image_filename"])
