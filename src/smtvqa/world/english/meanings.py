"""What descriptions mean: trees that select objects from a picture.

A description is `Things`: conditions that each object meets by itself, then perhaps a pick, which
compares those that are left. Each step also names the phrases that say it.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from smtvqa.core.schema import ABSENT, NOTHING_FITS, SEVERAL_FIT
from smtvqa.world.english.picture import Picture, each

# By how much a winner must lead, in the units of positions and of the orders' scores.
LEAD, LEAD_IN_SIZE, LEAD_IN_HEIGHT = 0.12, 0.03, 0.06
_LEADS = {
    "largest": LEAD_IN_SIZE,
    "smallest": LEAD_IN_SIZE,
    "highest": LEAD_IN_HEIGHT,
    "lowest": LEAD_IN_HEIGHT,
}
SIDES = {"left": (0, -1), "right": (0, 1), "front": (1, -1), "back": (1, 1)}  # axis and sign
ENDS = {
    "left of": "leftmost",
    "right of": "rightmost",
    "in front of": "frontmost",
    "behind": "backmost",
}
STATES = {"hidden": ("hiding", True), "in full view": ("hiding", False), "alone": ("near", False)}


class IllPosed(Exception):
    """People would not agree on an answer."""


class Unfit(IllPosed):
    """A definite description fits nothing, or several."""

    def __init__(self, reference: "Reference", answer: str) -> None:
        self.reference, self.answer = reference, answer


class Meaning:
    __slots__ = ()

    @property
    def operator(self) -> str:
        """Its name in compositions, if it has one."""
        return ""

    @property
    def parts(self) -> Sequence["Meaning"]:
        return ()

    def walk(self) -> Iterator["Meaning"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def operators(self, compositions: set[str]) -> set[str]:
        """All of them, at any depth. Adds each outer(inner) pair to `compositions`."""
        inner: set[str] = set()
        for part in self.parts:
            inner |= part.operators(compositions)
        if outer := self.operator:
            compositions.update([f"{outer}({it})" for it in inner])
            inner.add(outer)
        return inner


class Step(Meaning):
    """A condition or a pick."""

    __slots__ = ()
    OPERATOR: ClassVar[str] = ""

    @property
    def operator(self) -> str:
        return self.OPERATOR

    @property
    def phrases(self) -> str:
        """The table of phrases that say it."""
        return self.OPERATOR

    @property
    def slots(self) -> dict[str, object]:
        """What those phrases refer to."""
        return {}

    @property
    def parts(self) -> Sequence[Meaning]:
        return [it for it in self.slots.values() if isinstance(it, Meaning)]

    def select(self, picture: Picture, among: int) -> int:
        raise NotImplementedError


@dataclass(slots=True)
class Things(Meaning):
    conditions: Sequence[Step] = ()
    pick: Step | None = None

    @property
    def parts(self) -> Sequence[Meaning]:
        return [*self.conditions, self.pick] if self.pick else self.conditions

    def operators(self, compositions: set[str]) -> set[str]:
        inner: set[str] = set()
        for condition in self.conditions:
            if type(condition) is not Label or len(condition.values) > 1:  # for speed
                inner |= condition.operators(compositions)
        if self.pick:
            compositions.update([f"{self.pick.operator}({it})" for it in inner])
            inner |= self.pick.operators(compositions)
        return inner

    def candidates(self, picture: Picture) -> int:
        objects = picture.things
        for condition in self.conditions:
            objects = condition.select(picture, objects)
        return objects

    def members(self, picture: Picture) -> int:
        objects = self.candidates(picture)
        return self.pick.select(picture, objects) if self.pick else objects

    def count(self, picture: Picture) -> int:
        return self.members(picture).bit_count()


@dataclass(slots=True)
class Reference(Meaning):
    """Things with a determiner: "the" one, "all" of several, "some", "no" or "at least" some."""

    things: Things
    determiner: str = "the"
    number: int = 1

    @property
    def operator(self) -> str:
        return "" if self.determiner == "the" else self.determiner.replace(" ", "_")

    @property
    def parts(self) -> Sequence[Meaning]:
        return (self.things,)

    @property
    def is_plural(self) -> bool:
        return self.determiner == "all"

    def members(self, picture: Picture) -> int:
        objects = self.things.members(picture)
        if self.determiner in ("the", "all"):
            if not objects:
                raise Unfit(self, NOTHING_FITS)
            are_several = objects.bit_count() > 1
            if are_several != self.is_plural:
                raise Unfit(self, SEVERAL_FIT) if are_several and not self.things.pick else IllPosed
        return objects

    def one(self, picture: Picture) -> int:
        """The place of "the" object."""
        return self.members(picture).bit_length() - 1

    def reached(self, picture: Picture, related: Callable[[int], int]) -> int:
        """The objects that are related to as many of the members as the determiner asks for."""
        sets = [related(it) for it in each(self.members(picture))]
        needed = len(sets) if self.is_plural else self.number
        at_least = [-1] + [0] * needed  # those in at least 0, 1, ... of the sets so far
        for objects in sets:
            for n in range(needed, 0, -1):
                at_least[n] |= at_least[n - 1] & objects
        return ~at_least[needed] if self.determiner == "no" else at_least[needed]


@dataclass(frozen=True, slots=True)
class Aspect:
    """One or more attributes, in which objects may agree. With `is_all` they are identical."""

    names: tuple[str, ...]
    is_all: bool = False

    def values(self, picture: Picture, objects: int) -> list[tuple[str, ...]]:
        columns = [picture.values[name] for name in self.names]
        values = [tuple([column[it] for column in columns]) for it in each(objects)]
        if not self.is_all and any(ABSENT in it for it in values):
            raise IllPosed
        return values

    def sharing(self, picture: Picture, place: int) -> int:
        """The objects that agree with this one, itself included."""
        objects = -1
        for name in self.names:
            objects &= picture.labelled.get((name, picture.values[name][place]), 0)
        if not objects:
            raise IllPosed
        return objects


# Conditions.


@dataclass(slots=True)
class Label(Step):
    attribute: str
    values: tuple[str, ...]  # any of them

    @property
    def operator(self) -> str:
        return "or" if len(self.values) > 1 else ""

    @property
    def parts(self) -> Sequence[Meaning]:
        return ()

    def select(self, picture: Picture, among: int) -> int:
        objects = 0
        for value in self.values:
            objects |= picture.labelled[self.attribute, value]
        return among & objects


@dataclass(slots=True)
class Not(Step):
    OPERATOR = "not"
    things: Things

    @property
    def slots(self) -> dict[str, object]:
        return {"B": self.things}

    def select(self, picture: Picture, among: int) -> int:
        return among & ~self.things.members(picture)


@dataclass(slots=True)
class Either(Step):
    OPERATOR = "or"
    first: Things
    second: Things

    @property
    def slots(self) -> dict[str, object]:
        return {"B": self.first, "C": self.second}

    def select(self, picture: Picture, among: int) -> int:
        return among & (self.first.members(picture) | self.second.members(picture))


@dataclass(slots=True)
class Related(Step):
    OPERATOR = "relation"
    relation: str
    reference: Reference

    @property
    def phrases(self) -> str:
        return self.relation

    @property
    def slots(self) -> dict[str, object]:
        return {"R": self.reference}

    def select(self, picture: Picture, among: int) -> int:
        return among & self.reference.reached(picture, picture.related[self.relation].__getitem__)


@dataclass(slots=True)
class State(Step):
    """A relation to anything or to nothing, for which there is a word."""

    OPERATOR = "state"
    name: str

    @property
    def phrases(self) -> str:
        return self.name

    def select(self, picture: Picture, among: int) -> int:
        relation, has_any = STATES[self.name]
        related = picture.related[relation]
        return sum([1 << it for it in each(among) if bool(related[it]) == has_any])


@dataclass(slots=True)
class Same(Step):
    OPERATOR = "same"
    aspect: Aspect
    reference: Reference
    is_same: bool = True

    @property
    def phrases(self) -> str:
        return "identical" if self.aspect.is_all else "same" if self.is_same else "different"

    @property
    def slots(self) -> dict[str, object]:
        return {"T": self.aspect, "R": self.reference}

    def select(self, picture: Picture, among: int) -> int:
        def related(place: int) -> int:
            sharing = self.aspect.sharing(picture, place)
            return sharing & ~(1 << place) if self.is_same else ~sharing

        return among & self.reference.reached(picture, related)


@dataclass(slots=True)
class Between(Step):
    """Within the circle that has the two ends as its diameter. One plural may name both."""

    OPERATOR = "between"
    ends: Sequence[Reference]

    @property
    def phrases(self) -> str:
        return "between" if len(self.ends) > 1 else "between a pair"

    @property
    def slots(self) -> dict[str, object]:
        return dict(zip("RS", self.ends, strict=False))

    def places(self, picture: Picture) -> tuple[int, ...]:
        places = tuple({it for end in self.ends for it in each(end.members(picture))})
        if len(places) != 2:
            raise IllPosed
        return places

    def select(self, picture: Picture, among: int) -> int:
        first, second = places = self.places(picture)
        to_first, to_second = picture.distances[first], picture.distances[second]
        return sum(
            1 << it
            for it in each(among)
            if it not in places and math.hypot(to_first[it], to_second[it]) < to_first[second]
        )


@dataclass(slots=True)
class Side(Step):
    OPERATOR = "side"
    side: str

    @property
    def phrases(self) -> str:
        return f"{self.side} side"

    def select(self, picture: Picture, among: int) -> int:
        axis, sign = SIDES[self.side]
        return sum([1 << it for it in each(among) if picture.positions[it][axis] * sign > 0])


# Picks.


@dataclass(slots=True)
class Ranked(Step):
    """Those from place `start` of an order up to `stop`, counted from 0."""

    OPERATOR = "superlative"
    order: str
    start: int = 0
    stop: int = 1

    @property
    def phrases(self) -> str:
        return f"nth {self.order}" if self.start else self.order

    @property
    def slots(self) -> dict[str, object]:
        return {"N": self.stop}

    def select(self, picture: Picture, among: int) -> int:
        lead = _LEADS.get(self.order, LEAD)
        return _best(among, picture.scores[self.order], lead, self.start, self.stop)


@dataclass(slots=True)
class Nearest(Step):
    """With a relation, the nearest of those so related: "directly behind"."""

    OPERATOR = "nearest"
    reference: Reference
    manner: str = "nearest to"  # or "next to", "farthest from", or a relation

    @property
    def phrases(self) -> str:
        return self.manner if self.manner == "farthest from" else f"just {self.manner}"

    @property
    def slots(self) -> dict[str, object]:
        return {"R": self.reference}

    def select(self, picture: Picture, among: int) -> int:
        place = self.reference.one(picture)
        among &= picture.related.get(self.manner, picture.related["other than"])[place]
        distances = picture.distances[place]
        is_far = self.manner == "farthest from"
        return _best(among, distances if is_far else [-it for it in distances], LEAD)


@dataclass(slots=True)
class Outermost(Step):
    """Of those in a direction from an object, the last: "farthest to the left of the cube"."""

    OPERATOR = "superlative"
    related: Related

    @property
    def phrases(self) -> str:
        return f"far {self.related.relation}"

    @property
    def slots(self) -> dict[str, object]:
        return self.related.slots

    @property
    def parts(self) -> Sequence[Meaning]:
        return (self.related,)

    def select(self, picture: Picture, among: int) -> int:
        scores = picture.scores[ENDS[self.related.relation]]
        return _best(self.related.select(picture, among), scores, LEAD)


@dataclass(slots=True)
class Amid(Step):
    """Of those between two objects, the one with the least mean distance to them."""

    OPERATOR = "between"
    between: Between

    @property
    def phrases(self) -> str:
        return self.between.phrases

    @property
    def slots(self) -> dict[str, object]:
        return self.between.slots

    def select(self, picture: Picture, among: int) -> int:
        to_first, to_second = (picture.distances[it] for it in self.between.places(picture))
        scores = [-(a + b) / 2 for a, b in zip(to_first, to_second, strict=True)]
        return _best(self.between.select(picture, among), scores, LEAD / 2)


@dataclass(slots=True)
class Alike(Step):
    """Those that agree with another of the set, or else those that agree with none."""

    aspect: Aspect
    is_alike: bool = True

    @property
    def operator(self) -> str:
        return "alike" if self.is_alike else "odd"

    @property
    def phrases(self) -> str:
        return f"{self.operator} in all" if self.aspect.is_all else self.operator

    @property
    def slots(self) -> dict[str, object]:
        return {"T": self.aspect}

    def select(self, picture: Picture, among: int) -> int:
        values = self.aspect.values(picture, among)
        uses = Counter(values)
        pairs = zip(each(among), values, strict=True)
        return sum([1 << it for it, value in pairs if (uses[value] > 1) == self.is_alike])


def _best(among: int, scores: Sequence[float], lead: float, start: int = 0, stop: int = 1) -> int:
    if not among:
        return 0
    ranked = sorted(each(among), key=scores.__getitem__, reverse=True)
    if len(ranked) < stop:
        raise IllPosed
    for cut in (start, stop):
        if 0 < cut < len(ranked) and scores[ranked[cut - 1]] - scores[ranked[cut]] < lead:
            raise IllPosed
    return sum([1 << it for it in ranked[start:stop]])
