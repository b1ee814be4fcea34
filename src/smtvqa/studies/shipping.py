"""`rebuild`: makes the model `clevr` from CLEVR's files and our own renderer."""

import dataclasses
import shutil
from os import PathLike
from pathlib import Path

import numpy as np

from smtvqa.core.files import new_folder, require_unused, write_json
from smtvqa.data.source import Source
from smtvqa.runs.run import ABOUT, CHECKPOINTS
from smtvqa.training.detector import train_on
from smtvqa.training.train import train
from smtvqa.vision.detector.samples import clevr_labels
from smtvqa.vision.extractor import CLEVR, DETECTOR_FILE
from smtvqa.world.generator import generate

FIRST_REAL_IMAGE = 60  # CLOSURE's published training questions are about the ones before it
RENDERED_SCENES, DETECTOR_STEPS = 16_000, 12_000
ASKED_SCENES, ANSWER_STEPS = 20_000, 7000
# Our grammar's words are rare beside CLEVR's, and the usual lasso would prune their cues.
ANSWER_SETTINGS = {
    "decline": True,
    "lasso": 1e-4,
    "choose_after": 0.5,
    "validation_questions": 8000,
}
# In "as many as", "as" does another job than in "the same as", which is far more common.
RARE_WORDING, REPEATS = " as many ", 5
# With one hop at most, these are the only compositions of CLOSURE that our grammar can make.
CLOSURE_COMPOSITIONS = ("union(same_*)", "equal_*(same_*)")
_RUN_FILES = (ABOUT, CHECKPOINTS["best"], "tokenizer.json", "vocabulary.json")


def rebuild(
    clevr: str | PathLike[str], templates: str | PathLike[str], out: str | PathLike[str]
) -> Path:
    """Returns the new run, `out`/clevr. Run again after a stop, it keeps the finished stages."""
    out = Path(out)
    asked, answerer, rendered = out / "asked", out / "answerer", out / "rendered"
    weighted = out / "weighted"
    require_unused(out / CLEVR)
    real = clevr_labels(Path(clevr), first_number=FIRST_REAL_IMAGE)
    if not asked.exists():
        generate(
            asked, scenes=ASKED_SCENES, templates=templates, hops=1, hold_out=CLOSURE_COMPOSITIONS
        )
    if not weighted.exists():
        _repeat_rare_wording(Source(asked), weighted)
    train(
        weighted,
        answerer,
        preset="smt-sets",
        steps=ANSWER_STEPS,
        settings=ANSWER_SETTINGS,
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


def _repeat_rare_wording(source: Source, out: Path) -> None:
    split = source.split("train")
    rare = np.flatnonzero([RARE_WORDING in question for question in split.column("question")])
    rows = np.concatenate([np.arange(len(split)), np.tile(rare, REPEATS - 1)])
    source.save_prepared({"train": split.take(rows), "val": source.split("val")}, out)
