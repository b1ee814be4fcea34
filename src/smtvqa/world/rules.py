"""The rules by which CLEVR's and CLOSURE's generators refuse a well-posed question."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from smtvqa.programs.executor import FUNCTIONS, IllPosed, SceneIndex, run
from smtvqa.schema import ATTRIBUTES, CLOSURE_TESTS, Program, Step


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
