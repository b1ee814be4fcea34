"""The text `hf:MODEL,size=224,regions=49,boxes=DETECTOR`."""

import re
from dataclasses import dataclass
from typing import Self

from smtvqa.errors import InputError, unknown_name
from smtvqa.hub import HF_PREFIX
from smtvqa.schema import MOST_REGIONS

_COMMA = re.compile(r",(?=\s*\w+=)")  # not one in a folder's name
_RANGES = {"size": range(32, 1601), "regions": range(1, MOST_REGIONS + 1)}


@dataclass(frozen=True)
class Options:
    model: str  # a name on the Hugging Face Hub, or a folder
    size: int | None = None  # of the picture's shorter side, or with `boxes` of each crop
    regions: int | None = None
    boxes: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        model, *assignments = (part.strip() for part in _COMMA.split(text.removeprefix(HF_PREFIX)))
        if not model:
            raise InputError(f"{text!r} names no model. Try {HF_PREFIX}facebook/dinov2-small")
        given = {name: value for name, _, value in (each.partition("=") for each in assignments)}
        boxes, numbers = given.pop("boxes", None), {}
        for name, value in given.items():
            if name not in _RANGES:
                raise InputError(f"{text}: {unknown_name('option', name, [*_RANGES, 'boxes'])}")
            allowed = _RANGES[name]
            if not (value.isdecimal() and len(value) < 9 and int(value) in allowed):
                raise InputError(f"{text}: {name} must be from {allowed[0]} to {allowed[-1]:,}")
            numbers[name] = int(value)
        if boxes == "":
            raise InputError(f"{text}: boxes must be clevr, or a file that train-detector wrote")
        return cls(model, boxes=boxes, **numbers)
