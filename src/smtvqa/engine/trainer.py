"""The training loop. It never asks which model it has."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from smtvqa import team
from smtvqa.data.split import Split
from smtvqa.engine.checkpoints import Place, restore_last, save_best, save_last
from smtvqa.engine.gradients import Gradients
from smtvqa.engine.inference import likeliest_answers
from smtvqa.engine.optimizers import Optimizers
from smtvqa.engine.passes import Passes
from smtvqa.engine.run import CHECKPOINTS, Run
from smtvqa.engine.tensor_files import read_tensors
from smtvqa.engine.tensorboard import Metrics
from smtvqa.errors import InputError
from smtvqa.hardware import best_device, choose_precision, reuse_freed_memory
from smtvqa.models import Model
from smtvqa.progress import Progress, say
from smtvqa.scoring.rule import Credits

# Gives further metrics at each validation. They choose nothing.
Watch = Callable[[Run, Model], dict[str, float]]


class Trainer:
    def __init__(self, run: Run, train: Split, val: Split) -> None:
        self.run, self.settings = run, run.recipe.training
        settings = self.settings
        self.total_steps = settings.total_steps(len(train))
        encoded = run.encode(train, to_train=True)
        self._validate_every = math.ceil(self.total_steps / settings.validations)
        val = run.with_stand_ins(self._affordable_part(val))
        self._val, self._val_credits = run.encode(val), _credits(run, val)

        torch.manual_seed(settings.seed)
        self.device = best_device()
        self.precision = choose_precision(settings.precision, self.device, run.recipe.model)
        self.model = run.new_model().to(self.device)
        self.optimizers = Optimizers(self.model, settings)
        feature_dropout = settings.feature_dropout if run.vocabulary.feature_scale else 0.0
        gradients = Gradients(self.model, _credits(run, train), self.precision, feature_dropout)
        self.passes = Passes(gradients, encoded, run.recipe)
        self.place = Place()

    def fit(
        self,
        should_stop: Callable[[], bool],
        watch: Watch | None = None,
        log: Callable[[Metrics], None] | None = None,
    ) -> None:
        """Train to the end, or until `should_stop`. Either way the last checkpoint is current."""
        reuse_freed_memory()
        place, last_saved = self.place, time.monotonic()
        with Progress("training", self.total_steps, place.step) as progress:
            while place.step < self.total_steps:
                started, core_started = time.monotonic(), time.process_time()
                loss = self.step()
                place.seconds += time.monotonic() - started
                place.core_seconds += time.process_time() - core_started
                progress.advance(note=f"loss {loss:.3f}")
                due = place.step % self._validate_every == 0 or place.step == self.total_steps
                if due:
                    self.validate()
                if due and watch:
                    place.metrics[-1] |= watch(self.run, self.model)
                if due and log:
                    log(place.metrics[-1])
                # A signal reaches the processes at different steps, and all must stop at one.
                stopping = bool(team.total(torch.tensor([int(should_stop())])))
                if due or stopping or started - last_saved > self.settings.checkpoint_seconds:
                    self.save(self.run.folder)
                    last_saved = time.monotonic()
                if stopping:
                    break
        team.meet()  # torchrun ends all processes when one fails, so none may leave before the save

    def close(self) -> None:
        self.passes.close()

    def step(self) -> float:
        """One update. Returns the answer loss."""
        settings, place = self.settings, self.place
        if team.size() > 1:  # each has its own dropout, and no random state to store
            seeds = np.random.SeedSequence([settings.seed, place.step, team.rank()])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
        self.model.start_step(place.step / self.total_steps)
        losses = self.passes.compute(place.step)
        limit = settings.clip_norm or math.inf
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), limit, foreach=True)
        *values, gradient_norm = torch.stack([*losses.values(), norm]).tolist()
        if not math.isfinite(sum(values) + gradient_norm):
            raise InputError(
                f"the loss or its gradient is not finite at step {place.step + 1}. "
                f"{self.run.folder} keeps its last good checkpoint. Train into a new folder with "
                "a lower learning_rate"
                + ", and with --from to start from its best weights" * bool(place.best_step)
                + "."
            )

        self.optimizers.step(settings.rate_at(place.step, self.total_steps))
        place.step += 1
        for name, value in zip(losses, values, strict=True):
            place.loss_sums[name] = place.loss_sums.get(name, 0.0) + value
        return values[0]

    def validate(self) -> None:
        place = self.place
        accuracy = self._val_accuracy()
        steps = place.step - (place.metrics[-1]["step"] if place.metrics else 0)
        losses = {f"{name}_loss": total / steps for name, total in place.loss_sums.items()}
        place.loss_sums = {}
        place.metrics.append(
            {
                "step": place.step,
                "seconds": round(place.seconds, 1),
                "core_seconds": round(place.core_seconds, 1),
                "learning_rate": self.settings.rate_at(place.step - 1, self.total_steps),
                **losses,
                "val_accuracy": accuracy,
            }
        )
        say(f"step {place.step:,}: loss {losses['answer_loss']:.3f}, validation {accuracy:.1f}%")
        provisional = place.best_step < self.settings.choose_after * self.total_steps
        if provisional or accuracy >= place.best_accuracy:
            self._choose(accuracy)

    def save(self, folder: Path) -> None:
        if team.is_leader():
            save_last(folder, self.run, self.model, self.optimizers, self.place)

    def restore(self) -> None:
        self.passes.close()
        self.place = restore_last(self.run, self.model, self.optimizers)
        if self.place.best_step:
            try:
                read_tensors(self.run.folder / CHECKPOINTS["best"])
            except InputError as error:
                say(f"{error}. The weights of step {self.place.step:,} take its place.")
                self._choose(self._val_accuracy())

    def _val_accuracy(self) -> float:
        answers, _ = likeliest_answers(self.model, self._val, self.passes.limit.most)
        return 100 * float(self._val_credits.earned(answers).mean())

    def _choose(self, accuracy: float) -> None:
        self.place.best_step, self.place.best_accuracy = self.place.step, accuracy
        if team.is_leader():
            save_best(self.run.folder, self.model, self.place)

    def _affordable_part(self, val: Split) -> Split:
        """A fixed sample, no larger than what is trained on between two validations."""
        if len(scored := val.rule.scored(val.questions)):
            val = val.take(scored)
        between = self._validate_every * self.settings.batch_size
        size = min(self.settings.validation_questions, between)
        return val.take(np.sort(np.random.default_rng(0).permutation(len(val))[:size]))


def _credits(run: Run, split: Split) -> Credits:
    return split.rule.credits(split.questions, run.vocabulary.answers)
