"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from smtvqa.core.errors import InputError

Source = Annotated[
    Path,
    Argument(help="A table of questions, a benchmark's folder or file, or the output of prepare."),
]
RunFolder = Annotated[
    Path, Argument(help="A folder that train wrote, or clevr, the shipped model.")
]
Picture = Annotated[Path, Argument(help="A picture.")]
AskedRun = Annotated[
    Path | None, Option(help="A run that reads pictures. Default: clevr, the shipped model.")
]
Features = Annotated[
    str | None,
    Option(
        help="What the model sees: scene (true attributes), clevr (our detector), hf:MODEL, a "
        "detector's file, or feature files. Default: the run's, or what suits SOURCE."
    ),
]
Scenes = Annotated[
    Path | None, Option(help="A scene file or its folder, where SOURCE has none, as with CLOSURE.")
]
Images = Annotated[Path | None, Option(help="The folder of pictures. Default: SOURCE's own.")]
SkipUnusable = Annotated[
    bool,
    Option(
        "--skip-unusable",
        help="Leave out, and count, questions with a missing or damaged answer, picture or record.",
    ),
]
SplitName = Annotated[
    str | None,
    Option(
        help="Default: val, or a table's split that the run was validated on. "
        "For CLOSURE: test, or else val. For CoGenT: valB."
    ),
]
PredictedSplit = Annotated[
    str | None, Option(help="Default: every row of a table. For a benchmark, as in evaluate.")
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column", metavar="ROLE=NAME", help="A table's column, such as image=photo. Repeatable."
    ),
]
Embeddings = Annotated[
    str | None,
    Option(
        help="Read a new word as the nearest known one, by hf:MODEL, such as "
        "hf:sentence-transformers/all-MiniLM-L6-v2, or by a file of word vectors."
    ),
]
Guess = Annotated[bool, Option("--guess", help="Answer even where the run would decline.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def named_columns(texts: list[str] | None) -> dict[str, str]:
    columns: dict[str, str] = {}
    for text in texts or ():
        role, equals, name = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"--column takes ROLE=NAME, such as image=photo, not {text!r}")
        if columns.setdefault(role.lower(), name) != name:
            raise InputError(f"--column {role} is given twice")
    return columns
