import dataclasses

import numpy as np
import pytest
import torch

from smtvqa.data.dataset import EncodedSplit
from smtvqa.models import blocks
from smtvqa.models.smt import SMT, SMTSettings, excess_use, sparsity_loss
from smtvqa.runs.config import RunConfig
from smtvqa.training.gradients import in_few_shapes
from tests.support.reference_smt import reference_forward

SMALL = {"width": 12, "heads": 2, "modules": 3, "layers": 9, "dropout": 0.0, "init_std": 0.3}
CPU_AIDS = {"own_depth": True, "last_phrase_first": True, "word_gate": True, "offset_bias": True}


@pytest.fixture(scope="module")
def batch(train_split, vocabulary):
    return EncodedSplit(train_split, vocabulary, "heads", True).batch(np.arange(0, 200, 41))


def build(vocabulary, **changes):
    torch.manual_seed(0)
    return SMT(SMTSettings(**SMALL | changes), vocabulary.sizes)


def gradients(model, loss):
    return dict(zip(dict(model.named_parameters()), grad(loss, model.parameters()), strict=True))


def grad(loss, weights):
    return torch.autograd.grad(loss, list(weights), materialize_grads=True)


def extra_losses(output):
    return {name: it.abs().sum() for name, it in output.excesses.items()}


@pytest.mark.parametrize("way", ["CPU", "GPU", "CUDA graph"])
@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({}, id="paper"),
        pytest.param({"layers": 2}, id="more phrases than layers"),
        pytest.param({"parsing": False, "layers": 3}, id="no parsing"),
        pytest.param(CPU_AIDS, id="CPU aids"),
        pytest.param({"parsing": False, "oracle": "function"}, id="true function"),
        pytest.param({"parsing": False, "oracle": "program"}, id="true program"),
        pytest.param({"parsing": False, "oracle": "program"} | CPU_AIDS, id="true program, aids"),
    ],
)
def test_fast_path_equals_the_plain_loop(vocabulary, batch, changes, way, monkeypatch):
    """A GPU's padding and attention, and a graph's fixed shapes, all run on a CPU too."""
    if way != "CPU":
        monkeypatch.setattr(blocks, "plain_attention", blocks.fused_attention)
        monkeypatch.setattr(blocks, "_alignment", lambda _: blocks.GPU_ALIGNMENT)
    model = build(vocabulary, sparsity=0.3, diversity=0.7, **changes)
    model.keeps_shapes = way == "CUDA graph" and model.can_keep_shapes
    fast = model(in_few_shapes(batch) if model.keeps_shapes else batch)
    logits, weights, sparsity, diversity = reference_forward(model, batch)

    close = {"atol": 2e-4, "rtol": 2e-3}
    torch.testing.assert_close(fast.logits_BA, logits, **close)
    for fast_weights, own in zip(fast.module_weights_BLM, weights, strict=True):
        torch.testing.assert_close(fast_weights[: len(own)], own, **close)
        assert not fast_weights[len(own) :].any()
    torch.testing.assert_close(extra_losses(fast)["sparsity"], 0.3 * sparsity, **close)
    torch.testing.assert_close(extra_losses(fast)["diversity"], 0.7 * diversity, **close)

    direction = torch.randn_like(logits)
    torch.testing.assert_close(
        gradients(model, (fast.logits_BA * direction).sum() + sum(extra_losses(fast).values())),
        gradients(model, (logits * direction).sum() + 0.3 * sparsity + 0.7 * diversity),
        **close,
    )


def test_the_controller_sends_no_gradient_into_the_modules(vocabulary, batch):
    model = build(vocabulary)
    found = gradients(model, sum(extra_losses(model(batch)).values()))
    assert {name.split(".")[0] for name, g in found.items() if g.any()} == {"controller"}


def test_a_word_acts_only_from_its_first_phrase_on(vocabulary, batch):
    model, shown_LW = build(vocabulary), batch.phrases_BLW[0]
    first_layer_W = shown_LW.float().argmax(dim=0)
    word = int(first_layer_W.argmax())
    layer = int(first_layer_W[word])
    tokens_BW = batch.tokens_BW.clone()
    tokens_BW[0, word] = 0

    before = model(batch).module_weights_BLM[0]
    after = model(dataclasses.replace(batch, tokens_BW=tokens_BW)).module_weights_BLM[0]
    assert layer > 0
    assert torch.equal(before[:layer], after[:layer])
    assert not torch.allclose(before[layer], after[layer])


def test_extra_losses_worked_by_hand():
    weights = torch.tensor([[[0.64, 0.36], [1.0, 0.0]], [[1.0, 0.0], [1.0, 0.0]]])
    ran = torch.ones(2, 2, 1, dtype=torch.bool)
    assert sparsity_loss(weights.log(), ran) == pytest.approx((0.8 + 0.6 - 1) / 2)
    assert excess_use(weights, ran).tolist() == pytest.approx([1.82 - 1, 0.18 - 1])


def test_sparsity_has_a_finite_slope_where_a_weight_is_zero():
    scores = torch.tensor([[[0.0, -1000.0]]], requires_grad=True)
    (slope,) = grad(sparsity_loss(scores.log_softmax(-1), torch.ones(1, 1, 1)), [scores])
    assert slope.isfinite().all()


def test_the_extra_losses_switch_off(vocabulary, batch):
    assert build(vocabulary, extra_losses=False)(batch).excesses == {}


@pytest.mark.parametrize(("progress", "share"), [(0, 0), (0.4, 0), (0.5, 0.25), (0.8, 1), (1, 1)])
def test_the_extra_losses_can_come_in_late(vocabulary, batch, progress, share):
    late = build(vocabulary, losses_from=0.4, losses_full=0.8)
    late.start_step(progress)
    full = {name: share * it for name, it in build(vocabulary)(batch).excesses.items()}
    torch.testing.assert_close(late(batch).excesses, full)


def test_smt_paper_has_the_papers_settings():
    paper = {
        "width": 1032, "heads": 12, "layers": 22, "sparsity": 5e-4, "diversity": 5e-5,
        "epochs": 40, "batch_size": 512, "learning_rate": 8e-5, "warmup_steps": 4000,
        "optimizer": "adam", "weight_decay": 0, "hold": 0, "curriculum": (), "parsing": True,
        **dict.fromkeys(CPU_AIDS, False),
    }  # fmt: skip
    values = RunConfig.from_preset("smt-paper").values
    assert {name: values[name] for name in paper} == paper
