"""From a split's questions and their input to a prepared split."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from smtvqa.core.errors import InputError, first_few
from smtvqa.core.files import short_hash
from smtvqa.core.progress import say
from smtvqa.core.schema import (
    NOT_ONE_PICTURE,
    Attributes,
)
from smtvqa.data.copies import Listing
from smtvqa.data.inputs import Fetched, Input
from smtvqa.data.prepared import PICTURE_KEY, Provenance, Split
from smtvqa.data.questions import Questions
from smtvqa.data.spec import InputSpec
from smtvqa.text.parser import parser_identity


class Unjoined:
    """Joins a split's questions to their regions, and names each question that cannot be used.

    The quick checks come first, then the regions, and the parses last.
    """

    def __init__(self, questions: Questions, regions: Input) -> None:
        self.questions, self._regions = questions, regions
        self.present = regions.has(questions.images)
        self._thumbnails = cache(partial(regions.thumbnails, sorted(self.present)))
        for path, version, images in questions.images_by_file():
            regions.require_world(images, path, version)

    def missing(self) -> list[str]:
        origin, noun = self._regions.origin, self._regions.noun
        lost = [image for image in self.questions.images if image not in self.present]
        if len(lost) > 1 and not self.present:
            label, origin = self.questions.files[0].path, origin.absolute()
            advice = ". --images names their folder" if noun == "picture" else ""
            return [f"{label}: {origin} has no {noun} for any question: {first_few(lost)}{advice}"]
        return self._at_first_rows(
            {it: NOT_ONE_PICTURE.get(it, f"{origin} has no {noun} for {it}") for it in lost}
        )

    def unanswered(self) -> list[str]:
        rows = np.flatnonzero(self.questions.table["answer"].is_null().to_numpy())
        return [f"{self.questions.where(row)}: the answer is blank" for row in rows.tolist()]

    @property
    def has_answers(self) -> bool:
        return self.questions.table["answer"].null_count < len(self.questions.table)

    @property
    def attributes(self) -> Attributes | None:
        """Of true scenes. It makes the regions, which only for those takes no time."""
        return self._fetched.store.attributes

    def damaged(self, most: int | None = None) -> list[str]:
        """With `most`, from a look at that many, without making their regions."""
        if most is None:
            return self._at_first_rows(self._fetched.damaged)
        return self._at_first_rows(self._regions.damaged(sorted(self.present)[:most]))

    @cached_property
    def listing(self) -> Listing:
        """Of the questions whose picture is there."""
        keys = self._keys(self.questions.table)
        table = self.questions.table.filter(keys.is_valid())
        return Listing(
            table, self.questions.benchmark, keys.drop_null().to_numpy(), self._thumbnails
        )

    def joined(self, extractor: str, only_answered: bool, inputs: InputSpec) -> Split:
        questions, fetched = self.questions, self._fetched
        is_kept = pc.is_in(questions.table["image"], pa.array(list(fetched.rows), pa.string()))
        if only_answered:
            is_kept = pc.and_(is_kept, questions.table["answer"].is_valid())
        if not pc.any(is_kept).as_py():
            raise InputError(f"{questions.label}: no question has a usable {self._regions.noun}")
        table, left_out = questions.parsed(inputs.reads_parses, inputs.only_roles), None
        if len(rows := np.flatnonzero(~is_kept.to_numpy())):
            say(f"{questions.label}: leaving out {len(rows):,} of {len(table):,} questions")
            left_out = table.take(rows).append_column("row", pa.array(rows))
            table = table.filter(is_kept)
        # Runs store the fingerprint, so it covers the content and nothing that a release changes.
        fingerprint = short_hash(questions.digests, fetched.digest)
        parser = parser_identity(inputs.reads_parses)
        made = Provenance(questions.label, fingerprint, parser, extractor, questions.benchmark.name)
        table = table.append_column(PICTURE_KEY, self._keys(table))
        split = Split.joined(made, table, fetched.store, fetched.rows, left_out)
        return replace(split, find_thumbnails=self._thumbnails)

    def _keys(self, table: pa.Table) -> pa.ChunkedArray:
        places = pc.index_in(table["image"], pa.array(list(self._identities), pa.string()))
        return pa.array(list(self._identities.values()), pa.int64()).take(places)

    @cached_property
    def _identities(self) -> Mapping[str, int]:
        return self._regions.identities(sorted(self.present))

    @cached_property
    def _fetched(self) -> Fetched:
        return self._regions.fetch(sorted(self.present))

    def _at_first_rows(self, causes: Mapping[str, str]) -> list[str]:
        """Each image's cause, at the first question about it."""
        images = self.questions.table["image"]
        numbers = pc.index_in(images, pa.array(list(causes), pa.string())).fill_null(-1).to_numpy()
        found = zip(*np.unique(numbers, return_index=True, return_counts=True), strict=True)
        return [
            f"{self.questions.where(row)}: {causes[images[row].as_py()]}"
            + (f" ({count:,} questions)" if count > 1 else "")
            for number, row, count in sorted(found, key=lambda it: it[1])
            if number >= 0
        ]
