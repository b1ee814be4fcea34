"""`report`: gathers the parts of the page for one run or several."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from smtvqa.data.sight import Sight
from smtvqa.engine.answering import adjusted
from smtvqa.engine.evaluation import Exam, examine, require_same_questions
from smtvqa.engine.matching import source_for
from smtvqa.engine.needs import supervision
from smtvqa.engine.run import CHECKPOINTS, Run, short_names
from smtvqa.errors import InputError, counted
from smtvqa.explaining import pages
from smtvqa.hardware import best_device
from smtvqa.reports.accuracy import accuracy_tables
from smtvqa.reports.curves import curves
from smtvqa.reports.learned import learned_by
from smtvqa.reports.mistakes import mistakes_in

_FOLDERS = re.compile(r"(?<=^hf:)/.*/")  # of a local network: the page may be shared


def report(
    runs: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    out: str | PathLike[str],
    data: str | PathLike[str] | None = None,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    features: str | PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    skip_unusable: bool = False,
    split: str | None = None,
    embeddings: str | PathLike[str] | None = None,
    guess: bool = False,
) -> Path:
    """Write one HTML file that needs nothing else. Without `data` it has only the training."""
    pages.require_replaceable(out := Path(out))
    opened = short_names(map(Run.named, [runs] if isinstance(runs, str | PathLike) else runs))
    exams: list[Exam] = []
    if data is not None:
        sight = Sight.of(features, scenes, images, skip_unusable)
        for run in (adjusted(it, embeddings, guess) for it in opened.values()):
            exams.append(examine(run, source_for(run, data, sight, columns), split))
            require_same_questions(exams[0], exams[-1])
    elif any((scenes, images, features, columns, skip_unusable, split, embeddings, guess)):
        raise InputError("these options describe questions. Name the questions with --data.")

    differing = _differing_settings(list(opened.values()))
    parts = [
        _about_run(name, run, exams[n] if exams else None, differing)
        for n, (name, run) in enumerate(opened.items())
    ]
    title = f"Report on {', '.join(opened)}"
    body = pages.render(
        "report",
        title=title,
        runs=parts,
        curves=curves({name: run.metrics() or [] for name, run in opened.items()}),
        accuracy=accuracy_tables(exams) if exams else None,
        about=_about_questions(exams[0]) if exams else None,
    )
    pages.save(out, title, body)
    return out


def _about_run(name: str, run: Run, exam: Exam | None, settings: Sequence[str]) -> dict[str, Any]:
    metrics, has_weights = run.metrics(), (run.folder / CHECKPOINTS["best"]).exists()
    model = run.load_model().to(best_device()) if has_weights else None
    trained, values = run.data["train"], run.recipe.decisive_values
    facts = {
        "Preset": run.recipe.preset,
        "Weights": f"{sum(it.numel() for it in model.parameters()):,}" if model else "",
        "Trained on": counted(trained["questions"], "question"),
        "Features in training": _FOLDERS.sub("", run.extractor.partition("#")[0]),
        "Supervision": supervision(run.recipe),
        "Training": f"{metrics[-1]['step']:,.0f} steps, {metrics[-1]['seconds']:,.0f}\xa0s"
        if metrics
        else "",
        "Seed": run.recipe.training.seed,
        **{setting: values.get(setting, "") for setting in settings},
    }
    about = {
        "name": name,
        "facts": facts,
        "shortfall": run.shortfall() and f"{name} is unfinished.",
    }
    if exam is None or model is None:
        return about
    result = exam.evaluation
    is_labelled = result.input == "pixels" and run.attributes_from(result.extractor)
    facts["Input here"] = "pixels, by a detector trained on labels" if is_labelled else result.input
    facts["Accuracy here"] = f"{result.accuracy:.1f}%" + (
        ", with pictures that it was trained on"
        if result.on_trained_pictures
        else ", with pictures that chose the checkpoint"
        if result.chose_checkpoint
        else ""
    )
    facts["Declined, so wrong"] = f"{result.declined:,}"
    facts["With unknown words"] = f"{result.with_unknown_words:.1f}%"
    return about | {
        "mistakes": mistakes_in(exam, model),
        "learned": learned_by(exam, model),
        "result": result,
    }


def _differing_settings(runs: Sequence[Run]) -> list[str]:
    """Between runs of one preset."""
    found = {(run.recipe.preset, *it) for run in runs for it in run.recipe.decisive_values.items()}
    counts = Counter((preset, name) for preset, name, _ in found)
    return sorted({name for (_, name), count in counts.items() if count > 1} - {"seed", "steps"})


def _about_questions(exam: Exam) -> str:
    result, source = exam.evaluation, exam.source.path.resolve().name
    skipped = f" Left out as unusable: {result.skipped:,}." if result.skipped else ""
    return f"The {result.split!r} split of {source}, scored by {result.scoring}.{skipped}"
