"""A trained run, loaded to answer one question at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from smtvqa.data.split import Split
from smtvqa.engine.hardware import best_device
from smtvqa.engine.inference import likeliest_answers
from smtvqa.engine.run import Run
from smtvqa.errors import InputError
from smtvqa.readers.clevr_scenes import to_scene
from smtvqa.schema import Example, Scene, clean_question
from smtvqa.text.parser_model import parser_identity
from smtvqa.vision.scene_features import SCENE_EXTRACTOR, scene_regions


@dataclass(frozen=True)
class Answer:
    answer: str
    confidence: float  # the model's probability for it, not calibrated


class Predictor:
    def __init__(self, run: Run) -> None:
        run.require_parser(parser_identity())
        self.run, self.model = run, run.load_model().to(best_device())

    def ask(self, scene: Scene | Mapping[str, Any], question: str) -> Answer:
        """`scene` is one entry of a CLEVR scene file."""
        example = Example("0", "asked", "scene", clean_question(question))
        split = Split.build(
            [example],
            {example.image: scene_regions(_as_scene(scene))},
            source="the question",
            fingerprint="",
            extractor=SCENE_EXTRACTOR,
        )
        (number,), (confidence,) = likeliest_answers(self.model, self.run.encode(split))
        return Answer(self.run.vocabulary.answers[number], float(confidence))


def load(run: str | PathLike[str]) -> Predictor:
    return Predictor(Run.open(run))


def _as_scene(scene: object) -> Scene:
    if isinstance(scene, Scene):
        return scene
    if not isinstance(scene, Mapping):
        raise InputError(
            "this run reads scenes, not pictures: pass one entry of a CLEVR scene file"
        )
    try:
        return to_scene(dict(scene), "scene")
    except KeyError as error:
        raise InputError(f"the scene has no {error}") from error
