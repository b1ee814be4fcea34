"""The ray tracer: where rays meet solids, and the light that leaves them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from smtvqa.core.schema import RADIUS, Floats, Ints, SceneObject

# Where rays meet cubes, spheres and cylinders. Points and directions are (3, R) in float32.

MISS = np.float32(1e6)
_BEVEL = {"cube": 0.18, "cylinder": 0.07, "sphere": 1.0}  # these two in radii
_REACH = {"cube": 1.66, "cylinder": 1.4, "sphere": 1.0}  # from the centre to the farthest point
_TINY = np.float32(1e-9)
_CORNERS_83 = np.array(list(itertools.product((-1, 1), repeat=3)))


def dot(a_3R: Floats, b_3R: Floats) -> Floats:
    return a_3R[0] * b_3R[0] + a_3R[1] * b_3R[1] + a_3R[2] * b_3R[2]


def length(a_3R: Floats) -> Floats:
    return np.sqrt(dot(a_3R, a_3R)) + _TINY


class Solid:
    """Inside, everything is computed about a shape of radius 1 at the origin."""

    def __init__(self, thing: SceneObject) -> None:
        self.shape, self.radius = thing.attributes["shape"], RADIUS[thing.attributes["size"]]
        self.centre_31 = np.array(thing.coords, np.float32)[:, None]
        self.reach = self.radius * _REACH[self.shape]
        # CLEVR drew rotations from 0 to 360, and Blender took them for radians.
        angle = thing.rotation if self.shape == "cube" else 0.0
        cos, sin = math.cos(angle), math.sin(angle)
        self._turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]], np.float32)

    def corners(self) -> Floats:
        """Of a cube that holds the solid, as (8, 3)."""
        return self.radius * _CORNERS_83 @ self._turn + self.centre_31.T

    def passing(self, origins_3R: Floats, rays_3R: Floats, margin: float) -> tuple[Ints, Floats]:
        """The rays that come within `margin` of the bounding sphere, and how far along they do."""
        to_centre_3R = self.centre_31 - origins_3R
        along_R = dot(to_centre_3R, rays_3R)
        aside_R = dot(to_centre_3R, to_centre_3R) - along_R * along_R
        near = np.flatnonzero((aside_R < (self.reach + margin) ** 2) & (along_R > 0))
        return near, along_R[near]

    def hit(self, origins_3R: Floats, rays_3R: Floats) -> Floats:
        """How far each ray goes before it meets the solid, or MISS."""
        start_3R, rays_3R = self._local(origins_3R), self._turn @ rays_3R
        curved = {"cube": 0, "cylinder": 2, "sphere": 3}[self.shape]  # how many axes are
        enter_R, leave_R = np.zeros_like(rays_3R[0]), np.full_like(rays_3R[0], MISS)
        if curved:
            start, rays = start_3R[:curved], rays_3R[:curved]
            a, b = (rays * rays).sum(axis=0) + _TINY, (start * rays).sum(axis=0)
            root = np.sqrt(np.maximum(b * b - a * ((start * start).sum(axis=0) - 1), 0))
            enter_R, leave_R = np.maximum((-b - root) / a, 0), (-b + root) / a
        for axis in range(curved, 3):
            pace = 1 / (rays_3R[axis] + _TINY)
            middle, half = -start_3R[axis] * pace, np.abs(pace)
            enter_R = np.maximum(enter_R, middle - half)
            leave_R = np.minimum(leave_R, middle + half)
        meets_R = enter_R < leave_R
        if self.shape != "sphere":  # step on from the sharp shape to the bevelled one
            for _ in range(4):
                gap_R = self._gap(start_3R + enter_R * rays_3R)
                enter_R = enter_R + gap_R
            meets_R &= gap_R < 0.02
        return np.where(meets_R, enter_R * self.radius, MISS)

    def distance(self, points_3R: Floats) -> Floats:
        """To the surface. Negative inside."""
        return self.radius * self._gap(self._local(points_3R))

    def normals(self, points_3R: Floats) -> Floats:
        local_3R, core = self._local(points_3R), 1 - _BEVEL[self.shape]
        nearest_3R = local_3R.clip(-core, core)
        if self.shape == "cylinder":
            nearest_3R[:2] = local_3R[:2] * np.minimum(1, core / (np.hypot(*local_3R[:2]) + _TINY))
        outward_3R = local_3R - nearest_3R
        return self._turn.T @ (outward_3R / length(outward_3R))

    def _local(self, points_3R: Floats) -> Floats:
        return (self._turn / self.radius) @ (points_3R - self.centre_31)

    def _gap(self, local_3R: Floats) -> Floats:
        bevel = _BEVEL[self.shape]
        if self.shape == "sphere":
            return length(local_3R) - 1
        if self.shape == "cube":
            beyond = np.abs(local_3R) - (1 - bevel)
        else:
            across_R = np.sqrt(local_3R[0] ** 2 + local_3R[1] ** 2)
            beyond = np.stack([across_R, np.abs(local_3R[2])]) - (1 - bevel)
        outside_R = np.sqrt((np.maximum(beyond, 0) ** 2).sum(axis=0))
        return outside_R + np.minimum(beyond.max(axis=0), 0) - bevel


# The light that leaves the floor and the objects. Colours are linear, as (3, R).
# The lamps stand where CLEVR's do. Their strengths and the materials were fitted to its pictures.

_PAINTS = {
    "gray": (87, 87, 87),
    "red": (173, 35, 35),
    "blue": (42, 75, 215),
    "green": (29, 105, 20),
    "brown": (129, 74, 25),
    "purple": (129, 38, 192),
    "cyan": (41, 208, 208),
    "yellow": (255, 238, 51),
}
_LAMP_JITTER = 1.0


def _column(*values: float) -> Floats:
    return np.array(values, np.float32)[:, None]


@dataclass(frozen=True)
class _Lamp:
    place_31: Floats
    aim_31: Floats  # its length is the lamp's strength
    tint_31: Floats
    softness: float  # the width of a shadow's edge, for each unit of distance from what casts it
    jitter: float = _LAMP_JITTER


_KEY, _FILL, _WHITE = _column(1.07, 1, 0.87), _column(0.92, 1, 1.28), _column(1, 1, 1)
_SUN = _Lamp(_column(116.6, -66.3, 258.2), _column(-3650, 2100, -8200), _WHITE, 0.09, jitter=0)
_LAMPS = (
    _Lamp(_column(6.45, -2.91, 4.26), _column(-3.6, 2.4, -2), _KEY, 0.05),
    _Lamp(_column(-4.67, -4.01, 3.01), _column(0.33, -0.15, -0.8), _FILL, 0.1),
    _Lamp(_column(-1.17, 2.65, 5.82), _column(-0.1, -1.35, -2.3), _WHITE, 0.13),
    _SUN,
)
_FLOOR_AMBIENT, _SKY_HIDDEN = 0.04, 0.12
_RUBBER_ALBEDO, _RUBBER_AMBIENT, _RUBBER_BOUNCE, _RUBBER_SHEEN = 0.85, 0.1, 0.09, 0.015
_METAL_ALBEDO, _METAL_AMBIENT, _SKY, _BACKDROP = 0.88, 0.01, 0.017, 0.092
# Each highlight's height, and its width as a squared slope.
_SPOT, _SUN_SPOT, _STREAK = 190, 5.7, 2.4
_SPOT_WIDTH, _SUN_SPOT_WIDTH, _STREAK_WIDTH, _STREAK_LENGTH = 0.0028, 0.016, 0.039, 0.12


class Studio:
    """One scene's objects under one placing of the lamps."""

    def __init__(self, objects: Sequence[SceneObject], rng: Random) -> None:
        self.solids = [Solid(thing) for thing in objects]
        paints = [_PAINTS[thing.attributes["color"]] for thing in objects]
        self._paints_3N = np.array(paints, np.float32).reshape(-1, 3).T / 255
        self._is_metal_N = np.array([it.attributes["material"] == "metal" for it in objects], bool)
        self._places = [
            lamp.place_31 + _column(*(rng.uniform(-lamp.jitter, lamp.jitter) for _ in range(3)))
            for lamp in _LAMPS
        ]

    def floor(self, points_3R: Floats, shadows: bool = True) -> Floats:
        light_3R = np.full_like(points_3R, _FLOOR_AMBIENT)
        for lamp, towards_3R, strength_R in self._lamps_at(points_3R):
            if shadows:
                strength_R = strength_R * self._unshadowed(points_3R, towards_3R, lamp)
            light_3R += lamp.tint_31 * (strength_R * towards_3R[2])
        for solid in self.solids if shadows else ():  # each hides a part of the sky
            light_3R *= 1 - _SKY_HIDDEN * (solid.radius / length(solid.centre_31 - points_3R)) ** 3
        return light_3R

    def surfaces(self, points_3R: Floats, rays_3R: Floats, owners_R: Ints) -> Floats:
        """The light that comes back along rays which met the objects `owners_R`."""
        normals_3R = np.empty_like(points_3R)
        for number, solid in enumerate(self.solids):
            own = np.flatnonzero(owners_R == number)
            normals_3R[:, own] = solid.normals(points_3R.take(own, axis=1))
        light_3R = np.empty_like(points_3R)
        for is_metal, material in ((False, self._rubber), (True, self._metal)):
            part = np.flatnonzero(self._is_metal_N[owners_R] == is_metal)
            vectors = (each.take(part, axis=1) for each in (points_3R, normals_3R, rays_3R))
            light_3R[:, part] = material(owners_R[part], *vectors)
        return light_3R

    def _rubber(
        self, owners_R: Ints, points_3R: Floats, normals_3R: Floats, rays_3R: Floats
    ) -> Floats:
        direct_3R = np.zeros_like(points_3R)
        for lamp, towards_3R, strength_R in self._lamps_at(points_3R):
            facing_R = np.maximum(dot(normals_3R, towards_3R), 0)
            lit_R = self._unshadowed(points_3R, towards_3R, lamp, owners_R)
            direct_3R += lamp.tint_31 * (strength_R * facing_R * lit_R)
        from_floor_R = (
            _RUBBER_BOUNCE * (1 - normals_3R[2]) / 2 * np.minimum(1, 0.2 + 1.5 * points_3R[2])
        )
        light_3R = _RUBBER_ALBEDO * direct_3R + _RUBBER_AMBIENT + from_floor_R
        sheen_R = _RUBBER_SHEEN * (2 + dot(normals_3R, rays_3R)) ** 2
        return light_3R * (self._paints_3N.take(owners_R, axis=1) + sheen_R)

    def _metal(
        self, owners_R: Ints, points_3R: Floats, normals_3R: Floats, rays_3R: Floats
    ) -> Floats:
        mirrored_3R = rays_3R - 2 * dot(rays_3R, normals_3R) * normals_3R
        light_3R = _METAL_ALBEDO * self._surroundings(points_3R, mirrored_3R, owners_R)
        # The metal is brushed around the upright axis, which draws highlights out across the grain.
        centres_3R = np.hstack([solid.centre_31 for solid in self.solids]).take(owners_R, axis=1)
        x_R, y_R, _ = points_3R - centres_3R
        grain_3R = np.stack([-y_R, x_R, np.zeros_like(x_R)])
        grain_3R -= dot(grain_3R, normals_3R) * normals_3R
        grain_3R /= length(grain_3R)
        for lamp, towards_3R, strength_R in self._lamps_at(points_3R):
            halfway_3R = towards_3R - rays_3R
            halfway_3R /= length(halfway_3R)
            upright_R = np.maximum(dot(halfway_3R, normals_3R), 0.05) ** 2
            tilt_R = 1 / upright_R - 1
            along_R = dot(halfway_3R, grain_3R) ** 2 / upright_R
            if lamp is not _SUN:
                glint_R = _SPOT * np.exp(-tilt_R / _SPOT_WIDTH)
                glint_R += _STREAK * np.exp(
                    -along_R / _STREAK_WIDTH - (tilt_R - along_R).clip(0) / _STREAK_LENGTH
                )
            else:
                glint_R = _SUN_SPOT * np.exp(-tilt_R / _SUN_SPOT_WIDTH)
            faces_lamp_R = (4 * dot(normals_3R, towards_3R)).clip(0, 1)
            light_3R += lamp.tint_31 * (strength_R * glint_R * faces_lamp_R)
        return (light_3R + _METAL_AMBIENT) * self._paints_3N.take(owners_R, axis=1)

    def _surroundings(self, points_3R: Floats, rays_3R: Floats, owners_R: Ints) -> Floats:
        """What a mirror at each point shows: the floor, the backdrop, the dark, or an object."""
        rise_R = rays_3R[2]
        to_floor_R = points_3R[2] / np.maximum(-rise_R, 0.1)
        on_floor_3R = points_3R + to_floor_R * rays_3R
        on_floor_3R[2] = 0
        gaps_R = np.min([length(on_floor_3R - it.centre_31) / it.radius for it in self.solids], 0)
        floor_3R = self.floor(on_floor_3R, shadows=False) * (1 - 0.75 / gaps_R.clip(1) ** 3)
        backdrop_R = (0.6 + 0.66 * rays_3R[1] - 0.75 * rays_3R[0] - rise_R).clip(0, 1)
        above_R = (0.73 + 3.2 * rise_R).clip(0, 1)
        light_3R = floor_3R + above_R * (_SKY + _BACKDROP * backdrop_R - floor_3R)

        nearest_R = np.full_like(rise_R, MISS)
        for number, solid in enumerate(self.solids):
            near, _ = solid.passing(points_3R, rays_3R, 0)
            near = near[owners_R[near] != number]
            distance_R = solid.hit(points_3R.take(near, axis=1), rays_3R.take(near, axis=1))
            is_nearest = distance_R < nearest_R[near]
            near, distance_R = near[is_nearest], distance_R[is_nearest]
            nearest_R[near] = distance_R
            seen_31 = self._paints_3N[:, [number]] * (0.12 if self._is_metal_N[number] else 0.22)
            light_3R[:, near] += (seen_31 - light_3R[:, near]) / (1 + 0.15 * distance_R)
        return light_3R

    def _lamps_at(self, points_3R: Floats) -> Iterator[tuple[_Lamp, Floats, Floats]]:
        """Each lamp, the direction to it, and how strongly it shines there."""
        for lamp, place_31 in zip(_LAMPS, self._places, strict=True):
            towards_3R = place_31 - points_3R
            distance_R = length(towards_3R)
            towards_3R /= distance_R
            yield lamp, towards_3R, np.maximum(-dot(lamp.aim_31, towards_3R), 0) / distance_R**2

    def _unshadowed(
        self, points_3R: Floats, towards_3R: Floats, lamp: _Lamp, owners_R: Ints | None = None
    ) -> Floats:
        """The share of the lamp that each point sees, from how narrowly its ray clears objects."""
        share_R = np.ones_like(points_3R[0])
        for number, solid in enumerate(self.solids):
            near, along_R = solid.passing(points_3R, towards_3R, 2 * lamp.softness)
            if owners_R is not None:
                is_other = owners_R[near] != number
                near, along_R = near[is_other], along_R[is_other]
            if len(near):
                start_3R, rays_3R = points_3R.take(near, axis=1), towards_3R.take(near, axis=1)
                steps = (0,) if solid.shape == "sphere" else (-solid.radius / 2, solid.radius / 2)
                gaps = [solid.distance(start_3R + (along_R + step) * rays_3R) for step in steps]
                seen_R = (0.5 + np.min(gaps, axis=0) / (2 * lamp.softness * along_R + 1e-3)).clip(
                    0, 1
                )
                share_R[near] *= seen_R * seen_R * (3 - 2 * seen_R)
        return share_R
