"""The two splits of a training run."""

import dataclasses

import numpy as np

from smtvqa.data.copies import Thumbnails
from smtvqa.data.holding_back import held_back
from smtvqa.data.seen import Seen
from smtvqa.data.source import Source
from smtvqa.data.split import Split
from smtvqa.errors import InputError
from smtvqa.progress import say


def training_splits(
    source: Source, chooses_features: bool, before: Seen, validated: Seen | None = None
) -> tuple[Split, Split]:
    """`before` is what the run that is being fine-tuned was trained on.

    `validated` is what the run that is being resumed has noted of its validation split.
    """
    name, val_name = source.split_to_train(), source.split_to_validate()
    if not name:
        raise InputError(
            f"{source.path} has no train split. Choose with --split: "
            + ", ".join(source.split_names)
        )
    if name == val_name:
        raise InputError(f"{name} cannot be both the training and the validation split")
    if chooses_features:
        source.choose_features(name)
    splits = source.splits([name, *filter(None, [val_name])], answers="all")
    if not splits[name].region_counts.any():
        raise InputError(
            f"{source.path}: {splits[name].provenance.extractor} finds no region in any "
            "picture. For pictures unlike its own, train a new run with --features hf:MODEL."
        )
    whole = splits[name]
    train, val = (whole, splits[val_name]) if val_name else _parted(whole, before, validated)
    if train is val:
        say("warning: one picture is too few to hold back, so validation repeats the training set")
        return train, val
    held = len(val.pictures)
    if not val_name:
        say(f"holding back {held:,} of {len(whole.pictures):,} images for validation")
    is_shared = before.including(train.listing).has_picture(val.listing)
    if shared := len(np.unique(val.image_rows[is_shared])):
        say(f"warning: {shared:,} of the {held:,} validation pictures are also trained on")
    return train, val


def _parted(whole: Split, before: Seen, validated: Seen | None) -> tuple[Split, Split]:
    if validated is None:
        is_held = held_back(whole.listing, before)
    elif len(validated.pictures):
        is_held = np.isin(whole.picture_keys, validated.pictures)
    else:  # a run without that note was parted before copies were looked for
        exact = dataclasses.replace(whole.listing, find_thumbnails=Thumbnails)
        is_held = held_back(exact, before, whole.image_rows)
    is_parted = 0 < is_held.sum() < len(whole)
    return (whole.take(~is_held), whole.take(is_held)) if is_parted else (whole, whole)
