"""Runs that a released version stored. Never regenerate them to make these tests pass."""

import json
import shutil
from pathlib import Path

import pytest

import smtvqa
from smtvqa.models import MODELS
from smtvqa.runs.run import Run

STORED = Path(__file__).parents[1] / "stored_runs"
WORLD = STORED / "format-1" / "world"
RUNS = sorted(str(path.parent.relative_to(STORED)) for path in STORED.glob("*/*/run.json"))


def features_of(folder):
    return next(folder.glob("*.tsv"), None)


def test_each_model_has_a_stored_run():
    assert {Run.open(STORED / name).config.model_name for name in RUNS} == MODELS.keys()


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_gives_the_answers_that_it_gave(name):
    folder = STORED / name
    before = [json.loads(line) for line in (folder / "answers.jsonl").read_text().splitlines()]
    now = smtvqa.predict(folder, WORLD, features=features_of(folder))
    assert [each["answer"] for each in now] == [each["answer"] for each in before]
    confidences = [each["confidence"] for each in before]
    assert [each["confidence"] for each in now] == pytest.approx(confidences, abs=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_resumes(name, tmp_path, capsys):
    folder = shutil.copytree(STORED / name, tmp_path / "run")
    done = smtvqa.train(WORLD, folder, features=features_of(folder), resume=True)
    assert "resuming from step 30\n" in capsys.readouterr().err
    assert done.steps == 32
