"""`rebuild`: makes the model `clevr` from CLEVR's files and our own renderer."""

import dataclasses
import shutil
from os import PathLike
from pathlib import Path
from random import Random

from smtvqa.core.files import new_folder, read_json, require_unused, write_json
from smtvqa.core.schema import answer_text
from smtvqa.datasets.layouts import read_questions
from smtvqa.datasets.scenes import read_scenes
from smtvqa.runs.run import ABOUT, CHECKPOINTS
from smtvqa.training.detector import train_on
from smtvqa.training.generated import PICTURES_A_QUESTION
from smtvqa.training.train import train
from smtvqa.vision.detector.samples import clevr_labels
from smtvqa.vision.extractor import CLEVR, DETECTOR_FILE
from smtvqa.world.generator import generate
from smtvqa.world.programs import IllPosed, SceneIndex, run

FIRST_REAL_IMAGE = 60  # CLOSURE's published training questions are about the ones before it
RENDERED_SCENES, DETECTOR_STEPS = 16_000, 12_000
ASKED_SCENES, ANSWER_STEPS = 30_000, 14_000
REPEATED_QUESTIONS, SCENES_TRIED = 60_000, 150
ANSWER_SETTINGS = {
    "decline": True,
    "width": 96,
    "least_agreement": 0.85,
    "generated_questions": 2_400_000,
    "generated_share": 0.8,
    "curriculum": [[0.025, 0.3], [0.06, 0.6], [0.12, 0.9]],
    "hold": 0.5,
    "choose_after": 1.0,  # validation has only CLEVR's templates, which are learned first
}
_RUN_FILES = (ABOUT, CHECKPOINTS["best"], "tokenizer.json", "vocabulary.json")


def rebuild(
    clevr: str | PathLike[str], templates: str | PathLike[str], out: str | PathLike[str]
) -> Path:
    """Returns the new run, `out`/clevr. Run again after a stop, it keeps the finished stages."""
    out = Path(out)
    asked, answerer, rendered = out / "asked", out / "answerer", out / "rendered"
    repeated = out / "repeated"
    require_unused(out / CLEVR)
    real = clevr_labels(Path(clevr), first_number=FIRST_REAL_IMAGE)
    if not asked.exists():
        generate(asked, scenes=ASKED_SCENES, templates=templates, hops=2)
    if not repeated.exists():
        _ask_of_more_scenes(asked, repeated)
    train(
        repeated,
        answerer,
        preset="smt-words",
        steps=ANSWER_STEPS,
        settings=ANSWER_SETTINGS,
        resume=answerer.exists(),
    )
    if not (out / DETECTOR_FILE).exists():
        if not rendered.exists():
            generate(rendered, scenes=RENDERED_SCENES, hops=0, questions=1, images=True, seed=2)
        sources = {"rendered": {"train": clevr_labels(rendered)}, "real": {"train": real}}
        scores = train_on(sources, out / DETECTOR_FILE, size=None, steps=DETECTOR_STEPS, seed=0)
        write_json(
            out / "held-back.json", {name: dataclasses.asdict(it) for name, it in scores.items()}
        )
    with new_folder(out / CLEVR) as folder:
        for path in (out / DETECTOR_FILE, *(answerer / name for name in _RUN_FILES)):
            shutil.copyfile(path, folder / path.name)
    return out / CLEVR


def _ask_of_more_scenes(asked: Path, out: Path) -> None:
    """A lone yes or no teaches little, so each question gets several answers."""
    name = Path("questions", "CLEVR_train_questions.json")
    scenes = read_scenes(asked / "scenes" / "CLEVR_train_scenes.json").scenes
    indexes = {image: SceneIndex(it) for image, it in scenes.items()}
    examples, images, rows = [*read_questions(asked / name)], [*scenes], []
    rng = Random(0)
    for it in rng.sample(examples, min(REPEATED_QUESTIONS, len(examples))):
        answers = {it.image: it.answer}
        for image in rng.choices(images, k=SCENES_TRIED):
            try:
                answer = answer_text(run(it.program or (), indexes[image]))
            except IllPosed:
                continue
            if [*answers.values()].count(answer) < PICTURES_A_QUESTION / 2:
                answers[image] = answer
            if len(answers) == PICTURES_A_QUESTION:
                break
        if {*answers.values()} not in ({"yes"}, {"no"}):
            rows += [
                {"image_filename": image, "question": it.question, "answer": answer}
                for image, answer in answers.items()
            ]
    with new_folder(out) as folder:
        shutil.copytree(asked, folder, dirs_exist_ok=True)
        header = {
            key: value for key, value in read_json(asked / name).items() if key != "questions"
        }
        write_json(folder / name, header | {"questions": rows})
