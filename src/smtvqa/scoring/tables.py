"""How the answers in a user's table are scored."""

import pyarrow as pa

from smtvqa.schema import answer_key
from smtvqa.scoring.rule import Breakdown, Rule, column, question_type


class TableRule(Rule):
    name = "exact match, in any letter case"

    def key(self, answer: str) -> str:
        return answer_key(answer)

    def breakdown(self, questions: pa.Table) -> Breakdown:
        pairs = zip(column(questions, "type"), column(questions, "answer"), strict=True)
        return Breakdown([own or question_type(None, self.key(answer)) for own, answer in pairs])
