"""What the page's questions are about: an upload, or a random scene."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from random import Random

from PIL import Image

from smtvqa.core.errors import InputError
from smtvqa.core.schema import ATTRIBUTES, Scene
from smtvqa.explain.explanation import Explanation
from smtvqa.inference.predictor import Predictor
from smtvqa.models import Need
from smtvqa.vision.extractor import SCENE, columns_of
from smtvqa.world.grammar import grammar_templates
from smtvqa.world.questions import Questioner
from smtvqa.world.renderer import render, view_of, visible_scene

_ZOOM = 3


@dataclass(frozen=True)
class Subject:
    picture: Image.Image  # as the models see it
    shown: Image.Image
    scene: Scene | None = None
    true_answers: Mapping[str, str] = field(default_factory=dict)  # by question

    def given_to(self, predictor: Predictor) -> Image.Image | Scene:
        if predictor.encoder.reads_pictures:
            return self.picture
        if self.scene is None:
            raise InputError(
                "This run was trained on true scenes, and cannot read a picture. "
                "Draw a random scene, whose objects are known."
            )
        return self.scene

    def explained(self, predictor: Predictor, question: str) -> Explanation:
        return replace(predictor.explain(self.given_to(predictor), question), picture=self.shown)


@lru_cache(maxsize=4)
def random_subject(seed: int) -> Subject:
    """Models get the size that `generate` draws, and people a sharper one in the same light."""
    rng = Random(seed)
    view = visible_scene("random", rng)
    questions = Questioner(grammar_templates(1), rng).ask(view.scene)
    lamps = rng.getstate()
    picture = render(view, rng)
    rng.setstate(lamps)
    shown = render(view_of(view.scene, _ZOOM), rng)
    return Subject(picture, shown, view.scene, {it.text: it.answer for it in questions})


def make_ready(predictor: Predictor) -> None:
    """Loads its networks, so that a download or a failure comes before the first question."""
    run, encoder = predictor.run, predictor.encoder
    if Need.TRUE_PROGRAMS in run.config.needs:
        raise InputError(f"{run.name} needs true programs, which a typed question lacks")
    known = columns_of(encoder.attributes_from(SCENE))  # the page draws only CLEVR's objects
    reads_our_scenes = run.extractor == SCENE and set(columns_of(ATTRIBUTES)) <= set(known)
    if encoder.reads_pictures or not reads_our_scenes:
        encoder.extractor.regions([Image.new("RGB", (64, 64))])  # or it says why it reads none
