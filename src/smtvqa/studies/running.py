"""`study`: checks its data, runs what is missing, and writes the tables."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from smtvqa.data.seen import Seen
from smtvqa.data.sight import Sight
from smtvqa.data.source import Source
from smtvqa.data.split import Split
from smtvqa.data.training_splits import training_splits
from smtvqa.engine.guards import sole_writer
from smtvqa.engine.needs import Lacking, require_needs
from smtvqa.errors import InputError, counted, refuse
from smtvqa.presets import read_preset
from smtvqa.progress import say
from smtvqa.studies.plan import Plan, Test
from smtvqa.studies.plots import write_plots
from smtvqa.studies.rows import Row, chosen, rows_of
from smtvqa.studies.scheduling import run_all
from smtvqa.studies.tables import write_tables
from smtvqa.vision.extractor import SCENE, essence


def study(
    name: str,
    *,
    data: str | PathLike[str],
    out: str | PathLike[str],
    tests: Sequence[str | PathLike[str]] = (),
    features: str | PathLike[str] | None = None,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    seeds: int = 3,
    minutes: float | None = None,
    steps: int | None = None,
    paper: bool = False,
    only: Sequence[str] = (),
    preset: str | None = None,
    vary: tuple[str, Sequence[Any]] | None = None,
    settings: Mapping[str, Any] | None = None,
    jobs: int | None = None,
) -> Path:
    """Returns the Markdown table. Run again, it resumes stopped runs and skips finished ones."""
    _require_sense(seeds, minutes, steps, jobs, settings or {})
    rows = rows_of(name, paper=paper, settings=settings or {}, preset=preset, vary=vary)
    to_train = chosen(rows, only)
    if name == "figure4" and not tests:
        raise InputError("figure4 draws the module weights on a test. Name one with --test.")

    source = Source(data, Sight.of(features))
    train, val = training_splits(source, True, Seen())
    named = _named([tests] if isinstance(tests, str | PathLike) else tests)
    opened = {
        label: _test(path, source, train, features, scenes, images) for label, path in named.items()
    }
    plan = Plan(
        Path(out), fspath(data), fspath(features) if features else None, opened, minutes, steps
    )
    extractor = train.provenance.extractor
    plan.claim_folder(
        {
            "train": train.provenance.fingerprint,
            "val": val.provenance.fingerprint,
            "features": essence(extractor),
        }
    )
    with sole_writer(plan.out):
        _require_same_presets(plan, rows)
        left_out = {row.name: reason for row in rows if (reason := _lack(row, train, val))}
        wanted = [
            (row, seed) for seed in range(seeds) for row in to_train if row.name not in left_out
        ]
        waiting = [it for it in wanted if not plan.is_finished(*it)]
        say(
            f"{name}: {counted(len(waiting), 'run')} to do, {len(wanted) - len(waiting):,} finished"
        )
        problems = run_all(plan, waiting, jobs)
        about = f"{len(train):,} questions of {Path(data).resolve().name} (features: {extractor})"
        table = write_tables(name, plan, rows, about, left_out)
        write_plots(name, plan, rows)
    refuse(problems, f"{table} has the other runs. The same command tries these again.")
    return table


def _require_sense(
    seeds: int,
    minutes: float | None,
    steps: int | None,
    jobs: int | None,
    settings: Mapping[str, Any],
) -> None:
    for option, value in {"seeds": seeds, "minutes": minutes, "steps": steps, "jobs": jobs}.items():
        if value is not None and not 0 < value < 1e9:
            raise InputError(f"--{option} must be above 0, not {value}")
    if minutes and steps:
        raise InputError("give --minutes or --steps, not both")
    if "seed" in settings or (settings.keys() & {"steps", "epochs"} and (minutes or steps)):
        raise InputError("--seeds, and --minutes or --steps, decide a study's seeds and lengths")


def _named(tests: Sequence[str | PathLike[str]]) -> dict[str, str]:
    """By their last names, if those tell them apart."""
    paths = list(dict.fromkeys(fspath(it) for it in tests))
    names = [it.name if it.is_dir() else it.stem for it in (Path(path).resolve() for path in paths)]
    return dict(zip(names if len(set(names)) == len(names) else paths, paths, strict=True))


def _test(
    path: str,
    data: Source,
    train: Split,
    features: str | PathLike[str] | None,
    scenes: str | PathLike[str] | None,
    images: str | PathLike[str] | None,
) -> Test:
    """It is opened here, so that it is parsed once, and a fault shows before any training."""
    source, extractor = Source(path), train.provenance.extractor
    name, options = source.split_to_evaluate(), {}
    if not source.is_prepared:
        own, of_data = source.files[name], data.files.get(data.split_to_validate() or "")
        wanted, given = ("scenes", scenes) if extractor == SCENE else ("images", images)
        found = getattr(own, wanted) or given or (getattr(of_data, wanted) if of_data else None)
        options = {"features": fspath(features)} if features else {}
        if found and not data.sight.feature_files:
            options[wanted] = fspath(found)
        sight = Test(path, "", options).sight
        source = Source(
            path, sight.through(data.sight.extractor) if data.sight.extractor else sight
        )
    made = source.split(name, "all").provenance
    if essence(made.extractor) != essence(extractor):
        raise InputError(
            f"{path} has features from {made.extractor!r}, and {data.path} from {extractor!r}"
        )
    return Test(path, made.fingerprint, options)


def _lack(row: Row, train: Split, val: Split) -> str | None:
    try:
        require_needs(row.recipe, train, to_train=True)
        require_needs(row.recipe, val, to_train=False)
    except Lacking as error:
        say(f"leaving out {row.name}: {error}")
        return str(error)
    return None


def _require_same_presets(plan: Plan, rows: Sequence[Row]) -> None:
    for row in rows:
        now = row.recipe
        for result in plan.results(row):
            before = now.from_values(row.preset, now.model_name, result["settings"]).decisive_values
            changed = [
                key
                for key, it in now.decisive_values.items()
                if key not in ("seed", "steps", "epochs", *read_preset(row.preset).few_pictures)
                and before[key] != it
            ]
            if changed:
                raise InputError(
                    f"{plan.results_folder(row)} is from when {row.preset} had another "
                    f"{changed[0]}. Delete it and its runs, or choose another folder."
                )
