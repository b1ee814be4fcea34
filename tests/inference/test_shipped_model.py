import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageOps

import smtvqa
from smtvqa import InputError
from smtvqa.data.source import Source
from smtvqa.data.spec import InputSpec
from smtvqa.vision.extractor import SHIPPED_RUN
from smtvqa.vision.images import load_image
from tests.support.worlds import read

HOW_MANY = "How many things are there?"


@pytest.fixture(scope="module")
def clevr():
    return smtvqa.load("clevr")


@pytest.fixture(scope="module")
def picture(pictured):
    return pictured / "images" / "val" / "CLEVR_val_000000.png"


@pytest.fixture(scope="module")
def things(pictured):
    return read(pictured, "val")[0][1].objects


def in_a_row(*descriptions):
    """A scene with these objects from left to right."""
    names, objects = ("size", "color", "material", "shape"), []
    for x, words in zip(np.linspace(-3, 3, len(descriptions)).tolist(), descriptions, strict=True):
        place = [x, 0, 0.7 if "large" in words else 0.35]
        objects.append(
            dict(zip(names, words.split(), strict=True))
            | {"3d_coords": place, "pixel_coords": [240 + 60 * x, 160, 10]}
        )
    return {"objects": objects, "directions": {"right": [1, 0, 0], "behind": [0, 1, 0]}}


FOUR = in_a_row(
    "small blue rubber cube",
    "small red metal sphere",
    "large green metal cube",
    "small yellow rubber cylinder",
)


def test_it_answers_everyday_english(clevr):
    expected = {
        "Is the ball shiny or matte?": "metal",
        "Is the cylinder shiny or matte?": "rubber",
        "How many cubes and spheres are there?": "3",
        "Are the cubes the same colour?": "no",
        "Are the matte things the same size?": "yes",
        "How many things are not red?": "3",
        "Are there at least two cubes?": "yes",
        "Are there at least two spheres?": "no",
        "What color is the largest object?": "green",
        "What shape is the second object from the left?": "sphere",
    }
    given = [it.answer for it in clevr.ask(FOUR, list(expected))]
    assert dict(zip(expected, given, strict=True)) == expected


def test_it_counts_more_objects_than_it_was_trained_on(clevr):
    assert clevr.ask(in_a_row(*["small gray rubber cube"] * 15), HOW_MANY).answer == "15"


def test_it_declines_a_description_that_fits_nothing_or_several(clevr):
    missing, ambiguous = clevr.ask(FOUR, ["What size is the red cube?", "What color is the cube?"])
    assert (missing.answer, ambiguous.answer) == (None, None)
    assert missing.reason.startswith('There is no "red cube" in the picture.')
    assert ambiguous.reason.startswith('2 objects fit "the cube"')


def test_it_is_under_5_mb():
    assert 10**6 < sum(path.stat().st_size for path in SHIPPED_RUN.iterdir()) < 5 * 10**6


def test_it_answers_about_new_pictures_and_about_their_scenes(pictured):
    from_pixels = smtvqa.evaluate("clevr", pictured)
    from_scenes = smtvqa.evaluate("clevr", pictured, features="scene")
    assert (from_pixels.input, from_scenes.input) == ("pixels", "scene")
    assert min(from_pixels.accuracy, from_scenes.accuracy) >= 97


def test_it_answers_every_kind_of_question_in_our_grammar(tmp_path):
    smtvqa.generate(
        tmp_path / "world", scenes=1, hops=1, questions=60, hold_out="equal_*(same_*)", seed=9
    )
    kinds = smtvqa.evaluate("clevr", tmp_path / "world").templates
    assert len(kinds) == 9
    assert min(score.accuracy for score in kinds.values()) >= 98


def test_a_path_a_pil_image_an_array_and_the_command_agree(clevr, cli, picture, things):
    answer = clevr.ask(picture, HOW_MANY)
    assert answer.answer == str(len(things))
    described = [sorted(it.attributes.items()) for it in answer.objects]
    assert sorted(described) == sorted(sorted(it.attributes.items()) for it in things)
    with Image.open(picture) as opened:
        forms = [
            str(picture),
            opened,
            np.array(opened),
            np.array(opened) / 255,
            opened.convert("RGBA"),
        ]
        assert all(clevr.ask(form, HOW_MANY) == answer for form in forms)
    printed = json.loads(cli("ask", picture, HOW_MANY, "--json")[1])
    assert (printed["answer"], printed["confidence"]) == (answer.answer, answer.confidence)
    assert printed["objects"] == [
        {"box": list(it.box), "attributes": it.attributes} for it in answer.objects
    ]
    assert cli("ask", picture, HOW_MANY)[1].startswith(f"{answer.answer} (confidence ")


def test_batch_extraction_gives_the_features_that_ask_sees(clevr, pictured, picture):
    split = Source(pictured, InputSpec.of("clevr")).split("val")
    stored = split.regions.features[split.regions.places(split.image_rows[:1])]
    (direct,) = clevr.encoder.extractor.regions([load_image(picture)])
    assert stored == pytest.approx(direct.features_NF, abs=2e-3)


def test_a_turned_jpeg_gives_the_boxes_of_its_upright_twin(clevr, picture, things, tmp_path):
    upright, exif = load_image(picture), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(
        tmp_path / "turned.jpg", exif=exif, quality=95
    )
    assert load_image(tmp_path / "turned.jpg").size == upright.size
    boxes = [
        np.array(sorted(it.box for it in clevr.ask(each, HOW_MANY).objects))
        for each in (upright, tmp_path / "turned.jpg")
    ]
    assert len(boxes[0]) == len(things)
    assert boxes[1] == pytest.approx(boxes[0], abs=0.01)


def test_it_declines_a_picture_without_objects_that_it_knows(clevr, cli, tmp_path):
    page = Image.new("RGB", (300, 200), "white")
    ImageDraw.Draw(page).text((10, 80), "three red cubes", "black", font_size=36)
    noise = np.random.default_rng(0).integers(256, size=(160, 240, 3))
    others = [
        Image.new("RGB", (1, 1), "red"),
        Image.new("L", (480, 320), 110),
        Image.radial_gradient("L"),
    ]
    assert [clevr.ask(each, HOW_MANY).answer for each in (page, noise, *others)] == [None] * 5
    page.save(tmp_path / "page.png")
    code, out, _ = cli("ask", tmp_path / "page.png", HOW_MANY, "--json")
    assert (code, json.loads(out)["answer"], json.loads(out)["confidence"]) == (0, None, 0)
    assert "no object that it knows" in json.loads(out)["reason"]


def test_it_declines_a_word_that_it_never_learned(clevr, picture):
    for question, word in [
        ("Is there a fluffy cube?", "fluffy"),
        ("Is there a zebra left of the cube?", "zebra"),
        ("Is there a 🐶?", "🐶"),
    ]:
        answer = clevr.ask(picture, question)
        assert answer.answer is None
        assert f"never learned the word '{word}'" in answer.reason


def test_a_declined_question_counts_as_wrong(question_file, picture, things, tmp_path):
    asked = {"image_filename": picture.name, "answer": len(things)}
    source = question_file(
        [asked | {"question": q} for q in (HOW_MANY, "How many zebras are there?")]
    )
    result = smtvqa.evaluate("clevr", source, images=picture.parents[1])
    assert (result.correct, result.total, result.declined) == (1, 2, 1)
    smtvqa.predict("clevr", source, images=picture.parent, out=tmp_path / "out", format="clevr")
    assert (tmp_path / "out").read_text().split() == [str(len(things)), "unknown"]


def test_missing_and_damaged_pictures_are_named_and_skipped_only_on_request(pictured, tmp_path):
    world = shutil.copytree(pictured, tmp_path / "world")
    cut, gone = (world / "images" / "val" / f"CLEVR_val_00000{n}.png" for n in (1, 2))
    cut.write_bytes(cut.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"CLEVR_val_000001\.png: the picture is damaged"):
        smtvqa.evaluate("clevr", world)
    gone.unlink()
    is_lost = [example.image in (cut.name, gone.name) for example, _ in read(world, "val")]
    both = r"(?s)questions\[\d+\]: .* no picture for CLEVR_val_000002\.png.*000001\.png: the pic"
    with pytest.raises(InputError, match=both):
        smtvqa.evaluate("clevr", world)
    smtvqa.prepare(world, features="clevr", skip_unusable=True, out=tmp_path / "prepared")
    for result in (
        smtvqa.evaluate("clevr", world, skip_unusable=True),
        smtvqa.evaluate("clevr", tmp_path / "prepared"),
    ):
        assert (result.total, result.skipped) == (is_lost.count(False), is_lost.count(True))


def test_pictures_of_another_world_are_refused(world, pictured):
    with pytest.raises(InputError, match="is not about the pictures in"):
        smtvqa.evaluate("clevr", world, images=pictured / "images")


def test_even_one_picture_of_another_split_is_refused(pictured, tmp_path):
    images = shutil.copytree(pictured / "images", tmp_path / "images")
    shutil.copy(images / "train/CLEVR_train_000003.png", images / "val/CLEVR_val_000003.png")
    with pytest.raises(InputError, match=r"CLEVR_val_000003\.png was rendered for"):
        smtvqa.evaluate("clevr", pictured, images=images)


def test_a_run_from_scenes_refuses_our_detectors_features(run, pictured, picture):
    with pytest.raises(InputError, match=r"from 'scene', but .* from 'clevr#"):
        smtvqa.evaluate(run, pictured, features="clevr")
    with pytest.raises(InputError, match="cannot read pictures"):
        smtvqa.load(run).ask(picture, HOW_MANY)


def test_a_run_of_ones_own_may_be_called_clevr(run, world, tmp_path, monkeypatch):
    shutil.copytree(run, tmp_path / "clevr")
    monkeypatch.chdir(tmp_path)
    assert smtvqa.predict("clevr", world) == smtvqa.predict(run, world)
    assert smtvqa.load().run.folder == SHIPPED_RUN


def test_it_answers_closure_from_official_pictures(real_data):
    images = real_data / "CLEVR_v1.0" / "images"
    result = smtvqa.evaluate(
        "clevr", real_data / "closure-official", images=images, skip_unusable=True
    )
    assert (result.total, result.input) == (158, "pixels")
    assert result.accuracy >= 98


def test_it_declines_photographs(clevr, real_data):
    photos = [it for name in ("gqa", "vqa2") for it in (real_data / name).glob("*/*.jpg")]
    assert [clevr.ask(photo, HOW_MANY).answer for photo in photos] == [None] * 12


def test_it_declines_photographs_in_which_the_detector_sees_an_object(clevr, real_data):
    for name in ("bccd/JPEGImages/BloodImage_00154.jpg", "daquar/images/image411.jpg"):
        (found,) = clevr.encoder.extractor.detector.regions([load_image(real_data / name)])
        assert len(found.boxes_N4) and clevr.ask(real_data / name, HOW_MANY).answer is None


def test_every_command_declines_an_object_amid_clutter(clevr, picture, question_file, tmp_path):
    cluttered = load_image(picture)
    spots = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    half = (cluttered.width // 2, cluttered.height)
    cluttered.paste(Image.fromarray(spots).resize(half))
    cluttered.save(path := tmp_path / "cluttered.png")
    count = len(clevr.encoder.extractor.detector.regions([cluttered])[0].boxes_N4)
    source = question_file([{"image_filename": path.name, "question": HOW_MANY, "answer": count}])
    smtvqa.prepare(source, images=tmp_path, features="clevr", out=tmp_path / "prepared")
    assert count and clevr.ask(path, HOW_MANY).answer is None
    assert clevr.explain(path, HOW_MANY).answer is None
    assert smtvqa.predict("clevr", source, images=tmp_path)[0]["answer"] is None
    assert smtvqa.evaluate("clevr", tmp_path / "prepared").declined == 1


def test_it_answers_about_a_gray_small_compressed_or_framed_copy(clevr, picture, tmp_path):
    whole = load_image(picture)
    whole.save(tmp_path / "poor.jpg", quality=50)
    framed = ImageOps.expand(whole, whole.width // 40, "white")
    for copy in (whole.convert("L"), whole.resize((120, 80)), tmp_path / "poor.jpg", framed):
        assert clevr.ask(copy, HOW_MANY).answer is not None
