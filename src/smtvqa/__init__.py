"""Visual question answering that generalises to new combinations of known words."""

import importlib
from typing import TYPE_CHECKING, Any

from smtvqa.errors import InputError

if TYPE_CHECKING:
    from smtvqa.data.preparing import prepare
    from smtvqa.data.submission import score
    from smtvqa.engine.comparison import compare
    from smtvqa.engine.detection.training import train_detector
    from smtvqa.engine.evaluation import evaluate
    from smtvqa.engine.prediction import predict
    from smtvqa.engine.training import train
    from smtvqa.predictor import load
    from smtvqa.reports.report import report
    from smtvqa.studies.running import study
    from smtvqa.team import distributed
    from smtvqa.web import serve
    from smtvqa.world.generator import generate

__all__ = [
    "InputError",
    "compare",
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
    "compare": "engine.comparison",
    "distributed": "team",
    "evaluate": "engine.evaluation",
    "generate": "world.generator",
    "load": "predictor",
    "predict": "engine.prediction",
    "prepare": "data.preparing",
    "report": "reports.report",
    "score": "data.submission",
    "serve": "web",
    "study": "studies.running",
    "train": "engine.training",
    "train_detector": "engine.detection.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'smtvqa' has no attribute {name!r}")
    from smtvqa.engine.api import public

    function = public(getattr(importlib.import_module(f"smtvqa.{_HOMES[name]}"), name))
    function.__module__ = __name__  # where pickle looks for it
    return globals().setdefault(name, function)


def __dir__() -> list[str]:
    return __all__
