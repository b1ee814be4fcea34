"""A program as the few acts that a person would tell apart. Nothing here needs the picture.

A word's choice often takes effect at a later word. The act stands where it does, with the word
that chose it, and a choice that never takes effect has none.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from smtvqa.core.schema import Attributes
from smtvqa.models.words import wording
from smtvqa.models.words.program import LINKS
from smtvqa.models.words.stretches import (
    DETERMINERS,
    PLAIN_NOUNS,
    VERBS,
    Stretches,
    Word,
    clauses_of,
)
from smtvqa.models.words.wording import Choices

# A step, and how far the machine has got with it. The step after the last is `Machine.finish`.
Moment: TypeAlias = tuple[
    int, Literal["start", "described", "narrowed", "operated", "moved", "put aside"]
]
_PICKS_OF_OPERATORS = {"nearest to": "nearest", "farthest from": "farthest"}


@dataclass
class Act:
    kind: str
    operation: str  # which of its kind
    action: str
    moment: Moment  # at which its set is complete
    steps: list[int]  # of the words that it shows
    move: str = "none"
    moved_at: int | None = None


class Acts:
    """Follows the order of `Machine`, and what that lets wait."""

    def __init__(
        self,
        words: Sequence[Word],
        choices: Sequence[Choices],
        attributes: Attributes,
        cut: int | None,
        taken: tuple[int, int] | None,  # a step at which several fit and one is taken, and how many
    ) -> None:
        self.all: list[Act] = []
        self.amount: Choices | None = None
        self.second_amount: Choices | None = None
        self._words, self._choices, self._attributes = words, choices, attributes
        self._taken, self._clauses = taken, clauses_of(words)
        self._descriptions: dict[int, list[int]] = {}
        self._naming, self._working = set[int](), set[int]()
        self._pick: tuple[str, int] | None = None
        self._rank: int | None = None
        self._waiting: list[tuple[str, list[int]]] = []  # each move, with the steps before it
        self._branch: list[int] = []  # the steps that have worked on the set since it was new
        self._filters: list[int] = []  # of the last act, while more may join it
        self._is_new = True
        for step, it in enumerate(choices):
            # Before a cut, "and" changes nothing.
            move = "none" if step == cut and it.move in ("and", "close") else it.move
            leaves = it.operator not in ("filter", "negate")
            is_complete = leaves or (it.premise, it.move) != ("none", "none")
            self._describe(step, is_complete or step == cut)
            self._operate(step)
            self._move(step, move)
            if step == cut:
                self._cut(step)
        end = len(choices)
        self._merge((end, "described"))
        self._settle(end)
        self._start(end)
        self._descriptions[end] = self._branch
        self.stretches = Stretches(words, self._naming - self._working, self._working)

    def description(self, step: int) -> tuple[tuple[int, ...], bool]:
        """The tokens of the one that is complete at that step, and whether it has a noun."""
        if not (steps := self._descriptions[min(step, len(self._choices))]):
            return (), True
        # Of "There is a ball; what is the cube left of it?", the part in the last clause.
        first = max(steps)
        steps = [it for it in steps if self._clauses[it] == self._clauses[first]]
        is_relation = first < step and self._choices[first].operator != "filter"
        return self.stretches.tokens(steps), first in self._naming or not is_relation

    def _describe(self, step: int, is_complete: bool) -> None:
        it, text = self._choices[step], self._words[step].text
        if step and self._clauses[step] != self._clauses[step - 1]:
            self._filters = []
        if it.label != "none":
            self._filter(step)
        elif text in PLAIN_NOUNS and it.quantifier == "some":
            self._naming.add(step)
            self._branch.append(step)
            is_subject = step and self._words[step - 1].text in VERBS  # "what things are red"
            if not is_subject and (self._filters or self._is_after_operator(step)):
                self.all[-1].steps.append(step)
        elif text in DETERMINERS:
            self._filters = []
        if it.pick != "none":
            self._pick = it.pick, step
        if it.rank != "first":
            self._rank = step
        if it.quantifier != "some":
            self.amount = it
        if is_complete:
            self._settle(step)
        elif self._taken and self._taken[0] == step:
            self._take(step)
        self._descriptions[step] = [*self._branch]

    def _is_after_operator(self, step: int) -> bool:
        """As "thing" is in "the thing left of"."""
        if self._is_new or (last := self.all[-1]).moment[1] != "operated":
            return False
        return len(last.steps) == 1 and self._clauses[last.steps[0]] == self._clauses[step]

    def _filter(self, step: int) -> None:
        self._naming.add(step)
        if self._filters:
            filters, steps = [*self._filters, step], [*self.all.pop().steps, step]
        else:
            # The noun of "red thing" has run already, without an act.
            noun = [it for it in self._branch[-1:] if self._is_noun_of(it, step)]
            if noun and self.all and noun[0] in self.all[-1].steps:
                self.all[-1].steps.remove(noun[0])
            filters, steps = [step], [*noun, step]
        is_first = not self.all or self.all[-1].moved_at is not None
        words = [self._choices[it] for it in filters]
        action = wording.filtering(words, self._attributes, is_first)
        self._add(Act("filter", "", action, (step, "described"), steps))
        self._filters = filters

    def _is_noun_of(self, noun: int, step: int) -> bool:
        return (
            self._words[noun].text in PLAIN_NOUNS
            and self._choices[noun].label == "none"
            and noun not in self._working
            and self._clauses[noun] == self._clauses[step]
            and not any(it.text in DETERMINERS for it in self._words[noun:step])
        )

    def _settle(self, step: int) -> None:
        if self._pick:
            pick, at = self._pick
            steps = [at] if self._rank is None else [at, self._rank]
            rank = None if self._rank is None else self._choices[self._rank]
            action = wording.picking(pick, self._choices[at].attribute, rank)
            self._working.update(set(steps) - self._naming)
            steps += self._branch if self._is_new else []  # "the leftmost thing"
            self._add(Act("pick", pick, action, (step, "described"), steps))
        self._pick = self._rank = None
        if self._taken and self._taken[0] == step:
            self._take(step)

    def _take(self, step: int) -> None:
        assert self._taken
        self._start(step)
        action = wording.taking(self._taken[1])
        self._add(Act("pick", "one of several", action, (step, "narrowed"), [*self._branch]))

    def _operate(self, step: int) -> None:
        if (it := self._choices[step]).operator == "filter":
            return
        self._start(step)
        kind, action = wording.operating(it, self.amount)
        self._working.add(step)
        self._add(Act(kind, it.operator, action, (step, "operated"), [step]))
        if it.operator in LINKS:
            self.amount = None
        if it.operator in _PICKS_OF_OPERATORS:
            self._pick = _PICKS_OF_OPERATORS[it.operator], step

    def _move(self, step: int, move: str) -> None:
        if move == "close":
            self._merge((step, "moved"))
        elif move != "none":
            self._start(step)
            self._waiting.append((move, self._branch))
            self._put_aside(step, move)

    def _cut(self, step: int) -> None:
        self._merge((step, "put aside"))
        self._start(step)
        self._put_aside(step, "aside")
        self.second_amount, self.amount = self.amount, None

    def _put_aside(self, step: int, move: str) -> None:
        last = self.all[-1]
        last.action, last.move = f"{last.action} {wording.MOVES[move][0]}", move
        last.moved_at = step
        self._branch, self._filters, self._is_new = [], [], True

    def _merge(self, moment: Moment) -> None:
        if not self._waiting:
            return
        self._start(moment[0])
        moves = [move for move, _ in self._waiting]
        steps = [*(it for _, own in self._waiting for it in own), *self._branch]
        shown = {it for act in self.all for it in act.steps}
        described, steps = steps, [it for it in steps if it in shown]
        operation = " ".join(sorted(set(moves)))
        self._waiting = []
        self._add(Act("merge", operation, wording.merging(moves), moment, steps, "close"))
        self._branch = sorted(described)

    def _start(self, step: int) -> None:
        """Shows a new set that no word has narrowed, before something is done with it."""
        if self._is_new:
            self._add(Act("filter", "", wording.START, (step, "start"), [*self._branch]))

    def _add(self, act: Act) -> None:
        self._branch = sorted({*self._branch, *act.steps})
        self._filters, self._is_new = [], False
        if self.all and (last := self.all[-1]).moment == act.moment and last.moved_at is None:
            # The machine shows no set between these two.
            self.all.pop()
            act.action, act.steps = f"{last.action} {act.action}", [*last.steps, *act.steps]
            act.move = last.move
        self.all.append(act)
