"""Parquet, read a few rows at a time because they may hold pictures."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from smtvqa.errors import InputError

_ROWS_PER_BATCH = 256


def header(path: Path, named: Mapping[str, str]) -> list[str]:
    with _opened(path) as file:
        return file.schema_arrow.names


def rows(path: Path, named: Mapping[str, str], problems: list[str]) -> Iterator[tuple[str, Any]]:
    with _opened(path) as file:
        batches = file.iter_batches(_ROWS_PER_BATCH, columns=sorted(set(named.values())))
        for number, row in enumerate((row for it in batches for row in it.to_pylist()), 1):
            yield f"row {number}", row


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: not a readable Parquet file ({error})") from error
