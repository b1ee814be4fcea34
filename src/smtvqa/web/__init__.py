"""`serve`: a page on which to ask and step through the reasoning, and an endpoint for programs."""

from collections.abc import Sequence
from os import PathLike

from smtvqa.core.errors import InputError, missing_extra
from smtvqa.inference.predictor import Predictor, RunOrPredictor, load, predictor_of, short_names
from smtvqa.web.subjects import make_ready


def serve(
    runs: str | PathLike[str] | Sequence[RunOrPredictor] = (),
    *,
    port: int = 7860,
    guess: bool = False,
) -> None:
    """One run or two, by default the shipped model. Returns on Ctrl-C."""
    names = [runs] if isinstance(runs, str | PathLike) else runs
    if len(names) > 2:
        raise InputError(
            f"the page compares two runs, not {len(names)}. `report` takes any number."
        )
    if not 0 <= port < 2**16:
        raise InputError(f"--port must be from 0 to 65535, not {port}")
    opened = [it if isinstance(it, Predictor) else load(it) for it in names] or [load()]
    loaded = short_names(predictor_of(it, guess=guess) for it in opened)
    with missing_extra("serve", "the page"):
        from smtvqa.web.server import run_server
    for predictor in loaded.values():
        make_ready(predictor)
    run_server(loaded, port)
