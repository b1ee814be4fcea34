import json
import os
import shutil
import signal

import numpy as np
import pytest
import torch

import smtvqa
from smtvqa import InputError
from smtvqa.core.muon import Muon
from smtvqa.data.dataset import EncodedSplit, Sampler
from smtvqa.runs.checkpoints import read_tensors
from smtvqa.runs.config import RunConfig, TrainSettings
from smtvqa.runs.run import Run
from smtvqa.training.trainer import Trainer
from tests.support.training import metrics, same_tensors


@pytest.fixture
def after_each_step(monkeypatch):
    step = Trainer.step

    def install(action):
        def step_then_act(trainer):
            loss = step(trainer)
            action(trainer)
            return loss

        monkeypatch.setattr(Trainer, "step", step_then_act)

    return install


def stop_at(number):
    return lambda trainer: trainer.state.step == number and os.kill(os.getpid(), signal.SIGINT)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("preset", "settings"),
    [("smt-tiny", {"dropout": 0.2}), ("smt-tiny", {"optimizer": "adam"}), ("smt-sets", {})],
)
def test_7_and_13_steps_equal_20(quick_train, tmp_path, after_each_step, capsys, preset, settings):
    options = {"preset": preset, "steps": 20, "settings": settings | {"validations": 4}}
    straight = quick_train(tmp_path / "straight", **options)
    after_each_step(stop_at(7))
    with pytest.raises(KeyboardInterrupt):
        quick_train(tmp_path / "parts", **options)
    resumed = quick_train(tmp_path / "parts", resume=True, **options)

    assert "resuming from step 7\n" in capsys.readouterr().err
    for name in ("model.safetensors", "last.safetensors"):
        assert same_tensors(straight.folder / name, resumed.folder / name)
    assert metrics(straight.folder) == metrics(resumed.folder)
    assert (straight.best_step, straight.val_accuracy) == (resumed.best_step, resumed.val_accuracy)


@pytest.mark.parametrize("preset", ["smt-tiny", "smt-sets"])
def test_one_seed_gives_one_result_and_another_differs(quick_train, tmp_path, preset):
    first, again, other = (
        quick_train(tmp_path / name, preset=preset, seed=seed).folder / "model.safetensors"
        for name, seed in [("first", 3), ("again", 3), ("other", 4)]
    )
    assert same_tensors(first, again)
    assert not same_tensors(first, other)


def test_training_leaves_the_callers_random_numbers_and_threads_alone(quick_train, tmp_path):
    before = torch.get_rng_state()
    quick_train(tmp_path / "run", settings={"threads": 2})
    assert torch.equal(before, torch.get_rng_state())
    assert torch.get_num_threads() == 1


def test_dropout_is_back_on_after_a_validation(quick_train, tmp_path, after_each_step):
    modes = []
    after_each_step(lambda trainer: modes.append(all(m.training for m in trainer.model.modules())))
    assert len(metrics(quick_train(tmp_path / "run", settings={"validations": 3}).folder)) == 3
    assert modes == [True] * 6


def test_the_chosen_weights_are_those_of_the_best_validation(quick_train, tmp_path, world):
    settings = {"validations": 4, "validation_questions": 200, "batch_size": 50}
    done = quick_train(tmp_path / "run", steps=16, settings=settings)
    best = max(row["val_accuracy"] for row in metrics(done.folder))
    assert smtvqa.evaluate(done.folder, world).accuracy == pytest.approx(best)


def test_a_checkpoint_before_choose_after_is_not_chosen(quick_train, tmp_path, after_each_step):
    def favour_the_first_validation(trainer):
        if trainer.state.best_step == 2:
            trainer.state.best_accuracy = 101

    after_each_step(favour_the_first_validation)
    chosen = [
        quick_train(tmp_path / str(s), settings={"validations": 3, "choose_after": s}).best_step
        for s in (0.0, 0.9)
    ]
    assert chosen == [2, 6]


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(
    quick_train, tmp_path, after_each_step
):
    def spoil(trainer):
        if trainer.state.step == 4:
            trainer.model.head[0].bias.data.fill_(torch.nan)

    after_each_step(spoil)
    with pytest.raises(InputError, match="not finite at step 5"):
        quick_train(tmp_path / "run")
    tensors, notes = read_tensors(tmp_path / "run" / "last.safetensors")
    assert notes["step"] == 3
    assert all(tensor.float().isfinite().all() for tensor in tensors.values())


def test_a_failed_save_leaves_a_checkpoint_that_resumes(
    quick_train, tmp_path, after_each_step, monkeypatch, capsys
):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        after_each_step(lambda t: t.state.step == 5 and patch.setattr(os, "fsync", disk_full))
        with pytest.raises(OSError, match=r"(?s)No space.*run/.*Continue with --resume"):
            quick_train(tmp_path / "run")
    after_each_step(lambda _: None)
    assert quick_train(tmp_path / "run", resume=True).steps == 6
    assert "resuming from step 3\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lerning_rate": 1}, "unknown setting 'lerning_rate'. Did you mean 'learning_rate'"),
        ({"programs": 4}, "unknown setting 'programs'"),
        ({"layers": 3}, "layers would have no effect, because own_depth is true"),
        ({"extra_losses": False, "sparsity": 1}, "sparsity would have no effect"),
        ({"batch_size": 0}, "batch_size must be at least 1, not 0"),
        ({"width": 10**12}, "width must be at most 16,384"),
        ({"dropout": "high"}, "dropout must be a number, not 'high'"),
        ({"learning_rate": float("nan")}, "learning_rate must be at least"),
        ({"heads": 3}, r"width \(16\) must be a multiple of heads \(3\)"),
        ({"curriculum": [[0.5, 0.1], [0.2, 0.3]]}, "in rising order of steps"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_written(
    quick_train, tmp_path, settings, message
):
    with pytest.raises(InputError, match=message):
        quick_train(tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()


def test_a_missing_scene_is_found_before_the_first_step(quick_train, tmp_path, world):
    path = shutil.copytree(world, tmp_path / "world") / "scenes" / "CLEVR_train_scenes.json"
    content = json.loads(path.read_text())
    content["scenes"].pop()
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"questions\[190\]: .* no scene for CLEVR_train_000019"):
        quick_train(tmp_path / "run", source=tmp_path / "world")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_muon_moves_weights_as_pytorchs_does(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = start.clone(), start.clone()
    optimizers = [
        Muon([ours], weight_decay=0.1),
        torch.optim.Muon([theirs], weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = 0.5
            optimizer.step()
    assert (ours - theirs).norm() < 0.03 * (ours - start).norm()  # theirs rounds to bfloat16


def test_the_rate_warms_up_and_decays():
    settings = TrainSettings(steps=100, learning_rate=1.0, warmup_steps=4, hold=0.5)
    rates = [settings.rate_at(step, 100) for step in (0, 1, 3, 50, 75, 99)]
    assert rates == pytest.approx([0.25, 0.5, 1, 1, 0.5, 0.02])


def test_the_papers_warm_up_shrinks_for_50_rows():
    settings = RunConfig.from_preset("smt-paper").training
    assert settings.total_steps(50) == 40
    assert settings.rate_at(3, 40) == settings.learning_rate


def test_50_rows_train(quick_train, tmp_path, question_file, val_questions, val_scenes):
    settings = {"warmup_steps": 4000, "curriculum": [], "learning_rate": 0.01}
    source = question_file(val_questions[:50])
    done = quick_train(tmp_path / "run", source, scenes=val_scenes, steps=40, settings=settings)
    first, last = (row["answer_loss"] for row in metrics(done.folder))
    assert last < 0.8 * first


def test_numpys_numbers_are_numbers():
    changes = {"seed": np.int64(3), "learning_rate": np.float32(0.5)}
    settings = RunConfig.from_preset("smt-tiny").overridden(changes).training
    assert (settings.seed, settings.learning_rate) == (3, 0.5)


def test_resuming_replaces_lost_best_weights(run, world, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    (folder / "model.safetensors").write_bytes(b"damaged")
    assert smtvqa.train(world, folder, resume=True).best_step == 60
    last = smtvqa.evaluate(run, world, checkpoint="last")
    assert smtvqa.evaluate(folder, world).types == last.types


def test_an_unfinished_run_is_flagged_and_never_averaged(
    quick_train, world, tmp_path, after_each_step, capsys
):
    after_each_step(stop_at(4))
    with pytest.raises(KeyboardInterrupt):
        quick_train(tmp_path / "run")
    smtvqa.evaluate(tmp_path / "run", world)
    assert "is unfinished: last validated at step 3 of 6" in capsys.readouterr().err
    with pytest.raises(InputError, match="is unfinished"):
        smtvqa.compare(world, [tmp_path / "run"])


def test_a_used_folder_is_never_overwritten(quick_train, run):
    before = contents(run)
    with pytest.raises(InputError, match=r"already in use.*--resume"):
        quick_train(run)
    assert contents(run) == before


def test_resuming_with_other_settings_or_data_is_refused(quick_train, run, tmp_path):
    before = contents(run)
    smtvqa.generate(tmp_path / "other", scenes=20, hops=1, seed=1)
    for options, message in [
        ({"steps": 61}, "steps was 60 and is now 61"),
        ({"steps": 60, "seed": 1}, "seed was 0 and is now 1"),
        ({"steps": 60, "preset": "smt-small"}, "preset was smt-tiny and is now smt-small"),
        ({"steps": 60, "source": tmp_path / "other"}, "with other data"),
    ]:
        with pytest.raises(InputError, match=message):
            quick_train(run, resume=True, **options)
    assert contents(run) == before


def test_each_epoch_has_each_question_once_in_another_order(train_split, vocabulary):
    data = EncodedSplit(train_split, vocabulary, "heads")
    sampler = Sampler(data, steps=14, batch_size=30, seed=0, sort_window=3)
    first, second = (np.concatenate([sampler.rows(s + i) for i in range(7)]) for s in (0, 7))
    assert sorted(first) == sorted(second) == list(range(200))
    assert not np.array_equal(first, second)


def test_the_curriculum_starts_with_the_shortest_questions(train_split, vocabulary):
    data = EncodedSplit(train_split, vocabulary, "heads")
    sampler = Sampler(data, steps=40, batch_size=10, seed=0, curriculum=[(0.5, 0.25)])
    early, late = (np.concatenate([sampler.rows(s + i) for i in range(20)]) for s in (0, 20))
    assert data.phrase_counts[early].max() == np.sort(data.phrase_counts)[49]
    assert len(set(late)) == 200


def test_few_pictures_get_more_dropout_unless_it_is_set(quick_train, pictured, backbone, tmp_path):
    def dropout(name, features, **settings):
        done = quick_train(tmp_path / name, pictured, "smt-sets", 1, settings, features=features)
        return Run.open(done.folder).config.training.feature_dropout

    assert dropout("few", backbone) == 0.8
    assert dropout("set", backbone, feature_dropout=0.1) == 0.1
    (mine := tmp_path / "mine.toml").write_text("[settings]\nepochs = 1")
    done = smtvqa.train(pictured, tmp_path / "own", preset=mine, features=backbone)
    own = Run.open(done.folder).config.training
    assert (own.epochs, own.feature_dropout) == (1, 0.8) and done.steps < 1200
