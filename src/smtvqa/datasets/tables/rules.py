"""How a table's answers are scored, whether a question has one or several."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from smtvqa.datasets.scoring import (
    Breakdown,
    Rule,
    SoftTargets,
    answer_key,
    column,
    question_type,
)
from smtvqa.datasets.vqa import VQA_ANSWERS, VqaRule, agreement, normalised


class TableRule(Rule):
    """How the answers in a user's table are scored."""

    name = "exact match, in any spelling"

    def key(self, answer: str) -> str:
        return answer_key(answer)

    def breakdown(self, questions: pa.Table) -> Breakdown:
        pairs = zip(column(questions, "type"), column(questions, "answer"), strict=True)
        return Breakdown([own or question_type(None, self.key(answer)) for own, answer in pairs])


class SeveralAnswersRule(TableRule):
    """VQA's rule gives no full marks unless four agree, so it does not suit a short list."""

    name = "VQA's rule for ten answers, and by share of the commonest for fewer"

    def answers_in(self, questions: pa.Table) -> pa.ChunkedArray:
        others = pc.list_flatten(questions["references"])
        return pa.chunked_array(
            [*questions["answer"].chunks, *others.filter(pc.not_equal(others, "")).chunks],
            pa.string(),
        )

    def marks(self, questions: pa.Table, given: Sequence[str | None]) -> Sequence[float]:
        pairs = zip(given, _references(questions), strict=True)
        return [0.0 if it is None else _earnings(own).get(_form(it, own), 0.0) for it, own in pairs]

    def soft_targets(self, questions: pa.Table, answers: Sequence[str]) -> SoftTargets:
        by_key, by_vqa_form = defaultdict(list), defaultdict(list)
        for number, answer in enumerate(answers):
            by_key[answer_key(answer)].append(number)
            by_vqa_form[_vqa_form(answer)].append(number)
        return SoftTargets.of(
            [
                (number, mark)
                for form, mark in _earnings(own).items()
                for number in (by_vqa_form if _are_many(own) else by_key).get(form, ())
            ]
            for own in _references(questions)
        )


class VqaTableRule(VqaRule):
    """For VQA itself, saved as a table."""

    def loosest_key(self, answer: str) -> str:
        return answer_key(answer)

    def breakdown(self, questions: pa.Table) -> Breakdown:
        return Breakdown(column(questions, "answer_type"), {"question": column(questions, "type")})


def _references(questions: pa.Table) -> list[list[str]]:
    pairs = zip(column(questions, "references"), column(questions, "answer"), strict=True)
    return [several or [one] for several, one in pairs]


def _earnings(references: Sequence[str]) -> dict[str, float]:
    counts = Counter(_form(it, references) for it in references if it)
    if _are_many(references):
        return {form: agreement(count, len(references)) for form, count in counts.items()}
    return {form: count / max(counts.values()) for form, count in counts.items()}


def _are_many(references: Sequence[str]) -> bool:
    return len(references) >= VQA_ANSWERS


def _form(answer: str, references: Sequence[str]) -> str:
    return _vqa_form(answer) if _are_many(references) else answer_key(answer)


def _vqa_form(answer: str) -> str:
    return normalised(key := answer_key(answer)) or key  # VQA deletes the answer "a"
