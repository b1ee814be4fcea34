"""One prepared split: parsed questions in Parquet, and regions in float16 memory maps."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from smtvqa.errors import InputError, first_few
from smtvqa.files import read_json, write_json
from smtvqa.progress import Progress
from smtvqa.schema import Example, Floats, Ints, Parses, Regions
from smtvqa.text.parser import parse_in_blocks
from smtvqa.text.parser_model import parser_identity

PREPARED_FORMAT = 1
_ARRAYS = ("region_starts", "features", "boxes", "positions")
_PARSE_COLUMNS = pa.schema(
    {"words": pa.list_(pa.string()), "tags": pa.list_(pa.string()), "heads": pa.list_(pa.int16())}
)


@dataclass(frozen=True)
class Provenance:
    source: str  # for messages
    fingerprint: str  # of the source's content
    parser: str
    extractor: str


@dataclass(frozen=True)
class Split:
    """Image i has the regions from region_starts[i] to region_starts[i + 1]."""

    provenance: Provenance
    questions: pa.Table
    region_starts: Ints
    features: Floats
    boxes: Floats
    positions: Floats

    @classmethod
    def build(
        cls,
        examples: Sequence[Example],
        regions: Mapping[str, Regions],
        *,
        source: str,
        fingerprint: str,
        extractor: str,
    ) -> Self:
        row_of_image = {image: row for row, image in enumerate(regions)}
        texts = {
            "id": [example.id for example in examples],
            "set": [example.set_name for example in examples],
            "image": [example.image for example in examples],
            "question": [example.question for example in examples],
            "answer": [example.answer for example in examples],
            "last_function": [e.program[-1].function if e.program else None for e in examples],
            "template": [example.template for example in examples],
        }
        columns = {name: pa.array(values, pa.string()) for name, values in texts.items()}
        columns["image_row"] = pa.array([row_of_image[e.image] for e in examples], pa.int32())
        parses = _parse([example.question for example in examples])
        columns.update(zip(parses.column_names, parses.columns, strict=True))
        found = regions.values()
        return cls(
            Provenance(source, fingerprint, parser_identity(), extractor),
            pa.table(columns),
            np.cumsum([0, *(len(each.features_NF) for each in found)]),
            np.concatenate([each.features_NF for each in found], dtype=np.float16),
            np.concatenate([each.boxes_N4 for each in found], dtype=np.float16),
            np.concatenate([each.positions_N2 for each in found], dtype=np.float16),
        )

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        pq.write_table(self.questions, folder / "questions.parquet", compression="zstd")
        for name in _ARRAYS:
            np.save(folder / f"{name}.npy", getattr(self, name))
        about = {"format": PREPARED_FORMAT, **dataclasses.asdict(self.provenance)}
        write_json(folder / "split.json", about)

    @classmethod
    def load(cls, folder: Path) -> Self:
        about = read_json(folder / "split.json")
        try:
            if (found := about.pop("format")) != PREPARED_FORMAT:
                raise InputError(
                    f"{folder} has format {found}, not {PREPARED_FORMAT}: prepare again"
                )
            arrays = [np.load(folder / f"{name}.npy", mmap_mode="r") for name in _ARRAYS]
            questions = pq.read_table(folder / "questions.parquet")
            if any(len(array) != arrays[0][-1] for array in arrays[1:]):
                raise ValueError("its arrays differ in their number of regions")
            return cls(Provenance(**about), questions, *map(np.asarray, arrays))
        except (AttributeError, EOFError, KeyError, OSError, TypeError, ValueError) as error:
            raise InputError(f"{folder}: the prepared data is damaged ({error})") from error

    def __len__(self) -> int:
        return self.questions.num_rows

    def column(self, name: str) -> list[Any]:
        return self.questions[name].to_pylist()

    def take(self, rows: Ints | NDArray[np.bool_]) -> Self:
        places = np.arange(len(self))[rows]
        return dataclasses.replace(self, questions=self.questions.take(places))

    def answered(self) -> Self:
        """The split itself, once it is known that every question has an answer."""
        if self.questions["answer"].null_count:
            pairs = zip(self.column("id"), self.column("answer"), strict=True)
            blank = [question for question, answer in pairs if answer is None]
            raise InputError(
                f"{self.provenance.source}: no answer for question {first_few(blank)}. "
                "Questions without answers serve only for `smtvqa predict`."
            )
        return self

    @cached_property
    def image_rows(self) -> Ints:
        return self.questions["image_row"].to_numpy()

    @cached_property
    def parses(self) -> Parses:
        words, tags, heads = (self.questions[n].combine_chunks() for n in _PARSE_COLUMNS.names)
        lengths = words.value_lengths().to_numpy()
        starts = np.concatenate([[0], np.cumsum(lengths)])
        words, tags = words.flatten().dictionary_encode(), tags.flatten().dictionary_encode()
        return Parses(
            starts,
            words.indices.to_numpy(),
            tags.indices.to_numpy(),
            heads.flatten().to_numpy() + np.repeat(starts[:-1], lengths),
            words.dictionary.to_pylist(),
            tags.dictionary.to_pylist(),
        )


def _parse(questions: Sequence[str]) -> pa.Table:
    distinct = sorted(set(questions), key=lambda text: (len(text), text))
    tables = []
    with Progress("parsing", len(distinct)) as progress:
        for parses in parse_in_blocks(distinct):
            tables.append(pa.table(list(zip(*parses, strict=True)), schema=_PARSE_COLUMNS))
            progress.advance(len(parses))
    place = {text: row for row, text in enumerate(distinct)}
    return pa.concat_tables(tables).take([place[text] for text in questions])
