import json
from random import Random

import numpy as np
import pytest
from PIL import Image

import smtvqa
from smtvqa.datasets.scenes import read_scenes
from smtvqa.world.renderer import PICTURE_SIZE, render, view_of
from smtvqa.world.scenes import Camera, random_scene
from tests.support.worlds import CAMERA, execute, read, scene_of


def pixels_of(scene, seed=0):
    return np.array(render(view_of(scene), Random(seed)), float)


def test_the_camera_is_recovered_from_a_scene():
    scene = scene_of(*[("small red metal cube", x, y) for x, y in [(-2, 1), (2, 2), (0, -3)]])
    assert Camera.that_saw(scene.objects).eye == pytest.approx(CAMERA.eye, abs=1e-3)


def test_a_spheres_box_is_what_geometry_gives():
    scene = scene_of(("large red rubber sphere", 0, 0))
    x, y, depth = scene.objects[0].pixel
    radius = 525 * 0.7 / np.sqrt(depth**2 - 0.7**2)
    view = view_of(scene)
    expected = [x - radius, y - radius, x + radius, y + radius]
    assert view.boxes_N4[0] * (480, 320, 480, 320) == pytest.approx(expected, abs=1.2)
    assert view.visible_pixels[0] == pytest.approx(np.pi * radius**2, rel=0.02)


def test_a_nearer_object_hides_a_farther_one():
    near, far = ("large red rubber cube", 0.8, -0.8), ("small blue rubber sphere", -0.3, 0.25)
    assert view_of(scene_of(far)).shows_all
    assert view_of(scene_of(near, far)).visible_pixels[1] == 0
    assert view_of(scene_of(far, near)).visible_pixels[0] == 0


@pytest.mark.parametrize("shape", ["cube", "sphere", "cylinder"])
def test_metal_varies_more_than_rubber_and_both_have_their_colour(shape):
    spreads = {}
    for material in ("rubber", "metal"):
        scene = scene_of((f"large green {material} {shape}", 0, 0))
        own = pixels_of(scene)[view_of(scene).mask_HW[::2, ::2] == 1]
        red, green, blue = np.median(own, axis=0)
        assert green > 1.5 * max(red, blue)
        spreads[material] = own[:, 1].std()
    assert spreads["metal"] > 1.3 * spreads["rubber"]


def test_objects_cast_shadows_and_the_lamps_move():
    things = [("large gray rubber cube", 0, 0), ("small gray rubber cube", 3, 3)]
    with_cube, without = scene_of(*things), scene_of(things[1])
    floor = view_of(with_cube).mask_HW[::2, ::2] == 0
    assert ((pixels_of(without) - pixels_of(with_cube))[floor][:, 1] > 8).sum() > 200
    assert np.abs(pixels_of(without, 0) - pixels_of(without, 1)).mean() > 1


@pytest.mark.parametrize("seed", range(5))
def test_each_box_is_tight_around_its_mask(seed):
    view = view_of(random_scene("", Random(seed)))
    for number, box in enumerate(view.boxes_N4 * (480, 320, 480, 320), 1):
        outline = Image.fromarray(view.mask_HW == number).getbbox() or (0, 0, 0, 0)
        assert box == pytest.approx(outline)


def test_generate_writes_pictures_masks_and_boxes(pictured):
    scenes = json.loads((pictured / "scenes" / "CLEVR_val_scenes.json").read_text())["scenes"]
    for scene in scenes:
        with Image.open(pictured / "images" / "val" / scene["image_filename"]) as picture:
            assert (picture.size, picture.mode) == (PICTURE_SIZE, "RGB")
        with Image.open(pictured / "masks" / "val" / scene["image_filename"]) as file:
            mask = np.array(file)
        assert np.unique(mask).tolist() == list(range(len(scene["objects"]) + 1))
        for number, thing in enumerate(scene["objects"], 1):
            rows, columns = np.nonzero(mask == number)
            left, top, right, bottom = thing["box"]
            assert left - 1 <= columns.min() <= columns.max() <= right
            assert top - 1 <= rows.min() <= rows.max() <= bottom
    assert all(execute(it.program, scene) == it.answer for it, scene in read(pictured, "val"))


def test_a_scene_can_have_more_questions_and_none_twice(tmp_path):
    assert smtvqa.generate(tmp_path / "world", scenes=4, questions=25)["train"] == 100
    assert len({(it.image, it.program) for it, _ in read(tmp_path / "world", "train")}) == 100


def test_a_rendered_scene_looks_like_its_official_picture(real_data):
    clevr = real_data / "CLEVR_v1.0"
    scenes = read_scenes(clevr / "scenes" / "CLEVR_train_scenes.json").scenes
    errors = []
    for path in sorted(clevr.glob("images/train/*.png"))[-6:]:
        scene = scenes[path.name]
        view = view_of(scene)
        centres = view.camera.project([it.coords for it in scene.objects])[:, :2]
        assert centres == pytest.approx(np.array([it.pixel[:2] for it in scene.objects]), abs=1)
        with Image.open(path) as picture:
            official = np.array(picture.convert("RGB").resize(PICTURE_SIZE))
        on_objects = view.mask_HW[::2, ::2] > 0
        errors.append(np.abs(pixels_of(scene) - official)[on_objects].mean())
    assert np.mean(errors) < 15  # of 255. The lamps' places are unknown
