"""Parquet, read a few rows at a time because they may hold pictures."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from smtvqa.errors import InputError
from smtvqa.files import first_bytes

_ROWS_PER_BATCH = 256


def is_parquet(path: Path) -> bool:
    return first_bytes(path, 4) == b"PAR1"


def header(path: Path, named: Mapping[str, str]) -> list[str]:
    with _opened(path) as file:
        return file.schema_arrow.names


def binary_columns(path: Path) -> list[str]:
    with _opened(path) as file:
        return [it.name for it in file.schema_arrow if "binary" in str(it.type)]


def rows(path: Path, named: Mapping[str, str], problems: list[str]) -> Iterator[tuple[str, Any]]:
    with _opened(path) as file:
        classes = _class_names(file.schema_arrow)
        columns = sorted(set(named.values()) & set(file.schema_arrow.names))
        batches = file.iter_batches(_ROWS_PER_BATCH, columns=columns)
        for number, row in enumerate((row for it in batches for row in it.to_pylist()), 1):
            for column in classes.keys() & row.keys():
                row[column] = classes[column].get(row[column])
            yield f"row {number}", row


def _class_names(schema: pa.Schema) -> dict[str, dict[int, str]]:
    """Hugging Face's ClassLabel columns hold numbers, whose names are in the file's metadata."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: dict(enumerate(it["names"]))
            for name, it in features.items()
            if isinstance(it, dict) and it.get("_type") == "ClassLabel"
        }
    except (KeyError, TypeError, ValueError):
        return {}


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: not a readable Parquet file ({error})") from error
