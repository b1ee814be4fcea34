"""What an extractor is, how runs name one, and the true scenes that can stand in for it.

An identity is `scene`, `file:NAME`, or a name for people followed by `#` and a digest.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from smtvqa.core.hub import HF_PREFIX
from smtvqa.core.schema import (
    ABSENT,
    ATTRIBUTES,
    FOCAL_PIXELS,
    IMAGE_HEIGHT,
    IMAGE_WIDTH,
    RADIUS,
    Attributes,
    Floats,
    GraphObject,
    Regions,
    Scene,
    SceneObject,
)

if TYPE_CHECKING:
    from PIL import Image


SCENE, CLEVR, FILE_PREFIX, OWN_PREFIX = "scene", "clevr", "file:", "own:"
PHOTOS = "photos"
DETECTOR_FILE = "detector.safetensors"  # in a run or in prepared data, so that it travels along
SHIPPED_RUN = Path(__file__).parents[1] / "shipped" / CLEVR
DIGEST_LETTERS = 12


@runtime_checkable
class Extractor(Protocol):
    """From RGB pictures to their regions. Its `identity` keys the cache, and runs store it."""

    identity: str

    def regions(self, images: Sequence["Image.Image"]) -> list[Regions]: ...


def input_kind(identity: str) -> str:
    return (
        SCENE if identity == SCENE else "features" if identity.startswith(FILE_PREFIX) else "pixels"
    )


def digest(identity: str) -> str:
    """What two identities must share. A moved model keeps its digest; a feature file has none."""
    return FILE_PREFIX if identity.startswith(FILE_PREFIX) else identity.rpartition("#")[2]


def is_generic(identity: str) -> bool:
    """Whether the features are a network's activations, where others are named attributes."""
    return identity.startswith((HF_PREFIX, FILE_PREFIX, OWN_PREFIX))


# `--features scene`: each object's true attributes and position, in place of a detector.

_GROUND_HALF_WIDTH = 3.0
# Half the width and height of each shape's outline from CLEVR's camera, in radii.
_OUTLINE = {"sphere": (1.0, 1.0), "cylinder": (1.0, 1.35), "cube": (1.3, 1.45)}
_USUAL_RADIUS = 0.5
SCENE_WIDTH = sum(map(len, ATTRIBUTES.values())) + 2  # of CLEVR's scenes
_NOUNS = ("shape", "name", "class", "category", "label", "kind", "type")  # last in a description


def columns_of(attributes: Attributes) -> list[tuple[str, str]]:
    return [(name, value) for name, values in attributes.items() for value in values]


def attributes_with(columns: Iterable[tuple[str, str]]) -> Attributes:
    """Those names with those values. CLEVR's own get all of its columns, as its detector has."""
    values = defaultdict(set)
    for name, value in columns:
        values[name].add(value)
    names = [name for name, own in values.items() if own != {ABSENT}]
    if not names or (
        ATTRIBUTES.keys() == set(names) and all(values[it] <= set(ATTRIBUTES[it]) for it in names)
    ):
        return ATTRIBUTES
    names.sort(key=lambda it: (it in _NOUNS, it != "size", it))
    return {name: tuple(sorted(values[name])) for name in names}


def scene_regions(scene: Scene) -> Regions:
    """Features are an indicator for each attribute's values, then the position on the ground."""
    rows = [_clevr_indicators(*it.attributes.items()) for it in scene.objects]
    attributes: Attributes = ATTRIBUTES
    if not all(rows):
        described = [it.attributes for it in scene.objects]
        names = set().union(*described)
        attributes = attributes_with((n, it.get(n, ABSENT)) for it in described for n in names)
        rows = [_indicators(it, attributes) for it in described]
    indicators_NV = np.frombuffer(b"".join(rows), bool).reshape(
        -1, sum(map(len, attributes.values()))
    )
    if scene.is_flat:
        boxes_N4 = np.array([it.box for it in scene.objects])
        positions_N2 = Regions.in_boxes(boxes_N4, boxes_N4).positions_N2
    else:
        boxes_N4 = np.reshape([_estimated_box(it) for it in scene.objects], (-1, 4)).clip(0, 1)
        coords_N3 = np.reshape([it.coords for it in scene.objects], (-1, 3))
        axes_32 = np.transpose([scene.directions["right"], scene.directions["behind"]])
        positions_N2 = coords_N3 @ axes_32 / _GROUND_HALF_WIDTH
    features_NF = np.hstack([indicators_NV, positions_N2])
    return Regions(features_NF, boxes_N4, positions_N2, attributes=attributes)


def _indicators(described: Mapping[str, str], attributes: Attributes) -> bytes:
    return bytes(described.get(name, ABSENT) == it for name, it in columns_of(attributes))


@lru_cache(1024)
def _clevr_indicators(*described: tuple[str, str]) -> bytes:
    """Empty for any other object. CLEVR has 96 kinds of object, and half a million objects."""
    is_clevrs = attributes_with(described) is ATTRIBUTES
    return _indicators(dict(described), ATTRIBUTES) if is_clevrs else b""


def in_columns_of(wanted: Attributes, features_NF: Floats, own: Attributes) -> Floats:
    """A scene's features with other columns. A value that they lack sets none of them."""
    places = {column: n for n, column in enumerate(columns_of(own))}
    columns = columns_of(wanted)
    moved_NF = np.zeros((len(features_NF), len(columns) + 2), features_NF.dtype)
    shared = [n for n, it in enumerate(columns) if it in places]
    moved_NF[:, [*shared, -2, -1]] = features_NF[:, [*(places[columns[n]] for n in shared), -2, -1]]
    moved_NF[:, [n for n, (name, it) in enumerate(columns) if name not in own and it == ABSENT]] = 1
    return moved_NF


def _estimated_box(thing: SceneObject) -> tuple[float, float, float, float]:
    """CLEVR's scenes have no boxes, so this is a loose one from size, shape and depth."""
    x, y, depth = thing.pixel
    radius = FOCAL_PIXELS * RADIUS.get(thing.attributes.get("size", ""), _USUAL_RADIUS) / depth
    across, up = (radius * it for it in _OUTLINE.get(thing.attributes.get("shape", ""), (1, 1)))
    return (
        (x - across) / IMAGE_WIDTH,
        (y - up) / IMAGE_HEIGHT,
        (x + across) / IMAGE_WIDTH,
        (y + up) / IMAGE_HEIGHT,
    )


# `--features scene` on a scene graph: each object's true name, attributes and relations.

_CODE_BYTES = 32
_GRAPH_WIDTH = 3 * 8 * _CODE_BYTES


def graph_regions(objects: Sequence[GraphObject]) -> Regions:
    """Each word has a fixed code of signs, so any two files agree without a list of words."""
    features = [
        np.concatenate(
            [_bag([it.name]), _bag(it.attributes), _bag(" ".join(pair) for pair in it.relations)]
        )
        for it in objects
    ]
    boxes_N4 = np.reshape([it.box_4 for it in objects], (-1, 4))
    return Regions.in_boxes(np.reshape(features, (-1, _GRAPH_WIDTH)), boxes_N4)


def _bag(words: Iterable[str]) -> Floats:
    codes = [_code(word) for word in sorted(set(words))]
    return sum(codes, np.zeros(8 * _CODE_BYTES)) / max(len(codes), 1) ** 0.5


@lru_cache(1 << 16)
def _code(word: str) -> Floats:
    digest = hashlib.shake_128(word.encode(errors="replace")).digest(_CODE_BYTES)
    return np.unpackbits(np.frombuffer(digest, np.uint8)).astype(np.float32) - 0.5
