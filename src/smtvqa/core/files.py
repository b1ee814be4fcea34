"""Reading JSON, writing CSV, and writing files and folders that appear whole or not at all."""

import csv
import hashlib
import io
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import platformdirs

from smtvqa.core.errors import InputError


def cache_folder() -> Path:
    return Path(os.environ.get("SMTVQA_CACHE") or platformdirs.user_cache_dir("smtvqa"))


@contextmanager
def naming_the_cache() -> Iterator[None]:
    """Around any work. A cache that is only read may be read-only, so nothing is tried before."""
    try:
        yield
    except OSError as error:
        cache, path = cache_folder().absolute(), Path(str(error.filename)).absolute()
        is_above = cache.is_relative_to(path) and not os.path.lexists(cache)
        if not (path.is_relative_to(cache) or is_above):
            raise
        raise InputError(
            f"cannot write to the cache {cache}: {error.strerror}. "
            "Set SMTVQA_CACHE to a folder that you can write to."
        ) from error


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def file_digest(path: Path) -> str:
    with _reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_digests(paths: Iterable[Path]) -> list[str]:
    with ThreadPoolExecutor() as threads:
        return list(threads.map(file_digest, paths))


def first_bytes(path: Path, count: int) -> bytes:
    with _reading(path), path.open("rb") as file:
        return file.read(count)


def content_key(content: bytes) -> int:
    """A hash that fits int64."""
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)


def short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """UTF-8, or what a byte-order mark says. Other bytes fail `valid_text` where they are used."""
    encoding = json.detect_encoding(first_bytes(path, 4))
    try:
        with (
            _reading(path),
            path.open(encoding=encoding, errors="surrogateescape", newline="") as it,
        ):
            yield it
    except UnicodeError as error:
        raise InputError(f"{path}: not a text file. Save it as UTF-8") from error


def read_json(path: Path) -> Any:
    try:
        with _reading(path):
            return json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{path}, {place}: not valid JSON ({error.msg})") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}, byte {error.start}: not JSON text in UTF-8") from error
    except (RecursionError, ValueError) as error:
        raise InputError(
            f"{path}: the JSON is nested too deeply, or has too long a number"
        ) from error


def write_json(path: Path, value: Any) -> None:
    write_file(path, (json.dumps(value, indent=2) + "\n").encode())


def write_file(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Replace `path` in one step, so that a failure leaves the old file as it was."""
    partial = _partial_beside(path)
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = str(path)  # a full disk names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def _partial_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def remove_partial_files(folder: Path) -> None:
    """Those that a killed writer left, which can be as large as a checkpoint."""
    for path in folder.glob(".*.partial"):
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)


def require_unused(folder: Path, advice: str = "Choose another folder.") -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is already in use, and is never overwritten. {advice}")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose content moves to `folder` if the block succeeds."""
    require_unused(folder)
    folder = folder.resolve()
    with _scratch_beside(folder) as scratch:
        yield scratch
        if folder.exists():  # it stays, for it may be someone's working directory
            require_unused(folder)
            for entry in scratch.iterdir():
                shutil.move(entry, folder)
        else:
            scratch.rename(folder)


@contextmanager
def cache_entry(folder: Path) -> Iterator[Path]:
    """Like `new_folder`, where another process may finish the same entry first."""
    with _scratch_beside(folder) as scratch:
        yield scratch
        if not folder.exists():
            scratch.rename(folder)


@contextmanager
def _scratch_beside(folder: Path) -> Iterator[Path]:
    scratch = _partial_beside(folder)
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


# A spreadsheet would take a text that starts so for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """It starts with the byte-order mark by which Excel knows UTF-8."""
    csv.writer(text := io.StringIO()).writerows(map(_as_text, row) for row in rows)
    return "\ufeff" + text.getvalue()


def as_written(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_FORMULA_STARTS) else cell


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
