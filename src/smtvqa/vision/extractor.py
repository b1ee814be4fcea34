"""What an extractor is, how runs name one, and the true scenes that can stand in for it.

An identity is `scene`, `file:NAME`, or a name for people followed by `#` and a digest.
"""

import hashlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from smtvqa.core.hub import HF_PREFIX
from smtvqa.core.schema import (
    ATTRIBUTES,
    FOCAL_PIXELS,
    IMAGE_HEIGHT,
    IMAGE_WIDTH,
    RADIUS,
    Floats,
    GraphObject,
    Regions,
    Scene,
    SceneObject,
)

if TYPE_CHECKING:
    from PIL import Image


SCENE, CLEVR, FILE_PREFIX, OWN_PREFIX = "scene", "clevr", "file:", "own:"
DETECTOR_FILE = "detector.safetensors"  # in a run or in prepared data, so that it travels along
SHIPPED_RUN = Path(__file__).parents[1] / "shipped" / CLEVR
DIGEST_LETTERS = 12


@runtime_checkable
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
_COLUMNS = [(name, value) for name, values in ATTRIBUTES.items() for value in values]


def scene_regions(scene: Scene) -> Regions:
    """Features are 15 attribute indicators, then the position along the camera's ground axes."""
    indicators = [
        [it.attributes[name] == value for name, value in _COLUMNS] for it in scene.objects
    ]
    coords_N3 = np.reshape([it.coords for it in scene.objects], (-1, 3))
    axes_32 = np.transpose([scene.directions["right"], scene.directions["behind"]])
    positions_N2 = coords_N3 @ axes_32 / _GROUND_HALF_WIDTH
    features_NF = np.hstack([np.reshape(indicators, (-1, len(_COLUMNS))), positions_N2])
    boxes_N4 = np.reshape([_estimated_box(it) for it in scene.objects], (-1, 4)).clip(0, 1)
    return Regions(features_NF, boxes_N4, positions_N2)


def _estimated_box(thing: SceneObject) -> tuple[float, float, float, float]:
    """CLEVR's scenes have no boxes, so this is a loose one from size, shape and depth."""
    x, y, depth = thing.pixel
    radius = FOCAL_PIXELS * RADIUS[thing.attributes["size"]] / depth
    across, up = (radius * scale for scale in _OUTLINE[thing.attributes["shape"]])
    return (
        (x - across) / IMAGE_WIDTH,
        (y - up) / IMAGE_HEIGHT,
        (x + across) / IMAGE_WIDTH,
        (y + up) / IMAGE_HEIGHT,
    )


# `--features scene` on GQA: each object's true name, attributes and relations.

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
