"""The policy on splits and leaks: what a run trains on, validates on, and has met before."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from smtvqa.core.errors import InputError
from smtvqa.core.files import content_key, write_file
from smtvqa.core.progress import say
from smtvqa.core.schema import Ints
from smtvqa.data.copies import Listing, Thumbnails
from smtvqa.data.prepared import Split
from smtvqa.data.source import Source
from smtvqa.datasets.base import WHOLE_FILE

Mask = NDArray[np.bool_]  # for each question

# What a run was trained or validated on, by content, so that no score takes it for new.

SEEN_FILES = OWN_FILE, INHERITED_FILE, VALIDATION_FILE = (
    "seen.safetensors",
    "seen-before.safetensors",
    "seen-in-validation.safetensors",
)


def _none() -> Ints:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class TrainedOn:
    """Only hashes are saved, for a run may be passed on. Thumbnails stay in the cache."""

    pictures: Ints = field(default_factory=_none)
    questions: Ints = field(default_factory=_none)  # only of tables, which people edit and copy
    names: Ints = field(default_factory=_none)  # of the pictures
    files: Ints = field(default_factory=_none)  # where the questions lay
    thumbnails: Thumbnails = field(default_factory=Thumbnails)

    def including(self, listed: Listing, files: Iterable[Path] = ()) -> Self:
        return type(self)(
            np.union1d(self.pictures, listed.picture_keys),
            np.union1d(self.questions, question_keys(listed, listed.picture_keys)),
            np.union1d(self.names, _hashes(listed.identities)),
            np.union1d(self.files, _hashes(files)),
            self.thumbnails.union(listed.thumbnails),
        )

    def with_thumbnails_from(self, listings: Iterable[Listing]) -> Self:
        """Where it has only the key of a picture, and that very file is among these."""
        found = (it.thumbnails.among(self.pictures) for it in listings)
        return replace(self, thumbnails=self.thumbnails.union(*found))

    def has_picture(self, listed: Listing) -> Mask:
        """For each question. A copy in another format or size counts."""
        return np.isin(self.own_keys(listed), self.pictures)

    def has_name(self, listed: Listing) -> Mask:
        names = listed.questions["image"].combine_chunks().dictionary_encode()
        return np.isin(_hashes(names.dictionary.to_pylist()), self.names)[names.indices.to_numpy()]

    def has_any_file(self, files: Iterable[Path]) -> bool:
        return bool(np.isin(_hashes(files), self.files).any())

    def save(self, path: Path) -> None:
        arrays = {name: it for name, it in vars(self).items() if name != "thumbnails"}
        write_file(path, safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.exists():  # a run can answer without it
            return cls()
        try:
            arrays = safetensors.numpy.load_file(path)
            return cls(**arrays, thumbnails=Thumbnails.cached(arrays["pictures"].tolist()))
        except (KeyError, OSError, TypeError, ValueError, safetensors.SafetensorError) as error:
            raise InputError(f"{path} is damaged ({error})") from error

    def own_keys(self, listed: Listing) -> Ints:
        """Each question's picture key, which for a copy is that of the picture met here."""
        keys = listed.picture_keys
        if not len(self.pictures) or not len(others := keys[~np.isin(keys, self.pictures)]):
            return keys
        known = self.with_thumbnails_from([listed]).thumbnails
        return listed.thumbnails.among(others).traced_to(known, keys)


def _letters(question: str) -> str:
    return re.sub(r"[\W_]", "", question)


def question_keys(
    listed: Listing, picture_keys: Ints, spelt: Callable[[str], str] = _letters
) -> Ints:
    """What `TrainedOn.questions` holds."""
    if not listed.benchmark.is_table:
        return _none()
    pairs = zip(picture_keys.tolist(), listed.questions["question"].to_pylist(), strict=True)
    return _hashes(f"{key} {spelt(text.lower())}" for key, text in pairs)


def _hashes(things: Iterable[object]) -> Ints:
    return np.array([content_key(str(it).encode(errors="replace")) for it in things], np.int64)


# Makes a validation split where a source has none. By picture, so that none is on both sides.

VALIDATION_SHARE = 0.1


def held_back(listed: Listing, before: TrainedOn) -> Mask:
    """For each question. The same for every seed, and none if there is only one picture.

    Copies of a picture stay together.
    Pictures that were trained on `before` are held back only if there are no others.
    """
    groups = listed.thumbnails.grouped(listed.picture_keys)
    named = listed.questions.select(["image"]).append_column("group", [groups])
    in_order = named.group_by(["image", "group"]).aggregate([]).sort_by("image")["group"]
    pictures = np.array(list(dict.fromkeys(in_order.to_pylist())), np.int64)
    if len(pictures) < 2:
        return np.zeros(len(groups), bool)
    if len(new := pictures[~np.isin(pictures, groups[before.has_picture(listed)])]):
        pictures = new
    count = max(1, int(VALIDATION_SHARE * len(pictures)))
    return np.isin(groups, pictures[np.random.default_rng(0).permutation(len(pictures))[:count]])


# Which split serves for what.


def split_to_train(source: Source) -> str | None:
    return source.reading.split or _first_of(source, *source.benchmark.train_splits, WHOLE_FILE)


def split_to_validate(source: Source) -> str | None:
    chosen = source.reading
    # Whoever trains on a val or test split, wants validation like it.
    if chosen.val_split or (chosen.split or "").startswith(("val", "test")):
        return chosen.val_split
    return _first_of(source, *source.benchmark.val_splits)


def split_to_evaluate(source: Source) -> str:
    usual = source.benchmark.evaluated_splits
    if name := source.reading.val_split or _first_of(source, *usual, WHOLE_FILE):
        return name
    if len(source.split_names) == 1 and not source.benchmark.is_suite:
        return source.split_names[0]
    raise InputError(
        f"{source.path} has no val split. Choose with --split: {', '.join(source.split_names)}"
    )


def for_preparing(source: Source, asked: Sequence[str]) -> tuple[Source, list[str]]:
    """With its features settled, and the splits to prepare: those `asked` for, or all that can."""
    if asked:
        return source.with_features_for(asked[0]), list(dict.fromkeys(asked))
    names = source.split_names
    huge = [it for it in source.files if source.benchmark.is_huge(it)]
    if 0 < len(huge) < len(names):
        say(f"leaving out {', '.join(huge)}, which take hours to parse. --split names any of them")
        names = [name for name in names if name not in huge]
    source = source.with_features_for(split_to_train(source) or names[0])
    seen = [name for name in names if source.can_see(name)] or names
    for name in sorted(set(names) - set(seen)):
        say(f"leaving out the {name} split, which has no {source.inputs.noun}")
    return source, seen


def _first_of(source: Source, *names: str) -> str | None:
    return next((name for name in names if name in source.split_names), None)


def for_training(source: Source, split: str | None = None, val_split: str | None = None) -> Source:
    """With its splits and its features settled. Named splits replace the remembered ones."""
    old = source.reading
    kept, kept_val = (None if it in (split, val_split) else it for it in (old.split, old.val_split))
    for option, name, own in (("split", split, kept), ("val-split", val_split, kept_val)):
        if own and not name:
            say(f"using --{option} {own}, as in the earlier training")
    source = source.with_reading(replace(old, split=split or kept, val_split=val_split or kept_val))
    if not (name := split_to_train(source)):
        raise InputError(
            f"{source.path} has no train split. Choose with --split: "
            + ", ".join(source.split_names)
        )
    if name == split_to_validate(source):
        raise InputError(f"{name} cannot be both the training and the validation split")
    return source.with_features_for(name)


def training_splits(
    source: Source, before: TrainedOn | None = None, held: Callable[[Split], Mask] | None = None
) -> tuple[Split, Split]:
    """Of a source from `for_training`.

    `before` is what the run that is being fine-tuned was trained on. `held` finds the questions
    that the run that is being resumed has held back.
    """
    name, val_name = str(split_to_train(source)), split_to_validate(source)
    before = before or TrainedOn()
    splits = source.splits([name, *filter(None, [val_name])], answers="all")
    if not splits[name].region_counts.any():
        raise InputError(
            f"{source.path}: {splits[name].provenance.extractor} finds no region in any "
            "picture. For pictures unlike its own, train a new run with --features hf:MODEL."
        )
    whole = splits[name]
    if val_name:
        train, val = whole, splits[val_name]
    else:
        is_held = held(whole) if held else held_back(whole.listing, before)
        is_parted = 0 < is_held.sum() < len(whole)
        train, val = (whole.take(~is_held), whole.take(is_held)) if is_parted else (whole, whole)
    if train is val:
        say("warning: one picture is too few to hold back, so validation repeats the training set")
        return train, val
    count = len(val.pictures)
    if not val_name:
        say(f"holding back {count:,} of {len(whole.pictures):,} images for validation")
    is_shared = before.including(train.listing).has_picture(val.listing)
    if shared := len(np.unique(val.image_rows[is_shared])):
        say(f"warning: {shared:,} of the {count:,} validation pictures are also trained on")
    return train, val
