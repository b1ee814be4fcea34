"""Any picture, as upright 8-bit RGB. Every extractor gets its pictures from here."""

import warnings
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from smtvqa.errors import InputError

Picture: TypeAlias = str | PathLike[str] | Image.Image | NDArray[Any]

MOST_PIXELS = 120_000_000  # above a phone's 108 megapixels
# Pillow reads more, but for some of those it starts other programs.
FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")


def load_image(picture: Picture) -> Image.Image:
    """From a path, a PIL image, or an array of shape (H, W), (H, W, 3) or (H, W, 4)."""
    is_path = isinstance(picture, str | PathLike)
    name = picture if is_path else getattr(picture, "filename", "") or "the picture"
    try:
        if isinstance(picture, str | PathLike):
            with (
                warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
                Image.open(picture, formats=FORMATS) as opened,
            ):
                return _upright_rgb(opened)
        return _upright_rgb(picture if isinstance(picture, Image.Image) else _from_array(picture))
    except UnidentifiedImageError as error:
        raise InputError(f"{name}: not a picture. These are read: {', '.join(FORMATS)}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: over the limit of {MOST_PIXELS:,} pixels") from error
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except AssertionError as error:  # Pillow's way to say so
        raise InputError(f"{name}: the PIL image was closed before it was read") from error
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or f"the picture is damaged ({error})"
        raise InputError(f"{name}: {cause}") from error


def _upright_rgb(image: Image.Image) -> Image.Image:
    if not 0 < image.width * image.height <= MOST_PIXELS:
        raise InputError(f"{image.width}x{image.height} is not 1 to {MOST_PIXELS:,} pixels")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white
        array = np.nan_to_num(np.asarray(image))
        # Modes I and F state no range, so they get the narrowest usual one that holds them.
        whites = {"F": (1, 255), "I": (255,)}.get(image.mode, ())
        white = next((each for each in whites if array.max() <= each), 65535)
        image = Image.fromarray((array * (255 / white)).round().clip(0, 255).astype(np.uint8))
    elif image.mode == "La":
        image = image.convert("LA")
    if image.has_transparency_data:  # what lies under a clear pixel is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _from_array(picture: object) -> Image.Image:
    if not hasattr(picture, "__array__"):
        raise InputError(f"expected a path, a PIL image or an array, not {type(picture).__name__}")
    array = np.asarray(picture.detach().cpu() if isinstance(picture, Tensor) else picture)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise InputError(f"the array's shape is {array.shape}, not (H, W), (H, W, 3) or (H, W, 4)")
    white = 65535 if array.dtype == np.uint16 else 1 if array.dtype.kind in "fb" else 255
    if array.dtype.kind not in "uifb" or not 0 <= array.min() <= array.max() <= white:
        raise InputError(f"an array of {array.dtype} must hold values from 0 to {white}")
    if array.dtype != np.uint8:
        array = (array * np.float32(255 / white)).round().astype(np.uint8)
    return Image.fromarray(array)


def resized(image: Image.Image, size: tuple[int, int]) -> NDArray[np.uint8]:
    """All of the picture at that width and height, as (H, W, 3). Nothing is cropped."""
    return np.array(image.resize(size, Image.Resampling.BICUBIC))
