"""The door of the Python API: arguments are held to their annotations before any work."""

import functools
import inspect
import numbers
import reprlib
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

from smtvqa.core.errors import InputError, explaining_memory
from smtvqa.core.files import naming_the_cache

P = ParamSpec("P")
R = TypeVar("R")

_NOUNS = {
    "str": "text",
    "PathLike": "a path",
    "int": "a whole number",
    "float": "a number",
    "bool": "True or False",
    "NoneType": "None",
    "Sequence": "a list",
    "Mapping": "a dict",
    "Iterable": "rows (each a dict)",
    "Callable": "a function",
    "Image": "a PIL image",
    "Extractor": "an Extractor (with a text `identity` and a method `regions`)",
    "ndarray": "an array",
    "bytes": "bytes",
    "BinaryFile": "an open binary file",
}


def public(function: Callable[P, R]) -> Callable[P, R]:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        given = signature.bind(*args, **kwargs)
        for name, value in given.arguments.items():
            given.arguments[name] = _argument(value, signature.parameters[name], function.__name__)
        with naming_the_cache(), explaining_memory():
            return function(*given.args, **given.kwargs)

    return checked


def _argument(value: Any, parameter: inspect.Parameter, function: str) -> Any:
    if parameter.annotation is parameter.empty:
        return value
    if value is None and (parameter.default is False or parameter.default == ()):
        return parameter.default
    try:
        return _as(parameter.annotation, value)
    except TypeError:
        raise InputError(
            f"{function}: {parameter.name} must be {_in_words(parameter.annotation)}, "
            f"not the {type(value).__name__} {reprlib.repr(value)}"
        ) from None


def _as(hint: Any, value: Any) -> Any:
    """The value as the hint has it: NumPy's numbers as Python's, and one item as a list of one."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, types.UnionType):
        for part in parts:
            try:
                return _as(part, value)
            except TypeError:
                continue
    elif kind is Sequence:
        is_one = isinstance(value, str | PathLike) or not isinstance(value, Iterable)
        return [_as(parts[0], it) for it in ([value] if is_one else value)]
    elif kind is Iterable:  # rows. To look into anything but a list might use it up
        first = value[:1] if isinstance(value, Sequence) else ()
        if isinstance(value, Iterable) and all(isinstance(it, Mapping) for it in first):
            return value
    elif kind is tuple:
        if isinstance(value, tuple | list) and len(value) == len(parts):
            return tuple(map(_as, parts, value))
    elif kind is Mapping:
        if hasattr(value, "items"):
            return {_as(parts[0], key): _as(parts[1], it) for key, it in value.items()}
    elif kind is type:
        if isinstance(value, type) and issubclass(value, parts[0]):
            return value
    elif kind is bool:
        if not isinstance(value, Iterable) and value in (False, True):
            return bool(value)
    elif kind in (int, float):
        if isinstance(value, numbers.Integral) and not isinstance(value, bool):
            return int(value)
        if kind is float and isinstance(value, numbers.Real):
            return float(value)
    elif hasattr(kind, "__array__"):
        if hasattr(value, "__array__"):  # a tensor is an array too
            return value
    elif kind is Any or not isinstance(kind, type) or isinstance(value, kind):
        return value
    raise TypeError


def _in_words(hint: Any) -> str:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, types.UnionType):
        return " or ".join(map(_in_words, parts))
    if kind is tuple:
        return f"({', '.join(map(_in_words, parts))})"
    if kind is type:
        return f"a subclass of smtvqa.{parts[0].__name__} (the class itself)"
    noun = _NOUNS.get(kind.__name__, f"a {kind.__name__}")
    has_items = kind in (Sequence, Mapping) and parts[-1] is not Any
    return f"{noun} (each {_in_words(parts[-1])})" if has_items else noun
