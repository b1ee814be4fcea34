"""Question files of CLEVR, of CLOSURE and of the generators behind them."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from smtvqa.errors import InputError
from smtvqa.files import read_json
from smtvqa.progress import say
from smtvqa.readers.clevr_records import image_name, read_records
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


@dataclass(frozen=True)
class QuestionFile:
    examples: list[Example]
    version: str | None


def read_questions(path: Path, set_name: str) -> QuestionFile:
    """`set_name` goes to each question that names no set of its own."""
    examples, version = read_records(
        read_json(path, object_hook=_share_steps),
        "questions",
        path,
        lambda record, place: _example(record, place, set_name),
    )
    if len({(example.set_name, example.id) for example in examples}) < len(examples):
        say(f"{path}: question_index repeats, so each question's id is its place in the file")
        examples = [replace(example, id=str(place)) for place, example in enumerate(examples)]
    return QuestionFile(examples, version)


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


def _example(record: dict[str, Any], place: int, set_name: str) -> Example:
    template = record.get("template_filename")
    template = PurePosixPath(valid_text(template)).stem if isinstance(template, str) else None
    return Example(
        id=_name(record, "question_index", str(place)),
        set_name=_name(record, "set", set_name),
        image=image_name(record),
        question=clean_question(record["question"]),
        answer=_answer(record.get("answer")),
        program=_program(record.get("program")),
        template=_TEST_OF_TEMPLATE.get(template or "", template),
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
