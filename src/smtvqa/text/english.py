"""Tells questions in another language from English ones, however short or misspelt those are."""

import re
from collections.abc import Collection, Sequence

_FOREIGN_SHARE = 0.2
# Terse English that is full of names or Latin still gets about 1%.
_LEAST_CHANCE_OF_ENGLISH = 0.005
_WORD = re.compile(r"[^\W\d_]+")
_ONLY_ENGLISH = re.compile(
    r"\b(the|what|which|how|many|where|who|why|there|this|that|these|does|any|with)\b",
    re.IGNORECASE,
)


def foreign_places(questions: Sequence[str], known: Collection[str] = ()) -> list[int]:
    """Those that are not English, if many are. One whose words are mostly `known` is let be."""
    # Chinese has no spaces, so in other scripts a known first letter has to do.
    known = {*known, *(letter for word in known for letter in word if not _is_latin(letter))}
    doubtful = [n for n, question in enumerate(questions) if _is_doubtful(question, known)]
    if len(doubtful) <= _FOREIGN_SHARE * len(questions):
        return []
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    rank = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True).rank
    found = [n for n in doubtful if dict(rank(questions[n]))["en"] < _LEAST_CHANCE_OF_ENGLISH]
    return found if len(found) > _FOREIGN_SHARE * len(questions) else []


def _is_doubtful(question: str, known: Collection[str]) -> bool:
    words = _WORD.findall(question.lower())
    is_too_short = len(words) < 3 and all(map(_is_latin, words))
    is_known = sum((it if _is_latin(it) else it[0]) in known for it in words) > len(words) / 2
    return not (is_too_short or is_known or _ONLY_ENGLISH.search(question))


def _is_latin(word: str) -> bool:
    return max(word) < "\N{LATIN SMALL LETTER TURNED A}"  # the first after the Latin blocks
