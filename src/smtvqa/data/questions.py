"""A split's questions as a table. Their parses are cached by the files' content and the parser."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from smtvqa.files import cache_folder, file_digest, short_hash, write_file
from smtvqa.progress import Progress, say
from smtvqa.readers.clevr_questions import read_questions
from smtvqa.schema import Example
from smtvqa.text.parser import parse_in_blocks
from smtvqa.text.parser_model import parser_identity

PARSE_COLUMNS = pa.schema(
    {"words": pa.list_(pa.string()), "tags": pa.list_(pa.string()), "heads": pa.list_(pa.int16())}
)
_CACHE_FORMAT = 1


class QuestionFiles:
    """Parsing takes minutes, so it waits until the images are known to be there."""

    def __init__(self, paths: Mapping[str, Path]) -> None:
        self.digests = [(set_name, file_digest(path)) for set_name, path in paths.items()]
        first, *others = paths.values()
        self.label = first.parent.resolve().name if others else first.name
        key = short_hash(self.digests, _CACHE_FORMAT, parser_identity())
        self._cached = cache_folder() / "questions" / f"{key}.parquet"
        self._table = self._from_cache() or _read(paths)
        self.images: list[str] = self._table["image"].to_pylist()
        # Each file, with its `info.version` and the images of its questions.
        self.files, start = [], 0
        about = json.loads(self._table.schema.metadata[b"files"])
        for path, (version, count) in zip(paths.values(), about, strict=True):
            self.files.append((path, version, self.images[start : start + count]))
            start += count

    def parsed(self) -> pa.Table:
        if "words" not in self._table.column_names:
            say(f"preparing {self.label}")
            self._table = with_parses(self._table)
            pq.write_table(self._table, content := pa.BufferOutputStream(), compression="zstd")
            self._cached.parent.mkdir(parents=True, exist_ok=True)
            write_file(self._cached, content.getvalue().to_pybytes())
        return self._table.replace_schema_metadata()

    def _from_cache(self) -> pa.Table | None:
        with suppress(OSError, ValueError):
            return pq.read_table(self._cached)
        return None


def question_table(examples: Sequence[Example]) -> pa.Table:
    texts = {
        "id": [example.id for example in examples],
        "set": [example.set_name for example in examples],
        "image": [example.image for example in examples],
        "question": [example.question for example in examples],
        "answer": [example.answer for example in examples],
        "last_function": [e.program[-1].function if e.program else None for e in examples],
        "template": [example.template for example in examples],
    }
    return pa.table({name: pa.array(values, pa.string()) for name, values in texts.items()})


def with_parses(table: pa.Table) -> pa.Table:
    questions = table["question"].to_pylist()
    distinct = sorted(set(questions), key=lambda text: (len(text), text))
    blocks = []
    with Progress("parsing", len(distinct)) as progress:
        for parses in parse_in_blocks(distinct):
            blocks.append(pa.table(list(zip(*parses, strict=True)), schema=PARSE_COLUMNS))
            progress.advance(len(parses))
    place = {text: row for row, text in enumerate(distinct)}
    parses = pa.concat_tables(blocks).take([place[text] for text in questions])
    for name in PARSE_COLUMNS.names:
        table = table.append_column(name, parses[name])
    return table


def _read(paths: Mapping[str, Path]) -> pa.Table:
    files = [read_questions(path, set_name) for set_name, path in paths.items()]
    about = json.dumps([(file.version, len(file.examples)) for file in files])
    table = question_table([example for file in files for example in file.examples])
    return table.replace_schema_metadata({"files": about})
