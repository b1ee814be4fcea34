"""A run's two checkpoints: the best weights, and the whole state of training."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Protocol

import torch

from smtvqa.core.errors import InputError
from smtvqa.core.files import write_file
from smtvqa.models import Model
from smtvqa.runs.run import CHECKPOINTS, METRICS, WEIGHTS_PREFIX, Run
from smtvqa.runs.storage import read_tensors, set_weights, under, write_tensors


@dataclass
class TrainState:
    """How far a run has come. With the tensors of the last checkpoint it is the whole state."""

    step: int = 0
    seconds: float = 0.0  # in steps, without validation and saving
    core_seconds: float = 0.0  # processor time, without any wait for a core
    best_step: int = 0
    best_accuracy: float = -1.0
    loss_sums: dict[str, float] = field(default_factory=dict)  # since the last validation
    metrics: list[dict[str, float]] = field(default_factory=list)


class Restorable(Protocol):
    """The optimisers, as a checkpoint sees them."""

    def tensors(self) -> dict[str, torch.Tensor]: ...

    def restore(self, tensors: Mapping[str, torch.Tensor]) -> None: ...


def save_best(folder: Path, model: Model, state: TrainState) -> None:
    notes = {"step": state.best_step, "val_accuracy": state.best_accuracy}
    write_tensors(folder / CHECKPOINTS["best"], model.state_dict(), notes)


def save_last(
    folder: Path, run: Run, model: Model, optimizers: Restorable, state: TrainState
) -> None:
    tensors = {WEIGHTS_PREFIX + name: t for name, t in model.state_dict().items()}
    tensors |= {f"optimizer/{name}": t for name, t in optimizers.tensors().items()}
    tensors["random/cpu"] = torch.get_rng_state()
    if next(model.parameters()).is_cuda:
        tensors["random/cuda"] = torch.cuda.get_rng_state()
    # The checkpoint comes last. Whatever a killed run wrote before it, resuming writes again.
    write_file(folder / METRICS, "".join(json.dumps(row) + "\n" for row in state.metrics).encode())
    write_tensors(folder / CHECKPOINTS["last"], tensors, asdict(state) | run.marks)


def restore_last(run: Run, model: Model, optimizers: Restorable) -> TrainState:
    path = run.folder / CHECKPOINTS["last"]
    tensors, notes = read_tensors(path)
    run.require_own_checkpoint(notes)
    set_weights(model, under(WEIGHTS_PREFIX, tensors), path)
    try:
        optimizers.restore(under("optimizer/", tensors))
        torch.set_rng_state(tensors["random/cpu"])
        if next(model.parameters()).is_cuda and "random/cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random/cuda"])
        return TrainState(**{name: it for name, it in notes.items() if name not in run.marks})
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error!r})") from error
