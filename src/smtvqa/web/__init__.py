"""`serve`: a page on this computer, on which to ask and step through the reasoning."""

from collections.abc import Sequence
from os import PathLike

from smtvqa.core.errors import InputError, missing_extra
from smtvqa.core.schema import ATTRIBUTES
from smtvqa.inference.predictor import Predictor, RunOrPredictor, load, predictor_of, short_names
from smtvqa.models import Need
from smtvqa.vision.extractor import SCENE, columns_of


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
    for predictor in loaded.values():
        require_askable(predictor)
    with missing_extra("serve", "the page"):
        from smtvqa.web.server import run_server
    run_server(loaded, port)


def require_askable(predictor: Predictor) -> None:
    run, encoder = predictor.run, predictor.encoder
    if Need.TRUE_PROGRAMS in run.config.needs:
        raise InputError(f"{run.name} needs true programs, which a typed question lacks")
    known = columns_of(encoder.attributes_from(SCENE))  # the page draws only CLEVR's objects
    if run.extractor != SCENE or not set(columns_of(ATTRIBUTES)) <= set(known):
        _ = encoder.extractor  # which says why it reads no pictures, or is slow to load
