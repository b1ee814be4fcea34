"""What holds for every model."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from smtvqa.data.dataset import EncodedSplit
from smtvqa.models import MODELS
from smtvqa.presets import all_presets
from smtvqa.runs.config import RunConfig
from smtvqa.runs.requirements import reads_programs
from smtvqa.training.optimizers import Optimizers
from smtvqa.world.programs import ARITIES, TOKENS

VARIANTS = {
    "smt-sets, generic features": ("smt-sets", {}),
    "smt-sets, generic features, named numbers": ("smt-sets", {}),
    "smt-sets, both": ("smt-sets", {"learned_modules": 2}),
    "smt-sets, learned only": ("smt-sets", {"learned_modules": 2, "operators": False}),
    "tmn, stack": ("tmn", {"structure": "stack"}),
}
CASES = {preset.name: (preset.name, {}) for preset in all_presets()} | VARIANTS
FOR_A_CPU = [name for name in CASES if "paper" not in name and name not in VARIANTS]
QUESTIONS = [
    "Red",
    "Count the cubes.",
    "There is a ball left of the small shiny block; is it behind the cube or the sphere?",
    "Name the color of the thing.",
]


class Case:
    """A preset's model, made narrow and shallow, and its batches."""

    def __init__(self, name, vocabulary, seed=0, **own):
        preset, changes = CASES[name]
        config = RunConfig.from_preset(preset)
        small = {key: 24 for key in config.model.names() if key.endswith("width")}
        small |= {
            key: min(getattr(config.model, key), 3)
            for key in config.model.names()
            if key.endswith(("layers", "modules"))
        }
        self.config = config.with_values(config.values | small | changes | own)
        torch.manual_seed(seed)
        sizes = replace(
            vocabulary.sizes, generic="generic" in name, numerals_may_name="named" in name
        )
        self.model, self.vocabulary = (
            MODELS[config.model_name](self.config.model, sizes),
            vocabulary,
        )

    def stirred(self):
        with torch.no_grad():  # weights that start at zero would hide a leak
            for weight in self.model.parameters():
                weight += 0.2 * torch.randn_like(weight) * (not weight.any())
        return self

    def batch(self, split, rows):
        shows_programs = reads_programs(self.config, self.model.training)
        return EncodedSplit(split, self.vocabulary, self.model.cutter, shows_programs).batch(
            np.array(rows)
        )

    def loss(self, batch, answers_B):
        output = self.model(replace(batch, answers_B=answers_B) if self.model.searches else batch)
        answers, has_counts = len(self.vocabulary.answers), self.model.counts_freely
        counts = (batch.region_pad_BN.shape[1] + 1) * (has_counts and not self.model.training)
        assert output.logits_BA.shape == (len(answers_B), answers + counts)
        assert output.logits_BA[:, :answers].isfinite().all()
        others = [*output.losses.values(), *(it.abs().sum() for it in output.excesses.values())]
        return torch.nn.functional.cross_entropy(output.logits_BA.float(), answers_B) + sum(others)


@pytest.fixture(params=CASES)
def case(request, vocabulary):
    return Case(request.param, vocabulary).stirred()


@pytest.fixture(scope="module")
def odd(split_of, train_split):
    """Of very different lengths, about 4, 0, 12 and 1 regions, with programs of all sizes."""
    split, programs = (
        split_of(QUESTIONS, [4, 0, 12, 1]),
        sorted(train_split.column("program"), key=len),
    )
    return with_programs(split, [programs[place] for place in (0, 60, -1, 120)])


@pytest.fixture(scope="module")
def every_function(train_split):
    """A question for each token, with a program that has it, and then 16 with their own."""
    scene = TOKENS.index(("scene", ""))
    made_up = [bytes([token, *[scene] * arity]) for token, arity in enumerate(ARITIES)]
    split = train_split.take(np.arange(len(made_up) + 16))
    return with_programs(split, made_up + split.column("program")[len(made_up) :])


def with_programs(split, programs):
    return replace(
        split,
        questions=split.questions.drop_columns("program").append_column("program", [programs]),
    )


def answers_of(split, rows, vocabulary):
    return torch.tensor([vocabulary.answers.index(split.column("answer")[row]) for row in rows])


def test_each_model_has_a_preset():
    assert {preset.model for preset in all_presets()} == MODELS.keys()


def test_batch_mates_and_padding_change_nothing(case, odd):
    case.model.eval()
    together = case.model(case.batch(odd, range(4))).logits_BA
    each = [case.model(case.batch(odd, [row])).logits_BA[0] for row in range(4)]
    alone = torch.nn.utils.rnn.pad_sequence(each, batch_first=True, padding_value=-torch.inf)
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("training", [True, False])
def test_shapes_are_right_and_outputs_and_gradients_finite(case, odd, training):
    case.model.train(training)
    for rows in ([0], [1], [0, 1, 2, 3]):  # one word, no regions, and all
        loss = case.loss(case.batch(odd, rows), torch.zeros(len(rows), dtype=torch.long))
        if loss.requires_grad:  # NS-VQA's answers have no gradient
            loss.backward()
        assert loss.isfinite()
    assert all(w.grad.isfinite().all() for w in case.model.parameters() if w.grad is not None)


def test_every_weight_learns_in_mixed_precision(case, odd, every_function):
    rows = range(len(every_function))
    answers_B = answers_of(every_function, rows, case.vocabulary)
    with torch.autocast("cpu", torch.bfloat16):
        loss = case.loss(case.batch(every_function, rows), answers_B)
        loss = loss + case.loss(case.batch(odd, [2] * 4), answers_B[:4])  # it has two clauses
    loss.backward()
    weights = case.model.named_parameters()
    idle = [
        name for name, w in weights if w.numel() and (w.grad is None or not w.grad.abs().sum() > 0)
    ]
    without_operators = case.model.module_names[:2] == ("filter", "learned 1")
    unasked = ["lexicon.entries.negates"] * (case.config.model_name == "smt-sets")  # none has "not"
    assert idle == ["lexicon.entries.side"] * without_operators + unasked


def test_saved_weights_give_the_same_answers(request, case, train_split):
    # Running statistics are weights too.
    case.loss(case.batch(train_split, range(8)), torch.zeros(8, dtype=torch.long))
    saved = safetensors.torch.save(
        {name: it.contiguous() for name, it in case.model.state_dict().items()}
    )
    other = Case(request.node.callspec.params["case"], case.vocabulary, seed=1).model.eval()
    other.load_state_dict(safetensors.torch.load(saved))
    case.model.eval()
    batch = case.batch(train_split, range(8))
    assert torch.equal(case.model(batch).logits_BA, other(batch).logits_BA)


@pytest.mark.parametrize("name", FOR_A_CPU)
def test_a_small_batch_is_learned_by_heart_and_from_the_picture(name, vocabulary, train_split):
    # Five questions are too few to learn what to select, and a faithful run answers from that.
    own = {"faithful": False} if name == "smt-sets" else {}
    case, programs = Case(name, vocabulary, **own), train_split.column("program")
    shortest = sorted(range(0, len(programs), 7), key=lambda row: len(programs[row]))
    rows = list(
        {train_split.column("answer")[row]: row for row in reversed(shortest[:12])}.values()
    )[:5]
    answers_B, batch = answers_of(train_split, rows, vocabulary), case.batch(train_split, rows)
    optimizers = Optimizers(case.model, case.config.training)
    for step in range(300):
        case.model.train().zero_grad()
        case.loss(batch, answers_B).backward()
        optimizers.step(5e-3)
        if step % 10 == 9:
            asked = case.model.eval() and case.batch(train_split, rows)
            if torch.equal((before := case.model(asked).logits_BA).argmax(dim=1), answers_B):
                break
    assert torch.equal(before.argmax(dim=1), answers_B) and len(rows) == 5
    asked.features_BNF.neg_()
    assert torch.equal(before, case.model(asked).logits_BA) == (name == "question-only")
