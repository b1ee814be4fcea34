"""The interface between a model and the trainer."""

from typing import Any, ClassVar

from torch import nn

from smtvqa.batch import Batch, Output, Sizes
from smtvqa.settings import Settings


class Model(nn.Module):
    settings_type: ClassVar[type[Settings]]
    cutter: ClassVar[str] = "heads"  # which of text.phrases.CUTTERS fills `Batch.phrases_BLW`

    def __init__(self, settings: Any, sizes: Sizes) -> None:
        super().__init__()

    def forward(self, batch: Batch) -> Output:
        raise NotImplementedError
