"""What a user might write: a model and an extractor."""

from dataclasses import dataclass

import numpy as np
from torch import nn

import smtvqa


@dataclass(frozen=True)
class BagSettings(smtvqa.Settings):
    hidden: int = 8
    shift: float = 0
    note: str | None = None


class Bag(smtvqa.Model):
    """A bag of words and regions."""

    settings_type = BagSettings

    def __init__(self, settings, sizes):
        super().__init__()
        self.shift = settings.shift
        self.words = nn.Embedding(sizes.tokens, settings.hidden)
        self.regions = nn.Linear(sizes.features, settings.hidden)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(settings.hidden, sizes.answers))

    def forward(self, batch):
        words_BD = (self.words(batch.tokens_BW) * ~batch.token_pad_BW[..., None]).sum(1)
        regions_BD = (self.regions(batch.features_BNF) * ~batch.region_pad_BN[..., None]).sum(1)
        return smtvqa.Output(self.head((words_BD + regions_BD + self.shift).tanh()))


class Halves:
    """The mean colour of a picture's two halves. It has no base class."""

    identity = "halves"

    def __init__(self, gain=1.0):
        self.gain, self.pictures = gain, 0

    def regions(self, images):
        self.pictures += len(images)
        boxes = np.array([[0, 0, 0.5, 1], [0.5, 0, 1, 1]])
        colours = (np.asarray(it.resize((2, 1)))[0] / 255 for it in images)
        return [smtvqa.Regions.in_boxes(self.gain * it, boxes) for it in colours]
