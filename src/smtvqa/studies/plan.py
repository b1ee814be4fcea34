"""What each study compares, what was published for it, and what its runs have in common."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from smtvqa.core.errors import InputError, unknown_name
from smtvqa.core.files import read_json, require_unused, short_hash, write_json
from smtvqa.core.schema import CLOSURE_TESTS
from smtvqa.data.spec import InputSpec
from smtvqa.presets import our_presets
from smtvqa.runs.config import RunConfig

STUDIES = ("table1", "table2", "table3", "figure4", "sweep")
SMT_PAPER, IPRM, OWN = "Kamata et al.", "Jaiswal et al.", "its authors"
DEFAULT_SWEEP = ("modules", (1, 2, 4))
_STRONGER = 100  # the paper does not give Fig. 4(b)'s weights, and at 10 the modules still mix


@dataclass(frozen=True)
class Row:
    name: str
    preset: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    published: Mapping[str, str] = field(default_factory=dict)  # by column, and `source`

    @property
    def config(self) -> RunConfig:
        return RunConfig.from_preset(self.preset).overridden(self.settings)

    @property
    def levels_off(self) -> bool:
        """Whether it has nothing left to learn at its preset's length, and so takes no more."""
        return self.preset in ("question-only", "smt-sets", "smt-words", "ns-vqa")

    @property
    def folder_name(self) -> str:
        """The same for rows that train alike, in whichever study."""
        values, usual = self.config.decisive_values, RunConfig.from_preset(self.preset)
        changed = sorted((name, it) for name, it in values.items() if it != usual.values[name])
        readable = re.sub(
            r"[^\w.-]+", "-", " ".join([usual.preset, *(f"{k} {v}" for k, v in changed)])
        )
        return f"{readable[:60].lower()}-{short_hash(changed)[:6]}" if changed else usual.preset


def _overall(source: str, clevr: str = "", closure: str = "") -> dict[str, str]:
    return {"CLEVR val": clevr, "CLOSURE": closure, "source": source}


def _by_test(figures: str, clevr: str = "", closure: str = "") -> dict[str, str]:
    by_test = dict(zip(CLOSURE_TESTS, figures.replace("±", " ± ").split(","), strict=True))
    return _overall(SMT_PAPER, clevr, closure) | by_test


_TABLE_1 = [
    Row("Question only", "question-only"),
    Row("MAC", "mac", published=_overall(SMT_PAPER, "99.1", "71.6")),
    Row("FiLM", "film", published=_overall(IPRM, closure="56.9")),
    Row("Stack-NMN", "stack-nmn", published=_overall(OWN, "93.0")),
    Row("ViLBERT", "vilbert", published=_overall(SMT_PAPER, "95.3", "51.2")),
    Row("MDETR", "mdetr", published=_overall(SMT_PAPER, "99.7", "53.3")),
    Row("GLT", "glt", published=_overall(OWN, closure="96.1")),
    Row("RoBERTa", "transformer-small", published=_overall(SMT_PAPER, "98.5 ± 0.03", "65.7 ± 2.1")),
    Row("SMT", "smt-small", published=_overall(SMT_PAPER, "98.3 ± 0.05", "77.0 ± 2.2")),
    Row("smt-sets", "smt-sets"),
    Row("NS-VQA", "ns-vqa", published=_overall(SMT_PAPER, "99.2", "76.4")),
    Row("PG-Vector-NMN", "vector-nmn", published=_overall(SMT_PAPER, "98.8", "71.0")),
    Row("NMN with CoSAtt", "cosatt", published=_overall(SMT_PAPER, "98.9", "88.0")),
    Row("GT-Vector-NMN", "vector-nmn-gt"),
    Row("TMN", "tmn"),
]
_TABLE_2 = [
    Row(
        "SMT",
        "smt-small",
        {},
        _by_test(
            "66.1±16.1,77.4±3.4,46.5±1.8,93.3±2.3,94.6±1.4,96.1±0.8,64.8±2.0",
            "98.3 ± 0.05",
            "77.0 ± 2.2",
        ),
    ),
    Row(
        "Without parsing",
        "smt-small",
        {"parsing": False},
        _by_test(
            "91.6±3.6,26.0±5.6,36.4±5.9,81.3±6.2,77.8±4.0,98.5±0.2,62.7±0.7",
            "98.5 ± 0.04",
            "67.8 ± 2.6",
        ),
    ),
    Row(
        "Without the two losses",
        "smt-small",
        {"extra_losses": False},
        _by_test(
            "60.9±9.2,77.3±3.9,48.4±4.8,89.9±1.6,92.0±2.1,96.1±0.7,62.6±0.8",
            "98.3 ± 0.01",
            "75.3 ± 1.8",
        ),
    ),
]
_TABLE_3 = [
    Row(
        "26 layers, without parsing",
        "smt-small",
        {"parsing": False, "layers": 26},
        _by_test("86.0,25.6,30.1,83.3,79.5,98.3,62.1"),
    ),
    Row(
        "With the true function",
        "smt-gt-function",
        {},
        _by_test("90.3,41.3,44.0,80.7,76.5,98.6,63.7"),
    ),
    Row(
        "With the true program",
        "smt-gt-program",
        {},
        _by_test("97.4,59.0,44.7,93.8,95.9,99.1,89.3"),
    ),
]
_FIGURE_4 = [
    Row("SMT", "smt-small"),
    Row(
        f"Losses times {_STRONGER}",
        "smt-small",
        {"sparsity": 5e-4 * _STRONGER, "diversity": 5e-5 * _STRONGER},
    ),
]
_FIXED = {"table1": _TABLE_1, "table2": _TABLE_2, "table3": _TABLE_3, "figure4": _FIGURE_4}


def rows_of(
    study: str,
    *,
    paper: bool,
    settings: Mapping[str, Any],
    preset: str | None,
    vary: tuple[str, Sequence[Any]] | None,
) -> list[Row]:
    """`settings` go to each row that has them, below the row's own."""
    if study not in STUDIES:
        raise InputError(unknown_name("study", study, STUDIES))
    if study != "sweep" and vary:
        raise InputError("--vary and its values are for the study sweep")
    if preset and study not in ("sweep", "table1"):
        raise InputError("--preset is for the studies sweep and table1")
    key, values = vary or DEFAULT_SWEEP
    if not values or key in ("seed", "steps", "epochs"):
        raise InputError(
            "--vary needs one value or more, of a setting other than the seed or the length"
        )
    rows = _FIXED.get(study) or [
        Row(f"{key}={it}", preset or "smt-small", {key: it}) for it in values
    ]
    if preset and not vary:
        own = RunConfig.from_preset(preset)
        if study == "table1" and all(row.preset != preset for row in rows):
            rows = [*rows, Row(own.preset, preset)]
        elif study == "sweep" and key not in own.values:
            rows = [Row(own.preset, preset)]
    if paper:
        rows = [replace(row, preset=_at_paper_size(row.preset)) for row in rows]
    usable = [row.config.values.keys() - row.config.model.unused().keys() for row in rows]
    for name in settings.keys() - set().union(*usable):
        raise InputError(f"{study}: {unknown_name('setting', name, set().union(*usable))}")
    rows = [
        replace(
            row,
            settings={name: it for name, it in settings.items() if name in own}
            | dict(row.settings),
        )
        for row, own in zip(rows, usable, strict=True)
    ]
    return list({row.folder_name: row for row in rows}.values())


def chosen(rows: Sequence[Row], only: Sequence[str]) -> list[Row]:
    """By a row's name or its preset."""
    names = {it for row in rows for it in (row.name.lower(), row.preset)}
    for name in only:
        if name.lower() not in names:
            raise InputError(f"--only: {unknown_name('row', name.lower(), names)}")
    wanted = {name.lower() for name in only} or names
    return [row for row in rows if wanted & {row.name.lower(), row.preset}]


def _at_paper_size(preset: str) -> str:
    has_one_size = preset in ("question-only", "smt-sets", "smt-words")
    has_one_size |= preset.endswith("-paper") or preset not in our_presets()
    return (
        preset if has_one_size else f"{preset.removesuffix('-small').removesuffix('-tiny')}-paper"
    )


_CONDITIONS = "study.json"


@dataclass(frozen=True)
class Test:
    path: str
    fingerprint: str  # by which its scores are stored
    options: Mapping[str, str]  # --features, --scenes or --images

    @property
    def inputs(self) -> InputSpec:
        given = self.options.get
        return InputSpec.of(given("features"), given("scenes"), given("images"))


@dataclass(frozen=True)
class Plan:
    """What all runs in a study's folder have in common, and where their files go."""

    out: Path
    data: str
    features: str | None
    tests: Mapping[str, Test]
    minutes: float | None
    steps: int | None

    def run_folder(self, row: Row, seed: int) -> Path:
        return self.out / "runs" / row.folder_name / f"seed-{seed}"

    def results_folder(self, row: Row) -> Path:
        """Its few small files are all that the tables need."""
        return self.out / "results" / row.folder_name

    def result_file(self, row: Row, seed: int) -> Path:
        return self.results_folder(row) / f"seed-{seed}.json"

    def results(self, row: Row) -> list[dict[str, Any]]:
        """Of every seed that has finished, whether or not this command asked for it."""
        found = [read_json(path) for path in self.results_folder(row).glob("seed-*.json")]
        return sorted(found, key=lambda result: result["seed"])

    def is_finished(self, row: Row, seed: int) -> bool:
        path, wanted = self.result_file(row, seed), {it.fingerprint for it in self.tests.values()}
        return path.exists() and wanted <= read_json(path)["tests"].keys()

    def claim_folder(self, conditions: Mapping[str, Any]) -> None:
        """Runs of other data or another budget must never meet in one table."""
        now = {**conditions, "minutes": self.minutes, "steps": self.steps}
        if not (self.out / _CONDITIONS).exists():
            require_unused(self.out)
            self.out.mkdir(parents=True, exist_ok=True)
            write_json(self.out / _CONDITIONS, now)
        before = read_json(self.out / _CONDITIONS)
        if changes := [
            f"{key} was {before.get(key)} and is now {it}"
            for key, it in now.items()
            if before.get(key) != it
        ]:
            raise InputError(
                f"{self.out} holds a study under other conditions: {'; '.join(changes)}. "
                "Choose another folder."
            )
