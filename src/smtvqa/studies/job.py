"""One run of a study, in a process of its own: train or resume it, and record its scores.

python -m smtvqa.studies.job JSON
"""

import dataclasses
import json
import sys
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from smtvqa.core.batch import Batch, Output
from smtvqa.core.errors import InputError
from smtvqa.core.files import read_json, write_json
from smtvqa.core.hardware import best_device
from smtvqa.core.progress import say
from smtvqa.core.schema import Ints
from smtvqa.data.prepared import Split
from smtvqa.data.source import Source
from smtvqa.data.spec import InputSpec
from smtvqa.data.splits import for_training, split_to_validate, training_splits
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.datasets.scoring import Scores
from smtvqa.inference.evaluation import evaluate, unseen_score
from smtvqa.inference.predictor import Predictor, predictor_of
from smtvqa.models import Model
from smtvqa.runs.compatibility import HELD_BACK, Asked, asked_split, source_for
from smtvqa.runs.config import RunConfig
from smtvqa.runs.encoder import Encoder
from smtvqa.runs.requirements import Lacking, supervision
from smtvqa.runs.run import ABOUT, Run
from smtvqa.studies.plan import Plan, Row, Test
from smtvqa.training.train import train
from smtvqa.training.trainer import Trainer


def described(plan: Plan, row: Row, seed: int) -> str:
    return json.dumps(
        [dataclasses.asdict(plan) | {"out": str(plan.out)}, dataclasses.asdict(row), seed]
    )


def carry_out(plan: Plan, row: Row, seed: int) -> None:
    folder, tests = plan.run_folder(row, seed), Tests(plan.tests)
    done = train(
        plan.data,
        folder,
        preset=row.preset,
        features=plan.features,
        seed=seed,
        steps=_steps(plan, row),
        settings=row.settings,
        resume=(folder / ABOUT).exists(),
        watch=tests.sampled_accuracies,
    )
    predictor, path = predictor_of(folder.absolute()), plan.result_file(row, seed)
    run, model = predictor.run, predictor.model
    val_split = split_to_validate(Source(plan.data)) or HELD_BACK
    val = evaluate(predictor, plan.data, features=plan.features, split=val_split)
    earlier = read_json(path)["tests"] if path.exists() else {}
    curve = run.metrics() or []
    for point in curve:
        core_seconds = point.pop("core_seconds")
        point["seconds"] = core_seconds if counts_core_time() else point["seconds"]
    write_json(
        path,
        {
            "seed": seed,
            "preset": run.config.preset,
            "settings": run.config.values,
            "weights": sum(it.numel() for it in model.parameters()),
            "steps": done.steps,
            "seconds": curve[-1]["seconds"],
            "device": torch.cuda.get_device_name() if best_device().type == "cuda" else "CPU",
            "input": val.input,
            "supervision": supervision(run.config),
            "val": val.accuracy,
            "val_on_unseen_pictures": val.unseen_pictures and val.unseen_pictures.accuracy,
            "tests": earlier | tests.scores(predictor),
            "curve": curve,
        },
    )


def _steps(plan: Plan, row: Row) -> int | None:
    """The first seed finds the length that fits the budget, and the others share it."""
    plan.results_folder(row).mkdir(parents=True, exist_ok=True)
    if plan.minutes is None:
        return plan.steps
    path = plan.results_folder(row) / "steps.json"
    with filelock.FileLock(plan.run_folder(row, 0).parent / ".lock"):
        if not path.exists():
            inputs = replace(InputSpec.of(plan.features), reads_parses=row.config.reads_parses)
            data, _ = training_splits(for_training(Source(plan.data, inputs)))
            steps = steps_in(plan.minutes, row.config, data)
            own_length = row.config.training.total_steps(len(data))
            write_json(path, min(steps, own_length) if row.levels_off else steps)
    return int(read_json(path))


def main(description: str) -> None:
    plan, row, seed = json.loads(description)
    tests = {name: Test(**it) for name, it in plan["tests"].items()}
    try:
        carry_out(Plan(**plan | {"out": Path(plan["out"]), "tests": tests}), Row(**row), seed)
    except (InputError, OSError) as error:
        say(f"error: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


# From minutes to steps. A run keeps a length in steps, so that it resumes and repeats exactly.

_TRIAL_SHARE, _FEWEST_STEPS, _MOST_STEPS = 0.02, 4, 400
_QUESTIONS = 20_000


def counts_core_time() -> bool:
    """On a CPU the budget is processor time, which leaves out any wait for a core."""
    return best_device().type == "cpu"


def steps_in(minutes: float, config: RunConfig, train: Split) -> int:
    """From a short trial, which passes through the curriculum in the same proportions."""
    some = train.take(slice(None, None, 1 + len(train) // _QUESTIONS))
    vocabulary = Vocabulary.learn(some, config.training.most_tokens, config.training.most_answers)
    clock = time.process_time if counts_core_time() else time.perf_counter

    def seconds_a_step(steps: int) -> float:
        made = some.provenance
        run = Run(
            Path(), config.overridden({"steps": steps}), vocabulary, made.parser, made.extractor, {}
        )
        trainer = Trainer(run, some, some)
        started = clock()
        for _ in range(steps):
            trainer.step()
        return (clock() - started) / steps

    affordable = int(_TRIAL_SHARE * 60 * minutes / seconds_a_step(_FEWEST_STEPS))
    return max(
        1, round(60 * minutes / seconds_a_step(min(max(affordable, _FEWEST_STEPS), _MOST_STEPS)))
    )


SAMPLE = 2000  # questions of a test for each point of a curve


class Tests:
    """A study's tests: a sample of each while a run trains, and all of it at the end."""

    def __init__(self, tests: Mapping[str, Test]) -> None:
        self._tests = list(tests.values())
        self._opened: dict[str, tuple[Asked, bool]] = {}

    def sampled_accuracies(self, run: Run, model: Model) -> dict[str, float]:
        predictor, accuracies = Predictor(Encoder(run), model), {}
        for test in self._tests:
            asked, is_mean = self._open(test, predictor)
            sample = asked.data.take(np.random.default_rng(0).permutation(len(asked.data))[:SAMPLE])
            with suppress(Lacking):
                given = predictor.answers(sample).answer
                accuracies[test.fingerprint] = _scores(sample, given, is_mean).accuracy
        return accuracies

    def scores(self, predictor: Predictor) -> dict[str, Any]:
        """None for a test that lacks the programs that the model reads."""
        found: dict[str, Any] = dict.fromkeys(test.fingerprint for test in self._tests)
        for test in self._tests:
            asked, is_mean = self._open(test, predictor)
            with suppress(Lacking):
                given = predictor.answers(asked.data).answer
                scores = _scores(asked.data, given, is_mean)
                parts, unseen = _parts(asked.data, scores), unseen_score(asked, given, is_mean)
                weights = {
                    name: _module_weights(predictor, own)
                    for name, (own, _) in parts.items()
                    if predictor.run.config.model_name == "smt"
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

    def _open(self, test: Test, predictor: Predictor) -> tuple[Asked, bool]:
        if test.path not in self._opened:
            source = source_for(predictor.encoder, test.path, test.inputs)
            self._opened[test.path] = (
                asked_split(predictor.run, source, None),
                source.benchmark.is_suite,
            )
        return self._opened[test.path]


def _scores(data: Split, given: list[str | None], is_mean: bool) -> Scores:
    return Scores.of_answers(data.rule, data.questions, given, is_mean, data.provenance.source)


def _parts(data: Split, scores: Scores) -> dict[str, tuple[Split, float]]:
    """The questions and the accuracy of each set, or else of each template, or else of all."""
    column, parts = ("set", scores.sets) if len(scores.sets) > 1 else ("template", scores.templates)
    groups = np.array(data.column(column))
    found = {name: (data.take(groups == name), it.accuracy) for name, it in parts.items()}
    return found or {"all": (data, scores.accuracy)}


def _module_weights(predictor: Predictor, data: Split) -> Tensor:
    """As (questions, layers, modules), with zeros in the layers that a question did not run."""
    each_LM: list[Tensor] = []

    def note(_: Ints, __: Batch, output: Output) -> None:
        assert output.module_weights_BLM is not None
        each_LM.extend(output.module_weights_BLM)

    predictor.answers(data.take(slice(SAMPLE)), note)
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


if __name__ == "__main__":
    main(sys.argv[1])
