"""A trained run, loaded to answer or explain one question at a time."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from smtvqa.data.inputs.pictures import require_drawn_for
from smtvqa.data.split import Split
from smtvqa.engine.answering import adjusted
from smtvqa.engine.api import public
from smtvqa.engine.run import Run
from smtvqa.errors import InputError, first_few
from smtvqa.explaining.answer import Answer, answer_to
from smtvqa.explaining.explanation import Explanation, explanation_of
from smtvqa.hardware import best_device
from smtvqa.readers.clevr_scenes import read_scenes, to_scene
from smtvqa.readers.gqa_graphs import holds_graphs, to_graph
from smtvqa.schema import Example, Regions, Scene, clean_question
from smtvqa.text.parser_model import parser_identity
from smtvqa.vision.extractor import SCENE, SHIPPED_RUN
from smtvqa.vision.graph_features import graph_regions
from smtvqa.vision.images import Picture, load_image
from smtvqa.vision.scene_features import scene_regions

Subject = Picture | Scene | Mapping[str, Any]


class Predictor:
    def __init__(self, run: Run) -> None:
        run.require_parser(parser_identity())
        self.run, self.model = run, run.load_model().to(best_device())

    @public
    def ask(self, image: Subject, question: str) -> Answer:
        """`image` is a path, a PIL image, an array, or one of CLEVR's or GQA's scenes."""
        return answer_to(self.run, self.model, *self._asked(image, question))[0]

    @public
    def explain(
        self,
        image: Subject,
        question: str,
        *,
        picture: Picture | None = None,
        scenes: str | PathLike[str] | None = None,
    ) -> Explanation:
        """Like `ask`, with more to show: print it, save it, or end a notebook's cell with it.

        With a scene, `picture` is only drawn on. `scenes` is a file with the scene of a path.
        """
        if scenes is not None:
            path = _path_of(image)
            image, picture = _scene_of(path, Path(scenes)), path if path.exists() else picture
        if isinstance(image, Scene | Mapping):
            shown = None if picture is None else load_image(picture)
        elif picture is None:
            image = shown = load_image(image)
        else:
            raise InputError("`picture` goes with a scene. Any other image is its own picture.")
        return explanation_of(self.run, self.model, *self._asked(image, question), shown)

    def _asked(self, image: Subject, question: str) -> tuple[Split, Regions]:
        example = Example("0", "asked", "image", clean_question(question))
        if isinstance(image, Scene | Mapping):
            identity, regions = SCENE, _true_regions(image)
        else:
            extractor = self.run.picture_extractor
            identity, (regions,) = extractor.identity, extractor.regions([load_image(image)])
        by_image = {example.image: regions}
        return Split.build(
            [example], by_image, source="what was asked", fingerprint="", extractor=identity
        ), regions


def load(
    run: str | PathLike[str] | None = None,
    *,
    embeddings: str | PathLike[str] | None = None,
    guess: bool = False,
) -> Predictor:
    """A run's folder. By default, or as "clevr", the model that ships in the package."""
    opened = Run.open(SHIPPED_RUN) if run is None else Run.named(run)
    return Predictor(adjusted(opened, embeddings, guess))


def _path_of(image: Subject) -> Path:
    if not isinstance(image, str | PathLike):
        raise InputError("with `scenes`, give the image as the path or the name of its file")
    return Path(image)


def _scene_of(image: Path, path: Path) -> Scene:
    if path.is_dir() or holds_graphs(path):
        raise InputError(f"{path}: to explain, name one scene file in CLEVR's format")
    found = read_scenes(path)
    if image.name not in found.scenes:
        raise InputError(f"{path} has no scene for {image.name}, only {first_few([*found.scenes])}")
    if image.exists() and found.version:
        require_drawn_for(image, found.version, path)
    return found.scenes[image.name]


def _true_regions(scene: Scene | Mapping[str, Any]) -> Regions:
    if isinstance(scene, Scene):
        return scene_regions(scene)
    try:
        if isinstance(scene["objects"], Mapping):
            return graph_regions(to_graph(dict(scene)))
        return scene_regions(to_scene(dict(scene), "scene"))
    except KeyError as error:
        raise InputError(f"the scene has no {error}") from error
