"""One file a model. Each takes a Batch and returns an Output."""

from smtvqa.models.base import Model, Need
from smtvqa.models.baselines.film import FiLM
from smtvqa.models.baselines.glt import GLT
from smtvqa.models.baselines.mac import MAC
from smtvqa.models.baselines.mdetr import MDETR
from smtvqa.models.baselines.ns_vqa import NSVQA
from smtvqa.models.baselines.stack_nmn import StackNMN
from smtvqa.models.baselines.tmn import TMN
from smtvqa.models.baselines.vector_nmn import CoSAtt, VectorNMN
from smtvqa.models.baselines.vilbert import ViLBERT
from smtvqa.models.sets import SMTSets
from smtvqa.models.smt import SMT
from smtvqa.models.transformer import QuestionOnly, Transformer

__all__ = ["MODELS", "Model", "Need"]

MODELS: dict[str, type[Model]] = {
    "smt": SMT,
    "smt-sets": SMTSets,
    "transformer": Transformer,
    "question-only": QuestionOnly,
    "cosatt": CoSAtt,
    "film": FiLM,
    "glt": GLT,
    "mac": MAC,
    "mdetr": MDETR,
    "ns-vqa": NSVQA,
    "stack-nmn": StackNMN,
    "tmn": TMN,
    "vector-nmn": VectorNMN,
    "vilbert": ViLBERT,
}
