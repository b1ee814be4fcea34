"""Questions that get a direction."""

from smtvqa.world.english.drawing import Drawer
from smtvqa.world.english.kinds.parts import Question, two_objects
from smtvqa.world.english.meanings import (
    LEAD,
    IllPosed,
    Ranked,
    Reference,
)
from smtvqa.world.english.picture import Picture
from smtvqa.world.layout import MIDDLE


def where(draw: Drawer) -> Question:
    subject = _unplaced(draw)

    def answer(picture: Picture) -> str:
        x, y = picture.positions[subject.one(picture)]
        farther, nearer = max(abs(x), abs(y)), min(abs(x), abs(y))
        if farther < MIDDLE - LEAD / 4:
            return "middle"
        if farther < MIDDLE + LEAD / 4 or farther - nearer < LEAD:
            raise IllPosed
        return ("left", "right")[x > 0] if abs(x) > abs(y) else ("front", "back")[y > 0]

    if answer(draw.picture) != "middle" and draw.chance(0.7):
        raise IllPosed  # few objects are in the middle
    return Question("where", "where", {"A": subject}, answer)


def _unplaced(draw: Drawer) -> Reference:
    """A description that does not give its place away."""
    subject = draw.one(1, plain=0.8)
    pick = subject.things.pick
    if isinstance(pick, Ranked) and pick.order not in ("largest", "smallest"):
        raise IllPosed
    return subject


def which_side(draw: Drawer) -> Question:
    axis, subject = int(draw.chance(0.4)), _unplaced(draw)
    slots = {"A": subject}
    if draw.chance(0.6):
        slots["A"], slots["R"] = two_objects(draw, depth=0)

    def answer(picture: Picture) -> str:
        offset = picture.positions[slots["A"].one(picture)][axis]
        if "R" in slots:
            offset -= picture.positions[slots["R"].one(picture)][axis]
        if abs(offset) < LEAD:
            raise IllPosed
        return (("left", "right"), ("front", "back"))[axis][offset > 0]

    phrase = f"which_side.{('across', 'deep')[axis]}{'_of' * ('R' in slots)}"
    return Question("where", phrase, slots, answer)
