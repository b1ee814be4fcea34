"""Writes a question down as people do, and spoils one so that it cannot be understood."""

import re
from random import Random
from string import ascii_lowercase

_LOOSE_MARK = re.compile(r" ([,;:?.]|'s\b)")
_A_BEFORE_VOWEL = re.compile(r"\b([Aa]) (?=[aeio]|u(?!ni|s))")
_CONTRACTIONS = {"is not": "isn't", "are not": "aren't", "does not": "doesn't", "do not": "don't"}
_RARE_CONTRACTIONS = {
    "what is": "what's",
    "that is": "that's",
    "where is": "where's",
    "there is": "there's",
}
_SLIPS = [
    (re.compile(right), slip)
    for right, slip in [
        ("are there", "is there"),
        ("are there", "are their"),
        (r"\bare ", "is "),
        (r"\bis ", "are "),
        (r"\bdo ", "does "),
        (" than ", " then "),
        (" than ", " that "),
        (r"(same \w+) as", r"\1 than"),
        (r"(same \w+) as", r"\1 of"),
        (r"same (color|material|shape|size)\b", r"same \1s"),
        ("in front", "infront"),
        ("closest", "closet"),
        ("beside ", "beside of "),
        ("to the ", "to "),
        (" of the ", " of "),
        (" and the ", " and "),
        (" the ", " "),
        (" the ", " the the "),
        (" a ", " "),
        (" its ", " it's "),
        ("what is the", "what the"),
        (r"(how many (?:\w+ )?\w+[^s])s (are|do)", r"\1 \2"),
        (r"\?$", "/"),
        ("'s ", "s "),
        (r"(what \w+) is ", r"\1 in "),
        (r"(what is the \w+) of the ", r"\1 the "),
    ]
]
_BRITISH = {"color": "colour", "center": "centre", "gray": "grey"}
_KEYBOARD = "qwertyuiop asdfghjkl zxcvbnm"
_SHORTEST_TYPO = 4


def written(text: str, rng: Random, typos: float = 0.0) -> str:
    """`typos` is the share of questions that have one."""
    random = rng.random
    text = " ".join(text.split())
    if " not " in text and random() < 0.3:
        text = _replaced(text, _CONTRACTIONS)
    if " nor " in text and random() < 0.2:
        text = text.replace(" nor ", " or ")
    draw = random()
    if draw < 0.06:
        text = text if "n't" in text else _replaced(text, _RARE_CONTRACTIONS)
    elif draw < 0.3:
        right, slip = rng.choice(_SLIPS)
        text = right.sub(slip, text, 1)
    elif draw < 0.33:
        text = _replaced(text, _BRITISH)
    text = _A_BEFORE_VOWEL.sub(r"\1n ", _LOOSE_MARK.sub(r"\1", text))
    if random() < 0.1:
        text = text.rstrip("?.").replace("'", "" if random() < 0.3 else "'")
    if typos and random() < typos:
        text = _with_typo(text, rng)
    draw = random()
    return text.upper() if draw < 0.005 else text if draw < 0.2 else text[0].upper() + text[1:]


def spoiled(text: str, rng: Random) -> str:
    """Its words in no order, or only its start, up to a word on which no question ends."""
    words = re.findall(r"[\w'-]+", text.lower())
    ends = [
        n for n, it in enumerate(words[:-1], 1) if it in ("the", "a", "than", "and", "or", "many")
    ]
    if ends and rng.random() < 0.5:
        return " ".join(words[: rng.choice(ends)]) + "?"
    salad = rng.sample(words * 2, max(len(words), 6) if len(words) > 2 else len(words))
    return " ".join(salad) + "?"


def _replaced(text: str, replacements: dict[str, str]) -> str:
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def _with_typo(text: str, rng: Random) -> str:
    words = list(re.finditer(rf"[a-z]{{{_SHORTEST_TYPO},}}", text))
    if not words:
        return text
    word = rng.choice(words)
    n = rng.randrange(word.start() + 1, word.end() - 1)
    key = _KEYBOARD.index(text[n])
    neighbours = [
        it for it in _KEYBOARD[max(key - 1, 0) : key + 2] if it in ascii_lowercase and it != text[n]
    ]
    letter, following = text[n], text[n + 1]
    slips = [
        following,
        letter * 2 + following,
        following + letter,
        rng.choice(neighbours) + following,
    ]
    return text[:n] + rng.choice(slips) + text[n + 2 :]
