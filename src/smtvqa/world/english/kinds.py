"""The kinds of question: what each is made of, how it is answered, and how often it is asked."""

import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from smtvqa.core.schema import ABSENT
from smtvqa.world.english.drawing import Drawer, attributes_of, urn
from smtvqa.world.english.meanings import (
    LEAD,
    Alike,
    Aspect,
    Either,
    IllPosed,
    Label,
    Meaning,
    Nearest,
    Not,
    Ranked,
    Reference,
    Related,
    Same,
    Things,
)
from smtvqa.world.english.picture import Picture, each
from smtvqa.world.layout import MIDDLE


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


class Kind(NamedTuple):
    name: str
    draw: Callable[[Drawer], Question]
    weight: float


COMPARISONS = {
    "exactly": operator.eq,
    "at least": operator.ge,
    "at most": operator.le,
    "more than": operator.gt,
    "fewer than": operator.lt,
}
_CLAIMS = urn({"exactly": 9, "at least": 4, "at most": 2, "more than": 4, "fewer than": 2})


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
        said_of = conditions if draw.chance(0.17) else [last]
    return Things([it for it in conditions if it not in said_of]), Things(said_of)


def _about(draw: Drawer, name: str, things: Things, share: float) -> tuple[str, dict[str, object]]:
    """The phrase and slots for one description, which is split with the chance `share`."""
    if things.parts and draw.chance(share + 0.25 * any(it.operator for it in things.parts)):
        subject, predicate = split(draw, things)
        return f"{name}.split", {"A": subject, "B": predicate, "whole": things}
    return f"{name}.whole", {"A": things}


def _value(picture: Picture, name: str, objects: int) -> str:
    values = {picture.values[name][it] for it in each(objects)}
    if len(values) != 1 or ABSENT in values:
        raise IllPosed
    return values.pop()


# Counts.


def count(draw: Drawer) -> Question:
    things = draw.some(draw.depth(), plain=0.5, stray=0.55)
    phrase, slots = _about(draw, "count", things, 0.38)
    return Question("count", phrase if things.parts else "count.all", slots, things.count, True)


def _two_sets(draw: Drawer, plain: float = 0.85) -> tuple[Things, Things]:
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


def total(draw: Drawer) -> Question:
    first, second = _two_sets(draw, plain=0.95)
    are_apart = not first.members(draw.picture) & second.members(draw.picture)
    whole = Things([Either(first, second)])
    slots = {"A": first, "B": second, "whole": whole, "apart": are_apart}
    return Question("count", "total", slots, whole.count, True)


def remainder(draw: Drawer) -> Question:
    things = draw.plain(1, stray=0) if draw.chance(0.5) else Things()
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


def _kinds_of(draw: Drawer) -> tuple[Aspect, Things, Callable[[Picture], int]]:
    aspect = Aspect((draw.attribute(),))
    things = Things() if draw.chance(0.45) else draw.several(1, aspect.names).things
    return aspect, things, lambda it: len(set(aspect.values(it, things.members(it))))


def count_values(draw: Drawer) -> Question:
    aspect, things, answer = _kinds_of(draw)
    phrase = "count_values.some" if things.parts else "count_values.all"
    return Question("count_values", phrase, {"A": things, "T": aspect}, answer, True)


def difference(draw: Drawer) -> Question:
    more, fewer = sorted(_two_sets(draw), key=lambda it: -it.count(draw.picture))

    def answer(picture: Picture) -> int:
        if (excess := more.count(picture) - fewer.count(picture)) <= 0:
            raise IllPosed
        return excess

    return Question("difference", "difference", {"A": more, "B": fewer}, answer, True)


# Yes or no.


def exists(draw: Drawer) -> Question:
    things = draw.some(draw.depth(), plain=0.45, stray=0.6)
    if not things.parts:
        raise IllPosed
    phrase, slots = _about(draw, "exists", things, 0.22)
    if things.pick:
        phrase, slots = "exists.plural", {"A": things}
    return Question("exists", phrase, slots, lambda it: bool(things.members(it)), True)


def none(draw: Drawer) -> Question:
    things = draw.some(1, plain=0.7, stray=0.6)
    if not things.parts or things.pick:
        raise IllPosed
    return Question(
        "no", *_about(draw, "none", things, 0.3), lambda it: not things.members(it), True
    )


def number_claim(draw: Drawer) -> Question:
    if is_of_values := draw.chance(0.1):
        aspect, things, counted = _kinds_of(draw)
        phrase, slots = "number.values", {"A": things, "T": aspect}
    else:
        things = draw.some(2, plain=0.75, stray=0.1)
        (phrase, slots), counted = _about(draw, "number", things, 0.15), things.count
    claim = draw.choice(_CLAIMS)
    # The number lies on either side of where the answer turns.
    steps = {
        "exactly": (0, 0, 0, 0, 1, -1, 1, -1, 2),
        "at least": (0, 1, -1, 2),
        "fewer than": (0, 1, -1, 2),
    }
    number = counted(draw.picture) + draw.choice(steps.get(claim, (0, -1, 1, -2)))
    if number < 1 + (is_of_values or claim == "fewer than" or bool(things.pick)):
        raise IllPosed
    # A bare "one" would mean at least one.
    slots = {**slots, "N": number, "C": "just one" if (claim, number) == ("exactly", 1) else claim}
    holds = COMPARISONS[claim]
    return Question("number", phrase, slots, lambda it: holds(counted(it), number), number > 1)


def _quantified(draw: Drawer, name: str) -> Question:
    subject = draw.several(1, plain=0.85)
    objects = subject.members(draw.picture)
    predicate = draw.predicate(1, attributes_of(subject.things.conditions), objects, plain=0.72)

    def answer(picture: Picture) -> bool:
        members = subject.members(picture)
        size, fitting = members.bit_count(), (members & predicate.members(picture)).bit_count()
        if name == "most" and (size < 3 or 2 * fitting == size):
            raise IllPosed
        return fitting == size if name == "every" else 2 * fitting > size

    return Question(name, name, {"A": subject, "B": predicate}, answer, True)


def every(draw: Drawer) -> Question:
    return _quantified(draw, "every")


def both_objects(draw: Drawer) -> Question:
    first, second = _two_objects(draw, depth=0)
    named = attributes_of([*first.things.conditions, *second.things.conditions])
    predicate = draw.predicate(0, named, first.members(draw.picture), plain=1)

    def answer(picture: Picture) -> bool:
        return not (first.members(picture) | second.members(picture)) & ~predicate.members(picture)

    return Question("every", "both", {"A": first, "R": second, "B": predicate}, answer, True)


def most(draw: Drawer) -> Question:
    return _quantified(draw, "most")


def is_it(draw: Drawer) -> Question:
    subject = draw.one(1, plain=0.7)
    objects, named = subject.members(draw.picture), attributes_of(subject.things.conditions)
    is_open = any(isinstance(it, Reference) for it in subject.things.walk())
    if not is_open and not subject.things.pick and draw.chance(0.14):
        labels = draw.labels(objects.bit_length() - 1, draw.chance(0.6))
        order = draw.one(0, plain=0).things.pick
        pick = (
            order
            if draw.chance(0.7)
            else Nearest(draw.one(0), draw.choice(("nearest to", "behind", "in front of")))
        )
        predicate = Things(labels, pick)
        if Things(labels).count(draw.picture) < 2:
            raise IllPosed
    else:
        predicate = draw.predicate(1, named, objects, plain=1 if is_open else 0.45)
    _check_apart(draw.picture, objects, predicate)
    if any(it.operator == "or" for it in predicate.parts):
        raise IllPosed  # that would be a choice

    def answer(picture: Picture) -> bool:
        return bool(subject.members(picture) & predicate.members(picture))

    return Question("is", "is", {"A": subject, "B": predicate}, answer)


def _check_apart(picture: Picture, objects: int, predicate: Things) -> None:
    """Nobody asks whether a thing is behind itself."""
    for it in predicate.walk():
        if isinstance(it, Reference) and it.determiner == "the" and it.members(picture) & objects:
            raise IllPosed


def _two_objects(
    draw: Drawer, avoid: Sequence[str] = (), depth: int = 1
) -> tuple[Reference, Reference]:
    first, second = draw.one(depth, avoid, plain=0.8), draw.one(depth, avoid, plain=0.78)
    if first.members(draw.picture) == second.members(draw.picture):
        raise IllPosed
    return first, second


def _places(picture: Picture, first: Reference, second: Reference) -> tuple[int, int]:
    places = first.one(picture), second.one(picture)
    if places[0] == places[1]:
        raise IllPosed
    return places


def related(draw: Drawer) -> Question:
    first, second = _two_objects(draw, depth=0)
    relation = draw.choice(
        ("larger than", "smaller than", "left of", "right of", "in front of", "behind", "near")
    )
    predicate = Things([Related(relation, second)])

    def answer(picture: Picture) -> bool:
        one, other = _places(picture, first, second)
        return bool(picture.related[relation][other] >> one & 1)

    if relation == "near" and draw.chance(0.4):
        return Question("is", "near_each_other", {"A": first, "R": second, "B": predicate}, answer)
    return Question("is", "is", {"A": first, "B": predicate}, answer)


def two_claims(draw: Drawer) -> Question:
    first, second = draw.plain(0, stray=0.4), draw.some(1, plain=0.9, stray=0.4)
    if not (first.parts and second.parts) or first == second or second.pick:
        raise IllPosed

    manner = draw.choice(("some", "some", "some", "some", "numbers", "but no"))
    numbers = [
        max(it.count(draw.picture) + draw.choice((0, 0, 0, 0, 1, -1)), 1) for it in (first, second)
    ]

    def answer(picture: Picture) -> bool:
        counts = [first.count(picture), second.count(picture)]
        if manner == "numbers":
            return counts == numbers
        return counts[0] > 0 and (counts[1] > 0) == (manner == "some")

    slots: dict[str, object] = {"A": first, "B": second}
    if manner == "numbers":
        slots |= {"N": numbers[0], "M": numbers[1]}
    return Question("and", f"two_claims.{manner}", slots, answer)


def compare_counts(draw: Drawer) -> Question:
    first, second = _two_sets(draw)
    if draw.chance(0.1):
        second = Things([Either(second, draw.plain())])
    claim = draw.choice(("more than", "more than", "more than", "fewer than", "exactly", "exactly"))

    def answer(picture: Picture) -> bool:
        return bool(COMPARISONS[claim](first.count(picture), second.count(picture)))

    # "More red than blue things" says the noun once.
    is_shared = len(first.conditions) == 1 and attributes_of(first.conditions) == attributes_of(
        second.conditions
    )
    slots = {
        "A": first,
        "B": second,
        "F": first if is_shared and len(second.parts) == 1 else Things(),
    }
    return Question("compare", f"compare.{claim}", slots, answer, True)


def uniform(draw: Drawer) -> Question:
    aspect, claim = draw.aspect(), draw.choice(("same",) * 5 + ("different",))
    subject = draw.several(1, () if aspect.is_all else aspect.names, plain=0.88)

    def answer(picture: Picture) -> bool:
        values = aspect.values(picture, subject.members(picture))
        return len(set(values)) == (1 if claim == "same" else len(values))

    if len(aspect.names) > 1 and claim != "same":
        raise IllPosed
    phrase = "uniform.identical" if aspect.is_all else f"uniform.{claim}"
    return Question("uniform", phrase, {"A": subject, "T": aspect}, answer, True)


def any_alike(draw: Drawer) -> Question:
    aspect = draw.aspect(several=0.35)
    things = draw.several(1, () if aspect.is_all else aspect.names, plain=0.9).things
    if things.pick:
        raise IllPosed
    whole = Things(things.conditions, Alike(aspect))
    phrase = "any_alike.identical" if aspect.is_all else "any_alike.same"
    slots = {"A": things, "T": aspect, "whole": whole}
    return Question("exists", phrase, slots, lambda it: bool(whole.members(it)), True)


def same_pair(draw: Drawer) -> Question:
    aspect = draw.aspect(several=0.08)
    first, second = _two_objects(draw, () if aspect.is_all else aspect.names)
    is_same = len(aspect.names) > 1 or draw.chance(0.85)
    predicate = Things([Same(aspect, second, is_same)])

    def answer(picture: Picture) -> bool:
        _places(picture, first, second)
        return bool(first.members(picture) & predicate.members(picture))

    phrase = "is" if draw.chance(0.6) else f"pair.{predicate.conditions[0].phrases}"
    return Question("is", phrase, {"A": first, "B": predicate, "R": second, "T": aspect}, answer)


# Labels.


def _attribute_of(draw: Drawer, phrase: str, name: str, subject: Reference) -> Question:
    slots: dict[str, object] = {"A": subject, "T": Aspect((name,))}
    if not subject.is_plural and draw.chance(0.55 if phrase == "identify" else 0.24):
        slots["H"], slots["B"] = split(draw, subject.things)
        phrase += ".split"
    else:
        phrase += ".whole"
    return Question(
        "query", phrase, slots, lambda it: _value(it, name, subject.members(it)), subject.is_plural
    )


def attribute(draw: Drawer) -> Question:
    name = draw.attribute()
    return _attribute_of(draw, "attribute", name, draw.one(draw.depth(), [name], plain=0.3))


def shared_attribute(draw: Drawer) -> Question:
    name = draw.attribute()
    if draw.chance(0.3):
        aspect = draw.aspect(several=0.6)
        named = [name, *aspect.names * (not aspect.is_all)]
        subject = Reference(
            Things(draw.labels(draw.anchor(), draw.chance(0.5), named), Alike(aspect)), "all"
        )
    elif draw.chance(0.15):
        first, second = _two_objects(draw, [name], depth=0)

        def answer(picture: Picture) -> str:
            return _value(picture, name, first.members(picture) | second.members(picture))

        slots = {"A": first, "R": second, "T": Aspect((name,))}
        return Question("query", "attribute.pair", slots, answer, True)
    else:
        subject = draw.several(1, [name], plain=0.65)
    return _attribute_of(draw, "attribute", name, subject)


def common_attribute(draw: Drawer) -> Question:
    """What one thing of each of two sorts has."""
    aspect = Aspect((draw.attribute(),))
    first, second = (draw.plain(1, aspect.names, stray=0) for _ in range(2))
    if first.members(draw.picture) & second.members(draw.picture):
        raise IllPosed
    whole = Things([*first.conditions, Same(aspect, Reference(second, "some"))])
    slots = {"A": first, "B": second, "T": aspect, "whole": whole}
    return Question(
        "query",
        "attribute.common",
        slots,
        lambda it: _value(it, aspect.names[0], whole.members(it)),
    )


def identify(draw: Drawer) -> Question:
    if draw.noun not in draw.values:
        raise IllPosed
    return _attribute_of(draw, "identify", draw.noun, draw.one(2, [draw.noun], plain=0.35))


def _extreme(counts: Mapping[str, int], is_most: bool) -> str:
    ranked = sorted(counts, key=counts.__getitem__, reverse=is_most)
    if len(ranked) < 2 or counts[ranked[0]] == counts[ranked[1]] or ABSENT in ranked:
        raise IllPosed
    return ranked[0]


def _commonest(draw: Drawer, is_most: bool) -> Question:
    name = draw.attribute()
    subject = Reference(Things(), "all") if draw.chance(0.55) else draw.several(1, [name])

    def counts(picture: Picture) -> Counter[str]:
        return Counter([picture.values[name][it] for it in each(subject.members(picture))])

    number = counts(draw.picture)[_extreme(counts(draw.picture), is_most)]
    phrase = "commonest" if is_most else "rarest"
    slots = {"A": subject, "T": Aspect((name,)), "N": number}
    return Question(phrase, phrase, slots, lambda it: _extreme(counts(it), is_most), True)


def commonest(draw: Drawer) -> Question:
    return _commonest(draw, True)


def rarest(draw: Drawer) -> Question:
    return _commonest(draw, False)


# Choices.


def choose_label(draw: Drawer) -> Question:
    name = draw.attribute()
    subject = draw.several(0, [name]) if draw.chance(0.1) else draw.one(2, [name], plain=0.6)
    value = _value(draw.picture, name, subject.members(draw.picture))
    others = [it for it in draw.values[name] if it != value]
    offered = [value, *draw.rng.sample(others, min(len(others), 1 + draw.chance(0.1)))]
    if len(offered) < 2:
        raise IllPosed
    draw.rng.shuffle(offered)

    def answer(picture: Picture) -> str:
        if (value := _value(picture, name, subject.members(picture))) not in offered:
            raise IllPosed
        return value

    options = {slot: Things([Label(name, (it,))]) for slot, it in zip("BCD", offered, strict=False)}
    slots = {"A": subject, "T": Aspect((name,)), **options}
    phrase = "choose_label.two" if len(offered) == 2 else "choose_label.three"
    return Question("choice", phrase, slots, answer, subject.is_plural)


def choose_more(draw: Drawer) -> Question:
    name, is_most = draw.attribute(), draw.chance(0.78)
    values = draw.values[name]
    offered = draw.any_label(draw.values.keys() - {name}, 2).values if len(values) > 2 else values
    if len(offered) < 2:
        raise IllPosed
    shared = draw.labels(draw.anchor(), draw.chance(0.25), [name])
    sets = {it: Things([*shared, Label(name, (it,))]) for it in draw.rng.sample(offered, 2)}

    def answer(picture: Picture) -> str:
        return _extreme({value: it.count(picture) for value, it in sets.items()}, is_most)

    first, second = sets.values()
    slots = {
        "A": first,
        "B": second,
        "F": Things(first.conditions[-1:]),
        "G": Things(second.conditions[-1:]),
        "T": Aspect((name,)),
    }
    return Question("choice", "choose_more" if is_most else "choose_fewer", slots, answer, True)


def choose_object(draw: Drawer) -> Question:
    """The answer is the label that tells the two apart: the noun, if they differ in that."""
    order = draw.choice(
        ("largest", "largest", "smallest", "frontmost", "backmost", "leftmost", "rightmost")
    )
    name = draw.noun if draw.noun in draw.values and draw.chance(0.65) else draw.attribute(["size"])
    places = draw.anchor(), draw.anchor()
    values = [draw.picture.values[name][it] for it in places]
    if values[0] == values[1] or ABSENT in values:
        raise IllPosed
    avoid = [name, "size"]
    shared = draw.labels(places[0], draw.chance(0.6), avoid) if name != draw.noun else None
    first, second = (
        Reference(
            Things(
                [
                    Label(name, (value,)),
                    *(draw.labels(place, draw.chance(0.5), avoid) if shared is None else shared),
                ]
            )
        )
        for place, value in zip(places, values, strict=True)
    )
    pick = Ranked(order)
    larger = draw.picture.related["larger than"]
    is_one_larger = larger[places[0]] >> places[1] & 1 or larger[places[1]] >> places[0] & 1
    if order in ("largest", "smallest") and not is_one_larger:
        raise IllPosed

    def answer(picture: Picture) -> str:
        return _value(
            picture, name, pick.select(picture, first.members(picture) | second.members(picture))
        )

    slots = {"A": first, "B": second, "O": order, "P": pick}
    return Question("choice", "choose_object", slots, answer)


# Places.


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
        slots["A"], slots["R"] = _two_objects(draw, depth=0)

    def answer(picture: Picture) -> str:
        offset = picture.positions[slots["A"].one(picture)][axis]
        if "R" in slots:
            offset -= picture.positions[slots["R"].one(picture)][axis]
        if abs(offset) < LEAD:
            raise IllPosed
        return (("left", "right"), ("front", "back"))[axis][offset > 0]

    phrase = f"which_side.{('across', 'deep')[axis]}{'_of' * ('R' in slots)}"
    return Question("where", phrase, slots, answer)


KINDS = [
    Kind("count", count, 21),
    Kind("total", total, 1.8),
    Kind("remainder", remainder, 1.25),
    Kind("count_values", count_values, 1.8),
    Kind("difference", difference, 1.3),
    Kind("exists", exists, 9),
    Kind("none", none, 1.25),
    Kind("number", number_claim, 3),
    Kind("every", every, 4),
    Kind("every", both_objects, 0.4),
    Kind("most", most, 1.25),
    Kind("is", is_it, 3),
    Kind("related", related, 1.5),
    Kind("two_claims", two_claims, 1.25),
    Kind("compare_counts", compare_counts, 3.2),
    Kind("uniform", uniform, 3.5),
    Kind("any_alike", any_alike, 1.25),
    Kind("same_pair", same_pair, 2.6),
    Kind("attribute", attribute, 27),
    Kind("shared_attribute", shared_attribute, 3),
    Kind("shared_attribute", common_attribute, 0.2),
    Kind("identify", identify, 3.5),
    Kind("commonest", commonest, 2.4),
    Kind("rarest", rarest, 1.25),
    Kind("choose_label", choose_label, 2),
    Kind("choose_more", choose_more, 1.7),
    Kind("choose_object", choose_object, 1.25),
    Kind("where", where, 1.25),
    Kind("which_side", which_side, 1.4),
]
