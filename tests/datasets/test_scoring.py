"""Each benchmark's rule, against values worked by hand."""

import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from smtvqa.datasets.vqa import VqaRule, accuracy, normalised
from smtvqa.training.gradients import answer_loss


@pytest.mark.parametrize(
    ("references", "answer", "mark"),
    [
        (["black"] * 10, "Black.", 0),
        (["black"] * 9 + ["dark"], "Black.", 1),
        (["none"] + ["cat"] * 9, "none", 0.3),
        (["2"] * 3 + ["3"] * 7, "two", 0.9),
        (["1000"] * 2 + ["5"] * 8, "1,000", 0.6),
        (["t shirt"] * 4 + ["top"] * 6, "t-shirt", 1),
        (["cat"], "cat", 0),
        (["black"] * 9 + [" black\n"], "\tblack", 1),
    ],
)
def test_vqas_golden_cases(references, answer, mark):
    assert accuracy(answer, references) == mark


@pytest.mark.parametrize(
    ("answer", "form"),
    [
        ("The  U.S.A.", "usa"),
        ("1.5", "1.5"),
        ("red, white-blue", "red white blue"),
        ("red - white-blue", "red whiteblue"),
        ("1,000 t-shirts", "1000 tshirts"),
        ("10:30", "10:30"),
        ("Dont know", "don't know"),
        ("couldnt've", "couldn't've"),
        ("Im ten", "im 10"),
        ("somebody'd", "somebodyd"),
        ("x" + "." * 34, "x.."),
    ],
)
def test_vqas_spelling(answer, form):
    assert normalised(answer) == form


ANSWERS = ["2", "two", "t-shirt", "t shirt", "Cat", "cat", "a cat", "dog"]
TEN = st.lists(st.sampled_from(ANSWERS), min_size=10, max_size=10) | st.sampled_from(ANSWERS).map(
    lambda it: [it] * 10
)


@given(TEN, st.sampled_from(ANSWERS))
def test_vqas_mark_is_the_mean_of_leaving_each_reference_out(references, answer):
    form = normalised if len(set(references)) > 1 else str
    rests = (references[:n] + references[n + 1 :] for n in range(10))
    marks = [min(1, sum(form(it) == form(answer) for it in rest) / 3) for rest in rests]
    assert accuracy(answer, references) == pytest.approx(sum(marks) / 10)


@given(
    st.lists(TEN, min_size=1, max_size=4),
    st.lists(st.sampled_from(ANSWERS), min_size=1, unique=True),
)
def test_each_soft_target_is_what_its_answer_would_score(references, answers):
    soft_targets = VqaRule().soft_targets(pa.table({"references": references}), answers)
    for number, answer in enumerate(answers):
        earned = soft_targets.earned(torch.full([len(references)], number).numpy())
        assert earned.tolist() == [accuracy(answer, ten) for ten in references]


def test_the_loss_shares_a_question_among_its_answers():
    logits = torch.tensor([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]).log()
    answers, marks = torch.tensor([[0, 2], [-1, -1]]), torch.tensor([[0.9, 0.3], [0, 0]])
    expected = (0.75 * 0.693147 + 0.25 * 1.386294) / 2
    assert answer_loss(logits, answers, marks).item() == pytest.approx(expected)
