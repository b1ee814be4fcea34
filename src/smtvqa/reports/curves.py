"""Learning curves, as pictures to embed."""

import io
import itertools
import warnings
from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.figure import Figure

from smtvqa.explaining.drawing import data_url

Metrics = Sequence[Mapping[str, float]]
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
