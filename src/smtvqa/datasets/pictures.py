"""Finds the pictures that questions name."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from smtvqa.core.errors import InputError
from smtvqa.core.schema import PICTURE_SUFFIX, USUAL_SPLITS
from smtvqa.datasets.tables.pictures import unpacked

_WORD = re.compile(r"[a-z]+")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # which Label Studio gives to each file


def find_pictures(
    folder: Path, names: Iterable[str], split: str = "", may_leave: bool = False
) -> dict[str, Path]:
    """Each is looked for in the folder, and then in its subfolders, such as CLEVR's `val`.

    A name may lack its suffix, and may differ in case and in how accents are stored, which the
    computer that it was typed on would forgive.
    """
    folder = unpacked(folder)
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder of pictures")
    subfolders = _folders_in(folder)
    if folder / "images" in subfolders:  # the whole of a data set's folder
        subfolders += _folders_in(folder / "images")
    of_other_splits = []
    if any(USUAL_SPLITS.get(it.name.lower()) == split for it in subfolders):
        of_other_splits = [
            it for it in subfolders if USUAL_SPLITS.get(it.name.lower(), split) != split
        ]
        subfolders = [it for it in subfolders if it not in of_other_splits]
    listings, found = _Listings(), {}
    for name in names:
        path = PurePosixPath(name)
        leaves = _leaves(name)
        if leaves and not may_leave:
            raise InputError(f"the picture {name!r} lies outside {folder}. Name it from there.")
        # Names may restart in each split's folder, unless they name it, as CLEVR_val_0.png does.
        words = _WORD.findall(name.lower())
        named = [it for it in of_other_splits if it.name.lower() in words]
        below = [] if leaves else subfolders + named
        paths = (
            _existing([folder], path)
            or _existing(below, path)
            or listings.alike(folder, path)
            or [each for subfolder in below for each in listings.alike(subfolder, path)]
        )
        if len(paths) > 1:
            raise InputError(
                f"{name} is both {paths[0]} and {paths[1]}. Give its whole path, or name one "
                "folder with --images."
            )
        if paths:
            found[name] = paths[0]
    return found


def find_moved_pictures(folder: Path, names: Sequence[str]) -> dict[str, Path]:
    """For paths from a labelling tool's own storage: by the longest end of each that is here."""
    found = find_pictures(folder, [name for name in names if not _leaves(name)])
    ends = {name: _ends_of(name) for name in names if name not in found}
    moved: dict[str, Path] = {}
    while tried := {name: it.pop(0) for name, it in ends.items() if it and name not in moved}:
        paths = find_pictures(folder, tried.values())
        for name, end in tried.items():
            # The picture val/1.png is not train/1.png.
            if end in paths and (_leaves(name) or paths[end].parents[end.count("/")] == folder):
                moved[name] = paths[end]
    claims = Counter([*found.values(), *moved.values()])
    return found | {name: path for name, path in moved.items() if claims[path] == 1}


def _ends_of(name: str) -> list[str]:
    parts = [it for it in re.split(r"/|\?d=", name) if it not in ("", ".", "..")]
    ends = ["/".join(parts[start:]) for start in range(len(parts))]
    typed = [unquote(it).rpartition("/")[2] for it in parts[-1:]]
    return ends + typed + [_UPLOAD_PREFIX.sub("", it) for it in typed]


def _leaves(name: str) -> bool:
    return name.startswith("/") or ".." in name.split("/")


def _folders_in(folder: Path) -> list[Path]:
    return sorted(Path(it) for it in os.scandir(folder) if it.is_dir() and it.name[0] != ".")


def _existing(folders: Iterable[Path], path: PurePosixPath) -> list[Path]:
    # Unlike Path.is_file, this takes a name that is too long for a missing file.
    return [folder / path for folder in folders if os.path.isfile(folder / path)]  # noqa: PTH113


class _Listings:
    def __init__(self) -> None:
        self._entries: dict[Path, dict[str, list[Path]]] = {}

    def alike(self, folder: Path, path: PurePosixPath) -> list[Path]:
        reached = [folder]
        for part in path.parts:
            if part in ("..", "/"):
                reached = [each / part for each in reached]
            else:
                reached = [it for each in reached for it in self._of(each).get(_folded(part), ())]
        return [each for each in reached if each.is_file()]

    def _of(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._entries:
            entries = self._entries[folder] = defaultdict(list)
            for entry in (
                sorted(folder.iterdir()) if os.access(folder, os.R_OK) and folder.is_dir() else ()
            ):
                name = _folded(entry.name)
                for spelling in {name, PICTURE_SUFFIX.sub("", name)}:
                    entries[spelling].append(entry)
        return self._entries[folder]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
