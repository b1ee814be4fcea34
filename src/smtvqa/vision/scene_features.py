"""`--features scene`: each object's true attributes and position, in place of a detector."""

import numpy as np

from smtvqa.schema import (
    ATTRIBUTES,
    FOCAL_PIXELS,
    IMAGE_HEIGHT,
    IMAGE_WIDTH,
    RADIUS,
    Regions,
    Scene,
    SceneObject,
)

_GROUND_HALF_WIDTH = 3.0
# Half the width and height of each shape's outline from CLEVR's camera, in radii.
_OUTLINE = {"sphere": (1.0, 1.0), "cylinder": (1.0, 1.35), "cube": (1.3, 1.45)}
_COLUMNS = [(name, value) for name, values in ATTRIBUTES.items() for value in values]


def scene_regions(scene: Scene) -> Regions:
    """Features are 15 attribute indicators, then the position along the camera's ground axes."""
    indicators = [
        [it.attributes[name] == value for name, value in _COLUMNS] for it in scene.objects
    ]
    coords_N3 = np.reshape([it.coords for it in scene.objects], (-1, 3))
    axes_32 = np.transpose([scene.directions["right"], scene.directions["behind"]])
    positions_N2 = coords_N3 @ axes_32 / _GROUND_HALF_WIDTH
    features_NF = np.hstack([np.reshape(indicators, (-1, len(_COLUMNS))), positions_N2])
    boxes_N4 = np.reshape([_estimated_box(it) for it in scene.objects], (-1, 4)).clip(0, 1)
    return Regions(features_NF, boxes_N4, positions_N2)


def _estimated_box(thing: SceneObject) -> tuple[float, float, float, float]:
    """CLEVR's scenes have no boxes, so this is a loose one from size, shape and depth."""
    x, y, depth = thing.pixel
    radius = FOCAL_PIXELS * RADIUS[thing.attributes["size"]] / depth
    across, up = (radius * scale for scale in _OUTLINE[thing.attributes["shape"]])
    return (
        (x - across) / IMAGE_WIDTH,
        (y - up) / IMAGE_HEIGHT,
        (x + across) / IMAGE_WIDTH,
        (y + up) / IMAGE_HEIGHT,
    )
