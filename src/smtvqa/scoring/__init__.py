"""Each benchmark's rule, and the scores that it gives to a list of answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from smtvqa.errors import InputError
from smtvqa.schema import CLEVR_KIND, GQA, TABLE, VQA
from smtvqa.scoring.figures import Score, scores_by
from smtvqa.scoring.gqa import GqaRule
from smtvqa.scoring.rule import Rule, column
from smtvqa.scoring.tables import SeveralAnswersRule, TableRule, VqaTableRule
from smtvqa.scoring.vqa import VqaRule

RULES: dict[str, Rule] = {CLEVR_KIND: Rule(), TABLE: TableRule(), GQA: GqaRule(), VQA: VqaRule()}


def rule_for(kind: str, questions: pa.Table) -> Rule:
    """A table's rule depends on how many answers its questions have."""
    if kind != TABLE or "references" not in questions.column_names:
        return RULES[kind]
    if questions["references"].null_count == len(questions):
        return RULES[kind]
    is_vqa = pc.all(pc.or_(questions["is_vqa"], questions["answer"].is_null())).as_py()
    return VqaTableRule() if is_vqa else SeveralAnswersRule()


@dataclass(frozen=True)
class Scores(Score):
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
        *,
        label: str,
        split: str,
        is_mean_of_sets: bool,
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
