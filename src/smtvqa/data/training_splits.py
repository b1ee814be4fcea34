"""The two splits of a training run."""

import numpy as np

from smtvqa.data.holding_back import parted
from smtvqa.data.seen import Seen
from smtvqa.data.source import Source
from smtvqa.data.split import Split
from smtvqa.errors import InputError
from smtvqa.progress import say


def training_splits(
    source: Source, name: str | None, val_name: str | None, chooses_features: bool, before: Seen
) -> tuple[Split, Split]:
    """`before` is what the run that is being fine-tuned was trained on."""
    # Whoever trains on a val or test split, such as CoGenT's valB, wants validation like it.
    if val_name is None and not (name or "").startswith(("val", "test")):
        val_name = source.split_to_validate()
    if not (name := name or source.split_to_train()):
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
    train, val = (splits[name], splits[val_name]) if val_name else parted(splits[name], before)
    if train is val:
        say("warning: one picture is too few to hold back, so validation repeats the training set")
        return train, val
    held = len(val.pictures)
    if not val_name:
        say(f"holding back {held:,} of {len(splits[name].pictures):,} images for validation")
    if shared := len(np.unique(val.picture_keys[before.including(train).has_picture(val)])):
        say(f"warning: {shared:,} of the {held:,} validation pictures are also trained on")
    return train, val
