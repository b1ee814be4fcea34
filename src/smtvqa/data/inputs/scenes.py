"""Regions from true scenes: CLEVR's, GQA's scene graphs, or those in a table's rows."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from smtvqa.data.inputs import Fetched, Input
from smtvqa.data.region_log import RegionLog, imported
from smtvqa.errors import InputError
from smtvqa.files import file_digest, file_digests, short_hash
from smtvqa.progress import Progress, say
from smtvqa.readers.clevr_scenes import each_scene
from smtvqa.readers.gqa_graphs import holds_graphs, read_graphs
from smtvqa.readers.questions.file import QuestionFile
from smtvqa.readers.records import world_version
from smtvqa.readers.table_scenes import read_table_scenes
from smtvqa.schema import GENERATED_VERSION
from smtvqa.vision.graph_features import graph_regions
from smtvqa.vision.scene_features import scene_regions


class SceneInput(Input):
    noun = "scene"

    def __init__(self, path: Path, questions: Sequence[QuestionFile]) -> None:
        self.origin = path
        if "scene" in questions[0].columns and path == questions[0].path:
            digests = file_digests(file.path for file in questions)
            self._digest = short_hash(digests, sorted(questions[0].columns.items()))
            fill = partial(self._import_rows, questions)
        else:
            self._digest, fill = file_digest(path), partial(self._import_file)
        self._log, about = imported(f"scenes-{self._digest[:24]}", fill)
        self._version = about["version"]
        if count := about.get("without_positions"):
            say(
                f"{path}: {count:,} scenes have no positions. Their objects are spaced evenly, "
                "in the order that their relationships give"
            )

    def _import_file(self, log: RegionLog) -> dict[str, Any]:
        if holds_graphs(self.origin):
            with Progress("importing", None) as progress:
                for image, graph in read_graphs(self.origin):
                    log.add(image, graph_regions(graph))
                    progress.advance()
            return {"version": None}
        header: dict[str, Any] = {}
        for scene in each_scene(self.origin, header):
            log.add(scene.image, scene_regions(scene))
        return {"version": world_version(header)}

    def _import_rows(self, questions: Sequence[QuestionFile], log: RegionLog) -> dict[str, Any]:
        scenes, without_positions = read_table_scenes(questions)
        for image, scene in scenes.items():
            log.add(image, scene_regions(scene))
        return {"version": None, "without_positions": without_positions}

    def has(self, images: Sequence[str]) -> set[str]:
        return self._log.rows.keys() & images

    def identities(self, images: Sequence[str]) -> dict[str, int]:
        store = self._log.store()
        return {image: store.key(self._log.rows[image], image) for image in images}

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
