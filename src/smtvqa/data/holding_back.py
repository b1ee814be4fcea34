"""Makes a validation split where a source has none. By picture, so that none is on both sides."""

from collections.abc import Hashable, Sequence
from typing import TypeVar

import numpy as np

from smtvqa.data.split import Split

VALIDATION_SHARE = 0.1
T = TypeVar("T", bound=Hashable)


def held_back(pictures: Sequence[T]) -> list[T]:
    """The same for every seed. `pictures` are distinct, in the order of their names."""
    count = max(1, int(VALIDATION_SHARE * len(pictures))) if len(pictures) > 1 else 0
    return [pictures[n] for n in np.random.default_rng(0).permutation(len(pictures))[:count]]


def parted(split: Split) -> tuple[Split, Split]:
    """What is trained on, and what is held back. A lone picture has to be both."""
    is_held = np.isin(split.image_rows, held_back(split.pictures.tolist()))
    return (split.take(~is_held), split.take(is_held)) if is_held.any() else (split, split)
