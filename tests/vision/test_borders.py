import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import smtvqa
from smtvqa.vision.borders import within_border


@pytest.fixture(scope="module")
def pictures(pictured):
    return [Image.open(it).convert("RGB") for it in sorted(pictured.glob("images/val/*"))]


@pytest.mark.parametrize("colour", ["white", "black", "gray"])
def test_a_border_is_found_on_any_sides(pictures, colour):
    for left, top, right, bottom in [(90, 90, 90, 90), (0, 50, 0, 50), (0, 0, 7, 0)]:
        framed = ImageOps.expand(pictures[0], (left, top, right, bottom), colour)
        assert within_border(framed) == (left, top, left + 240, top + 160)


def test_a_frame_a_caption_and_jpeg_do_not_hide_it(pictures):
    figure = ImageOps.expand(ImageOps.expand(pictures[0], 3, "black"), 100, "white")
    assert within_border(figure) == (103, 103, 343, 263)
    figure = ImageOps.expand(pictures[0], 103, "white")
    ImageDraw.Draw(figure).text((103, 290), "Figure 1: some things", "black")
    figure.save(file := io.BytesIO(), "JPEG")
    assert within_border(Image.open(file)) == pytest.approx((103, 103, 343, 263), abs=1)


def test_a_picture_without_one_stays_whole(pictures):
    for it in (*pictures, Image.new("RGB", (3001, 50)), Image.new("RGB", (1, 1))):
        assert within_border(it) == (0, 0, *it.size)


def test_clevr_finds_the_same_objects_within_a_border_and_places_them_in_the_whole(pictures):
    clevr, question = smtvqa.load(), "How many things are there?"
    plain = clevr.ask(pictures[0], question)
    framed = clevr.ask(ImageOps.expand(pictures[0], (240, 160), "white"), question)
    assert framed.answer == plain.answer != "0"
    for ours, theirs in zip(framed.objects, plain.objects, strict=True):
        assert ours.attributes == theirs.attributes
        assert ours.box == pytest.approx((np.array(theirs.box) + 1) / 3, abs=1e-5)
