"""Question files of CLEVR, CLOSURE, CoGenT and CLEVR-Humans, and of their generators."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Any

from smtvqa.errors import InputError
from smtvqa.readers.json_stream import listed_records
from smtvqa.readers.questions.file import Notes, QuestionFile
from smtvqa.readers.records import clevr_image, converted, placed, world_version
from smtvqa.schema import (
    CLOSURE_TESTS,
    Example,
    Program,
    Step,
    answer_text,
    clean_question,
    valid_text,
)

_TEST_OF_TEMPLATE = {template: test for test, template in CLOSURE_TESTS.items()}


def read(file: QuestionFile, notes: Notes) -> Iterator[Example]:
    header: dict[str, Any] = {}
    records = placed(listed_records(file.path, "questions", header, _share_steps), "questions")
    convert = partial(_example, set_name=file.set_name)
    yield from converted(records, file.path, convert, notes.problems)
    notes.version = world_version(header)


def _share_steps(record: dict[str, Any]) -> Any:
    """Programs are most of a file. As shared tuples they take a tenth of the memory."""
    function = record.get("function") or record.get("type")
    if "inputs" not in record or "question" in record or not isinstance(function, str):
        return record
    try:
        values = record.get("value_inputs") or record.get("side_inputs") or ()
        return _step(function, tuple(record["inputs"]), tuple(values))
    except TypeError:
        return record  # reported with its question


_step = cache(Step)


def _example(record: dict[str, Any], place: str, set_name: str) -> Example:
    template = record.get("template_filename")
    template = PurePosixPath(valid_text(template)).stem if isinstance(template, str) else None
    return Example(
        id=_name(record, "question_index", ""),
        set_name=_name(record, "set", set_name),
        image=clevr_image(record),
        question=clean_question(record["question"]),
        answer=_answer(record.get("answer")),
        program=_program(record.get("program")),
        template=_TEST_OF_TEMPLATE.get(template or "", template),
        place=place,
    )


def _name(record: dict[str, Any], key: str, default: str) -> str:
    if (value := record.get(key)) in (None, ""):
        return default
    if not isinstance(value, str | int | float):
        raise InputError(f"{key!r} must be text or a number")
    return valid_text(str(value))


def _answer(answer: Any) -> str | None:
    """In CLEVR's spelling, which is lower case. A blank is no answer."""
    if answer is None:
        return None
    if isinstance(answer, float) and answer.is_integer():
        answer = int(answer)
    if not isinstance(answer, str | int):
        raise InputError(f"the answer {answer!r} is not a word, a whole number or a boolean")
    text = " ".join(valid_text(answer_text(answer)).lower().split())
    return {"true": "yes", "false": "no"}.get(text, text) or None


def _program(steps: Any) -> Program | None:
    if not steps:
        return None
    if not isinstance(steps, list) or not all(isinstance(step, Step) for step in steps):
        raise InputError("'program' must be a list of steps, each with 'function' and 'inputs'")
    return tuple(steps)
