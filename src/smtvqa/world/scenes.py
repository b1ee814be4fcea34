"""Random scenes with CLEVR's statistics."""

import math
from collections.abc import Sequence
from random import Random

from smtvqa.schema import ATTRIBUTES, RADIUS, RELATIONS, Scene, SceneObject
from smtvqa.world.camera import Camera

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
