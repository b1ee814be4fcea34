"""`predict`: a run's answers to all of a source's questions."""

import os
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from smtvqa.core import distributed
from smtvqa.core.errors import InputError, counted, unknown_name
from smtvqa.core.files import write_file
from smtvqa.core.progress import say
from smtvqa.data.prepared import Split
from smtvqa.data.source import Source, SourceLike, listed_rows
from smtvqa.data.spec import Features, InputSpec
from smtvqa.data.splits import split_to_evaluate
from smtvqa.datasets.base import WHOLE_FILE
from smtvqa.datasets.predictions import DECLINED, FORMATS, exported, require_exportable
from smtvqa.inference.predictor import Answers, Predictor, RunOrPredictor, predictor_of
from smtvqa.runs.compatibility import all_splits, asked_split
from smtvqa.runs.run import Run

_UNUSABLE = "Its picture or features are missing or damaged."


def predict(
    run: RunOrPredictor,
    source: SourceLike,
    *,
    out: str | PathLike[str] | None = None,
    format: str | None = None,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    features: Features | None = None,
    columns: Mapping[str, str] | None = None,
    skip_unusable: bool = False,
    split: str | None = None,
    embeddings: str | PathLike[str] | None = None,
    guess: bool = False,
) -> list[dict[str, Any]]:
    """One record a question, in the source's order. With `out`, also written to that new file.

    Without `split`, that is every row of a table, and a benchmark's usual split.
    """
    format = format or ("csv" if str(out).lower().endswith(".csv") else "jsonl")
    if format not in FORMATS:
        raise InputError(unknown_name("format", format, FORMATS))
    if str(out).endswith(("/", os.sep)):
        raise InputError(f"{out} names a folder. Name a file.")
    if out is not None and Path(out).exists():
        raise InputError(f"{out} already exists, and is never overwritten. Choose another file.")
    predictor = predictor_of(run, embeddings, guess)
    found = predictor.open(source, InputSpec.of(features, scenes, images, columns, skip_unusable))
    with distributed.main_first():
        asked, splits = _questions(predictor.run, found, split)
    require_exportable(asked["id"].to_pylist(), format, str(found.path))

    answers = {name: _by_row(predictor, data) for name, data in splits.items()}
    records = asked.to_pylist()
    for record in records:
        given = answers.get(record.pop("split"), {}).get(record.pop("row"))
        record.update(given or Answers.none(_UNUSABLE).record(0))
    if out is not None and distributed.is_main():
        if format not in ("jsonl", "csv") and (
            count := sum(it["answer"] is None for it in records)
        ):
            say(f"{counted(count, 'question')} got no answer, and {DECLINED!r} stands in")
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        write_file(Path(out), exported(records, format).encode())
    distributed.barrier()  # so that the file is there for every process
    return records


def _questions(run: Run, source: Source, name: str | None) -> tuple[pa.Table, dict[str, Split]]:
    """In the shape of `Source.all_rows`, and the splits that they are in."""
    if source.is_table and name in (None, WHOLE_FILE) and name not in source.split_names:
        splits = all_splits(run, source)
        return source.all_rows(), splits
    name = name or split_to_evaluate(source)
    data = asked_split(run, source, name, "none").data
    return listed_rows(data.with_left_out(), name), {name: data}


def _by_row(predictor: Predictor, data: Split) -> dict[int, dict[str, Any]]:
    """Of all rows but those that were left out."""
    answers = predictor.answer_split(data)
    return {row: answers.record(n) for n, row in enumerate(data.kept_rows.tolist())}
