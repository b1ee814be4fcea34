"""The commands that train."""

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
    Images,
    Scenes,
    SkipUnusable,
    Source,
    keywords,
)
from smtvqa.presets import DEFAULT_PRESET, all_presets


def train(
    source: Source,
    out: Annotated[Path, Option(help="A new folder for the run.")],
    preset: Annotated[
        str | None, Option(help=f"See presets, or a .toml file. Default: {DEFAULT_PRESET}.")
    ] = None,
    features: Features = None,
    scenes: Scenes = None,
    images: Images = None,
    columns: Columns = None,
    skip_unusable: SkipUnusable = False,
    split: Annotated[str | None, Option(help="The split to train on. Default: train.")] = None,
    val_split: Annotated[
        str | None, Option(help="Default: val, or else a tenth of the pictures.")
    ] = None,
    from_run: Annotated[
        Path | None, Option("--from", help="Fine-tune this run, or clevr, the shipped model.")
    ] = None,
    embeddings: Embeddings = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    steps: Annotated[
        int | None, Option(help="The length of the run. Default: the preset's.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Also write the metrics as events, in the run's folder.")
    ] = False,
) -> None:
    """Train a model from questions and answers."""
    done = smtvqa.train(**keywords(locals()))
    print(
        f"{done.folder}: {done.steps:,} steps in {done.seconds:,.0f} s. "
        f"Best validation accuracy: {done.val_accuracy:.1f}% at step {done.best_step:,}, "
        "on the pictures that chose the checkpoint."
    )


def presets(as_json: AsJson = False) -> None:
    """List the presets, with the models of installed packages. --json adds their settings."""
    if as_json:
        tables.print_json([dataclasses.asdict(preset) for preset in all_presets()])
    else:
        rows = [(preset.name, preset.description) for preset in all_presets()]
        tables.print_table(("preset", ""), rows, numbers=False)


def study(
    name: Annotated[str, Argument(help="table1, table2, table3, figure4 or sweep.")],
    data: Annotated[Path, Option(help="The SOURCE to train and validate on.")],
    out: Annotated[Path, Option(help="A folder. Studies in one folder share their runs.")],
    tests: Annotated[
        list[Path] | None, Option("--test", help="A SOURCE to score on. Repeatable.")
    ] = None,
    features: Features = None,
    scenes: Annotated[
        Path | None, Option(help="For tests that have none. Default: --data's.")
    ] = None,
    images: Annotated[
        Path | None, Option(help="For tests that have none. Default: --data's.")
    ] = None,
    seeds: Annotated[int, Option(help="Each row gets the seeds from 0 to one less.")] = 3,
    minutes: Annotated[float | None, Option(help="Each run's budget, on one core or GPU.")] = None,
    steps: Annotated[
        int | None, Option(help="Or each run's length. Default: its preset's.")
    ] = None,
    paper: Annotated[bool, Option("--paper", help="Use the published sizes.")] = False,
    only: Annotated[list[str] | None, Option(help="Train only this row. Repeatable.")] = None,
    preset: Annotated[
        str | None, Option(help="For sweep (default: smt-small), or one more row for table1.")
    ] = None,
    vary: Annotated[
        str | None, Option(metavar="KEY=A,B,C", help="For sweep. Default: modules=1,2,4.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="For each row that has it. Repeatable."),
    ] = None,
    jobs: Annotated[
        int | None, Option(help="Runs side by side. Default: one a GPU, or a core.")
    ] = None,
) -> None:
    """Run one of the paper's experiments, and write its table and plots. Run it again to go on."""
    table = smtvqa.study(**keywords(locals()))
    print(table.read_text("utf-8"))


def train_detector(
    labels: Annotated[
        list[Path], Argument(help="COCO JSON files, or CLEVR folders with pictures.")
    ],
    out: Annotated[Path, Option(help="A new .safetensors file, for use with --features.")],
    images: Annotated[
        Path | None, Option(help="The pictures' folder. Default: the COCO file's.")
    ] = None,
    size: Annotated[
        int | None, Option(help="The shorter side at which it sees pictures. Default: about 160.")
    ] = None,
    recolor: Annotated[
        str | None,
        Option(
            metavar="ATTRIBUTE",
            help="The attribute that is a colour. The others learn to ignore it.",
        ),
    ] = None,
    steps: int = 2000,
    seed: int = 0,
) -> None:
    """Train a small detector on boxes and their attributes."""
    scores = smtvqa.train_detector(**keywords(locals()))
    tables.print_detector_scores(scores)
    print(f"Use it with --features {out}")


def rebuild(
    clevr: Annotated[Path, Argument(help="A CLEVR folder with train scenes and pictures.")],
    templates: Annotated[Path, Option(help="CLEVR's question templates.")],
    out: Annotated[Path, Option(help="A folder for the data, the stages and the model.")],
) -> None:
    """Train the shipped model, clevr, anew."""
    from smtvqa.studies import shipping

    print(f"The model is in {shipping.rebuild(clevr, templates, out)}.")


COMMANDS = (train, presets, study, train_detector, rebuild)
