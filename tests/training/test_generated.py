"""Generated questions among the real ones."""

import json
from dataclasses import replace

import numpy as np
import pytest

import smtvqa
from smtvqa import InputError
from smtvqa.core.schema import NOTHING_FITS
from smtvqa.data.dataset import EncodedSplit, Sampler
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.runs.config import RunConfig
from smtvqa.runs.run import Run
from smtvqa.training import generated as module
from smtvqa.training.generated import generated_for
from smtvqa.training.trainer import Trainer
from smtvqa.world.english import Asked
from tests.support.own_code import Bag, Halves
from tests.support.training import same_tensors

MIX = {"generated_questions": 300, "generated_share": 0.75, "batch_size": 64, "validations": 2}


class Unparsed(Bag):
    reads_parses = False


def test_they_are_about_the_training_pictures_and_true_of_them(train_split, monkeypatch):
    monkeypatch.setattr(module, "_QUESTIONS_A_BLOCK", 100)
    monkeypatch.setattr(module, "ask_about", count_them)
    train = train_split.worded(reads_parses=False).take(slice(170, 30, -1))
    vocabulary = replace(Vocabulary.learn(train, 300), answers=["false", "true"])
    made = generated_for(train, vocabulary, RunConfig.from_preset(None, Unparsed).overridden(MIX))
    assert len(made) == 300 and set(made.column("image")) == set(train.column("image"))
    assert made.column("question") == [f"Are there {n}?" for n in made.region_counts]
    assert set(made.column("answer")) == {"true"}


def count_them(regions, attributes, count, seed, **options):
    for place in np.arange(count) % len(regions):
        yield Asked(int(place), f"Are there {len(regions[place].boxes_N4)}?", "yes", "", set())


def test_each_kind_has_its_share_and_its_own_curriculum(split_of):
    lengths = [5, 9] * 4 + [1, 2] * 100
    split = split_of(["cube " * n for n in lengths]).worded(reads_parses=False)
    data = EncodedSplit(split, Vocabulary.learn(split, 300), "heads")
    options = {"curriculum": [(0.5, 0.5)], "generated": 200, "generated_share": 0.25}
    sampler = Sampler(data, steps=416, batch_size=4, seed=0, sort_window=2, **options)
    early, late = (np.concatenate([sampler.rows(n + it) for it in range(208)]) for n in (0, 208))
    assert np.mean(early >= 8) == np.mean(late >= 8) == 0.25
    assert set(data.phrase_counts[early]) == {1, 5} and set(late) == set(range(208))


def test_a_mixed_run_knows_both_kinds_and_resumes_exactly(world, tmp_path, monkeypatch):
    def train(name, **options):
        return smtvqa.train(world, tmp_path / name, model=Unparsed, steps=8, **options).folder

    whole, step = train("whole", settings=MIX), Trainer.step
    run = Run.open(whole, Unparsed)
    assert (run.generated["questions"], run.data["val"]["questions"]) == (300, 200)
    assert NOTHING_FITS in run.vocabulary.answers and "'s" in run.vocabulary.roles
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda it: step(it) / (it.state.step != 6))
        train("broken", settings=MIX)
    assert same_tensors(
        train("broken", resume=True) / "last.safetensors", whole / "last.safetensors"
    )

    about = json.loads((whole / "run.json").read_text())
    about["generated"]["fingerprint"] = "of another grammar"
    (whole / "run.json").write_text(json.dumps(about))
    with pytest.raises(InputError, match="generates other questions"):
        train("whole", resume=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": Halves()}, "generated_questions needs regions with labels"),
        ({"preset": "tmn"}, "generated questions have none"),
        ({"settings": {"generated_questions": 5}}, "no effect, because generated_share is 0"),
        ({"settings": MIX | {"hold_out": [1]}}, "hold_out must list compositions"),
    ],
)
def test_what_cannot_be_mixed_is_refused(pictured, tmp_path, options, message):
    usual = {"preset": "smt-tiny", "features": "scene", "settings": MIX}
    with pytest.raises(InputError, match=message):
        smtvqa.train(pictured, tmp_path / "run", **usual | options)
