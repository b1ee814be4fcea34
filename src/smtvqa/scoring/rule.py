"""What a benchmark's way of scoring has to say. This one is CLEVR's: exact match."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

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

    def scored(self, questions: pa.Table) -> Ints:
        """The rows that count."""
        return np.arange(len(questions))

    def marks(self, questions: pa.Table, given: Sequence[str | None]) -> Sequence[float]:
        truth = questions["answer"].to_pylist()
        pairs = zip(given, truth, strict=True)
        return [int(ours is not None and self.key(ours) == self.key(true)) for ours, true in pairs]

    def credits(self, questions: pa.Table, answers: Sequence[str]) -> Credits:
        numbers = {self.key(answer): number for number, answer in enumerate(answers)}
        distinct = pc.unique(questions["answer"])
        known = np.array(
            [numbers.get(self.key(it), NO_ANSWER) for it in distinct.to_pylist()], np.int32
        )
        answers_Q1 = known[pc.index_in(questions["answer"], distinct).to_numpy(), None]
        return Credits(answers_Q1, (answers_Q1 != NO_ANSWER).astype(np.float32))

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
