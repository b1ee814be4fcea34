"""GQA's question files, which are one object keyed by question id."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from smtvqa.errors import InputError
from smtvqa.readers.json_stream import keyed_records
from smtvqa.readers.questions.file import Notes, QuestionFile
from smtvqa.readers.records import converted, text_field
from smtvqa.schema import Example, clean_question, valid_text

IMAGE_SUFFIX = ".jpg"
_PLACE = "question "
_STEPS_THAT_ONLY_READ_OUT = ("exist", "query: name", "choose name")


def read(file: QuestionFile, notes: Notes) -> Iterator[Example]:
    records = ((_PLACE + id, record) for id, record in keyed_records(file.path))
    return converted(records, file.path, partial(_example, set_name=file.set_name), notes.problems)


def _example(record: dict[str, Any], place: str, set_name: str) -> Example:
    question = clean_question(record["question"])
    answer = None if record.get("answer") in (None, "") else text_field(record, "answer")
    is_balanced = record.get("isBalanced", True)
    if not isinstance(is_balanced, bool):
        raise InputError("'isBalanced' must be true or false")
    return Example(
        id=valid_text(place.removeprefix(_PLACE)),
        set_name=set_name,
        image=text_field(record, "imageId") + IMAGE_SUFFIX,
        question=question,
        answer=answer,
        place=place,
        # Only balanced questions are scored, and they are a fourteenth of the full set.
        facts={"balanced": is_balanced, **(_details(record) if is_balanced and answer else {})},
    )


def _details(record: dict[str, Any]) -> dict[str, Any]:
    try:
        types, group = record.get("types") or {}, (record.get("groups") or {}).get("global")
        steps = [f"{it['operation']}: {it['argument']}" for it in record.get("semantic") or ()]
        reasoning = [it for it in steps if not any(end in it for end in _STEPS_THAT_ONLY_READ_OUT)]
        return {
            **{
                name: text_field(types, name)
                for name in ("structural", "semantic", "detailed")
                if name in types
            },
            "group": None if group is None else valid_text(str(group)),
            "steps": len(reasoning) if steps else None,
            "word_count": len(record["question"].split()),
            "entailed": [valid_text(str(id)) for id in record.get("entailed") or ()],
        }
    except (AttributeError, TypeError) as error:
        raise InputError("'types', 'groups', 'semantic' or 'entailed' is not as in GQA") from error
