"""`predict`, `evaluate` and `compare`: trained runs applied to a source."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from smtvqa.data.sight import Sight
from smtvqa.data.source import Source
from smtvqa.data.split import Split
from smtvqa.engine.declining import reasons_to_decline
from smtvqa.engine.inference import BATCH_SIZE, likeliest_answers
from smtvqa.engine.matching import source_for
from smtvqa.engine.run import Run
from smtvqa.engine.scoring import Score, Spread, question_type, scores_by
from smtvqa.errors import InputError, first_few, unknown_name
from smtvqa.files import write_file
from smtvqa.hardware import best_device
from smtvqa.progress import Progress, say
from smtvqa.schema import CLOSURE_TESTS
from smtvqa.text.parser_model import parser_identity
from smtvqa.vision.extractor import essence, input_kind

PREDICTION_FORMATS = ("jsonl", "clevr")
DECLINED = "unknown"  # where a format needs an answer on every line


@dataclass(frozen=True)
class Evaluation(Score):
    sets: dict[str, Score]
    types: dict[str, Score]
    templates: dict[str, Score]
    coverage: float  # the percentage of questions whose answer the run can give at all
    with_unknown_words: float  # the percentage of questions with a word that training never had
    declined: int  # they count as wrong
    skipped: int  # left out of the total, with `skip_unusable`
    is_mean_of_sets: bool
    input: str
    extractor: str
    split: str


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


def evaluate(
    run: str | PathLike[str],
    source: str | PathLike[str],
    *,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    features: str | PathLike[str] | None = None,
    skip_unusable: bool = False,
    split: str | None = None,
    checkpoint: str = "best",
    batch_size: int = BATCH_SIZE,
) -> Evaluation:
    """Exact-match accuracy. For a CLOSURE folder it is the unweighted mean of the tests."""
    opened = Run.named(run)
    found = source_for(opened, source, Sight.of(features, scenes, images, skip_unusable))
    name = split or found.split_to_evaluate()
    data = _split_for(opened, found, name).answered()
    answers = _answers(opened, data, checkpoint, batch_size)
    truth = data.column("answer")
    right = [a == b for a, b in zip(answers["answer"], truth, strict=True)]

    sets = scores_by(data.column("set"), right)
    if found.is_closure and (missing := sorted(CLOSURE_TESTS.keys() - sets.keys())):
        say(f"warning: the mean leaves out {', '.join(missing)}: no <test>_{name}.json was found")
    overall = Score.mean_of(list(sets.values())) if found.is_closure else Score.of(right)
    known = set(opened.vocabulary.answers)
    return Evaluation(
        **vars(overall),
        sets=sets,
        types=scores_by(map(question_type, data.column("last_function"), truth), right),
        templates=scores_by(data.column("template"), right),
        coverage=100 * sum(answer in known for answer in truth) / len(truth),
        with_unknown_words=100 * sum(map(bool, answers["unknown_words"])) / len(truth),
        declined=answers["answer"].count(None),
        skipped=data.provenance.skipped,
        is_mean_of_sets=found.is_closure,
        input=input_kind(data.provenance.extractor),
        extractor=data.provenance.extractor,
        split=name,
    )


def predict(
    run: str | PathLike[str],
    source: str | PathLike[str],
    *,
    out: str | PathLike[str] | None = None,
    format: str = "jsonl",
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    features: str | PathLike[str] | None = None,
    skip_unusable: bool = False,
    split: str | None = None,
) -> list[dict[str, Any]]:
    """One record a question, in the source's order. With `out`, also written to that new file."""
    if format not in PREDICTION_FORMATS:
        raise InputError(unknown_name("format", format, PREDICTION_FORMATS))
    if str(out).endswith(("/", os.sep)):
        raise InputError(f"{out} names a folder. Name a file.")
    if out is not None and Path(out).exists():
        raise InputError(f"{out} already exists, and is never overwritten. Choose another file.")
    opened = Run.named(run)
    found = source_for(opened, source, Sight.of(features, scenes, images, skip_unusable))
    data = _split_for(opened, found, split or found.split_to_evaluate())
    if format == "clevr" and data.provenance.skipped:
        raise InputError("--format clevr matches answers by line, so no question can be left out")
    columns = {name: data.column(name) for name in ("set", "id", "image", "question")}
    columns |= _answers(opened, data, "best", BATCH_SIZE)
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if out is not None:
        words = (answer or DECLINED for answer in columns["answer"])
        lines = map(json.dumps, records) if format == "jsonl" else words
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        write_file(Path(out), "".join(f"{line}\n" for line in lines).encode())
    return records


def compare(
    source: str | PathLike[str],
    runs: Sequence[str | PathLike[str]],
    *,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    features: str | PathLike[str] | None = None,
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
        group = groups[repr((run.recipe.model_name, values, fingerprints, essence(run.extractor)))]
        if seed in group:
            raise InputError(f"{run.folder} repeats {group[seed].folder}: same settings and seed")
        group[seed] = run

    comparisons = []
    for group in groups.values():
        results = [
            evaluate(
                run.folder,
                source,
                scenes=scenes,
                images=images,
                features=features,
                skip_unusable=skip_unusable,
                split=split,
            )
            for run in group.values()
        ]
        first = next(iter(group.values()))
        comparisons.append(
            Comparison(
                name=_label(first, [next(iter(other.values())) for other in groups.values()]),
                seeds=list(group),
                accuracy=Spread.of([result.accuracy for result in results]),
                sets=_spreads([result.sets for result in results]),
                templates=_spreads([result.templates for result in results]),
                input=results[0].input,
                skipped=results[0].skipped,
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
    return " ".join([run.recipe.preset, *differences])


def _split_for(run: Run, source: Source, name: str) -> Split:
    if not source.is_prepared:  # `run.encode` checks too, but only after the time spent parsing
        run.require_parser(parser_identity())
    if shortfall := run.shortfall():
        say(f"warning: {shortfall}")
    return source.split(name)


def _unknown_words(run: Run, data: Split) -> list[list[str]]:
    found = run.vocabulary.unknown_words(data)
    if counts := Counter(word for words in found for word in words):
        commonest = first_few([repr(word) for word, _ in counts.most_common()])
        say(
            f"warning: {sum(map(bool, found)):,} of {len(found):,} questions have words that "
            f"{run.name} was not trained on: {commonest}"
        )
    return found


def _answers(run: Run, data: Split, checkpoint: str, batch_size: int) -> dict[str, list[Any]]:
    """The columns answer, confidence, unknown_words and reason."""
    model = run.load_model(checkpoint).to(best_device())
    with Progress("answering", len(data)) as progress:
        numbers, confidences = likeliest_answers(
            model, run.encode(data), batch_size, progress.advance
        )
    unknown_words = _unknown_words(run, data)
    reasons = reasons_to_decline(run, data, unknown_words)
    given = [
        (None, 0.0) if reason else (run.vocabulary.answers[number], confidence)
        for number, confidence, reason in zip(numbers, confidences.tolist(), reasons, strict=True)
    ]
    return {
        "answer": [answer for answer, _ in given],
        "confidence": [confidence for _, confidence in given],
        "unknown_words": unknown_words,
        "reason": reasons,
    }
