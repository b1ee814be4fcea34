"""Which preset suits the data: the one that `train` takes by default, and one that it refuses."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from smtvqa.core.errors import InputError, first_few
from smtvqa.core.progress import say
from smtvqa.core.schema import Attributes
from smtvqa.data.prepared import Split
from smtvqa.data.source import Source
from smtvqa.data.splits import split_to_train, split_to_validate
from smtvqa.datasets.scoring import answer_key
from smtvqa.models.words.statements import FIXED_OUTCOMES
from smtvqa.presets import DEFAULT_PRESET, PRESET_FOR_LABELS
from smtvqa.runs.compatibility import TEST
from smtvqa.runs.config import RunConfig
from smtvqa.runs.run import Run
from smtvqa.vision.extractor import CLEVR, columns_of, input_kind, is_generic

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


def with_whole_picture(
    config: RunConfig,
    source: Source,
    splits: tuple[Split, Split],
    overrides: Mapping[str, Any],
    goes_by_data: bool,
) -> RunConfig:
    """Settles `whole_picture` and `refit` for a new run, unless the user has."""
    train, val = splits
    extractor = train.provenance.extractor
    suits = is_generic(extractor) and input_kind(extractor) == "pixels"
    is_whole = overrides.get("whole_picture", config.training.whole_picture or goes_by_data & suits)
    if is_whole and not is_generic(extractor):
        raise InputError("the setting whole_picture needs a network's features, not named ones")
    can_refit = is_whole and not split_to_validate(source) and train is not val
    if overrides.get("refit") and not can_refit:
        raise InputError(
            "the setting refit would have no effect: it needs whole_picture, and pictures that "
            "train has held back itself"
        )
    has_test = TEST in source.split_names and split_to_train(source) != TEST
    refit = overrides.get("refit", can_refit and config.origin.settings.get("refit", has_test))
    return config.with_values(config.values | {"whole_picture": is_whole, "refit": refit})


def require_sayable(run: Run, train: Split) -> None:
    """smt-words would train on other answers without a fault, and learn nothing from them."""
    if run.config.model_name != PRESET_FOR_LABELS or not (labels := run.vocabulary.attributes):
        return
    share, others = sayable(train.questions["answer"], labels)
    if share < LEAST_SHARE:
        features = f" --features {CLEVR}" if run.extractor.startswith(f"{CLEVR}#") else ""
        raise InputError(
            f"{PRESET_FOR_LABELS} gives only yes, no, counts, places and the objects' labels, and "
            f"{100 - int(100 * share)}% of the training answers in {train.provenance.source} are "
            f"others: {first_few([*map(repr, others)])}. To learn them, train with --preset "
            f"{DEFAULT_PRESET}{features}" + (", without --from." if run.started_from else ".")
        )


def sayable(answers: pa.ChunkedArray, labels: Attributes) -> tuple[float, list[str]]:
    """The share that smt-words can give, and the other answers, the commonest first."""
    words = set(map(answer_key, (*FIXED_OUTCOMES, *(value for _, value in columns_of(labels)))))
    counts = {it["values"]: it["counts"] for it in pc.value_counts(answers.drop_null()).to_pylist()}
    others = [
        it
        for it in sorted(counts, key=lambda it: -counts[it])
        if (key := answer_key(it)) not in words
        and not (key.isdecimal() and len(key) <= _MOST_DIGITS)
    ]
    total = sum(counts.values())
    return (total - sum(counts[it] for it in others)) / max(1, total), others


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
    share, _ = sayable(questions["answer"], labels)
    kinds = f"{int(100 * share)}% of the answers are yes, no, counts, places or labels"
    if share < LEAST_SHARE:
        return DEFAULT_PRESET, f"only {kinds}"
    return PRESET_FOR_LABELS, f"the regions have labels, the questions no programs, and {kinds}"
