"""Regions from a file of true scenes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from smtvqa.data.inputs import Fetched
from smtvqa.data.region_log import RegionLog, imported
from smtvqa.errors import InputError
from smtvqa.files import file_digest
from smtvqa.readers.clevr_scenes import read_scenes
from smtvqa.schema import GENERATED_VERSION
from smtvqa.vision.scene_features import scene_regions


class SceneInput:
    noun = "scene"

    def __init__(self, path: Path) -> None:
        self.origin, self._digest = path, file_digest(path)
        self._log, about = imported(f"scenes-{self._digest[:24]}", self._import)
        self._version = about["version"]

    def _import(self, log: RegionLog) -> dict[str, Any]:
        scene_file = read_scenes(self.origin)
        for image, scene in scene_file.scenes.items():
            log.add(image, scene_regions(scene))
        return {"version": scene_file.version}

    def has(self, images: Sequence[str]) -> set[str]:
        return self._log.rows.keys() & images

    def require_world(self, images: Sequence[str], questions: Path, version: str | None) -> None:
        versions = (version, self._version)
        if None in versions or version == self._version:
            return
        if any(str(each).startswith(GENERATED_VERSION) for each in versions):
            raise InputError(
                f"{questions} is not about the scenes in {self.origin}: their info.version values "
                f"are {version!r} and {self._version!r}. Give the scenes that the questions were "
                "written for."
            )

    def fetch(self, images: Sequence[str]) -> Fetched:
        return Fetched(self._log.store(), self._log.rows, self._digest)
