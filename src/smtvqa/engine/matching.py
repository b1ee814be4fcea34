"""Opens a source in the way that a run sees, and refuses features that it was not trained on."""

from collections.abc import Mapping
from os import PathLike

from smtvqa.data.sight import Sight
from smtvqa.data.source import Source
from smtvqa.engine.run import Run
from smtvqa.errors import InputError
from smtvqa.vision.extractor import SCENE, input_kind


def source_for(
    run: Run, path: str | PathLike[str], sight: Sight, columns: Mapping[str, str] | None = None
) -> Source:
    source = Source(path, sight, columns, run.reading)
    source.known_words = run.vocabulary.roles
    if source.is_prepared:  # `run.encode` checks each split
        return source
    if sight.identity is None:
        kind = input_kind(run.extractor)
        if kind == "features" and not sight.images:
            raise InputError(
                f"{run.name} was trained on features from {run.extractor!r}. "
                "Name the feature files of these questions with --features."
            )
        if kind != SCENE or sight.images or (run.reads_pictures and source.has_pictures):
            source.sight = sight.through(run.picture_extractor)
    run.require_extractor(source.sight.identity or SCENE, str(path))  # before any long work
    return source
