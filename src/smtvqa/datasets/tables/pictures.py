"""Pictures that a table holds in its cells. They are unpacked into the cache."""

import base64
import hashlib
import re
from pathlib import Path
from typing import Any

from smtvqa.core.errors import InputError
from smtvqa.core.files import cache_entry, cache_folder, short_hash, write_file
from smtvqa.core.progress import say
from smtvqa.core.schema import PICTURE_SUFFIX
from smtvqa.datasets.tables.columns import candidates, items_of, text_of, unprinted
from smtvqa.datasets.tables.formats import binary_columns, is_parquet, parquet_header, parquet_rows

# How JPEG, PNG, GIF, WebP, BMP, TIFF, and AVIF or HEIC start in base64.
_BASE64 = re.compile(
    r"data:[^,]*;base64,"
    r"|(?=(?:[/_]9j[/_]|iVBORw0KGg|R0lGOD|UklGR|Qk.{7}AAA|SUkq|TU0AK|AAAA.{2}Z0eX)[^.]{40})"
)


def embedded_pictures() -> Path:
    return cache_folder() / "pictures"


def pictures_in(cell: Any) -> list[Any]:
    """Each as its bytes or its name."""
    items = items_of(cell := unprinted(cell))
    return list(map(_picture, [cell] if items is None else items))


def holds_picture(cell: Any) -> bool:
    try:
        return any(isinstance(it, bytes) for it in pictures_in(cell))
    except InputError:  # it is reported with its row
        return True


def stored(picture: bytes, name: str = "") -> Path:
    path = embedded_pictures() / (name or hashlib.sha256(picture).hexdigest()[:24])
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, picture)
    return path.absolute()


def is_picture_table(path: Path) -> bool:
    """A Parquet file of ids and pictures, whose questions are in another."""
    return _picture_columns(path) is not None


def unpacked(source: Path) -> Path:
    """If it is or has such files, a folder with their pictures, named by id. Or else itself."""
    paths = sorted(source.glob("[!.]*.parquet")) if source.is_dir() else [source]
    if not (tables := {it: columns for it in paths if (columns := _picture_columns(it))}):
        return source
    stamps = [(it.resolve(), it.stat().st_size, it.stat().st_mtime_ns) for it in tables]
    if not (folder := embedded_pictures() / short_hash(stamps)).is_dir():
        say(f"unpacking the pictures of {source}")
        with cache_entry(folder) as scratch:
            for path, columns in tables.items():
                _unpack(path, columns, scratch)
    return folder


def _picture(cell: Any) -> Any:
    if isinstance(cell, dict) and cell.keys() & {"bytes", "path"}:  # Hugging Face's Image feature
        cell = cell.get("bytes") or cell.get("path")
    if not (isinstance(cell, str) and (start := _BASE64.match(cell))):
        return cell
    try:  # some writers leave out the padding
        return base64.urlsafe_b64decode(cell[start.end() :] + "==")
    except ValueError as error:
        raise InputError("the picture's base64 is cut short or damaged") from error


def _picture_columns(path: Path) -> dict[str, str] | None:
    if path.suffix != ".parquet" or not path.is_file() or not is_parquet(path):
        return None
    header, images = parquet_header(path, {}), binary_columns(path)
    others = [name for name in header if name not in images]
    ids = candidates("image", others, {}) or candidates("id", others, {})
    if candidates("question", header, {}) or len(images) != 1 or not ids or len(others) > 1:
        return None
    return {"id": ids[0], "image": images[0]}


def _unpack(path: Path, columns: dict[str, str], folder: Path) -> None:
    for place, row in parquet_rows(path, columns, []):
        name = Path(text_of(row[columns["id"]], "id")).name
        target = folder / (name if PICTURE_SUFFIX.search(name) else f"{name}.jpg")
        for picture in pictures_in(row[columns["image"]]):
            if isinstance(picture, bytes):
                if target.exists() and target.read_bytes() != picture:
                    raise InputError(f"{path}, {place}: another picture also has the id {name}")
                target.write_bytes(picture)
