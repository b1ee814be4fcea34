"""Which words the phrases have, and the phrases without some of them."""

import re
from collections.abc import Collection, Sequence

from smtvqa.world.english.phrasebook import Agreeing, Choice, Guard, Line

_WORD = re.compile(r"[a-z]+")


def words_in(lines: Sequence[Line]) -> set[str]:
    """Not those of the phrases that they include."""
    words = set()
    for item in (item for line in _distinct(lines) for item in line):
        if isinstance(item, Choice):
            words |= words_in(item.lines)
        elif isinstance(item, str | Agreeing):
            words.update(_WORD.findall(item if isinstance(item, str) else " ".join(item)))
    return words


def without(lines: Sequence[Line], avoided: Collection[str]) -> list[Line]:
    """Those that can be said without these words, and that are not just for such a label."""
    kept = {id(line): _line_without(line, avoided) for line in _distinct(lines)}
    return [it for line in lines if (it := kept[id(line)]) is not None]


def _line_without(line: Line, avoided: Collection[str]) -> Line | None:
    items = []
    for item in line:
        if isinstance(item, Choice):
            if not (item := Choice(without(item.lines, avoided))).lines:
                return None
        elif isinstance(item, Guard):
            if item.value in avoided:
                return None
        elif any(it in avoided for it in words_in([(item,)])):
            return None
        items.append(item)
    return tuple(items)


def _distinct(lines: Sequence[Line]) -> list[Line]:
    """A line stands there as often as its weight."""
    return list({id(line): line for line in lines}.values())
