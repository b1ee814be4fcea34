"""VQA's official accuracy (Antol et al.), as its scorer has stood since March 2021.

Its oddities are kept, for a figure is only comparable if it has them all.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa

from smtvqa.scoring.rule import Breakdown, Credits, Rule, column

AGREEMENT_FOR_FULL_MARKS = 3
_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_COMMA_IN_NUMBER, _FULL_STOP = re.compile(r"\d,\d"), re.compile(r"\.(?!\d)")
_MOST_FULL_STOPS = 32  # the scorer passes a flag where the count goes
_NUMBERS = "zero one two three four five six seven eight nine ten"
_DIGITS = {"none": "0"} | {word: str(number) for number, word in enumerate(_NUMBERS.split())}
_ARTICLES = ("a", "an", "the")
_CONTRACTIONS = """
    ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't hadn't've hasn't
    haven't he'd he'd've he's how'd how'll how's isn't it'd it'd've it'll ma'am mightn't
    mightn't've might've mustn't must've needn't not've o'clock oughtn't 'ow's'at shan't she'd've
    should've shouldn't shouldn't've somebody'd've somebody'll somebody's someone'd someone'd've
    someone'll someone's something'd something'd've something'll that's there'd there'd've
    there're there's they'd they'd've they'll they're they've 'twas wasn't we'd've we've weren't
    what'll what're what's what've when's where'd where's where've who'd who'd've who'll who's
    who've why'll why're why's won't would've wouldn't wouldn't've y'all y'all'll y'all'd've
    you'd you'd've you'll you're you've
"""
# A word that lacks one apostrophe gets it back. One entry of the scorer's table is backwards.
_RESTORED = {
    word[:place] + word[place + 1 :]: word
    for word in _CONTRACTIONS.split()
    for place, letter in enumerate(word)
    if letter == "'"
} | {"somebody'd": "somebodyd"}


class VqaRule(Rule):
    name = "VQA's official accuracy, March 2021"

    def marks(self, questions: pa.Table, given: Sequence[str | None]) -> Sequence[float]:
        pairs = zip(given, column(questions, "references"), strict=True)
        return [
            0.0 if answer is None else accuracy(answer, references) for answer, references in pairs
        ]

    def credits(self, questions: pa.Table, answers: Sequence[str]) -> Credits:
        by_form = defaultdict(list)
        for number, answer in enumerate(answers):
            by_form[normalised(answer)].append(number)

        def earning(references: Sequence[str]) -> list[tuple[int, float]]:
            forms = dict.fromkeys(map(normalised, references))
            near = (n for form in forms for n in by_form.get(form, ()))
            return [(n, mark) for n in near if (mark := accuracy(answers[n], references))]

        return Credits.of(earning(it.as_py()) for it in questions["references"])

    def breakdown(self, questions: pa.Table) -> Breakdown:
        return Breakdown(
            column(questions, "answer_type"), {"question": column(questions, "question_type")}
        )


def accuracy(answer: str, references: Sequence[str]) -> float:
    answer, references = _trimmed(answer), list(map(_trimmed, references))
    if len(set(references)) > 1:  # if all agree, even a capital letter is a mistake
        answer, references = normalised(answer), list(map(normalised, references))
    return agreement(references.count(answer), len(references))


def agreement(matches: int, references: int) -> float:
    """The mean, with each reference left out in turn, of min(1, matches among the rest / 3)."""
    full = AGREEMENT_FOR_FULL_MARKS
    agreed = matches * min(matches - 1, full) + (references - matches) * min(matches, full)
    return agreed / (full * references)


@lru_cache(1 << 18)
def normalised(answer: str) -> str:
    text = answer = _trimmed(answer)
    has_long_number = _COMMA_IN_NUMBER.search(answer)
    for mark in _MARKS:
        is_deleted = has_long_number or f"{mark} " in answer or f" {mark}" in answer
        text = text.replace(mark, "" if is_deleted else " ")
    words = (
        _DIGITS.get(it, it) for it in _FULL_STOP.sub("", text, _MOST_FULL_STOPS).lower().split()
    )
    return " ".join(_RESTORED.get(word, word) for word in words if word not in _ARTICLES)


def _trimmed(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()
