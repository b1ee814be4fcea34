"""An Extractor object as `features`."""

import json

import numpy as np
import pytest
import torch

import smtvqa
from smtvqa import InputError, Regions
from smtvqa.vision.own import OwnExtractor
from tests.support.own_code import Halves

BOX = np.array([[0.0, 0, 1, 1]])


@pytest.fixture(scope="module")
def halves(quick_train, pictured, tmp_path_factory):
    out = tmp_path_factory.mktemp("own") / "run"
    return quick_train(out, pictured, "transformer-small", features=Halves()).folder


def test_a_run_answers_through_the_object(halves, pictured, tmp_path):
    assert json.loads((halves / "vocabulary.json").read_text())["feature_scale"]  # generic
    loaded, again = smtvqa.load(halves, features=Halves()), Halves()
    rows = smtvqa.evaluate(halves, pictured, features=again).rows
    assert again.pictures < len({it["image"] for it in rows})  # the cache has them
    assert smtvqa.evaluate(loaded, pictured).rows == rows
    asked = loaded.ask(pictured / "images/val" / rows[0]["image"], rows[0]["question"])
    assert asked.confidence == pytest.approx(rows[0]["confidence"], abs=1e-4)
    smtvqa.prepare(pictured, features=Halves(), out=tmp_path / "prepared")
    assert smtvqa.evaluate(halves, tmp_path / "prepared").rows == rows
    with pytest.raises(InputError, match=r"Extractor 'halves'.* give that object as features="):
        smtvqa.evaluate(halves, pictured)


def test_a_change_under_one_identity_is_neither_cached_nor_answered_with(halves, pictured):
    changed = Halves(gain=2)
    smtvqa.prepare(pictured, features=changed, split="val")
    assert changed.pictures >= 20
    with pytest.raises(InputError, match="no longer gives the same features"):
        smtvqa.evaluate(halves, pictured, features=changed)
    with pytest.raises(InputError, match="no longer gives the same features"):
        smtvqa.load(halves, features=changed)
    with pytest.raises(InputError, match="has features from 'own:other"):
        smtvqa.load(halves, features=type("Other", (Halves,), {"identity": "other"})())


def test_the_rounding_of_other_hardware_is_no_change(halves, pictured):
    rounded = Halves(gain=1.003)
    assert OwnExtractor(rounded).identity != OwnExtractor(Halves()).identity
    assert smtvqa.train(pictured, halves, features=rounded, resume=True).steps == 6


def giving(make):
    class Mine(smtvqa.Extractor):
        identity = "mine"

        def regions(self, images):
            return [make(it) for it in images]

    return Mine()


def test_tensors_and_pictures_without_regions_are_taken():
    weights = torch.ones(1, 3, dtype=torch.bfloat16, requires_grad=True)

    def make(image):
        is_dark = image.getpixel((0, 0)) == (0, 0, 0)
        return Regions.in_boxes([], []) if is_dark else Regions.in_boxes(weights, torch.tensor(BOX))

    assert OwnExtractor(giving(make)).identity.startswith("own:mine#")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda _: np.ones((1, 3)), "must give smtvqa.Regions, not ndarray"),
        (lambda _: Regions.in_boxes(np.ones(3), BOX), r"shapes .* not \(3,\), \(1, 4\)"),
        (lambda _: Regions.in_boxes(np.ones((2, 3)), BOX), "must have the shapes"),
        (lambda _: Regions.in_boxes(np.full((1, 3), np.nan), BOX), "not finite"),
        (lambda _: Regions.in_boxes(np.full((1, 3), 1e6), BOX), "beyond float16"),
        (lambda _: Regions.in_boxes(np.ones((1, 3)), 320 * BOX), "as shares of the picture"),
        (lambda _: Regions.in_boxes(np.ones((1, 3)), 1 - BOX), "must be x1, y1, x2, y2"),
        (lambda it: Regions.in_boxes(np.ones((1, 1 + it.getpixel((0, 0))[0])), BOX), "another"),
        (lambda _: Regions.in_boxes(np.random.default_rng().random((1, 99)), BOX), r"eval\(\)"),
    ],
)
def test_bad_regions_are_refused(pictured, make, message):
    with pytest.raises(InputError, match=f"^Mine.*{message}"):
        smtvqa.prepare(pictured, features=giving(make))


def test_an_object_with_an_identity_is_needed(pictured):
    with pytest.raises(InputError, match=r"as in Halves\(\)"):
        smtvqa.prepare(pictured, features=Halves)
    with pytest.raises(InputError, match="needs an identity"):
        smtvqa.prepare(pictured, features=type("Mine", (smtvqa.Extractor,), {})())
