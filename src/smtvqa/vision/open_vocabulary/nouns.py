"""The list of everyday nouns."""

import re
from pathlib import Path

_TEXT = Path(__file__).with_suffix(".txt").read_text()
_GROUPS = {
    group: [it.strip() for it in nouns.split(",")]
    for group, nouns in re.findall(r"^\[(.+)\]\n([^\[]+)", _TEXT, re.MULTILINE)
}

NOUNS = tuple(noun for nouns in _GROUPS.values() for noun in nouns)
NOT_OBJECTS = frozenset(_GROUPS["parts"] + _GROUPS["background"])
