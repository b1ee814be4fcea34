"""A study's plots."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from smtvqa.files import replacing
from smtvqa.schema import CLOSURE_TESTS
from smtvqa.studies.plan import Plan
from smtvqa.studies.rows import Row
from smtvqa.studies.tables import accuracies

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
