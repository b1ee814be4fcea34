"""The operators and tests of smt-sets as a list that can grow."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import smtvqa
from smtvqa.data.dataset import EncodedSplit
from smtvqa.models.sets import OPERATORS, TESTS, SetsSettings, SMTSets
from smtvqa.models.sets.operators import Operator
from smtvqa.models.sets.readout import SetTest
from smtvqa.runs.run import Run

STORED = Path(__file__).parents[1] / "stored_runs" / "format-1"
QUESTION = "Is there a red cube?"


class Negate(Operator):
    name, description = "negate", "goes to the objects that are not in the set"

    def effect(self, context):
        return lambda step, set_NKB, stack: context.real_N1B - set_NKB


class Near(Operator):
    name, description = "near", "goes to what is close by"

    def __init__(self, width):
        super().__init__(width)
        self.sharpness = torch.nn.Parameter(torch.ones(1))

    def entries(self):
        return {"reach": 1}

    def relation(self, context):
        positions_BN2 = context.batch.positions_BN2
        distances_B1NN = torch.cdist(positions_BN2, positions_BN2)[:, None]
        related_BLNN = context.said("reach")[..., None] - self.sharpness * distances_B1NN
        return related_BLNN.sigmoid().movedim(0, -1)


class AtLeast(SetTest):
    name, description, compares = "at least", "are there enough selected objects", False

    def entries(self):
        return {"number": 1}

    def holds(self, final, context):
        return (final.whole_NKB.sum(dim=0) - context.asked("number")[:, 0]).sigmoid()


@pytest.fixture
def later_version(monkeypatch):
    """As if the three classes had been added to OPERATORS and TESTS in the source."""
    for known, added in ((OPERATORS, Negate), (OPERATORS, Near), (TESTS, AtLeast)):
        monkeypatch.setitem(known, added.name, added)

    @dataclass(frozen=True)
    class LaterSettings(SetsSettings):
        bank: tuple[str, ...] = tuple(OPERATORS)
        tests: tuple[str, ...] = tuple(TESTS)

    monkeypatch.setattr(SMTSets, "settings_type", LaterSettings)


def stored_settings(run):
    return json.loads((run / "run.json").read_text())["settings"]


def first_scene(world):
    return json.loads(next(world.rglob("*val_scenes.json")).read_text())["scenes"][0]


@torch.no_grad()
def insist(model, entry, column):
    model.lexicon.entries[entry][:, column] = 10


def test_added_operators_are_trained_stored_and_explained(
    later_version, quick_train, world, tmp_path
):
    quick_train(tmp_path / "run", preset="smt-sets")
    stored = stored_settings(tmp_path / "run")
    assert (stored["bank"][-2:], stored["tests"][-1]) == (["negate", "near"], "at least")

    predictor = smtvqa.load(tmp_path / "run", guess=True)
    model = predictor.model
    assert model.lexicon.entries["reach"].any()
    assert model.lexicon.entries["number"].any()
    assert model.bank[-1].sharpness != 1

    insist(model, "module", stored["bank"].index("negate"))
    insist(model, "test", stored["tests"].index("at least"))
    with torch.no_grad():  # so that it says yes, because the test holds
        yes = predictor.run.vocabulary.answers.index("yes")
        model.readout.bias[yes] = model.readout.meanings[yes, 0] = 10
    explanation = predictor.explain(first_scene(world), QUESTION)
    assert max(explanation.steps[0].objects) < 1e-3  # all but everything
    assert Negate.description in repr(explanation).lower()
    assert f"Tests: {AtLeast.description}?" in repr(explanation)
    assert (explanation.ending.test, explanation.ending.other_objects) == ("at least", None)
    assert Negate.description in explanation._repr_html_().lower()


def test_a_run_without_names_keeps_its_meaning_in_a_later_version(later_version, tmp_path):
    old = shutil.copytree(STORED / "smt-sets", tmp_path / "old")
    assert "bank" not in stored_settings(old)
    before = [json.loads(it) for it in (old / "answers.jsonl").read_text().splitlines()]
    now = smtvqa.predict(old, STORED / "world")
    confidences = [it["confidence"] for it in before]
    assert [it["confidence"] for it in now] == pytest.approx(confidences, abs=1e-4)

    assert smtvqa.train(STORED / "world", old, resume=True).steps == 32
    smtvqa.train(STORED / "world", tmp_path / "tuned", from_run=old, steps=2)
    tuned = stored_settings(tmp_path / "tuned")
    assert tuned["bank"] == ["filter", "skip", "relate", "match"]
    assert tuned["tests"] == ["exists", "as many", "fewer", "more", "alike"]


def test_fine_tuning_refuses_another_order_though_the_shapes_fit(tmp_path):
    settings = {"bank": ["filter", "skip", "match", "relate"]}
    with pytest.raises(smtvqa.InputError, match="do not fit another bank"):
        smtvqa.train(STORED / "world", tmp_path, from_run=STORED / "smt-sets", settings=settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bank": ["filter", "negate"]}, "bank: unknown operator 'negate'"),
        ({"tests": ["exists", ["all"]]}, "tests: unknown test"),
        ({"bank": ["skip", "filter"]}, "bank must start with 'filter'"),
        ({"tests": []}, "tests must start with 'exists'"),
        ({"tests": ["exists", "more", "more"]}, "name each test once"),
    ],
)
def test_a_stored_run_with_wrong_names_does_not_open(settings, message, tmp_path):
    about = json.loads((STORED / "smt-sets" / "run.json").read_text())
    about["settings"] |= settings
    (tmp_path / "run.json").write_text(json.dumps(about))
    with pytest.raises(smtvqa.InputError, match=f"run.json: .*{message}"):
        Run.open(tmp_path)


@pytest.mark.parametrize("entries", [{"side": 3}, {"refer": 1}])
def test_an_entry_cannot_take_the_name_of_another(entries, later_version, monkeypatch, vocabulary):
    monkeypatch.setattr(Near, "entries", lambda _: entries)
    with pytest.raises(ValueError, match="already has another entry"):
        SMTSets(SMTSets.settings_type(), vocabulary.sizes)


def test_the_order_of_the_lists_changes_no_answer(later_version, vocabulary, train_split):
    torch.manual_seed(0)
    usual = SMTSets(SMTSets.settings_type(), vocabulary.sizes).eval()
    weights = {name: torch.randn_like(it) / 2 for name, it in usual.state_dict().items()}
    usual.load_state_dict(weights)

    bank, tests = [0, 5, 3, 4, 1, 2], [0, 4, 2, 5, 3, 1]
    settings = SetsSettings(
        bank=tuple(usual.settings.bank[n] for n in bank),
        tests=tuple(usual.settings.tests[n] for n in tests),
    )
    shuffled = SMTSets(settings, vocabulary.sizes).eval()
    for name, order in (("lexicon.entries.module", bank), ("lexicon.entries.test", tests)):
        weights[name] = weights[name][:, order]
    shuffled.load_state_dict(weights)

    batch = EncodedSplit(train_split, vocabulary, "chunks").batch(np.arange(100))
    one, other = usual(batch), shuffled(batch)
    torch.testing.assert_close(
        one.logits_BA.softmax(1), other.logits_BA.softmax(1), atol=1e-3, rtol=0
    )
    assert one.set_trace.tests == other.set_trace.tests
