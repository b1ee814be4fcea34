"""VQA's question files, joined by id to the ten answers in their annotation files."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from smtvqa.errors import InputError
from smtvqa.readers.json_stream import listed_records
from smtvqa.readers.questions.file import Notes, QuestionFile
from smtvqa.readers.records import converted, placed, text_field
from smtvqa.schema import Example, clean_question

SUBTYPE = re.compile(r"(train|val|test-dev|test)(\d{4})")


class _Annotation(NamedTuple):
    image_id: int
    answer: str
    facts: dict[str, Any]


def annotations_of(questions: Path) -> Path | None:
    """Beside the questions, or in a folder of annotations beside theirs."""
    name = questions.name.replace("OpenEnded_", "").replace("questions", "annotations")
    if name == questions.name:
        return None
    beside, above = questions.with_name(name), questions.absolute().parent.parent
    if beside.is_file():
        return beside
    folders = (it for it in sorted(above.glob("*")) if "annotations" in it.name.lower())
    return next((it / name for it in folders if (it / name).is_file()), None)


def read(file: QuestionFile, notes: Notes) -> Iterator[Example]:
    header: dict[str, Any] = {}
    records = placed(listed_records(file.path, "questions", header), "questions")
    # The pictures' names need `data_subtype`, which may follow the list.
    asked = list(converted(records, file.path, _question, notes.problems))
    if not (subtype := SUBTYPE.search(str(header.get("data_subtype") or file.path.name))):
        raise InputError(f"{file.path}: 'data_subtype' must be a split of COCO, such as val2014")
    prefix = f"COCO_{subtype[0].replace('-dev', '')}_"
    annotations = _annotations(file.annotations, notes) if file.annotations else {}
    for place, id, image_id, question in asked:
        answer, facts = None, None
        if id in annotations:
            about, answer, facts = annotations[id]
            if about != image_id:
                notes.problems.append(
                    f"{file.path}, {place}: question {id} is about image {image_id}, but in "
                    f"{file.annotations} about {about}"
                )
        image = f"{prefix}{image_id:012d}.jpg"
        yield Example(str(id), file.set_name, image, question, answer, place=place, facts=facts)


def _question(record: dict[str, Any], place: str) -> tuple[str, int, int, str]:
    ids = _whole(record, "question_id"), _whole(record, "image_id")
    return place, *ids, clean_question(record["question"])


def _annotations(path: Path, notes: Notes) -> dict[int, _Annotation]:
    found: dict[int, _Annotation] = {}

    def annotation(record: dict[str, Any], _: str) -> tuple[int, _Annotation]:
        if (id := _whole(record, "question_id")) in found:
            raise InputError(f"question {id} is annotated twice")
        given = record["answers"]
        if (
            not isinstance(given, list)
            or len(given) < 4
            or not all(isinstance(it, dict) for it in given)
        ):
            # With fewer than four, VQA's rule gives no answer full marks.
            raise InputError("'answers' must list four or more JSON objects, as VQA lists ten")
        facts: dict[str, Any] = {
            "references": [sys.intern(text_field(it, "answer")) for it in given]
        }
        facts |= {
            name: sys.intern(text_field(record, name)) for name in ("answer_type", "question_type")
        }
        answer = text_field(record, "multiple_choice_answer")
        return id, _Annotation(_whole(record, "image_id"), answer, facts)

    records = placed(listed_records(path, "annotations", {}), "annotations")
    found.update(converted(records, path, annotation, notes.problems))
    return found


def _whole(record: dict[str, Any], key: str) -> int:
    if type(record[key]) is not int:
        raise InputError(f"{key!r} must be a whole number")
    return record[key]
