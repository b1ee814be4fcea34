"""Any picture, as upright 8-bit RGB. Every extractor gets its pictures from here."""

import math
import re
import struct
import sys
import warnings
from io import BufferedReader, BytesIO, TextIOBase
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from torch import Tensor

from smtvqa.core.errors import InputError


@runtime_checkable
class BinaryFile(Protocol):
    def read(self) -> bytes: ...


Encoded: TypeAlias = str | PathLike[str] | bytes | bytearray | BinaryFile
Picture: TypeAlias = Encoded | Image.Image | NDArray[Any]

MOST_PIXELS = 120_000_000  # above a phone's 108 megapixels
ENOUGH_PIXELS = 6_250_000  # more than any extractor takes. Up to four times this stays whole
# Pillow reads more, but for some of those it starts other programs.
FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")
_TURNS: dict[object, Image.Transpose] = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def load_image(picture: Picture, enough_pixels: int = ENOUGH_PIXELS) -> Image.Image:
    """From a file or its bytes, a PIL image, or an array of shape (H, W), (H, W, 3) or (H, W, 4).

    Its sides are divided by the largest whole number that leaves it about `enough_pixels`.
    """
    is_path = isinstance(picture, str | PathLike)
    name = str(picture) if is_path else getattr(picture, "filename", "") or "the picture"
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # of large pictures, and odd metadata
            if isinstance(picture, str | PathLike | bytes | bytearray | BinaryFile):
                # Given a name, Pillow maps a gray TIFF into memory, and garbles a turned one.
                with _reader(picture) as file, _open(file) as opened:
                    opened.draft(None, _reduced_size(opened, enough_pixels))  # JPEG decodes small
                    return _upright_rgb(opened, enough_pixels)
            image = picture if isinstance(picture, Image.Image) else _from_array(picture)
            return _upright_rgb(image, enough_pixels)
    except UnidentifiedImageError as error:
        raise InputError(
            f"{name}: not a picture, or a damaged one. These are read: {', '.join(FORMATS)}, HEIC"
        ) from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: over the limit of {MOST_PIXELS:,} pixels") from error
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except (AssertionError, AttributeError) as error:  # Pillow's ways to say so
        raise InputError(f"{name}: the PIL image was closed before it was read") from error
    except (EOFError, OSError, RuntimeError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or f"the picture is damaged ({str(error).strip()})"
        raise InputError(f"{name}: {cause}") from error


def header_of(path: Path) -> Image.Image | None:
    """Its size and notes, without its pixels. None where `load_image` has to say what it is."""
    try:
        with Image.open(path, formats=FORMATS) as header:
            return header
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


def _reader(picture: Encoded) -> BufferedReader:
    if isinstance(picture, str | PathLike):
        return Path(picture).open("rb")
    if isinstance(picture, BinaryFile):
        file: Any = picture
        if getattr(file, "closed", False) or isinstance(file, TextIOBase):
            raise InputError("the file must be open, in the mode 'rb'")
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)  # as Pillow does, so that it can be asked about again
        picture = picture.read()
    return BufferedReader(BytesIO(picture))


class _Jpeg(JpegImageFile):
    def _read_dpi_from_exif(self) -> None:
        """Pillow takes a JPEG for no picture if the tag of its resolution is odd."""


def _open(file: BufferedReader) -> Image.Image:
    if file.peek().startswith(b"\xff\xd8\xff"):
        return _Jpeg(file)
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        # Only now, so that other pictures need neither it nor the time to load it.
        import pi_heif  # type: ignore[import-untyped]

        pi_heif.register_heif_opener()
        return Image.open(file, formats=["HEIF"])


def _reduced_size(image: Image.Image, enough_pixels: int) -> tuple[int, int]:
    if not 0 < image.width * image.height <= MOST_PIXELS:
        raise InputError(f"{image.width}x{image.height} is not 1 to {MOST_PIXELS:,} pixels")
    divisor = max(1, math.isqrt(image.width * image.height // enough_pixels))
    return max(1, image.width // divisor), max(1, image.height // divisor)


def _upright_rgb(stored: Image.Image, enough_pixels: int) -> Image.Image:
    size = _reduced_size(stored, enough_pixels)
    image = image_in_8_bits(stored)
    if image.mode == "La":
        image = image.convert("LA")
    if image.mode != (mode := "RGBA" if image.has_transparency_data else "RGB"):
        image = image.convert(mode)
    image = image.resize(size, Image.Resampling.BOX)
    if mode == "RGBA":  # what lies under a clear pixel is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", size, "white"), image).convert("RGB")
    image.info = {}  # or loading the result would turn it again
    turn = _turn_of(stored)
    return image if turn is None else image.transpose(turn)


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    """Pillow's `exif_transpose` also writes all other tags anew, and fails on odd ones."""
    image.load()  # a TIFF turns itself in this
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation))
    except (SyntaxError, ValueError, struct.error):  # viewers, too, show it as it is stored
        return None


def _from_array(picture: object) -> Image.Image:
    if not hasattr(picture, "__array__"):
        raise InputError(f"expected a path, a PIL image or an array, not {type(picture).__name__}")
    array = np.asarray(picture.detach().cpu() if isinstance(picture, Tensor) else picture)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise InputError(f"the array's shape is {array.shape}, not (H, W), (H, W, 3) or (H, W, 4)")
    return Image.fromarray(array_in_8_bits(array))


def resized(image: Image.Image, size: tuple[int, int]) -> NDArray[np.uint8]:
    """All of the picture at that width and height, as (H, W, 3). Nothing is cropped."""
    return np.array(image.resize(size, Image.Resampling.BICUBIC))


# Brings pixels to 8 bits.
# Cameras put 10, 12 or 14 bits into 16 and do not say so, so the values have to tell the depth.

_WHITES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
_HOT_SHARE = 1e-4
_RAW_16_BITS = re.compile(r"(RGB[AX]?|LA);16[BLN]")  # Pillow's names for such samples


def array_in_8_bits(array: NDArray[Any]) -> NDArray[np.uint8]:
    kind = array.dtype.kind
    most = 1 if kind in "fb" else 65535 if array.itemsize == 2 else 255
    if kind not in "uifb" or not 0 <= array.min() <= array.max() <= most:
        raise InputError(f"an array of {array.dtype} must hold values from 0 to {most}")
    if most != 65535:
        return array if array.dtype == np.uint8 else _scaled(array, most)
    if array.shape[2:] == (4,):  # opacity may fill 16 bits where the colours do not
        return np.dstack([array_in_8_bits(array[..., :3]), array_in_8_bits(array[..., 3])])
    return _scaled(array, _white_of(array))


def image_in_8_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white
        array = np.nan_to_num(np.asarray(image), copy=image.mode == "F")
        if image.mode != "F" and (lowest := int(array.min())) < 0:  # signed, as scanners write
            array = array.astype(np.int32) - lowest
        white = 1 if image.mode == "F" and array.max() <= 1 else _white_of(array)
        return Image.fromarray(_scaled(array, white))
    if not isinstance(image, ImageFile.ImageFile) or not image.tile:  # it is decoded already
        return image
    if _RAW_16_BITS.search(str(image.tile)):
        return _deep_colour(image)
    _require_no_deep_planes(image)
    return image


def _white_of(array: NDArray[Any]) -> int:
    """That of the least usual depth that holds the values, but for a few hot pixels."""
    hot = _HOT_SHARE * array.size
    white = next((it for it in _WHITES if np.count_nonzero(array > it) <= hot), 65535)
    # A dark 8-bit picture that was widened to 16 bits has only such steps, and stays dark.
    is_widened = white > 255 and any(
        not any((row % step).any() for row in array) for step in (256, 257)
    )
    return 65535 if is_widened else white


def _scaled(array: NDArray[Any], white: int) -> NDArray[np.uint8]:
    parts = np.array_split(array, 8)  # all at once, a large picture takes gigabytes as floats
    scale = np.float32(255 / white)
    return np.concatenate([(it * scale).round().clip(0, 255).astype(np.uint8) for it in parts])


def _deep_colour(image: ImageFile.ImageFile) -> Image.Image:
    """Of 16-bit colour Pillow keeps the high bytes, in which 10-bit data has four levels."""
    high = _decoded(image, image.tile)
    beyond_14_bits = np.reshape(high.histogram(), (-1, 256))[:3, 1 + (_WHITES[-2] >> 8) :].sum()
    if beyond_14_bits > _HOT_SHARE * 3 * high.width * high.height:
        return high
    _require_no_deep_planes(image)
    values = np.empty((high.height, high.width, len(high.mode)), np.uint16)
    for band in range(values.shape[2]):  # one at a time, to spare memory
        values[..., band] = np.asarray(high.getchannel(band))
    del high
    values <<= 8
    low = _decoded(image, [it._replace(args=_swapped(it.args)) for it in image.tile])
    for band, name in enumerate("GGGA" if image.tile[0].args == "LA;16B" else low.mode):
        values[..., band] |= np.asarray(low.getchannel(name))
    del low
    return Image.fromarray(array_in_8_bits(values))


def _require_no_deep_planes(image: Image.Image) -> None:
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(ExifTags.Base.BitsPerSample, ())
    if tags.get(ExifTags.Base.PlanarConfiguration) == 2 and 16 in bits:
        raise InputError("a TIFF with a 16-bit plane for each colour is not read. Save it as PNG")


def _decoded(image: ImageFile.ImageFile, tiles: list[Any]) -> Image.Image:
    assert image.fp
    twin = Image.open(image.fp, formats=["PNG", "TIFF"])
    twin.seek(image.tell())
    twin.tile = tiles
    twin.load()
    return twin


def _swapped(arguments: Any) -> Any:
    """A decoder's arguments with the other byte order, so that it keeps the low bytes."""
    if not isinstance(arguments, str):
        return _swapped(arguments[0]), *arguments[1:]
    bands, _, order = arguments.partition(";16")
    if bands == "LA":  # Pillow has it in one order only, but it is four bytes
        return "RGBA"
    return f"{bands};16{'L' if order.replace('N', sys.byteorder[0].upper()) == 'B' else 'B'}"
