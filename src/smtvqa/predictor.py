"""A trained run, loaded to answer one question at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import torch

from smtvqa.batch import MOVES, Batch, Output
from smtvqa.data.split import Split
from smtvqa.engine.hardware import best_device
from smtvqa.engine.inference import answer_chances
from smtvqa.engine.run import Run
from smtvqa.errors import InputError
from smtvqa.readers.clevr_scenes import to_scene
from smtvqa.schema import Example, Scene, clean_question
from smtvqa.text.parser_model import parser_identity
from smtvqa.vision.scene_features import SCENE_EXTRACTOR, scene_regions


@dataclass(frozen=True)
class AnswerStep:
    phrase: str
    modules: dict[str, float]  # each module's weight
    move: str | None  # these two only from smt-sets
    objects: list[float] | None  # each object's chance of being in the set after the step


@dataclass(frozen=True)
class Answer:
    answer: str
    confidence: float  # the model's probability for it, not calibrated
    unknown_words: list[str]  # training never had them, so the answer may ignore them
    steps: list[AnswerStep]  # empty for a model without modules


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
        batch = self.run.encode(split).batch(np.arange(1)).to(best_device())
        with torch.no_grad():
            output = self.model(batch)
        confidence, number = answer_chances(output)[0].max(dim=0)
        vocabulary = self.run.vocabulary
        (unknown,) = vocabulary.unknown_words(split)
        return Answer(
            vocabulary.answers[number], float(confidence), unknown, self._steps(batch, output)
        )

    def _steps(self, batch: Batch, output: Output) -> list[AnswerStep]:
        if output.phrases_BLW is None or output.module_weights_BLM is None:
            return []
        moves_BL4, sets_BLN = output.moves_BL4, output.sets_BLN
        return [
            AnswerStep(
                self.run.vocabulary.tokenizer.decode(batch.tokens_BW[0, shown_W].tolist()),
                dict(zip(self.model.module_names, weights_M.tolist(), strict=True)),
                None if moves_BL4 is None else MOVES[moves_BL4[0, step].argmax()],
                None if sets_BLN is None else sets_BLN[0, step].tolist(),
            )
            for step, (shown_W, weights_M) in enumerate(
                zip(output.phrases_BLW[0], output.module_weights_BLM[0], strict=True)
            )
        ]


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
