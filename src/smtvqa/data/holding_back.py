"""Makes a validation split where a source has none. By picture, so that none is on both sides."""

import numpy as np
from numpy.typing import NDArray

from smtvqa.data.listing import Listing
from smtvqa.data.seen import Seen
from smtvqa.schema import Ints

VALIDATION_SHARE = 0.1


def held_back(listed: Listing, before: Seen, groups: Ints | None = None) -> NDArray[np.bool_]:
    """For each question. The same for every seed, and none if there is only one picture.

    Questions with one of the `groups` stay together: by default those about copies of a picture.
    Pictures that were trained on `before` are held back only if there are no others.
    """
    groups = listed.thumbnails.grouped(listed.picture_keys) if groups is None else groups
    named = listed.questions.select(["image"]).append_column("group", [groups])
    in_order = named.group_by(["image", "group"]).aggregate([]).sort_by("image")["group"]
    pictures = np.array(list(dict.fromkeys(in_order.to_pylist())), np.int64)
    if len(pictures) < 2:
        return np.zeros(len(groups), bool)
    if len(new := pictures[~np.isin(pictures, groups[before.has_picture(listed)])]):
        pictures = new
    count = max(1, int(VALIDATION_SHARE * len(pictures)))
    return np.isin(groups, pictures[np.random.default_rng(0).permutation(len(pictures))[:count]])
