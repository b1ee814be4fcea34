"""Reads the phrases in `phrases/*.toml`, each of which is a text with one alternative a line.

3 text      an alternative with the weight 3; without a number the weight is 1
{a|2 b|}    a choice within a line
(is/are)    by the number of the subject
<name>      another phrase
[A]         the slot A; [A.role] says it in a role, which is a method of the speaker
[T=size]    nothing, but the line is passed over unless slot T is that
"""

import re
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

Line: TypeAlias = tuple["str | Choice | Agreeing | Include | Slot | Guard", ...]


class Choice(NamedTuple):
    lines: list[Line]  # each as often as its weight


class Agreeing(NamedTuple):
    singular: str
    plural: str


class Include(NamedTuple):
    phrase: str


class Slot(NamedTuple):
    name: str
    role: str


class Guard(NamedTuple):
    name: str
    value: str


_TOKEN = re.compile(r"[{|}]|\([^()]*\)|<[^<>]*>|\[[^\[\]]*\]|[^{|}(<\[]+")
_WEIGHT = re.compile(r"(\d+)(?: |$)")


@cache
def phrasebook() -> dict[str, list[Line]]:
    """The phrase `is` of the table `behind` is named "behind.is"."""
    return {
        name: lines
        for path in sorted(Path(__file__).with_name("phrases").glob("*.toml"))
        for name, lines in parsed(tomllib.loads(path.read_text(encoding="utf-8"))).items()
    }


def parsed(table: Mapping[str, Any]) -> dict[str, list[Line]]:
    texts = {
        name: "|".join(map(str.strip, it.strip().splitlines())) for name, it in flattened(table)
    }
    return {name: _choice(_TOKEN.findall(it)[::-1]) if it else [] for name, it in texts.items()}


def flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, str):
            yield prefix + key, value
        else:
            yield from flattened(value, f"{prefix}{key}.")


def _choice(tokens: list[str]) -> list[Line]:
    """Consume alternatives from `tokens`, which are in reverse order, up to a closing brace."""
    lines: list[Line] = []
    token = "|"
    while token == "|":
        weight, line = 1, []
        if tokens and (match := _WEIGHT.match(tokens[-1])):
            weight, tokens[-1] = int(match[1]), tokens[-1][match.end() :]
        while (token := tokens.pop() if tokens else "}") not in ("|", "}"):
            line.append(Choice(_choice(tokens)) if token == "{" else _item(token))
        lines += [tuple(line)] * weight
    return lines


def _item(token: str) -> str | Choice | Agreeing | Include | Slot | Guard:
    inside = token[1:-1]
    match token[:1]:
        case "(":
            return Agreeing(*inside.split("/"))
        case "<":
            return Include(inside)
        case "[" if "=" in inside:
            return Guard(*inside.split("="))
        case "[":
            name, _, role = inside.partition(".")
            return Slot(name, role or "said")
    return token
