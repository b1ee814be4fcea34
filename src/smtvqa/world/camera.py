"""CLEVR's camera. It moves a little from scene to scene, and always looks at the origin."""

from collections.abc import Sequence
from random import Random
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from smtvqa.schema import FOCAL_PIXELS, IMAGE_HEIGHT, IMAGE_WIDTH, Floats, SceneObject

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
