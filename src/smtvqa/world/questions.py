"""Asks questions about one scene after another, keeping families and answers in balance."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from random import Random
from typing import Any, NamedTuple

from smtvqa.programs.executor import SceneIndex
from smtvqa.schema import Program, Scene, answer_text
from smtvqa.world.filling import Filler
from smtvqa.world.templates import Template

QUESTIONS_PER_SCENE = 10
TRIES_PER_FAMILY = 12
FAILURES_PER_TURN = 8  # lets a family that cannot be balanced, or rarely fits, give way


class Question(NamedTuple):
    text: str
    answer: str
    program: Program
    template: Template


class _Family:
    def __init__(self, templates: list[Template]) -> None:
        self.templates = templates
        self.odds = list(itertools.accumulate(template.weight for template in templates))
        self.turns = 0.0
        self.tallies: dict[str, dict[Any, int]] = {}  # last function -> answer -> times given

    def tally_for(self, template: Template) -> dict[Any, int]:
        last = template.nodes[-1].type
        if last not in self.tallies:
            self.tallies[last] = dict.fromkeys(template.rules.answers(template.answer_kind), 0)
        return self.tallies[last]


class Questioner:
    def __init__(
        self,
        templates: Iterable[Template],
        rng: Random,
        wanted: Callable[[Program], bool] = lambda _: True,
        rounds: int = 1,
        most: int = QUESTIONS_PER_SCENE,
    ) -> None:
        grouped = defaultdict(list)
        for template in templates:
            grouped[template.file, template.family].append(template)
        self._families = [_Family(members) for members in grouped.values()]
        self._rng, self._wanted, self._rounds, self._most = rng, wanted, rounds, most

    def ask(self, scene: Scene) -> list[Question]:
        """One question from a family in each round, the least asked families first."""
        index = SceneIndex(scene)
        filler = Filler(index, self._rng)
        questions: list[Question] = []
        order = sorted(self._families, key=lambda f: f.turns + self._rng.random())
        for family in order * self._rounds:
            if question := self._ask_from(family, index, filler, questions):
                family.turns += 1
                questions.append(question)
                if len(questions) == self._most:
                    break
            else:
                family.turns += 1 / FAILURES_PER_TURN
        return questions

    def _ask_from(
        self, family: _Family, index: SceneIndex, filler: Filler, asked: list[Question]
    ) -> Question | None:
        rng = self._rng
        for template in rng.choices(family.templates, cum_weights=family.odds, k=TRIES_PER_FAMILY):
            filled = filler.fill(template)
            if filled is None:
                continue
            values, answer = filled
            rules, tally = template.rules, family.tally_for(template)
            if answer not in tally or tally[answer] > rules.most_allowed(tally.values()):
                continue
            program = template.program(values)
            if rules.is_degenerate(program, index, answer, rng) or not self._wanted(program):
                continue
            if self._rounds > 1 and any(program == other.program for other in asked):
                continue
            tally[answer] += 1
            return Question(template.wording(values, rng), answer_text(answer), program, template)
        return None
