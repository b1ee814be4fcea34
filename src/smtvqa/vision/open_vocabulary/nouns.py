"""The list of everyday nouns, and of the colours and materials."""

import re
from pathlib import Path

_TEXT = re.sub("#.*", "", Path(__file__).with_suffix(".txt").read_text())


def _sections(opening: str) -> dict[str, tuple[str, ...]]:
    found = re.findall(rf"^\{opening}(.+).\n((?:.+\n)+)", _TEXT, re.MULTILINE)
    return {title: tuple(it.strip() for it in nouns.split(",")) for title, nouns in found}


_GROUPS = _sections("[")
NOUNS = tuple(noun for nouns in _GROUPS.values() for noun in nouns)
NOT_OBJECTS = frozenset(_GROUPS["parts"] + _GROUPS["background"])
KINDS = {noun: kinds for title, kinds in _sections("(").items() for noun in title.split(", ")}
# The detector takes any person for any of these, so each must also beat its look-alikes.
LOOK_ALIKES = {
    "man": ("woman", "child"),
    "woman": ("man", "child"),
    "boy": ("man", "woman", "girl"),
    "girl": ("man", "boy"),
} | dict.fromkeys(("child", "kid", "baby"), ("man", "woman"))

COLORS = tuple("black blue brown gray green orange pink purple red white yellow".split())  # noqa: SIM905
MATERIALS = ("wood", "metal", "plastic", "glass", "fabric", "leather", "paper", "ceramic", "stone")
PLAIN_NOUN = "object"
# Their embeddings ship with the package.
USUAL_PHRASES = tuple(
    dict.fromkeys(
        [*NOUNS, *KINDS, PLAIN_NOUN, *(f"{it} {PLAIN_NOUN}" for it in COLORS + MATERIALS)]
    )
)
