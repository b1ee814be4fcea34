"""An answer, and what the model computed on the way to it, as plain data."""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class SeenObject:
    box: tuple[float, ...]  # x1, y1, x2, y2 as shares of the upright picture
    attributes: dict[str, str]  # none from generic features


@dataclass(frozen=True)
class AnswerStep:
    phrase: str
    modules: dict[str, float]  # each module's weight
    move: str | None  # these two only from smt-words and smt-sets
    objects: list[float] | None  # whether each is in the set afterwards, or its chance
    action: str | None = None  # what it did, in plain words. Only from smt-words


@dataclass(frozen=True)
class Answer:
    answer: str | None  # None when the run declines
    confidence: float  # the model's probability for it
    unknown_words: list[str]  # training never had them, so the answer may ignore them
    steps: list[AnswerStep]  # empty for a model without modules
    objects: list[SeenObject]
    reason: str | None = None  # why it declined
    read_as: dict[str, str] = field(default_factory=dict)  # the known words for new ones
    ignored: list[str] = field(default_factory=list)  # harmless new words, which were left out
    doubt: str | None = None  # why it declined, or would have if it did not guess
    # Only from `photos`: for each noun, the chance of each box that it found.
    sightings: dict[str, list[float]] = field(default_factory=dict)


class Word(NamedTuple):
    text: str  # as typed, with the space before it
    tag: str  # from the parser
    head: int


@dataclass(frozen=True)
class WholePicture:
    """The part that a run's whole-picture path had in an answer."""

    share: float  # how much it counted beside the steps
    decides: bool  # the answer is this path's, so there are no steps to show
    rival: str  # its likeliest other answer
    leads: dict[str, float]  # by how much each of its terms favours the answer over that, in logits
    regions: list[float] | None  # where it found the answer's name, from 0 to 1


@dataclass(frozen=True)
class Ending:
    """How a model went from its sets to the answer."""

    statement: str  # count, describes, holds or fails
    test: str  # its name. Of smt-sets, the one with the most weight
    action: str  # in plain words
    objects: list[float]
    other_objects: list[float] | None  # what a comparison holds them against
    merges: bool = False  # a set still waited, and `objects` has it merged in
    is_negated: bool = False  # the statement is about the opposite of the test
    takes_closest: bool = False  # a set was empty, so its likeliest object stands in
    follows: bool = (
        True  # from the selected objects, as only a guess or an unfaithful run's may not
    )
    taken: int | None = None  # the object that stood for a description which several fit
    tied: tuple[str, ...] = ()  # the answers that follow equally, if several do
