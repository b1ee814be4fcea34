"""`report`: gathers the parts of the page for one run or several."""

import io
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from smtvqa.core.errors import InputError, counted
from smtvqa.data.rows import repeatable
from smtvqa.data.source import SourceLike
from smtvqa.data.spec import InputSpec
from smtvqa.explain import pages
from smtvqa.explain.drawing import data_url
from smtvqa.inference.evaluation import ScoredRun, require_same_questions, score_run
from smtvqa.inference.predictor import Predictor, RunOrPredictor, predictor_of, short_names
from smtvqa.reports.findings import accuracy_tables, learned_by, mistakes_in
from smtvqa.runs.compatibility import split_for_refitted
from smtvqa.runs.requirements import supervision
from smtvqa.runs.run import CHECKPOINTS, Run

Metrics = Sequence[Mapping[str, float]]

_FOLDERS = re.compile(r"(?<=^hf:)/.*/")  # of a local network: the page may be shared


@dataclass(frozen=True)
class Questions:
    """One group of questions, as each run answered it."""

    scored_runs: Sequence[ScoredRun]
    name: str = ""  # these two are needed where a report has several groups
    about: str = ""


def report(
    runs: str | PathLike[str] | Sequence[RunOrPredictor],
    *,
    out: str | PathLike[str],
    data: SourceLike | None = None,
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
    named = [runs] if isinstance(runs, str | PathLike) else runs
    opened = short_names(map(predictor_of, named))
    scored_runs: list[ScoredRun] = []
    if (data := repeatable(data)) is not None:
        inputs = InputSpec.of(features, scenes, images, columns, skip_unusable)
        for predictor in (predictor_of(it, embeddings, guess) for it in opened.values()):
            found = predictor.open(data, inputs)
            name = split or split_for_refitted((it.run for it in opened.values()), found)
            scored_runs.append(score_run(predictor, found, name))
            require_same_questions(scored_runs[0], scored_runs[-1])
    elif any((scenes, images, features, columns, skip_unusable, split, embeddings, guess)):
        raise InputError("these options describe questions. Name the questions with --data.")
    return write_report(opened, [Questions(scored_runs)] if scored_runs else [], out)


def write_report(opened: Mapping[str, Predictor], groups: Sequence[Questions], out: Path) -> Path:
    """The first group is broken down. All have their accuracy and their mistakes shown."""
    scored_runs = groups[0].scored_runs if groups else []
    differing = _differing_settings([it.run for it in opened.values()])
    parts = [
        _about_run(name, predictor, scored_runs[n] if scored_runs else None, differing)
        for n, (name, predictor) in enumerate(opened.items())
    ]
    title = f"Report on {', '.join(opened)}"
    body = pages.render(
        "report",
        title=title,
        runs=parts,
        groups=groups,
        mistakes=[[mistakes_in(it) for it in group.scored_runs] for group in groups],
        curves=curves({name: it.run.metrics() or [] for name, it in opened.items()}),
        accuracy=accuracy_tables(scored_runs) if scored_runs else None,
        about=_about_questions(scored_runs[0]) if scored_runs else None,
    )
    pages.save(out, title, body)
    return out


def _about_run(
    name: str, predictor: Predictor, scored_run: ScoredRun | None, settings: Sequence[str]
) -> dict[str, Any]:
    predictor = scored_run.predictor if scored_run else predictor
    run = predictor.run
    metrics, has_weights = run.metrics(), (run.folder / CHECKPOINTS["best"]).exists()
    model = predictor.model if has_weights else None
    taught = ("train", "val") if run.config.training.refit else ("train",)
    values = run.config.decisive_values
    facts = {
        "Preset": run.config.preset,
        "Weights": f"{sum(it.numel() for it in model.parameters()):,}" if model else "",
        "Trained on": counted(sum(run.data[it]["questions"] for it in taught), "question"),
        "Features in training": _FOLDERS.sub("", run.extractor.partition("#")[0]),
        "Supervision": supervision(run.config),
        "Training": f"{metrics[-1]['step']:,.0f} steps, {metrics[-1]['seconds']:,.0f}\xa0s"
        if metrics
        else "",
        "Seed": run.config.training.seed,
        **{setting: values.get(setting, "") for setting in settings},
    }
    about = {
        "name": name,
        "facts": facts,
        "shortfall": run.shortfall() and f"{name} is unfinished.",
    }
    if scored_run is None:
        return about
    result = scored_run.evaluation
    is_labelled = result.input == "pixels" and predictor.encoder.attributes_from(result.extractor)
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
        "learned": None if run.is_photos else learned_by(scored_run),
        "result": result,
    }


def _differing_settings(runs: Sequence[Run]) -> list[str]:
    """Between runs of one preset."""
    found = {(run.config.preset, *it) for run in runs for it in run.config.decisive_values.items()}
    counts = Counter((preset, name) for preset, name, _ in found)
    return sorted({name for (_, name), count in counts.items() if count > 1} - {"seed", "steps"})


def _about_questions(scored_run: ScoredRun) -> str:
    result, source = scored_run.evaluation, scored_run.source.path.resolve().name
    skipped = f" Left out as unusable: {result.skipped:,}." if result.skipped else ""
    return f"The {result.split!r} split of {source}, scored by {result.scoring}.{skipped}"


# Learning curves, as pictures to embed.

_PLOTS = {
    "Validation accuracy (chose the checkpoint), %": (
        "val_accuracy",
        "seconds",
        "Seconds of training",
    ),
    "Training loss": ("answer_loss", "step", "Steps"),
}


def curves(metrics: Mapping[str, Metrics]) -> dict[str, str]:
    """From each run's metrics, by its name."""
    if not (recorded := {name: rows for name, rows in metrics.items() if rows}):
        return {}
    # As text, names are drawn by the browser, which has fonts for any script. A $ is no TeX.
    with (
        matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        return {title: _plot(recorded, title, *keys) for title, keys in _PLOTS.items()}


def _plot(metrics: Mapping[str, Metrics], title: str, y: str, x: str, x_label: str) -> str:
    figure = Figure((5, 3.2 + 0.22 * len(metrics)), layout="constrained")
    axes = figure.subplots()
    lines = [
        axes.plot([it[x] for it in rows], [it[y] for it in rows], marker=marker, markersize=4)[0]
        for rows, marker in zip(metrics.values(), itertools.cycle("os^"), strict=False)
    ]
    axes.set(title=title, xlabel=x_label, xlim=(0, None), ylim=(0, None))
    axes.grid(alpha=0.3)
    figure.legend(lines, list(metrics), loc="outside lower left", frameon=False)
    figure.savefig(file := io.BytesIO(), format="svg")
    return data_url("image/svg+xml", file.getvalue())
