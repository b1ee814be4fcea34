"""`rebuild`: makes the model `clevr` from CLEVR's files and our own renderer."""

import dataclasses
import shutil
from os import PathLike
from pathlib import Path

from smtvqa.core.files import new_folder, require_unused, write_json
from smtvqa.runs.run import ABOUT, CHECKPOINTS
from smtvqa.training.detector import train_on
from smtvqa.training.train import train
from smtvqa.vision.detector.samples import clevr_labels
from smtvqa.vision.extractor import CLEVR, DETECTOR_FILE
from smtvqa.world.generator import generate

FIRST_REAL_IMAGE = 60  # CLOSURE's published training questions are about the ones before it
RENDERED_SCENES, DETECTOR_STEPS = 16_000, 12_000
ASKED_SCENES, ANSWER_STEPS = 30_000, 22_000
ANSWER_SETTINGS = {
    "decline": True,
    "width": 96,
    "generated_questions": 3_000_000,
    "generated_share": 0.8,
    "curriculum": [[0.01, 0.3], [0.03, 0.6], [0.06, 0.9]],
    "hold": 0.3,
    "choose_after": 1.0,  # validation has only CLEVR's templates, which are learned first
}
_RUN_FILES = (ABOUT, CHECKPOINTS["best"], "tokenizer.json", "vocabulary.json")


def rebuild(
    clevr: str | PathLike[str], templates: str | PathLike[str], out: str | PathLike[str]
) -> Path:
    """Returns the new run, `out`/clevr. Run again after a stop, it keeps the finished stages."""
    out = Path(out)
    asked, answerer, rendered = out / "asked", out / "answerer", out / "rendered"
    require_unused(out / CLEVR)
    real = clevr_labels(Path(clevr), first_number=FIRST_REAL_IMAGE)
    if not asked.exists():
        generate(asked, scenes=ASKED_SCENES, templates=templates, hops=2)
    train(
        asked,
        answerer,
        preset="smt-words",
        steps=ANSWER_STEPS,
        settings=ANSWER_SETTINGS,
        resume=answerer.exists(),
    )
    if not (out / DETECTOR_FILE).exists():
        if not rendered.exists():
            generate(rendered, scenes=RENDERED_SCENES, hops=0, questions=1, images=True, seed=2)
        sources = {"rendered": clevr_labels(rendered), "real": real}
        scores = train_on(sources, out / DETECTOR_FILE, size=None, steps=DETECTOR_STEPS, seed=0)
        write_json(
            out / "held-back.json", {name: dataclasses.asdict(it) for name, it in scores.items()}
        )
    with new_folder(out / CLEVR) as folder:
        for path in (out / DETECTOR_FILE, *(answerer / name for name in _RUN_FILES)):
            shutil.copyfile(path, folder / path.name)
    return out / CLEVR
