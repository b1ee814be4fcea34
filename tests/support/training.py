"""Quick settings, and ways to compare two runs."""

import json
from pathlib import Path

import torch

from smtvqa.runs.checkpoints import read_tensors

# smt-sets as it was trained on CLEVR's templates and true scenes, with the setting `decline`.
TRAINED_SETS = Path(__file__).parent / "trained_sets"
# Small enough for a step to take milliseconds.
QUICK = {"width": 16, "batch_size": 16, "validations": 2, "validation_questions": 32}


def metrics(folder):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in row.items() if "seconds" not in key} for row in rows]


def same_tensors(first, second):
    first, second = read_tensors(first)[0], read_tensors(second)[0]
    return first.keys() == second.keys() and all(
        torch.equal(first[n].nan_to_num(), second[n].nan_to_num())
        for n in first  # in an anchor
    )
