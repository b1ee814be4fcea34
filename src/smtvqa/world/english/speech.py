"""Puts meanings into words. The public methods of the speaker are the roles of slots.

A phrase that follows a noun belongs to the nearest noun before it, so one that ends in a
description of its own always comes last.
"""

import re
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, TypeVar

from smtvqa.world.english.meanings import (
    Aspect,
    Either,
    IllPosed,
    Label,
    Meaning,
    Not,
    Ranked,
    Reference,
    Same,
    Step,
    Things,
)
from smtvqa.world.english.phrasebook import (
    Agreeing,
    Choice,
    Guard,
    Include,
    Line,
    Slot,
)
from smtvqa.world.english.picture import Picture, each
from smtvqa.world.english.wording import Entry, Lexicon, plural

T = TypeVar("T")

NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_ORDINALS = {2: ("second", "2nd"), 3: ("third", "3rd"), 4: ("fourth", "4th")}
_TRIES = 12
_ENDS_IN_IT, _CLAUSE_END = re.compile(r"(?<!is)(?<!not) it( are there)?\W*$"), re.compile("[;.,]")


class Unsayable(Exception):
    """This line of a phrase does not suit its slots."""


class Speaker:
    picture: Picture

    def __init__(self, lexicon: Lexicon, rng: Random) -> None:
        self.lexicon, self.phrases, self.random = lexicon, lexicon.phrases, rng.random
        self._introduced: Reference | None = None
        usual = ["size", *(it for it in lexicon.names if it != "size")]
        self._place_of_adjective = {name: n for n, name in enumerate(usual)}

    def question(self, phrase: str, many: bool, slots: Mapping[str, Any]) -> str:
        """Now and then a sentence of its own introduces the object that a relation ends in."""
        if self.random() < 0.06:
            parts = (
                it for slot in slots.values() if isinstance(slot, Meaning) for it in slot.walk()
            )
            referents = [it.slots.get("R") for it in parts if isinstance(it, Step)]
            last = next((it for it in referents if isinstance(it, Reference)), None)
            if last and last.determiner == "the":
                start = self.say("introduction", False, {"A": last})
                self._introduced = last
                try:
                    text = self.say(phrase, many, slots)
                finally:
                    self._introduced = None
                if _ENDS_IN_IT.search(text) and not _CLAUSE_END.search(text[:-1]):
                    return f"{start} {text}"
        return self.say(phrase, many, slots)

    def say(self, phrase: str, many: bool = False, slots: Mapping[str, Any] = {}) -> str:
        """`many` is whether the subject is plural."""
        lines = self.phrases.get(phrase)
        for _ in range(min(_TRIES, 2 * len(lines)) if lines else 0):
            try:
                return self._line(self._choice(lines or ()), many, slots)
            except Unsayable:
                continue
        raise Unsayable

    def _line(self, line: Line, many: bool, slots: Mapping[str, Any]) -> str:
        text = ""
        for item in line:
            if type(item) is str:
                text += item
            elif type(item) is Choice:
                text += self._line(item.lines[int(self.random() * len(item.lines))], many, slots)
            elif type(item) is Slot:
                text += getattr(self, item.role)(slots[item.name], many)
            elif type(item) is Include:
                text += self.say(item.phrase, many, slots)
            elif type(item) is Agreeing:
                text += item[many]
            elif type(item) is Guard and not self._is(slots[item.name], item.value):
                raise Unsayable
        return text

    def _is(self, part: object, value: str) -> bool:
        match part:
            case Aspect(names) if value == "quality":  # for there is no "kind of type"
                return "kind" not in self.lexicon.names[names[0]]
            case Aspect(names):
                return names == (self.lexicon.noun if value == "noun" else value,)
            case Things(conditions, pick):
                match value:
                    case "everything" | "described":
                        return bool(part.parts) == (value == "described")
                    case "labels":
                        return not pick and all(map(_is_closed, conditions))
                    case "short":
                        return len(part.parts) == 1
                    case "two":
                        return self._size(part) == 2
                    case "named":
                        return self._noun_of(conditions) is not None
                    case "no choice":
                        return all(it.operator != "or" for it in conditions)
                    case "compared":
                        return any(isinstance(it, Same) for it in conditions)
                return not pick and [getattr(it, "values", ()) for it in conditions] == [(value,)]
            case Reference(things) if value == "fitting":
                return self._size(things) == 1
            case Reference(things, determiner):
                return determiner == value or self._is(things, value)
        return str(part) == value

    def _choice(self, items: Sequence[T]) -> T:
        if not items:
            raise Unsayable
        return items[int(self.random() * len(items))]

    # Roles of any slot.

    def said(self, part: object, many: bool) -> str:
        """In the usual way. Things are then plural and have no determiner."""
        match part:
            case Reference():
                return self._reference(part)
            case Things():
                return self._nominal(_numberless(part), True)
            case Aspect(names):
                said = [self._choice(self.lexicon.names[it]) for it in names]
                return self._listed(sorted(said, key=lambda _: self.random()), "and")
            case int():
                return NUMBERS[part] if part < len(NUMBERS) and self.random() < 0.72 else str(part)
        return str(part)

    def several(self, number: int, many: bool) -> str:
        if number < 2:
            raise Unsayable
        return self.said(number, many)

    def ordinal(self, number: int, many: bool) -> str:
        return _ORDINALS[number][self.random() < 0.1]

    def nth(self, things: Things, many: bool) -> str:
        assert isinstance(things.pick, Ranked)
        return self.ordinal(things.pick.stop, many)

    def plural(self, aspect: Aspect, many: bool) -> str:
        return self._listed(
            [plural(self._choice(self.lexicon.names[it])) for it in aspect.names], "and"
        )

    def qualities(self, aspect: Aspect, many: bool) -> str:
        """Without the attribute that a noun has already settled."""
        if not (names := tuple(it for it in aspect.names if it != self.lexicon.noun)):
            raise Unsayable
        return self.said(Aspect(names), many)

    def aspect(self, things: Things, many: bool) -> str:
        """The name of the attribute that their one condition is about."""
        match things.parts:
            case [Label(name)]:
                return self._choice(self.lexicon.names[name])
            case [Same(aspect, _, True)]:
                return self.said(aspect, many)
        raise Unsayable

    # Roles of things and references as noun phrases.

    def bare(self, part: Things | Reference, many: bool) -> str:
        """With no determiner, in the number of the subject."""
        return self._nominal(_numberless(_things(part)), many)

    def single(self, part: Things | Reference, many: bool) -> str:
        return self._nominal(_numberless(_things(part)), False)

    def counted(self, part: Things | Reference, many: bool) -> str:
        """A plural in which "and" may join alternatives: "red and blue cubes"."""
        return self._counted(_numberless(_things(part)))

    def other(self, things: Things, many: bool) -> str:
        """Perhaps the word "other", where things are compared with an object."""
        return "other" if self.random() < 0.3 and self._is(things, "compared") else ""

    def the(self, part: Things | Reference, many: bool) -> str:
        """A definite plural, as in "how many of the cubes"."""
        if 0 < self._size(_things(part)) < 2 or (isinstance(part, Things) and not self._size(part)):
            raise Unsayable
        return self._reference(Reference(_things(part), "all"))

    def unnumbered(self, reference: Reference, many: bool) -> str:
        if reference.things.pick:
            return self._reference(reference)
        return f"{self.say('the plural')} {self.counted(reference, many)}"

    def numbered(self, part: Things | Reference, many: bool) -> str:
        """As in "all three cubes"."""
        if not 2 <= (size := self._size(_things(part))) <= len(NUMBERS):
            raise Unsayable
        return f"{self.said(size, many)} {self._counted(_things(part))}"

    def how_many(self, reference: Reference, many: bool) -> str:
        return self.several(self._size(reference.things), many)

    def coupled(self, reference: Reference, many: bool) -> str:
        """Two objects with one singular noun: "red and blue cube"."""
        if self._is(reference, "no choice") or reference.things.pick:
            raise Unsayable
        return self._nominal(reference.things, False, "and")

    def adjectives(self, things: Things, many: bool) -> str:
        """With the noun left out, as in "more shiny than matte cubes"."""
        if things.pick or not things.conditions:
            raise Unsayable
        if any(
            type(it) is not Label or it.attribute == self.lexicon.noun for it in things.conditions
        ):
            raise Unsayable
        return " ".join([self._before(it, "or") for it in things.conditions])

    # Roles of things as predicates.

    def be(self, part: Things | Reference, many: bool) -> str:
        """What follows "is" or "are"."""
        things = _things(part)
        conditions = things.conditions
        if things.pick and not conditions:
            return self._step(things.pick, "is", many)
        if things.pick:
            return f"the {self._nominal(things, many)}"
        if len(conditions) == 1 and (type(conditions[0]) is not Label or self.random() < 0.97):
            return self._condition(conditions[0], many)
        if not conditions:
            raise Unsayable
        if self.random() < 0.65 if self._noun_of(conditions) else len(conditions) == 1:
            return self.a(things, many)
        said = self._joined([self._condition(it, many) for it in _closed_first(conditions)])
        return self._both(said, conditions)

    def one(self, things: Things, many: bool) -> str:
        """What follows "is"."""
        return self.be(things, False)

    def single_after(self, things: Things, many: bool) -> str:
        return self.after(things, False)

    def denied(self, things: Things, many: bool) -> str:
        """What follows "not", which would seem to end at an "and"."""
        return self.a(things, many) if len(things.conditions) > 1 else self.be(things, many)

    def a(self, things: Things, many: bool) -> str:
        return self._nominal(things, True) if many else f"a {self._nominal(things, False)}"

    def does(self, things: Things, many: bool) -> str:
        """A verb other than "be", with its object."""
        if len(things.parts) != 1:
            raise Unsayable
        step = things.pick or things.conditions[0]
        if isinstance(step, Label):
            if self.random() < 0.3 and self._entries(step)[0].abilities:
                return f"{self.say('can')} {self.can(things, many)}"
            features = [self._choice(it.features) for it in self._entries(step)]
            return f"{'have' if many else 'has'} {self._listed(features, 'or')}"
        return self._step(step, "does", many)

    def can(self, things: Things, many: bool) -> str:
        match things:
            case Things([Label(name, [value])], None):
                return self._choice(self.lexicon.entries[name, value].abilities)
        raise Unsayable

    def inverse(self, things: Things, many: bool) -> str:
        """How the object that they are related to lies to them: "behind" for "in front of"."""
        self.relatum(things, many)
        return self._step(things.pick or things.conditions[0], "inverse", many)

    def relatum(self, things: Things, many: bool) -> str:
        match things.parts:
            case [Step(slots={"R": Reference(determiner="the") as reference})]:
                if self._is(reference, "labels") or isinstance(reference.things.pick, Ranked):
                    return self._reference(reference)
        raise Unsayable

    def do(self, things: Things, many: bool) -> str:
        """After "do" or "does"."""
        said = self.does(things, True)
        if " no " in said or said.startswith(("can", "will", "could")):
            raise Unsayable
        return said.removeprefix("do ")

    def verb(self, things: Things, many: bool) -> str:
        """Any verb, with what follows it."""
        first = things.parts[0] if things.parts else None
        if len(things.conditions) == 2 and not things.pick and self.random() < 0.2:
            conditions = _closed_first(things.conditions)
            if _is_closed(conditions[1]) and self.random() < 0.5:
                conditions.reverse()  # a second verb shows where a negation ends
            return self._listed([self.verb(Things([it]), many) for it in conditions], "and")
        if self.random() < (0.15 if type(first) is Label else 0.4):
            try:
                return self.does(things, many)
            except Unsayable:
                pass
        return f"{'are' if many else 'is'} {self.be(things, many)}"

    def singling(self, things: Things, many: bool) -> str:
        """A verb that tells which one is meant. Only then is "on the left" the leftmost."""
        if things.pick and f"{things.pick.phrases}.the_one_is" in self.phrases:
            return f"is {self._step(things.pick, 'the_one_is', many)}"
        return self.verb(things, many)

    def after(self, things: Things, many: bool) -> str:
        """What follows a noun."""
        if len(things.conditions) == 1 and not things.pick:
            return self._after(things.conditions[0], many)
        return f"{self.say('that')} {self.verb(things, many)}"

    def neither(self, things: Things, many: bool) -> str:
        match things:
            case Things([Label(name, [_, _, *_] as values)], None):
                said = [self._condition(Label(name, (it,)), many) for it in values]
                return f"neither {' nor '.join(said)}"
            case Things([Either(first, second)], None):
                return f"neither {self.be(first, many)} nor {self.be(second, many)}"
        raise Unsayable

    def word(self, things: Things, many: bool) -> str:
        """The one word of a single label, as in "non-metal"."""
        match things:
            case Things([Label(name, [value])], None):
                entry = self.lexicon.entries[name, value]
                word = self._choice(entry.nouns or entry.adjectives)
                if " " not in word and not word.startswith("non"):
                    return word
        raise Unsayable

    # Descriptions.

    def _reference(self, reference: Reference) -> str:
        things, determiner = reference.things, reference.determiner
        if reference is self._introduced:
            return "it"
        if determiner == "all":
            size, is_ranked = self._size(things), isinstance(things.pick, Ranked)
            share = 1 if is_ranked else 0.45 if size == 2 else 0.2 if 2 < size < 6 else 0
            if isinstance(things.pick, Ranked):
                size = things.pick.stop
            number = self.said(size, True) if self.random() < share else ""
            text = f"{self.say('the plural')} {number} {self._counted(things)}"
            if size == 2 and self.random() < 0.12 and self._is(things, "labels"):
                first, second = each(things.members(self.picture))
                if self.picture.related["near"][first] >> second & 1:
                    return f"{text} {self.say('together')}"
            if size > 2 and number and self.random() < 0.15 and self._is(things, "labels"):
                return f"{text} {self.say('in_line')}"
            return text
        if determiner != "the":
            name = f"determiner.{determiner}"
            return self.say(name, False, {"A": things, "N": reference.number})
        if isinstance(things.pick, Ranked) and self.random() < 0.14:
            base = Things(things.conditions)
            try:
                slots = {"A": base, "P": Things((), things.pick), "R": Reference(base, "all")}
                return self.say(f"{things.pick.phrases}.whole", False, slots)
            except Unsayable:
                pass
        return f"{self.say('the' if things.pick else 'the only')} {self._nominal(things, False)}"

    def _counted(self, things: Things) -> str:
        return self._nominal(things, True, "and" if self.random() < 0.6 else "or")

    def _nominal(self, things: Things, many: bool, joiner: str = "or") -> str:
        noun = self._noun_of(things.conditions) if self.random() < 0.955 else None
        if noun and len(noun.values) > 1 and len(things.parts) > 1:
            noun = None  # in "blue cubes and spheres", only the cubes are blue
        before: list[tuple[float, str]] = []
        after: list[Step] = []
        is_shuffled = self.random() < 0.15
        labels_before = 0.98 if self.random() < 0.965 else 0  # "things that are small and red"
        for condition in things.conditions:
            if condition is noun:
                continue
            if isinstance(condition, Either) and len(things.parts) == 1 and self.random() < 0.7:
                first, second = (
                    self._nominal(it, many) for it in (condition.first, condition.second)
                )
                return f"{first} {joiner} {second}"
            is_label = isinstance(condition, Label)
            if self.random() < (labels_before if is_label else 0.7 if things.pick else 0.3):
                try:
                    place = self._place_of_adjective.get(getattr(condition, "attribute", ""), 0.5)
                    said = self._before(condition, joiner, many and not things.pick)
                    before.append((self.random() if is_shuffled else place, said))
                    continue
                except Unsayable:
                    pass
            after.append(condition)

        if noun:
            nouns = [self._choice(it.nouns) for it in self._entries(noun)]
            head = self._listed([plural(it) for it in nouns] if many else nouns, joiner)
        else:
            head = self.say("shape" if self.lexicon.noun == "shape" else "thing", many)
        comma = ", " if len(before) > 1 and self.random() < 0.06 else " "
        if len(before) == 2 and self.random() < 0.03 and self._is(things, "no choice"):
            comma = " and "
        text = f"{comma.join([it for _, it in sorted(before)])} {head}"
        if self.random() < (0.015 if things.parts else 0.04):
            text += f" {self.say('in_view', many)}"
        if len(after) == 1:
            text += f" {self._after(after[0], many)}"
        elif after:
            text += f" {self._all_after(_closed_first(after), many)}"
        return self._picked(text, things.pick, many, after) if things.pick else text

    def _picked(self, text: str, pick: Step, many: bool, after: Sequence[Step]) -> str:
        is_open = not all(map(_is_closed, after))
        has_before = f"{pick.phrases}.before" in self.phrases
        usual = 0.9 if pick.phrases.endswith(("largest", "smallest", "in all")) else 0.35
        if is_open or (has_before and self.random() < (0.8 if after else usual)):
            return f"{self._step(pick, 'before', many)} {text}"
        return f"{text} {self._after(pick, many)}"

    def _all_after(self, conditions: Sequence[Step], many: bool) -> str:
        if self.random() < 0.3:
            verbs = [self.verb(Things([it]), many) for it in conditions]
            return f"{self.say('that')} {self._listed(verbs, 'and')}"
        said = self._joined([self._condition(it, many) for it in conditions])
        if not _is_closed(conditions[0]) and self.random() < 0.5:
            return said
        return f"{self.say('that')} {'are' if many else 'is'} {self._both(said, conditions)}"

    def _both(self, said: str, conditions: Sequence[Step]) -> str:
        return "both " * (len(conditions) == 2 and " and " in said and self.random() < 0.25) + said

    def _before(self, condition: Step, joiner: str, many: bool = False) -> str:
        if isinstance(condition, Label):
            is_relative = many and self.random() < 0.08
            words = [
                self._choice((is_relative and it.plural_adjectives) or it.adjectives)
                for it in self._entries(condition)
            ]
            return self._listed(words, joiner)
        return self._step(condition, "before", False)

    def _after(self, step: Step, many: bool) -> str:
        draw = self.random()
        try:
            if isinstance(step, Label):
                if draw < 0.4 and len(step.values) == 1:
                    entry = self._entries(step)[0]
                    if draw < 0.2:
                        return f"with {self._choice(entry.features)}"
                    return self._choice(
                        [it for it in entry.predicates if it.startswith(("made", "shaped"))]
                    )
            elif draw < (0.35 if isinstance(step, Not | Same) else 0.75):
                has_own = f"{step.phrases}.after" in self.phrases
                return self._step(step, "after" if has_own else "is", many)
        except Unsayable:
            pass
        things = Things([step])
        return f"{self.say('that')} {self.verb(things, many)}"

    def _condition(self, condition: Step, many: bool) -> str:
        """What follows "is" or "are"."""
        if not isinstance(condition, Label):
            return self._step(condition, "is", many)
        said = []
        for entry in self._entries(condition):
            draw = self.random()
            if entry.predicates and draw < (0.18 if "made" in entry.predicates[0] else 0.03):
                said.append(self._choice(entry.predicates))
            elif entry.nouns and (draw < 0.82 or not entry.adjectives):
                noun = self._choice(entry.nouns)
                said.append(plural(noun) if many else f"a {noun}")
            else:
                said.append(self._choice(entry.adjectives))
        return "either " * (len(said) > 1 and self.random() < 0.25) + self._listed(said, "or")

    def _step(self, step: Step, phrase: str, many: bool) -> str:
        return self.say(f"{step.phrases}.{phrase}", many, step.slots)

    def referent(self, reference: Reference, many: bool) -> str:
        """As the object of a relation, where a plural means all of them."""
        if reference.is_plural:
            return self.say("determiner.all", True, {"A": reference})
        return self._reference(reference)

    def _entries(self, label: Label) -> list[Entry]:
        return [self.lexicon.entries[label.attribute, it] for it in label.values]

    def _noun_of(self, conditions: Sequence[Step]) -> Label | None:
        for it in conditions:
            if type(it) is Label and it.attribute == self.lexicon.noun:
                return it
        return None

    def _size(self, things: Things) -> int:
        try:
            return things.count(self.picture)
        except IllPosed:
            return 0

    def _joined(self, claims: Sequence[str]) -> str:
        is_contrast = claims[-1].startswith("not ") != claims[0].startswith("not ")
        draw = self.random()
        joiner = (
            "but" if draw < (0.6 if is_contrast else 0.04) else "and also" if draw > 0.95 else "and"
        )
        return self._listed(claims, joiner)

    def _listed(self, items: Sequence[str], joiner: str) -> str:
        if len(items) == 1:
            return items[0]
        comma = "," * (len(items) > 2 and self.random() < 0.4)
        return f"{', '.join(items[:-1])}{comma} {joiner} {items[-1]}"


def _things(part: Things | Reference) -> Things:
    return part.things if isinstance(part, Reference) else part


def _numberless(things: Things) -> Things:
    """The words "the two largest cubes" cannot do without its number."""
    if isinstance(things.pick, Ranked) and things.pick.stop - things.pick.start > 1:
        raise Unsayable
    return things


def _is_closed(step: Step) -> bool:
    """Whether no later phrase could be taken for a part of this one."""
    return type(step) is Label or all(type(it) is not Reference for it in step.walk())


def _closed_first(conditions: Sequence[Step]) -> list[Step]:
    """A negation comes after the labels, which it would otherwise seem to cover."""
    return sorted(conditions, key=lambda it: (not _is_closed(it), type(it) is not Label))
