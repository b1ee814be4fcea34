"""One file a model. Each takes a Batch and returns an Output."""

from smtvqa.models.base import Model
from smtvqa.models.question_only import QuestionOnly
from smtvqa.models.sets import SMTSets
from smtvqa.models.smt import SMT
from smtvqa.models.transformer import Transformer

__all__ = ["MODELS", "Model"]

MODELS: dict[str, type[Model]] = {
    "smt": SMT,
    "smt-sets": SMTSets,
    "transformer": Transformer,
    "question-only": QuestionOnly,
}
