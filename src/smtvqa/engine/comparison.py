"""`compare`: several runs on one source, with the mean and spread over seeds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike

from smtvqa.data.sight import Sight
from smtvqa.engine.evaluation import examine, require_same_questions
from smtvqa.engine.matching import source_for
from smtvqa.engine.run import Run
from smtvqa.errors import InputError
from smtvqa.scoring.figures import Score, Spread
from smtvqa.vision.extractor import essence


@dataclass(frozen=True)
class Comparison:
    """Runs that differ in nothing but their seed."""

    name: str
    seeds: list[int]
    accuracy: Spread
    sets: dict[str, Spread]
    templates: dict[str, Spread]
    input: str
    skipped: int
    on_trained_pictures: int
    unseen_pictures: Spread | None
    chose_checkpoint: int | None
    split: str
    scoring: str


def compare(
    source: str | PathLike[str],
    runs: Sequence[str | PathLike[str]],
    *,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    features: str | PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    skip_unusable: bool = False,
    split: str | None = None,
) -> list[Comparison]:
    """Evaluate each run, and give the mean and spread over runs that differ only in their seed."""
    groups: dict[str, dict[int, Run]] = defaultdict(dict)
    for run in map(Run.named, [runs] if isinstance(runs, str | PathLike) else runs):
        if shortfall := run.shortfall():
            raise InputError(f"{shortfall}. Finish it with `train --resume`, or leave it out.")
        seed = run.recipe.training.seed
        fingerprints = [split["fingerprint"] for split in run.data.values()]
        values = run.recipe.decisive_values | {"seed": 0}
        start = (run.started_from or {}).get("weights")
        group = groups[
            repr((run.recipe.model_name, values, fingerprints, essence(run.extractor), start))
        ]
        if seed in group:
            raise InputError(f"{run.folder} repeats {group[seed].folder}: same settings and seed")
        group[seed] = run

    sight = Sight.of(features, scenes, images, skip_unusable)
    comparisons, first_exam = [], None
    for group in groups.values():
        results = []
        for run in group.values():
            exam = examine(run, source_for(run, source, sight, columns), split)
            require_same_questions(first_exam := first_exam or exam, exam)
            results.append(exam.evaluation)
        first = next(iter(group.values()))
        unseen = [it.unseen_pictures.accuracy for it in results if it.unseen_pictures]
        comparisons.append(
            Comparison(
                name=_label(first, [next(iter(other.values())) for other in groups.values()]),
                seeds=list(group),
                accuracy=Spread.of([result.accuracy for result in results]),
                sets=_spreads([result.sets for result in results]),
                templates=_spreads([result.templates for result in results]),
                input=results[0].input,
                skipped=results[0].skipped,
                on_trained_pictures=results[0].on_trained_pictures,
                unseen_pictures=Spread.of(unseen) if unseen else None,
                chose_checkpoint=results[0].chose_checkpoint,
                split=results[0].split,
                scoring=results[0].scoring,
            )
        )
    return comparisons


def _spreads(runs: Sequence[dict[str, Score]]) -> dict[str, Spread]:
    return {name: Spread.of([scores[name].accuracy for scores in runs]) for name in runs[0]}


def _label(run: Run, others: Sequence[Run]) -> str:
    """The preset, and what tells the run from others of that preset."""
    peers = [other for other in others if other.recipe.preset == run.recipe.preset]
    differences = [
        f"{name}={value}"
        for name, value in run.recipe.decisive_values.items()
        if name != "seed" and any(peer.recipe.values[name] != value for peer in peers)
    ]
    if len({essence(peer.extractor) for peer in peers}) > 1:
        differences.append(f"features={run.extractor}")
    elif len({peer.data["train"]["fingerprint"] for peer in peers}) > 1:
        differences.append(f"data={run.data['train']['fingerprint'][:6]}")
    if run.started_from and any(peer.started_from != run.started_from for peer in peers):
        differences.append(f"from={run.started_from.get('run')}")
    return " ".join([run.recipe.preset, *differences])
