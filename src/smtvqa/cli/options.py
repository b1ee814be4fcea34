"""The arguments and options that several commands share, and their way to the Python API."""

import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from smtvqa.core.errors import InputError

Source = Annotated[
    Path,
    Argument(help="A table of questions, a benchmark's folder or file, or the output of prepare."),
]
RunFolder = Annotated[
    Path, Argument(help="A folder that train wrote, or a shipped run: clevr or photos.")
]
Picture = Annotated[Path, Argument(help="A picture.")]
AskedRun = Annotated[
    Path | None,
    Option(help="A run that reads pictures, or photos for any photograph. Default: clevr."),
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


def keywords(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A command's `locals()`, for the Python function whose parameters have the same names."""
    parsers: dict[str, Callable[[Any], object]] = {
        "columns": parse_columns,
        "settings": parse_assignments,
        "vary": parse_variation,
    }
    return {
        name: (parsers[name](value) if value else None) if name in parsers else value
        for name, value in parameters.items()
        if name != "as_json"
    }


def parse_columns(texts: Iterable[str]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for text in texts:
        role, equals, name = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"--column takes ROLE=NAME, such as image=photo, not {text!r}")
        if columns.setdefault(role.lower(), name) != name:
            raise InputError(f"--column {role} is given twice")
    return columns


def parse_assignments(texts: Iterable[str]) -> dict[str, Any]:
    """Read each `KEY=VALUE`. The value is TOML, or else a bare word."""
    values: dict[str, Any] = {}
    for key, value in map(_assignment, texts):
        if key in values and values[key] != value:
            raise InputError(f"{key} is given twice, as {values[key]} and as {value}")
        values[key] = value
    return values


def _assignment(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise InputError(f"--set takes KEY=VALUE, not {text!r}")
    if value.lower() in ("true", "false"):
        return key, value.lower() == "true"
    padded = f"0{value}" if value.startswith(".") else value
    padded += "0" if value.endswith(".") else ""
    try:
        return key, tomllib.loads(f"value = {padded}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def parse_variation(text: str) -> tuple[str, list[Any]]:
    """Read `KEY=A,B,C`."""
    key, equals, values = text.partition("=")
    if not equals:
        raise InputError(f"--vary takes KEY=A,B,C, not {text!r}")
    key, listed = _assignment(f"{key}=[{values}]")  # whose values may be lists themselves
    if isinstance(listed, list):
        return key, listed
    return key, [_assignment(f"{key}={it}")[1] for it in values.split(",")]
