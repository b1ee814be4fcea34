"""One file a model. Each takes a Batch and returns an Output."""

import sys
from contextlib import suppress

from smtvqa.core.errors import InputError, unknown_name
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
from smtvqa.models.words import SMTWords
from smtvqa.presets import offered_model, offered_models

__all__ = ["MODELS", "OWN_MODEL", "Model", "Need", "model_named", "name_of"]

OWN_MODEL = "own:"  # before the name of a class that only its caller can supply

MODELS: dict[str, type[Model]] = {
    "smt": SMT,
    "smt-sets": SMTSets,
    "smt-words": SMTWords,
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


def name_of(model: type[Model]) -> str:
    """What a run calls the class. It is a label, and never a path to import."""
    for name, ours in MODELS.items():
        if model is ours:
            return name
    for name, (entry, *_) in offered_models().items():
        with suppress(InputError):
            is_imported = entry.value.partition(":")[0].strip() in sys.modules
            if is_imported and offered_model(name) is model:
                return name
    return OWN_MODEL + model.__name__


def model_named(name: str, given: type[Model] | None = None) -> type[Model]:
    """One of ours, an installed package's, or else the class that the caller has `given`."""
    own = name.removeprefix(OWN_MODEL)
    if given:
        if name not in (name_of(given), OWN_MODEL + given.__name__):
            wanted = f"the class {own}" if own != name else f"{name!r}, which needs no model="
            raise InputError(f"its model is {wanted}, and not your class {given.__name__}")
        return given
    if own != name:
        raise InputError(
            f"its model is the class {own}, whose code no run holds. In Python, open it with "
            f"smtvqa.load(RUN, model={own}) and give the result in place of the folder, or go on "
            f"with smtvqa.train(..., model={own}). The command line takes only installed models."
        )
    if name in MODELS:
        return MODELS[name]
    if name not in (offered := offered_models()):
        raise InputError(
            f"{unknown_name('model', name, [*MODELS, *offered])} "
            "If a package offers it, install that."
        )
    return offered_model(name)
