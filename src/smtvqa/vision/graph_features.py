"""`--features scene` on GQA: each object's true name, attributes and relations."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from smtvqa.schema import Floats, GraphObject, Regions

_CODE_BYTES = 32
GRAPH_WIDTH = 3 * 8 * _CODE_BYTES


def graph_regions(objects: Sequence[GraphObject]) -> Regions:
    """Each word has a fixed code of signs, so any two files agree without a list of words."""
    features = [
        np.concatenate(
            [_bag([it.name]), _bag(it.attributes), _bag(" ".join(pair) for pair in it.relations)]
        )
        for it in objects
    ]
    boxes_N4 = np.reshape([it.box_4 for it in objects], (-1, 4))
    return Regions.in_boxes(np.reshape(features, (-1, GRAPH_WIDTH)), boxes_N4)


def _bag(words: Iterable[str]) -> Floats:
    codes = [_code(word) for word in sorted(set(words))]
    return sum(codes, np.zeros(8 * _CODE_BYTES)) / max(len(codes), 1) ** 0.5


@lru_cache(1 << 16)
def _code(word: str) -> Floats:
    digest = hashlib.shake_128(word.encode(errors="replace")).digest(_CODE_BYTES)
    return np.unpackbits(np.frombuffer(digest, np.uint8)).astype(np.float32) - 0.5
