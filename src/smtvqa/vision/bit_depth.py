"""Brings pixels to 8 bits.

Cameras put 10, 12 or 14 bits into 16 and do not say so, so the values have to tell the depth.
"""

import re
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from smtvqa.errors import InputError

_WHITES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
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
        white = 1 if image.mode == "F" and array.max() <= 1 else _white_of(array)
        return Image.fromarray(_scaled(array, white))
    if not isinstance(image, ImageFile.ImageFile) or not image.tile:  # it is decoded already
        return image
    if _RAW_16_BITS.search(str(image.tile)):
        return _deep_colour(image)
    _require_no_deep_planes(image)
    return image


def _white_of(array: NDArray[Any]) -> int:
    """That of the least usual depth that holds the values."""
    top = array.max()
    white = next((each for each in _WHITES if top <= each), 65535)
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
    if np.max(high.getextrema()[:3]) > _WHITES[-2] >> 8:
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
