"""The starting points for a run: our TOML files, a user's own, and installed packages' models."""

import importlib.metadata
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self

from smtvqa.core.errors import InputError, unknown_name
from smtvqa.core.progress import say

DEFAULT_PRESET = "smt-sets"
PRESET_FOR_LABELS = "smt-words"  # takes its place in `train`, on data that suits it
FEW_PICTURES = 500
ENTRY_POINTS = "smtvqa.models"
TABLES = ("settings", "fine_tuning", "few_pictures")
_KEYS = dict.fromkeys(("model", "base", "description"), str) | dict.fromkeys(TABLES, dict)


@dataclass(frozen=True)
class Preset:
    name: str
    model: str = ""
    description: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    fine_tuning: dict[str, Any] = field(default_factory=dict)  # what changes with `train --from`
    few_pictures: dict[str, Any] = field(default_factory=dict)  # and with their generic features
    base: str = ""  # the preset that it builds on

    @classmethod
    def of_model(cls, name: str, model: Any) -> Self:
        if not isinstance(model.defaults, Mapping):
            raise InputError(f"{model.__name__}.defaults must be a dict of settings")
        description = (model.__doc__ or "").strip().partition("\n")[0]
        return cls(name, name, description, dict(model.defaults))


@cache
def our_presets() -> dict[str, Preset]:
    files = sorted(Path(__file__).parent.glob("*.toml"))
    return {file.stem: _read(file, file.stem) for file in files}


def all_presets() -> list[Preset]:
    """A broken package costs only its own."""
    presets = list(our_presets().values())
    for name in sorted(offered_models()):
        try:
            presets.append(Preset.of_model(name, offered_model(name)))
        except InputError as error:
            say(f"warning: {error}")
    return presets


def read_preset(name: str | PathLike[str]) -> Preset:
    """A file's preset is named after the file with its suffix, so it never passes for another."""
    if (name := fspath(name)).endswith(".toml"):
        return _read(Path(name), Path(name).name)
    if name in our_presets():
        return our_presets()[name]
    if name not in (offered := offered_models()):
        known = [*our_presets(), *offered]
        raise InputError(f"{unknown_name('preset', name, known)} A file's name must end in .toml.")
    return Preset.of_model(name, offered_model(name))


def _read(path: Path, name: str) -> Preset:
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot read the preset ({error.strerror})") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from error
    for key, value in content.items():
        if key not in _KEYS:
            raise InputError(
                f"{path}: {unknown_name('key', key, _KEYS)} Settings go under [settings]."
            )
        if not isinstance(value, _KEYS[key]):
            wanted = f"a table, headed [{key}]" if key in TABLES else "text in quotes"
            raise InputError(f"{path}: {key} must be {wanted}")
    if content.get("base", "").endswith(".toml"):
        raise InputError(f"{path}: base must be a name from `smtvqa presets`, not a file")
    return Preset(name, **content)


# Installed packages offer models as entry points. Nothing is imported until one is asked for.


def offered_models() -> dict[str, list[importlib.metadata.EntryPoint]]:
    offered: dict[str, list[importlib.metadata.EntryPoint]] = {}
    try:
        for entry in importlib.metadata.entry_points(group=ENTRY_POINTS):
            offered.setdefault(entry.name, []).append(entry)
    except (TypeError, ValueError) as error:
        say(f"warning: an installed package has a damaged entry_points.txt ({error})")
    return offered


def offered_model(name: str) -> Any:
    entry, *others = offered_models()[name]
    where = f"the installed model {name!r} ({entry.value})"
    if any(name in (it.name, it.model) for it in our_presets().values()):
        raise InputError(f"{where} is ignored, for smtvqa uses that name itself")
    if rivals := {it.value for it in others} - {entry.value}:
        raise InputError(f"{where} shares its name with {min(rivals)}. Uninstall one of them.")
    try:
        model = entry.load()
    except (Exception, SystemExit) as error:
        raise InputError(f"{where} cannot be imported: {error!r}") from error
    if not (isinstance(model, type) and hasattr(model, "settings_type")):
        raise InputError(f"{where} is not a subclass of smtvqa.Model")
    return model
