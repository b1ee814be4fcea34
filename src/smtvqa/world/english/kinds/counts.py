"""Questions that get a number."""

from smtvqa.world.english.drawing import Drawer, attributes_of
from smtvqa.world.english.kinds.parts import Question, about, two_sets, values_among
from smtvqa.world.english.meanings import (
    Either,
    IllPosed,
    Not,
    Things,
)
from smtvqa.world.english.picture import Picture


def count(draw: Drawer) -> Question:
    things = draw.some(draw.depth(), plain=0.5, stray=0.55)
    phrase, slots = about(draw, "count", things, 0.38)
    return Question("count", phrase if things.parts else "count.all", slots, things.count, True)


def total(draw: Drawer) -> Question:
    first, second = two_sets(draw, plain=0.95)
    are_apart = not first.members(draw.picture) & second.members(draw.picture)
    whole = Things([Either(first, second)])
    slots = {"A": first, "B": second, "whole": whole, "apart": are_apart}
    return Question("count", "total", slots, whole.count, True)


def remainder(draw: Drawer) -> Question:
    things = draw.plain(1, stray=0) if draw.chance(0.6) else Things()
    removed = (
        draw.one(0, plain=0.8)
        if draw.chance(0.25)
        else draw.several(0, attributes_of(things.conditions))
    )
    whole = Things([*things.conditions, Not(removed.things)])
    if not removed.things.parts or whole.members(draw.picture) == things.members(draw.picture):
        raise IllPosed

    def answer(picture: Picture) -> int:
        return (things.members(picture) & ~removed.members(picture)).bit_count()

    slots = {"A": things, "R": removed, "whole": whole}
    return Question("count", "remainder", slots, answer, removed.is_plural)


def count_values(draw: Drawer) -> Question:
    aspect, things, answer = values_among(draw)
    phrase = "count_values.some" if things.parts else "count_values.all"
    return Question("count_values", phrase, {"A": things, "T": aspect}, answer, True)


def difference(draw: Drawer) -> Question:
    more, fewer = sorted(two_sets(draw), key=lambda it: -it.count(draw.picture))

    def answer(picture: Picture) -> int:
        if (excess := more.count(picture) - fewer.count(picture)) <= 0:
            raise IllPosed
        return excess

    return Question("difference", "difference", {"A": more, "B": fewer}, answer, True)
