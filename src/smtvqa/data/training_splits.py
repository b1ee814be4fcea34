"""The two splits of a training run."""

from smtvqa.data.holding_back import parted
from smtvqa.data.source import Source
from smtvqa.data.split import Split
from smtvqa.errors import InputError
from smtvqa.progress import say


def training_splits(
    source: Source, name: str | None, val_name: str | None, chooses_features: bool
) -> tuple[Split, Split]:
    # A split that the user picks may be the usual val split, or be unlike it.
    if val_name is None and (name is None or name.startswith("train")):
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
            f"{source.path}: {splits[name].provenance.extractor} gives no picture any region"
        )
    if val_name:
        _warn_of_shared_pictures(source, name, val_name)
        return splits[name], splits[val_name]
    train, val = parted(splits[name])
    if train is val:
        say("warning: one picture is too few to hold back, so validation repeats the training set")
    else:
        say(
            f"no val split: holding back {len(val.pictures):,} of "
            f"{len(splits[name].pictures):,} images for validation"
        )
    return train, val


def _warn_of_shared_pictures(source: Source, *names: str) -> None:
    if not source.is_prepared:
        train, val = (set(source.unjoined(name).identities.values()) for name in names)
        if shared := len(train & val):
            say(f"warning: {shared:,} of the {len(val):,} validation pictures are also trained on")
