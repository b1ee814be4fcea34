"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Source = Annotated[
    Path, Argument(help="A CLEVR or CLOSURE folder, a question file, or the output of prepare.")
]
RunFolder = Annotated[
    Path, Argument(help="A folder that train wrote, or clevr, the shipped model.")
]
Features = Annotated[
    str | None,
    Option(
        help="What the model sees: scene (true attributes), clevr (our detector), hf:MODEL, a "
        "detector's file, or feature files. Default: the run's, or scene."
    ),
]
Scenes = Annotated[
    Path | None, Option(help="The CLEVR scene file, where SOURCE has none, as with CLOSURE.")
]
Images = Annotated[Path | None, Option(help="The folder of pictures. Default: SOURCE's own.")]
SkipUnusable = Annotated[
    bool,
    Option(
        "--skip-unusable",
        help="Leave out, and count, questions whose picture or features are missing or damaged.",
    ),
]
SplitName = Annotated[
    str | None, Option(help="Default: val. For CLOSURE: test, or val if there is no test.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
