"""One prepared split: parsed questions in Parquet, and regions in float16 memory maps."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from smtvqa.core.errors import SKIP_ADVICE, InputError, first_few
from smtvqa.core.files import read_json, write_json
from smtvqa.core.progress import say
from smtvqa.core.schema import (
    ABSENT,
    ATTRIBUTES,
    CONTAINER,
    Attributes,
    Example,
    Ints,
    Parses,
    Regions,
)
from smtvqa.data.copies import Listing, Thumbnails
from smtvqa.data.questions import PARSE_COLUMNS, beside, parse_columns, question_table
from smtvqa.data.store import RegionStore
from smtvqa.datasets.base import Benchmark
from smtvqa.datasets.benchmarks import BENCHMARKS, PLAIN
from smtvqa.datasets.scoring import Rule
from smtvqa.text.parser import SPLITTER, parser_identity
from smtvqa.vision.extractor import SCENE, SCENE_WIDTH, attributes_with, columns_of, in_columns_of

PREPARED_FORMAT = 1
PICTURE_KEY = "picture_key"
_LEFT_OUT, _THUMBNAILS = "left_out.parquet", "thumbnails.npz"
_MANY_VALUES = 50
_CLEVR_WORDS = " ".join(["name number object thing", *itertools.chain(*columns_of(ATTRIBUTES))])


@dataclass(frozen=True)
class Provenance:
    source: str  # for messages
    fingerprint: str  # of the source's content
    parser: str
    extractor: str
    kind: str = PLAIN.name  # the benchmark of its files


@dataclass(frozen=True)
class Split:
    """Each question's `image_row` is its picture in `regions`, which may hold many more."""

    provenance: Provenance
    questions: pa.Table
    regions: RegionStore
    left_out: pa.Table | None = None  # the unusable questions, each with its `row` among all
    find_thumbnails: Callable[[], Thumbnails] = Thumbnails
    detected_attributes: Attributes | None = None  # of the detector that gave the features

    @classmethod
    def build(
        cls,
        examples: Sequence[Example],
        regions: Mapping[str, Regions],
        *,
        source: str,
        fingerprint: str,
        extractor: str,
        reads_parses: bool = True,
    ) -> Self:
        table, store = question_table(examples), RegionStore.of([*regions.values()])
        rows = {image: row for row, image in enumerate(regions)}
        keys = {image: store.key(row, "") for image, row in rows.items()}
        table = table.append_column(PICTURE_KEY, [[keys[it.image] for it in examples]])
        return cls.joined(
            Provenance(source, fingerprint, parser_identity(reads_parses), extractor),
            beside(table, parse_columns(table, reads_parses)),
            store,
            rows,
        )

    @classmethod
    def joined(
        cls,
        provenance: Provenance,
        parsed: pa.Table,
        regions: RegionStore,
        rows: Mapping[str, int],
        left_out: pa.Table | None = None,
    ) -> Self:
        places = pc.index_in(parsed["image"], pa.array(list(rows), pa.string()))
        image_rows = pa.array(list(rows.values()), pa.int32()).take(places)
        return cls(provenance, parsed.append_column("image_row", image_rows), regions, left_out)

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        new_rows = np.zeros(len(self.regions.starts), np.int32)
        new_rows[self.pictures] = np.arange(len(self.pictures))
        questions = self.questions.drop_columns("image_row")
        questions = questions.append_column("image_row", pa.array(new_rows[self.image_rows]))
        pq.write_table(questions, folder / "questions.parquet", compression="zstd")
        if self.left_out is not None:
            pq.write_table(self.left_out, folder / _LEFT_OUT, compression="zstd")
        self.regions.save(folder, self.pictures)
        if len(self.listing.thumbnails.keys):
            np.savez(folder / _THUMBNAILS, **vars(self.listing.thumbnails))
        about = {"format": PREPARED_FORMAT, **asdict(self.provenance)}
        write_json(folder / "split.json", about | {"attributes": self.regions.attributes})

    @classmethod
    def load(cls, folder: Path) -> Self:
        about = read_json(folder / "split.json")
        try:
            if (found := about.pop("format")) != PREPARED_FORMAT:
                raise InputError(
                    f"{folder} has format {found}, not {PREPARED_FORMAT}: prepare again"
                )
            questions = pq.read_table(folder / "questions.parquet")
            if not {PICTURE_KEY, "program"} <= set(questions.column_names):
                raise InputError(f"{folder} was prepared by an early version: prepare again")
            left_out = pq.read_table(folder / _LEFT_OUT) if (folder / _LEFT_OUT).exists() else None
            find = partial(_stored_thumbnails, folder / _THUMBNAILS)
            regions = RegionStore.load(folder)
            # Where none are noted, scenes of this width are CLEVR's.
            is_clevrs = about["extractor"] == SCENE and regions.width == SCENE_WIDTH
            attributes = about.pop("attributes", ATTRIBUTES if is_clevrs else None)
            if attributes and len(columns_of(attributes)) + 2 != regions.width:
                raise ValueError("its attributes do not fit its features")
            regions = replace(regions, attributes=attributes)
            return cls(Provenance(**about), questions, regions, left_out, find_thumbnails=find)
        except (AttributeError, EOFError, KeyError, OSError, TypeError, ValueError) as error:
            raise InputError(f"{folder}: the prepared data is damaged ({error})") from error

    def __len__(self) -> int:
        return self.questions.num_rows

    @property
    def benchmark(self) -> Benchmark:
        return BENCHMARKS[self.provenance.kind]

    @property
    def rule(self) -> Rule:
        return self.benchmark.rule(self.questions)

    def worded(self, reads_parses: bool) -> Self:
        """With parses, or with words alone, whichever it had before."""
        if reads_parses == (self.provenance.parser != SPLITTER):
            return self
        bare = self.questions.drop_columns(PARSE_COLUMNS.names)
        return replace(
            self,
            provenance=replace(self.provenance, parser=parser_identity(reads_parses)),
            questions=beside(bare, parse_columns(bare, reads_parses)),
        )

    def asking(self, id: str, pictures_Q: Ints, questions: Sequence[str]) -> Self:
        """Other questions, without answers. `pictures_Q` has places in `pictures`."""
        used, first_rows = np.unique(self.image_rows, return_index=True)
        rows_Q = first_rows[np.searchsorted(used, self.pictures)][pictures_Q]
        table = self.questions.select(["image", "image_row", PICTURE_KEY]).take(rows_Q)
        table = table.append_column("question", pa.array(questions, pa.string()))
        table = table.append_column("id", pa.repeat(id, len(table)))
        parses = parse_columns(table, self.provenance.parser != SPLITTER)
        return replace(self, questions=beside(table, parses), left_out=None)

    def followed_by(self, other: Self) -> Self:
        """`other` is from `asking`. Its rows are blank in the columns that it lacks."""
        both = pa.concat_tables([self.questions, other.questions], promote_options="default")
        return replace(self, questions=both, left_out=None)

    def column(self, name: str) -> list[Any]:
        return self.questions[name].to_pylist()

    def take(self, rows: Ints | NDArray[np.bool_] | slice) -> Self:
        places = np.arange(len(self))[rows]
        return replace(self, questions=self.questions.take(places), left_out=None)

    @property
    def skipped(self) -> int:
        return 0 if self.left_out is None else len(self.left_out)

    @property
    def kept_rows(self) -> Ints:
        """Each question's row in `with_left_out`."""
        lost = [] if self.left_out is None else self.left_out["row"].to_numpy()
        return np.delete(np.arange(len(self) + self.skipped), lost)

    def with_left_out(self) -> pa.Table:
        """All of the source's questions, in its order."""
        if self.left_out is None:
            return self.questions
        kept = self.questions.select(self.left_out.drop_columns("row").column_names)
        both = pa.concat_tables(
            [kept.append_column("row", pa.array(self.kept_rows)), self.left_out]
        )
        return both.sort_by("row").drop_columns("row")

    def answered(self, skip: bool = False) -> Self:
        """The split, once every question in it has an answer."""
        is_blank = self.questions["answer"].is_null().to_numpy()
        if skip and is_blank.any() and not is_blank.all():
            everything = self.with_left_out()
            lost = np.delete(np.arange(len(everything)), self.kept_rows[~is_blank])
            left_out = everything.take(lost).append_column("row", pa.array(lost))
            return replace(self.take(~is_blank), left_out=left_out)
        if self.questions["answer"].null_count:
            pairs = zip(self.column("id"), self.column("answer"), strict=True)
            blank = [question for question, answer in pairs if answer is None]
            raise InputError(
                f"{self.provenance.source}: no answer for question {first_few(blank)}. "
                f"{SKIP_ADVICE}"
            )
        return self

    @cached_property
    def used_attributes(self) -> Attributes | None:
        """Of true scenes: those of the objects that its questions are about."""
        if (own := self.regions.attributes) is None:
            return None
        is_used_F = self.regions.features[self.regions.places(self.pictures)].max(axis=0, initial=0)
        return attributes_with(itertools.compress(columns_of(own), is_used_F))

    @cached_property
    def learned_attributes(self) -> Attributes | None:
        """The used ones, less bookkeeping such as a `name`, which would be learned by heart.

        That is what no question or answer mentions, if it names single objects or if the scenes
        are CLEVR's without it.
        """
        if (used := self.used_attributes) is None or used is ATTRIBUTES:
            return used
        clevrs = [it for it in columns_of(used) if it[0] in ATTRIBUTES]
        is_clevrs = clevrs and attributes_with(clevrs) is ATTRIBUTES
        most = max(_MANY_VALUES, len(self.regions.places(self.pictures)) // 2)
        answers = {it.lower() for it in pc.unique(self.questions["answer"]).drop_null().to_pylist()}
        said = _stems(*self.parses.word_list, *answers) - _stems(_CLEVR_WORDS)

        def is_learned(name: str) -> bool:
            is_doubtful = name not in ATTRIBUTES if is_clevrs else len(used[name]) > most
            if name == CONTAINER or not is_doubtful:
                return True
            values = {it.lower() for it in used[name] if not it.isdecimal()}
            codes = {it for it in values if re.search(r"\d", it)}  # cup_7 is not the word "cup"
            mentions = codes & answers or said & _stems(name, *values - codes)
            return len(used[name]) > 1 and bool(mentions)

        return attributes_with(columns_of({it: used[it] for it in filter(is_learned, used)}))

    @property
    def has_labels(self) -> bool:
        """Whether the features are named attributes, as those of true scenes and detectors are."""
        return bool(self.regions.attributes or self.detected_attributes)

    def with_attributes(self, wanted: Attributes | None) -> Self:
        """True scenes in the columns of a run. Any other regions stay as they are."""
        own = self.regions.attributes
        if own is None or wanted is None or columns_of(own) == columns_of(wanted):
            return self
        features_NF = in_columns_of(wanted, self.regions.features, own)
        return replace(self, regions=replace(self.regions, features=features_NF, attributes=wanted))

    def unknown_values(self, known: Attributes | None) -> list[Sequence[str]]:
        """For each question, in words, the values of those attributes that are new in its scene."""
        own = self.regions.attributes
        if own is None or known is None:
            return [()] * len(self)
        new = {
            name: [it for it in own.get(name, [ABSENT]) if it not in known[name]] for name in known
        }
        if not (columns := columns_of(new)):
            return [()] * len(self)
        words = [
            f"the {name} {it!r}" if it else f"an object without a {name}" for name, it in columns
        ]
        has_NV, starts = in_columns_of(new, self.regions.features, own), self.regions.starts
        found = {
            row: list(itertools.compress(words, has_NV[starts[row] : starts[row + 1]].sum(axis=0)))
            for row in self.pictures.tolist()
        }
        return [found[row] for row in self.image_rows.tolist()]

    def warn_of_new_attributes(self, known: Attributes | None) -> None:
        if self.regions.attributes is None or known is None:
            return
        source, unknown = self.provenance.source, self.unknown_values(known)
        if values := first_few(sorted(set().union(*unknown))):
            say(
                f"warning: {source}: {sum(map(bool, unknown)):,} of {len(self):,} questions are "
                f"about scenes with what training never had: {values}. Such an attribute is blank"
            )
        if self.regions.attributes.keys() - known.keys() and (
            names := first_few([repr(it) for it in self.used_attributes or () if it not in known])
        ):
            say(f"warning: {source}: ignoring {names}, which no training question was about")

    @cached_property
    def image_rows(self) -> Ints:
        return self.questions["image_row"].to_numpy()

    @cached_property
    def picture_keys(self) -> Ints:
        """For each question, a hash of its picture's content."""
        return self.questions[PICTURE_KEY].to_numpy()

    @cached_property
    def listing(self) -> Listing:
        return Listing(self.questions, self.benchmark, self.picture_keys, self.find_thumbnails)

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


def _stored_thumbnails(path: Path) -> Thumbnails:
    if not path.exists():
        return Thumbnails()
    try:
        with np.load(path) as arrays:
            return Thumbnails(**arrays)
    except (BadZipFile, EOFError, OSError, TypeError, ValueError) as error:
        raise InputError(f"{path}: the prepared data is damaged ({error})") from error


def _stems(*texts: str) -> set[str]:
    """Rough, so that "stripes" is "striped"."""
    return {it[:4] for text in texts for it in re.findall(r"[^\W\d_]{3,}", text.lower())}
