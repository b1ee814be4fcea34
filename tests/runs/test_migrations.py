"""What runs of format 1 need, beyond the stored ones that test_stored_runs.py opens."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.numpy
from PIL import Image

import smtvqa
from smtvqa import InputError
from smtvqa.data.copies import Thumbnails
from smtvqa.runs.checkpoints import read_tensors, write_tensors
from smtvqa.runs.run import Run
from smtvqa.training.trainer import Trainer
from tests.support.own_data import table

STORED = Path(__file__).parents[1] / "stored_runs" / "format-1"


def as_format_1(run):
    """As 0.2.0 stored it."""
    about = json.loads((run / "run.json").read_text()) | {"format": 1}
    del about["reading"]
    (run / "run.json").write_text(json.dumps(about))
    tensors, notes = read_tensors(run / "last.safetensors")
    notes["of"] = notes.pop("made_with")["seed, length or data"]
    write_tensors(run / "last.safetensors", tensors, notes)
    (run / "seen-in-validation.safetensors").unlink()
    for path in run.glob("seen*.safetensors"):
        hashes = safetensors.numpy.load_file(path)
        safetensors.numpy.save_file({it: hashes[it] for it in ("pictures", "questions")}, path)
    return run


@pytest.fixture
def rows(pictured, tmp_path):
    """About 32 pictures. The first ten also have a copy each, which comes last."""
    names = [f"{n:02d}.png" for n in range(32)] + [f"{n:02d}.jpg" for n in range(10)]
    paths = sorted((pictured / "images").glob("*/*.png"))
    for name in names:
        with Image.open(paths[int(name[:2])]) as image:
            image.convert("RGB").save(tmp_path / name)
    return [(name, "Any cubes?", ("yes", "no")[int(name[:2]) % 2]) for name in names]


@pytest.fixture
def validated(monkeypatch):
    """The validation pictures of each training."""
    found, start = [], Trainer.__init__

    def note(trainer, run, train, val, *more):
        found.append(val.column("image"))
        start(trainer, run, train, val, *more)

    monkeypatch.setattr(Trainer, "__init__", note)
    return found


def test_a_run_without_a_validation_note_keeps_its_split_and_its_guard(
    quick_train, backbone, rows, validated, tmp_path, monkeypatch
):
    source = table(tmp_path / "q.csv", rows[:10] + rows[32:])
    grown = table(tmp_path / "grown.csv", rows)
    with monkeypatch.context() as patch:  # 0.2.0 did not look for copies
        patch.setattr(Thumbnails, "of", lambda _: Thumbnails())
        run = quick_train(tmp_path / "run", source, "smt-sets", 2, features=backbone).folder
        tuned = smtvqa.train(grown, tmp_path / "tuned", from_run=run, steps=1).folder
    smtvqa.train(source, as_format_1(run), resume=True)
    smtvqa.train(grown, as_format_1(tuned), resume=True)
    assert validated[2:] == validated[:2]

    with pytest.raises(InputError, match="trained on every picture"):  # each held one has a copy
        smtvqa.evaluate(run, source)
    assert smtvqa.evaluate(run, source, split="all").chose_checkpoint is not None
    result = smtvqa.evaluate(run, grown)
    assert (result.total, result.chose_checkpoint) == (22, None)


def test_a_present_run_does_not_resume_without_that_note(quick_train, backbone, rows, tmp_path):
    source = table(tmp_path / "q.csv", rows[:4])
    run = quick_train(tmp_path / "run", source, "smt-sets", 1, features=backbone).folder
    (run / "seen-in-validation.safetensors").unlink()
    with pytest.raises(InputError, match=r"seen-in-validation\.safetensors is missing"):
        smtvqa.train(source, run, resume=True)


@pytest.mark.parametrize("other", [{"seed": 1}, {"settings": {"learning_rate": 0.02}}])
def test_a_checkpoint_that_notes_no_settings_is_still_told_from_another(
    quick_train, world, tmp_path, other
):
    own = as_format_1(quick_train(tmp_path / "own").folder)
    assert smtvqa.evaluate(own, world, checkpoint="last").total == 200
    shutil.copy(as_format_1(quick_train(tmp_path / "b", **other).folder) / "last.safetensors", own)
    with pytest.raises(InputError, match=r"last\.safetensors is from a run with another"):
        smtvqa.train(world, own, resume=True)


@pytest.mark.parametrize("name", ["smt-sets", "film"])  # from 0.1.0 and from 0.2.0
def test_only_training_writes_to_a_run_and_it_can_resume_again(name, tmp_path):
    run, world = shutil.copytree(STORED / name, tmp_path / "run"), STORED / "world"
    files = {it: it.read_bytes() for it in run.iterdir()}
    smtvqa.evaluate(run, world, checkpoint="last")
    assert {it: it.read_bytes() for it in run.iterdir()} == files
    assert [smtvqa.train(world, run, resume=True).steps for _ in range(2)] == [32, 32]
    tuned = Run.open(smtvqa.train(world, tmp_path / "tuned", from_run=run, steps=1).folder)
    assert (tuned.format, tuned.vocabulary.sizes) == (2, Run.open(run).vocabulary.sizes)


def test_a_later_format_is_refused(run, tmp_path):
    path = shutil.copytree(run, tmp_path / "run") / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    with pytest.raises(InputError, match=r"run\.json: this smtvqa reads formats 1 to 2, not 3"):
        smtvqa.load(path.parent)
