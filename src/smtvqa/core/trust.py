"""Keeps a run from reading anything outside its folder that its user did not name.

A run may come from a stranger, and can hold links, or the path of word vectors or of a network.
"""

import os
import shlex
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from smtvqa.core.errors import InputError, first_few
from smtvqa.core.files import cache_folder, naming_the_cache, short_hash


@naming_the_cache()
def trust(path: str | PathLike[str]) -> None:
    """Let runs read this. Naming it with --features or --embeddings does the same."""
    if not Path(path).exists():
        raise InputError(f"{path}: no such file or folder")
    if not (record := _record_of(Path(path))).exists():
        record.parent.mkdir(parents=True, exist_ok=True)
        record.touch()


def require_trusted(path: Path, run: Path) -> None:
    """A name that is no path here may be a model on the Hugging Face Hub, so it passes."""
    if os.path.lexists(path) and not _is_trusted(path):
        _refuse(run, path.resolve())


def require_own_files(run: Path, names: Sequence[str]) -> None:
    paths = [run / name for name in names]
    targets = [it.resolve() for it in paths if it.is_symlink()]
    if outside := [
        it for it in targets if not it.is_relative_to(run.resolve()) and not _is_trusted(it)
    ]:
        is_one_folder = len(outside) > 1 == len({it.parent for it in outside})
        _refuse(run, *([outside[0].parent] if is_one_folder else outside))
    for path in paths:
        if path.exists() and not path.is_file():  # reading a pipe or a device may never end
            raise InputError(f"{path} is no ordinary file")


def _is_trusted(path: Path) -> bool:
    return any(_record_of(it).exists() for it in (path, *path.resolve().parents))


def _refuse(run: Path, *paths: Path) -> None:
    raise InputError(
        f"{run} would read {first_few(list(map(str, paths)))}, which you have not named. "
        f"If that is right, allow it with: smtvqa trust {shlex.join(map(str, paths))}"
    )


def _record_of(path: Path) -> Path:
    return cache_folder() / "trusted" / short_hash(str(path.resolve()))
