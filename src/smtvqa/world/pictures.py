"""The picture and the mask files of a generated scene."""

from pathlib import Path
from random import Random

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from smtvqa.schema import WORLD_MARK
from smtvqa.world.renderer import PICTURE_SIZE, View, render, view_of
from smtvqa.world.scenes import random_scene


def visible_scene(image: str, rng: Random, palette: str = "") -> View:
    """A random scene in which no object is hidden, for questions may ask about any."""
    while not (view := view_of(random_scene(image, rng, palette))).shows_all:
        pass
    return view


def save_pictures(
    view: View, root: Path, split: str, version: str, rng: Random
) -> list[list[float]]:
    """Returns each object's box in the picture's pixels."""
    mark = PngInfo()
    mark.add_text(WORLD_MARK, version)
    mask = Image.fromarray(view.mask_HW).resize(PICTURE_SIZE, Image.Resampling.NEAREST)
    for kind, picture in (("images", render(view, rng)), ("masks", mask)):
        (root / kind / split).mkdir(parents=True, exist_ok=True)
        picture.save(root / kind / split / view.scene.image, pnginfo=mark, compress_level=3)
    return (view.boxes_N4 * (PICTURE_SIZE * 2)).round(1).tolist()
