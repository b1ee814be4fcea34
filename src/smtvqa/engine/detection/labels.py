"""Labelled pictures, from a COCO file or from CLEVR's scenes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from smtvqa.errors import InputError, first_few
from smtvqa.progress import Progress, say
from smtvqa.readers.clevr_scenes import read_scenes
from smtvqa.readers.coco_boxes import read_coco
from smtvqa.readers.picture_folder import find_moved_pictures, find_pictures
from smtvqa.schema import ATTRIBUTES, IMAGE_HEIGHT, IMAGE_WIDTH, LabelledImage, Scene
from smtvqa.vision.detector.model import MOST_VALUES
from smtvqa.vision.scene_features import scene_regions
from smtvqa.world.renderer import view_of


def read_labels(path: Path, images: Path | None = None) -> list[LabelledImage]:
    if path.is_dir():
        is_cogent = (path / "scenes" / "CLEVR_trainA_scenes.json").is_file()
        return clevr_labels(path, "trainA" if is_cogent else "train")
    labelled, folder = read_coco(path), images or path.parent
    names = [image.path.as_posix() for image in labelled]
    found = find_moved_pictures(folder, names)
    if missing := [name for name in names if name not in found]:
        raise InputError(
            f"{path}: {folder} has no {first_few(missing)}. Name their folder with --images. "
            "Pictures that share a name must each lie in a folder of the name that the path has."
        )
    return [replace(image, path=found[name]) for image, name in zip(labelled, names, strict=True)]


def clevr_labels(folder: Path, split: str = "train", first_number: int = 0) -> list[LabelledImage]:
    """The scenes of a split that have a picture, from that image number on."""
    scene_file = folder / "scenes" / f"CLEVR_{split}_scenes.json"
    if not scene_file.is_file():
        raise InputError(
            f"{folder} has no scenes/{scene_file.name}. Name a CLEVR folder or a COCO file."
        )
    scenes = read_scenes(scene_file).scenes
    names = [
        name for name in scenes if name >= f"CLEVR_{split}_{first_number:06d}" or not first_number
    ]
    found = find_pictures(folder / "images" / split, names)
    if not found:
        raise InputError(f"{folder}: no scene has its picture in images/{split}")
    if len(found) < len(names):
        say(f"{folder}: {len(found):,} of {len(names):,} {split} scenes have a picture")
    labelled = []
    with Progress("tracing boxes", len(found)) as progress:
        for name, picture in found.items():
            labelled.append(labels_of_scene(scenes[name], picture))
            progress.advance()
    return labelled


def labels_of_scene(scene: Scene, picture: Path) -> LabelledImage:
    """CLEVR's scenes have no boxes, so each is traced through its own camera."""
    view = view_of(scene)
    shown = [place for place, pixels in enumerate(view.visible_pixels) if pixels]
    centres_N2 = np.reshape([it.pixel[:2] for it in scene.objects], (-1, 2))
    return LabelledImage(
        picture,
        view.boxes_N4[shown],
        [scene.objects[place].attributes for place in shown],
        centres_N2[shown] / (IMAGE_WIDTH, IMAGE_HEIGHT),
        scene_regions(scene).positions_N2[shown],
    )


def attributes_in(labelled: Iterable[LabelledImage]) -> dict[str, Sequence[str]]:
    """Each attribute's values. CLEVR's keep their order, and so the columns of `scene`."""
    pairs = {pair for image in labelled for it in image.attributes for pair in it.items()}
    if not pairs:
        raise InputError("the pictures to train on have no box")
    if len(pairs) > MOST_VALUES:
        raise InputError(f"the attributes have {len(pairs):,} values; the limit is {MOST_VALUES:,}")
    if all(value in ATTRIBUTES.get(name, ()) for name, value in pairs):
        return dict(ATTRIBUTES)
    return {name: sorted(v for n, v in pairs if n == name) for name in sorted(dict(pairs))}
