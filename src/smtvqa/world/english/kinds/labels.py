"""Questions that get a label, some of which offer a choice."""

from collections import Counter
from collections.abc import Mapping

from smtvqa.core.schema import ABSENT
from smtvqa.world.english.drawing import DIRECTIONS, Drawer
from smtvqa.world.english.kinds.parts import (
    Question,
    split,
    two_objects,
    two_sorts,
    value_of,
)
from smtvqa.world.english.meanings import (
    Alike,
    Aspect,
    IllPosed,
    Label,
    Not,
    Ranked,
    Reference,
    Related,
    Same,
    Things,
)
from smtvqa.world.english.picture import Picture, each

_OF_NEIGHBOURS = [*DIRECTIONS, "above", "below", "touching", "hidden by", "hiding"]
_OF_NEIGHBOURS += ["on", "under"] * 3  # few pairs of objects have these


def _attribute_of(draw: Drawer, phrase: str, name: str, subject: Reference) -> Question:
    slots: dict[str, object] = {"A": subject, "T": Aspect((name,))}
    if not subject.is_plural and draw.chance(0.55 if phrase == "identify" else 0.29):
        slots["H"], slots["B"] = split(draw, subject.things)
        phrase += ".split"
    elif subject.is_plural and not isinstance(subject.things.pick, Ranked) and draw.chance(0.2):
        slots["H"], slots["B"] = split(draw, subject.things)
        phrase += ".several"
    else:
        phrase += ".whole"
    return Question(
        "query",
        phrase,
        slots,
        lambda it: value_of(it, name, subject.members(it)),
        subject.is_plural,
    )


def attribute(draw: Drawer) -> Question:
    name = draw.attribute()
    return _attribute_of(draw, "attribute", name, draw.one(draw.depth(), [name], plain=0.3))


def shared_attribute(draw: Drawer) -> Question:
    name = draw.attribute()
    if draw.chance(0.3):
        aspect = draw.aspect(several=0.65)
        named = [name, *aspect.names * (not aspect.is_all)]
        subject = Reference(
            Things(draw.labels(draw.anchor(), draw.chance(0.5), named), Alike(aspect)), "all"
        )
    elif draw.chance(0.15):
        first, second = two_objects(draw, [name], depth=0)

        def answer(picture: Picture) -> str:
            return value_of(picture, name, first.members(picture) | second.members(picture))

        slots = {"A": first, "R": second, "T": Aspect((name,))}
        return Question("query", "attribute.pair", slots, answer, True)
    else:
        subject = draw.several(1, [name], plain=0.65)
    return _attribute_of(draw, "attribute", name, subject)


def common_attribute(draw: Drawer) -> Question:
    """What one thing of each of two sorts has."""
    name = draw.attribute()
    whole, slots = two_sorts(draw, Aspect((name,)))
    return Question(
        "query", "attribute.common", slots, lambda it: value_of(it, name, whole.members(it))
    )


def the_other(draw: Drawer) -> Question:
    """Of two, the one that lacks a label."""
    name = draw.attribute()
    pair = draw.several(0, [name])
    objects = pair.members(draw.picture)
    named = [it for it in draw.values if it != name] if draw.chance(0.7) else []
    one = Things(draw.labels(draw.anchor(objects), 1, named))
    other = Reference(Things([*pair.things.conditions, Not(one)]))

    def answer(picture: Picture) -> str:
        if pair.members(picture).bit_count() != 2 or other.things.count(picture) != 1:
            raise IllPosed
        return value_of(picture, name, other.members(picture))

    slots = {"A": pair.things, "B": one, "T": Aspect((name,)), "whole": other.things}
    return Question("query", "the_other", slots, answer)


def identify(draw: Drawer) -> Question:
    if draw.noun not in draw.values:
        raise IllPosed
    return _attribute_of(draw, "identify", draw.noun, draw.one(2, [draw.noun], plain=0.35))


def neighbour(draw: Drawer) -> Question:
    """As in "What is on the cube?" and "What is the cube behind?", where one word says it all."""
    if draw.noun not in draw.values:
        raise IllPosed
    subject = Reference(Things([Related(draw.choice(_OF_NEIGHBOURS), draw.one(0, plain=1))]))
    return _attribute_of(draw, "identify", draw.noun, subject)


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


def choose_label(draw: Drawer) -> Question:
    name = draw.attribute()
    subject = draw.several(0, [name]) if draw.chance(0.15) else draw.one(2, [name], plain=0.6)
    value = value_of(draw.picture, name, subject.members(draw.picture))
    others = [it for it in draw.values[name] if it != value]
    offered = [value, *draw.rng.sample(others, min(len(others), 1 + draw.chance(0.1)))]
    if len(offered) < 2:
        raise IllPosed
    draw.rng.shuffle(offered)

    def answer(picture: Picture) -> str:
        if (value := value_of(picture, name, subject.members(picture))) not in offered:
            raise IllPosed
        return value

    options = {slot: Things([Label(name, (it,))]) for slot, it in zip("BCD", offered, strict=False)}
    slots = {"A": subject, "T": Aspect((name,)), **options}
    phrase = "choose_label.two" if len(offered) == 2 else "choose_label.three"
    return Question("choice", phrase, slots, answer, subject.is_plural)


def choose_size(draw: Drawer) -> Question:
    """The answer to "bigger or smaller?" is the subject's size, where there are two sizes."""
    if len(draw.values.get("size", ())) != 2:
        raise IllPosed
    first, second = two_objects(draw, ["size"], depth=0)
    unlike = Things([Same(Aspect(("size",)), second, is_same=False)])

    def answer(picture: Picture) -> str:
        return value_of(picture, "size", first.members(picture) & unlike.members(picture))

    return Question("choice", "choose_size", {"A": first, "R": second}, answer)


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
        return value_of(
            picture, name, pick.select(picture, first.members(picture) | second.members(picture))
        )

    slots = {"A": first, "B": second, "O": order, "P": pick}
    return Question("choice", "choose_object", slots, answer)
