"""A model of your own beside ours: python own_model.py SOURCE FOLDER [STEPS]"""

import sys
from dataclasses import dataclass

from torch import nn

import smtvqa


@dataclass(frozen=True)
class GateSettings(smtvqa.Settings):
    width: int = 64


class Gate(smtvqa.Model):
    """The question's words gate each region, and the sum over the regions gives the answer."""

    settings_type = GateSettings

    def __init__(self, settings, sizes):
        super().__init__(settings, sizes)
        width = settings.width
        self.words = nn.Embedding(sizes.tokens, width)
        self.regions = nn.Linear(sizes.features, width)
        self.head = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.Linear(width, sizes.answers)
        )

    def forward(self, batch):
        is_word_BW1, is_region_BN1 = ~batch.token_pad_BW[..., None], ~batch.region_pad_BN[..., None]
        question_BD = (self.words(batch.tokens_BW) * is_word_BW1).sum(1) / is_word_BW1.sum(1)
        gated_BND = (self.regions(batch.features_BNF) * question_BD[:, None]).relu()
        return smtvqa.Output(self.head(question_BD + (gated_BND * is_region_BN1).sum(1)))


if __name__ == "__main__":
    source, folder = sys.argv[1:3]
    steps = int(sys.argv[3]) if sys.argv[3:] else 2000
    smtvqa.train(source, f"{folder}/gate", model=Gate, steps=steps)
    smtvqa.train(source, f"{folder}/smt-sets", preset="smt-sets", steps=steps)
    gate = smtvqa.load(f"{folder}/gate", model=Gate)
    for row in smtvqa.compare(source, [gate, f"{folder}/smt-sets"]):
        print(f"{row.name}: {row.accuracy.mean:.1f}%")
