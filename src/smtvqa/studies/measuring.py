"""A study's tests: a sample of each while a run trains, and all of it at the end."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from smtvqa.data.split import Split
from smtvqa.engine.evaluation import unseen_score
from smtvqa.engine.inference import BATCH_SIZE, likeliest_answers
from smtvqa.engine.matching import source_for
from smtvqa.engine.needs import Lacking
from smtvqa.engine.run import Run
from smtvqa.engine.split_choice import Asked, asked_split
from smtvqa.models import Model
from smtvqa.scoring import Scores
from smtvqa.studies.plan import Test

SAMPLE = 2000  # questions of a test for each point of a curve


class Tests:
    def __init__(self, tests: Mapping[str, Test]) -> None:
        self._tests = list(tests.values())
        self._opened: dict[str, tuple[Asked, bool]] = {}

    def sampled_accuracies(self, run: Run, model: Model) -> dict[str, float]:
        accuracies = {}
        for test in self._tests:
            asked, is_mean = self._open(test, run)
            sample = asked.data.take(np.random.default_rng(0).permutation(len(asked.data))[:SAMPLE])
            with suppress(Lacking):
                given = _answers(run, model, sample)
                accuracies[test.fingerprint] = _scores(sample, given, is_mean).accuracy
        return accuracies

    def scores(self, run: Run, model: Model) -> dict[str, Any]:
        """None for a test that lacks the programs that the model reads."""
        found: dict[str, Any] = dict.fromkeys(test.fingerprint for test in self._tests)
        for test in self._tests:
            asked, is_mean = self._open(test, run)
            with suppress(Lacking):
                given = _answers(run, model, asked.data)
                scores = _scores(asked.data, given, is_mean)
                parts, unseen = _parts(asked.data, scores), unseen_score(asked, given, is_mean)
                weights = {
                    name: _module_weights(run, model, own)
                    for name, (own, _) in parts.items()
                    if run.recipe.model_name == "smt"
                }
                found[test.fingerprint] = {
                    "accuracy": scores.accuracy,
                    "on_trained_pictures": int(asked.is_trained.sum()),
                    "on_unseen_pictures": unseen and unseen.accuracy,
                    "chose_checkpoint": asked.validated_questions,
                    "parts": {name: accuracy for name, (_, accuracy) in parts.items()},
                    "module_weights": {name: mean_weights(it) for name, it in weights.items()},
                    "selectivity": selectivity(weights.values()) if weights else None,
                }
        return found

    def _open(self, test: Test, run: Run) -> tuple[Asked, bool]:
        if test.path not in self._opened:
            source = source_for(run, test.path, test.sight)
            self._opened[test.path] = asked_split(run, source, None), source.is_closure
        return self._opened[test.path]


def _answers(run: Run, model: Model, data: Split) -> list[str]:
    numbers, _ = likeliest_answers(model, run.encode(data))
    return [run.vocabulary.answers[number] for number in numbers]


def _scores(data: Split, given: list[str], is_mean: bool) -> Scores:
    label = data.provenance.source
    return Scores.of_answers(
        data.rule, data.questions, given, label=label, split="", is_mean_of_sets=is_mean
    )


def _parts(data: Split, scores: Scores) -> dict[str, tuple[Split, float]]:
    """The questions and the accuracy of each set, or else of each template, or else of all."""
    column, parts = ("set", scores.sets) if len(scores.sets) > 1 else ("template", scores.templates)
    groups = np.array(data.column(column))
    found = {name: (data.take(groups == name), it.accuracy) for name, it in parts.items()}
    return found or {"all": (data, scores.accuracy)}


@torch.no_grad()
def _module_weights(run: Run, model: Model, data: Split) -> Tensor:
    """As (questions, layers, modules), with zeros in the layers that a question did not run."""
    encoded, device = run.encode(data), next(model.parameters()).device
    rows = np.arange(min(len(data), SAMPLE))
    batches = (encoded.batch(rows[it : it + BATCH_SIZE]) for it in range(0, len(rows), BATCH_SIZE))
    each_LM = [own for it in batches for own in model(it.to(device)).module_weights_BLM]
    return pad_sequence(each_LM, batch_first=True).double()


def mean_weights(weights_BLM: Tensor) -> list[list[float]]:
    """For each layer, over the questions that ran it (the paper's Fig. 4)."""
    sums_LM = weights_BLM.sum(dim=0)
    return (sums_LM / sums_LM.sum(dim=1, keepdim=True)).round(decimals=3).tolist()


def selectivity(all_weights_BLM: Collection[Tensor]) -> float:
    """The share of a layer's weight that its heaviest module has, in percent.

    Mean weights look even both when every layer mixes and when questions choose differently.
    """
    heaviest = sum(float(it.amax(dim=2).sum()) for it in all_weights_BLM)
    return 100 * heaviest / sum(float(it.sum()) for it in all_weights_BLM)
