"""What an extractor is, and how runs and prepared data name the one behind their features.

An identity is `scene`, `file:NAME`, or a name for people followed by `#` and a digest.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from smtvqa.hub import HF_PREFIX
from smtvqa.schema import Regions

if TYPE_CHECKING:
    from PIL import Image

SCENE, CLEVR, FILE_PREFIX = "scene", "clevr", "file:"
DETECTOR_FILE = "detector.safetensors"  # in a run or in prepared data, so that it travels along
SHIPPED_RUN = Path(__file__).parents[1] / "shipped" / CLEVR
DIGEST_LETTERS = 12


class Extractor(Protocol):
    identity: str
    detector_file: Path | None

    def regions(self, images: Sequence["Image.Image"]) -> list[Regions]: ...


def input_kind(identity: str) -> str:
    return (
        SCENE if identity == SCENE else "features" if identity.startswith(FILE_PREFIX) else "pixels"
    )


def essence(identity: str) -> str:
    """What two identities must share. A moved model keeps its digest; a feature file has none."""
    return FILE_PREFIX if identity.startswith(FILE_PREFIX) else identity.rpartition("#")[2]


def is_generic(identity: str) -> bool:
    """Whether the features are a network's activations, where others are named attributes."""
    return identity.startswith((HF_PREFIX, FILE_PREFIX))
