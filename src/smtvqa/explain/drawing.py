"""The geometry of the drawings that templates make in SVG: a picture's objects, and a parse."""

import base64
import io
import itertools
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image, ImageOps

from smtvqa.core.schema import ATTRIBUTES, IMAGE_HEIGHT, IMAGE_WIDTH
from smtvqa.explain.answer import SeenObject, Word
from smtvqa.explain.wording import IN_A_SET

LONGEST_SIDE = 640  # of an embedded picture
PAINTS = {
    "gray": "#777",
    "red": "#b92b2b",
    "blue": "#2a4bd7",
    "green": "#26801c",
    "brown": "#814a19",
    "purple": "#8126c0",
    "cyan": "#29c4c4",
    "yellow": "#f0dc30",
}
_NAME_SIZE, _NAME_LETTER = 20, 0.6  # a letter's width is a share of its size
_LETTER, _TAG_LETTER, _GAP, _ARC_STEP = 8.5, 6.5, 14, 14


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    attributes: dict[str, str]


@dataclass(frozen=True)
class Stage:
    """A picture that a page embeds once and shows many times. Without one, objects are sketched."""

    id: str
    width: int
    height: int
    source: str | None
    boxes: list[Box]


def stage_of(picture: Image.Image | None, objects: Sequence[SeenObject]) -> Stage:
    width = IMAGE_WIDTH
    height = max(1, round(width * picture.height / picture.width)) if picture else IMAGE_HEIGHT
    boxes = []
    for thing in objects:
        left, top, right, bottom = thing.box
        sides = (left * width, top * height, abs(right - left) * width, abs(bottom - top) * height)
        x, y, across, down = (round(it, 1) for it in sides)
        boxes.append(Box(x, y, across, down, thing.attributes))
    # Several stages can meet in one notebook.
    unique = f"s{uuid.uuid4().hex[:12]}"
    return Stage(unique, width, height, embedded(picture) if picture else None, boxes)


class NameTag(NamedTuple):
    text: str
    x: float
    y: float  # of its baseline
    size: float


def name_tags(stage: Stage, chances: Sequence[float]) -> list[NameTag]:
    """What the model takes each selected box for. CLEVR's solids need no name.

    A tag stands above its box, or else just inside it. One that would cover another is left out.
    """
    size = round(_NAME_SIZE * max(1, stage.height / stage.width * 1.2))  # a tall one is shown small
    tags: list[NameTag] = []

    def width_of(text: str) -> float:
        return _NAME_LETTER * size * len(text)

    for box, chance in zip(stage.boxes, chances, strict=True):
        if chance < IN_A_SET or box.attributes.keys() <= ATTRIBUTES.keys():
            continue
        text = " ".join(box.attributes.values())
        x = round(max(2, min(box.x + 2, stage.width - width_of(text))))
        beside = [it for it in tags if -width_of(it.text) < it.x - x < width_of(text)]
        heights = (round(it) for it in (box.y - size / 3, box.y + size, box.y + 2 * size))
        free = [
            y for y in heights if y >= size * 0.8 and all(abs(it.y - y) >= size for it in beside)
        ]
        tags += [NameTag(text, x, y, size) for y in free[:1]]
    return tags


def embedded(picture: Image.Image, longest_side: int = LONGEST_SIDE) -> str:
    """Only the pixels: a photo's place and time stay out of a page that may be shared."""
    small, file = picture.copy(), io.BytesIO()
    small.thumbnail((longest_side, longest_side))
    small.info = {}
    small.save(file, "JPEG", quality=88, subsampling=0)
    return data_url("image/jpeg", file.getvalue())


def embedded_part(picture: Image.Image, box: Sequence[float], side: int) -> str:
    left, top, right, bottom = (it * size for it, size in zip(box, picture.size * 2, strict=True))
    part = picture.crop((left, top, max(right, left + 2), max(bottom, top + 2)))
    return embedded(ImageOps.fit(part, (side, side)))


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


class Arc(NamedTuple):
    head_x: float
    child_x: float
    height: float


@dataclass(frozen=True)
class ParseDrawing:
    width: float
    height: float  # of the arcs
    centres: list[float]
    arcs: list[Arc]


def parse_drawing(words: Sequence[Word]) -> ParseDrawing:
    widths = [_GAP + max(_LETTER * len(it.text.strip()), _TAG_LETTER * len(it.tag)) for it in words]
    ends = itertools.accumulate(widths)
    centres = [end - width / 2 for end, width in zip(ends, widths, strict=True)]
    links = [(it.head, n) for n, it in enumerate(words) if it.head != n]
    levels, arcs = [0] * len(words), []  # over the gap after each word
    for head, child in sorted(links, key=lambda link: abs(link[0] - link[1])):
        gaps = range(min(head, child), max(head, child))
        level = 1 + max(levels[gap] for gap in gaps)
        levels[gaps.start : gaps.stop] = [level] * len(gaps)
        beside = 5 if child > head else -5
        arcs.append(Arc(centres[head] + beside, centres[child], _ARC_STEP * level))
    return ParseDrawing(sum(widths), _ARC_STEP * max(levels) + 4, centres, arcs)
