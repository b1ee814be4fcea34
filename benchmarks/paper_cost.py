"""Counts the arithmetic of the paper's runs. Needs no GPU.

python benchmarks/paper_cost.py PREPARED

The count is exactly quadratic in the width, so three narrow models give it at any width.
"""

import sys
from dataclasses import replace

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from smtvqa.cli.tables import print_table
from smtvqa.data.dataset import EncodedSplit
from smtvqa.data.source import Source
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.runs.config import RunConfig

REGIONS, FEATURES = 36, 2048
PER_GPU, BATCHES, WIDTHS = 32, 2, (12, 24, 36)  # 512 questions over 16 GPUs


def with_paper_regions(batch):
    shapes = {"features_BNF": FEATURES, "boxes_BN4": 4, "positions_BN2": 2}
    regions = {name: torch.rand(PER_GPU, REGIONS, width) for name, width in shapes.items()}
    return replace(batch, **regions, region_pad_BN=torch.zeros(PER_GPU, REGIONS, dtype=torch.bool))


def flops_a_question(config, sizes, batches):
    counts = []
    for width in WIDTHS:
        model = config.model_type(replace(config.model, width=width), sizes).eval()
        model.requires_grad_(False)
        with FlopCounterMode(display=False) as counter:
            for batch in batches:
                model(batch)
        counts.append(counter.get_total_flops() / len(batches) / PER_GPU)
    return 3 * np.polyval(
        np.polyfit(WIDTHS, counts, 2), config.model.width
    )  # with the backward pass


if __name__ == "__main__":
    split = Source(sys.argv[1]).split("val")
    vocabulary = Vocabulary.learn(split, 8000)
    data, rng = EncodedSplit(split, vocabulary, "heads"), np.random.default_rng(0)
    batches = [
        with_paper_regions(data.batch(rng.choice(len(data), PER_GPU))) for _ in range(BATCHES)
    ]
    rows = []
    for config in map(RunConfig.from_preset, ("smt-paper", "transformer-paper")):
        flops = flops_a_question(config, replace(vocabulary.sizes, features=FEATURES), batches)
        rows.append([config.preset, f"{flops / 1e9:,.0f}"])
    print_table(["", "GFLOP a question"], rows)
