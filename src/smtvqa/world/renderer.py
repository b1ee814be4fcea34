"""Pictures of scenes, with each object's exact mask and box."""

from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from smtvqa.core.schema import IMAGE_HEIGHT, IMAGE_WIDTH, WORLD_MARK, Floats, Scene
from smtvqa.world.lighting import MISS, Solid, Studio
from smtvqa.world.scenes import Camera, random_scene

# Objects are traced at CLEVR's full size, and then halved, which smooths their edges.
PICTURE_SIZE = (IMAGE_WIDTH // 2, IMAGE_HEIGHT // 2)
FLOOR_PIXEL = 4  # the floor has only soft shadows, so it needs fewer rays
FEWEST_VISIBLE_PIXELS = 150


@dataclass(frozen=True)
class View:
    """What the camera sees of a scene, at `zoom` times 480x320."""

    scene: Scene
    camera: Camera
    mask_HW: NDArray[np.uint8]  # 0 is the floor, and n + 1 is object n
    distance_HW: Floats
    boxes_N4: Floats  # around what is visible, as shares of the picture; 0 for a hidden object
    visible_pixels: list[int]
    zoom: int = 1

    @property
    def shows_all(self) -> bool:
        return all(count >= FEWEST_VISIBLE_PIXELS * self.zoom**2 for count in self.visible_pixels)


def view_of(scene: Scene, zoom: int = 1) -> View:
    """A `zoom` gives a sharper picture for people. Detectors are trained without one."""
    camera = Camera.that_saw(scene.objects)
    eye_31 = camera.eye.astype(np.float32)[:, None]
    mask_HW = np.zeros((zoom * IMAGE_HEIGHT, zoom * IMAGE_WIDTH), np.uint8)
    distance_HW = np.full(mask_HW.shape, MISS)
    solids = [Solid(thing) for thing in scene.objects]
    windows = [_window(camera, solid, zoom) for solid in solids]
    for number, (solid, window) in enumerate(zip(solids, windows, strict=True), 1):
        y_HW, x_HW = (np.mgrid[window].astype(np.float32) + 0.5) / zoom
        hit_HW = solid.hit(eye_31, camera.rays(x_HW.ravel(), y_HW.ravel())).reshape(x_HW.shape)
        mask_HW[window][hit_HW < distance_HW[window]] = number
        distance_HW[window] = np.minimum(distance_HW[window], hit_HW)

    boxes_N4, visible_pixels = np.zeros((len(solids), 4)), []
    for number, (rows, columns) in enumerate(windows):
        y, x = np.nonzero(mask_HW[rows, columns] == number + 1)
        visible_pixels.append(len(x))
        if len(x):
            corners = [(x.min(), y.min()), (x.max() + 1, y.max() + 1)]
            boxes_N4[number] = np.add(corners, (columns.start, rows.start)).ravel()
    boxes_N4 /= mask_HW.shape[::-1] * 2
    return View(scene, camera, mask_HW, distance_HW, boxes_N4, visible_pixels, zoom)


def render(view: View, rng: Random) -> Image.Image:
    """`rng` places the lamps."""
    studio = Studio(view.scene.objects, rng)
    eye_31 = view.camera.eye.astype(np.float32)[:, None]

    height, width = view.mask_HW.shape
    shape = (height // FLOOR_PIXEL, width // FLOOR_PIXEL)
    y_R, x_R = (np.indices(shape, np.float32).reshape(2, -1) + 0.5) * FLOOR_PIXEL / view.zoom
    rays_3R = view.camera.rays(x_R, y_R)
    floor_R3 = _srgb(studio.floor(eye_31 - rays_3R * (eye_31[2] / rays_3R[2])))
    floor = Image.fromarray(floor_R3.reshape(*shape, 3))
    pixels_HW3 = np.array(floor.resize((width, height), Image.Resampling.BILINEAR))

    y, x = np.nonzero(view.mask_HW)
    if len(x):
        rays_3R = view.camera.rays(*((it.astype(np.float32) + 0.5) / view.zoom for it in (x, y)))
        points_3R = eye_31 + view.distance_HW[y, x] * rays_3R
        pixels_HW3[y, x] = _srgb(studio.surfaces(points_3R, rays_3R, view.mask_HW[y, x] - 1))
    return Image.fromarray(pixels_HW3).resize((width // 2, height // 2), Image.Resampling.BICUBIC)


def _window(camera: Camera, solid: Solid, zoom: int) -> tuple[slice, slice]:
    """The rows and columns in which the solid can show."""
    corners_82 = zoom * camera.project(solid.corners())[:, :2]
    size = (zoom * IMAGE_WIDTH, zoom * IMAGE_HEIGHT)
    left, top = np.floor(corners_82.min(axis=0)).clip(0, size).astype(int)
    right, bottom = np.ceil(corners_82.max(axis=0)).clip(0, size).astype(int)
    return slice(top, bottom), slice(left, right)


def _srgb(light_3R: Floats) -> NDArray[np.uint8]:
    encoded_3R = 1.055 * light_3R.clip(0.003, 1) ** np.float32(1 / 2.4) - 0.055
    return (255 * encoded_3R.T + 0.5).astype(np.uint8, order="C")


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
