"""A study's results: its table, as Markdown, CSV and LaTeX, and its plots.

Published figures never share a column with ours.
"""

import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from smtvqa.core.files import csv_text, replacing, write_file
from smtvqa.core.schema import CLOSURE_TESTS
from smtvqa.datasets.scoring import Spread
from smtvqa.studies.plan import Plan, Row

Cell: TypeAlias = Spread | str | int | float | None
_NOT_LIKE_FOR_LIKE = (
    "Published figures are of full-size models on CLEVR's pictures and official questions. "
    "They are not like for like with ours."
)
_SELECTIVITY = "Selectivity is the percentage of a layer's weight that its heaviest module has."
_UNSEEN, _CHOSEN_ON = "unseen pictures", "checkpoint chosen on"
_SHARED = {"on_trained_pictures": "were trained on", "chose_checkpoint": "chose the checkpoint"}
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
}
_LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$"} | {mark: f"\\{mark}" for mark in "&%$#_{}"}


def write_tables(
    name: str, plan: Plan, rows: Sequence[Row], about: str, left_out: Mapping[str, str]
) -> Path:
    cells = [_cells(row, plan) for row in rows]
    if all(row.config.model_name == "smt" for row in rows):
        cells = [own | _selectivities(row, plan) for row, own in zip(rows, cells, strict=True)]
    columns = [
        it
        for it in dict.fromkeys(key for own in cells for key in own)
        if any(own.get(it) for own in cells)
    ]
    columns.sort(key=lambda it: it.startswith("published"))
    by_test = [it for it in columns if it.rpartition(" ")[2] in CLOSURE_TESTS]
    # Markdown and LaTeX are for reading, so the columns for single tests get tables of their own.
    groups = [
        [it for it in columns if it not in by_test],
        *(
            ["model", *own]
            for is_ours in (True, False)
            if (own := [it for it in by_test if it.startswith("published") != is_ours])
        ),
    ]
    tables = [[own, *([_text(row.get(it)) for it in own] for row in cells)] for own in groups]
    budget = (
        f"a budget of {plan.minutes:g} minutes on one core or GPU"
        if plan.minutes
        else f"{plan.steps:,} steps"
        if plan.steps
        else "the length of its preset"
    )
    notes = [
        f"Accuracy in percent, as mean ± standard deviation over runs. Trained on {about}. "
        f"Each run had {budget}. The pictures of val chose the checkpoint, which flatters val.",
        *_shared_pictures(plan, rows),
        *([_SELECTIVITY] if any(it.startswith("selectivity") for it in columns) else []),
        *([_NOT_LIKE_FOR_LIKE] if any(row.published for row in rows) else []),
        *(f"{row} was left out: {reason}." for row, reason in left_out.items()),
    ]
    files = {
        "md": "\n\n".join([*map(_markdown, tables), *map(_markdown_text, notes)]) + "\n",
        "tex": "\n".join([*(f"% {' '.join(it.split())}" for it in notes), *map(_latex, tables)]),
        "csv": csv_text(  # it has no notes
            _for_machines([*columns, _CHOSEN_ON], [it | {_CHOSEN_ON: "val"} for it in cells])
        ),
    }
    for suffix, text in files.items():
        write_file(plan.out / f"{name}.{suffix}", text.encode())
    return plan.out / f"{name}.md"


def accuracies(results: Sequence[Mapping[str, Any]], plan: Plan) -> dict[str, Spread]:
    """On val and on each test, over the runs that were scored on it."""
    found = {
        "val": [it["val"] for it in results],
        f"val, {_UNSEEN}": [it.get("val_on_unseen_pictures") for it in results],
    }
    for label, test in plan.tests.items():
        scored = _scored(results, test.fingerprint)
        found[f"test {label}"] = [it["accuracy"] for it in scored]
        found[f"test {label}, {_UNSEEN}"] = [it.get("on_unseen_pictures") for it in scored]
    return _spreads(found, len(results))


def _spreads(found: Mapping[str, list[Any]], runs: int) -> dict[str, Spread]:
    """Of the figures that every run has."""
    return {
        label: Spread.of(values)
        for label, values in found.items()
        if len(values) == runs > 0 and None not in values
    }


def _shared_pictures(plan: Plan, rows: Sequence[Row]) -> Iterable[str]:
    results = [result for row in rows for result in plan.results(row)]
    for label, test in plan.tests.items():
        scored = _scored(results, test.fingerprint)
        for key, which in _SHARED.items():
            if count := max((it.get(key) or 0 for it in scored), default=0):
                yield f"Questions of test {label} about pictures that {which}: {count:,}."


def _scored(results: Sequence[Mapping[str, Any]], fingerprint: str) -> list[Mapping[str, Any]]:
    return [scores for result in results if (scores := result["tests"].get(fingerprint))]


def _cells(row: Row, plan: Plan) -> dict[str, Cell]:
    results = plan.results(row)
    cells: dict[str, Cell] = {
        "model": row.name,
        "preset": row.config.preset,
        "runs": len(results),
        "val": None,
    }
    cells |= dict.fromkeys(f"test {label}" for label in plan.tests) | accuracies(results, plan)
    cells |= dict.fromkeys(("weights", "steps", "minutes", "device", "input", "supervision"))
    if results:
        cells |= {key: results[0][key] for key in ("weights", "steps", "input", "supervision")}
        cells["minutes"] = round(statistics.fmean(it["seconds"] for it in results) / 60, 1)
        cells["device"] = ", ".join(sorted({it["device"] for it in results}))
    for label, test in plan.tests.items():
        if cells[f"test {label}"]:
            scored = _scored(results, test.fingerprint)
            for part in filter(scored[0]["parts"].__contains__, CLOSURE_TESTS):
                cells[f"test {label} {part}"] = Spread.of([it["parts"][part] for it in scored])
    return cells | {f"published {key}": figure for key, figure in row.published.items()}


def _selectivities(row: Row, plan: Plan) -> dict[str, Cell]:
    results = plan.results(row)
    found = {
        f"selectivity on {label}": [
            it.get("selectivity") for it in _scored(results, test.fingerprint)
        ]
        for label, test in plan.tests.items()
    }
    return {**_spreads(found, len(results))}


def _text(cell: Cell) -> str:
    if isinstance(cell, Spread):
        return cell.text
    return "" if cell is None else cell if isinstance(cell, str) else f"{cell:,}"


def _for_machines(
    columns: Sequence[str], cells: Sequence[Mapping[str, Cell]]
) -> Iterable[list[object]]:
    spread = {it for it in columns if any(isinstance(row.get(it), Spread) for row in cells)}
    yield [
        name for it in columns for name in ((f"{it} mean", f"{it} std") if it in spread else (it,))
    ]
    for row in cells:
        line: list[object] = []
        for column in columns:
            cell = row.get(column)
            line += (
                (cell.mean, cell.std)
                if isinstance(cell, Spread)
                else [cell] * (2 if column in spread else 1)
            )
        yield line


def _markdown(table: Sequence[Sequence[str]]) -> str:
    header, *lines = (f"| {' | '.join(map(_markdown_text, row))} |" for row in table)
    return "\n".join([header, "|---" * len(table[0]) + "|", *lines])


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*<>\[\]|&]|(?<!\w)_", r"\\\g<0>", " ".join(text.split()))


def _latex(table: Sequence[Sequence[str]]) -> str:
    header, *lines = (
        " & ".join("{" + "".join(_LATEX.get(it, it) for it in cell) + "}" for cell in row) + r" \\"
        for row in table
    )
    start = rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}"
    return "\n".join([start, r"\hline", header, r"\hline", *lines, r"\hline", r"\end{tabular}", ""])


# A study's plots.

Results = Mapping[str, Sequence[Mapping[str, Any]]]  # by the row's name
_LINES = {"answers": "-", "answers; programs": "--"}  # dotted with programs at test time
_VAL = "val (chose the checkpoint)"
_MARKERS, _MOST_MAPS = "os^", 12
_SHADES = matplotlib.color_sequences["tab20"]
_COLOURS = _SHADES[::2] + _SHADES[1::2]  # the dark ones first


def write_plots(name: str, plan: Plan, rows: Sequence[Row]) -> None:
    if not (results := {row.name: found for row in rows if (found := plan.results(row))}):
        return
    with matplotlib.rc_context({"text.parse_math": False}):  # a test's name may have a $ in it
        figures = {name: _bars(plan, results), f"{name}-time": _curves(plan, results)}
        if name == "figure4" and (maps := _module_maps(plan, results)):
            figures |= {name: maps, f"{name}-accuracy": figures[name]}
        for stem, figure in figures.items():
            with replacing(plan.out / f"{stem}.png") as file:
                figure.savefig(file, format="png", dpi=130)


def _bars(plan: Plan, results: Results) -> Figure:
    spreads = [accuracies(own, plan) for own in results.values()]
    labels = list(dict.fromkeys(label for own in spreads for label in own))
    figure = Figure((8, 1.4 + 0.17 * len(results) * (len(labels) + 1)), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(labels)
    for number, label in enumerate(labels):
        shown = [
            (row + (number + 0.5) * height - 0.4, own[label])
            for row, own in enumerate(spreads)
            if label in own
        ]
        errors = [it.std or 0 for _, it in shown]
        axes.barh(
            [y for y, _ in shown],
            [it.mean for _, it in shown],
            height,
            xerr=errors,
            label=_VAL if label == "val" else label,
        )
    axes.set_yticks(range(len(results)), list(results))
    axes.set(
        xlim=(0, 100),
        ylim=(len(results) - 0.5, -0.5),
        xlabel=f"Accuracy, % (input: {_input(results)})",
    )
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _curves(plan: Plan, results: Results) -> Figure:
    panels = {_VAL: "val_accuracy"} | {label: it.fingerprint for label, it in plan.tests.items()}
    columns, rows = min(len(panels), 2), (len(panels) + 1) // 2
    figure = Figure((2.2 + 4.6 * columns, 0.6 + 4 * rows), layout="constrained")
    all_axes = [figure.add_subplot(rows, columns, n + 1) for n in range(len(panels))]
    for axes, (title, key) in zip(all_axes, panels.items(), strict=True):
        for number, (name, own) in enumerate(results.items()):
            curves = [
                [(it["seconds"] / 60, it[key]) for it in run["curve"]]
                for run in own
                if all(key in it for it in run["curve"])
            ]
            if curves:
                line = _LINES.get(own[0]["supervision"], ":")
                axes.plot(
                    *np.mean(curves, axis=0).T,
                    color=_COLOURS[number % len(_COLOURS)],
                    linestyle=line,
                    marker=_MARKERS[number % len(_MARKERS)],
                    markersize=3,
                    label=name,
                )
        axes.set(title=title, xlabel="Minutes of training", xlim=(0, None), ylim=(0, 102))
        axes.grid(alpha=0.3)
    all_axes[0].set_ylabel(f"Accuracy on a sample, % (input: {_input(results)})")
    has_programs = any(own[0]["supervision"] != "answers" for own in results.values())
    lines = "Dashed: trained on programs\nDotted: reads true programs" if has_programs else None
    figure.legend(
        *all_axes[0].get_legend_handles_labels(),
        loc="outside right center",
        frameon=False,
        title=lines,
        title_fontsize="small",
    )
    return figure


def _module_maps(plan: Plan, results: Results) -> Figure | None:
    """Of each row's first seed, for seeds number their modules differently."""
    scored = (
        {name: own[0]["tests"].get(test.fingerprint) for name, own in results.items()}
        for test in plan.tests.values()
    )
    usable = [own for own in scored if all(it and it["module_weights"] for it in own.values())]
    if not usable:
        return None
    found = next(iter(usable[0].values()))["module_weights"]
    parts = [it for it in dict.fromkeys([*CLOSURE_TESTS, *found]) if it in found][:_MOST_MAPS]
    figure = Figure((1.5 + 1.6 * len(parts), 0.6 + 3.2 * len(results)), layout="constrained")
    grid = figure.subplots(len(results), len(parts), squeeze=False)
    for row, (name, scores) in zip(grid, usable[0].items(), strict=True):
        for axes, part in zip(row, parts, strict=True):
            weights_LM = np.array(scores["module_weights"][part])
            layers, modules = weights_LM.shape
            image = axes.imshow(
                weights_LM,
                vmin=0,
                vmax=1,
                aspect="auto",
                extent=(0.5, modules + 0.5, layers + 0.5, 0.5),
            )
            axes.set_title(f"{part}\n({scores['parts'][part]:.1f})", fontsize="small")
            axes.set_xlabel("Module")
            axes.locator_params(integer=True)
        row[0].set_ylabel(f"{name}\nLayer")
    figure.colorbar(image, ax=grid, label="Mean weight")
    return figure


def _input(results: Results) -> str:
    return str(next(iter(results.values()))[0]["input"])
