"""Keeps a run from reading anything outside its folder that its user did not name.

A run may come from a stranger, and can hold links, or the path of word vectors or of a network.
"""

import os
import shlex
from os import PathLike
from pathlib import Path

from smtvqa.errors import InputError
from smtvqa.files import cache_folder, short_hash


def trust(path: str | PathLike[str]) -> None:
    """Let runs read this. Naming it with --features or --embeddings does the same."""
    if not Path(path).exists():
        raise InputError(f"{path}: no such file or folder")
    if not (record := _record_of(Path(path))).exists():
        record.parent.mkdir(parents=True, exist_ok=True)
        record.touch()


def require_trusted(path: Path, run: Path) -> None:
    """A name that is no path here may be a model on the Hugging Face Hub, so it passes."""
    if not os.path.lexists(path) or path.resolve().is_relative_to(run.resolve()):
        return
    if not _record_of(path).exists():
        raise InputError(
            f"{run} would read {path.resolve()}, which is outside it. If that is right, allow it "
            f"with: smtvqa trust {shlex.quote(str(path.resolve()))}"
        )


def require_own_files(run: Path, names: list[str]) -> None:
    for path in (run / name for name in names):
        if path.is_symlink():
            require_trusted(path, run)
        if path.exists() and not path.is_file():  # reading a pipe or a device may never end
            raise InputError(f"{path} is no ordinary file")


def _record_of(path: Path) -> Path:
    return cache_folder() / "trusted" / short_hash(str(path.resolve()))
