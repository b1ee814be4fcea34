"""A user's table as a data set: its rows as questions, answers and scenes."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from smtvqa.core.errors import InputError, refuse
from smtvqa.core.files import short_hash
from smtvqa.core.schema import (
    MAX_ANSWER_CHARACTERS,
    NO_PICTURE,
    PICTURE_SUFFIX,
    SEVERAL_PICTURES,
    USUAL_SPLITS,
    Example,
    Scene,
    clean_question,
)
from smtvqa.datasets.base import Benchmark, Notes, QuestionFile, SplitFiles, converted
from smtvqa.datasets.clevr import Clevr
from smtvqa.datasets.scenes import to_scene
from smtvqa.datasets.scoring import (
    Rule,
    answer_key,
    plain_spelling,
    whole_number,
)
from smtvqa.datasets.tables import find_columns, read_rows
from smtvqa.datasets.tables.columns import OPTIONS, is_scene, items_of, text_of, unprinted
from smtvqa.datasets.tables.conversations import exchanges
from smtvqa.datasets.tables.pictures import holds_picture, pictures_in, stored
from smtvqa.datasets.tables.rules import SeveralAnswersRule, TableRule, VqaTableRule
from smtvqa.datasets.vqa import VQA_ANSWERS

_URL = re.compile(r"(https?|s3|gs|ftp)://|data:", re.IGNORECASE)
_ANSWER_KEYS = ("answer", "text", "label", "value")  # of a record in a list of answers
_AXIS = re.compile(r"[xy]_?(\d|min|max)?|width|height", re.IGNORECASE)
_LISTS_TO_LOOK_AT = 200


class Table(Benchmark):
    name = "table"
    facts: Mapping[str, pa.DataType] = {
        "type": pa.string(),
        "references": pa.list_(pa.string()),
        "is_vqa": pa.bool_(),
        "answer_type": pa.string(),
    }
    val_splits = evaluated_splits = ("val", "testdev")
    is_table = True
    where_answers_are = "If a column has them, name it with --column answer=NAME."

    def of_file(self, path: Path) -> SplitFiles:
        return SplitFiles([QuestionFile(path, self, path.stem, columns=find_columns(path, {}))])

    def scenes_within(self, folder: Path, split: str) -> Path | None:
        return Clevr().scenes_within(folder, split)

    def read(self, file: QuestionFile, notes: Notes) -> Iterator[Example]:
        by_index = cache(partial(_pictures_by_index, file))
        convert = partial(_examples, file, by_index, cache(partial(_holds_coordinates, file)))
        for examples in converted(rows_of(file, notes), file.path, convert, notes.problems):
            yield from examples

    def read_scenes(self, files: Sequence[QuestionFile]) -> Iterator[Scene] | None:
        return _scenes(files) if "scene" in files[0].columns else None

    def rule(self, questions: pa.Table) -> Rule:
        """It depends on how many answers the questions have."""
        has_lists = "references" in questions.column_names  # not if an early version prepared it
        if not has_lists or questions["references"].null_count == len(questions):
            return TableRule()
        is_vqa = pc.all(pc.or_(questions["is_vqa"], questions["answer"].is_null())).as_py()
        return VqaTableRule() if is_vqa else SeveralAnswersRule()


def rows_of(file: QuestionFile, notes: Notes) -> Iterator[tuple[str, Any]]:
    columns = {**file.columns, **{name: name for name in ("index", *OPTIONS)}}
    if (answer := file.columns.get("answer", "")) == "multiple_choice_answer":  # VQA's own columns
        columns |= {"vqa_answers": "answers", "answer_type": "answer_type"}
    elif answer.lower() == "answer":
        columns["answers"] = f"{answer}s"
    rows = read_rows(file.table, columns, notes.problems)
    return rows if file.part is None else (it for it in rows if _split_of(it[1]) == file.part)


def split_places(file: QuestionFile) -> dict[str, str]:
    """Each value of the table's split column, with the first row that has it."""
    places: dict[str, str] = {}
    for place, row in read_rows(file.table, file.columns, []) if "split" in file.columns else ():
        places.setdefault(_split_of(row), place)
    return places


def image_of(row: dict[str, Any], path: Path) -> str:
    if is_scene(row["image"]):
        return f"scene-{short_hash(row['image'])}"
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
    file: QuestionFile,
    by_index: Callable[[], dict[str, str]],
    holds_coordinates: Callable[[], bool],
    row: dict[str, Any],
    place: str,
) -> list[Example]:
    asked = _asked(row)
    # Sets of conversations mix in some without a picture.
    is_without = row["image"] is None and items_of(unprinted(row["question"]))
    image = NO_PICTURE if is_without else image_of(row, file.path)
    id = whole_number(text_of(row.get("id"), "id"))
    if row["index"] is not None and not PICTURE_SUFFIX.search(image) and by_index():
        image, id = by_index().get(image, image), id or str(row["index"])
    examples = []
    for number, (question, cell) in enumerate(asked, 1):
        if not (question := text_of(question, "question")):
            raise InputError("the question is blank")
        if _numbers_in(cell) and holds_coordinates():
            if not (isinstance(cell, str) and cell.lstrip().startswith("(")):
                raise InputError(
                    f"the answer {str(cell)[:60]} reads as a box or a point, but a list means "
                    "several right answers. If it is one answer, write it as a text in round "
                    'brackets. If it is several, put each in quotes, as in ["2", "5"]'
                )
            cell = {"answer": cell}
        answer, facts = _answer(cell, row)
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


def _asked(row: dict[str, Any]) -> list[tuple[Any, Any]]:
    """Each of the row's questions, with the cell of its answer."""
    turns, answer = items_of(unprinted(row["question"])), row.get("answer")
    if answer in OPTIONS and row.get("A") is not None and row.get("B") is not None:
        answer = row[answer] if text_of(row[answer], "answer") else answer
    return [(row["question"], answer)] if turns is None else exchanges(turns, unprinted(answer))


def _holds_coordinates(file: QuestionFile) -> bool:
    """By most of its lists of numbers. People who answer one question agree, or nearly."""

    def lists() -> Iterator[list[float]]:
        for _, row in read_rows(file.table, file.columns, []):
            with suppress(InputError):  # it is reported with its row
                asked = _asked(row) if isinstance(row, dict) else []
                yield from filter(None, (_numbers_in(cell) for _, cell in asked))

    are_apart = [
        max(Counter(it).values()) <= min(2, len(it) / 2)
        and (max(it) - min(it) > 1 or any(number % 1 for number in it))
        for it in itertools.islice(lists(), _LISTS_TO_LOOK_AT)
    ]
    return 2 * sum(are_apart) > len(are_apart)


def _numbers_in(cell: Any) -> list[float]:
    """Empty unless it is a list of several numbers."""
    items = items_of(unprinted(cell)) or []
    return items if len(items) > 1 and all(type(it) in (int, float) for it in items) else []


def _pictures_by_index(file: QuestionFile) -> dict[str, str]:
    """VLMEvalKit stores a picture once. Other rows have its row's index in its place."""
    found = {}
    for _, row in read_rows(file.table, {**file.columns, "index": "index"}, []):
        if isinstance(row, dict) and isinstance(row["image"], str) and holds_picture(row["image"]):
            with suppress(InputError):  # it is reported with its row
                found[str(row["index"])] = image_of(row, file.path)
    return found


def _answer(cell: Any, row: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """The commonest of a question's answers, and all of them if there are several."""
    own, vqas = _answers(cell), _answers(row.get("vqa_answers") or None)
    answer = next(filter(None, own), None)
    if len(own) > 1 and answer:
        counts = Counter(answer_key(it) for it in own if it)
        answer = max(filter(None, own), key=lambda it: counts[answer_key(it)])
    if answer and (plain := plain_spelling(answer)) in ("yes", "no"):
        answer = plain
    if len(own) == 1 and len(items_of(unprinted(row.get("answers"))) or ()) >= VQA_ANSWERS:
        # Options to choose from do not repeat, and an answer that is not among them corrects them.
        keys = list(map(answer_key, many := _answers(row["answers"])))
        own = many if len(set(keys)) < len(keys) and answer_key(own[0]) in keys else own
    several = vqas if len(vqas) > 1 else own if len(own) > 1 else None
    return answer, {"references": several, "is_vqa": len(vqas) >= VQA_ANSWERS}


def _answers(cell: Any) -> list[str]:
    cell = unprinted(cell)
    is_mapping = isinstance(cell, dict) and "answer" not in cell
    if is_mapping and all(type(it) in (int, float) for it in cell.values()):
        if not all(0 <= it <= 1 for it in cell.values()) or sum(map(_is_axis, cell)) > 1:
            raise InputError(
                f"the answer {str(cell)[:60]} is a record of numbers, and not answers with scores "
                "from 0 to 1. Write it as one text, such as (3, 7)"
            )
        cell = max(cell, key=cell.__getitem__, default=None)  # LXMERT's label: answer to score
    items = items_of(cell)
    return [] if cell is None else list(map(_one_answer, [cell] if items is None else items))


def _is_axis(name: object) -> bool:
    return bool(_AXIS.fullmatch(str(name)))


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


def _scenes(files: Sequence[QuestionFile]) -> Iterator[Scene]:
    scenes: dict[str, Scene] = {}

    def add(path: Path, row: dict[str, Any], _: str) -> None:
        image, record = image_of(row, path), row["scene"]
        if not isinstance(record, dict):
            raise InputError("the scene must be a JSON object")
        if scenes.setdefault(image, scene := to_scene(record, image)) != scene:
            raise InputError(f"an earlier row has another scene for {image}")

    problems: list[str] = []
    for file in files:
        rows = read_rows(file.table, file.columns, problems)
        list(converted(rows, file.path, partial(add, file.path), problems))
    refuse(problems)
    yield from scenes.values()
