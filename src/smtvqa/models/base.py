"""The interface between a model and the trainer."""

from enum import Enum, auto
from typing import Any, ClassVar

from torch import nn

from smtvqa.batch import Batch, Output, Sizes
from smtvqa.settings import Settings


class Need(Enum):
    """What a model needs besides questions, answers and regions."""

    TRAINING_PROGRAMS = auto()
    TRUE_PROGRAMS = auto()  # also when it answers
    ATTRIBUTES = auto()  # as the features, with the columns of `scene`


class Model(nn.Module):
    settings_type: ClassVar[type[Settings]]
    cutter: ClassVar[str] = "heads"  # which of text.phrases.CUTTERS fills `Batch.phrases_BLW`
    module_names: tuple[str, ...] = ()

    @classmethod
    def needs(cls, settings: Any) -> set[Need]:
        return set()

    def __init__(self, settings: Any, sizes: Sizes) -> None:
        super().__init__()
        self.progress = 1.0  # the share of training that has passed, for a model with a schedule

    def forward(self, batch: Batch) -> Output:
        raise NotImplementedError
