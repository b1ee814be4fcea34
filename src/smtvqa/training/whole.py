"""Adds the whole-picture path to a run. Validation decides how much each of the two counts."""

import math
from pathlib import Path

import torch
from torch import Tensor

from smtvqa.core import distributed
from smtvqa.core.batch import Batch, Output
from smtvqa.core.errors import InputError
from smtvqa.core.hub import HF_PREFIX
from smtvqa.core.progress import say
from smtvqa.core.schema import Ints
from smtvqa.data.prepared import Split
from smtvqa.inference.forward import likeliest_answers
from smtvqa.models import Model
from smtvqa.models.whole import KINDS, Mixture, WholePath
from smtvqa.models.whole.mixture import kinds_of
from smtvqa.runs.checkpoints import load_model, load_whole_path, read_tensors, write_tensors
from smtvqa.runs.encoder import Encoder
from smtvqa.runs.run import INHERITED_PATH, WHOLE_PATH, Run
from smtvqa.training.names import NameVectors, name_vectors
from smtvqa.training.trainer import Trainer
from smtvqa.training.whole_fitting import Examples, fit_path, question_only
from smtvqa.vision.pretrained import Options, PretrainedExtractor

# A step of smt-sets costs about as much as its answers plus a fixed part, and the trial a minute.
_TRIAL_WORK, _FIXED_WORK = 250_000, 200
_SHORTEST_TRIAL, _LONGEST_TRIAL_SHARE, _STANDARD_ERRORS = 200, 0.3, 3
_TEMPERATURES, _SHARES = torch.linspace(1, 5, 17), torch.linspace(0.02, 0.98, 49)


def question_only_accuracy(trainer: Trainer, train: Split) -> float:
    """On the validation questions, from no more examples than the trainer draws."""
    examples = Examples.of(train, trainer.encoded, trainer.targets)
    drawn = trainer.total_steps * trainer.settings.batch_size
    answers = trainer.run.vocabulary.sizes.answers
    return trainer.accuracy_of(question_only(examples, trainer.val, answers, drawn))


def trial_steps(trainer: Trainer) -> int:
    """After these, a model that has learned nothing from the pictures is given up."""
    affordable = _TRIAL_WORK // (_FIXED_WORK + trainer.run.vocabulary.sizes.answers)
    share = round(_LONGEST_TRIAL_SHARE * trainer.total_steps)
    return min(trainer.total_steps, max(_SHORTEST_TRIAL, min(affordable, share)))


def fails_trial(trainer: Trainer, question_only: float) -> bool:
    """It has to beat the wording alone clearly."""
    state = trainer.state
    if not state.step == trial_steps(trainer) < trainer.total_steps:
        return False
    accuracy = state.metrics[-1]["val_accuracy"]
    error = math.sqrt(accuracy * (100 - accuracy) / len(trainer.val))
    fails = accuracy <= question_only + _STANDARD_ERRORS * error
    # Machines may round differently, and all must stop at one step.
    return bool(distributed.all_sum(torch.tensor([int(fails)])))


def inherit_whole_path(folder: Path, run: Run, parent: Run) -> None:
    """It waits in the new run's folder until its turn, so that resuming needs no parent."""
    if path := load_whole_path(parent):
        write_tensors(folder / INHERITED_PATH, path.grown(run.vocabulary.sizes).state_dict(), {})


def add_whole_path(trainer: Trainer, train: Split, refit_on: Split | None) -> float:
    """Once the trainer is done. Returns the validation accuracy of the two together."""
    run = trainer.run
    if (run.folder / WHOLE_PATH).exists():
        return float(read_tensors(run.folder / WHOLE_PATH)[1]["val_accuracy"])
    is_given_up = trainer.state.step < trainer.total_steps
    if is_given_up:
        say(
            f"giving up {run.config.model_name}: after {trainer.state.step:,} steps it is not "
            f"clearly ahead of the question alone. --preset {run.config.preset} trains it in full"
        )
    names = _names(run)

    def fitted(examples: Examples) -> WholePath:
        torch.manual_seed(trainer.settings.seed)
        inherited = load_whole_path(run, INHERITED_PATH)
        return fit_path(examples, run.vocabulary, names, trainer.total_steps, inherited)

    path = fitted(Examples.of(train, trainer.encoded, trainer.targets))
    model = load_model(run).to(trainer.device)
    accuracy = _weigh(trainer, path, None if is_given_up else model)
    if refit_on:
        say(f"fitting it again on all {len(refit_on.pictures):,} pictures, held-back ones included")
        targets = refit_on.rule.soft_targets(refit_on.questions, run.vocabulary.answers)
        chosen, path = path, fitted(Examples.of(refit_on, Encoder(run).encode(refit_on), targets))
        path.temperature, path.shares_K = chosen.temperature, chosen.shares_K
    write_tensors(run.folder / WHOLE_PATH, path.state_dict(), {"val_accuracy": accuracy})
    (run.folder / INHERITED_PATH).unlink(missing_ok=True)
    return accuracy


def _names(run: Run) -> NameVectors | None:
    name = run.extractor.rpartition("#")[0]
    if not (name.startswith(HF_PREFIX) and Options.parse(name).text):
        return None
    try:
        extractor = Encoder(run).extractor
        assert isinstance(extractor, PretrainedExtractor) and extractor.aligned
        return name_vectors(extractor.aligned, run.vocabulary)
    except InputError as error:  # prepared data may be all that this machine has
        say(f"warning: the whole-picture path does without the names of things. {error}")
        return None


def _weigh(trainer: Trainer, path: WholePath, model: Model | None) -> float:
    """Sets the path's temperature and shares to those that make the true answers likeliest."""
    sizes = trainer.run.vocabulary.sizes
    whole_QA = _log_chances(trainer, Mixture(None, path, sizes).to(trainer.device), sizes.answers)
    targets = trainer.val_targets
    marks_QK = torch.from_numpy(targets.marks_QK * (targets.answers_QK < sizes.answers)).float()
    truths_QK = torch.from_numpy(targets.answers_QK).long().clamp(0, sizes.answers - 1)
    is_known_Q = marks_QK.any(dim=1)

    def earned(logs_QA: Tensor) -> Tensor:
        return (logs_QA.gather(1, truths_QK).exp() * marks_QK).sum(dim=1)[is_known_Q] + 1e-9

    each_XQ = torch.stack([earned((whole_QA / it).log_softmax(dim=1)) for it in _TEMPERATURES])
    best = each_XQ.log().sum(dim=1).argmax()
    path.temperature.fill_(_TEMPERATURES[best])
    if model:
        own_Q = earned(_log_chances(trainer, model, sizes.answers))
        logs_XQ = own_Q.lerp(each_XQ[best], _SHARES[:, None]).log()
        kind_Q = kinds_of(sizes)[whole_QA.argmax(dim=1)][is_known_Q]
        for kind in range(len(KINDS)):
            # As if each had once been right alone, so that a few questions move it little.
            logs_X = logs_XQ[:, kind_Q == kind].sum(dim=1) + (_SHARES * (1 - _SHARES)).log()
            path.shares_K[kind] = _SHARES[logs_X.argmax()]
        shares = zip(path.shares_K.tolist(), KINDS, strict=True)
        say("the whole picture counts " + ", ".join(f"{p:.0%} for {kind}" for p, kind in shares))
    mixture = Mixture(model, path, sizes).to(trainer.device)
    return trainer.accuracy_of(likeliest_answers(mixture, trainer.val, is_shared=False)[0])


def _log_chances(trainer: Trainer, model: Model, answers: int) -> Tensor:
    logs_QA = torch.zeros(len(trainer.val), answers)

    def note(rows: Ints, _: Batch, output: Output) -> None:
        logs_QA[rows] = output.logits_BA.log_softmax(dim=1)[:, :answers].cpu()

    likeliest_answers(model, trainer.val, inspect=note, is_shared=False)
    return logs_QA
