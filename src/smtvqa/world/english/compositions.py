"""Patterns that name compositions of operators, such as `superlative(not)` or `*(between|odd)`."""

import fnmatch
import re
from collections.abc import Iterable

from smtvqa.core.errors import InputError, unknown_name

OF_DESCRIPTIONS = (
    *("not", "or", "relation", "state", "same", "between", "side"),
    *("superlative", "nearest", "alike", "odd"),
    *("some", "no", "all", "at_least"),
)
OF_QUESTIONS = (
    *("count", "count_values", "difference", "exists", "number", "every", "most", "is", "and"),
    *("compare", "uniform", "query", "commonest", "rarest", "choice", "where"),
)
_PATTERN = re.compile(r"([\w*|]+)\(([\w*|]+)\)")


def matching(patterns: Iterable[str]) -> set[str]:
    return {it for pattern in patterns for it in _matching(pattern)}


def _matching(pattern: str) -> list[str]:
    try:
        if not (match := _PATTERN.fullmatch("".join(pattern.split()))):
            raise InputError("it needs an outer operator, and an inner one in brackets")
        outers = _operators(match[1], (*OF_DESCRIPTIONS, *OF_QUESTIONS), "operator")
        inners = _operators(match[2], OF_DESCRIPTIONS, "inner operator")
    except InputError as error:
        raise InputError(
            f"hold-out {pattern!r} is not a pattern like 'superlative(not)': {error}"
        ) from error
    return [f"{outer}({inner})" for outer in outers for inner in inners]


def _operators(term: str, known: tuple[str, ...], noun: str) -> list[str]:
    found = []
    for word in term.split("|"):
        if not (named := fnmatch.filter(known, word)):
            raise InputError(unknown_name(noun, word, known))
        found += named
    return found
