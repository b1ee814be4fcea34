"""A run outlives whatever ends its process."""

import itertools
import multiprocessing
import os
import shutil
import signal
import sys
from random import Random

import pytest
import torch

import smtvqa
from smtvqa import InputError
from smtvqa.models import blocks
from smtvqa.runs.checkpoints import read_tensors, write_tensors
from smtvqa.runs.run import sole_writer
from smtvqa.training.trainer import Trainer, collapse, deferred_interrupts
from tests.support.training import QUICK, metrics, same_tensors

SETTINGS = QUICK | {"dropout": 0.2, "validations": 30, "checkpoint_seconds": 0}
OPTIONS = {"preset": "smt-tiny", "steps": 90, "settings": SETTINGS}
# About two steps' calls and returns: in any file, or in the one that writes checkpoints.
EVENTS = {".py": 40_000, "smtvqa/core/files.py": 120}


def train_until_killed(data, out, file, moment):
    """Counting calls, where a timer would make the moments depend on the machine."""
    events, fit = itertools.count(), Trainer.fit

    def count(frame, *_):
        if frame.f_code.co_filename.endswith(file) and next(events) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    Trainer.fit = lambda *arguments: sys.setprofile(count) or fit(*arguments)
    torch.set_num_threads(1)
    smtvqa.train(data, out, resume=out.exists(), **OPTIONS)


@pytest.mark.system
def test_twenty_kills_end_in_the_weights_of_an_unbroken_run(world, tmp_path):
    data, out, rng = tmp_path / "data", tmp_path / "killed", Random(0)
    smtvqa.prepare(world, out=data)
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["smtvqa.training.train", "torch._dynamo", "pandas", "pytest"])
    reached, in_a_write = set(), 0
    for file in [*EVENTS] * 10:
        arguments = (data, out, file, rng.randrange(EVENTS[file]))
        process = processes.Process(target=train_until_killed, args=arguments)
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        reached.add(read_tensors(out / "last.safetensors")[1]["step"])
        in_a_write += any(out.glob(".*.partial"))
    assert len(reached) >= 8 and in_a_write >= 2

    smtvqa.train(data, out, resume=True, **OPTIONS)
    unbroken = smtvqa.train(data, tmp_path / "unbroken", **OPTIONS).folder
    for name in ("model.safetensors", "last.safetensors"):
        assert same_tensors(out / name, unbroken / name)
    assert metrics(out) == metrics(unbroken)
    assert sorted(it.name for it in out.iterdir()) == sorted(it.name for it in unbroken.iterdir())


def test_a_disk_that_fills_within_a_save_spoils_nothing(quick_train, tmp_path, monkeypatch, capsys):
    resource = pytest.importorskip("resource")
    before, step = resource.getrlimit(resource.RLIMIT_FSIZE), Trainer.step

    def fill_the_disk(trainer):
        if trainer.state.step == 4:
            half = (tmp_path / "run/last.safetensors").stat().st_size // 2
            resource.setrlimit(resource.RLIMIT_FSIZE, (half, before[1]))
        return step(trainer)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"last\.safetensors"):
        patch.setattr(Trainer, "step", fill_the_disk)
        try:
            quick_train(tmp_path / "run")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    quick_train(tmp_path / "run", resume=True)
    assert "resuming from step 3\n" in capsys.readouterr().err
    unbroken = quick_train(tmp_path / "unbroken").folder
    assert same_tensors(tmp_path / "run/model.safetensors", unbroken / "model.safetensors")


def test_a_second_writer_is_refused(run, world, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    with sole_writer(folder), pytest.raises(InputError, match="by another process"):
        smtvqa.train(world, folder, resume=True)


def test_only_a_second_ctrl_c_gives_up_the_save():
    with deferred_interrupts() as is_interrupted:
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        assert is_interrupted()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("lost", ["model/head.0.bias", "optimizer/adam/0/exp_avg", "random/cpu"])
def test_a_checkpoint_without_one_tensor_is_refused(run, world, tmp_path, lost):
    path = shutil.copytree(run, tmp_path / "run") / "last.safetensors"
    tensors, notes = read_tensors(path)
    del tensors[lost]
    write_tensors(path, tensors, notes)
    with pytest.raises(InputError, match=r"last\.safetensors (does not fit|is damaged)"):
        smtvqa.train(world, path.parent, resume=True)


def test_another_runs_checkpoint_is_refused(quick_train, world, tmp_path):
    first, second = (quick_train(tmp_path / str(n), steps=1, seed=n).folder for n in (0, 1))
    shutil.copy(first / "last.safetensors", second)
    with pytest.raises(InputError, match="from a run with another seed"):
        smtvqa.train(world, second, resume=True)


def test_a_run_resumes_with_settings_that_suit_another_machine(run, world, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    settings = {"accumulate": 4, "recompute": True, "checkpoint_seconds": 60}
    assert smtvqa.train(world, folder, resume=True, settings=settings).steps == 60


@pytest.mark.parametrize("setting", ["compile", "recompute"])
def test_compiling_or_recomputing_changes_no_stored_weight(
    quick_train, tmp_path, monkeypatch, setting
):
    graphs, compile_with = [], torch.compile

    def backend(graph, _):  # the usual one needs a C++ compiler, and a minute
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda *it, **how: compile_with(*it, **how, backend=backend)
    )
    monkeypatch.setattr(blocks, "_compiled_call", blocks._compiled_call.__wrapped__)  # uncached
    plain, changed = (
        quick_train(tmp_path / str(it), steps=2, settings={setting: it, "dropout": 0.1}).folder
        for it in (False, True)
    )
    assert bool(graphs) == (setting == "compile")
    weights = (smtvqa.load(it).model.state_dict() for it in (plain, changed))
    torch.testing.assert_close(*weights)


def test_recomputing_keeps_under_half_for_the_backward_pass(train_split):
    from tests.support.distributed_worker import trainer_of

    def kept(recompute):
        sizes, trainer = [], trainer_of(train_split, "smt-tiny", {"recompute": recompute})
        with torch.autograd.graph.saved_tensors_hooks(
            lambda it: sizes.append(it.numel()) or it, lambda it: it
        ):
            trainer.step()
        return sum(sizes)

    assert kept(True) < kept(False) / 2


def test_sigterm_to_every_process_saves(quick_train, tmp_path, monkeypatch):
    others, step = set(multiprocessing.active_children()), Trainer.step

    def signalled(trainer):
        if trainer.state.step == 1:
            (worker,) = set(multiprocessing.active_children()) - others
            worker.terminate()
            worker.join(0.5)
            signal.raise_signal(signal.SIGTERM)
        return step(trainer)

    monkeypatch.setattr(Trainer, "step", signalled)
    with pytest.raises(KeyboardInterrupt):
        quick_train(tmp_path / "run", settings={"workers": 1})
    assert read_tensors(tmp_path / "run/last.safetensors")[1]["step"] == 2
    assert set(multiprocessing.active_children()) <= others


@pytest.mark.parametrize(
    ("losses", "accuracies", "questions", "has_collapsed"),
    [
        pytest.param((1.0, 2.6), (48, 21), 2000, True, id="collapse"),
        pytest.param((0.1, 0.9), (48, 55), 2000, False, id="curriculum"),
        pytest.param((1.0, 0.1), (48, 21), 2000, False, id="overfitting"),
        pytest.param((0.1, 0.9), (48, 21), 30, False, id="curriculum and few questions"),
        pytest.param((0.1, 0.3), (95, 80), 2000, False, id="losses that come in late"),
    ],
)
def test_what_counts_as_a_collapse(losses, accuracies, questions, has_collapsed):
    rows = zip((1, 2), losses, accuracies, strict=True)
    metrics = [{"step": n, "answer_loss": loss, "val_accuracy": it} for n, loss, it in rows]
    assert bool(collapse(metrics, questions)) == has_collapsed


def test_a_collapsed_run_stops_and_keeps_its_best_weights(quick_train, tmp_path, monkeypatch):
    accuracies = iter((50.0, 6.0))  # so short a run has none to lose
    monkeypatch.setattr(Trainer, "_val_accuracy", lambda _: next(accuracies))

    def ruin(_, model):
        with torch.no_grad():
            model.head[2].bias[0] += 50
        return {}

    settings = {"validations": 3, "validation_questions": 200, "choose_after": 1}
    with pytest.raises(InputError, match=r"collapsed: from step 6 to 12.*lower learning_rate"):
        quick_train(tmp_path / "run", steps=18, settings=settings, watch=ruin)
    assert read_tensors(tmp_path / "run/model.safetensors")[1]["step"] == 6
