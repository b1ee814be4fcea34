"""Draws descriptions at random, such that they fit a picture and each of their steps matters."""

from collections.abc import Collection, Mapping, Sequence
from random import Random
from typing import TypeVar

from smtvqa.core.schema import ABSENT, CONTAINER, Attributes
from smtvqa.world.english.meanings import (
    SIDES,
    Alike,
    Amid,
    Aspect,
    Between,
    Either,
    IllPosed,
    Label,
    Meaning,
    Nearest,
    Not,
    Outermost,
    Ranked,
    Reference,
    Related,
    Same,
    Side,
    State,
    Step,
    Things,
)
from smtvqa.world.english.picture import Picture, each
from smtvqa.world.english.wording import noun_attribute
from smtvqa.world.layout import NEAR

T = TypeVar("T")


def urn(weights: Mapping[T, int]) -> list[T]:
    """Each item as often as its weight, which makes a weighted choice quick."""
    return [item for item, weight in weights.items() for _ in range(weight)]


PLAIN = "plain"
_TRIES = 6  # at one style, so that the hard ones are not rarer than their weights say
_IDLE_STEP = 0.1  # the chance that a description may have a step that changes nothing
DIRECTIONS = {"left of": 20, "right of": 20, "in front of": 20, "behind": 24}
_RELATIONS = urn(
    DIRECTIONS
    | {"near": 14, "touching": 4, "hidden by": 9, "hiding": 5, "above": 5, "below": 5}
    | {"larger than": 6, "smaller than": 6, "on": 3, "under": 2, "other than": 3}
)
_ORDERS = urn(
    {"leftmost": 14, "rightmost": 14, "frontmost": 15, "backmost": 15, "most central": 7}
    | {"largest": 32, "smallest": 28, "highest": 3, "lowest": 3}
    | {"front left": 1, "front right": 1, "back left": 1, "back right": 1}
)
_MANNERS = urn(
    {"nearest to": 14, "next to": 16, "farthest from": 5}
    | {"left of": 3, "right of": 3, "in front of": 4, "behind": 5}
)
_COLOR = ("color", "colour")
_ASKED_FOR = dict.fromkeys(_COLOR, 9) | {"size": 3}
_STATES = urn({"hidden": 7, "in full view": 2, "alone": 3})
_DETERMINERS = urn({"the": 70, "some": 19, "all": 7, "no": 2, "at least": 2})
_CONDITIONS = {"relation": 34, "same": 20, "not": 26, "values": 7, "either": 7, "relations": 6}
_CONDITIONS |= {"between": 5, "side": 6, "state": 6, "two": 7}
_SET_STYLES = urn(_CONDITIONS | {"alike": 6})
_PREDICATE_STYLES = urn(_CONDITIONS)
_PLURAL_STYLES = urn({"relation": 6, "not": 4, "side": 3, "top": 6, "same": 1, "values": 4})
_ONE_STYLES = urn(
    {"ranked": 36, "nth": 6, "nearest": 17, "amid": 7, "odd": 9, "outermost": 2}
    | {"relation": 24, "same": 14, "not": 8, "relations": 7, "state": 7, "two": 2}
)
_LABELS_ALONE, _LABELS_BESIDE = urn({0: 1, 1: 12, 2: 10, 3: 2}), urn({0: 9, 1: 11, 2: 2})


class Drawer:
    """`depth` is how many more descriptions may nest, and `avoid` names attributes not to label."""

    picture: Picture

    def __init__(self, attributes: Attributes, rng: Random) -> None:
        self.rng, self.random = rng, rng.random
        # A boolean's "not broken" is left to negation.
        said = {
            n: [it for it in own if it not in (ABSENT, f"not {n}")] for n, own in attributes.items()
        }
        self.values = {
            name: values for name, values in said.items() if values and name != CONTAINER
        }
        self._said = {(name, it) for name, values in self.values.items() for it in values}
        self.noun = noun_attribute(attributes)
        # People name an object's kind and colour sooner than its other attributes.
        named = {it: 3 if it == self.noun else 2 if it in _COLOR else 1.2 for it in self.values}
        self._names = urn({it: _ASKED_FOR.get(it, 6 if it == self.noun else 4) for it in named})
        self._askable = [it for it in self._names if self.values[it] != [it]]  # all but flags
        self._orders = [
            sorted(named, key=lambda it: -(rng.random() ** (1 / named[it]))) for _ in range(256)
        ]

    def choice(self, items: Sequence[T]) -> T:
        if not items:
            raise IllPosed
        return items[int(self.random() * len(items))]

    def chance(self, share: float) -> bool:
        return self.random() < share

    def depth(self) -> int:
        return 3 if self.chance(0.15) else 2

    def attribute(self, avoid: Collection[str] = ()) -> str:
        """One that can be asked for. Nobody asks "what broken is it?"."""
        return self.choice([it for it in self._askable if it not in avoid])

    def aspect(self, avoid: Collection[str] = (), several: float = 0.2) -> Aspect:
        name = self.attribute(avoid)
        if len(self.values) < 2 or not self.chance(several):
            return Aspect((name,))
        if self.chance(0.38):
            return Aspect(tuple(self.values), is_all=True)
        return Aspect((name, self.attribute([name, *avoid])))

    def anchor(self, among: int = 0) -> int:
        return self.choice(each(among or self.picture.things))

    def labels(self, place: int, count: int, avoid: Collection[str] = ()) -> list[Step]:
        """Up to `count` that are true of this object."""
        labels: list[Step] = []
        for name in self.choice(self._orders):
            if len(labels) < count and name not in avoid:
                value = self.picture.values[name][place]
                if (name, value) in self._said:
                    labels.append(Label(name, (value,)))
        return labels

    def any_label(self, avoid: Collection[str] = (), values: int = 1) -> Label:
        """Mostly of values that the picture has, which matters where there are many."""
        name = self.choice([it for it in self._names if it not in avoid])
        if values > 1 and len(self.values[name]) < max(values, 3):
            raise IllPosed
        chosen: dict[str, None] = {}
        while len(chosen) < values:
            value = self.picture.values[name][self.anchor()] if self.chance(0.7) else ABSENT
            chosen[value if (name, value) in self._said else self.choice(self.values[name])] = None
        return Label(name, tuple(chosen))

    def plain(self, count: int = 0, avoid: Collection[str] = (), stray: float = 0.2) -> Things:
        """Labels alone. With the chance `stray`, no object need have them all."""
        labels = self.labels(self.anchor(), count or self.choice(_LABELS_ALONE), avoid)
        if labels and self.chance(stray):
            name = attributes_of(labels)[0]
            labels[0] = Label(name, (self.choice(self.values[name]),))
        return Things(labels)

    def some(
        self, depth: int, avoid: Collection[str] = (), plain: float = 0.5, stray: float = 0.2
    ) -> Things:
        """Any number of objects, perhaps none."""
        if not depth or self.chance(plain):
            return self.plain(0, avoid, stray)
        return self._styled(
            self.choice(_SET_STYLES), depth, avoid, least=int(not self.chance(stray))
        )

    def several(
        self, depth: int, avoid: Collection[str] = (), plain: float = 0.8, style: str = ""
    ) -> Reference:
        style = PLAIN if not depth or self.chance(plain) else style or self.choice(_PLURAL_STYLES)
        return Reference(self._styled(style, depth, avoid, least=2), "all")

    def one(
        self, depth: int, avoid: Collection[str] = (), plain: float = 0.45, style: str = ""
    ) -> Reference:
        if not style:
            style = PLAIN if self.chance(plain) else self.choice(_ONE_STYLES) if depth else "ranked"
        for _ in range(_TRIES):
            try:
                return Reference(self._one(style, depth, avoid))
            except IllPosed:
                continue
        raise IllPosed

    def predicate(self, depth: int, avoid: Collection[str], of: int, plain: float = 0.6) -> Things:
        """Often true of one of the objects `of`."""
        if not self.chance(plain):
            return Things(self.conditions(self.choice(_PREDICATE_STYLES), depth, avoid)[0])
        place = self.anchor(of if self.chance(0.7) else 0)
        if labels := self.labels(place, 2 if self.chance(0.16) else 1, avoid):
            return Things(labels)
        raise IllPosed

    def referent(self, depth: int, avoid: Collection[str] = (), determiner: str = "") -> Reference:
        determiner = determiner or self.choice(_DETERMINERS)
        if determiner == "the":
            return self.one(depth, avoid, plain=0.8 if depth else 0.92)
        if determiner == "all":
            return self.several(depth, avoid, plain=0.92)
        things = self.some(depth, avoid, plain=0.92, stray=0)
        return Reference(
            things, determiner, 2 + self.chance(0.2) if determiner == "at least" else 1
        )

    def conditions(
        self, style: str, depth: int, avoid: Collection[str]
    ) -> tuple[list[Step], list[str]]:
        """One or two that go beyond a label, and the attributes then to avoid."""
        inner = max(depth - 1, 0)
        match style:
            case "relation":
                relation = self.choice(_RELATIONS)
                by_size = ["size"] * relation.endswith("er than")
                determiner = "the" if relation == "other than" else ""
                reference = self.referent(inner, by_size * self.chance(0.7), determiner)
                return [Related(relation, reference)], [*avoid, *by_size]
            case "relations":
                first, second = self.rng.sample(list(DIRECTIONS), 2)
                near, far = self.one(0, plain=1), self.one(inner, plain=0.9)
                if self.chance(0.6):
                    return [Related(first, near), Related(second, far)], [*avoid]
                name = self.attribute(avoid)
                same = Same(Aspect((name,)), self.one(0, [name], plain=1))
                return self.rng.sample([same, Related(first, near)], 2), [*avoid, name]
            case "same":
                aspect = self.aspect(avoid if self.chance(0.9) else ())
                named = () if aspect.is_all else aspect.names
                reference = self.referent(inner, named, "the" if self.chance(0.6) else "")
                is_same = len(aspect.names) > 1 or reference.determiner != "the" or self.chance(0.8)
                return [Same(aspect, reference, is_same)], [*avoid, *aspect.names]
            case "not":
                return self._negation(depth, avoid)
            case "values":
                label = self.any_label(avoid, 3 if self.chance(0.25) else 2)
                return [label], [*avoid, label.attribute]
            case "either":
                one = self.plain(1 + self.chance(0.4), avoid)
                if inner and self.chance(0.3):
                    other = self._set(self.choice(("same", "relation")), 1, avoid)
                else:
                    other = self.some(inner, avoid, plain=0.85)
                a, b = one.members(self.picture), other.members(self.picture)
                if not other.conditions or other.pick or (a | b in (a, b) and self.chance(0.8)):
                    raise IllPosed
                return [Either(one, other)], [*avoid, *attributes_of([*one.parts, *other.parts])]
            case "between":
                return [self._between()], [*avoid]
            case "side":
                return [Side(self.choice(list(SIDES)))], [*avoid]
            case "state":
                return [State(self.choice(_STATES))], [*avoid]
        if self.chance(0.4):  # "spheres but not red"
            labels = self.labels(self.anchor(), 1, avoid)
            negated, avoid = self._negation(0, [*avoid, *attributes_of(labels)])
            return [*labels, *negated], avoid
        closed, avoid = self.conditions(self.choice(["not", "not", "values"]), 0, avoid)
        opened, avoid = self.conditions(self.choice(["relation", "same", "not"]), depth, avoid)
        return [*closed, *opened], avoid

    def _negation(self, depth: int, avoid: Collection[str]) -> tuple[list[Step], list[str]]:
        draw = self.random()
        if draw < 0.2 and depth:
            style = self.choice(["relation", "relation", "relation", "same", "same", "state"])
            conditions, named = self.conditions(style, depth, avoid)
            if any(getattr(it, "determiner", "") in ("no", "all") for it in conditions[0].parts):
                raise IllPosed
            if conditions[0].phrases in ("other than", "different", "in full view", "alone"):
                raise IllPosed
            return [Not(Things(conditions))], named
        if draw < 0.28 and self.noun in self.values and self.noun not in avoid:
            things = self.plain(2, avoid, stray=0)
            if self.noun in attributes_of(things.conditions):
                return [Not(things)], [*avoid, *attributes_of(things.conditions)]
        if 0.28 <= draw < 0.35:  # "not shiny or a sphere"
            first = self.any_label(avoid)
            second = self.any_label([*avoid, first.attribute])
            either = Either(Things([first]), Things([second]))
            return [Not(Things([either]))], [*avoid, first.attribute, second.attribute]
        label = self.any_label(avoid, 2 if draw > 0.88 else 1)
        return [Not(Things([label]))], [*avoid, label.attribute]

    def _between(self) -> Between:
        if self.chance(0.55):
            between = Between([self.several(int(self.chance(0.3)), plain=0, style="values")])
        else:
            between = Between([self.one(0, plain=1), self.one(0, plain=0.95)])
        between.places(self.picture)
        return between

    def _styled(self, style: str, depth: int, avoid: Collection[str], least: int) -> Things:
        for _ in range(_TRIES):
            try:
                things = self._set(style, depth, avoid)
                if things.count(self.picture) >= least:
                    return things if style == PLAIN else self._mattering(things)
            except IllPosed:
                continue
        raise IllPosed

    def _set(self, style: str, depth: int, avoid: Collection[str]) -> Things:
        if style == PLAIN:
            return Things(self.labels(self.anchor(), self.choice((0, 1, 1, 1, 1, 2, 2)), avoid))
        if style == "top":
            order = self.choice(_ORDERS)
            return self._picked(Ranked(order, 0, 2 + self.chance(0.25)), 0, _beside(order, avoid))
        if style == "alike":
            aspect = self.aspect(avoid, several=0.5)
            return self._picked(Alike(aspect), 0, [*avoid, *aspect.names * (not aspect.is_all)])
        conditions, avoid = self.conditions(style, depth, avoid)
        place = self.anchor(Things(conditions).members(self.picture) * self.chance(0.8))
        return Things([*self.labels(place, self.choice(_LABELS_BESIDE), avoid), *conditions])

    def _one(self, style: str, depth: int, avoid: Collection[str]) -> Things:
        if style == PLAIN:
            return self._singled_out([], avoid)
        pick: Step
        if style in ("ranked", "nth"):
            start = self.choice((1, 1, 1, 1, 2, 2, 3)) if style == "nth" else 0
            order = self.choice(_ORDERS)
            if start and " " in order:
                raise IllPosed
            pick, avoid = Ranked(order, start, start + 1), _beside(order, avoid)
        elif style == "nearest":
            pick, depth = Nearest(self.referent(depth - 1, (), "the"), self.choice(_MANNERS)), 1
        elif style == "outermost":
            pick, depth = Outermost(Related(self.choice(list(DIRECTIONS)), self.one(0, plain=1))), 0
        elif style == "amid":
            pick, depth = Amid(self._between()), 0
        elif style == "odd":
            aspect = self.aspect((), several=0.15)
            pick, depth = Alike(aspect, False), 0
            avoid = [*avoid, *aspect.names * (not aspect.is_all)]
        else:
            conditions, avoid = self.conditions(style, depth, avoid)
            match conditions[-1]:
                case Related("near", Reference(determiner="the")):
                    raise IllPosed  # of one object, those words mean the nearest
            return self._mattering(self._singled_out(conditions, avoid))
        things = self._picked(pick, depth, avoid)
        objects = things.members(self.picture)
        if objects.bit_count() != 1:
            raise IllPosed
        if isinstance(pick, Nearest) and pick.manner not in ("nearest to", "farthest from"):
            place = pick.reference.one(self.picture)
            if self.picture.distances[place][objects.bit_length() - 1] > 1.6 * NEAR:
                raise IllPosed
        return self._mattering(things)

    def _picked(self, pick: Step, depth: int, avoid: Collection[str]) -> Things:
        conditions: list[Step] = []
        if depth and self.chance(0.16):
            # Two phrases that both end in a description would be ambiguous.
            styles = ["not", "not", "values"] + ["relation", "relation", "same"] * (not pick.parts)
            styles += ["side"] * (pick.phrases in ("largest", "smallest"))
            conditions, avoid = self.conditions(
                self.choice(styles), depth * (not pick.parts), avoid
            )
        place = self.anchor(Things(conditions).members(self.picture))
        return Things([*self.labels(place, self.choice(_LABELS_BESIDE), avoid), *conditions], pick)

    def _singled_out(self, conditions: list[Step], avoid: Collection[str]) -> Things:
        """Labels are added until one object is left, and now and then beyond that."""
        objects = Things(conditions).members(self.picture)
        if not objects:
            raise IllPosed
        place, labels = self.anchor(objects), []
        for label in self.labels(place, len(self.values), avoid):
            narrowed = label.select(self.picture, objects)
            is_noun = isinstance(label, Label) and label.attribute == self.noun
            if narrowed != objects or self.chance(0.55 if is_noun else 0.12):
                labels.append(label)
                objects = narrowed
        if objects != 1 << place or not (labels or conditions):
            raise IllPosed
        return Things([*labels, *conditions])

    def _mattering(self, things: Things) -> Things:
        """Without any one step, other objects would be meant. Labels may be idle more often."""
        if self.chance(_IDLE_STEP):
            return things
        objects, conditions = things.members(self.picture), things.conditions
        if things.pick and objects == things.candidates(self.picture):
            raise IllPosed
        checks_labels = self.chance(0.6)
        for n, condition in enumerate(conditions):
            if checks_labels or condition.operator:
                without = Things([*conditions[:n], *conditions[n + 1 :]], things.pick)
                try:
                    is_idle = without.members(self.picture) == objects
                except IllPosed:
                    is_idle = False
                if is_idle:
                    raise IllPosed
        return things


def attributes_of(conditions: Sequence[Meaning]) -> list[str]:
    """Those that the conditions name by a label."""
    return [it.attribute for it in conditions if isinstance(it, Label)]


def _beside(order: str, avoid: Collection[str]) -> Collection[str]:
    """Nobody says "the largest small cube"."""
    return [*avoid, "size"] if order in ("largest", "smallest") else avoid
