"""Where rays meet cubes, spheres and cylinders. Points and directions are (3, R) in float32."""

import itertools
import math

import numpy as np

from smtvqa.schema import RADIUS, Floats, Ints, SceneObject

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
