"""The questions in a user's table."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

from smtvqa.errors import InputError
from smtvqa.readers.questions.conversations import exchanges
from smtvqa.readers.questions.file import Notes, QuestionFile
from smtvqa.readers.records import converted
from smtvqa.readers.tables import read_rows
from smtvqa.readers.tables.cells import items_of, text_of, unprinted
from smtvqa.readers.tables.pictures import holds_picture, pictures_in, stored
from smtvqa.schema import (
    MAX_ANSWER_CHARACTERS,
    NO_PICTURE,
    PICTURE_SUFFIX,
    SEVERAL_PICTURES,
    USUAL_SPLITS,
    VQA_ANSWERS,
    Example,
    clean_question,
)
from smtvqa.spellings import answer_key, whole_number

_URL = re.compile(r"(https?|s3|gs|ftp)://|data:", re.IGNORECASE)
_ANSWER_KEYS = ("answer", "text", "label", "value")  # of a record in a list of answers


def read(file: QuestionFile, notes: Notes) -> Iterator[Example]:
    convert = partial(_examples, file, cache(partial(_pictures_by_index, file)))
    for examples in converted(rows_of(file, notes), file.path, convert, notes.problems):
        yield from examples


def rows_of(file: QuestionFile, notes: Notes) -> Iterator[tuple[str, Any]]:
    columns = {**file.columns, "index": "index"}
    if file.columns.get("answer") == "multiple_choice_answer":  # VQA's own columns
        columns |= {"references": "answers", "answer_type": "answer_type"}
    rows = read_rows(file.path, columns, notes.problems)
    return rows if file.part is None else (it for it in rows if _split_of(it[1]) == file.part)


def split_places(file: QuestionFile) -> dict[str, str]:
    """Each value of the table's split column, with the first row that has it."""
    places: dict[str, str] = {}
    for place, row in read_rows(file.path, file.columns, []) if "split" in file.columns else ():
        places.setdefault(_split_of(row), place)
    return places


def image_of(row: dict[str, Any], path: Path) -> str:
    if len(pictures := pictures_in(row["image"])) != 1:
        return SEVERAL_PICTURES if pictures else NO_PICTURE
    if isinstance(pictures[0], bytes):
        return str(stored(pictures[0]))
    return _name(text_of(pictures[0], "image"), path)


@lru_cache(1024)  # a picture's questions usually follow each other
def _name(text: str, path: Path) -> str:
    if not (name := whole_number(text)):
        raise InputError("the image is blank")
    if _URL.match(name):
        raise InputError(f"the image {name[:80]!r} is a URL. Download it, and name the file")
    relative = PurePosixPath(name.replace("\\", "/"))
    if path.stem == "metadata" and (relative.is_absolute() or ".." in relative.parts):
        raise InputError(f"the image {name!r} leaves the folder, which an imagefolder forbids")
    return str(relative)


def _examples(
    file: QuestionFile, by_index: Callable[[], dict[str, str]], row: dict[str, Any], place: str
) -> list[Example]:
    turns, answer = items_of(unprinted(row["question"])), unprinted(row.get("answer"))
    asked = [(row["question"], answer)] if turns is None else exchanges(turns, answer)
    # Sets of conversations mix in some without a picture.
    image = NO_PICTURE if turns and row["image"] is None else image_of(row, file.path)
    id = whole_number(text_of(row.get("id"), "id"))
    if row["index"] is not None and not PICTURE_SUFFIX.search(image) and by_index():
        image, id = by_index().get(image, image), id or str(row["index"])
    examples = []
    for number, (question, cell) in enumerate(asked, 1):
        if not (question := text_of(question, "question")):
            raise InputError("the question is blank")
        answer, facts = _answer(cell, row.get("references"))
        examples.append(
            Example(
                id=f"{id}-{number}" if id and len(asked) > 1 else id,
                set_name=text_of(row.get("set"), "set") or file.set_name,
                image=image,
                question=clean_question(question),
                answer=answer,
                place=f"{place}, question {number}" if len(asked) > 1 else place,
                facts=facts
                | {name: text_of(row.get(name), name) or None for name in ("type", "answer_type")},
            )
        )
    return examples


def _pictures_by_index(file: QuestionFile) -> dict[str, str]:
    """VLMEvalKit stores a picture once. Other rows have its row's index in its place."""
    found = {}
    for _, row in read_rows(file.path, {**file.columns, "index": "index"}, []):
        if isinstance(row, dict) and isinstance(row["image"], str) and holds_picture(row["image"]):
            with suppress(InputError):  # it is reported with its row
                found[str(row["index"])] = image_of(row, file.path)
    return found


def _answer(cell: Any, vqa_cell: Any) -> tuple[str | None, dict[str, Any]]:
    """The commonest of a question's answers, and all of them if there are several."""
    own, vqas = _answers(cell), _answers(vqa_cell) if vqa_cell else []
    answer = next(filter(None, own), None)
    if len(own) > 1 and answer:
        counts = Counter(answer_key(it) for it in own if it)
        answer = max(filter(None, own), key=lambda it: counts[answer_key(it)])
    if answer and (key := answer_key(answer)) in ("yes", "no"):
        answer = key
    several = vqas if len(vqas) > 1 else own if len(own) > 1 else None
    return answer, {"references": several, "is_vqa": len(vqas) >= VQA_ANSWERS}


def _answers(cell: Any) -> list[str]:
    cell = unprinted(cell)
    is_mapping = isinstance(cell, dict) and "answer" not in cell
    if is_mapping and all(type(it) in (int, float) for it in cell.values()):
        cell = max(cell, key=cell.__getitem__, default=None)  # LXMERT's label: answer to score
    items = items_of(cell)
    return [] if cell is None else list(map(_one_answer, [cell] if items is None else items))


def _one_answer(item: Any) -> str:
    if isinstance(item, dict):
        item = next((item[key] for key in _ANSWER_KEYS if key in item), item)
    text = " ".join(text_of(item, "answer").split())
    if len(text) > MAX_ANSWER_CHARACTERS:
        raise InputError(
            f"the answer has {len(text):,} characters; the limit is {MAX_ANSWER_CHARACTERS:,}"
        )
    return text


def _split_of(row: Any) -> str:
    cell = row.get("split") if isinstance(row, dict) else None
    name = "" if cell is None else str(cell).strip().lower()
    return USUAL_SPLITS.get(name, name)
