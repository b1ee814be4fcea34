"""Makes a validation split where a source has none. By picture, so that none is on both sides."""

from collections.abc import Sequence

import numpy as np

from smtvqa.data.seen import Seen
from smtvqa.data.split import Split

VALIDATION_SHARE = 0.1


def held_back(pictures: Sequence[int]) -> list[int]:
    """The same for every seed. `pictures` are distinct, in the order of their names."""
    count = max(1, int(VALIDATION_SHARE * len(pictures))) if len(pictures) > 1 else 0
    return [pictures[n] for n in np.random.default_rng(0).permutation(len(pictures))[:count]]


def parted(split: Split, before: Seen) -> tuple[Split, Split]:
    """What is trained on, and what is held back. A lone picture has to be both.

    Pictures that were trained on `before` are held back only if there are no others.
    """
    is_new = ~before.has_picture(split)
    pictures = (split.take(is_new) if is_new.any() else split).pictures.tolist()
    held = held_back(pictures) or pictures * (len(split.pictures) > 1)
    is_held = np.isin(split.image_rows, held)
    return (split.take(~is_held), split.take(is_held)) if held else (split, split)
