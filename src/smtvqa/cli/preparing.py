"""The commands that make and check data."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import smtvqa
from smtvqa.cli import tables
from smtvqa.cli.options import Columns, Features, Images, Scenes, SkipUnusable, Source, keywords
from smtvqa.core import trust as trusting


def generate(
    out: Annotated[Path, Argument(help="A new folder, which gets CLEVR's layout.")],
    scenes: Annotated[int, Option(help="Training scenes. A tenth as many validate.")] = 1000,
    templates: Annotated[
        Path | None, Option(help="CLEVR's or CLOSURE's templates. Default: the built-in grammar.")
    ] = None,
    hold_out: Annotated[
        list[str] | None,
        Option(
            help="A composition that only the test split has, such as 'union(same_*)'. Repeatable."
        ),
    ] = None,
    hops: Annotated[
        int | None,
        Option(
            help="The most relations in a built-in question, 0 to 3. Default: 2. "
            "With --templates, this adds the built-in grammar to them."
        ),
    ] = None,
    images: Annotated[
        bool, Option("--images", help="Also render pictures, with masks and boxes.")
    ] = False,
    questions: Annotated[int, Option(help="The most questions about one scene.")] = 10,
    cogent: Annotated[
        bool, Option("--cogent", help="Write trainA, valA and valB, which swaps the colours.")
    ] = False,
    seed: int = 0,
) -> None:
    """Generate scenes, and questions with programs and answers."""
    sizes = smtvqa.generate(**keywords(locals()))
    tables.print_sizes(sizes)


def prepare(
    source: Source,
    features: Features = None,
    scenes: Scenes = None,
    images: Images = None,
    columns: Columns = None,
    skip_unusable: SkipUnusable = False,
    split: Annotated[list[str] | None, Option(help="Only this split. Repeatable.")] = None,
    out: Annotated[
        Path | None, Option(help="Also write a portable copy that needs no parser.")
    ] = None,
) -> None:
    """Check the data, parse it and extract features. Otherwise train and evaluate do the work."""
    sizes = smtvqa.prepare(**keywords(locals()), on_check=tables.print_check)
    tables.print_sizes(sizes)


def trust(
    paths: Annotated[list[Path], Argument(help="Word vectors, a network, or where links lead.")],
) -> None:
    """Let runs read these files, and whatever is in these folders."""
    for path in paths:
        trusting.trust(path)
        print(f"Runs may now read {path.resolve()}")


COMMANDS = (generate, prepare, trust)
