"""Finds the pictures that questions name."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from smtvqa.errors import InputError


def find_pictures(folder: Path, names: Iterable[str]) -> dict[str, Path]:
    """Each is looked for in the folder, and then in its subfolders, such as CLEVR's `val`."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder of pictures")
    subfolders = sorted(each for each in folder.iterdir() if each.is_dir())
    found: dict[str, list[Path]] = defaultdict(list)
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"the picture {name!r} lies outside {folder}. Name it from there.")
        if (folder / name).is_file():
            found[name].append(folder / name)
            continue
        for subfolder in subfolders:
            if (subfolder / name).is_file():
                found[name].append(subfolder / name)
    for name, (first, *others) in found.items():
        if others:
            raise InputError(f"{name} is both {first} and {others[0]}. Name one with --images.")
    return {name: paths[0] for name, paths in found.items()}
