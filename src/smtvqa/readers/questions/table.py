"""The questions in a user's table."""

import hashlib
import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from smtvqa.errors import InputError
from smtvqa.files import cache_folder, write_file
from smtvqa.readers.questions.file import Notes, QuestionFile
from smtvqa.readers.records import converted
from smtvqa.readers.tables import read_rows
from smtvqa.schema import (
    MAX_ANSWER_CHARACTERS,
    USUAL_SPLITS,
    Example,
    answer_key,
    answer_text,
    clean_question,
    valid_text,
    whole_number,
)

_PRINTED_LIST = re.compile(r"""\[(['"]).*\1\]""")  # as pandas writes a list into a CSV
_URL = re.compile(r"(https?|s3|gs|ftp)://|data:", re.IGNORECASE)


def read(file: QuestionFile, notes: Notes) -> Iterator[Example]:
    return converted(rows_of(file, notes), file.path, partial(_example, file), notes.problems)


def rows_of(file: QuestionFile, notes: Notes) -> Iterator[tuple[str, Any]]:
    rows = read_rows(file.path, file.columns, notes.problems)
    return rows if file.part is None else (it for it in rows if _split_of(it[1]) == file.part)


def split_places(file: QuestionFile) -> dict[str, str]:
    """Each value of the table's split column, with the first row that has it."""
    places: dict[str, str] = {}
    for place, row in read_rows(file.path, file.columns, []) if "split" in file.columns else ():
        places.setdefault(_split_of(row), place)
    return places


def embedded_pictures() -> Path:
    """Where the pictures go that a Parquet file holds in its rows."""
    return cache_folder() / "pictures"


def image_of(row: dict[str, Any], path: Path) -> str:
    image = row["image"]
    if isinstance(image, dict):  # Hugging Face's Image feature
        image = image.get("bytes") or image.get("path")
    if isinstance(image, bytes):
        stored = embedded_pictures() / hashlib.sha256(image).hexdigest()[:24]
        if not stored.is_file():
            stored.parent.mkdir(parents=True, exist_ok=True)
            write_file(stored, image)
        return str(stored.absolute())
    if not (name := whole_number(_text(image, "image"))):
        raise InputError("the image is blank")
    if _URL.match(name):
        raise InputError(f"the image {name[:80]!r} is a URL. Download it, and name the file")
    relative = PurePosixPath(name.replace("\\", "/"))
    if path.stem == "metadata" and (relative.is_absolute() or ".." in relative.parts):
        raise InputError(f"the image {name!r} leaves the folder, which an imagefolder forbids")
    return str(relative)


def _example(file: QuestionFile, row: dict[str, Any], place: str) -> Example:
    if not (question := _text(row["question"], "question")):
        raise InputError("the question is blank")
    return Example(
        id=whole_number(_text(row.get("id"), "id")),
        set_name=_text(row.get("set"), "set") or file.set_name,
        image=image_of(row, file.path),
        question=clean_question(question),
        answer=_answer(row.get("answer")),
        place=place,
        facts={"type": _text(row.get("type"), "type") or None},
    )


def _answer(cell: Any) -> str | None:
    if isinstance(cell, str) and _PRINTED_LIST.fullmatch(cell):
        cell = re.split(r"""['"],? ['"]""", cell[2:-2])
    if isinstance(cell, dict) and all(type(it) in (int, float) for it in cell.values()):
        cell = max(cell, key=cell.__getitem__, default=None)  # LXMERT's label: answer to score
    if isinstance(cell, list) and len({repr(it) for it in cell}) < 2:
        cell = cell[0] if cell else None
    text = " ".join(_text(cell, "answer").split())
    if len(text) > MAX_ANSWER_CHARACTERS:
        raise InputError(
            f"the answer has {len(text):,} characters; the limit is {MAX_ANSWER_CHARACTERS:,}"
        )
    return (key if (key := answer_key(text)) in ("yes", "no") else text) or None


def _split_of(row: Any) -> str:
    cell = row.get("split") if isinstance(row, dict) else None
    name = "" if cell is None else str(cell).strip().lower()
    return USUAL_SPLITS.get(name, name)


def _text(cell: Any, role: str) -> str:
    if isinstance(cell, float):  # pandas writes a blank as NaN
        cell = None if math.isnan(cell) else int(cell) if cell.is_integer() else cell
    if isinstance(cell, list | dict | bytes):
        raise InputError(f"the {role} is not one text. Name another with --column {role}=NAME")
    return "" if cell is None else valid_text(answer_text(cell)).replace("\0", "").strip()
