"""A trained run, loaded to answer one question at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import torch

from smtvqa.batch import MOVES, Batch, Output
from smtvqa.data.split import Split
from smtvqa.engine.answering import adjusted
from smtvqa.engine.declining import reasons_to_decline
from smtvqa.engine.inference import answer_chances
from smtvqa.engine.run import Run
from smtvqa.errors import InputError
from smtvqa.hardware import best_device
from smtvqa.readers.clevr_scenes import to_scene
from smtvqa.readers.gqa_graphs import to_graph
from smtvqa.schema import ATTRIBUTES, Example, Regions, Scene, clean_question
from smtvqa.text.parser_model import parser_identity
from smtvqa.vision.detector.extractor import DetectorExtractor
from smtvqa.vision.extractor import SCENE, SHIPPED_RUN, Extractor
from smtvqa.vision.graph_features import GRAPH_WIDTH, graph_regions
from smtvqa.vision.images import Picture, load_image
from smtvqa.vision.scene_features import scene_regions


@dataclass(frozen=True)
class SeenObject:
    box: tuple[float, ...]  # x1, y1, x2, y2 as shares of the upright picture
    attributes: dict[str, str]  # none from generic features


@dataclass(frozen=True)
class AnswerStep:
    phrase: str
    modules: dict[str, float]  # each module's weight
    move: str | None  # these two only from smt-sets
    objects: list[float] | None  # each object's chance of being in the set after the step


@dataclass(frozen=True)
class Answer:
    answer: str | None  # None when the run declines
    confidence: float  # the model's probability for it
    unknown_words: list[str]  # training never had them, so the answer may ignore them
    steps: list[AnswerStep]  # empty for a model without modules
    objects: list[SeenObject]
    reason: str | None = None  # why it declined
    read_as: dict[str, str] = field(default_factory=dict)  # with embeddings, new words' stand-ins


class Predictor:
    def __init__(self, run: Run) -> None:
        run.require_parser(parser_identity())
        self.run, self.model = run, run.load_model().to(best_device())

    @cached_property
    def extractor(self) -> Extractor:
        return self.run.picture_extractor()

    def ask(self, image: Picture | Scene | Mapping[str, Any], question: str) -> Answer:
        """`image` is a path, a PIL image, an array, or one of CLEVR's or GQA's scenes."""
        example = Example("0", "asked", "image", clean_question(question))
        if isinstance(image, Scene | Mapping):
            extractor, regions = SCENE, _true_regions(image)
        else:
            extractor, (regions,) = (
                self.extractor.identity,
                self.extractor.regions([load_image(image)]),
            )
        split = Split.build(
            [example],
            {example.image: regions},
            source="what was asked",
            fingerprint="",
            extractor=extractor,
        )
        split = self.run.with_stand_ins(split)
        batch = self.run.encode(split).batch(np.arange(1)).to(best_device())
        vocabulary, objects = self.run.vocabulary, self._objects(regions, extractor)
        (unknown,) = vocabulary.unknown_words(split)
        (reason,) = reasons_to_decline(self.run, split, [unknown])
        if reason:
            return Answer(None, 0.0, unknown, [], objects, reason, dict(split.read_as))
        with torch.no_grad():
            output = self.model(batch)
        confidence, number = answer_chances(output)[0].max(dim=0)
        steps = self._steps(batch, output)
        answer = vocabulary.answers[number]
        return Answer(answer, float(confidence), unknown, steps, objects, None, dict(split.read_as))

    def _objects(self, regions: Regions, extractor: str) -> list[SeenObject]:
        attributes: Mapping[str, Sequence[str]] = {}
        if extractor == SCENE and regions.features_NF.shape[1] != GRAPH_WIDTH:
            attributes = ATTRIBUTES
        if extractor != SCENE and isinstance(self.extractor, DetectorExtractor):
            attributes = self.extractor.detector.attributes
        ends = np.cumsum([len(values) for values in attributes.values()], dtype=int)
        return [
            SeenObject(
                tuple(box_4.tolist()),
                {
                    name: values[features_F[end - len(values) : end].argmax()]
                    for (name, values), end in zip(attributes.items(), ends, strict=True)
                },
            )
            for box_4, features_F in zip(regions.boxes_N4, regions.features_NF, strict=True)
        ]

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


def load(
    run: str | PathLike[str] | None = None,
    *,
    embeddings: str | PathLike[str] | None = None,
    guess: bool = False,
) -> Predictor:
    """A run's folder. By default, or as "clevr", the model that ships in the package."""
    opened = Run.open(SHIPPED_RUN) if run is None else Run.named(run)
    return Predictor(adjusted(opened, embeddings, guess))


def _true_regions(scene: Scene | Mapping[str, Any]) -> Regions:
    if isinstance(scene, Scene):
        return scene_regions(scene)
    try:
        if isinstance(scene["objects"], Mapping):
            return graph_regions(to_graph(dict(scene)))
        return scene_regions(to_scene(dict(scene), "scene"))
    except KeyError as error:
        raise InputError(f"the scene has no {error}") from error
