"""What can be asked: of a run in general, and about one picture."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from smtvqa.core.errors import InputError, first_few
from smtvqa.explain.answer import Answer
from smtvqa.inference.photos.naming import KIND
from smtvqa.inference.predictor import Predictor
from smtvqa.runs.run import Run
from smtvqa.vision.extractor import SHIPPED_RUN
from smtvqa.web.subjects import Subject
from smtvqa.world.english.wording import noun_attribute, plural

SUGGESTIONS, _SHOWN_VALUES = 4, 8
_OPENING = "What is in the picture?"
_ABOUT_ONE = ("How many {many} are there?", "What color is the {one}?")
_ABOUT_TWO = (
    "How many {others} are left of the {one}?",
    "Are there more {many} than {others}?",
    "What color is the leftmost {other}?",
)
_ABOUT_ANY = ("How many things are there?", "What color is the largest thing?")
_KINDS = "Ask how many there are, whether there is one, what it is like, or how things compare."


def scope_of(run: Run) -> str:
    if run.is_photos:
        return (
            f"{_KINDS} It takes any everyday noun, with colors, materials and places such as "
            '"left of" and "on". It cannot read text, or tell who, why or what is going on.'
        )
    known = [
        f"{name} ({first_few(words, shown=_SHOWN_VALUES)})"
        for name, values in (run.vocabulary.attributes or {}).items()
        if (words := [it for it in values if it.lower() in run.vocabulary.roles])
    ]
    kinds = _KINDS if run.folder == SHIPPED_RUN else "Ask questions like those it was trained on."
    return f"{kinds} It knows objects by {first_few(known)}." if known else kinds


def first_looks(subject: Subject, predictors: Iterable[Predictor]) -> dict[Predictor, Answer]:
    """Of those runs that make something of the picture."""
    looks = {}
    for predictor in predictors:
        with suppress(InputError):  # a run that needs true scenes says so when it is asked
            look = predictor.ask(subject.given_to(predictor), _OPENING)
            if look.objects or predictor.run.is_photos:
                looks[predictor] = look
    return looks


def suggestions(subject: Subject, looks: dict[Predictor, Answer]) -> list[str]:
    """Questions about what the runs see, which each of them answers without a doubt."""
    nouns = [noun for predictor, look in looks.items() for noun in _nouns(predictor.run, look)]
    opening = [_OPENING] if any(it.run.is_photos for it in looks) else []
    true = sorted(subject.true_answers, key=len)
    candidates = dict.fromkeys([*true, *opening, *_about(nouns)] if looks else [])

    def is_answered(question: str) -> bool:
        return not any(it.ask(subject.given_to(it), question).doubt for it in looks)

    return list(islice(filter(is_answered, candidates), SUGGESTIONS))


def _nouns(run: Run, look: Answer) -> list[str]:
    if run.is_photos and look.answer:
        return look.answer.split(", ")
    labels = (it.attributes for it in look.objects)
    return [noun for it in labels if (noun := it.get(noun_attribute(dict(it)) or KIND))]


def _about(nouns: Sequence[str]) -> Iterator[str]:
    if distinct := [*dict.fromkeys(nouns)][:2]:
        one, other = distinct[0], distinct[-1]
        for form in (*_ABOUT_ONE, *(_ABOUT_TWO if one != other else ())):
            yield form.format(one=one, many=plural(one), other=other, others=plural(other))
    yield from _ABOUT_ANY
