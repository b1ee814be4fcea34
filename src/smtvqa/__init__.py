"""Visual question answering that generalises to new combinations of known words."""

import importlib
from typing import TYPE_CHECKING, Any

from smtvqa.core.errors import InputError

if TYPE_CHECKING:
    from smtvqa.core.batch import Batch, Doubt, Output, Sizes
    from smtvqa.core.distributed import distributed
    from smtvqa.core.schema import Regions
    from smtvqa.core.settings import Settings
    from smtvqa.data.generating import generate
    from smtvqa.data.preparation import prepare
    from smtvqa.inference.evaluation import compare, evaluate
    from smtvqa.inference.prediction import predict
    from smtvqa.inference.predictor import load
    from smtvqa.inference.submission import score
    from smtvqa.models import Model
    from smtvqa.reports.report import report
    from smtvqa.studies.running import study
    from smtvqa.training.detector import train_detector
    from smtvqa.training.own_loop import dataset
    from smtvqa.training.train import train
    from smtvqa.vision.extractor import Extractor
    from smtvqa.web import serve

__all__ = [
    "Batch",
    "Doubt",
    "Extractor",
    "InputError",
    "Model",
    "Output",
    "Regions",
    "Settings",
    "Sizes",
    "compare",
    "dataset",
    "distributed",
    "evaluate",
    "generate",
    "load",
    "predict",
    "prepare",
    "report",
    "score",
    "serve",
    "study",
    "train",
    "train_detector",
]

# Imported on first use, so that `--help` and `generate` do not wait for torch.
_HOMES = {
    "Batch": "core.batch",
    "Doubt": "core.batch",
    "Extractor": "vision.extractor",
    "Model": "models.base",
    "Output": "core.batch",
    "Regions": "core.schema",
    "Settings": "core.settings",
    "Sizes": "core.batch",
    "compare": "inference.evaluation",
    "dataset": "training.own_loop",
    "distributed": "core.distributed",
    "evaluate": "inference.evaluation",
    "generate": "data.generating",
    "load": "inference.predictor",
    "predict": "inference.prediction",
    "prepare": "data.preparation",
    "report": "reports.report",
    "score": "inference.submission",
    "serve": "web",
    "study": "studies.running",
    "train": "training.train",
    "train_detector": "training.detector",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'smtvqa' has no attribute {name!r}")
    from smtvqa.core.api import public

    found = getattr(importlib.import_module(f"smtvqa.{_HOMES[name]}"), name)
    if not isinstance(found, type):
        found = public(found)
        found.__module__ = __name__  # where pickle looks for it
    return globals().setdefault(name, found)


def __dir__() -> list[str]:
    return __all__
