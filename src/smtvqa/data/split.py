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

from smtvqa.data.questions import PARSE_COLUMNS, question_table, with_parses
from smtvqa.data.regions import RegionStore
from smtvqa.errors import InputError, first_few
from smtvqa.files import read_json, write_json
from smtvqa.schema import Example, Ints, Parses, Regions
from smtvqa.text.parser_model import parser_identity

PREPARED_FORMAT = 1


@dataclass(frozen=True)
class Provenance:
    source: str  # for messages
    fingerprint: str  # of the source's content
    parser: str
    extractor: str
    skipped: int = 0  # questions that were left out for want of regions


@dataclass(frozen=True)
class Split:
    """Each question's `image_row` is its picture in `regions`, which may hold many more."""

    provenance: Provenance
    questions: pa.Table
    regions: RegionStore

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
        return cls.joined(
            Provenance(source, fingerprint, parser_identity(), extractor),
            with_parses(question_table(examples)),
            RegionStore.of(regions.values()),
            {image: row for row, image in enumerate(regions)},
        )

    @classmethod
    def joined(
        cls, provenance: Provenance, parsed: pa.Table, regions: RegionStore, rows: Mapping[str, int]
    ) -> Self:
        image_rows = pa.array([rows[image] for image in parsed["image"].to_pylist()], pa.int32())
        return cls(provenance, parsed.append_column("image_row", image_rows), regions)

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        new_rows = np.zeros(len(self.regions.starts), np.int32)
        new_rows[self.pictures] = np.arange(len(self.pictures))
        questions = self.questions.drop_columns("image_row")
        questions = questions.append_column("image_row", pa.array(new_rows[self.image_rows]))
        pq.write_table(questions, folder / "questions.parquet", compression="zstd")
        self.regions.save(folder, self.pictures)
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
            questions = pq.read_table(folder / "questions.parquet")
            return cls(Provenance(**about), questions, RegionStore.load(folder))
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

    @property
    def region_counts(self) -> Ints:
        return np.diff(self.regions.starts)[self.image_rows]

    @cached_property
    def pictures(self) -> Ints:
        """The rows of `regions` in use. By name, so that their order owes nothing to a cache."""
        pairs = self.questions.group_by(["image", "image_row"]).aggregate([]).sort_by("image")
        return np.array(list(dict.fromkeys(pairs["image_row"].to_pylist())))

    @cached_property
    def parses(self) -> Parses:
        words, tags, heads = (self.questions[n].combine_chunks() for n in PARSE_COLUMNS.names)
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
