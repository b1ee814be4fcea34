"""Files of answers, in each benchmark's submission format."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from smtvqa.core.errors import InputError
from smtvqa.core.files import as_written, csv_text, first_bytes, open_text
from smtvqa.core.schema import answer_text, valid_text
from smtvqa.datasets.base import converted
from smtvqa.datasets.benchmarks import BENCHMARKS
from smtvqa.datasets.json_stream import json_stream

_SUBMISSIONS = {name: it.submission for name, it in BENCHMARKS.items() if it.submission}
_BY_ID_KEY = {it.id_key: it for it in _SUBMISSIONS.values() if it.id_key}
FORMATS = ("jsonl", "csv", *_SUBMISSIONS)
DECLINED = "unknown"  # where a format needs an answer to every question
_CSV_COLUMNS = ("id", "set", "image", "question", "answer", "confidence", "reason")


class Prediction(NamedTuple):
    place: str
    id: str | None  # None where only the order says which question it answers
    answer: str | None
    set_name: str | None = None
    question: str | None = None


def require_exportable(ids: Sequence[str], format: str, label: str) -> None:
    if not (submission := _SUBMISSIONS.get(format)):
        return
    if submission.id_key and len(set(ids)) < len(ids):
        raise InputError(f"{label}: its sets share ids, which --format {format} cannot tell apart")
    submission.require_ids(ids, label)


def exported(records: Iterable[Mapping[str, Any]], format: str) -> str:
    if format == "jsonl":
        return "".join(json.dumps(record) + "\n" for record in records)
    if format == "csv":
        return csv_text([_CSV_COLUMNS, *([it[name] for name in _CSV_COLUMNS] for it in records)])
    return _SUBMISSIONS[format].text((it["id"], it["answer"] or DECLINED) for it in records)


def holds_predictions(path: Path) -> bool:
    """What `predict` writes is also a table of questions, and must never pass for data."""
    start = first_bytes(path, 4096)
    return b'"unknown_words": [' in start or ",".join(_CSV_COLUMNS).encode() in start


def read_predictions(path: Path) -> list[Prediction]:
    with json_stream(path) as stream:
        opening = stream.peek()
    if opening not in ("[", "{"):
        with open_text(path) as file:
            lines = [line.strip() for line in file]
        if lines and {"id", "answer"} <= set(lines[0].lower().replace('"', "").split(",")):
            return _from_csv(path)
        while lines and not lines[-1]:
            lines.pop()
        return [Prediction(f"line {n}", None, line or None) for n, line in enumerate(lines, 1)]
    return list(converted(_records(path), path, _prediction))


def _from_csv(path: Path) -> list[Prediction]:
    with open_text(path) as file:
        try:
            header, *rows = csv.reader(file, strict=True)
        except csv.Error as error:
            raise InputError(f"{path}: not valid CSV ({error})") from error
    records = (
        (
            f"row {n}",
            {name.lower(): as_written(it) or None for name, it in zip(header, row, strict=False)},
        )
        for n, row in enumerate(rows, 2)
        if any(row)
    )
    return list(converted(records, path, _prediction))


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    with json_stream(path) as stream:
        if stream.peek() == "[":
            yield from ((f"entry {n}", it) for n, it in enumerate(stream.items(), 1))
            stream.require_end()
        while stream.peek():
            yield f"line {stream.line}", stream.value()


def _prediction(record: dict[str, Any], place: str) -> Prediction:
    for key, submission in _BY_ID_KEY.items():
        if key in record:
            id, answer = submission.submitted(record)
            return Prediction(place, id, _answer(answer))
    if "id" not in record:
        raise InputError(f"it has no 'id', {' or '.join(map(repr, _BY_ID_KEY))}")
    set_name, question = (
        None if record.get(it) is None else str(record[it]) for it in ("set", "question")
    )
    return Prediction(place, str(record["id"]), _answer(record["answer"]), set_name, question)


def _answer(answer: Any) -> str | None:
    if not isinstance(answer, str | int | None):
        raise InputError(f"the answer {answer!r} is not text, a whole number or a boolean")
    return None if answer is None else valid_text(answer_text(answer))
