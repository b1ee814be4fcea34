"""A study's tests: a sample of each while a run trains, and all of it at the end."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from smtvqa.data.split import Split
from smtvqa.engine.inference import BATCH_SIZE, likeliest_answers
from smtvqa.engine.matching import source_for
from smtvqa.engine.needs import Lacking
from smtvqa.engine.run import Run
from smtvqa.models import Model
from smtvqa.scoring import Scores
from smtvqa.studies.plan import Test

SAMPLE = 2000  # questions of a test for each point of a curve


class Tests:
    def __init__(self, tests: Mapping[str, Test]) -> None:
        self._tests = list(tests.values())
        self._opened: dict[str, tuple[Split, bool]] = {}

    def sampled_accuracies(self, run: Run, model: Model) -> dict[str, float]:
        accuracies = {}
        for test in self._tests:
            data, is_mean = self._open(test, run)
            sample = data.take(np.random.default_rng(0).permutation(len(data))[:SAMPLE])
            with suppress(Lacking):
                accuracies[test.fingerprint] = _scores(run, model, sample, is_mean).accuracy
        return accuracies

    def scores(self, run: Run, model: Model) -> dict[str, Any]:
        """None for a test that lacks the programs that the model reads."""
        found: dict[str, Any] = dict.fromkeys(test.fingerprint for test in self._tests)
        for test in self._tests:
            data, is_mean = self._open(test, run)
            with suppress(Lacking):
                scores = _scores(run, model, data, is_mean)
                column, parts = (
                    ("set", scores.sets) if len(scores.sets) > 1 else ("template", scores.templates)
                )
                groups = np.array(data.column(column))
                found[test.fingerprint] = {
                    "accuracy": scores.accuracy,
                    "parts": {name: it.accuracy for name, it in parts.items()},
                    "module_weights": {
                        name: _mean_module_weights(run, model, data.take(groups == name))
                        for name in parts
                        if run.recipe.model_name == "smt"
                    },
                }
        return found

    def _open(self, test: Test, run: Run) -> tuple[Split, bool]:
        if test.path not in self._opened:
            source = source_for(run, test.path, test.sight)
            self._opened[test.path] = (
                source.split(source.split_to_evaluate(), "all"),
                source.is_closure,
            )
        return self._opened[test.path]


def _scores(run: Run, model: Model, data: Split, is_mean: bool) -> Scores:
    numbers, _ = likeliest_answers(model, run.encode(data))
    given = [run.vocabulary.answers[number] for number in numbers]
    label = data.provenance.source
    return Scores.of_answers(
        data.rule, data.questions, given, label=label, split="", is_mean_of_sets=is_mean
    )


@torch.no_grad()
def _mean_module_weights(run: Run, model: Model, data: Split) -> list[list[float]]:
    """For each layer, over the questions that ran it (the paper's Fig. 4)."""
    encoded, device = run.encode(data), next(model.parameters()).device
    rows = np.arange(min(len(data), SAMPLE))
    sums = [
        model(encoded.batch(rows[start : start + BATCH_SIZE]).to(device)).module_weights_BLM.sum(
            dim=0
        )
        for start in range(0, len(rows), BATCH_SIZE)
    ]
    sums_LM = torch.nn.utils.rnn.pad_sequence(sums).sum(dim=1).double()
    return (sums_LM / sums_LM.sum(dim=1, keepdim=True)).round(decimals=3).tolist()
