import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageDraw

import smtvqa
from smtvqa import InputError
from smtvqa.core.hub import load_network
from smtvqa.core.schema import LabelledImage
from smtvqa.datasets.boxes import read_boxes, read_coco
from smtvqa.studies import shipping
from smtvqa.training import detector
from smtvqa.vision.detector import fitting, samples, scoring
from smtvqa.vision.detector.backbone import Backbone, pooled
from smtvqa.vision.detector.model import Detections, Detector
from smtvqa.vision.detector.networks import CELL
from smtvqa.vision.detector.samples import UNLABELLED, Pictures, recolored
from smtvqa.vision.images import load_image
from tests.support.pretrained_models import saved_model

COLOURS = {"orange": (240, 140, 20), "teal": (20, 150, 150)}


def labelled_folder(folder, pictures):
    """Two spots on each picture, one in each half."""
    rng, images, annotations = np.random.default_rng(0), [], []
    for number in range(pictures):
        picture = Image.new("RGB", (128, 128), "white")
        for half in (0, 64):
            x, y, side = half + rng.integers(4, 28), rng.integers(4, 90), rng.integers(24, 34)
            colour = str(rng.choice(list(COLOURS)))
            ImageDraw.Draw(picture).ellipse((x, y, x + side, y + side), COLOURS[colour])
            place = {"image_id": number, "bbox": [int(it) for it in (x, y, side, side)]}
            annotations.append(place | {"category_id": 1, "attributes": {"colour": colour}})
        picture.save(folder / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": 128, "height": 128})
    return {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "spot"}]}


def written(folder, content):
    (folder / "boxes.json").write_text(json.dumps(content))
    return folder / "boxes.json"


def read_labels(path, images=None):
    return read_boxes(path, images).splits["train"]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(fitting, "WINDOWS", 12)
    monkeypatch.setattr(fitting, "CROPS", 16)


@pytest.mark.usefixtures("small_batches")
def test_it_learns_a_users_own_boxes_and_travels_with_the_run(quick_train, question_file, tmp_path):
    content = labelled_folder(tmp_path, 50)
    out = tmp_path / "spots.safetensors"
    (score,) = smtvqa.train_detector(written(tmp_path, content), out, size=64, steps=240).values()
    assert (score.pictures, score.objects, score.wholly_right, score.spurious) == (5, 10, 10, 0)

    asked = [{"image_filename": f"{n}.png", "question": "How many?", "answer": 2} for n in range(9)]
    run = quick_train(tmp_path / "run", question_file(asked), features=out, images=tmp_path).folder
    out.unlink()
    seen = sorted(
        smtvqa.load(run).ask(tmp_path / "0.png", "How many?").objects, key=lambda it: it.box
    )
    for thing, truth in zip(seen, content["annotations"][:2], strict=True):
        x, y, side, _ = truth["bbox"]
        assert thing.attributes == {"category": "spot", **truth["attributes"]}
        assert np.multiply(thing.box, 128) == pytest.approx([x, y, x + side, y + side], abs=5)


@pytest.mark.usefixtures("small_batches")
def test_one_seed_gives_one_file_and_none_is_overwritten(tmp_path):
    boxes = written(tmp_path, labelled_folder(tmp_path, 2))
    files = [tmp_path / f"{name}.safetensors" for name in "abc"]
    for path, seed in zip(files, (0, 0, 1), strict=True):
        smtvqa.train_detector(boxes, path, size=64, steps=2, seed=seed)
    assert files[0].read_bytes() == files[1].read_bytes() != files[2].read_bytes()
    with pytest.raises(InputError, match="already exists"):
        smtvqa.train_detector(boxes, files[0])


@pytest.mark.parametrize("box", [[20, 10, 40, 40], [60, 50, -40, -40]])
def test_cocos_boxes_follow_the_one_convention(tmp_path, box):
    content = labelled_folder(tmp_path, 1)
    content["images"][0] |= {"width": 200, "height": 100}
    content["annotations"] = [content["annotations"][0] | {"bbox": box}]
    assert read_coco(written(tmp_path, content))[0].boxes_N4.tolist() == [[0.1, 0.1, 0.3, 0.5]]


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("annotations", {"bbox": [1, 2, 3]}, r"annotations\[1\]: 'bbox' must be four numbers"),
        ("annotations", {"bbox": [0.1, 0.1, 0.3, 0.3]}, r"annotations\[1\]: .* covers no pixel"),
        ("annotations", {"image_id": 9}, r"annotations\[1\]: there is no image with the id 9"),
        ("annotations", {"bbox": [90, 90, 120, 120]}, "leaves its picture"),
        ("annotations", {"attributes": {"category": "a"}}, "is taken by the category"),
        ("images", {"id": 0}, "two images have the same id"),
        ("images", {"file_name": "gone.png"}, r"has no gone\.png"),
        ("images", {"file_name": "boxes.json"}, r"boxes\.json: not a picture"),
    ],
)
def test_bad_labels_are_named_before_training(tmp_path, key, change, message):
    content = labelled_folder(tmp_path, 2)
    content[key][1] |= change
    with pytest.raises(InputError, match=message):
        smtvqa.train_detector(written(tmp_path, content), tmp_path / "out.safetensors")


@pytest.mark.parametrize("box", [[20, 20, 0, 30], [0, 0, 0, 0], [20, 20, 0.3, 0.2], [], None])
def test_an_empty_box_is_left_out_and_counted(tmp_path, capsys, box):
    content = labelled_folder(tmp_path, 2)
    content["annotations"][1]["bbox"] = box
    assert [len(it.boxes_N4) for it in read_coco(written(tmp_path, content))] == [1, 2]
    assert "leaving out 1 of 4 boxes as empty: annotations[1]" in capsys.readouterr().err


def test_cvats_bookkeeping_is_no_class(tmp_path):
    content = labelled_folder(tmp_path, 3)
    for n, it in enumerate(content["annotations"]):
        notes = {"track_id": n, "keyframe": n < 2, "occluded": n == 1, "outside": n == 5}
        notes |= {"group_id": n, "generated": n == 2, "score": 1, "pose": "Unspecified"}
        it["attributes"] |= notes | {"rotation": 0, "ripe": n > 2}
    labelled = read_coco(written(tmp_path, content))
    assert list(samples.attributes_in(labelled)) == ["category", "colour", "ripe"]
    assert [len(it.boxes_N4) for it in labelled] == [2, 2, 1]


@pytest.mark.parametrize(
    "name",
    [
        r"..\..\upload\4\{}.png",
        r"C:\Users\me\media\{}.png",
        "/data/upload/4/5f3a09bc-{}.png",
        "/data/local-files/?d=trays%2F{}.png",
        "images/4/{}.png",
    ],
)
def test_label_studios_paths_are_found_by_name(tmp_path, name):
    (folder := tmp_path / "trays").mkdir()
    content = labelled_folder(folder, 2)
    for image in content["images"]:
        image["file_name"] = name.format(image["id"])
    found = read_labels(written(tmp_path, content), folder)
    assert [it.path for it in found] == [folder / "0.png", folder / "1.png"]


@pytest.mark.parametrize("names", [("../4/0.png", "../5/0.png"), ("train/0.png", "val/1.png")])
def test_a_name_never_finds_the_picture_of_another_path(tmp_path, names):
    (tmp_path / "train").mkdir()
    content = labelled_folder(tmp_path / "train", 2)
    for image, name in zip(content["images"], names, strict=True):
        image["file_name"] = name
    with pytest.raises(InputError, match=f"has no .*{names[1]}"):
        read_labels(written(tmp_path, content))


def test_a_picture_and_its_copy_are_held_back_together(tmp_path):
    labelled = read_labels(written(tmp_path, labelled_folder(tmp_path, 20)))
    copies = [replace(it, path=it.path.with_suffix(".jpg")) for it in labelled]
    for image, copy in zip(labelled, copies, strict=True):
        load_image(image.path).save(copy.path, quality=90)
    kept, held = ({it.path.stem for it in part} for part in detector._parted(labelled + copies))
    assert kept and held and not kept & held


def test_boxes_drawn_on_a_picture_that_lay_on_its_side_are_refused(tmp_path):
    content, exif = labelled_folder(tmp_path, 1), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (200, 128)).save(tmp_path / "0.png", exif=exif)
    content["images"][0]["width"] = 200
    with pytest.raises(
        InputError, match="upright it is 128x200, but its boxes were drawn on 200x128"
    ):
        smtvqa.train_detector(written(tmp_path, content), tmp_path / "out.safetensors")


def test_another_file_is_no_detector(run, pictured):
    with pytest.raises(
        InputError, match=r"model\.safetensors: not a file that train-detector wrote"
    ):
        smtvqa.prepare(pictured, features=run / "model.safetensors")


@pytest.mark.usefixtures("small_batches")
def test_rebuild_makes_a_model_and_never_trains_on_the_test_pictures(
    real_data, tmp_path, monkeypatch
):
    for name in ("RENDERED_SCENES", "ASKED_SCENES", "DETECTOR_STEPS", "ANSWER_STEPS"):
        monkeypatch.setattr(shipping, name, 4)
    clevr, used = real_data / "CLEVR_v1.0", []
    few = tmp_path / "few"
    (few / "images" / "train").mkdir(parents=True)
    (few / "scenes").symlink_to(clevr / "scenes")
    for name in (f"CLEVR_train_{number:06d}.png" for number in (58, 60, 67)):
        (few / "images" / "train" / name).symlink_to(clevr / "images" / "train" / name)
    trace = samples.labels_of_scene
    monkeypatch.setattr(
        samples, "labels_of_scene", lambda scene, path: used.append(path) or trace(scene, path)
    )
    model = shipping.rebuild(few, real_data / "templates" / "clevr", tmp_path / "out")
    assert [path.stem[-2:] for path in used if few in path.parents] == ["60", "67"]
    assert smtvqa.load(model).ask(used[0], "Count the striped cubes.").answer is None


def test_recolouring_changes_hues_alone_and_hides_the_colours_label(tmp_path):
    labelled = read_labels(written(tmp_path, labelled_folder(tmp_path, 1)))
    pictures, rng = (
        Pictures([labelled], (128, 128), samples.attributes_in(labelled)),
        np.random.default_rng(0),
    )
    for colour, hidden in [(None, {False}), (1, {False, True})]:
        drawn = [fitting._crops(pictures, 0, pictures.boxes[0], rng, colour) for _ in range(60)]
        labels_NG = np.concatenate([it[5][it[3]] for it in drawn])
        assert set(labels_NG[:, 1] == UNLABELLED) == hidden and not labels_NG[:, 0].any()
    before = pictures.pixels[0]
    after = np.array(recolored(Image.fromarray(before), rng))
    assert np.array_equal((before == 255).all(axis=2), (before == after).all(axis=2))
    out = tmp_path / "free.safetensors"
    smtvqa.train_detector(tmp_path / "boxes.json", out, size=64, steps=2, recolor="colour")
    assert Detector.load(out).describer.colour.name.out_features == len(
        pictures.labels[0][:, 1].unique()
    )
    with pytest.raises(InputError, match=r"unknown attribute 'color'\. Did you mean 'colour'"):
        smtvqa.train_detector(tmp_path / "boxes.json", tmp_path / "a.safetensors", recolor="color")


def test_a_detectors_lessons_keep_each_object_on_its_side(tmp_path):
    """Pictures are cut and scaled for the finder, and its target has to move with them."""
    labelled = read_labels(written(tmp_path, labelled_folder(tmp_path, 4)))
    pictures, rng = (
        Pictures([labelled], (128, 128), samples.attributes_in(labelled)),
        np.random.default_rng(0),
    )
    for _ in range(20):
        image_3HW, _, target_5HW = fitting._window(pictures, (96, 96), rng)
        is_coloured_HW = image_3HW.std(dim=0) > image_3HW.std(dim=0).max() / 3
        rows, columns = (CELL * (target_5HW[0] == 1).nonzero() + CELL // 2).T
        assert is_coloured_HW[rows, columns].all()


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    return saved_model(tmp_path_factory.mktemp("dinov2"), "dinov2")


def test_the_backbone_computes_what_the_published_network_does(dinov2):
    pixels_HW3 = torch.randint(256, (42, 70, 3), generator=torch.Generator().manual_seed(0))
    normal_HW3 = (pixels_HW3 / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    theirs_TC = load_network(dinov2)(normal_HW3.movedim(-1, 0)[None]).last_hidden_state[0, 1:]
    ours_HWC = Backbone.pretrained(str(dinov2))(pixels_HW3)
    torch.testing.assert_close(ours_HWC, theirs_TC.view(3, 5, -1), atol=0.005, rtol=0)


def test_features_are_pooled_by_the_area_that_a_cell_covers():
    map_HW1 = torch.tensor([[1.0, 3, 5], [10, 30, 50]])[..., None]
    boxes_N4 = torch.tensor([[4.0, 0, 20, 16], [-16, 8, 16, 16]])
    assert pooled(map_HW1, boxes_N4, 2, 2)[..., 0].tolist() == [[[2, 4], [20, 40]], [[0, 20]] * 2]


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("stage", ["finder_loss", "describer_loss"])
def test_a_stopped_training_resumes_to_the_same_file(tmp_path, monkeypatch, dinov2, stage):
    boxes = written(tmp_path, labelled_folder(tmp_path, 3))
    straight, stopped = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    options = {"backbone": f"hf:{dinov2}", "size": 64, "steps": 6}
    smtvqa.train_detector(boxes, straight, **options)
    loss, calls = getattr(fitting, stage), []

    def stopping_once(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(fitting, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(fitting, stage, stopping_once)
    with pytest.raises(KeyboardInterrupt):
        smtvqa.train_detector(boxes, stopped, **options)
    with pytest.raises(InputError, match="other boxes or settings"):
        smtvqa.train_detector(boxes, stopped, **options, seed=1)
    smtvqa.train_detector(boxes, stopped, **options)
    assert len(calls) == 4 and stopped.read_bytes() == straight.read_bytes()
    assert not list(tmp_path.glob("*.unfinished"))


@pytest.mark.usefixtures("small_batches")
def test_a_detectors_file_holds_its_backbone(tmp_path, monkeypatch, dinov2, capsys):
    boxes = written(tmp_path, labelled_folder(tmp_path, 2))
    own = shutil.copytree(dinov2, tmp_path / "own")
    monkeypatch.setattr(detector, "DEFAULT_BACKBONE", f"hf:{own}")
    smtvqa.train_detector(boxes, tmp_path / "a.safetensors", size=64, steps=2)
    (own / "model.safetensors").unlink()
    stored, pixels_HW3 = Detector.load(tmp_path / "a.safetensors"), torch.zeros(28, 28, 3)
    assert stored.backbone(pixels_HW3).equal(Backbone.pretrained(str(dinov2))(pixels_HW3))
    assert stored.regions([load_image(tmp_path / "0.png")])[0].features_NF.shape[1] == 1 + 2 + 2

    smtvqa.train_detector(boxes, tmp_path / "b.safetensors", size=64, steps=2)
    assert "training from scratch" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        smtvqa.train_detector(boxes, tmp_path / "c.safetensors", backbone=f"hf:{own}")


def test_neither_val_nor_test_nor_their_copies_are_trained_on(tmp_path):
    pictures = read_labels(written(tmp_path, labelled_folder(tmp_path, 6)))
    copy = replace(pictures[5], path=tmp_path / "copy.jpg")
    load_image(pictures[5].path).save(copy.path, quality=90)
    splits = {"train": [*pictures[:4], copy], "val": pictures[4:5], "test": pictures[5:]}
    parts = detector._parts({"mine": splits})
    assert [it.path.stem for it in parts.train[0]] == list("0123")
    assert (list(parts.val), list(parts.test)) == (["mine (val)"], ["mine (test)"])
    assert "1 picture of train with a copy in val or test: copy.jpg" in parts.notes[0]


def in_a_row(names, found):
    """A picture with an object in each first tenth, and candidates of (tenth, class, score)."""
    boxes_N4 = torch.tensor([[n / 10, 0, (n + 1) / 10, 1] for n in range(10)])
    described = [{"category": it} for it in names]
    image = LabelledImage(None, boxes_N4[: len(names)].numpy(), described, None)
    places, classes, scores = zip(*found, strict=True)
    values_NV = torch.eye(2)[["ab".index(it) for it in classes]]
    seen_N4 = boxes_N4[list(places)]
    return [image], [Detections(seen_N4, seen_N4[:, :2], values_NV, torch.tensor(scores))]


def test_scores_are_those_worked_by_hand():
    # Of a: a hit, the same object again, a hit, and a hit below the threshold. Then a wrong class.
    found = [(0, "a", 4.0), (0, "a", 3), (1, "a", 2), (3, "b", 1), (2, "a", -1)]
    model = Detector((64, 64), {"category": ["a", "b"]})
    score = scoring.score_detector(model, *in_a_row("aaaac", found))
    assert score.classes == {
        "a": scoring.ClassScore(4, 3, 2, (1 + 3 / 4 + 3 / 4) / 4, 0),
        "b": scoring.ClassScore(0, 1, 0, None, 0),
        "c": scoring.ClassScore(1, 0, 0, 0, 0),
    }
    assert (score.precision, score.recall, score.mean_average_precision) == (2 / 4, 2 / 5, 5 / 16)


def test_each_class_gets_its_own_threshold_and_the_file_keeps_it(tmp_path):
    found = [(0, "a", 6.0), (8, "a", 2), (1, "b", -1), (9, "b", -5)]
    images, candidates = (30 * it for it in in_a_row("ab", found))
    model = Detector((64, 64), {"category": ["a", "b"]})
    model.thresholds = scoring.choose_thresholds(model, images, candidates)
    model.save(tmp_path / "a.safetensors")
    assert Detector.load(tmp_path / "a.safetensors").accepted(candidates[0]).scores_N.tolist() == [
        6,
        -1,
    ]
