import numpy as np
import pytest
from PIL import ExifTags, Image

from smtvqa import InputError
from smtvqa.vision import images
from smtvqa.vision.images import load_image

GRAY = Image.new("L", (8, 6), 100)


@pytest.mark.parametrize(
    ("image", "suffix"),
    [
        (GRAY, "png"),
        (GRAY.convert("LA"), "png"),
        (GRAY.convert("I"), "tiff"),
        (GRAY.convert("F"), "tiff"),
        (GRAY.convert("P"), "gif"),
        (GRAY.convert("RGBA"), "png"),
        (GRAY.convert("CMYK"), "jpg"),
        (GRAY.convert("RGB"), "webp"),
        (GRAY.resize((1, 1)), "bmp"),
        (Image.fromarray(np.full((6, 8), 100 * 257, np.uint16)), "png"),
        (Image.fromarray(np.full((6, 8), 100 * 257, np.uint16)), "tiff"),
        (Image.fromarray(np.full((6, 8), 100 / 255, np.float32)), "tiff"),
    ],
    ids=lambda value: getattr(value, "mode", value),
)
def test_every_mode_gives_the_same_gray(tmp_path, image, suffix):
    image.save(path := tmp_path / f"picture.{suffix}")
    for loaded in (load_image(path), load_image(image)):
        assert (loaded.mode, loaded.size) == ("RGB", image.size)
        assert np.array(loaded) == pytest.approx(100, abs=1)


@pytest.mark.parametrize(
    "array",
    [
        np.full((6, 8), 51, np.uint8),
        np.full((6, 8, 1), 51),
        np.full((6, 8, 3), 0.2),
        np.full((6, 8, 3), 51 * 257, np.uint16),
        np.full((6, 8, 4), (51, 51, 51, 255), np.uint8),
    ],
)
def test_every_kind_of_array_gives_the_same_gray(array):
    assert np.array_equal(load_image(array), np.full((6, 8, 3), 51))


def test_what_lies_under_a_clear_pixel_does_not_show():
    assert load_image(Image.new("RGBA", (2, 2), (200, 0, 0, 0))).getpixel((0, 0)) == (255,) * 3


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_picture_is_set_upright(tmp_path, orientation):
    upright = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype="u1"))
    turns = Image.Transpose
    stored_by = [turns.FLIP_LEFT_RIGHT, turns.ROTATE_180, turns.FLIP_TOP_BOTTOM, turns.TRANSPOSE]
    stored_by += [turns.ROTATE_90, turns.TRANSVERSE, turns.ROTATE_270]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    upright.transpose(stored_by[orientation - 2]).save(tmp_path / "turned.png", exif=exif)
    assert np.array_equal(load_image(tmp_path / "turned.png"), upright)


def test_a_bad_file_is_named_with_its_cause(tmp_path):
    Image.effect_noise((200, 200), 60).save(cut := tmp_path / "cut.jpg")
    cut.write_bytes(cut.read_bytes()[:3000])
    (tmp_path / "text.png").write_text("no picture")
    causes = {"cut.jpg": "damaged.*truncated", "text.png": "not a picture", "no.png": "No such"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            load_image(tmp_path / name)


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (np.zeros((3, 20, 30)), r"shape is \(3, 20, 30\)"),
        (np.zeros((0, 0, 3)), "shape is"),
        (np.full((4, 4, 3), 200.0), "from 0 to 1"),
        (np.full((4, 4), np.nan), "from 0 to 1"),
        (np.full((4, 4), -1), "from 0 to 255"),
        (7, "not int"),
    ],
)
def test_a_bad_array_is_refused(picture, message):
    with pytest.raises(InputError, match=message):
        load_image(picture)


def test_a_closed_pil_image_is_named(tmp_path):
    GRAY.save(tmp_path / "closed.png")
    with Image.open(tmp_path / "closed.png") as image:
        pass
    with pytest.raises(InputError, match=r"closed\.png: .* closed before"):
        load_image(image)


def test_a_picture_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MOST_PIXELS", 47)
    GRAY.save(tmp_path / "big.png")
    with pytest.raises(InputError, match=r"big\.png: 8x6 is not 1 to 47 pixels"):
        load_image(tmp_path / "big.png")
