"""Settings are dataclass fields that state their own limits."""

import dataclasses
import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from smtvqa.errors import InputError

T = TypeVar("T")


def setting(
    default: T, *, least: float = 0, most: float = math.inf, choices: tuple[str, ...] = ()
) -> T:
    limits = {"least": least, "most": most, "choices": choices}
    return dataclasses.field(default=default, metadata=limits)


@dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            _check(field, getattr(self, field.name))

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def pick_from(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{name: _frozen(values[name]) for name in cls.names() if name in values})

    def unused(self) -> dict[str, str]:
        """The settings that the others make idle, each with the reason."""
        return {}


def parse_assignment(text: str) -> tuple[str, Any]:
    """Read `KEY=VALUE`. The value is TOML, or else a bare word."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise InputError(f"--set takes KEY=VALUE, not {text!r}")
    if value.lower() in ("true", "false"):
        return key, value.lower() == "true"
    try:
        return key, tomllib.loads(f"value = {'0' * value.startswith('.')}{value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


_KINDS: dict[type, tuple[tuple[type, ...], str]] = {
    bool: ((bool,), "true or false"),
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
    str: ((str,), "a word"),
    tuple: ((tuple,), "a list"),
}


def _check(field: dataclasses.Field[Any], value: Any) -> None:
    accepted, wanted = _KINDS[type(field.default)]
    least, most = field.metadata.get("least", 0), field.metadata.get("most", math.inf)
    choices = field.metadata.get("choices")
    if type(value) in accepted:
        if choices and value not in choices:
            wanted = f"one of {', '.join(choices)}"
        elif type(value) in (int, float) and not (least <= value <= most and value != math.inf):
            wanted = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        else:
            return
    raise InputError(f"the setting {field.name} must be {wanted}, not {value!r}")
