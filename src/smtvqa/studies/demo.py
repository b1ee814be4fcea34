"""The demo: a small world with one composition held out, three models, and a picture."""

import contextlib
import io
import itertools
from dataclasses import dataclass
from pathlib import Path

from joblib import Parallel, delayed

from smtvqa.core.files import require_unused
from smtvqa.core.progress import say
from smtvqa.data.preparation import prepare
from smtvqa.data.spec import InputSpec
from smtvqa.datasets.layouts import read_questions
from smtvqa.explain.answer import Answer
from smtvqa.inference.evaluation import Evaluation, evaluate, score_run
from smtvqa.inference.predictor import load
from smtvqa.reports import report as reports
from smtvqa.training.train import train
from smtvqa.world.generator import generate

SCENES = 3000
HOLD_OUT = "union(same_*)"
HOLD_OUT_IN_WORDS = '"either ... or" joined with "identical in"'
STEPS = {"question-only": 600, "smt-tiny": None, "smt-sets": 2000}  # None keeps the preset's
SLOWEST = "smt-tiny"
PICTURE_SEED = 7  # none that the shipped model was trained on
_GROUPS = {  # by split
    "test": (
        "Unseen compositions",
        f"with {HOLD_OUT_IN_WORDS}. Training had each of the two, but never both together.",
    ),
    "val": (
        "Seen compositions",
        "like those of training, about the validation scenes, which chose the checkpoints.",
    ),
}


@dataclass(frozen=True)
class DemoScores:
    seen: Evaluation
    unseen: Evaluation


def run_demo(out: Path | None = None) -> tuple[Path, dict[str, DemoScores]]:
    """Returns the folder with the data and the runs, and each preset's scores."""
    numbered = (Path("runs", f"demo-{number}") for number in itertools.count(1))
    folder = out or next(path for path in numbered if not path.exists())
    require_unused(folder)
    generate(folder / "world", scenes=SCENES, hold_out=HOLD_OUT, hops=1)
    prepare(folder / "world", out=folder / "prepared")

    others = dict(STEPS)
    slowest = {SLOWEST: others.pop(SLOWEST)}
    say(f"training {SLOWEST}, and beside it {' and '.join(others)}")
    shown, hidden = Parallel(2)(
        [delayed(_train)(folder, slowest), delayed(_train_quietly)(folder, others)]
    )
    return folder, {preset: (shown | hidden)[preset] for preset in STEPS}


def write_report(folder: Path) -> Path:
    """With our model first."""
    runs, groups = {preset: load(folder / preset) for preset in reversed(STEPS)}, []
    for split, (name, about) in _GROUPS.items():
        opened = [(it, it.open(folder / "prepared", InputSpec())) for it in runs.values()]
        scored_runs = [score_run(predictor, source, split) for predictor, source in opened]
        count = scored_runs[0].evaluation.total
        groups.append(reports.Questions(scored_runs, name, f"{count:,} questions {about}"))
    return reports.write_report(runs, groups, folder / "report.html")


def ask_about_a_picture(folder: Path) -> tuple[Path, str, str, Answer]:
    """A newly rendered picture, a question about it, its true answer, and the shipped model's."""
    generate(folder / "pictures", scenes=1, hops=1, images=True, seed=PICTURE_SEED)
    path = folder / "pictures" / "questions" / "CLEVR_train_questions.json"
    examples = read_questions(path)
    asked = next(
        it for it in examples if it.program and "relate" in {step.function for step in it.program}
    )
    picture = folder / "pictures" / "images" / "train" / asked.image
    return picture, asked.question, str(asked.answer), load().ask(picture, asked.question)


def _train(folder: Path, steps_by_preset: dict[str, int | None]) -> dict[str, DemoScores]:
    data, scores = folder / "prepared", {}
    for preset, steps in steps_by_preset.items():
        run = train(data, folder / preset, preset=preset, steps=steps).folder
        scores[preset] = DemoScores(evaluate(run, data), evaluate(run, data, split="test"))
    return scores


def _train_quietly(folder: Path, steps_by_preset: dict[str, int | None]) -> dict[str, DemoScores]:
    with contextlib.redirect_stderr(io.StringIO()):  # two progress bars would garble each other
        return _train(folder, steps_by_preset)
