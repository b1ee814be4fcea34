"""GQA's question files, which are one object keyed by question id, or lmms-lab's Parquet."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from smtvqa.errors import InputError
from smtvqa.readers.json_stream import keyed_records
from smtvqa.readers.questions.file import Notes, QuestionFile
from smtvqa.readers.records import converted, text_field
from smtvqa.readers.tables import parquet
from smtvqa.readers.tables.cells import unprinted
from smtvqa.schema import Example, clean_question, valid_text

IMAGE_SUFFIX = ".jpg"
_PLACE = "question "
_COLUMNS = "id imageId question answer isBalanced types groups semantic entailed"
_STEPS_THAT_ONLY_READ_OUT = ("exist", "query: name", "choose name")


def is_gqas_table(path: Path, header: Sequence[str]) -> bool:
    is_marked = "isBalanced" in header or path.absolute().parent.name.endswith("_instructions")
    return is_marked and {"id", "imageId", "question"} <= set(header) and "image" not in header


def read(file: QuestionFile, notes: Notes) -> Iterator[Example]:
    keyed = _keyed_rows(file.path) if parquet.is_parquet(file.path) else keyed_records(file.path)
    records = ((_PLACE + id, record) for id, record in keyed)
    return converted(records, file.path, partial(_example, set_name=file.set_name), notes.problems)


def _keyed_rows(path: Path) -> Iterator[tuple[str, Any]]:
    for _, row in parquet.rows(path, {name: name for name in _COLUMNS.split()}, []):
        yield str(row["id"]), row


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
            "entailed": [valid_text(str(id)) for id in unprinted(record.get("entailed")) or ()],
        }
    except (AttributeError, TypeError) as error:
        raise InputError("'types', 'groups', 'semantic' or 'entailed' is not as in GQA") from error
