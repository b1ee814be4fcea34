import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from smtvqa import InputError
from smtvqa.vision import images
from smtvqa.vision.images import load_image
from tests.support.own_data import HEIC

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


def write_deep_png(path, values_HWC):
    """Pillow writes 16 bits only in gray."""
    height, width, channels = values_HWC.shape
    chunks = {
        b"IHDR": struct.pack(">2I5B", width, height, 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values_HWC)),
        b"IEND": b"",
    }
    framed = (
        len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)
        for name, data in chunks.items()
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def write_deep_tiff(path, values_HW3, planes=1):
    height, width, _ = values_HW3.shape
    tags = {256: width, 257: height, 258: 16, 262: 2, 273: 8, 277: 3, 278: height, 284: planes}
    entries = b"".join(struct.pack("<2H2I", tag, 3, 1, value) for tag, value in tags.items())
    data = values_HW3.astype("<u2").tobytes()
    start = b"II*\0" + struct.pack("<I", 8 + len(data))
    path.write_bytes(start + data + struct.pack("<H", len(tags)) + entries + bytes(4))
    return path


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_fewer_bits_inside_16_are_as_bright_as_they_were_taken(tmp_path, bits):
    colour = np.random.default_rng(0).integers(200, size=(6, 8, 3))
    deep = (colour / 255 * (2**bits - 1)).round().astype(np.uint16)
    opaque, gray = np.full((6, 8), 65535, np.uint16), deep[..., 0]
    Image.fromarray(gray).save(tmp_path / "gray.tiff")
    with Image.open(write_deep_png(tmp_path / "rgb.png", deep)) as opened:
        for each in (
            deep,
            deep.astype(">u2"),
            opened,
            tmp_path / "rgb.png",
            write_deep_png(tmp_path / "rgba.png", np.dstack([deep, opaque])),
            write_deep_tiff(tmp_path / "rgb.tiff", deep),
        ):
            assert np.array_equal(load_image(each), colour)
    for each in (
        gray,
        tmp_path / "gray.tiff",
        write_deep_png(tmp_path / "gray.png", gray[..., None]),
        write_deep_png(tmp_path / "la.png", np.dstack([gray, opaque])),
    ):
        assert np.array_equal(load_image(each), colour[..., [0, 0, 0]])


@pytest.mark.parametrize("top", [2, 15, 60])
def test_a_dark_8_bit_picture_stays_dark_even_in_16_bits(tmp_path, top):
    dark = np.random.default_rng(0).integers(top + 1, size=(6, 8, 3), dtype=np.uint8)
    Image.fromarray(dark).save(tmp_path / "dark.png")
    widened = [dark.astype(np.uint16) * step for step in (256, 257)]
    for each in (tmp_path / "dark.png", *widened, write_deep_png(tmp_path / "16.png", widened[1])):
        assert np.array_equal(load_image(each), dark)


def test_a_tiff_of_16_bit_planes_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.tiff: .* plane .* Save it as PNG"):
        load_image(write_deep_tiff(tmp_path / "a.tiff", np.ones((6, 8, 3)), planes=2))


@pytest.mark.parametrize("name", ["IMG.HEIC", "IMG.jpg"])
def test_heic_is_read_under_any_name_and_turned_once(tmp_path, name):
    """The file is 64x32, red on the left and blue on the right, with orientation 6."""
    content = HEIC.read_bytes()
    (tmp_path / name).write_bytes(content)
    pixels = np.array(load_image(tmp_path / name))
    assert pixels.shape == (64, 32, 3)
    assert pixels[[5, 60], 5] == pytest.approx(np.array([(200, 30, 30), (30, 30, 200)]), abs=3)
    (tmp_path / name).write_bytes(content[:-20])
    with pytest.raises(InputError, match=f"{name}: .*damaged"):
        load_image(tmp_path / name)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tag", [ExifTags.Base.XResolution, ExifTags.Base.ExifOffset])
@given(kind=st.integers(0, 13), count=st.integers(0, 3), value=st.sampled_from([0, 1, 50, 2**31]))
def test_an_odd_exif_tag_does_not_keep_a_jpeg_from_turning(
    tmp_path_factory, tag, kind, count, value
):
    entries = [(274, 3, 1, 6), (296, 3, 1, 2), (tag, kind, count, value)]
    exif = b"Exif\0\0II*\0\x08\0\0\0\x03\0" + b"".join(struct.pack("<2H2I", *it) for it in entries)
    GRAY.save(path := tmp_path_factory.getbasetemp() / "odd.jpg", exif=exif + bytes(40))
    assert load_image(path).size == (6, 8)


def test_a_picture_whose_exif_is_unreadable_is_taken_as_stored(tmp_path):
    GRAY.save(tmp_path / "odd.jpg", exif=b"Exif\0\0no tags at all")
    assert load_image(tmp_path / "odd.jpg").size == GRAY.size


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif"])
def test_a_large_picture_is_reduced_whole_and_an_ordinary_one_is_not(tmp_path, suffix):
    picture = Image.linear_gradient("L").resize((480, 320))
    picture.save(path := tmp_path / f"large.{suffix}")
    small = load_image(path, enough_pixels=120 * 80)
    assert np.array(small)[..., 0] == pytest.approx(np.array(picture.reduce(4)), abs=3)
    assert load_image(path, enough_pixels=240 * 160 + 1).size == (480, 320)


def test_what_lies_under_a_clear_pixel_does_not_show():
    assert load_image(Image.new("RGBA", (2, 2), (200, 0, 0, 0))).getpixel((0, 0)) == (255,) * 3


@pytest.mark.parametrize("name", ["turned.png", "turned.tiff"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_picture_is_set_upright_once(tmp_path, orientation, name):
    upright = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 8), dtype="u1"))
    turns = Image.Transpose
    stored_by = [turns.FLIP_LEFT_RIGHT, turns.ROTATE_180, turns.FLIP_TOP_BOTTOM, turns.TRANSPOSE]
    stored_by += [turns.ROTATE_90, turns.TRANSVERSE, turns.ROTATE_270]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    upright.transpose(stored_by[orientation - 2]).save(tmp_path / name, exif=exif)
    assert np.array_equal(load_image(load_image(tmp_path / name)), upright.convert("RGB"))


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


@pytest.mark.parametrize("stray", [4096, 65535])
def test_a_hot_pixel_leaves_12_bits_as_bright_as_they_are(tmp_path, stray):
    values = np.full((200, 200), 2049, np.uint16)
    values[5, 5] = stray
    Image.fromarray(values).save(tmp_path / "hot.png")
    assert load_image(tmp_path / "hot.png").getpixel((0, 0)) == (128, 128, 128)


def test_signed_values_start_from_their_lowest(tmp_path):
    Image.fromarray(np.array([[-2048, 1, 2047]], np.int32)).save(tmp_path / "signed.tif")
    assert np.asarray(load_image(tmp_path / "signed.tif"))[0, :, 0].tolist() == [0, 128, 255]
