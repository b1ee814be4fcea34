"""The training loop. It never asks which model it has."""

import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from smtvqa.batch import Batch
from smtvqa.data.batches import batches
from smtvqa.data.sampler import Sampler
from smtvqa.data.split import Split
from smtvqa.engine.inference import likeliest_answers
from smtvqa.engine.optimizers import Optimizers
from smtvqa.engine.run import (
    CHECKPOINTS,
    METRICS,
    WEIGHTS_PREFIX,
    Run,
    read_tensors,
    set_weights,
    under,
    write_tensors,
)
from smtvqa.engine.tensorboard import Metrics
from smtvqa.errors import InputError
from smtvqa.files import write_file
from smtvqa.hardware import best_device, choose_precision, reuse_freed_memory
from smtvqa.models import Model
from smtvqa.progress import Progress, say
from smtvqa.schema import Ints
from smtvqa.scoring.rule import Credits

SECONDS_BETWEEN_CHECKPOINTS = 300
# Gives further metrics at each validation. They choose nothing.
Watch = Callable[[Run, Model], dict[str, float]]


@dataclass
class Place:
    """How far a run has come. With the tensors of the last checkpoint it is the whole state."""

    step: int = 0
    seconds: float = 0.0  # in steps, without validation and saving
    core_seconds: float = 0.0  # processor time, which other work on the machine does not add to
    best_step: int = 0
    best_accuracy: float = -1.0
    loss_sums: dict[str, float] = field(default_factory=dict)  # since the last validation
    metrics: list[dict[str, float]] = field(default_factory=list)


class Trainer:
    def __init__(self, run: Run, train: Split, val: Split) -> None:
        self.run, self.settings = run, run.recipe.training
        settings = self.settings
        self.total_steps = settings.total_steps(len(train))
        self._train, self._train_credits = run.encode(train, to_train=True), _credits(run, train)
        self._validate_every = math.ceil(self.total_steps / settings.validations)
        val = run.with_stand_ins(self._affordable_part(val))
        self._val, self._val_credits = run.encode(val), _credits(run, val)
        self._sampler = Sampler(
            self._train,
            steps=self.total_steps,
            batch_size=settings.batch_size,
            seed=settings.seed,
            curriculum=settings.curriculum,
            sort_window=settings.sort_window,
        )

        torch.manual_seed(settings.seed)
        self.device = best_device()
        self.precision = choose_precision(settings.precision, self.device, run.recipe.model)
        self.model = run.new_model().to(self.device)
        self.optimizers = Optimizers(self.model, settings)
        self.place = Place()
        self._batches: Iterator[tuple[Ints, Batch]] | None = None

    def fit(
        self,
        should_stop: Callable[[], bool],
        watch: Watch | None = None,
        log: Callable[[Metrics], None] | None = None,
    ) -> None:
        """Train to the end, or until `should_stop`. Either way the last checkpoint is current."""
        reuse_freed_memory()
        place = self.place
        last_saved = time.monotonic()
        with Progress("training", self.total_steps, place.step) as progress:
            while place.step < self.total_steps:
                started, core_started = time.monotonic(), time.process_time()
                loss = self.step()
                now = time.monotonic()
                place.seconds += now - started
                place.core_seconds += time.process_time() - core_started
                progress.advance(note=f"loss {loss:.3f}")
                due = place.step % self._validate_every == 0 or place.step == self.total_steps
                if due:
                    self.validate()
                if due and watch:
                    place.metrics[-1] |= watch(self.run, self.model)
                if due and log:
                    log(place.metrics[-1])
                stopping = should_stop()
                if due or stopping or now - last_saved > SECONDS_BETWEEN_CHECKPOINTS:
                    self.save(self.run.folder)
                    last_saved = now
                if stopping:
                    return

    def step(self) -> float:
        """One update. Returns the answer loss."""
        if self._batches is None:
            steps = range(self.place.step, self.total_steps)
            self._batches = batches(self._train, self._sampler, steps, self.settings.workers)
        rows, batch = next(self._batches)
        self.model.progress = self.place.step / self.total_steps
        credits = self._train_credits
        answers_BK, marks_BK = (
            torch.from_numpy(it[rows]).to(self.device)
            for it in (credits.answers_QK, credits.marks_QK)
        )
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bfloat16"):
            output = self.model(self._with_dropout(batch.to(self.device)))
        losses = {"answer": answer_loss(output.logits_BA, answers_BK, marks_BK), **output.losses}
        stacked = torch.stack(list(losses.values()))
        self.model.zero_grad()
        stacked.sum().backward()  # Eq. 9
        limit = self.settings.clip_norm or math.inf
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), limit, foreach=True)
        *values, gradient_norm = torch.cat([stacked.detach(), norm[None]]).tolist()
        if not math.isfinite(sum(values) + gradient_norm):
            raise InputError(
                f"the loss or its gradient is not finite at step {self.place.step + 1}. "
                f"{self.run.folder} keeps its last good checkpoint. Try a lower learning_rate."
            )

        self.optimizers.step(self.settings.rate_at(self.place.step, self.total_steps))
        self.place.step += 1
        for name, value in zip(losses, values, strict=True):
            self.place.loss_sums[name] = self.place.loss_sums.get(name, 0.0) + value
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
        tensors = {WEIGHTS_PREFIX + name: t for name, t in self.model.state_dict().items()}
        tensors |= {f"optimizer/{name}": t for name, t in self.optimizers.tensors().items()}
        tensors["random/cpu"] = torch.get_rng_state()
        if self.device.type == "cuda":
            tensors["random/cuda"] = torch.cuda.get_rng_state()
        lines = "".join(json.dumps(row) + "\n" for row in self.place.metrics)
        write_file(folder / METRICS, lines.encode())
        write_tensors(folder / CHECKPOINTS["last"], tensors, asdict(self.place))

    def restore(self) -> None:
        path = self.run.folder / CHECKPOINTS["last"]
        tensors, notes = read_tensors(path)
        set_weights(self.model, under(WEIGHTS_PREFIX, tensors), path)
        self.optimizers.restore(under("optimizer/", tensors))
        torch.set_rng_state(tensors["random/cpu"])
        if self.device.type == "cuda" and "random/cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random/cuda"])
        self.place, self._batches = Place(**notes), None
        if self.place.best_step:
            try:
                read_tensors(self.run.folder / CHECKPOINTS["best"])
            except InputError as error:
                say(f"{error}. The weights of step {self.place.step:,} take its place.")
                self._choose(self._val_accuracy())

    def _with_dropout(self, batch: Batch) -> Batch:
        """The same channels go throughout a picture, or its other regions would stand in."""
        if not (self.settings.feature_dropout and self.run.vocabulary.feature_scale):
            return batch
        features_BNF = batch.features_BNF
        kept_B1F = features_BNF.new_ones(len(features_BNF), 1, features_BNF.shape[2])
        kept_B1F = torch.nn.functional.dropout(kept_B1F, self.settings.feature_dropout)
        return replace(batch, features_BNF=features_BNF.mul_(kept_B1F))

    def _val_accuracy(self) -> float:
        answers, _ = likeliest_answers(self.model, self._val, self.settings.batch_size)
        return 100 * float(self._val_credits.earned(answers).mean())

    def _choose(self, accuracy: float) -> None:
        self.place.best_step, self.place.best_accuracy = self.place.step, accuracy
        notes = {"step": self.place.step, "val_accuracy": accuracy}
        write_tensors(self.run.folder / CHECKPOINTS["best"], self.model.state_dict(), notes)

    def _affordable_part(self, val: Split) -> Split:
        """A fixed sample, no larger than what is trained on between two validations."""
        if len(scored := val.rule.scored(val.questions)):
            val = val.take(scored)
        between = self._validate_every * self.settings.batch_size
        size = min(self.settings.validation_questions, between)
        return val.take(np.sort(np.random.default_rng(0).permutation(len(val))[:size]))


def answer_loss(logits_BA: Tensor, answers_BK: Tensor, marks_BK: Tensor) -> Tensor:
    """Cross-entropy with each answer's share of the marks. Without any, a question adds 0."""
    shares_BK = marks_BK.float() / marks_BK.float().sum(dim=1, keepdim=True).clamp(min=1e-6)
    logs_BK = logits_BA.float().log_softmax(dim=1).gather(1, answers_BK.long().clamp(min=0))
    return -(shares_BK * logs_BK).sum() / len(logits_BA)


def _credits(run: Run, split: Split) -> Credits:
    return split.rule.credits(split.questions, run.vocabulary.answers)
