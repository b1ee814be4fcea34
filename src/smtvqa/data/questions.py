"""A split's questions as a table, cached by the files' content. So are their parses."""

import itertools
import json
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from smtvqa.core.errors import InputError
from smtvqa.core.files import cache_folder, replacing, short_hash
from smtvqa.core.progress import Progress, say
from smtvqa.core.schema import Example
from smtvqa.datasets.base import Benchmark, Notes, QuestionFile
from smtvqa.datasets.benchmarks import PLAIN
from smtvqa.datasets.tables.pictures import embedded_pictures
from smtvqa.text.parser import (
    foreign_places,
    parse_in_blocks,
    parser_identity,
    parsers_words,
    split_words,
)
from smtvqa.text.phrases import usual_tags
from smtvqa.world.programs import spelt

_TEXT, _TEXTS = pa.string(), pa.list_(pa.string())
PARSE_COLUMNS = pa.schema({"words": _TEXTS, "tags": _TEXTS, "heads": pa.list_(pa.int16())})
_CACHE_FORMAT = 5
FEWEST_TO_SAMPLE, _PARSES_A_WORD = 20_000, 500
_QUESTIONS_PER_CHUNK, _QUESTIONS_TO_TELL_LANGUAGE = 20_000, 500


class Questions:
    """Parsing takes minutes, so it waits until the images are known to be there."""

    def __init__(self, files: Sequence[QuestionFile]) -> None:
        self.files, self.benchmark = files, files[0].benchmark
        first, *others = (file.path for file in files)
        self.label = first.parent.resolve().name if others else first.name
        self.digests = [file.benchmark.content(file) for file in files]
        about = [(file.set_name, file.benchmark.name) for file in files]
        self._key = short_hash(self.digests, about, _CACHE_FORMAT, embedded_pictures().absolute())
        self.problems: list[str] = []  # with rows that are not in the table
        self.table = _cached(self._key) or self._read()
        self.versions, counts = json.loads(self.table.schema.metadata[b"files"])
        self._ends = np.cumsum(counts)
        self.images: list[str] = sorted(pc.unique(self.table["image"]).to_pylist())

    def where(self, row: int) -> str:
        file = self.files[int(np.searchsorted(self._ends, row, side="right"))]
        return f"{file.path}, {self.table['place'][row]}"

    def images_by_file(self) -> Iterable[tuple[Path, str | None, list[str]]]:
        """With each file's `info.version`."""
        spans = itertools.pairwise([0, *self._ends])
        for file, version, (start, end) in zip(self.files, self.versions, spans, strict=True):
            yield file.path, version, pc.unique(self.table["image"][start:end]).to_pylist()

    def require_english(self, known: Collection[str] = ()) -> None:
        """A run that has `known` words may be asked in them, and another parser in its language."""
        texts = self.table["question"]
        rows = np.random.default_rng(0).permutation(len(texts))[:_QUESTIONS_TO_TELL_LANGUAGE]
        rows.sort()
        foreign = rows[foreign_places(texts.take(rows).to_pylist(), known)]
        if len(foreign) and parser_identity().startswith("en_"):
            raise InputError(
                f"{self.where(foreign[0])}: {texts[foreign[0]].as_py()[:80]!r} is not English, "
                f"like {len(foreign) / len(rows):.0%} of the questions. They must be in English. "
                "Translate them; the answers may stay as they are."
            )

    def parsed(self, reads_parses: bool, only_roles: bool = False) -> pa.Table:
        is_sampled = only_roles and len(self.table) > FEWEST_TO_SAMPLE
        key = short_hash(
            self._key, parser_identity(reads_parses), *(["sampled"] if is_sampled else [])
        )
        if (parses := _cached(key) if reads_parses else _word_columns(self.table)) is None:
            say(f"preparing {self.label}")
            _store(
                key, parses := (usual_parse_columns if is_sampled else parse_columns)(self.table)
            )
        return beside(self.table.drop_columns("place"), parses)

    def _read(self) -> pa.Table:
        chunks, versions, counts = [question_table([], self.benchmark)], [], []
        with Progress(f"reading {self.label}", None) as progress:
            for file in self.files:
                examples = file.benchmark.read(file, notes := Notes(self.problems))
                counts.append(0)
                while some := list(itertools.islice(examples, _QUESTIONS_PER_CHUNK)):
                    chunks.append(question_table(some, self.benchmark))
                    counts[-1] += len(some)
                    progress.advance(len(some))
                versions.append(notes.version)
        self.table, self._ends = pa.concat_tables(chunks), np.cumsum(counts)
        if not len(self.table) and not self.problems:
            raise InputError(f"{self.files[0].path} has no questions")
        table = self._with_unique_ids().replace_schema_metadata(
            {"files": json.dumps([versions, counts])}
        )
        if not self.problems:
            _store(self._key, table)
        return table

    def _with_unique_ids(self) -> pa.Table:
        """Unless it is scored by its id, a question's place can stand in for that."""
        table, first = self.table, self.files[0]
        within_files = np.arange(len(table))
        if self.benchmark.ids_restart:  # each file is a set of its own
            within_files -= np.repeat([0, *self._ends[:-1]], np.diff([0, *self._ends]))
        places = pa.array(within_files).cast(_TEXT)
        ids = pc.if_else(pc.equal(table["id"], ""), places, table["id"])
        names = (
            pc.binary_join_element_wise(table["set"], ids, "\0")
            if self.benchmark.ids_restart
            else ids
        )
        order = pc.sort_indices(names).to_numpy()
        in_order = names.take(order)
        repeats = np.flatnonzero(pc.equal(in_order[1:], in_order[:-1]).to_numpy())
        if len(repeats) and self.benchmark.is_scored_by_id:
            self.problems += [
                f"{self.where(order[n + 1])}: the id {in_order[n]} is also at "
                + self.where(order[n])
                for n in repeats
            ]
        elif len(repeats):
            name = first.columns.get("id", "question_index")
            say(f"{first.path}: {name} repeats, so each question's id is its place in the file")
            ids = places
        return table.set_column(0, "id", ids)


def question_table(examples: Sequence[Example], benchmark: Benchmark = PLAIN) -> pa.Table:
    texts = {
        "id": [example.id for example in examples],
        "set": [example.set_name for example in examples],
        "image": [example.image for example in examples],
        "question": [example.question for example in examples],
        "answer": [example.answer for example in examples],
        "last_function": [e.program[-1].function if e.program else None for e in examples],
        "template": [example.template for example in examples],
        "place": [example.place for example in examples],
    }
    columns = {name: pa.array(values, _TEXT) for name, values in texts.items()}
    columns["program"] = pa.array(
        [spelt(it.program) if it.program else None for it in examples], pa.binary()
    )
    for name, type in benchmark.facts.items():
        columns[name] = pa.array(
            [it.facts.get(name) if it.facts else None for it in examples], type
        )
    return pa.table(columns)


def parse_columns(table: pa.Table, reads_parses: bool = True) -> pa.Table:
    if not reads_parses:
        return _word_columns(table)
    distinct = pc.unique(table["question"])
    by_length = pa.table({"length": pc.utf8_length(distinct), "text": distinct})
    distinct = by_length.sort_by([("length", "ascending"), ("text", "ascending")])["text"]
    blocks = []
    with Progress("parsing", len(distinct)) as progress:
        for parses in parse_in_blocks(distinct.to_pylist()):
            blocks.append(pa.table(list(zip(*parses, strict=True)), schema=PARSE_COLUMNS))
            progress.advance(len(parses))
    return pa.concat_tables(blocks).take(pc.index_in(table["question"], distinct.combine_chunks()))


def usual_parse_columns(table: pa.Table) -> pa.Table:
    """Each word has the tag of its usual role, which a sample shows. It is its own head.

    The sample has every question with a rare word, and many for each of the others.
    """
    columns = _word_columns(table, parsers_words)
    words = columns["words"].combine_chunks()
    coded = words.flatten().dictionary_encode()
    word_W, question_W = coded.indices.to_numpy(), pc.list_parent_indices(words).to_numpy()
    draw_W = np.random.default_rng(0).random(len(table))[question_W]
    sample = np.unique(question_W[draw_W * np.bincount(word_W)[word_W] < _PARSES_A_WORD])
    parsed = parse_columns(table.take(sample))
    usual = usual_tags(*(pc.list_flatten(parsed[it]).to_pylist() for it in ("words", "tags")))
    tags = pa.array([usual.get(it, "") for it in coded.dictionary.to_pylist()], _TEXT)
    return columns.set_column(1, "tags", pa.ListArray.from_arrays(words.offsets, tags.take(word_W)))


def _word_columns(table: pa.Table, split: Callable[[str], list[str]] = split_words) -> pa.Table:
    """Each word is its own head. What stands between spaces repeats, and is split only once."""
    spaced = pc.utf8_split_whitespace(table["question"]).combine_chunks()
    runs = spaced.flatten().dictionary_encode()
    pieces = pa.array(map(split, runs.dictionary.to_pylist()), _TEXTS).take(runs.indices)
    words, starts = pieces.flatten(), pieces.offsets.take(spaced.offsets).to_numpy()
    heads = np.arange(len(words)) - np.repeat(starts[:-1], np.diff(starts))
    columns = words, pa.repeat("", len(words)), pa.array(heads, pa.int16())
    return pa.table([pa.ListArray.from_arrays(starts, it) for it in columns], schema=PARSE_COLUMNS)


def beside(left: pa.Table, right: pa.Table) -> pa.Table:
    return pa.table([*left.columns, *right.columns], [*left.column_names, *right.column_names])


def _cached(key: str) -> pa.Table | None:
    with suppress(OSError, ValueError):
        return pq.read_table(_cache_file(key))
    return None


def _store(key: str, table: pa.Table) -> None:
    _cache_file(key).parent.mkdir(parents=True, exist_ok=True)
    with replacing(_cache_file(key)) as file:
        pq.write_table(table, file, compression="zstd")


def _cache_file(key: str) -> Path:
    return cache_folder() / "questions" / f"{key}.parquet"
