"""Accuracy with its 95% interval, and its spread over runs."""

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
    correct: float  # a whole number, unless the rule gives part marks
    total: int
    interval: tuple[float, float]

    @classmethod
    def of(cls, marks: Sequence[float]) -> Self:
        """Wilson's interval stays honest near 0 and 100, and errs wide on part marks."""
        correct, total = round(sum(marks), 6), len(marks)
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


def scores_by(groups: Iterable[str | None], marks: Sequence[float]) -> dict[str, Score]:
    members = defaultdict(list)
    for group, mark in zip(groups, marks, strict=True):
        if group is not None:
            members[group].append(mark)
    in_order = sorted(members, key=lambda group: (len(group) * group.isdecimal(), group))
    return {group: Score.of(members[group]) for group in in_order}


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
