"""An explanation of smt-sets never contradicts its answer."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import smtvqa
from smtvqa.models.sets.conclusion import selected
from tests.support.explanation_reader import contradiction, members
from tests.support.own_data import COLOURS, table

STORED = Path(__file__).parents[1] / "stored_runs"
CELLS = 9


class Cells:
    """Generic features: each pixel of a 3 by 3 picture is a region, and most are background."""

    identity = "cells"

    def regions(self, images):
        corners = np.array([(x, y, x + 1, y + 1) for y in range(3) for x in range(3)]) / 3
        colours = (np.asarray(it.resize((3, 3), 0)).reshape(CELLS, 3) / 255 for it in images)
        return [smtvqa.Regions.in_boxes(it, corners) for it in colours]


def spotted(rng, spots, colour):
    cells = rng.integers(110, 146, (CELLS, 3))
    cells[:spots] += np.array(COLOURS[colour]) - 128
    return Image.fromarray(rng.permutation(cells).astype(np.uint8).reshape(3, 3, 3)).resize(
        (48, 48), 0
    )


def questions_about(spots, colour):
    """All spots have one colour, so "there is a red one" is also "none is of another colour"."""
    asked = {"How many spots are there?": str(spots), "What colour are the spots?": colour}
    for name in COLOURS:
        asked[f"Is there a {name} spot?"] = "yes" if name == colour else "no"
        asked[f"Is there not a {name} spot?"] = "no" if name == colour else "yes"
    return asked


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("spots"), np.random.default_rng(0), []
    for number in range(45):
        facts = 1 + number // 3 % 3, [*COLOURS][number % 3]
        spotted(rng, *facts).save(folder / f"{number}.png")
        rows += [(f"{number}.png", *it) for it in questions_about(*facts).items()]
    return table(folder / "questions.csv", rows)


def trained_on(spots, out, steps):
    settings = {"validations": 1, "batch_size": 32, "feature_dropout": 0.0}
    settings |= {"bank": ["filter"], "programs": 2}  # for speed
    smtvqa.train(spots, out, preset="smt-sets", features=Cells(), steps=steps, settings=settings)
    return smtvqa.load(out, features=Cells(), guess=True)


def explained(predictor, spot_counts):
    rng = np.random.default_rng(1)
    for facts in zip(spot_counts, COLOURS, strict=True):
        picture = spotted(rng, *facts)
        for question, truth in questions_about(*facts).items():
            yield predictor.explain(picture, question), truth, facts


@pytest.mark.parametrize(
    ("chances", "expected"),
    [
        ([0.9, 0.1, 0.8], [1, 0, 1]),
        ([0.3, 0.4, 0.35, 0.0], [0, 1, 0, 0]),  # one object, spread over three regions
        ([0.06] * 10, [0] * 10),
        ([], []),
    ],
)
def test_a_selection_has_the_likeliest_size(chances, expected):
    assert selected(torch.tensor(chances)).tolist() == expected


def test_generic_regions_are_selected_as_the_words_say_and_give_the_answer(spots, tmp_path):
    for it, truth, (_, colour) in explained(trained_on(spots, tmp_path / "run", 300), (1, 3, 7)):
        assert (it.answer, contradiction(it)) == (truth, None)
        is_absent = it.question.startswith("Is") and colour not in it.question
        assert bool(members(it.ending.objects)) != is_absent
        assert it.ending.is_negated == (" not " in it.question) == ("opposite" in repr(it))


def test_a_run_that_has_hardly_learned_does_not_contradict_itself(spots, tmp_path):
    found = [it for it, *_ in explained(trained_on(spots, tmp_path / "run", 12), (0, 2, 8))]
    assert [contradiction(it) for it in found] == [None] * len(found)
    assert all(it.ending.follows for it in found)


def test_an_older_run_says_when_its_answer_does_not_follow():
    predictor, world = (
        smtvqa.load(STORED / "format-2/smt-sets", guess=True),
        STORED / "format-1/world",
    )
    assert not predictor.run.config.model.faithful
    scene = json.loads(next(world.rglob("*val_scenes.json")).read_text())["scenes"][0]
    readout, answers = predictor.model.readout, predictor.run.vocabulary.answers

    def insisting_on(answer, meaning):
        with torch.no_grad():
            readout.bias.zero_()[answers.index(answer)] = 10
            readout.meanings[answers.index(answer)] = 10 * torch.eye(3)[meaning]
        return predictor.explain(scene, "Is there a thing?")

    plain, overruled, inverted = (insisting_on(*it) for it in (("yes", 0), ("no", 1), ("no", 0)))
    assert contradiction(plain) is None and "This run" not in repr(plain)
    assert contradiction(overruled) and "does not follow" in repr(overruled)
    assert contradiction(inverted) and "say 'no' where the test holds" in repr(inverted)
    assert "where the test holds" in inverted._repr_html_()
