"""Fits a whole-picture path. All that is not learned is computed once, so it takes seconds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from smtvqa.core.batch import Batch
from smtvqa.core.progress import Progress
from smtvqa.core.schema import Ints
from smtvqa.data.dataset import EncodedSplit
from smtvqa.data.prepared import Split
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.datasets.scoring import SoftTargets
from smtvqa.models.whole import WholePath
from smtvqa.models.whole.grounding import Likeness
from smtvqa.models.whole.memory import MOST_QUESTIONS, Memory
from smtvqa.models.whole.path import ANSWER_TOKENS
from smtvqa.models.whole.summary import statistics_of
from smtvqa.text.parser import split_words
from smtvqa.training.names import NameVectors, parts_of

_BATCH, _RATE, _DECAY = 128, 3e-3, 0.1
_LEAST_STEPS, _EPOCHS, _WORD_SPREAD = 600, 8, 0.05
_LIST_SHARE = 0.5  # of the target of an answer such as "cup, plate", that goes to its items
_HELD_VALUES = 150_000_000  # of the pictures that are in memory at once
_PICTURES_A_PASS, _STEPS_A_TURN = 64, 200


@dataclass(frozen=True)
class Examples:
    """The questions of a split whose answer the run can give."""

    encoded: EncodedSplit
    rows_Q: Ints
    pictures_Q: Ints
    answers_Q: Tensor

    @classmethod
    def of(cls, split: Split, encoded: EncodedSplit, targets: SoftTargets) -> "Examples":
        """In `encoded` and `targets`, generated questions may follow the split's."""
        rows_Q = np.flatnonzero(targets.marks_QK[: len(split)].any(axis=1))
        answers_Q = targets.answers_QK[rows_Q, targets.marks_QK[rows_Q].argmax(axis=1)]
        return cls(encoded, rows_Q, split.image_rows[rows_Q], torch.from_numpy(answers_Q).long())

    def take(self, places: Ints) -> "Examples":
        own = self.rows_Q[places], self.pictures_Q[places], self.answers_Q[places]
        return Examples(self.encoded, *own)

    def sample(self, most: int) -> "Examples":
        return self.take(np.random.default_rng(0).permutation(len(self.rows_Q))[:most])

    def in_parts(self, most_pictures: int) -> list["Examples"]:
        pictures = np.random.default_rng(0).permutation(np.unique(self.pictures_Q))
        parts = np.array_split(pictures, math.ceil(len(pictures) / most_pictures))
        return [self.take(np.flatnonzero(np.isin(self.pictures_Q, it))) for it in parts]

    @property
    def tokens_QW(self) -> Tensor:
        return torch.from_numpy(self.encoded.tokens(self.rows_Q))

    @property
    def picture_Q(self) -> Tensor:
        """Each question's place among the pictures of `batches`."""
        return torch.from_numpy(np.unique(self.pictures_Q, return_inverse=True)[1])

    def batches(self) -> Iterator[Batch]:
        """With each picture once."""
        rows_P = self.rows_Q[np.unique(self.pictures_Q, return_index=True)[1]]
        for start in range(0, len(rows_P), _PICTURES_A_PASS):
            yield self.encoded.batch(rows_P[start : start + _PICTURES_A_PASS])


@dataclass(frozen=True)
class _Held:
    """Examples as the path's learned terms take them."""

    tokens_QW: Tensor
    summaries_QS: Tensor
    answers_Q: Tensor
    likeness: Likeness | None

    @classmethod
    @torch.no_grad()
    def of(cls, path: WholePath, examples: Examples) -> "_Held":
        tokens_QW, picture_Q = examples.tokens_QW, examples.picture_Q
        summaries, answers, words_QWN, likeness = list[Tensor](), [], None, None
        for number, batch in enumerate(examples.batches()):
            summaries.append(path.summary(statistics_of(batch)))
            if not path.grounding:
                continue
            cells_PNE = path.grounding.cells_of(batch.features_BNF)
            answers.append(path.grounding.answer_likeness(cells_PNE))
            if words_QWN is None:
                words_QWN = torch.zeros(*tokens_QW.shape, cells_PNE.shape[1])
            for picture, cells_NE in enumerate(cells_PNE, number * _PICTURES_A_PASS):
                own = (picture_Q == picture).nonzero()[:, 0]
                words_QWN[own] = path.grounding.word_likeness(cells_NE, tokens_QW[own].clamp(min=0))
        if words_QWN is not None:
            likeness = Likeness(torch.cat(answers), picture_Q, words_QWN, batch.boxes_BN4[0])
        return cls(tokens_QW, torch.cat(summaries)[picture_Q], examples.answers_Q, likeness)

    def loss(self, path: WholePath, targets_AA: Tensor) -> Tensor:
        """Of a batch drawn at random."""
        rows_B = torch.randint(len(self.answers_Q), (_BATCH,))
        length = int((self.tokens_QW[rows_B] >= 0).sum(dim=1).max())
        likeness = self.likeness and self.likeness._replace(
            picture_B=self.likeness.picture_B[rows_B],
            words_BWN=self.likeness.words_BWN[rows_B, :length],
        )
        tokens_BW = self.tokens_QW[rows_B, :length]
        terms, _ = path.learned_terms(tokens_BW, self.summaries_QS[rows_B], likeness)
        logits_BA = torch.stack([*terms.values()]).sum(dim=0)
        return F.cross_entropy(logits_BA, targets_AA[self.answers_Q[rows_B]])


def fit_path(
    examples: Examples,
    vocabulary: Vocabulary,
    names: NameVectors | None,
    most_steps: int,
    inherited: WholePath | None = None,
) -> WholePath:
    """An `inherited` path keeps its summaries and what it remembers, and goes on learning."""
    sizes = vocabulary.sizes
    path = inherited or WholePath(sizes, names.words_TE.shape[1] if names else 0)
    regions = int(examples.encoded.region_counts.max())
    each = 4 * sizes.features + (regions * sizes.answers if path.grounding else 0)
    parts = examples.in_parts(max(1, min(2000, _HELD_VALUES // each)))
    with torch.no_grad():
        if not inherited:
            path.summary.fit(torch.cat([statistics_of(it) for it in parts[0].batches()]))
        if path.grounding and names:
            _set_names(path, names, vocabulary, next(parts[0].batches()))
        _set_answer_tokens(path, vocabulary)
        used_X = examples.tokens_QW.unique()
        fresh_X = used_X[(used_X >= 0) & ~path.words_TD[used_X].any(dim=1)]
        path.words_TD[fresh_X] = _WORD_SPREAD * torch.randn_like(path.words_TD[fresh_X])
        path.temperature.fill_(1)
        path.shares_K.fill_(1)
        some = examples.sample(MOST_QUESTIONS)
        summaries_PS = torch.cat([path.summary(statistics_of(it)) for it in some.batches()])
        path.memory.forget(some.tokens_QW, summaries_PS[some.picture_Q])

    steps = min(most_steps, max(_LEAST_STEPS, _EPOCHS * len(examples.rows_Q) // _BATCH))
    _learn(path, parts, _targets(vocabulary.answers), steps)
    path.memory.fit(some.tokens_QW, summaries_PS[some.picture_Q], some.answers_Q)
    return path.eval()


def question_only(examples: Examples, asked: EncodedSplit, answers: int, most: int) -> Ints:
    """The answers that the wording alone suggests, from at most that many examples."""
    some, memory = examples.sample(min(most, MOST_QUESTIONS)), Memory(0, answers)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        memory.fit(some.tokens_QW, torch.zeros(len(some.rows_Q), 0), some.answers_Q)
    tokens_QW = torch.from_numpy(asked.tokens(np.arange(len(asked))))
    return np.array(memory(tokens_QW, torch.zeros(len(asked), 0)).argmax(dim=1).tolist())


def _learn(path: WholePath, parts: Sequence[Examples], targets_AA: Tensor, steps: int) -> None:
    optimizer = torch.optim.AdamW(path.train().parameters(), weight_decay=_DECAY, fused=True)
    held = lru_cache(1)(lambda number: _Held.of(path, parts[number]))
    # Fine-tuning rehearses what the path remembers, so that it is not unlearned.
    earlier = _Held(path.memory.tokens_MW, path.memory.summaries_MS, path.memory.answers_M, None)
    turn = max(1, min(_STEPS_A_TURN, steps // len(parts)))
    with Progress("fitting the whole-picture path", steps) as progress:
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = _RATE * (1 - step / steps)
            optimizer.zero_grad()
            held(step // turn % len(parts)).loss(path, targets_AA).backward()
            if len(earlier.answers_Q):
                earlier.loss(path, targets_AA).backward()
            optimizer.step()
            progress.advance()


def _targets(answers: Sequence[str]) -> Tensor:
    """Row a is the target for answer a. A list also teaches those of its items that are answers."""
    places, targets_AA = {it.lower(): n for n, it in enumerate(answers)}, torch.eye(len(answers))
    for row, answer in enumerate(answers):
        if len(items := parts_of(answer)) > 1:
            for column in (places[it] for it in items if it in places):
                targets_AA[row, column] += _LIST_SHARE / len(items)
                targets_AA[row, row] -= _LIST_SHARE / len(items)
    return targets_AA


def _set_names(path: WholePath, names: NameVectors, vocabulary: Vocabulary, some: Batch) -> None:
    """Scaled so that their products with a batch's cells are in standard deviations."""
    assert path.grounding and vocabulary.feature_scale
    unscaled_E = 1 / path.grounding.cells_of(torch.tensor(vocabulary.feature_scale))
    words_TE, answers_AE = names.words_TE * unscaled_E, names.answers_AE * unscaled_E
    likeness_PNA = path.grounding.cells_of(some.features_BNF) @ answers_AE.T
    spread = likeness_PNA.square().mean().sqrt().clamp(min=1e-6)
    path.grounding.words_TE, path.grounding.answers_AE = words_TE / spread, answers_AE / spread


def _set_answer_tokens(path: WholePath, vocabulary: Vocabulary) -> None:
    for row, answer in enumerate(vocabulary.answers):
        words = [it for it in split_words(answer.replace("_", " ")) if it.isalnum()]
        tokens = [it for word in vocabulary.tokenizer.encode(words) for it in word][:ANSWER_TOKENS]
        path.answer_tokens_AK[row, : len(tokens)] = torch.tensor(tokens, dtype=torch.long)
