"""Exact-match accuracy, with 95% intervals and CLEVR's usual breakdown."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

Z_95 = 1.959964


@dataclass(frozen=True)
class Score:
    """`accuracy` and `interval` are in percent."""

    accuracy: float
    correct: int
    total: int
    interval: tuple[float, float]

    @classmethod
    def of(cls, right: Sequence[bool]) -> Self:
        """With Wilson's interval, which stays honest near 0 and 100."""
        correct, total = sum(right), len(right)
        centre = (correct + Z_95**2 / 2) / (total + Z_95**2)
        reach = (
            Z_95 * math.sqrt(correct * (total - correct) / total + Z_95**2 / 4) / (total + Z_95**2)
        )
        interval = (max(0.0, 100 * (centre - reach)), min(100.0, 100 * (centre + reach)))
        return cls(100 * correct / total, correct, total, interval)

    @classmethod
    def mean_of(cls, parts: Sequence["Score"]) -> Self:
        """The unweighted mean. The parts' margins add in squares on each side (MOVER)."""
        mean = statistics.fmean(part.accuracy for part in parts)
        below, above = (
            math.hypot(*(part.interval[side] - part.accuracy for part in parts)) / len(parts)
            for side in (0, 1)
        )
        correct, total = sum(p.correct for p in parts), sum(p.total for p in parts)
        return cls(mean, correct, total, (mean - below, mean + above))


def scores_by(groups: Iterable[str | None], right: Sequence[bool]) -> dict[str, Score]:
    members = defaultdict(list)
    for group, is_right in zip(groups, right, strict=True):
        if group is not None:
            members[group].append(is_right)
    return {group: Score.of(members[group]) for group in sorted(members)}


def question_type(last_function: str | None, answer: str) -> str:
    """CLEVR's five types, from the program. Without one, only the kind of answer is known."""
    if last_function is None:
        if answer in ("yes", "no"):
            return "yes/no answer"
        return "number answer" if answer.isdigit() else "word answer"
    if last_function in ("equal_integer", "less_than", "greater_than"):
        return "compare number"
    if last_function.startswith("equal_"):
        return "compare attribute"
    return "query attribute" if last_function.startswith("query_") else last_function


@dataclass(frozen=True)
class Spread:
    """One figure over several runs."""

    mean: float
    std: float | None  # of the sample; None for a single run
    values: Sequence[float]

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        std = statistics.stdev(values) if len(values) > 1 else None
        return cls(statistics.fmean(values), std, values)
