import dataclasses
import itertools
import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import smtvqa
from smtvqa.data.dataset import EncodedSplit
from smtvqa.data.source import Source
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.models.sets import SetsSettings, SMTSets
from smtvqa.models.sets.operators import alike, on_side
from smtvqa.models.sets.readout import count_chances
from smtvqa.models.sets.stack import MOVES, SetStack
from smtvqa.runs.checkpoints import load_model
from smtvqa.runs.encoder import Encoder
from smtvqa.runs.run import Run
from tests.support.explanation_reader import contradiction
from tests.support.own_data import table
from tests.support.training import metrics

OBJECTS = range(5)


@given(st.lists(st.floats(0, 1), max_size=6))
def test_count_chances_equal_a_sum_over_all_subsets(chances):
    expected = [0.0] * (len(chances) + 1)
    for members in itertools.product([0, 1], repeat=len(chances)):
        odds = (p if inside else 1 - p for p, inside in zip(chances, members, strict=True))
        expected[sum(members)] += math.prod(odds)
    assert count_chances(torch.tensor(chances)).tolist() == pytest.approx(expected, abs=1e-5)


@given(st.lists(st.tuples(st.sampled_from([*MOVES]), st.frozensets(st.sampled_from(OBJECTS)))))
def test_the_stack_equals_a_list_of_python_sets(steps):
    def tensor(things):
        return torch.tensor([float(i in things) for i in OBJECTS])[:, None, None]

    def flag(truth):
        return torch.full((1, 1), float(truth))

    def merged(things, move, other):
        return things | other if move == "or" else things & other

    stack, waiting = SetStack(tensor(OBJECTS), depth=len(steps) + 1), []
    for move, things in steps:
        stack.push(tensor(things), flag(move in ("and", "or")), flag(move == "or"))
        found = stack.close(tensor(things), flag(move == "close"))
        if move in ("and", "or"):
            waiting.append((move, things))
        elif move == "close" and waiting:
            things = merged(things, *waiting.pop())
        assert torch.equal(found, tensor(things))

    whole = {0, 1}
    for entry in reversed(waiting):
        whole = merged(whole, *entry)
    assert torch.equal(stack.merged_with_all(tensor({0, 1})), tensor(whole))


def test_a_side_is_read_from_the_positions():
    positions_BN2 = torch.tensor([[[0.0, 0.0], [0.5, -0.5], [-0.5, 0.5]]])
    rightwards_L2B = torch.tensor([[[20.0], [0.0]]])
    related = on_side(rightwards_L2B, positions_BN2)[0, :, :, 0].round()
    assert related.tolist() == [[0, 1, 0], [0, 0, 0], [1, 1, 0]]


@pytest.mark.parametrize("spare_answers", [0, 100])
def test_objects_are_alike_when_they_get_one_answer(spare_answers):
    # Answers: red, blue, cube, ball. Objects: a red cube, a red ball, a blue ball.
    fits = torch.tensor([[[1.0, 0, 1, 0], [1, 0, 0, 1], [0, 1, 0, 1]]])
    subjects = torch.tensor([[[0.9, 0.1, 0, 0], [0, 0, 0.5, 0.5]]])
    fits, subjects = (torch.nn.functional.pad(x, (spare_answers, 0)) for x in (fits, subjects))
    colour, shape = alike(subjects, fits + 1e-6)[..., 0].round().tolist()
    assert colour == [[1, 1, 0], [1, 1, 0], [0, 0, 1]]
    assert shape == [[1, 0, 0], [0, 1, 1], [0, 1, 1]]


def test_any_feature_width_and_number_of_regions(split_of):
    split = split_of(["Is it red?", "How many cats?"], [36, 100], features=2048)
    vocabulary = Vocabulary.learn(split, 300)
    batch = EncodedSplit(split, vocabulary, "chunks").batch(np.arange(2))
    output = SMTSets(SetsSettings(), vocabulary.sizes)(batch)
    assert output.logits_BA.isfinite().all()
    assert output.sets_BLN.shape == (2, batch.phrases_BLW.shape[1], 100)


def test_36_generic_regions_start_as_about_six_objects(vocabulary, split_of):
    model = SMTSets(SetsSettings(), dataclasses.replace(vocabulary.sizes, generic=True)).eval()
    split = split_of(["Things", "Things"], [36, 3])
    output = model(EncodedSplit(split, vocabulary, "chunks").batch(np.arange(2)))
    assert output.sets_BLN[:, 0].sum(dim=1).tolist() == pytest.approx([6, 3], rel=0.2)


def test_learned_modules_are_needed_without_operators():
    with pytest.raises(smtvqa.InputError, match="learned_modules must be at least 1"):
        SetsSettings(operators=False)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    smtvqa.generate(folder / "world", scenes=800, hops=1, hold_out="union(same_*)")
    settings = {"validations": 1, "validation_questions": 100}
    smtvqa.train(folder / "world", folder / "run", preset="smt-sets", steps=1500, settings=settings)
    return folder


def test_it_answers_a_composition_that_training_never_had(trained):
    assert smtvqa.evaluate(trained / "run", trained / "world").accuracy > 95
    assert smtvqa.evaluate(trained / "run", trained / "world", split="test").accuracy > 95


def scene_of(*things):
    objects = [
        {
            **dict(zip(("size", "color", "material", "shape"), thing.split(), strict=True)),
            "3d_coords": [0.55 * place - 2.5, 0, 0.35],
            "pixel_coords": [240, 160, 10],
        }
        for place, thing in enumerate(things)
    ]
    return {"objects": objects, "directions": {"right": [1, 0, 0], "behind": [0, 1, 0]}}


def test_the_steps_show_each_phrase_its_module_and_its_set(trained):
    scene = scene_of("small red metal cube", "large blue metal sphere", "small blue rubber cube")
    answer = smtvqa.load(trained / "run").ask(scene, "Count the cubes right of the sphere.")
    steps = {step.phrase: step for step in answer.steps}
    assert answer.answer == "1"
    assert answer.steps[0].phrase == "the sphere"
    assert np.round(steps["the sphere"].objects).tolist() == [0, 1, 0]
    assert np.round(steps["the cubes"].objects).tolist() == [0, 0, 1]
    assert [max(s.modules, key=s.modules.get) for s in answer.steps].count("relate") == 1


def test_it_counts_beyond_the_answers_of_its_training(trained):
    predictor = smtvqa.load(trained / "run")
    assert "11" not in predictor.run.vocabulary.answers
    for number in range(16):
        scene = scene_of(*["small red metal cube"] * number, "large blue metal sphere")
        assert predictor.ask(scene, "Count the red cubes.").answer == str(number)


def test_a_count_that_is_no_answer_is_explained_scored_and_validated(trained, tmp_path):
    scene = scene_of(*["small red metal cube"] * 15)
    it = smtvqa.load().explain(scene, "How many things are there?")
    assert (it.answer, it.ending.statement) == ("15", "count")
    assert next(iter(it.likeliest)) == "15"

    names = [f"{number}.png" for number in range(2)]
    scenes = [
        scene_of(*["small red metal cube"] * n) | {"image_filename": name}
        for n, name in zip((3, 15), names, strict=True)
    ]
    (tmp_path / "scenes.json").write_text(json.dumps({"scenes": scenes}))
    for split, name, count in zip(("train", "val"), names, (3, 15), strict=True):
        table(tmp_path / "data" / f"{split}.csv", [(name, "Count the red cubes.", count)] * 2)
    given = {"scenes": tmp_path / "scenes.json"}
    result = smtvqa.evaluate(trained / "run", tmp_path / "data" / "val.csv", **given)
    assert (result.accuracy, result.coverage) == (100, 100)
    smtvqa.train(tmp_path / "data", tmp_path / "run", from_run=trained / "run", steps=1, **given)
    assert metrics(tmp_path / "run")[-1]["val_accuracy"] == 100


@pytest.mark.parametrize("is_learned", [True, False])
def test_no_explanation_contradicts_its_answer(
    is_learned, trained, quick_train, val_questions, val_scenes, tmp_path
):
    """The questions are put to other scenes than theirs, so many a description fits nothing."""
    run = (
        trained / "run"
        if is_learned
        else quick_train(tmp_path / "run", preset="smt-sets", steps=30).folder
    )
    predictor = smtvqa.load(run, guess=True)
    scenes = itertools.cycle(json.loads(val_scenes.read_text())["scenes"])
    found = [predictor.explain(next(scenes), it["question"]) for it in val_questions[::5]]
    assert [repr(it) for it in found if contradiction(it)] == []
    if is_learned:
        assert {it.ending.statement for it in found} == {"count", "describes", "holds", "fails"}
        assert any("takes the closest object" in repr(it) for it in found)


def test_words_that_training_never_saw_change_nothing(trained):
    predictor, scene = (
        smtvqa.load(trained / "run", guess=True),
        scene_of(*["small red metal cube"] * 8),
    )
    plain, wordy = (
        predictor.ask(scene, question)
        for question in (
            "Count the red cubes.",
            "Kindly, my friend, count the lovely red cubes. Thanks!",
        )
    )
    assert (plain.answer, wordy.answer) == ("8", "8")
    assert wordy.confidence == pytest.approx(plain.confidence, abs=0.01)


def test_the_order_of_the_objects_changes_nothing(trained):
    run = Run.open(trained / "run")
    model = load_model(run)
    batch = Encoder(run).encode(Source(trained / "world").split("val")).batch(np.arange(50))
    by_region = ("features_BNF", "boxes_BN4", "positions_BN2", "region_pad_BN")
    flipped = dataclasses.replace(batch, **{n: getattr(batch, n).flip(1) for n in by_region})
    chances = [model(each).logits_BA.softmax(dim=1) for each in (batch, flipped)]
    torch.testing.assert_close(*chances, atol=1e-3, rtol=0)
