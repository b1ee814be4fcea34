"""What the page shows and suggests, without a browser."""

from types import SimpleNamespace

import numpy as np
from PIL import Image

import smtvqa
from smtvqa.runs.run import Run
from smtvqa.web.subjects import Subject, random_subject
from smtvqa.web.suggestions import first_looks, suggestions
from smtvqa.world.renderer import PICTURE_SIZE
from tests.support.planted_photos import Planted, asker


class PlantedPhotos:
    run, encoder = Run.named("photos"), SimpleNamespace(reads_pictures=True)

    def __init__(self, *things):
        self._ask = asker(things)

    def ask(self, picture, question):
        return self._ask(question)


def suggested(predictor):
    subject = Subject(*[Image.effect_noise((480, 320), 80).convert("RGB")] * 2)
    return suggestions(subject, first_looks(subject, [predictor]))


def test_suggestions_name_what_is_in_a_photograph_and_can_be_answered():
    photos = PlantedPhotos(
        Planted("cup, red", (0.1, 0.5, 0.2, 0.6)),
        Planted("cup, blue", (0.3, 0.5, 0.4, 0.6)),
        Planted("laptop, gray", (0.5, 0.3, 0.9, 0.7)),
    )
    found = suggested(photos)
    assert found[:2] == ["What is in the picture?", "How many cups are there?"]
    assert any("laptop" in it for it in found) and "What color is the cup?" not in found


def test_a_run_that_sees_nothing_suggests_nothing():
    assert suggested(smtvqa.load()) == []


def test_people_see_a_sharper_picture_of_the_scene_that_the_model_sees():
    subject = random_subject(3)
    assert subject.picture.size == PICTURE_SIZE and subject.shown.size == (720, 480)
    difference = np.asarray(subject.shown.resize(PICTURE_SIZE), float) - np.asarray(subject.picture)
    assert np.abs(difference).mean() < 1
