"""Plain data that passes between the layers."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from smtvqa.core.errors import InputError

Ints: TypeAlias = NDArray[np.integer[Any]]
Floats: TypeAlias = NDArray[np.floating[Any]]
Flags: TypeAlias = NDArray[np.bool_]

Attributes: TypeAlias = Mapping[str, Sequence[str]]  # the values of each, in the order of columns
ABSENT = ""  # the value of an attribute that an object does not have
# The attribute, and its value, of an object that holds those whose boxes lie within its own.
CONTAINER = "container"

ATTRIBUTES = {
    "size": ("small", "large"),
    "color": ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow"),
    "material": ("rubber", "metal"),
    "shape": ("cube", "sphere", "cylinder"),
}
RELATIONS = ("left", "right", "front", "behind")
RADIUS = {"small": 0.35, "large": 0.7}
IMAGE_WIDTH, IMAGE_HEIGHT, FOCAL_PIXELS = 480, 320, 525.0

# Each CLOSURE test, with the name of its template file in CLOSURE's repository.
CLOSURE_TESTS = {
    "and_mat_spa": "and_sim_loc",
    "or_mat": "or_sim",
    "or_mat_spa": "or_sim_loc",
    "compare_mat": "compare_sim",
    "compare_mat_spa": "compare_sim_loc",
    "embed_spa_mat": "chain_loc_sim",
    "embed_mat_spa": "chain_sim_loc",
}

_SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "eval", "evaluation"),
}
USUAL_SPLITS = {word: name for name, words in _SPLIT_NAMES.items() for word in words}

# In place of an image's name, so that such a question can be left out like any without a picture.
NO_PICTURE, SEVERAL_PICTURES = "(no picture)", "(several pictures)"
NOT_ONE_PICTURE = {
    NO_PICTURE: "it has no picture",
    SEVERAL_PICTURES: "it has several pictures, and a question can be about only one",
}

# The answers to questions that have none. A model learns them like any other.
NOTHING_FITS, SEVERAL_FIT, NOT_UNDERSTOOD = "(nothing fits)", "(several fit)", "(not understood)"

# Starts `info.version` in generated files, whose image names are also those of the real CLEVR.
GENERATED_VERSION = "smtvqa-"
WORLD_MARK = "smtvqa-world"  # the key under which a rendered PNG holds that version

MAX_QUESTION_CHARACTERS = MAX_ANSWER_CHARACTERS = 1000

MOST_REGIONS = 1000
LARGEST_FEATURE = float(np.finfo(np.float16).max)  # as regions are stored
BOX_OVERHANG = 0.1  # how far beyond its picture a given box may reach, as a share of it

PICTURE_SUFFIX = re.compile(
    r"\.(png|jpe?g|webp|avif|hei[cf]|hif|bmp|gif|tiff?|ppm)$", re.IGNORECASE
)
_TIGHT_MARK = re.compile(r"([;?!])(?=\w)")


class Step(NamedTuple):
    """One call in a program. `inputs` are the places of earlier steps."""

    function: str
    inputs: tuple[int, ...] = ()
    values: tuple[str, ...] = ()


Program: TypeAlias = tuple[Step, ...]


@dataclass(frozen=True, slots=True)
class SceneObject:
    attributes: Mapping[str, str]
    coords: Sequence[float] = ()  # x, y, z in the world
    pixel: Sequence[float] = ()  # x from the left, y from the top, depth
    rotation: float = 0.0
    box: Sequence[float] = ()  # in place of those, in a flat scene: x1, y1, x2, y2 as shares


@dataclass(frozen=True, slots=True)
class Scene:
    """Object j is left of object i when j is in `relationships["left"][i]`."""

    image: str
    objects: Sequence[SceneObject]
    directions: Mapping[str, Sequence[float]]
    relationships: Mapping[str, Sequence[Sequence[int]]]
    caveats: Sequence[str] = ()  # what its reader had to guess or pass over

    @property
    def is_flat(self) -> bool:
        return any(it.box for it in self.objects)


class GraphObject(NamedTuple):
    """An object of a scene graph."""

    name: str
    attributes: Sequence[str]
    relations: Sequence[tuple[str, str]]  # each with the name of its other object
    box_4: Floats


@dataclass(frozen=True, slots=True)
class Example:
    id: str  # empty if the file gives none
    set_name: str
    image: str
    question: str
    answer: str | None = None
    program: Program | None = None
    template: str | None = None
    place: str = ""  # in its file, for messages
    facts: Mapping[str, Any] | None = None  # what else its benchmark's scoring needs


class Parse(NamedTuple):
    """A question's words, each with its dependency tag and the place of its head."""

    words: Sequence[str]
    tags: Sequence[str]
    heads: Sequence[int]  # a root is its own head


@dataclass(frozen=True, slots=True)
class Parses:
    """The parses of Q questions, with their W words laid end to end."""

    starts: Ints  # Q + 1 places: question q has the words from starts[q] to starts[q + 1]
    words_W: Ints  # places in `word_list`
    tags_W: Ints  # places in `tag_list`
    heads_W: Ints  # places in W
    word_list: Sequence[str]
    tag_list: Sequence[str]

    @property
    def question_W(self) -> Ints:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


@dataclass(frozen=True, slots=True)
class Regions:
    """The N regions of one picture."""

    features_NF: Floats
    boxes_N4: Floats  # x1, y1, x2, y2 as shares of the picture
    positions_N2: Floats  # rightwards and away from the camera, roughly within [-1, 1]
    # Of a true scene: what its leading features indicate.
    attributes: Attributes | None = field(default=None, kw_only=True)

    @classmethod
    def in_boxes(cls, features_NF: Floats, boxes_N4: Floats) -> Self:
        """Without depth, a region stands at the middle of its box's lower edge."""
        left, _, right, bottom = np.asarray(boxes_N4).reshape(-1, 4).T
        return cls(features_NF, boxes_N4, np.stack([left + right - 1, 1 - 2 * bottom], axis=1))

    @property
    def columns(self) -> tuple[Floats, Floats, Floats]:
        return self.features_NF, self.boxes_N4, self.positions_N2


@dataclass(frozen=True, slots=True)
class LabelledImage:
    """A picture and its N objects, from which a detector learns."""

    path: Path
    boxes_N4: Floats  # around what is visible, as shares of the picture
    attributes: Sequence[Mapping[str, str]]
    centres_N2: Floats  # of the whole object, hidden parts included
    positions_N2: Floats | None = None  # on the ground, where that is known
    size: tuple[float, float] | None = None  # of the picture on which the boxes were drawn


def clean_question(text: str) -> str:
    """The form in which a question is parsed, wherever it comes from."""
    if not isinstance(text, str):
        raise InputError("'question' must be text")
    if len(text) > MAX_QUESTION_CHARACTERS:
        raise InputError(
            f"the question has {len(text):,} characters; the limit is {MAX_QUESTION_CHARACTERS:,}"
        )
    if not text.isascii():
        text = unicodedata.normalize("NFKC", valid_text(text))
    if not any(map(str.isalnum, text)):
        raise InputError("the question has no words")
    # The parser would take "cube;is" for one word.
    return " ".join(_TIGHT_MARK.sub(r"\1 ", text).split())


def valid_text(text: str) -> str:
    """Bytes of another encoding arrive as halves of characters, and JSON can spell those too."""
    if not text.isascii() and any(unicodedata.category(c) == "Cs" for c in text):
        raise InputError(f"{text[:80]!a} is not valid Unicode text. Save the file as UTF-8")
    return text


def answer_text(answer: bool | int | str) -> str:
    """CLEVR's spelling of an answer that its generator leaves as a boolean or an integer."""
    if isinstance(answer, bool):
        return "yes" if answer else "no"
    return str(answer)
