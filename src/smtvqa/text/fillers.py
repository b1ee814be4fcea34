"""Finds the words of a question that do not change what it asks. fillers.toml lists them."""

import re
import tomllib
from collections.abc import Collection, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from smtvqa.text.phrases import is_mark


class _Filler(NamedTuple):
    words: re.Pattern[str]
    after: re.Pattern[str]
    not_after: re.Pattern[str]


def filler_spans(
    words: Sequence[str], known: Collection[str], nouns: Collection[str]
) -> list[range]:
    """The places of each filler that has a new word. What a run knows, it reads for itself."""
    text, spans = " ".join(words), set()
    for filler in _fillers():
        for found in filler.words.finditer(text):
            start = text.count(" ", 0, found.start())
            span = range(start, start + found[0].count(" ") + 1)
            before = words[start - 1] if start else ""
            follows = filler.after.fullmatch(before) or (
                before in nouns and filler.after.fullmatch("NOUN")
            )
            is_new = any(words[n] not in known and not is_mark(words[n]) for n in span)
            if is_new and follows and not filler.not_after.fullmatch(before):
                spans.add(span)
    outermost = [it for it in spans if not any(set(it) < set(other) for other in spans)]
    return sorted(outermost, key=lambda it: it.start)


def places_without(words: Sequence[str], spans: Sequence[range]) -> list[int]:
    """Of the words that remain. A filler takes its comma along, and a sentence its last mark."""
    gone = {place for span in spans for place in span}
    kept: list[int] = []
    for place, word in enumerate(words):
        is_comma = word == "," and {place - 1, place + 1} & gone
        is_stray = is_mark(word) and place - 1 in gone and (not kept or is_mark(words[kept[-1]]))
        if not (place in gone or is_comma or is_stray):
            kept.append(place)
    return kept


@cache
def _fillers() -> list[_Filler]:
    listed = tomllib.loads((files(__package__) / "fillers.toml").read_text("utf-8"))
    parts = {name: f"(?:{it})" for name, it in listed["parts"].items()}
    patterns = (
        (
            rf"(?<!\S)(?:{it['words']})(?=(?: |$)(?:{it.get('before', '')}))",
            it.get("after", ".*"),
            it.get("not_after", "(?!)"),
        )
        for it in listed["filler"]
    )
    return [_Filler(*(re.compile(it.format_map(parts)) for it in each)) for each in patterns]
