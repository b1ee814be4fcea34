"""The part of a run from boxes that answers: the shipped reader, taught the user's names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from smtvqa.core.errors import InputError
from smtvqa.core.files import short_hash
from smtvqa.core.schema import Attributes, Example, Floats, Regions
from smtvqa.data.naming import Names, wording_for
from smtvqa.data.prepared import Split
from smtvqa.runs.checkpoints import new_model
from smtvqa.runs.config import RunConfig
from smtvqa.runs.run import Run
from smtvqa.text.parser import SPLITTER
from smtvqa.training.fine_tuning import config_from, origin_of
from smtvqa.training.generated import generated_for
from smtvqa.training.renaming import carry_over, vocabulary_for
from smtvqa.training.synonyms import with_synonyms
from smtvqa.training.trainer import Trainer
from smtvqa.vision.extractor import SCENE, columns_of
from smtvqa.world.english import ask_about
from smtvqa.world.english.wording import noun_attribute
from smtvqa.world.layout import PHOTO

USUAL_STEPS = 500
_SETTINGS: dict[str, Any] = {"layout": PHOTO, "anchor": 0.0, "decline": True}
_SETTINGS |= {"choose_after": 1.0, "validations": 2}
_FIXED = {"anchor", "epochs", "layout"}
MOST_CHECKS, _CHECKS_A_PICTURE = 1000, 20
_SCENES_A_STEP, _FEWEST_SCENES, _MOST_SCENES = 4, 40, 2000
_MOST_OBJECTS, _CLASSES_A_SCENE, _SCENES_ALIKE = 10, 4, 100
_MEDIAN_SIDE = 0.18  # of a made-up box, as a share of the picture


@dataclass(frozen=True)
class Questions:
    """With the regions of their pictures, by the names that the examples have for those."""

    source: str
    examples: Sequence[Example]
    regions: Mapping[str, Regions]

    def split(self, extractor: str = SCENE) -> Split:
        rows = [(it.question, it.answer) for it in self.examples]
        return Split.build(
            self.examples,
            self.regions,
            source=self.source,
            fingerprint=short_hash(rows),
            extractor=extractor,
            reads_parses=False,
        )


def answerer_config(
    parent: Run, overrides: Mapping[str, Any], most_steps: int | None = None
) -> RunConfig:
    for name in overrides.keys() & _FIXED:
        raise InputError(f"the setting {name} does not go with boxes. Drop it.")
    steps = min(USUAL_STEPS, most_steps or USUAL_STEPS)
    config = config_from(parent, {**_SETTINGS, "steps": steps, **overrides})
    if not config.training.generates:
        raise InputError("a run from boxes needs generated questions, so neither setting may be 0")
    return config


def trainer_for(
    out: Path,
    config: RunConfig,
    parent: Run,
    attributes: Attributes,
    own: Questions | None,
    checks: Questions | None,
) -> Trainer:
    """At its first step. It learns from any `own` questions too, and validates on the `checks`."""
    settings, vocabulary = config.training, vocabulary_for(attributes, parent.vocabulary)
    count = int(np.clip(_SCENES_A_STEP * settings.steps, _FEWEST_SCENES, _MOST_SCENES))
    scenes = made_up_scenes(attributes, count, settings.seed)
    # A split knows only the pictures that it has a question about.
    stand_ins = [Example("", "", image, "?", "") for image in scenes]
    own = own or Questions("generated questions", [], {})
    whole = Questions(own.source, [*own.examples, *stand_ins], {**own.regions, **scenes}).split()
    run = Run(out, config, vocabulary, SPLITTER, SCENE, {}, origin_of(parent))
    if len(real := whole.take(slice(len(own.examples)))):
        carry_over(named := new_model(run), run, parent)
        vocabulary = with_synonyms(run, real, named).vocabulary
        real = Names(vocabulary.names or {}).read(real)
    generated = generated_for(whole.take(slice(len(own.examples), None)), vocabulary, config)
    for split in filter(len, (real, generated)):
        vocabulary = vocabulary.grown(split, settings.most_tokens, settings.most_answers)
    train = real if len(real) else generated
    checks = checks or asked_about(made_up_scenes(attributes, _FEWEST_SCENES, settings.seed + 1))
    val = checks.split()
    data = {name: _identity(it) for name, it in (("train", train), ("val", val))}
    about = {"questions": len(generated), "fingerprint": generated.provenance.fingerprint}
    run = replace(run, vocabulary=vocabulary, data=data, generated=about if len(real) else None)
    trainer = Trainer(run, train, val, generated if len(real) else None)
    carry_over(trainer.model, run, parent)
    return trainer


def asked_about(regions: Mapping[str, Regions]) -> Questions:
    """By our grammar, and the same for every seed."""
    images, attributes = list(regions), next(iter(regions.values())).attributes or {}
    count = min(MOST_CHECKS, _CHECKS_A_PICTURE * len(images))
    asked = ask_about([*regions.values()], attributes, count, 0, wording=wording_for(attributes))
    examples = [
        Example(str(n), "generated", images[it.picture], it.question, it.answer)
        for n, it in enumerate(asked)
    ]
    return Questions("generated questions", examples, regions)


def labelled_regions(
    described: Sequence[Mapping[str, str]], boxes_N4: Floats, attributes: Attributes
) -> Regions:
    """In the columns of a detector with those attributes."""
    columns = columns_of(attributes)
    has_NV = np.reshape(
        [[it.get(n) == v for n, v in columns] for it in described], (-1, len(columns))
    )
    positions_N2 = Regions.in_boxes(has_NV, boxes_N4).positions_N2
    return Regions(np.hstack([has_NV, positions_N2]), boxes_N4, positions_N2, attributes=attributes)


def made_up_scenes(attributes: Attributes, count: int, seed: int) -> dict[str, Regions]:
    """Random boxes with these labels, about which anything can be asked.

    A user's own would often teach less: a class is rare, or each picture has just one object.
    """
    rng, noun, scenes = np.random.default_rng(seed), noun_attribute(attributes), {}
    classes = np.resize(rng.permutation(attributes[noun]), _CLASSES_A_SCENE * count)
    for n in range(count):
        size = rng.integers(2, _MOST_OBJECTS + 1)
        # A question is put to the scenes that follow too, so those have the same few classes.
        first = n // _SCENES_ALIKE * _CLASSES_A_SCENE
        values = {**attributes, noun: classes[first : first + _CLASSES_A_SCENE].tolist()}
        drawn = {
            name: rng.choice(own, size, p=rng.dirichlet(np.full(len(own), 2))).tolist()
            for name, own in values.items()
        }
        shapes_N2 = rng.lognormal(0, 0.55, (size, 1)) * rng.lognormal(0, 0.35, (size, 2))
        sides_N2 = (_MEDIAN_SIDE * shapes_N2).clip(max=0.8)
        corners_N2 = rng.random((size, 2)) * (1 - sides_N2)
        described = [dict(zip(drawn, it, strict=True)) for it in zip(*drawn.values(), strict=True)]
        boxes_N4 = np.hstack([corners_N2, corners_N2 + sides_N2])
        scenes[f"made-up scene {n:05}"] = labelled_regions(described, boxes_N4, attributes)
    return scenes


def _identity(split: Split) -> dict[str, Any]:
    made = split.provenance
    return {"source": made.source, "fingerprint": made.fingerprint, "questions": len(split)}
