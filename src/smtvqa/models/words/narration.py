"""What the programs that answered did, step by step and in plain words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from smtvqa.core.batch import Narrative, Passage
from smtvqa.core.schema import Attributes, Ints
from smtvqa.models.words.answering import Verdict
from smtvqa.models.words.machine import ANY, Machine
from smtvqa.models.words.objects import Bits, Objects, packed, unpacked
from smtvqa.models.words.program import (
    HALVES,
    LINKS,
    OF_TWO_SETS,
    Programs,
    question_options,
    word_options,
)

# What a step can be said to do, for reports. A step that does several things counts as the last.
KINDS = ("filter", "pick", "quantify", "negate", "relate", "match", "twins", "move")
_USES = {"keep": "keeps {}", "drop": "drops {}", "add": "adds {}"}
_PICKS = {
    "odd": "the odd one in {attribute}",
    "one of each": "one of each {attribute}",
    "nearest": "the nearest",
    "farthest": "the farthest",
}
_RANKS = {"nth": "takes number {n} in the order", "first n": "takes the first {n} in the order"}
_OPERATORS = {
    "negate": ("negate", "goes to all others"),
    "nearest to": ("relate", "goes to the others, to pick the nearest"),
    "farthest from": ("relate", "goes to the others, to pick the farthest"),
    "between": ("relate", "goes to what is between"),
    "twins": ("twins", "keeps those like another of them in {attribute}"),
    "together": ("twins", "keeps those that touch another of them"),
    "same": ("match", "goes to the others that are the same in {attribute}"),
    "different": ("match", "goes to those that differ in {attribute}"),
} | {it: ("relate", f"goes to what is {it} it") for it in LINKS[:-2]}
_STATEMENTS = {
    "claim": "Tests: are there {claim}?",
    "uniform": "Tests: are they all the same in {subject}?",
    "varied": "Tests: do they differ in {subject}?",
    "count": "Counts the selected objects.",
    "kinds": "Counts their kinds of {subject}.",
    "describe": "Names the selected object's {subject}.",
    "commonest": "Names their commonest {subject}.",
    "rarest": "Names their rarest {subject}.",
    "where": "Says where the selected object is.",
    "left or right": "Says whether it is on the left or the right.",
    "front or back": "Says whether it is at the front or the back.",
    "overlap": "Tests: are {claim} of them among those put aside?",
    "both claims": "Tests: are there {claim} of these, and {second_claim} of those put aside?",
    "all": "Tests: are they all among those put aside?",
    "most": "Tests: are most of them among those put aside?",
    "more": "Tests: are there more of them than were put aside?",
    "fewer": "Tests: are there fewer of them than were put aside?",
    "as many": "Tests: are there as many of them as were put aside?",
    "alike": "Tests: are they the same in {subject} as those put aside?",
    "unlike": "Tests: do they differ in {subject} from those put aside?",
    "difference": "Counts by how many they differ from those put aside.",
    "left or right of": "Says whether it is left or right of what was put aside.",
    "in front of or behind": "Says whether it is in front of or behind what was put aside.",
}


@dataclass(frozen=True)
class Narrator(Sequence[Narrative]):
    """A question's narrative is made when it is asked for, which `evaluate` never does."""

    programs: Programs
    verdicts: Sequence[Verdict]
    objects: Objects
    attributes: Attributes
    tokens: Sequence[Sequence[tuple[int, ...]]]  # for each question, the places of each step's word

    def __len__(self) -> int:
        return len(self.verdicts)

    def __getitem__(self, n: int) -> Narrative:  # type: ignore[override]
        machine = Machine(self.programs.take(np.array([n])), self.objects, np.array([n]))
        meant_at, member = self.verdicts[n].meant or (-1, 0)
        meaning = np.array([meant_at]), packed(np.arange(self.objects.count)[None] == member)
        passages, tokens = [], list[int]()
        for step, own in enumerate(self.tokens[n]):
            before = machine.set_R.copy()
            machine.describe(step, meaning)
            kinds, actions = self._actions(n, step)
            if step == meant_at:
                actions.insert(0, "takes one of the several that fit")
            elif not actions and (machine.set_R != before).any():
                actions.append("completes the pick")
            machine.operate(step)
            selected = machine.set_R[0].copy()
            machine.move(step)
            move = self._move(n, step)
            tokens += own
            if actions or move != "none":
                selected = machine.set_R[0] if move == "close" else selected
                kind = (kinds or ["pick" if actions else "move"])[-1]
                waiting = self._members(machine.waiting()[0])
                passages.append(
                    Passage(
                        tuple(sorted(tokens)),
                        kind,
                        ", ".join(actions),
                        move,
                        self._members(selected),
                        waiting,
                    )
                )
                tokens = []
        machine.finish(meaning)
        statement, subject = (self._option(it, n, 0) for it in ("statement", "subject"))
        ending = _STATEMENTS[statement].format(
            subject="label among those offered" if subject == "offered" else subject,
            claim=_amount(machine.claim.range_R2[0]),
            second_claim=_amount(machine.second_claim.range_R2[0]),
        )
        others = self._members(machine.second_R[0]) if statement in OF_TWO_SETS else None
        return Narrative(passages, statement, ending, self._members(machine.set_R[0]), others)

    def description(self, n: int, step: int) -> tuple[int, ...]:
        """The tokens of the description that is complete at that step."""
        said = [
            it
            for it in range(min(step + 1, len(self.tokens[n])))
            if any(self._actions(n, it)[0]) or self._move(n, it) != "none"
        ]
        start, depth = 0, 0
        for it in reversed(said):
            move = self._move(n, it)
            depth += (move == "close") - (move in ("and", "or", "aside") and it < step)
            if depth < 0:
                start = it + 1
                break
        if not (said := [it for it in said if it >= start]):
            return ()
        last = step if step < len(self.tokens[n]) else said[-1]
        first = said[0]
        # A noun such as "thing" does nothing, yet belongs to the description.
        if (
            first > start
            and self.tokens[n][first - 1] > self.tokens[n][first]
            and self._is_adjective(n, first)
        ):
            first -= 1
        return tuple(sorted(it for own in self.tokens[n][first : last + 1] for it in own))

    def _is_adjective(self, n: int, step: int) -> bool:
        *_, nouns = self.attributes.values()
        return self._option("label", n, step) not in nouns

    @cached_property
    def _options(self) -> Mapping[str, Sequence[str]]:
        return word_options(self.attributes) | question_options(self.attributes)

    def _option(self, name: str, n: int, step: int) -> str:
        return self._options[name][self.programs.choices[name][step, n]]

    def _move(self, n: int, step: int) -> str:
        is_cut = self._option("statement", n, 0) in OF_TWO_SETS and self.programs.cut_R[n] == step
        return "aside" if is_cut else self._option("move", n, step)

    def _actions(self, n: int, step: int) -> tuple[list[str], list[str]]:
        """Their kinds, and what they do."""
        chosen = {it: self._option(it, n, step) for it in word_options(self.attributes)}
        number, actions = self.programs.number_LR[step, n], []
        if self.programs.label_LR[step, n]:
            label = (
                f"the {chosen['label']}"
                if chosen["label"] in HALVES
                else f"what is {chosen['label']}"
            )
            actions.append(("filter", _USES[chosen["use"]].format(label)))
        if self.programs.pick_LR[step, n]:
            pick = _PICKS.get(chosen["pick"], "the {pick}").format_map(chosen)
            actions.append(("pick", f"will pick {pick}"))
        if self.programs.rank_LR[step, n]:
            actions.append(("pick", _RANKS[chosen["rank"]].format(n=number)))
        if self.programs.quantifier_LR[step, n]:
            amount = chosen["quantifier"].removesuffix(" n")
            actions.append(
                (
                    "quantify",
                    f"asks for {amount}" + (f" {number}" if amount != chosen["quantifier"] else ""),
                )
            )
        if self.programs.operator_LR[step, n]:
            kind, action = _OPERATORS[chosen["operator"]]
            actions.append((kind, action.format_map(chosen)))
        return [it[0] for it in actions], [it[1] for it in actions]

    def _members(self, objects: Bits) -> list[float]:
        return unpacked(objects, self.objects.count).astype(float).tolist()


def _amount(range_2: Ints) -> str:
    least, most = range_2.tolist()
    if least == most:
        return f"exactly {least}" if least else "none"
    return (
        f"at most {most}"
        if least == 0 and most < ANY
        else "any"
        if least == 1
        else f"at least {least}"
    )
