"""What holds for every model."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from smtvqa.data.encoded import EncodedSplit
from smtvqa.engine.recipe import Recipe
from smtvqa.models import MODELS
from smtvqa.presets import all_presets

NARROW = {"width": 24}
CASES = {
    **{preset.name: (preset.name, NARROW) for preset in all_presets()},
    "smt-paper": ("smt-paper", NARROW | {"modules": 2}),
    "smt-sets, generic features": ("smt-sets", {}),
    "smt-sets, generic features, named numbers": ("smt-sets", {}),
    "smt-sets, both": ("smt-sets", {"learned_modules": 2}),
    "smt-sets, learned only": ("smt-sets", {"learned_modules": 2, "operators": False}),
}
QUESTIONS = [
    "Red",
    "Count the cubes.",
    "There is a ball left of the small shiny block; is it behind the cube or the sphere?",
    "Name the color of the thing.",
]


@pytest.fixture(params=CASES)
def model(request, vocabulary):
    preset, changes = CASES[request.param]
    recipe = Recipe.from_preset(preset).overridden(changes)
    torch.manual_seed(0)
    sizes = replace(
        vocabulary.sizes,
        generic="generic" in request.param,
        numerals_may_name="named" in request.param,
    )
    model = MODELS[recipe.model_name](recipe.model, sizes)
    with torch.no_grad():  # weights that start at zero would hide a leak
        for weight in model.parameters():
            weight += 0.2 * torch.randn_like(weight) * (not weight.any())
    return model


@pytest.fixture
def data(model, vocabulary, split_of):
    return EncodedSplit(split_of(QUESTIONS, [4, 0, 12, 1]), vocabulary, model.cutter)


def test_batch_mates_and_padding_change_nothing(model, data, vocabulary):
    model.eval()
    together = model(data.batch(np.arange(4))).logits_BA
    alone = torch.cat([model(data.batch(np.array([row]))).logits_BA for row in range(4)])
    assert together.shape == (4, len(vocabulary.answers))
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("rows", [[0], [1], [0, 1, 2, 3]], ids=["one word", "no regions", "all"])
def test_outputs_and_gradients_are_finite(model, data, rows, training):
    output = model.train(training)(data.batch(np.array(rows)))
    loss = output.logits_BA.log_softmax(dim=1)[:, 0].sum() + sum(output.losses.values())
    loss.backward()
    assert output.logits_BA.isfinite().all()
    assert all(w.grad.isfinite().all() for w in model.parameters() if w.grad is not None)


def test_every_weight_learns_in_mixed_precision(model, data):
    with torch.autocast("cpu", torch.bfloat16):
        output = model(data.batch(np.arange(32) % 4))  # enough for each move to be drawn
    output.logits_BA.float().log_softmax(dim=1)[:, -1].sum().backward()
    idle = [n for n, w in model.named_parameters() if w.numel() and not w.grad.abs().sum() > 0]
    without_operators = model.module_names[:2] == ("filter", "learned 1")
    assert idle == ["lexicon.entries.side"] * without_operators


def test_only_the_question_only_model_ignores_the_picture(model, data):
    batch = data.batch(np.arange(4))
    before = model.eval()(batch).logits_BA
    batch.features_BNF.neg_()
    assert torch.equal(before, model(batch).logits_BA) == (type(model) is MODELS["question-only"])
