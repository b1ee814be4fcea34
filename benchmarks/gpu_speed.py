"""Times whole training steps on a GPU, with and without each of its speed-ups.

python benchmarks/gpu_speed.py PREPARED [CASE...]

PREPARED has CLEVR's kind of questions. The paper's models get 36 regions of 2,048 random features.
"""

import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import torch

from smtvqa.data.source import Source
from smtvqa.data.store import RegionStore
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.runs.config import RunConfig
from smtvqa.runs.run import Run
from smtvqa.training import gradients
from smtvqa.training.trainer import Trainer

PICTURES, REGIONS, FEATURES, PAPER_QUESTIONS = 200, 36, 2048, 40 * 699_989
NARROW = {"width": 128, "heads": 4, "modules": 4, "dropout": 0.0, "batch_size": 256}
# The preset, its changes, whether it may use CUDA graphs, and the steps that are timed.
CASES = {
    "smt-paper": ("smt-paper", {}, True, 5),
    "smt-paper-uncompiled": ("smt-paper", {"compile": False}, True, 3),
    "transformer-paper": ("transformer-paper", {}, True, 10),
    "narrow": ("smt-paper", NARROW | {"sort_window": 16}, True, 30),
    "narrow-no-graphs": ("smt-paper", NARROW | {"sort_window": 16}, False, 30),
}


def with_paper_regions(split):
    rng = np.random.default_rng(0)
    arrays = (rng.random((PICTURES * REGIONS, it)).astype(np.float16) for it in (FEATURES, 4, 2))
    rows = pa.array(split.image_rows % PICTURES)
    return replace(
        split,
        questions=split.questions.drop_columns("image_row").append_column("image_row", rows),
        regions=RegionStore(REGIONS * np.arange(PICTURES + 1), *arrays),
        provenance=replace(split.provenance, extractor="file:random"),
    )


def seconds_of(trainer, steps):
    """For the first steps, whose shapes it has met if this is called twice."""
    trainer.close()
    trainer.state.step = 0
    trainer.step()  # which starts to cut the batches
    started = time.perf_counter()
    for _ in range(steps):
        trainer.step()
    torch.cuda.synchronize()
    return time.perf_counter() - started


def measure(split, preset, changes, uses_graphs, steps):
    config = RunConfig.from_preset(preset).overridden(changes | {"steps": 50_000})
    data = split if "width" in changes else with_paper_regions(split)
    made = data.provenance
    run = Run(Path(), config, Vocabulary.learn(data, 8000), made.parser, made.extractor, {})
    torch.cuda.reset_peak_memory_stats()
    started = time.perf_counter()
    with patch.object(
        gradients, "MOST_GRAPH_WIDTH", gradients.MOST_GRAPH_WIDTH if uses_graphs else 0
    ):
        trainer = Trainer(run, data, data)
    with closing(trainer):
        seconds_of(trainer, steps)
        warm_up = time.perf_counter() - started
        rate = steps * config.training.batch_size / seconds_of(trainer, steps)
    return (
        f"{rate:,.0f} questions a second, {PAPER_QUESTIONS / rate / 3600:.1f} hours for 40 epochs, "
        f"{torch.cuda.max_memory_allocated() / 2**30:.0f} GiB, {warm_up:.0f} s to warm up"
    )


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    split = Source(sys.argv[1]).split("val")
    for name in sys.argv[2:] or CASES:
        print(f"{name}: {measure(split, *CASES[name])}", flush=True)
        torch.cuda.empty_cache()
