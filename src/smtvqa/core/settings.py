"""Settings are dataclass fields that state their own limits."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

from smtvqa.core.errors import InputError

T = TypeVar("T")
LARGEST, MOST_WIDTH = 10**9, 16_384
MOST_REPEATS = 256  # of layers, modules and the like


def setting(
    default: T, *, least: float = 0, most: float = LARGEST, choices: tuple[str | bool, ...] = ()
) -> T:
    limits = {"least": least, "most": most, "choices": choices}
    return dataclasses.field(default=default, metadata=limits)


@dataclass(frozen=True)
class Settings:
    # Settings that say what the weights mean. Fine-tuning keeps them, even if the shapes would fit.
    fixed_by_weights: ClassVar[tuple[str, ...]] = ()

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


def _frozen(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's numbers, as a sweep gives them
        value = value.tolist()
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


_KINDS: dict[type, tuple[tuple[type, ...], str]] = {
    bool: ((bool,), "true or false"),
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
    str: ((str,), "a word"),
    tuple: ((tuple,), "a list"),
}


def _check(field: dataclasses.Field[Any], value: Any) -> None:
    """A plain default gives the kind of its value and no limits. None allows any kind."""
    if field.default is None and value is None:
        return
    kind = float if field.type in (float, "float") else type(field.default)
    any_kind = ((*_KINDS,), "a number, a word, true, false or a tuple")
    accepted, wanted = _KINDS.get(kind, any_kind)
    least, most = field.metadata.get("least", -math.inf), field.metadata.get("most", math.inf)
    choices = field.metadata.get("choices")
    if choices:
        if type(value) in (str, bool) and value in choices:
            return
        wanted = f"one of {', '.join(str(it).lower() for it in choices)}"
    elif type(value) in accepted:
        if type(value) not in (int, float) or least <= value <= most:
            return
        wanted = f"at most {most:,}" if value > most else f"at least {least}"
    raise InputError(f"the setting {field.name} must be {wanted}, not {value!r}")
