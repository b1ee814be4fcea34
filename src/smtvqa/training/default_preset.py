"""Which preset `train` takes when none is named. It goes by the data, before any long work."""

from collections.abc import Mapping
from typing import Any

import pyarrow.compute as pc

from smtvqa.core.errors import InputError
from smtvqa.core.progress import say
from smtvqa.data.source import Source
from smtvqa.data.splits import split_to_train
from smtvqa.datasets.scoring import answer_key
from smtvqa.presets import DEFAULT_PRESET, PRESET_FOR_LABELS
from smtvqa.runs.config import RunConfig
from smtvqa.vision.extractor import columns_of

LEAST_SHARE = 0.95  # of the answers, that must be ones which labels can give
_MOST_DIGITS = 2  # of a count. A longer number is a year or a code


def taking(overrides: Mapping[str, Any]) -> str:
    """One that has those settings if any has, so that they are checked before the data is read."""
    return PRESET_FOR_LABELS if _takes(PRESET_FOR_LABELS, overrides) else DEFAULT_PRESET


def chosen_for(source: Source, overrides: Mapping[str, Any]) -> str:
    """For a source from `for_training`. It says which, and why."""
    preset, reason = _suited_to(source, str(split_to_train(source)))
    if preset == PRESET_FOR_LABELS and not _takes(preset, overrides):
        preset, reason = DEFAULT_PRESET, "the given settings are its own"
    say(f"using --preset {preset}, for {reason}")
    return preset


def _takes(preset: str, overrides: Mapping[str, Any]) -> bool:
    try:
        RunConfig.from_preset(preset).overridden(overrides)
    except InputError:
        return False
    return True


def _suited_to(source: Source, name: str) -> tuple[str, str]:
    questions = source.table(name)[0] if source.is_prepared else source.questions(name).table
    if not (labels := source.labels(name)):
        return DEFAULT_PRESET, "the regions have no labels"
    if questions["program"].null_count < len(questions):
        return DEFAULT_PRESET, "the questions have programs, and so come from templates"
    words = {"yes", "no", *(answer_key(value) for _, value in columns_of(labels))}
    answers = pc.value_counts(questions["answer"].drop_null()).to_pylist()
    given = sum(
        it["counts"]
        for it in answers
        if (key := answer_key(it["values"])) in words
        or (key.isdecimal() and len(key) <= _MOST_DIGITS)
    )
    share = given / max(1, sum(it["counts"] for it in answers))
    kinds = f"{int(100 * share)}% of the answers are yes, no, counts or labels"
    if share < LEAST_SHARE:
        return DEFAULT_PRESET, f"only {kinds}"
    return PRESET_FOR_LABELS, f"the regions have labels, the questions no programs, and {kinds}"
