"""Reads runs of earlier formats as those of the present one. It never writes to their folders.

Format 1 is that of versions 0.1.0 and 0.2.0.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from smtvqa.core.errors import InputError
from smtvqa.core.schema import ATTRIBUTES, Ints
from smtvqa.data.copies import Listing
from smtvqa.data.prepared import Split
from smtvqa.data.splits import Mask, TrainedOn, question_keys
from smtvqa.vision.extractor import SCENE_WIDTH

RUN_FORMAT = 2

# By model, what a run that does not store a setting was trained with. Defaults may move on from it.
_UNSTORED_SETTINGS = {
    "smt-sets": {
        "bank": ["filter", "skip", "relate", "match"],
        "tests": ["exists", "as many", "fewer", "more", "alike"],
        "faithful": False,
    },
}


def migrated_about(about: Mapping[str, Any]) -> Mapping[str, Any]:
    """The content of run.json. Its `format` stays, for the other files go by that."""
    if about["format"] not in range(1, RUN_FORMAT + 1):
        raise InputError(f"this smtvqa reads formats 1 to {RUN_FORMAT}, not {about['format']!r}")
    unstored: dict[str, Any] = {"started_from": None, "reading": {}} if about["format"] == 1 else {}
    return {**unstored, **about, "settings": migrated_settings(about["model"], about["settings"])}


def migrated_settings(model: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Of a run, or of its result in a study."""
    return {**_UNSTORED_SETTINGS.get(model, {}), **stored}


def migrated_vocabulary(format: int, lists: Mapping[str, Any]) -> Mapping[str, Any]:
    """The content of vocabulary.json. Scenes were CLEVR's, and in 0.1.0 every numeral a count."""
    if format > 1:
        return lists
    counts = [it for it in lists["answers"] if it.isdecimal()]
    attributes = ATTRIBUTES if len(lists["feature_mean"]) == SCENE_WIDTH else None
    unstored = {"feature_scale": None, "numerals_may_name": False, "attributes": attributes}
    return {**unstored, "counts": counts, **lists}


def migrated_notes(
    format: int, notes: Mapping[str, Any], metrics: Sequence[Mapping[str, float]]
) -> Mapping[str, Any]:
    """Those of the last checkpoint, which are of the present format once the run has resumed.

    Format 1 noted no settings, so the losses in the run's `metrics` tell whose checkpoint it is.
    """
    if format > 1 or ("made_with" in notes and "of" not in notes):
        return notes
    made_with = {"seed, length or data": notes["of"]} if "of" in notes else {}
    pairs = zip(notes["metrics"], metrics, strict=False)  # a killed run may have a further row
    if any(noted["answer_loss"] != row["answer_loss"] for noted, row in pairs):
        raise InputError("is from a run with another course of training than its metrics record")
    return {name: it for name, it in notes.items() if name != "of"} | {"made_with": made_with}


# Format 1 has no note of its validation pictures. These two find them again in the data.


def unnoted_held_back(whole: Split, before: TrainedOn) -> Mask:
    """The questions that it held back, by an algorithm that must stay as it is."""
    is_new = ~np.isin(whole.picture_keys, before.pictures)
    pictures = (whole.take(is_new) if is_new.any() else whole).pictures
    order = np.random.default_rng(0).permutation(len(pictures))
    return np.isin(whole.image_rows, pictures[order[: max(1, int(0.1 * len(pictures)))]])


def unnoted_validated(
    data: Mapping[str, Any], asked: Split, is_trained: Mask, is_table: bool
) -> Mask | None:
    """The questions whose pictures chose the checkpoint. None once its table has changed."""
    made, train, val = asked.provenance, data["train"], data["val"]
    if made.fingerprint == val["fingerprint"]:
        return ~is_trained | (train["fingerprint"] != val["fingerprint"])
    if is_table and (is_trained.any() or made.source == val["source"]):
        return None
    return np.zeros(len(asked), bool)


def question_keys_for(seen: TrainedOn, listed: Listing) -> Ints:
    """To look for among `seen.questions`, which a run may have inherited from one of format 1.

    That hashed a question as it was typed, so the usual endings are tried.
    """
    pictures = seen.own_keys(listed)
    keys = question_keys(listed, pictures)
    for ending in (None, "?", "", ".", " ?") if len(keys) else ():
        is_open = np.isin(pictures, seen.pictures) & ~np.isin(keys, seen.questions)
        if not is_open.any():
            break
        typed = question_keys(listed, pictures, partial(_as_typed, ending))
        keys = np.where(is_open & np.isin(typed, seen.questions), typed, keys)
    return keys


def _as_typed(ending: str | None, question: str) -> str:
    return question if ending is None else question.rstrip(" ?.!") + ending
