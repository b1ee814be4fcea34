"""The commands that score runs and answers."""

import dataclasses
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import smtvqa
from smtvqa.cli import tables
from smtvqa.cli.options import (
    AsJson,
    Columns,
    Embeddings,
    Features,
    Guess,
    Images,
    PredictedSplit,
    RunFolder,
    Scenes,
    SkipUnusable,
    Source,
    SplitName,
    keywords,
)


def evaluate(
    run: RunFolder,
    source: Source,
    scenes: Scenes = None,
    images: Images = None,
    columns: Columns = None,
    skip_unusable: SkipUnusable = False,
    features: Features = None,
    split: SplitName = None,
    embeddings: Embeddings = None,
    guess: Guess = False,
    checkpoint: Annotated[str, Option(help="best or last.")] = "best",
    as_json: AsJson = False,
) -> None:
    """Score a run, by set and by question type."""
    result = smtvqa.evaluate(**keywords(locals()))
    if as_json:
        tables.print_json(dataclasses.asdict(result))
    else:
        tables.print_evaluation(result)


def compare(
    source: Source,
    runs: Annotated[list[Path], Argument(help="Folders that train wrote.")],
    scenes: Scenes = None,
    images: Images = None,
    columns: Columns = None,
    skip_unusable: SkipUnusable = False,
    features: Features = None,
    split: SplitName = None,
    as_json: AsJson = False,
) -> None:
    """Score several runs, with the mean and spread over seeds."""
    results = smtvqa.compare(**keywords(locals()))
    if as_json:
        tables.print_json([dataclasses.asdict(result) for result in results])
    else:
        tables.print_comparisons(results)


def report(
    runs: Annotated[list[Path], Argument(help="Folders that train wrote, or clevr.")],
    out: Annotated[Path, Option(help="An HTML file.")] = Path("report.html"),
    data: Annotated[
        Path | None, Option(help="A SOURCE, for accuracy, mistakes and what the runs learned.")
    ] = None,
    scenes: Scenes = None,
    images: Images = None,
    columns: Columns = None,
    skip_unusable: SkipUnusable = False,
    features: Features = None,
    split: SplitName = None,
    embeddings: Embeddings = None,
    guess: Guess = False,
) -> None:
    """Write a page on one run or several: curves, accuracy, mistakes and what they learned."""
    path = smtvqa.report(**keywords(locals()))
    print(f"The report is in {path}")


def predict(
    run: RunFolder,
    source: Source,
    out: Annotated[Path, Option(help="A new file.")],
    format: Annotated[
        str | None,
        Option(help="jsonl, csv, or a submission: clevr, vqa, gqa. Default: jsonl, or by .csv."),
    ] = None,
    scenes: Scenes = None,
    images: Images = None,
    columns: Columns = None,
    skip_unusable: SkipUnusable = False,
    features: Features = None,
    split: PredictedSplit = None,
    embeddings: Embeddings = None,
    guess: Guess = False,
) -> None:
    """Write a run's answers to a file. The questions need no answers."""
    records = smtvqa.predict(**keywords(locals()))
    print(f"{out}: {len(records):,} answers")


def score(
    predictions: Annotated[Path, Argument(help="Answers in any format that predict writes.")],
    source: Source,
    columns: Columns = None,
    split: SplitName = None,
    as_json: AsJson = False,
) -> None:
    """Score a file of answers, from any model, by the rule of the source's benchmark."""
    result = smtvqa.score(**keywords(locals()))
    if as_json:
        tables.print_json(dataclasses.asdict(result))
    else:
        tables.print_scores(result)


COMMANDS = (evaluate, compare, report, predict, score)
