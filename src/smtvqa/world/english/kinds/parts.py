"""What a question is, and the parts that several kinds share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from smtvqa.core.schema import ABSENT
from smtvqa.world.english.drawing import Drawer, attributes_of
from smtvqa.world.english.meanings import (
    Aspect,
    IllPosed,
    Label,
    Meaning,
    Reference,
    Same,
    Things,
)
from smtvqa.world.english.picture import Picture, each


@dataclass(slots=True)
class Question(Meaning):
    name: str  # of its operator, in compositions
    phrase: str  # that says it
    slots: Mapping[str, object]  # a plural reference in slot A makes the subject plural
    answer: Callable[[Picture], str | int | bool]
    is_plural: bool = False

    @property
    def operator(self) -> str:
        return self.name

    @property
    def parts(self) -> Sequence[Meaning]:
        return [it for it in self.slots.values() if isinstance(it, Meaning)]


def split(draw: Drawer, things: Things) -> tuple[Things, Things]:
    """A subject and a predicate that together mean the same."""
    conditions = list(things.conditions)
    if things.pick:
        return Things(conditions), Things((), things.pick)
    if not conditions:
        raise IllPosed
    said_of = [it for it in conditions if it.operator]
    if not said_of or (len(conditions) > len(said_of) and draw.chance(0.3)):
        labels = [it for it in conditions if not it.operator]
        adjectives = [it for it in labels if attributes_of([it]) != [draw.noun]]
        last = draw.choice(adjectives if adjectives and draw.chance(0.8) else labels)
        said_of = [last]
        if draw.chance(0.26):  # "are small and red"
            said_of = adjectives if len(adjectives) > 1 and draw.chance(0.6) else conditions
    return Things([it for it in conditions if it not in said_of]), Things(said_of)


def about(draw: Drawer, name: str, things: Things, share: float) -> tuple[str, dict[str, object]]:
    """The phrase and slots for one description, which is split with the chance `share`."""
    if things.parts and draw.chance(share + 0.25 * any(it.operator for it in things.parts)):
        subject, predicate = split(draw, things)
        return f"{name}.split", {"A": subject, "B": predicate, "whole": things}
    return f"{name}.whole", {"A": things}


def value_of(picture: Picture, name: str, objects: int) -> str:
    values = {picture.values[name][it] for it in each(objects)}
    if len(values) != 1 or ABSENT in values:
        raise IllPosed
    return values.pop()


def two_sets(draw: Drawer, plain: float = 0.85) -> tuple[Things, Things]:
    """Often they differ in one label only."""
    if draw.chance(0.6):
        name = draw.attribute()
        first, second = draw.rng.sample(draw.values[name] * (1 + (len(draw.values[name]) < 2)), 2)
        if len(draw.values[name]) > 4:
            first, second = draw.any_label(draw.values.keys() - {name}, 2).values
        shared = draw.labels(draw.anchor(), draw.chance(0.25), [name])
        sets = Things([*shared, Label(name, (first,))]), Things([*shared, Label(name, (second,))])
    else:
        sets = draw.some(1, plain=plain, stray=0.1), draw.some(2, plain=plain - 0.15, stray=0.1)
    if not all(it.parts for it in sets) or sets[0] == sets[1] or any(it.pick for it in sets):
        raise IllPosed
    if not any(it.members(draw.picture) for it in sets):
        raise IllPosed
    return sets


def values_among(draw: Drawer) -> tuple[Aspect, Things, Callable[[Picture], int]]:
    aspect = Aspect((draw.attribute(),))
    things = Things() if draw.chance(0.45) else draw.several(1, aspect.names).things
    return aspect, things, lambda it: len(set(aspect.values(it, things.members(it))))


def two_objects(
    draw: Drawer, avoid: Sequence[str] = (), depth: int = 1
) -> tuple[Reference, Reference]:
    first, second = draw.one(depth, avoid, plain=0.8), draw.one(depth, avoid, plain=0.78)
    if first.members(draw.picture) == second.members(draw.picture):
        raise IllPosed
    return first, second


def two_sorts(draw: Drawer, aspect: Aspect) -> tuple[Things, dict[str, object]]:
    """Those of one sort that are like something of another sort, and the slots that say so."""
    first, second = (draw.plain(1, aspect.names, stray=0) for _ in range(2))
    if first.members(draw.picture) & second.members(draw.picture):
        raise IllPosed
    named = [*aspect.names, *attributes_of([*first.conditions, *second.conditions])]
    shared = draw.labels(draw.anchor(first.members(draw.picture)), draw.chance(0.5), named)
    first, second = (Things([*it.conditions, *shared]) for it in (first, second))
    whole = Things([*first.conditions, Same(aspect, Reference(second, "some"))])
    return whole, {"A": first, "B": second, "T": aspect, "whole": whole}


def places_of(picture: Picture, first: Reference, second: Reference) -> tuple[int, int]:
    places = first.one(picture), second.one(picture)
    if places[0] == places[1]:
        raise IllPosed
    return places
