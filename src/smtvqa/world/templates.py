"""Question templates: their rules, their slots, and the files that hold them."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from smtvqa.core.errors import InputError, unknown_name
from smtvqa.core.files import read_json
from smtvqa.core.schema import ATTRIBUTES, CLOSURE_TESTS, Program, Step
from smtvqa.world.programs import FUNCTIONS, VALUES, IllPosed, SceneIndex, check_types, run

# The rules by which CLEVR's and CLOSURE's generators refuse a well-posed question.


@dataclass(frozen=True)
class Rules:
    counts: range  # the numbers that may be an answer
    most_allowed: Callable[[Collection[int]], float]  # all tallies -> the highest that may grow
    must_matter: tuple[str, ...]  # functions whose removal has to change the answer
    guesses: bool  # in that check, `unique` picks one of several objects instead of failing

    def answers(self, kind: str) -> Collection[Any]:
        return {"truth": (True, False), "number": self.counts, **ATTRIBUTES}[kind]

    def is_degenerate(self, program: Program, scene: SceneIndex, answer: Any, rng: Random) -> bool:
        """Whether some relation can be replaced by the whole scene and keep the answer."""
        functions = FUNCTIONS
        if self.guesses:
            unique = replace(FUNCTIONS["unique"], run=lambda _, things: _any_one(things, rng))
            functions = {**FUNCTIONS, "unique": unique}
        for place, step in enumerate(program):
            if step.function.startswith(self.must_matter):
                shortened = (*program[:place], Step("scene"), *program[place + 1 :])
                try:
                    if run(shortened, scene, functions) == answer:
                        return True
                except IllPosed:
                    continue
        return False


def _any_one(things: int, rng: Random) -> int:
    if not things:
        raise IllPosed("no object fits")
    return 1 << rng.choice([i for i in range(things.bit_length()) if things >> i & 1])


def _near_the_runner_up(tallies: Collection[int]) -> float:
    ranked = sorted(tallies)
    return min(1.1 * ranked[-2], 5 * max(ranked[len(ranked) // 2], 5))


def _near_the_rarest(tallies: Collection[int]) -> float:
    return 1.1 * min(tallies)


CLEVR_RULES = Rules(range(11), _near_the_runner_up, must_matter=(), guesses=False)
CLEVR_BARE_RELATE_RULES = replace(CLEVR_RULES, must_matter=("relate",))
CLOSURE_RULES = Rules(range(1, 4), _near_the_rarest, must_matter=("relate", "same_"), guesses=True)
# Without a relation a set only grows, so the check would refuse nearly every "yes".
CLOSURE_EMBED_RULES = replace(CLOSURE_RULES, must_matter=())


def rules_for(file_stem: str, node_types: Collection[str]) -> Rules:
    """The format does not say whose rules apply, so CLOSURE's files are known by name."""
    for test, upstream_name in CLOSURE_TESTS.items():
        if file_stem in (test, upstream_name):
            return CLOSURE_EMBED_RULES if test.startswith("embed") else CLOSURE_RULES
    return CLEVR_BARE_RELATE_RULES if "relate" in node_types else CLEVR_RULES


# Question templates: a program with open slots, and texts that mention the slots.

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
            text, optional_parts = _OPTIONAL.subn(
                lambda m: m[1] if rng.random() < 0.5 else "", text
            )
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


# Loads templates in the public format of CLEVR and CLOSURE.

_NOT_TEMPLATES = ("synonyms.json", "metadata.json", "properties.json", "CoGenT_", ".")


def load_templates(folder: Path) -> list[Template]:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder of templates")
    paths = [p for p in sorted(folder.glob("*.json")) if not p.name.startswith(_NOT_TEMPLATES)]
    if not paths:
        below = sorted({str(path.parent) for path in folder.glob("*/*.json")})
        advice = f" Name one of its folders: {', '.join(below)}." if below else ""
        raise InputError(f"{folder} holds no template files.{advice}")
    synonyms = _read_synonyms(folder)
    _check_metadata(folder)

    templates = []
    for path in paths:
        records = read_json(path)
        if not isinstance(records, list) or not records:
            raise InputError(f"{path}: a template file is a JSON list of templates")
        for family, record in enumerate(records):
            place = f"{path}, template {family}"
            try:
                templates.append(_template(record, path, family, synonyms))
            except InputError as error:
                raise InputError(f"{place}: {error}") from error
            except KeyError as error:
                raise InputError(f"{place}: {error} is missing") from error
            except (AttributeError, IndexError, TypeError, ValueError) as error:
                raise InputError(f"{place}: not in CLEVR's template format ({error})") from error
    return templates


def _companion(folder: Path, name: str) -> Path | None:
    return next((p for p in (folder / name, folder.resolve().parent / name) if p.is_file()), None)


def _read_synonyms(folder: Path) -> dict[str, list[str]]:
    path = _companion(folder, "synonyms.json")
    if path is None:
        raise InputError(f"{folder}: synonyms.json is in neither this folder nor its parent")
    synonyms = read_json(path)
    if not isinstance(synonyms, dict):
        raise InputError(f"{path}: expected an object that maps each word to a list of words")
    for word, others in synonyms.items():
        if not _is_text_list(others):
            raise InputError(f"{path}: {word!r} must map to a list of words")
    return synonyms


def _check_metadata(folder: Path) -> None:
    path = _companion(folder, "metadata.json")
    if path is None:
        return
    metadata = read_json(path)
    types = metadata.get("types") if isinstance(metadata, dict) else None
    for kind, values in VALUES.items():
        listed = types.get(kind.title()) if isinstance(types, dict) else None
        if not _is_text_list(listed) or set(listed or ()) != set(values):
            raise InputError(
                f"{path}: types.{kind.title()} must list {', '.join(values)}, "
                "because generated scenes have exactly those"
            )


def _is_text_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, str) for v in value)


def _template(
    record: Any, path: Path, family: int, synonyms: Mapping[str, Sequence[str]]
) -> Template:
    if not _is_text_list(record["text"]):
        raise InputError("'text' must be a list of sentences")
    kinds = {param["name"]: param["type"].lower() for param in record["params"]}
    nodes = [
        Node(node["type"], tuple(node["inputs"]), tuple(node.get("side_inputs", ())))
        for node in record["nodes"]
    ]
    constraints: dict[str, list[Any]] = {"NULL": [], "NEQ": [], "OUT_NEQ": []}
    for constraint in record.get("constraints", ()):
        if constraint["type"] not in constraints:
            raise InputError(unknown_name("constraint", constraint["type"], constraints))
        constraints[constraint["type"]].append(constraint["params"])

    template = Template(
        file=path.name,
        family=family,
        texts=record["text"],
        nodes=nodes,
        slot_kinds={slot: kinds[slot] for node in nodes for slot in node.slots},
        synonyms=synonyms,
        empty_slots=frozenset(slot for slots in constraints["NULL"] for slot in slots),
        unequal_slots=[(a, b) for a, b in constraints["NEQ"]],
        unequal_nodes=[(a, b) for a, b in constraints["OUT_NEQ"]],
        rules=rules_for(path.stem, [node.type for node in nodes]),
    )
    _check_slots(template)
    _check_nodes(template)
    return template


def _check_slots(template: Template) -> None:
    slots = template.slot_kinds
    for slot, uses in Counter(slot for node in template.nodes for slot in node.slots).items():
        if slots[slot] not in VALUES:
            raise InputError(unknown_name("parameter type", slots[slot], VALUES))
        if uses > 1:
            raise InputError(f"{slot} is a side input of more than one node")
    for slot in template.empty_slots.union(*template.unequal_slots) - slots.keys():
        raise InputError(f"a constraint names {slot}, which no node takes")
    for text in template.texts:
        mentioned = set(SLOT.findall(text))
        for slot in sorted(mentioned - slots.keys()):
            raise InputError(f"the text {text!r} mentions {slot}, which no node takes")
        # A value that the text left out would make the answer wrong for the words.
        for slot in sorted(slots.keys() - mentioned - template.empty_slots):
            raise InputError(f"the text {text!r} does not mention {slot}")


def _check_nodes(template: Template) -> None:
    for place, node in enumerate(template.nodes):
        if not all(earlier in range(place) for earlier in node.inputs):
            raise InputError(f"the inputs of node {place} must be earlier nodes")
        kinds = [template.slot_kinds[slot] for slot in node.slots]
        if node.type in FUNCTIONS:
            value = FUNCTIONS[node.type].value
            if kinds != ([value] if value else []):
                raise InputError(f"node {place} ({node.type}) cannot take {node.slots}")
        elif len(set(kinds)) < len(kinds) or ("relation" in kinds) != ("relate" in node.type):
            raise InputError(f"node {place} ({node.type}) cannot take {node.slots}")
    for pair in template.unequal_nodes:
        if not all(place in range(len(template.nodes)) for place in pair):
            raise InputError(f"OUT_NEQ names nodes {list(pair)}, of {len(template.nodes)} nodes")
    _ = template.answer_kind  # checks the types of the whole program
