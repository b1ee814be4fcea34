"""What a benchmark's way of scoring has to say. This one is CLEVR's: exact match."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from smtvqa.schema import Floats, Ints

NO_ANSWER = -1
Groups = Sequence[str | None]


@dataclass(frozen=True)
class Credits:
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
    name = "exact match"

    def key(self, answer: str) -> str:
        """What two answers must share to be one."""
        return answer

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

    def credits(self, questions: pa.Table, answers: Sequence[str]) -> Credits:
        by_key = defaultdict(list)  # a run that learned from a benchmark may have Yes and yes
        for number, answer in enumerate(answers):
            by_key[self.key(answer)].append((number, 1.0))
        distinct = pc.unique(questions["answer"])
        each = Credits.of(by_key.get(self.key(it), ()) for it in distinct.to_pylist())
        rows = pc.index_in(questions["answer"], distinct).to_numpy()
        return Credits(each.answers_QK[rows], each.marks_QK.astype(np.float32)[rows])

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
