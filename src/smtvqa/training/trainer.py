"""The training loop. It never asks which model it has."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from smtvqa.core import distributed
from smtvqa.core.errors import InputError
from smtvqa.core.hardware import best_device, choose_precision, warm_up_allocator
from smtvqa.core.progress import Progress, say
from smtvqa.core.schema import Ints
from smtvqa.data.prepared import Split
from smtvqa.datasets.scoring import SoftTargets
from smtvqa.inference.forward import likeliest_answers
from smtvqa.models import Model
from smtvqa.runs.checkpoints import (
    TrainState,
    new_model,
    read_tensors,
    restore_last,
    save_best,
    save_last,
)
from smtvqa.runs.encoder import Encoder
from smtvqa.runs.run import CHECKPOINTS, Run
from smtvqa.training.generated import PICTURES_A_QUESTION
from smtvqa.training.gradients import Gradients, Passes
from smtvqa.training.optimizers import Optimizers

Metrics = Mapping[str, float]

# Gives further metrics at each validation. They choose nothing.
Watch = Callable[[Run, Model], dict[str, float]]


class Trainer:
    def __init__(self, run: Run, train: Split, val: Split, generated: Split | None = None) -> None:
        self.run, self.settings = run, run.config.training
        settings, questions = self.settings, len(train)
        self.total_steps = settings.total_steps(questions)
        encoder = Encoder(run)
        targets = _soft_targets(run, train)
        if generated:
            targets = targets.followed_by(_soft_targets(run, generated))
            train = train.followed_by(generated)
        encoded = encoder.encode(train, to_train=True)
        if run.config.model_type.searches:
            encoded.keep_together(train.questions["question"], PICTURES_A_QUESTION)
        self.encoded, self.targets = encoded, targets
        self._validate_every = math.ceil(self.total_steps / settings.validations)
        val = encoder.read(self._affordable_part(val)).split
        self.val = encoder.encode(val)
        answers = run.vocabulary.answers_about(val)
        self.val_targets = val.rule.soft_targets(val.questions, answers)

        warm_up_allocator()
        torch.manual_seed(settings.seed)
        self.device = best_device()
        self.precision = choose_precision(settings.precision, self.device, run.config.model)
        self.model = new_model(run).to(self.device)
        self.optimizers = Optimizers(self.model, settings, questions)
        feature_dropout = settings.feature_dropout if run.vocabulary.feature_scale else 0.0
        gradients = Gradients(self.model, targets, self.precision, feature_dropout)
        self.passes = Passes(gradients, encoded, run.config, len(generated or ()))
        self.state = TrainState()

    def fit(
        self,
        should_stop: Callable[[], bool],
        watch: Watch | None = None,
        log: Callable[[Metrics], None] | None = None,
        end: int | None = None,
    ) -> None:
        """Train to the `end`, or until `should_stop`. Either way the last checkpoint is current."""
        state, last_saved, end = self.state, time.monotonic(), end or self.total_steps
        with Progress("training", self.total_steps, state.step) as progress:
            while state.step < end:
                started, core_started = time.monotonic(), time.process_time()
                loss = self.step()
                state.seconds += time.monotonic() - started
                state.core_seconds += time.process_time() - core_started
                progress.advance(note=f"loss {loss:.3f}")
                due = state.step % self._validate_every == 0 or state.step == end
                if due:
                    self.validate()
                if due and watch:
                    state.metrics[-1] |= watch(self.run, self.model)
                if due and log:
                    log(state.metrics[-1])
                # A signal reaches the processes at different steps, and all must stop at one.
                stopping = bool(distributed.all_sum(torch.tensor([int(should_stop())])))
                if due or stopping or started - last_saved > self.settings.checkpoint_seconds:
                    self.save(self.run.folder)
                    last_saved = time.monotonic()
                if stopping:
                    break
        # torchrun ends all processes when one fails, so none may leave before the save.
        distributed.barrier()

    def close(self) -> None:
        self.passes.close()

    def step(self) -> float:
        """One update. Returns the answer loss."""
        settings, state = self.settings, self.state
        if distributed.world_size() > 1:  # each has its own dropout, and no random state to store
            seeds = np.random.SeedSequence([settings.seed, state.step, distributed.rank()])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
        self.model.start_step(state.step / self.total_steps)
        losses = self.passes.compute(state.step)
        limit = settings.clip_norm or math.inf
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), limit, foreach=True)
        *values, gradient_norm = torch.stack([*losses.values(), norm]).tolist()
        if not math.isfinite(sum(values) + gradient_norm):
            raise self._failure(f"the loss or its gradient is not finite at step {state.step + 1}")

        self.optimizers.step(settings.rate_at(state.step, self.total_steps), values[0])
        state.step += 1
        for name, value in zip(losses, values, strict=True):
            state.loss_sums[name] = state.loss_sums.get(name, 0.0) + value
        return values[0]

    def validate(self) -> None:
        state = self.state
        accuracy = self._val_accuracy()
        steps = state.step - (state.metrics[-1]["step"] if state.metrics else 0)
        losses = {f"{name}_loss": total / steps for name, total in state.loss_sums.items()}
        state.loss_sums = {}
        state.metrics.append(
            {
                "step": state.step,
                "seconds": round(state.seconds, 1),
                "core_seconds": round(state.core_seconds, 1),
                "learning_rate": self.settings.rate_at(state.step - 1, self.total_steps),
                **losses,
                "val_accuracy": accuracy,
            }
        )
        say(f"step {state.step:,}: loss {losses['answer_loss']:.3f}, validation {accuracy:.1f}%")
        if cause := collapse(state.metrics, len(self.val)):
            raise self._failure(cause)
        provisional = state.best_step < self.settings.choose_after * self.total_steps
        if provisional or accuracy >= state.best_accuracy:
            self._choose(accuracy)

    def accuracy_of(self, answers_Q: Ints) -> float:
        """Of answers to the validation questions."""
        return 100 * float(self.val_targets.earned(answers_Q).mean())

    def save(self, folder: Path) -> None:
        if distributed.is_main():
            save_last(folder, self.run, self.model, self.optimizers, self.state)

    def restore(self) -> None:
        self.passes.close()
        self.state = restore_last(self.run, self.model, self.optimizers)
        if self.state.best_step:
            try:
                read_tensors(self.run.folder / CHECKPOINTS["best"])
            except InputError as error:
                say(f"{error}. The weights of step {self.state.step:,} take its place.")
                self._choose(self._val_accuracy())

    def _failure(self, cause: str) -> InputError:
        best = ", and with --from to start from its best weights" if self.state.best_step else ""
        return InputError(
            f"{cause}. {self.run.folder} keeps its last good checkpoint. Train into a new folder "
            f"with a lower learning_rate or a longer warmup_steps{best}."
        )

    def _val_accuracy(self) -> float:
        answers, _ = likeliest_answers(self.model, self.val, limit=self.passes.limit)
        return self.accuracy_of(answers)

    def _choose(self, accuracy: float) -> None:
        self.state.best_step, self.state.best_accuracy = self.state.step, accuracy
        if distributed.is_main():
            save_best(self.run.folder, self.model, self.state)

    def _affordable_part(self, val: Split) -> Split:
        """A fixed sample, no larger than what is trained on between two validations."""
        if len(scored := val.rule.scored(val.questions)):
            val = val.take(scored)
        between = self._validate_every * self.settings.batch_size
        size = min(self.settings.validation_questions, between)
        return val.take(np.sort(np.random.default_rng(0).permutation(len(val))[:size]))


def collapse(metrics: Sequence[Metrics], val_questions: int) -> str | None:
    """Says so if the loss has soared and the accuracy has fallen by more than chance explains.

    Harder questions in a curriculum raise only the loss, and overfitting lowers only the accuracy.
    """
    now, best = metrics[-1], max(metrics, key=lambda it: it["val_accuracy"])
    noise = 50 * math.sqrt(2 / val_questions)  # the most that a difference's standard error can be
    fall = best["val_accuracy"] - now["val_accuracy"]
    if now["answer_loss"] < 1.5 * best["answer_loss"] or fall < max(
        best["val_accuracy"] / 3, 4 * noise
    ):
        return None
    return (
        f"training has collapsed: from step {best['step']:,} to {now['step']:,} the loss rose from "
        f"{best['answer_loss']:.2f} to {now['answer_loss']:.2f}, and the validation accuracy fell "
        f"from {best['val_accuracy']:.1f}% to {now['val_accuracy']:.1f}%"
    )


def _soft_targets(run: Run, split: Split) -> SoftTargets:
    return split.rule.soft_targets(split.questions, run.vocabulary.answers)


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], bool]]:
    """Turn Ctrl-C and SIGTERM into a flag, so that a step is never cut in two."""
    caught = threading.Event()

    def catch(kind: int, _: object) -> None:
        # A second Ctrl-C means now. A SIGTERM often comes twice, from a scheduler and a launcher.
        if caught.is_set() and kind == signal.SIGINT:
            raise KeyboardInterrupt
        caught.set()

    in_main_thread = threading.current_thread() is threading.main_thread()
    kinds = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = {kind: signal.signal(kind, catch) for kind in kinds}
    try:
        yield caught.is_set
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)
