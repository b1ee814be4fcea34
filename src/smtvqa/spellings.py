"""When two texts in a table are one answer."""

import re
import unicodedata
from functools import lru_cache

_NEEDLESS_POINT = re.compile(r"^(0|[1-9][0-9]*)\.0$")
_GROUPED_DIGITS = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3})+")
_ENDINGS = " .,;:!?\N{HORIZONTAL ELLIPSIS}\N{IDEOGRAPHIC FULL STOP}"
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: n for n, word in enumerate(_SMALL.split())}
_VALUES |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_BELOW_100 = re.compile(
    rf"\b(?:({'|'.join(_TENS.split())})[ -]({'|'.join(_SMALL.split()[1:10])})"
    rf"|({'|'.join(_VALUES)}))\b"
)
_MULTIPLES = {
    size: re.compile(rf"(?:^|\ba |(?<!\S)([0-9]{{1,3}}) ){word}\b(?:(?: and)? ([0-9]{{1,3}})\b)?")
    for size, word in ((100, "hundred"), (1000, "thousand"))
}


@lru_cache(1 << 18)
def answer_key(answer: str) -> str:
    """What the spellings of one answer share: Yes. and yes, or two, 2 and 2.0, but not 02."""
    text = _BELOW_100.sub(
        lambda it: str(sum(_VALUES[word] for word in it.groups() if word)), plain_spelling(answer)
    )
    for size, multiple in _MULTIPLES.items():
        while it := multiple.search(text):
            number = size * int(it[1] or 1) + int(it[2] or 0)
            text = f"{text[: it.start()]}{number}{text[it.end() :]}"
    return text.replace(",", "") if _GROUPED_DIGITS.fullmatch(text) else text


def plain_spelling(answer: str) -> str:
    """In lower case, and without the marks that end a sentence."""
    text = " ".join(unicodedata.normalize("NFC", answer).lower().split())
    return whole_number(text.rstrip(_ENDINGS) or text)


def whole_number(text: str) -> str:
    """pandas writes 2 as 2.0 in a column that has a blank."""
    return _NEEDLESS_POINT.sub(r"\1", text)
