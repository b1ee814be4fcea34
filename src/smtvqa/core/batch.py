"""What every model takes and returns.

B batch, W tokens of the question, L phrases or layers, N regions, F feature width, M modules,
A answers. In a `pad` mask True marks padding; in `phrases_BLW` True marks a token of the phrase.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from smtvqa.core.schema import Attributes

MAX_TOKENS = 512


@dataclass(frozen=True)
class Sizes:
    """What the training data fixes in a model."""

    tokens: int
    tags: int
    answers: int
    features: int
    numerals: tuple[int | None, ...]  # for each answer, the whole number that it spells
    generic: bool = False  # the features are a network's activations, not named attributes
    numerals_may_name: bool = False  # 3 may also be what is printed on an object
    token_texts: tuple[str, ...] = ()
    answer_texts: tuple[str, ...] = ()
    negators: tuple[int, ...] = ()  # the tokens of words such as "not", where training had them
    # Of true scenes and our detector: what the features indicate, but for the last two.
    attributes: Attributes | None = field(default=None, hash=False)
    feature_mean: tuple[float, ...] = ()  # which a batch's features have had taken off


@dataclass(frozen=True)
class Batch:
    tokens_BW: Tensor
    tags_BW: Tensor
    token_pad_BW: Tensor
    phrases_BLW: Tensor
    phrase_count_B: Tensor
    features_BNF: Tensor
    boxes_BN4: Tensor
    positions_BN2: Tensor
    region_pad_BN: Tensor
    programs: Sequence[bytes] | None = None  # from `programs.spelt`, if the model may see them
    answers_B: Tensor | None = None  # places in A, in training, for a model that searches

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: it for name, it in vars(self).items() if isinstance(it, Tensor)}

    def to(self, device: torch.device | str) -> Self:
        is_queued = torch.device(device).type != "cpu"  # a CPU would read before the copy is done
        return self._with_each(lambda it: it.to(device, non_blocking=is_queued))

    def pin_memory(self) -> Self:  # the name that a DataLoader looks for
        return self._with_each(Tensor.pin_memory)

    def padded(self, tokens: int, regions: int) -> Self:
        """Padded, or cut, to that many."""
        words = (0, tokens - self.tokens_BW.shape[1])
        rows = (0, regions - self.region_pad_BN.shape[1])
        return dataclasses.replace(
            self,
            tokens_BW=F.pad(self.tokens_BW, words),
            tags_BW=F.pad(self.tags_BW, words),
            token_pad_BW=F.pad(self.token_pad_BW, words, value=True),
            phrases_BLW=F.pad(self.phrases_BLW, words),
            features_BNF=F.pad(self.features_BNF, (0, 0, *rows)),
            boxes_BN4=F.pad(self.boxes_BN4, (0, 0, *rows)),
            positions_BN2=F.pad(self.positions_BN2, (0, 0, *rows)),
            region_pad_BN=F.pad(self.region_pad_BN, rows, value=True),
        )

    def _with_each(self, change: Callable[[Tensor], Tensor]) -> Self:
        changed: dict[str, Any] = {name: change(it) for name, it in self.tensors.items()}
        return dataclasses.replace(self, **changed)


@dataclass(frozen=True)
class Conclusions:
    """What each question's answer says, and of which objects."""

    statements: Sequence[str]  # count, describes, or that the test holds or fails
    objects_BN: Tensor
    others_BN: Tensor  # what a comparison holds them against
    compares_B: Tensor
    is_negated_B: Tensor  # the question asks for the opposite of its test
    takes_closest_B: Tensor  # a set was empty, so its likeliest object stands in
    follows_B: Tensor  # the statement is true of the objects at 0.5 or more


@dataclass(frozen=True)
class SetTrace:
    """The rest of what a model with sets computed on its way to the answers."""

    presence_BN: Tensor  # each region's chance of being an object
    word_filters_BWN: Tensor  # the chance that each token lets each region through
    moves: Sequence[Sequence[str]]  # for each question, the name of each step's move on the stack
    waiting_BLN: Tensor  # the set on top of the stack after each step
    has_waiting_B: Tensor  # at the end
    merged_BN: Tensor  # the last set, with all that still waited merged in
    tests: Sequence[str]  # for each question, the name of the test with the most weight
    conclusions: Conclusions


class Passage(NamedTuple):
    """One thing that an exact program did."""

    tokens: tuple[int, ...]  # the places in W of the words that asked for it
    kind: str  # one of the model's `module_names`
    operation: str  # which of that kind, such as "left of". It may be empty
    action: str  # in plain words, with the move
    move: str  # none; and, or and aside, which then put the set aside; or close, which merges
    objects: list[float]  # the set, before a move put it aside
    waiting: list[float]


class Narrative(NamedTuple):
    """The program that answered a question, as it ran."""

    passages: list[Passage]
    statement: str  # its name
    kind: str  # of the statement: count, describes or test
    action: str  # the statement in plain words
    objects: list[float]  # of which it is made
    others: list[float] | None  # what a statement of two sets holds them against
    answers: tuple[str, ...]  # those that follow: one, several that tie, or none
    taken: int | None  # the object that stood for a description which several fit
    word_filters: list[tuple[tuple[int, ...], list[float]]]  # each word's tokens and objects


class Doubt(NamedTuple):
    """Why a model's answer to a question is no more than a guess."""

    kind: Literal["nothing fits", "several fit", "not understood", "tie"]
    tokens: tuple[int, ...] = ()  # the places in W of the description concerned
    count: int = 0  # type: ignore[assignment]  # how many objects fit it
    answers: tuple[int, ...] = ()  # the rival answers, as places in A
    has_noun: bool = True  # the description in "What is left of the cube?" has none


@dataclass(frozen=True)
class WholeTrace:
    """What the whole-picture path did for each question's answer."""

    share_B: Tensor  # how much it counted beside the run's model
    decides_B: Tensor  # the answer is the path's, so the model's steps do not explain it
    rival_B: Tensor  # its likeliest other answer, as a place in A
    leads: dict[str, Tensor]  # what each term adds to the answer's logit, less the rival's
    cells_BN: Tensor | None  # where it found the answer's name, from 0 to 1. All 0 if nowhere


@dataclass(frozen=True)
class Output:
    # When not training, more columns may follow the A answers. Column A + k is the count k, up to
    # the batch's regions. It is -inf where an answer is that count, or the model rules it out.
    logits_BA: Tensor
    losses: dict[str, Tensor] = field(default_factory=dict)  # weighted, to add to the answer loss
    # What each step did, where a model has steps. Zero in those that a question did not run.
    phrases_BLW: Tensor | None = None
    module_weights_BLM: Tensor | None = None  # in the order of the model's `module_names`
    sets_BLN: Tensor | None = None  # each region's chance of being in the set after the step
    set_trace: SetTrace | None = None  # never in training
    whole: WholeTrace | None = None  # of a run with a whole-picture path
    narratives: Sequence[Narrative] | None = None  # of a model that runs exact programs
    doubts: Sequence[Doubt | None] | None = None  # one for each question. Never in training
    # Weighted means over the questions. The loss adds the absolute values of their means over the
    # whole step, whatever its passes and processes. They must share no graph with the logits.
    excesses: dict[str, Tensor] = field(default_factory=dict)
