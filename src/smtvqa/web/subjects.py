"""What the page's questions are about: an upload, or a random scene."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from PIL import Image

from smtvqa.core.errors import InputError
from smtvqa.core.schema import ATTRIBUTES, Scene
from smtvqa.explain.explanation import Explanation
from smtvqa.inference.predictor import Predictor
from smtvqa.models import Need
from smtvqa.runs.run import Run
from smtvqa.vision.extractor import SCENE, columns_of
from smtvqa.world.grammar import grammar_templates
from smtvqa.world.questions import Questioner
from smtvqa.world.renderer import render, visible_scene

SUGGESTIONS = 4
_ABOUT_ANY_SCENE = (
    "How many cubes are there?",
    "Is there a red thing behind a sphere?",
    "How many things are either cylinders or small metal objects?",
    "Are there more spheres than large things?",
)


@dataclass(frozen=True)
class Subject:
    picture: Path | Image.Image
    scene: Scene | None = None
    true_answers: Mapping[str, str] = field(default_factory=dict)  # by question

    def explained(self, predictor: Predictor, question: str) -> Explanation:
        if predictor.encoder.reads_pictures:
            return predictor.explain(self.picture, question)
        if self.scene is None:
            raise InputError(
                "this run was trained on true scenes, and cannot read a picture. "
                "Draw a random scene, whose objects are known."
            )
        return predictor.explain(self.scene, question, picture=self.picture)

    def suggestions(self, runs: Iterable[Run]) -> list[str]:
        """Only those whose words every run knows."""
        known = set.intersection(*(set(run.vocabulary.roles) for run in runs))
        questions = [*self.true_answers, *_ABOUT_ANY_SCENE]
        return [it for it in questions if known >= set(re.findall(r"\w+", it.lower()))][
            :SUGGESTIONS
        ]


def random_subject(rng: Random) -> Subject:
    view = visible_scene("random", rng)
    questions = Questioner(grammar_templates(1), rng).ask(view.scene)
    return Subject(render(view, rng), view.scene, {it.text: it.answer for it in questions})


def require_askable(predictor: Predictor) -> None:
    run, encoder = predictor.run, predictor.encoder
    if Need.TRUE_PROGRAMS in run.config.needs:
        raise InputError(f"{run.name} needs true programs, which a typed question lacks")
    known = columns_of(encoder.attributes_from(SCENE))  # the page draws only CLEVR's objects
    if run.extractor != SCENE or not set(columns_of(ATTRIBUTES)) <= set(known):
        _ = encoder.extractor  # which says why it reads no pictures, or is slow to load
