"""Made-up pictures that hold no object, so that the detector finds none in a photograph."""

import string

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter


def clutter(size: tuple[int, int], rng: Generator) -> NDArray[np.uint8]:
    """Shaded patches of all sizes, piled on each other."""
    picture = _texture(size, rng)
    for _ in range(int(np.exp(rng.uniform(0, 4.5)))):
        extent = np.exp(rng.uniform(np.log(8), np.log(max(size)))) * rng.uniform(0.5, 1.3, 2)
        width, height = extent.astype(int).tolist()
        left, top = (rng.uniform(0, size) - extent / 2).astype(int).tolist()
        picture.paste(_texture((width, height), rng), (left, top), _outline(width, height, rng))
    return np.array(picture.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.2))))


def _texture(size: tuple[int, int], rng: Generator) -> Image.Image:
    colour_3 = rng.uniform(0, 255) + rng.choice([5, 30, 90]) * rng.normal(size=3)
    cells = rng.choice([1, 2, 2, 3, 5, 12, 40], size=2)
    shades = rng.uniform(0, 60) * (
        rng.normal(size=(*cells, 1)) + 0.3 * rng.normal(size=(*cells, 3))
    )
    coarse = Image.fromarray((colour_3 + shades).clip(0, 255).astype(np.uint8))
    return coarse.resize(size, Image.Resampling.BICUBIC)


def _outline(width: int, height: int, rng: Generator) -> Image.Image:
    mask = Image.new("L", (width, height))
    pen, kind = ImageDraw.Draw(mask), rng.integers(6)
    points = rng.uniform(0, (width, height), (rng.integers(3, 9), 2)).ravel().tolist()
    if kind == 0:
        pen.ellipse((0, 0, width, height), 255)
    elif kind == 1:
        pen.rectangle((0, 0, width, height), 255)
    elif kind == 2:
        pen.line(points, 255, int(rng.integers(1, 5)))
    elif kind == 3:
        pen.text((0, 0), "".join(rng.choice(list(string.ascii_letters), 12)), 255)
    else:
        pen.polygon(points, 255)
    return mask
