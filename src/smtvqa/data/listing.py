"""A split's questions and what their pictures are, which is known before any region is made."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from smtvqa.data.copies import Thumbnails
from smtvqa.schema import Ints


@dataclass(frozen=True)
class Listing:
    questions: pa.Table
    kind: str
    picture_keys: Ints  # for each question
    find_thumbnails: Callable[[], Thumbnails]  # which may have to read every picture

    @cached_property
    def thumbnails(self) -> Thumbnails:
        return self.find_thumbnails().among(self.picture_keys)

    @cached_property
    def identities(self) -> dict[str, int]:
        """Each image's key, in the order of their names."""
        keyed = pa.table({"image": self.questions["image"], "key": self.picture_keys})
        distinct = keyed.group_by(["image", "key"]).aggregate([]).sort_by("image")
        return dict(zip(distinct["image"].to_pylist(), distinct["key"].to_pylist(), strict=True))
