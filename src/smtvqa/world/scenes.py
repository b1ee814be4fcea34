"""Random scenes with CLEVR's statistics, and the camera that sees them."""

import math
from collections.abc import Sequence
from random import Random
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from smtvqa.core.schema import (
    ATTRIBUTES,
    FOCAL_PIXELS,
    IMAGE_HEIGHT,
    IMAGE_WIDTH,
    RADIUS,
    RELATIONS,
    Floats,
    Scene,
    SceneObject,
)

# CLEVR's camera. It moves a little from scene to scene, and always looks at the origin.

_USUAL_EYE, _JITTER = (7.481, -6.508, 5.344), 0.5
_PIXELS_PER_DEPTH = 50  # weighs an error in depth against one in the picture


class Camera:
    """Pixels are those of a 480x320 picture, from its left and its top."""

    def __init__(self, eye: ArrayLike) -> None:
        self.eye = np.array(eye, float)
        x, y, z = forward = -self.eye / np.linalg.norm(self.eye)
        level = np.hypot(x, y)
        right, up = (y / level, -x / level, 0), (-x * z / level, -y * z / level, level)
        self._axes = np.array([right, up, forward])

    @classmethod
    def jittered(cls, rng: Random) -> Self:
        return cls([axis + rng.uniform(-_JITTER, _JITTER) for axis in _USUAL_EYE])

    @classmethod
    def that_saw(cls, objects: Sequence[SceneObject]) -> Self:
        """Scene files do not record the camera, so it is fitted to the objects' two coordinates."""
        coords_N3 = np.reshape([it.coords for it in objects], (-1, 3))
        pixels_N3 = np.reshape([it.pixel for it in objects], (-1, 3))

        def misfit(eye: Floats) -> Floats:
            return ((cls(eye).project(coords_N3) - pixels_N3) * (1, 1, _PIXELS_PER_DEPTH)).ravel()

        eye, nudge = np.array(_USUAL_EYE), 1e-4
        for _ in range(3 if objects else 0):  # Gauss-Newton
            now = misfit(eye)
            slopes = np.transpose([misfit(eye + step) - now for step in nudge * np.eye(3)]) / nudge
            eye = eye - np.linalg.lstsq(slopes, now, rcond=1e-2)[0]
        return cls(eye)

    def project(self, coords_N3: ArrayLike) -> Floats:
        """Each point's x and y in pixels, and its depth."""
        right_N, up_N, depth_N = self._axes @ (np.asarray(coords_N3) - self.eye).T
        x_N = IMAGE_WIDTH / 2 + FOCAL_PIXELS * right_N / depth_N
        return np.stack([x_N, IMAGE_HEIGHT / 2 - FOCAL_PIXELS * up_N / depth_N, depth_N], axis=1)

    def rays(self, x_R: Floats, y_R: Floats) -> Floats:
        """The unit direction through each pixel, as (3, R)."""
        focal_R = np.full_like(x_R, FOCAL_PIXELS)
        rays_3R = np.stack([x_R - IMAGE_WIDTH / 2, IMAGE_HEIGHT / 2 - y_R, focal_R])
        return self._axes.T.astype(x_R.dtype) @ (rays_3R / np.sqrt((rays_3R**2).sum(axis=0)))


# The objects, and where they stand.

FEWEST_OBJECTS, MOST_OBJECTS = 3, 10
HALF_WIDTH = 3.0
SURFACE_GAP = 0.25
AXIS_MARGIN = 0.4  # keeps left/right and front/behind unambiguous
PLACEMENT_TRIES = 50

# Relations follow these fixed axes, wherever a scene's camera stands.
_YAW = math.radians(48.981)
_RIGHT = (math.cos(_YAW), math.sin(_YAW), 0.0)
_BEHIND = (-_RIGHT[1], _RIGHT[0], 0.0)
DIRECTIONS = {
    "right": _RIGHT,
    "left": (-_RIGHT[0], -_RIGHT[1], 0.0),
    "behind": _BEHIND,
    "front": (-_BEHIND[0], -_BEHIND[1], 0.0),
    "above": (0.0, 0.0, 1.0),
    "below": (0.0, 0.0, -1.0),
}

# CoGenT's two conditions: the colours that a shape can have. A sphere can have any.
_ONE_HALF, _OTHER_HALF = ("gray", "blue", "brown", "yellow"), ("red", "green", "purple", "cyan")
PALETTES = {
    "A": {"cube": _ONE_HALF, "cylinder": _OTHER_HALF},
    "B": {"cube": _OTHER_HALF, "cylinder": _ONE_HALF},
}


def random_scene(image: str, rng: Random, palette: str = "") -> Scene:
    camera = Camera.jittered(rng)
    layout = _layout(rng.randint(FEWEST_OBJECTS, MOST_OBJECTS), rng)
    pixels = camera.project([coords for _, coords in layout]).tolist()
    objects = []
    for (size, coords), (x, y, depth) in zip(layout, pixels, strict=True):
        attributes = {name: rng.choice(values) for name, values in ATTRIBUTES.items()}
        attributes["size"] = size
        if colors := PALETTES.get(palette, {}).get(attributes["shape"]):
            attributes["color"] = rng.choice(colors)
        rotation = round(rng.uniform(0, 360), 2)
        pixel = (round(x), round(y), round(depth, 4))
        objects.append(SceneObject(attributes, coords, pixel, rotation))
    return Scene(image, objects, DIRECTIONS, relationships(objects))


def relationships(objects: Sequence[SceneObject]) -> dict[str, list[list[int]]]:
    related = {}
    for relation in RELATIONS:
        reach = [_dot(thing.coords, DIRECTIONS[relation]) for thing in objects]
        related[relation] = [[j for j, other in enumerate(reach) if other > own] for own in reach]
    return related


def _layout(count: int, rng: Random) -> list[tuple[str, Sequence[float]]]:
    """A size and a centre for each object. When one finds no room, all start again."""
    placed: list[tuple[str, Sequence[float]]] = []
    taken: list[tuple[float, float, float]] = []  # along the camera's two axes, and the radius
    while len(placed) < count:
        size = rng.choice(ATTRIBUTES["size"])
        radius = RADIUS[size]
        for _ in range(PLACEMENT_TRIES):
            x, y = (2 * rng.random() - 1) * HALF_WIDTH, (2 * rng.random() - 1) * HALF_WIDTH
            right, behind = x * _RIGHT[0] + y * _RIGHT[1], x * _BEHIND[0] + y * _BEHIND[1]
            for other_right, other_behind, other_radius in taken:
                across, along = abs(right - other_right), abs(behind - other_behind)
                if across < AXIS_MARGIN or along < AXIS_MARGIN:
                    break
                if math.hypot(across, along) < radius + other_radius + SURFACE_GAP:
                    break
            else:
                taken.append((right, behind, radius))
                placed.append((size, (round(x, 5), round(y, 5), radius)))
                break
        else:
            placed, taken = [], []
    return placed


def _dot(a: Sequence[float], b: Sequence[float]) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
