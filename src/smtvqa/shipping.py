"""`rebuild`: makes the model `clevr` from CLEVR's files and our own renderer."""

import dataclasses
import shutil
from os import PathLike
from pathlib import Path

from smtvqa.engine.detection.labels import clevr_labels
from smtvqa.engine.detection.training import train_on
from smtvqa.engine.run import ABOUT, CHECKPOINTS
from smtvqa.engine.training import train
from smtvqa.files import new_folder, require_unused, write_json
from smtvqa.vision.extractor import CLEVR, DETECTOR_FILE
from smtvqa.world.generator import generate

FIRST_REAL_IMAGE = 60  # CLOSURE's published training questions are about the ones before it
RENDERED_SCENES, DETECTOR_STEPS = 16_000, 12_000
ASKED_SCENES, ANSWER_STEPS = 20_000, 4000
# With one hop at most, these are the only compositions of CLOSURE that our grammar can make.
CLOSURE_COMPOSITIONS = ("union(same_*)", "equal_*(same_*)")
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
        generate(
            asked, scenes=ASKED_SCENES, templates=templates, hops=1, hold_out=CLOSURE_COMPOSITIONS
        )
    settings = {"decline": True}
    train(
        asked,
        answerer,
        preset="smt-sets",
        steps=ANSWER_STEPS,
        settings=settings,
        resume=answerer.exists(),
    )
    if not rendered.exists():
        generate(rendered, scenes=RENDERED_SCENES, hops=0, questions=1, images=True, seed=2)
    if not (out / DETECTOR_FILE).exists():
        sources = {"rendered": clevr_labels(rendered), "real": real}
        scores = train_on(sources, out / DETECTOR_FILE, size=None, steps=DETECTOR_STEPS, seed=0)
        write_json(
            out / "held-back.json", {name: dataclasses.asdict(it) for name, it in scores.items()}
        )
    with new_folder(out / CLEVR) as folder:
        for path in (out / DETECTOR_FILE, *(answerer / name for name in _RUN_FILES)):
            shutil.copyfile(path, folder / path.name)
    return out / CLEVR
