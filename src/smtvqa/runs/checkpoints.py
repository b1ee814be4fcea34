"""A run's two checkpoints: the best weights, and the whole state of training."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from smtvqa.core.errors import InputError, unknown_name
from smtvqa.core.files import write_file
from smtvqa.core.settings import MOST_REPEATS
from smtvqa.models import Model
from smtvqa.models.whole import Mixture, WholePath
from smtvqa.runs.migrations import migrated_notes
from smtvqa.runs.run import CHECKPOINTS, METRICS, WHOLE_PATH, Run
from smtvqa.vision.extractor import digest

_WEIGHTS = "model/"  # in the last checkpoint, which also holds the optimiser
_ADJUSTABLE = ("decline", "embeddings")  # they bear on how a run answers, not on its weights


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

    def tensors(self) -> dict[str, Tensor]: ...

    def restore(self, tensors: Mapping[str, Tensor]) -> None: ...


def new_model(run: Run) -> Model:
    return run.config.new_model(run.vocabulary.sizes)


def load_model(run: Run, checkpoint: str = "best") -> Model:
    if checkpoint not in CHECKPOINTS:
        raise InputError(unknown_name("checkpoint", checkpoint, CHECKPOINTS))
    path = run.folder / CHECKPOINTS[checkpoint]
    if not path.exists() and checkpoint == "best":
        raise InputError(f"{path} does not exist. `train --resume` writes it.")
    tensors, notes = read_tensors(path)
    if checkpoint == "last":
        _own_progress(run, notes)
    require_weights_for_its_size(run, checkpoint)
    with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's numbers
        model = new_model(run)
    _set_weights(model, tensors if checkpoint == "best" else _under(_WEIGHTS, tensors), path)
    return model.eval()


def load_answerer(run: Run, checkpoint: str = "best") -> Model:
    """The run's model, with its whole-picture path if it has one."""
    model, path = load_model(run, checkpoint), load_whole_path(run)
    return Mixture(model, path, run.vocabulary.sizes).eval() if path else model


def load_whole_path(run: Run, name: str = WHOLE_PATH) -> WholePath | None:
    if not (run.config.training.whole_picture and (file := run.folder / name).exists()):
        return None
    tensors, _ = read_tensors(file)
    try:
        with torch.random.fork_rng(devices=[]):
            return WholePath.stored(run.vocabulary.sizes, tensors)
    except (IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{file} does not fit the run ({error})") from error


def require_weights_for_its_size(run: Run, checkpoint: str) -> None:
    """Or a small file with large settings could have all memory filled with a new model."""
    sizes = [it for it in vars(run.config.model).values() if type(it) is int]
    if sum(sizes) <= MOST_REPEATS:  # it is small anyway, and this check takes a second
        return
    weights = sum(it.numel() for it in run.config.skeleton(run.vocabulary.sizes).parameters())
    path = run.folder / CHECKPOINTS[checkpoint]
    if weights > (path.stat().st_size if path.exists() else 0):
        raise InputError(f"{path} does not fit the run's model, which has {weights:,} weights")


def save_best(folder: Path, model: Model, state: TrainState) -> None:
    notes = {"step": state.best_step, "val_accuracy": state.best_accuracy}
    write_tensors(folder / CHECKPOINTS["best"], model.state_dict(), notes)


def save_last(
    folder: Path, run: Run, model: Model, optimizers: Restorable, state: TrainState
) -> None:
    tensors = {_WEIGHTS + name: t for name, t in model.state_dict().items()}
    tensors |= {f"optimizer/{name}": t for name, t in optimizers.tensors().items()}
    tensors["random/cpu"] = torch.get_rng_state()
    if next(model.parameters()).is_cuda:
        tensors["random/cuda"] = torch.cuda.get_rng_state()
    # The checkpoint comes last. Whatever a killed run wrote before it, resuming writes again.
    write_file(folder / METRICS, "".join(json.dumps(row) + "\n" for row in state.metrics).encode())
    write_tensors(folder / CHECKPOINTS["last"], tensors, asdict(state) | {"made_with": _marks(run)})


def restore_last(run: Run, model: Model, optimizers: Restorable) -> TrainState:
    path = run.folder / CHECKPOINTS["last"]
    tensors, notes = read_tensors(path)
    progress = _own_progress(run, notes)
    _set_weights(model, _under(_WEIGHTS, tensors), path)
    try:
        optimizers.restore(_under("optimizer/", tensors))
        torch.set_rng_state(tensors["random/cpu"])
        if next(model.parameters()).is_cuda and "random/cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random/cuda"])
        return TrainState(**progress)
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error!r})") from error


def _marks(run: Run) -> dict[str, Any]:
    """What its last checkpoint notes, to be told from any other run's."""
    train, settings = run.data["train"], run.config.training
    length = settings.total_steps(train["questions"])
    marks = {
        "seed, length or data": [settings.seed, length, train["fingerprint"]],
        **{name: it for name, it in run.config.decisive_values.items() if name not in _ADJUSTABLE},
        "model": run.config.model_name,
        "features": digest(run.extractor),
        "number of questions": train["questions"],
        "validation split": run.data["val"]["fingerprint"],
        "run to start from": (run.started_from or {}).get("weights"),
    }
    return dict(json.loads(json.dumps(marks)))  # as it is read back


def _own_progress(run: Run, notes: Mapping[str, Any]) -> dict[str, Any]:
    """The `TrainState` among the last checkpoint's notes, which have to be this run's."""
    path, metrics = run.folder / CHECKPOINTS["last"], run.metrics() or ()
    try:
        progress = dict(migrated_notes(run.format, notes, metrics))
        theirs = progress.pop("made_with")
        for name, own in _marks(run).items():
            if theirs.get(name, own) != own:
                raise InputError(f"is from a run with another {name}")
    except InputError as error:
        raise InputError(f"{path} {error}. Put this run's own file back.") from error
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or another run's ({error!r})") from error
    return progress


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def _set_weights(model: Model, weights: Mapping[str, Tensor], path: Path) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the run's model: {error}") from error


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    # Copies, for safetensors refuses weights that are tied.
    packed = {name: it.detach().to("cpu", copy=True).contiguous() for name, it in tensors.items()}
    write_file(path, safetensors.torch.save(packed, {"notes": json.dumps(notes)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            notes = json.loads((file.metadata() or {}).get("notes", "{}"))
            return {name: file.get_tensor(name).clone() for name in file.keys()}, notes  # noqa: SIM118
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: not a readable checkpoint ({error})") from error
