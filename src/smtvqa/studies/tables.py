"""A study's table, as Markdown, CSV and LaTeX. Published figures never share a column with ours."""

import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from smtvqa.files import write_file
from smtvqa.schema import CLOSURE_TESTS
from smtvqa.scoring.figures import Spread
from smtvqa.spreadsheets import csv_text
from smtvqa.studies.plan import Plan
from smtvqa.studies.rows import Row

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
    if all(row.recipe.model_name == "smt" for row in rows):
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
        *[_SELECTIVITY] * any(it.startswith("selectivity") for it in columns),
        *[_NOT_LIKE_FOR_LIKE] * any(row.published for row in rows),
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
    return {
        label: Spread.of(values)
        for label, values in found.items()
        if len(values) == len(results) > 0 and None not in values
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
        "preset": row.preset,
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
        if f"test {label}" in accuracies(results, plan):
            scored = _scored(results, test.fingerprint)
            for part in filter(scored[0]["parts"].__contains__, CLOSURE_TESTS):
                cells[f"test {label} {part}"] = Spread.of([it["parts"][part] for it in scored])
    return cells | {f"published {key}": figure for key, figure in row.published.items()}


def _selectivities(row: Row, plan: Plan) -> dict[str, Cell]:
    results = plan.results(row)
    found = {
        label: [
            it["selectivity"] for it in _scored(results, test.fingerprint) if it.get("selectivity")
        ]
        for label, test in plan.tests.items()
    }
    return {
        f"selectivity on {label}": Spread.of(values)
        for label, values in found.items()
        if len(values) == len(results) > 0
    }


def _text(cell: Cell) -> str:
    if isinstance(cell, Spread):
        return f"{cell.mean:.1f}" + ("" if cell.std is None else f" ± {cell.std:.1f}")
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
                else [cell] * (1 + (column in spread))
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
