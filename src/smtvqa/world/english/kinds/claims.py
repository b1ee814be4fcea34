"""Questions that get yes or no."""

import operator

from smtvqa.world.english.drawing import DIRECTIONS, Drawer, attributes_of, urn
from smtvqa.world.english.kinds.parts import (
    Question,
    about,
    places_of,
    two_objects,
    two_sets,
    two_sorts,
    values_among,
)
from smtvqa.world.english.meanings import (
    Alike,
    Either,
    IllPosed,
    Nearest,
    Reference,
    Related,
    Same,
    Things,
)
from smtvqa.world.english.picture import Picture, each

COMPARISONS = {
    "exactly": operator.eq,
    "at least": operator.ge,
    "at most": operator.le,
    "more than": operator.gt,
    "fewer than": operator.lt,
}
_CLAIMS = urn({"exactly": 9, "at least": 4, "at most": 2, "more than": 4, "fewer than": 2})
_RELATIONS = urn(DIRECTIONS | {"larger than": 24, "smaller than": 20, "near": 50, "hidden by": 20})


def exists(draw: Drawer) -> Question:
    things = draw.some(draw.depth(), plain=0.45, stray=0.6)
    if not things.parts:
        raise IllPosed
    phrase, slots = about(draw, "exists", things, 0.22)
    if things.pick:
        phrase, slots = "exists.plural", {"A": things}
    return Question("exists", phrase, slots, lambda it: bool(things.members(it)), True)


def none(draw: Drawer) -> Question:
    things = draw.some(1, plain=0.7, stray=0.6)
    if not things.parts or things.pick:
        raise IllPosed
    return Question(
        "no", *about(draw, "none", things, 0.3), lambda it: not things.members(it), True
    )


def number_claim(draw: Drawer) -> Question:
    if is_of_values := draw.chance(0.17):
        aspect, things, counted = values_among(draw)
        phrase, slots = "number.values", {"A": things, "T": aspect}
    else:
        things = draw.some(2, plain=0.75, stray=0.1)
        (phrase, slots), counted = about(draw, "number", things, 0.15), things.count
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
    first, second = two_objects(draw, depth=0)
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
    elif not is_open and not subject.things.pick and draw.chance(0.25):
        predicate = Things(draw.conditions(draw.choice(("side", "side", "between")), 1, named)[0])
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


def related(draw: Drawer) -> Question:
    first, second = two_objects(draw, depth=0)
    relation = draw.choice(_RELATIONS)
    predicate = Things([Related(relation, second)])

    def answer(picture: Picture) -> bool:
        one, other = places_of(picture, first, second)
        return bool(picture.related[relation][other] >> one & 1)

    if relation == "near" and draw.chance(0.4):
        return Question("is", "near_each_other", {"A": first, "R": second, "B": predicate}, answer)
    return Question("is", "is", {"A": first, "B": predicate}, answer)


def touching(draw: Drawer) -> Question:
    pair = draw.several(0)

    def answer(picture: Picture) -> bool:
        first, second, *others = each(pair.members(picture))
        if others:
            raise IllPosed
        return bool(picture.related["touching"][first] >> second & 1)

    return Question("is", "touching_each_other", {"A": pair}, answer, True)


def two_claims(draw: Drawer) -> Question:
    first, second = draw.plain(0, stray=0.4), draw.some(1, plain=0.9, stray=0.4)
    if not (first.parts and second.parts) or first == second or second.pick:
        raise IllPosed

    manner = draw.choice(("some", "some", "some", "some", "either", "either", "numbers", "but no"))
    numbers = [
        max(it.count(draw.picture) + draw.choice((0, 0, 0, 0, 1, -1)), 1) for it in (first, second)
    ]

    def answer(picture: Picture) -> bool:
        counts = [first.count(picture), second.count(picture)]
        if manner == "numbers":
            return counts == numbers
        if manner == "either":
            return any(counts)
        return counts[0] > 0 and (counts[1] > 0) == (manner == "some")

    slots: dict[str, object] = {"A": first, "B": second}
    if manner == "numbers":
        slots |= {"N": numbers[0], "M": numbers[1]}
    if manner == "either":
        slots["whole"] = Things([Either(first, second)])
    return Question(
        "exists" if manner == "either" else "and", f"two_claims.{manner}", slots, answer
    )


def two_facts(draw: Drawer) -> Question:
    """One claim about each of two objects."""
    subjects = two_objects(draw, depth=0)
    predicates = [
        draw.predicate(0, attributes_of(it.things.conditions), it.members(draw.picture), plain=1)
        for it in subjects
    ]

    def answer(picture: Picture) -> bool:
        facts = [
            a.members(picture) & b.members(picture)
            for a, b in zip(subjects, predicates, strict=True)
        ]
        return all(facts)

    slots = dict(zip("ARBC", [*subjects, *predicates], strict=True))
    return Question("and", "two_facts", slots, answer)


def compare_counts(draw: Drawer) -> Question:
    first, second = two_sets(draw)
    if draw.chance(0.12):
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


def sorts_alike(draw: Drawer) -> Question:
    whole, slots = two_sorts(draw, draw.aspect())
    return Question("exists", "any_alike.two_sorts", slots, lambda it: bool(whole.members(it)))


def same_pair(draw: Drawer) -> Question:
    aspect = draw.aspect(several=0.12)
    first, second = two_objects(draw, () if aspect.is_all else aspect.names)
    if draw.chance(0.2):
        first = draw.one(1, aspect.names, style=draw.choice(("same", "same", "relation")))
    is_same = len(aspect.names) > 1 or draw.chance(0.85)
    predicate = Things([Same(aspect, second, is_same)])

    def answer(picture: Picture) -> bool:
        places_of(picture, first, second)
        return bool(first.members(picture) & predicate.members(picture))

    phrase = "is" if draw.chance(0.5) else f"pair.{predicate.conditions[0].phrases}"
    return Question("is", phrase, {"A": first, "B": predicate, "R": second, "T": aspect}, answer)
