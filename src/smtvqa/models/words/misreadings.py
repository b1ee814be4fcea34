"""Questions that people ask of photographs, and that the reader is sure of but reads wrongly."""

from collections.abc import Sequence

import numpy as np

from smtvqa.core.schema import Attributes
from smtvqa.models.words.program import OPERATORS, PICKS, STATEMENTS, Programs
from smtvqa.models.words.stretches import Word
from smtvqa.world.english.wording import noun_attribute

# The reader knows them only before a quality, as in "a cube with a red color".
_HAVING = {"with", "without", "have", "has", "having"}
_CORNERS = [PICKS.index(f"{y} {x}") for y in ("front", "back") for x in ("left", "right")]


def is_misread(programs: Programs, row: int, words: Sequence[Word], attributes: Attributes) -> bool:
    if (programs.operator_LR[:, row] > OPERATORS.index("negate")).any():
        return False
    is_class_V = [it == noun_attribute(attributes) for it, own in attributes.items() for _ in own]
    is_class_L = np.isin(programs.label_LR[:, row] - 1, np.flatnonzero(is_class_V))
    places = [it.place for it, is_class in zip(words, is_class_L, strict=False) if is_class]
    # "A person with a helmet" would be a person who is a helmet.
    if places and any(it.text in _HAVING and min(places) < it.place < max(places) for it in words):
        return True
    # "Is there a dog in the top left corner?" would pick the dog nearest to it, wherever that is.
    has_corner = bool(np.isin(programs.pick_LR[:, row], _CORNERS).any())
    statement = STATEMENTS[programs.statement_R[row]]
    return has_corner and len(places) == 1 and statement in ("claim", "overlap", "count")
