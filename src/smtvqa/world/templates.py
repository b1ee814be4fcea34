"""Question templates: a program with open slots, and texts that mention the slots."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import NamedTuple

from smtvqa.programs.executor import FUNCTIONS, check_types
from smtvqa.schema import ATTRIBUTES, Program, Step
from smtvqa.world.rules import CLEVR_RULES, Rules

SLOT = re.compile(r"<[^<>\s]+>")
_OPTIONAL = re.compile(r"\[([^\[\]]*)\]")
_DESCRIPTION = re.compile(r"(relate_)?filter(?:_(unique|count|exist))?")

Values = Mapping[str, str]  # slot -> value; a slot that is left out stays empty


class Node(NamedTuple):
    """A function, or a description such as `relate_filter_unique` that expands to several."""

    type: str
    inputs: tuple[int, ...] = ()
    slots: tuple[str, ...] = ()


class Description(NamedTuple):
    """What a description node does: maybe a relation, then filters, then maybe a function."""

    relation_slot: str | None
    filter_slots: tuple[str, ...]  # by attribute; "" where it is never named
    usable: tuple[bool, ...]
    then: str | None
    # What the input would be without each relation that must matter: a node, or None for all.
    must_narrow: tuple[int | None, ...]


@dataclass(frozen=True, eq=False)
class Template:
    file: str
    family: int  # a family's templates share one quota of questions
    texts: Sequence[str]
    nodes: Sequence[Node]
    slot_kinds: Mapping[str, str]  # slot -> an attribute, or "relation"
    synonyms: Mapping[str, Sequence[str]]
    empty_slots: frozenset[str] = frozenset()
    unequal_slots: Sequence[tuple[str, str]] = ()
    unequal_nodes: Sequence[tuple[int, int]] = ()
    rules: Rules = CLEVR_RULES
    weight: float = 1.0  # within the family

    @cached_property
    def descriptions(self) -> list[Description | None]:
        return [self._description(node) for node in self.nodes]

    @cached_property
    def skeleton(self) -> Program:
        """The longest program that the template yields, with `*` for every value."""
        return self.program({slot: "*" for slot in self.slot_kinds if slot not in self.empty_slots})

    @cached_property
    def answer_kind(self) -> str:
        return check_types(self.skeleton)

    def program(self, values: Values) -> Program:
        steps: list[Step] = []
        ends: list[int] = []  # the step that holds each node's result
        for node, description in zip(self.nodes, self.descriptions, strict=True):
            inputs = tuple([ends[i] for i in node.inputs])
            if description is None:
                chosen = tuple([values[slot] for slot in node.slots if slot in values])
                skipped = node.type.startswith("filter_") and not chosen
                calls = [] if skipped else [(node.type, chosen)]
            else:
                calls = _expand(description, values)
            for function, chosen in calls:
                steps.append(Step(function, inputs, chosen))
                inputs = (len(steps) - 1,)
            ends.append(inputs[0])
        return tuple(steps)

    def wording(self, values: Values, rng: Random) -> str:
        words = {
            slot: values.get(slot, "thing" if kind == "shape" else "")
            for slot, kind in self.slot_kinds.items()
        }

        def synonym(slot: re.Match[str]) -> str:
            word = words[slot[0]]
            return rng.choice(self.synonyms[word]) if word in self.synonyms else word

        text, optional_parts = SLOT.sub(synonym, rng.choice(self.texts)), 1
        while optional_parts:
            text, optional_parts = _OPTIONAL.subn(lambda m: m[1] * (rng.random() < 0.5), text)
        text = " ".join(text.split())
        if "other " in text and _plainly_different(words):
            text = text.replace(" other ", " ").replace(" another ", " a ")
        return text

    def _description(self, node: Node) -> Description | None:
        match = _DESCRIPTION.fullmatch(node.type)
        if match is None or node.type in FUNCTIONS:
            return None
        slots = {self.slot_kinds[slot]: slot for slot in node.slots if slot not in self.empty_slots}
        relation_slot = slots["relation"] if match[1] else None
        filter_slots = tuple(slots.get(name, "") for name in ATTRIBUTES)
        usable = tuple(map(bool, filter_slots))
        return Description(relation_slot, filter_slots, usable, match[2], self._must_narrow(node))

    def _must_narrow(self, node: Node) -> tuple[int | None, ...]:
        def must_matter(place: int) -> bool:
            kind = self.nodes[place].type
            return kind in FUNCTIONS and kind.startswith(self.rules.must_matter)

        for place in node.inputs:
            if must_matter(place):
                return (None,)
            if self.nodes[place].type == "intersect":
                sides = itertools.permutations(self.nodes[place].inputs, 2)
                return tuple(kept for dropped, kept in sides if must_matter(dropped))
        return ()


def _expand(description: Description, values: Values) -> list[tuple[str, tuple[str, ...]]]:
    calls: list[tuple[str, tuple[str, ...]]] = []
    if description.relation_slot:
        calls.append(("relate", (values[description.relation_slot],)))
    for attribute, slot in zip(ATTRIBUTES, description.filter_slots, strict=True):
        if slot in values:
            calls.append((f"filter_{attribute}", (values[slot],)))
    if description.then:
        calls.append((description.then, ()))
    return calls


_TWO_DESCRIPTIONS = {f"<{letter}{suffix}>" for letter in "ZCMS" for suffix in ("", "2")}


def _plainly_different(words: Values) -> bool:
    """CLEVR drops "other" when its two descriptions name different values of one attribute."""
    if words.keys() != _TWO_DESCRIPTIONS:
        return False
    pairs = [(words[f"<{letter}>"], words[f"<{letter}2>"]) for letter in "ZCMS"]
    return any(first and second and first != second for first, second in pairs)
