"""The named starting points for a run: one TOML file each."""

import tomllib
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

from smtvqa.core.errors import InputError, unknown_name

DEFAULT_PRESET = "smt-sets"
FEW_PICTURES = 500


@dataclass(frozen=True)
class Preset:
    name: str
    model: str
    description: str
    settings: dict[str, Any]
    fine_tuning: dict[str, Any] = field(default_factory=dict)  # what changes with `train --from`
    few_pictures: dict[str, Any] = field(default_factory=dict)  # and with their generic features


def all_presets() -> list[Preset]:
    files = sorted(resources.files(__name__).iterdir(), key=lambda file: file.name)
    return [
        Preset(file.name.removesuffix(".toml"), **tomllib.loads(file.read_text("utf-8")))
        for file in files
        if file.name.endswith(".toml")
    ]


def read_preset(name: str) -> Preset:
    presets = {preset.name: preset for preset in all_presets()}
    if name not in presets:
        raise InputError(unknown_name("preset", name, presets))
    return presets[name]
