"""From minutes to steps. A run keeps a length in steps, so that it resumes and repeats exactly."""

import time
from pathlib import Path

from smtvqa.data.split import Split
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.engine.recipe import Recipe
from smtvqa.engine.run import Run
from smtvqa.engine.trainer import Trainer
from smtvqa.hardware import best_device, reuse_freed_memory

_TRIAL_SHARE, _FEWEST_STEPS, _MOST_STEPS = 0.02, 4, 400
_QUESTIONS = 20_000


def counts_core_time() -> bool:
    """On a CPU the budget is processor time, which leaves out any wait for a core."""
    return best_device().type == "cpu"


def steps_in(minutes: float, recipe: Recipe, train: Split) -> int:
    """From a short trial, which passes through the curriculum in the same proportions."""
    some = train.take(slice(None, None, 1 + len(train) // _QUESTIONS))
    vocabulary = Vocabulary.learn(some, recipe.training.most_tokens, recipe.training.most_answers)
    reuse_freed_memory()
    clock = time.process_time if counts_core_time() else time.perf_counter

    def seconds_a_step(steps: int) -> float:
        made = some.provenance
        run = Run(
            Path(), recipe.overridden({"steps": steps}), vocabulary, made.parser, made.extractor, {}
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
