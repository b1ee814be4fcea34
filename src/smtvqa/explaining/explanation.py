"""An answer with all that can be shown of it. Every number in it comes from the model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from smtvqa.batch import TESTS, Output
from smtvqa.data.split import Split
from smtvqa.engine.api import public
from smtvqa.engine.inference import answer_chances
from smtvqa.engine.run import Run
from smtvqa.explaining import pages
from smtvqa.explaining.answer import Answer, AnswerStep, answer_to
from smtvqa.explaining.terminal import as_text
from smtvqa.models import Model
from smtvqa.schema import Regions
from smtvqa.vision.extractor import input_kind

LIKELIEST = 5


class Word(NamedTuple):
    text: str  # as typed, with the space before it
    tag: str  # from the parser
    head: int


@dataclass(frozen=True)
class Ending:
    """How smt-sets went from its sets to the answer."""

    statement: str  # count, count or name, describes, holds or fails
    test: str  # the one with the most weight
    objects: list[float]
    other_objects: list[float] | None  # what a comparison holds them against
    merges: bool = False  # a set still waited, and `objects` has it merged in


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation(Answer):
    question: str
    model: str
    input: str  # scene, pixels or features
    words: list[Word]
    is_parse_read: bool
    likeliest: dict[str, float] = field(default_factory=dict)
    step_words: list[list[int]] = field(default_factory=list)  # places in `words`
    waiting: list[list[float]] = field(default_factory=list)  # on the stack after each step
    ending: Ending | None = None
    picture: Image.Image | None = None

    @public
    def save(self, path: str | PathLike[str]) -> None:
        """As one HTML file that needs nothing else. It replaces only an earlier such page."""
        pages.save(Path(path), self.question, pages.render("explanation_page", it=self))

    def _repr_html_(self) -> str:
        return pages.styled(pages.render("explanation_page", it=self))

    def __repr__(self) -> str:
        return as_text(self)


def explanation_of(
    run: Run, model: Model, asked: Split, regions: Regions, picture: Image.Image | None
) -> Explanation:
    answer, output = answer_to(run, model, asked, regions)
    (question,), (words,), (tags,), (heads,) = map(
        asked.column, ("question", "words", "tags", "heads")
    )
    steps = len(answer.steps)
    trace = output.set_trace if output else None
    return Explanation(
        **vars(answer),
        question=question,
        model=run.recipe.model_name,
        input=input_kind(asked.provenance.extractor),
        words=list(map(Word, _as_typed(words, question), tags, heads)),
        is_parse_read=getattr(run.recipe.model, "parsing", False),
        likeliest=_likeliest(run, output) if output else {},
        step_words=_step_words(run, [answer.read_as.get(it, it) for it in words], output, steps),
        waiting=trace.waiting_BLN[0, :steps].tolist() if trace else [],
        ending=_ending(run, answer.steps, output) if output else None,
        picture=picture,
    )


def _as_typed(words: Sequence[str], question: str) -> Iterator[str]:
    """The parser's words are the question's letters, lowered and cut up."""
    letters = iter(question)
    for word in words:
        typed = ""
        while len(typed.strip().lower()) < len(word) and (letter := next(letters, "")):
            typed += letter
        yield typed


def _likeliest(run: Run, output: Output) -> dict[str, float]:
    chances_A = answer_chances(output)[0]
    chances, numbers = (
        it[:LIKELIEST].tolist() for it in chances_A.sort(descending=True, stable=True)
    )
    return {run.vocabulary.answers[n]: chance for n, chance in zip(numbers, chances, strict=True)}


def _step_words(
    run: Run, words: Sequence[str], output: Output | None, steps: int
) -> list[list[int]]:
    if output is None or output.phrases_BLW is None:
        return [[] for _ in range(steps)]
    sizes = list(map(len, run.vocabulary.tokenizer.encode(words)))
    word_W = np.repeat(np.arange(len(words)), sizes)
    return [np.unique(word_W[it]).tolist() for it in output.phrases_BLW[0, :steps].cpu().numpy()]


def _ending(run: Run, steps: Sequence[AnswerStep], output: Output) -> Ending | None:
    if (trace := output.set_trace) is None:
        return None
    number, sizes = int(output.logits_BA[0].argmax()), run.vocabulary.sizes
    statement = ("holds", "fails", "describes")[trace.meanings_A3[number].argmax()]
    if sizes.numerals[number] is not None:
        statement = "count or name" if sizes.numerals_may_name else "count"
    # A comparison with nothing to compare to is computed as "exists".
    has_second = bool(trace.has_waiting_B[0])
    test = TESTS[trace.tests_BT[0].argmax()] if has_second else "exists"
    if statement in ("holds", "fails") and test != "exists":
        return Ending(statement, test, steps[-1].objects or [], trace.waiting_BLN[0, -1].tolist())
    return Ending(statement, test, trace.merged_BN[0].tolist(), None, has_second)
