"""Passes are sized by their cost, and running out of memory is survived or explained."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import smtvqa
from smtvqa import InputError
from smtvqa.data.dataset import PassLimit
from smtvqa.inference import forward
from smtvqa.inference.forward import likeliest_answers
from smtvqa.models.sets import SMTSets
from smtvqa.models.smt import SMT
from smtvqa.runs.encoder import Encoder
from tests.support.distributed_worker import trainer_of

QUESTION = "How many cubes are left of the red ball?"


@given(
    st.lists(st.tuples(st.sampled_from([0, 3, 10, 500, 1000]), st.integers(1, 20)), min_size=1),
    st.integers(1, 10**7),
    st.integers(1, 40),
)
def test_every_question_is_in_one_pass_that_fits(sizes, budget, most):
    regions, phrases = np.array(sizes).T
    data = SimpleNamespace(
        region_counts=regions, most_regions=regions, phrase_counts=phrases, token_counts=phrases
    )
    passes = PassLimit((1, 0, 50), budget, most).cut(data, np.arange(len(sizes)))
    assert sorted(np.concatenate(passes)) == list(range(len(sizes)))
    for rows in passes:
        assert len(rows) <= most
        assert len(rows) == 1 or len(rows) * (regions[rows].max() ** 2 + 50) <= budget


def test_one_crowded_picture_goes_apart_from_the_small_ones(split_of):
    data = split_of([QUESTION] * 64, [5] * 40 + [1000] + [5] * 23)
    trainer = trainer_of(data, "smt-sets", {"batch_size": 64})
    crowded, others = trainer.passes.limit.cut(Encoder(trainer.run).encode(data), np.arange(64))
    assert 40 in crowded
    assert len(others) > 50


@pytest.mark.parametrize("preset", ["smt-sets", "smt-tiny", "mac"])
def test_the_cost_of_many_regions_is_foretold_from_a_few(split_of, preset):
    data = split_of([QUESTION] * 2, [200] * 2)
    trainer = trainer_of(data, preset, {})
    batch = Encoder(trainer.run).encode(data).batch(np.arange(2))
    foretold = 2 * np.polyval(trainer.passes.limit.bytes_by_regions, 200)
    assert foretold == pytest.approx(forward._kept_bytes(trainer.model, batch, 200, "float32"), 0.1)


def test_ordinary_steps_are_one_pass(train_split):
    trainer = trainer_of(train_split, "smt-small", {"batch_size": 64, "width": 32})
    assert (
        len(trainer.passes.limit.cut(Encoder(trainer.run).encode(train_split), np.arange(64))) == 1
    )


def running_out(monkeypatch, model_type, is_too_much):
    forward, failures = model_type.forward, []

    def limited(model, batch):
        output = forward(model, batch)  # which draws random numbers
        if is_too_much(model, len(batch.tokens_BW)):
            failures.append(len(batch.tokens_BW))
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return output

    monkeypatch.setattr(model_type, "forward", limited)
    return failures


def weights_after(data, settings):
    trainer = trainer_of(data, "smt-tiny", {"optimizer": "adam", "diversity": 1.0} | settings)
    for _ in range(3):
        trainer.step()
    return {name: it for name, it in trainer.model.state_dict().items() if "bias" not in name}


def test_running_out_changes_no_weight_even_with_dropout(train_split, monkeypatch):
    unhindered = weights_after(train_split, {"dropout": 0.2})
    failures = running_out(monkeypatch, SMT, lambda it, size: size > 3 and not it.bank.recompute)
    torch.testing.assert_close(
        weights_after(train_split, {"dropout": 0.2}), unhindered, rtol=0, atol=0
    )
    assert failures == [8]


def test_passes_are_halved_until_they_fit(train_split, monkeypatch):
    unhindered = weights_after(train_split, {})
    failures = running_out(monkeypatch, SMT, lambda _, size: size > 3)
    torch.testing.assert_close(weights_after(train_split, {}), unhindered, rtol=1e-3, atol=1e-4)
    assert failures == [8, 8, 4]


def test_answering_halves_its_batches_too(train_split, monkeypatch):
    trainer = trainer_of(train_split, "smt-sets", {})
    data = Encoder(trainer.run).encode(train_split)
    answers, confidences = likeliest_answers(trainer.model, data)
    failures = running_out(monkeypatch, SMTSets, lambda _, size: size > 30)
    hindered = likeliest_answers(trainer.model, data)
    assert failures
    assert hindered[0].tolist() == answers.tolist()
    assert hindered[1] == pytest.approx(confidences, abs=1e-5)


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_no_memory_at_all_is_one_message(cli, run, world, tmp_path, monkeypatch, allocate):
    monkeypatch.setattr(SMT, "forward", lambda *_: allocate(2**50))
    code, _, err = cli("train", world, "--out", tmp_path / "run", "--preset", "smt-tiny")
    assert code == 2
    assert err.splitlines()[-1].startswith("error: this computer ran out of memory.")
    with pytest.raises(InputError, match="this computer ran out of memory"):
        smtvqa.evaluate(run, world)


def test_a_full_gpu_is_named(run, world, monkeypatch):
    running_out(monkeypatch, SMT, lambda *_: True)
    with pytest.raises(InputError, match="the GPU ran out of memory"):
        smtvqa.predict(run, world)
