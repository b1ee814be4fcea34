"""GQA's official measures (Hudson and Manning), all but grounding."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from smtvqa.schema import Ints
from smtvqa.scoring.rule import Breakdown, Rule, column

_WHAT_THINGS_HAVE_IN_COMMON = ["color", "material", "shape"]


class GqaRule(Rule):
    name = "GQA's rule: exact match on balanced questions"

    def scored(self, questions: pa.Table) -> Ints:
        return np.flatnonzero(questions["balanced"].to_numpy())

    def breakdown(self, questions: pa.Table) -> Breakdown:
        structural = column(questions, "structural")
        lengths = {
            label: [None if n is None else str(n) for n in column(questions, name)]
            for label, name in (("steps", "steps"), ("words", "word_count"))
        }
        return Breakdown(
            [kind and ("open" if kind == "query" else "binary") for kind in structural],
            {"structural": structural, "semantic": column(questions, "semantic"), **lengths},
        )

    def measures(self, questions: pa.Table, given: Sequence[str | None]) -> dict[str, float]:
        rows = self.scored(questions)
        balanced = questions.take(rows)
        found = {
            "distribution": _distribution(balanced, [given[row] for row in rows]),
            "consistency": _consistency(questions, balanced, given),
        }
        return {name: value for name, value in found.items() if value is not None}


def choice_measures(
    balanced: pa.Table,
    given: Sequence[str | None],
    choices: Iterable[tuple[str, list[str], list[str]]],
) -> dict[str, float]:
    """Validity and plausibility, if `choices` has every question."""
    pairs = zip(given, column(balanced, "detailed"), strict=True)
    waiting = dict(zip(column(balanced, "id"), pairs, strict=True))
    hits = Counter({"validity": 0, "plausibility": 0})
    for id, *allowed in choices:
        if id in waiting:
            answer, kind = waiting.pop(id)
            for name, own in zip(("validity", "plausibility"), allowed, strict=True):
                hits[name] += answer in (
                    _WHAT_THINGS_HAVE_IN_COMMON if "Common" in (kind or "") else own
                )
    return {} if waiting else {name: 100 * count / len(balanced) for name, count in hits.items()}


def _distribution(balanced: pa.Table, given: Sequence[str | None]) -> float | None:
    """Chi-square between true and given answers in each group, weighted by its size, over 100."""
    true: dict[str, Counter[str]] = defaultdict(Counter)
    ours: dict[str, Counter[str | None]] = defaultdict(Counter)
    for group, truth, answer in zip(
        column(balanced, "group"), column(balanced, "answer"), given, strict=True
    ):
        if group is not None:
            true[group][truth] += 1
            ours[group][answer] += 1
    if not true:
        return None
    squares = [
        sum((ours[group][answer] - count) ** 2 / count for answer, count in counts.items())
        for group, counts in true.items()
    ]
    return statistics.fmean(squares, [counts.total() for counts in true.values()]) / 100


def _consistency(
    questions: pa.Table, balanced: pa.Table, given: Sequence[str | None]
) -> float | None:
    """The accuracy on what the rightly answered questions entail. It needs all of those."""
    triples = zip(column(questions, "id"), column(questions, "answer"), given, strict=True)
    is_right = {id: answer == truth for id, truth, answer in triples if answer is not None}
    shares = []
    for id, entailed in zip(column(balanced, "id"), column(balanced, "entailed"), strict=True):
        others = [other for other in entailed or () if other != id]
        if not all(other in is_right for other in others):
            return None
        if others and is_right.get(id):
            shares.append(statistics.fmean(is_right[other] for other in others))
    return 100 * statistics.fmean(shares) if shares else None
