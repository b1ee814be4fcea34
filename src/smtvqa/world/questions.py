"""The questions about a scene: which templates are asked, and with which values."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from math import inf
from random import Random
from typing import Any, NamedTuple

from smtvqa.core.schema import ATTRIBUTES, RELATIONS, Program, Scene, answer_text
from smtvqa.world.programs import FUNCTIONS, VALUES, IllPosed, SceneIndex
from smtvqa.world.templates import Description, Template, Values

Filter = tuple[str, ...]  # a value, or "", for each attribute
Usable = tuple[bool, ...]  # whether each attribute may be named
Option = tuple[Filter, int]  # a filter and the objects that it leaves

DRAWS = 30
NEEDLESS_RELATION_SHARE = 0.1  # of relations that the filters alone make redundant
_SIZE_LIMITS = {"unique": (1, 1), None: (1, inf), "count": (0, inf), "exist": (0, inf)}


class Filler:
    """Fills a template's slots with values that make sense in one scene.

    The odds follow CLEVR's generator, which picks evenly among the descriptions that fit some
    object of the scene.
    """

    def __init__(self, scene: SceneIndex, rng: Random) -> None:
        self._scene, self._rng = scene, rng
        self._filters: dict[Usable, list[Option]] = {}
        self._options: dict[tuple[Any, ...], tuple[list[Option], int]] = {}

    def fill(self, template: Template) -> tuple[Values, Any] | None:
        """Values for the slots and the answer that they give, or None if this try failed."""
        values: dict[str, str] = {}
        results: list[Any] = []
        for node, description in zip(template.nodes, template.descriptions, strict=True):
            if description is not None:
                result = self._describe(description, results, results[node.inputs[0]], values)
                if result is None:
                    return None
            elif node.type == "scene":
                result = self._scene.everything
            elif node.slots and node.slots[0] in template.empty_slots:
                result = results[node.inputs[0]]
            else:
                arguments = [results[i] for i in node.inputs]
                for slot in node.slots:
                    values[slot] = self._rng.choice(VALUES[template.slot_kinds[slot]])
                    arguments.append(values[slot])
                try:
                    result = FUNCTIONS[node.type].run(self._scene, *arguments)
                except IllPosed:
                    return None
            results.append(result)
        for a, b in template.unequal_nodes:
            if results[a] == results[b]:
                return None
        for first, second in template.unequal_slots:
            if first in values and values[first] == values.get(second):
                return None
        return values, results[-1]

    def _describe(
        self, description: Description, results: list[Any], given: int, values: dict[str, str]
    ) -> Any:
        relation_slot, slots, usable, then, must_narrow = description
        if relation_slot is not None:
            values[relation_slot], option = self._related(given, usable, then)
        elif must_narrow:
            wider = [self._scene.everything if i is None else results[i] for i in must_narrow]
            option = self._narrowing(given, wider, usable, then)
        else:
            option = self._plain(given, usable, then)
        if option is None:
            return None
        chosen, things = option
        for slot, value in zip(slots, chosen, strict=True):
            if value:
                values[slot] = value
        if then is None or then == "unique":
            return things
        return FUNCTIONS[then].run(self._scene, things)

    def _plain(self, given: int, usable: Usable, then: str | None) -> Option | None:
        key = (given, usable, then)
        if key not in self._options:
            self._options[key] = self._plain_options(given, usable, then)
        options, absent = self._options[key]
        pick = int(self._rng.random() * (len(options) + absent))
        if pick < len(options):
            return options[pick]
        return self._absent(usable) if absent else None

    def _plain_options(
        self, given: int, usable: Usable, then: str | None
    ) -> tuple[list[Option], int]:
        """The filters to pick from, and how many picks go to filters that fit nothing."""
        fitting = self._fitting(usable)
        singles = [(f, left) for f, things in fitting if (left := things & given).bit_count() == 1]
        if then == "unique":
            return singles, 0
        # A bare set needs some word to describe it.
        options = [(f, things & given) for f, things in fitting if then or any(f)]
        return options, len(options if then == "exist" else singles)

    def _narrowing(
        self, given: int, wider: list[int], usable: Usable, then: str | None
    ) -> Option | None:
        """A filter that leaves less of `given` than of each wider set. The rest are degenerate."""
        if then == "unique" and not given:
            return None
        fitting = self._fitting(usable)
        for superset in wider:
            fitting = [option for option in fitting if option[1] & superset & ~given]
        options = [
            (f, things & given)
            for f, things in fitting
            if ((things & given).bit_count() == 1 if then == "unique" else then or any(f))
        ]
        return self._rng.choice(options) if options else None

    def _related(self, given: int, usable: Usable, then: str | None) -> tuple[str, Option | None]:
        random, fitting = self._rng.random, self._fitting(usable)
        related = [self._scene.related(given, relation) for relation in RELATIONS]
        needless = random() < NEEDLESS_RELATION_SHARE
        fewest, most = _SIZE_LIMITS[then]
        for _ in range(DRAWS):
            which, side = divmod(int(random() * len(fitting) * len(RELATIONS)), len(RELATIONS))
            chosen, things = fitting[which]
            left = things & related[side]
            if (left == things) == needless and fewest <= left.bit_count() <= most:
                return RELATIONS[side], (chosen, left)
        return "", None

    def _fitting(self, usable: Usable) -> list[Option]:
        """Every filter over the usable attributes that fits an object, with all that it fits."""
        if usable not in self._filters:
            filters: dict[Filter, int] = {}
            for place, attributes in enumerate(self._scene.attributes):
                for chosen in _filters_for(tuple(map(attributes.get, ATTRIBUTES)), usable):
                    filters[chosen] = filters.get(chosen, 0) | 1 << place
            self._filters[usable] = list(filters.items())
        return self._filters[usable]

    def _absent(self, usable: Usable) -> Option | None:
        for _ in range(DRAWS):
            chosen = tuple(
                self._rng.choice(("", *values)) if use else ""
                for values, use in zip(ATTRIBUTES.values(), usable, strict=True)
            )
            things = self._scene.everything
            for value in filter(None, chosen):
                things &= self._scene.having[value]
            if not things:
                return chosen, 0
        return None


@cache
def _filters_for(attributes: tuple[str, ...], usable: Usable) -> list[Filter]:
    choices = [("", value) if use else ("",) for value, use in zip(attributes, usable, strict=True)]
    return list(itertools.product(*choices))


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
    """Asks questions about one scene after another, keeping families and answers in balance."""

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
