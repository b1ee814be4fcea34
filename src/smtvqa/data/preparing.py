"""`prepare`: the work on a data set that comes before any training."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path

from smtvqa.data.check import SplitCheck, check_splits
from smtvqa.data.sight import Sight
from smtvqa.data.source import Source
from smtvqa.files import require_unused
from smtvqa.progress import say
from smtvqa.schema import GQA


def prepare(
    source: str | PathLike[str],
    *,
    features: str | PathLike[str] | None = None,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    skip_unusable: bool = False,
    split: str | Sequence[str] = (),
    out: str | PathLike[str] | None = None,
    on_check: Callable[[dict[str, SplitCheck]], object] | None = None,
) -> dict[str, int]:
    """Parse and extract each split into the cache. With `out`, also write a portable copy.

    `on_check` gets the data check before that work. Returns the number of questions in each split.
    """
    if out is not None:
        require_unused(Path(out))
    opened = Source(source, Sight.of(features, scenes, images, skip_unusable), columns)
    names = _chosen_splits(opened, [split] if isinstance(split, str) else split)
    if on_check:
        on_check(check_splits(opened, names))
    splits = opened.splits(names, answers="if any")
    if out is not None:
        opened.save_prepared(splits, Path(out))
    return {name: len(each) for name, each in splits.items()}


def _chosen_splits(source: Source, asked: Sequence[str]) -> list[str]:
    if asked:
        source.choose_features(asked[0])
        return list(dict.fromkeys(asked))
    names = source.split_names
    huge = [
        name
        for name, it in source.files.items()
        if it.kind == GQA and name.endswith(("_all", "submission"))
    ]
    if huge and len(huge) < len(names):
        say(f"leaving out {', '.join(huge)}, which take hours to parse. --split names any of them")
        names = [name for name in names if name not in huge]
    source.choose_features(source.split_to_train() or names[0])
    seen = [name for name in names if source.can_see(name)] or names
    for name in sorted(set(names) - set(seen)):
        say(f"leaving out the {name} split, which has no {source.sight.noun}")
    return seen
