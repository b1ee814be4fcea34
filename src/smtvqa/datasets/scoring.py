"""Scoring: the interface of a benchmark's rule, accuracies, and answers that count as one."""

import math
import re
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from smtvqa.core.errors import InputError
from smtvqa.core.schema import Floats, Ints

NO_ANSWER = -1
Groups = Sequence[str | None]


@dataclass(frozen=True)
class SoftTargets:
    """For each of Q questions, up to K places in a list of answers, and what each would earn."""

    answers_QK: Ints  # NO_ANSWER fills the rest
    marks_QK: Floats

    @classmethod
    def of(cls, earning: Iterable[Sequence[tuple[int, float]]]) -> Self:
        """From each question's pairs of a place and its mark."""
        lists = list(earning)
        lengths_Q = np.array([len(it) for it in lists])
        is_filled_QK = np.arange(lengths_Q.max(initial=1)) < lengths_Q[:, None]
        answers_QK = np.full(is_filled_QK.shape, NO_ANSWER, np.int32)
        marks_QK = np.zeros(is_filled_QK.shape)
        answers_QK[is_filled_QK] = [place for it in lists for place, _ in it]
        marks_QK[is_filled_QK] = [mark for it in lists for _, mark in it]
        return cls(answers_QK, marks_QK)

    def followed_by(self, other: Self) -> Self:
        width = max(it.marks_QK.shape[1] for it in (self, other))
        pads = [(it, ((0, 0), (0, width - it.marks_QK.shape[1]))) for it in (self, other)]
        answers_QK = [np.pad(it.answers_QK, pad, constant_values=NO_ANSWER) for it, pad in pads]
        marks_QK = [np.pad(it.marks_QK, pad) for it, pad in pads]
        return type(self)(np.concatenate(answers_QK), np.concatenate(marks_QK))

    def earned(self, given_Q: Ints) -> Floats:
        return (self.marks_QK * (self.answers_QK == given_Q[:, None])).sum(axis=1, dtype=float)

    @property
    def ceiling(self) -> float:
        """The best accuracy that the list allows."""
        return 100 * float(self.marks_QK.max(axis=1).mean(dtype=float))


@dataclass(frozen=True)
class Breakdown:
    types: Groups  # the main one
    others: Mapping[str, Groups] = field(default_factory=dict)


class Rule:
    """What a benchmark's way of scoring has to say. This one is CLEVR's: exact match."""

    name = "exact match"

    def key(self, answer: str) -> str:
        """What two answers must share to be one."""
        return answer

    def loosest_key(self, answer: str) -> str:
        """What an answer must share with a true one to earn anything."""
        return self.key(answer)

    def answers_in(self, questions: pa.Table) -> pa.ChunkedArray:
        """From which a run draws its list."""
        return questions["answer"]

    def scored(self, questions: pa.Table) -> Ints:
        """The rows that count."""
        return np.arange(len(questions))

    def marks(self, questions: pa.Table, given: Sequence[str | None]) -> Sequence[float]:
        truth = questions["answer"].to_pylist()
        pairs = zip(given, truth, strict=True)
        return [int(ours is not None and self.key(ours) == self.key(true)) for ours, true in pairs]

    def soft_targets(self, questions: pa.Table, answers: Sequence[str]) -> SoftTargets:
        by_key = defaultdict(list)  # a run that learned from a benchmark may have Yes and yes
        for number, answer in enumerate(answers):
            by_key[self.key(answer)].append((number, 1.0))
        distinct = pc.unique(questions["answer"])
        each = SoftTargets.of(by_key.get(self.key(it), ()) for it in distinct.to_pylist())
        rows = pc.index_in(questions["answer"], distinct).to_numpy()
        return SoftTargets(each.answers_QK[rows], each.marks_QK.astype(np.float32)[rows])

    def breakdown(self, questions: pa.Table) -> Breakdown:
        pairs = zip(column(questions, "last_function"), column(questions, "answer"), strict=True)
        return Breakdown([question_type(*pair) for pair in pairs])

    def measures(self, questions: pa.Table, given: Sequence[str | None]) -> dict[str, float]:
        """Figures besides accuracy, from all of the questions."""
        return {}


def column(questions: pa.Table, name: str) -> list[Any]:
    return questions[name].to_pylist()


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


# Accuracy with its 95% interval, and its spread over runs.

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
    """A group that is spelt in several ways goes by the first of them."""
    members, names = defaultdict(list), dict[str, str]()
    for group, mark in zip(groups, marks, strict=True):
        if group is not None:
            members[names.setdefault(plain_spelling(group), group)].append(mark)
    in_order = sorted(members, key=lambda group: (len(group) if group.isdecimal() else 0, group))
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

    @property
    def text(self) -> str:
        return f"{self.mean:.1f}" + ("" if self.std is None else f" ± {self.std:.1f}")


@dataclass(frozen=True)
class Scores(Score):
    """The scores that a rule gives to a list of answers."""

    sets: dict[str, Score]
    types: dict[str, Score]
    templates: dict[str, Score]
    breakdowns: dict[str, dict[str, Score]]  # the benchmark's further ones
    measures: dict[str, float]  # its figures besides accuracy
    scoring: str  # the rule's name
    declined: int  # they count as wrong
    is_mean_of_sets: bool
    split: str

    @property
    def scope(self) -> str:
        """What `accuracy` covers, in words."""
        return f"mean of {len(self.sets)} tests" if self.is_mean_of_sets else "all questions"

    @classmethod
    def of_answers(
        cls,
        rule: Rule,
        questions: pa.Table,
        given: Sequence[str | None],
        is_mean_of_sets: bool,
        label: str = "",
        split: str = "",
    ) -> "Scores":
        if not len(rows := rule.scored(questions)):
            raise InputError(f"{label} has no question that counts by {rule.name}")
        scored, answers = questions.take(rows), [given[row] for row in rows]
        marks, breakdown = rule.marks(scored, answers), rule.breakdown(scored)
        sets = scores_by(column(scored, "set"), marks)
        return cls(
            **vars(Score.mean_of(list(sets.values())) if is_mean_of_sets else Score.of(marks)),
            sets=sets,
            types=scores_by(breakdown.types, marks),
            templates=scores_by(column(scored, "template"), marks),
            breakdowns={name: scores_by(it, marks) for name, it in breakdown.others.items()},
            measures=rule.measures(questions, given),
            scoring=rule.name,
            declined=answers.count(None),
            is_mean_of_sets=is_mean_of_sets,
            split=split,
        )


# When two texts in a table are one answer.

_NEEDLESS_POINT = re.compile(r"^(0|[1-9][0-9]*)\.0$")
_ENDING_ZEROS = re.compile(r"(?<![\w.])([0-9]+)(?:\.|(\.[0-9]*[1-9]))0+(?![\w.])")
_QUOTED = re.compile(r"""(["'])((?:(?!\1).)+)\1""")
# Curly quotes, the minus sign and full-width characters. NFKC would also make 2² into 22.
_TO_ASCII = {0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"', 0x2212: "-"}
_TO_ASCII |= {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}
_TRUTHS = {"true": "yes", "false": "no"}
_GROUPED_DIGITS = re.compile(r"-?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_ENDINGS = " .,;:!?\N{HORIZONTAL ELLIPSIS}\N{IDEOGRAPHIC FULL STOP}"
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: n for n, word in enumerate(_SMALL.split())}
_VALUES |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_BELOW_100 = re.compile(
    rf"\b(?:({'|'.join(_TENS.split())})[ -]({'|'.join(_SMALL.split()[1:10])})"
    rf"|({'|'.join(_VALUES)}))\b"
)
_MULTIPLES = {
    size: re.compile(rf"(?:^|\ba |(?<!\S)([0-9]{{1,3}}) ){word}\b(?:(?: and)? ([0-9]{{1,3}})\b)?")
    for size, word in ((100, "hundred"), (1000, "thousand"))
}


@lru_cache(1 << 18)
def answer_key(answer: str) -> str:
    """What the spellings of one answer share: Yes. and TRUE, or two, 2 and 2.00, but not 02."""
    text = _BELOW_100.sub(
        lambda it: str(sum(_VALUES[word] for word in it.groups() if word)), plain_spelling(answer)
    )
    for size, multiple in _MULTIPLES.items():
        while it := multiple.search(text):
            number = size * int(it[1] or 1) + int(it[2] or 0)
            text = f"{text[: it.start()]}{number}{text[it.end() :]}"
    text = _ENDING_ZEROS.sub(r"\1\2", _TRUTHS.get(text, text))
    return text.replace(",", "") if _GROUPED_DIGITS.fullmatch(text) else text


@lru_cache(1 << 18)
def plain_spelling(answer: str) -> str:
    """In lower case, and without quotes around it or the marks that end a sentence."""
    text = " ".join(unicodedata.normalize("NFC", answer).translate(_TO_ASCII).lower().split())
    if quoted := _QUOTED.fullmatch(text.rstrip(_ENDINGS)):
        text = quoted[2].strip() or text
    return whole_number(text.rstrip(_ENDINGS) or text)


def whole_number(text: str) -> str:
    """pandas writes 2 as 2.0 in a column that has a blank."""
    return _NEEDLESS_POINT.sub(r"\1", text)
