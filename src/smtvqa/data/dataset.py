"""From a prepared split to batches: its encoding, the order of its questions, and the loader."""

import math
import signal
import sys
import traceback
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from smtvqa.core import distributed
from smtvqa.core.batch import MAX_TOKENS, Batch
from smtvqa.core.errors import InputError
from smtvqa.core.schema import Ints
from smtvqa.data.prepared import Split
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.text.phrases import CUTTERS, NO_PHRASE


class EncodedSplit:
    """A split in a run's numbers, held as flat arrays from which batches are cut."""

    def __init__(
        self, split: Split, vocabulary: Vocabulary, cutter: str, with_programs: bool = False
    ) -> None:
        split.warn_of_new_attributes(vocabulary.attributes)
        split = split.with_attributes(vocabulary.attributes)
        self._programs = split.questions["program"].combine_chunks() if with_programs else None
        self._regions, self._first_regions = split.regions, split.regions.starts[split.image_rows]
        self._feature_mean = np.array(vocabulary.feature_mean, np.float32)
        self._feature_scale = np.array(vocabulary.feature_scale or 1, np.float32)
        parses = split.parses

        pieces = vocabulary.tokenizer.encode(parses.word_list)
        piece_starts = np.cumsum([0, *map(len, pieces)])
        pieces_W = np.diff(piece_starts)[parses.words_W]
        word_starts = np.concatenate([[0], np.cumsum(pieces_W)])
        word_T = np.repeat(np.arange(len(pieces_W)), pieces_W)
        within_word_T = np.arange(len(word_T)) - word_starts[word_T]
        all_pieces = np.array([token for word in pieces for token in word], np.int32)
        self._tokens_T = all_pieces[piece_starts[parses.words_W[word_T]] + within_word_T]
        self._token_starts = word_starts[parses.starts]

        # The tokens of a word share its tag and its phrases.
        tag_numbers = {tag: number for number, tag in enumerate(vocabulary.tags)}
        tags = np.array([tag_numbers.get(tag, 0) for tag in parses.tag_list], np.int16)
        self._tags_T = tags[parses.tags_W][word_T]
        phrases_WK = CUTTERS[cutter](parses, vocabulary.roles).astype(np.int16)
        self._phrases_TK = phrases_WK[word_T]

        self.phrase_counts = np.maximum.reduceat(phrases_WK.max(axis=1), parses.starts[:-1]) + 1
        self.token_counts = np.diff(self._token_starts)
        self.region_counts = split.region_counts
        self.leaders: Ints = np.arange(len(self))  # the rows that training draws
        # Of the rows that are drawn as one: how many they may be, and their most regions.
        self.most_together, self.most_regions = 1, self.region_counts
        self._groups: tuple[Ints, Ints] | None = None
        if self.token_counts.max() > MAX_TOKENS:
            row = int(self.token_counts.argmax())
            raise InputError(
                f"{split.provenance.source}, question {split.column('id')[row]}: "
                f"{self.token_counts[row]} tokens; the limit is {MAX_TOKENS}"
            )

    def __len__(self) -> int:
        return len(self.token_counts)

    def keep_together(self, questions: pa.ChunkedArray, most: int) -> None:
        """From now on, up to `most` rows with the same question are drawn as one."""
        text_Q = questions.combine_chunks().dictionary_encode().indices.to_numpy()
        order_Q, places_Q = text_Q.argsort(kind="stable"), np.arange(len(self))
        is_new_Q = np.diff(text_Q[order_Q], prepend=-1) != 0
        starts = np.flatnonzero((places_Q - np.maximum.accumulate(places_Q * is_new_Q)) % most == 0)
        spans_Q2 = np.zeros((len(self), 2), np.int64)
        spans_Q2[order_Q[starts]] = np.stack([starts, np.diff(starts, append=len(self))], axis=1)
        self.leaders, self._groups = np.sort(order_Q[starts]), (order_Q, spans_Q2)
        self.most_together, self.most_regions = int(spans_Q2[:, 1].max()), self.region_counts.copy()
        self.most_regions[order_Q[starts]] = np.maximum.reduceat(
            self.region_counts[order_Q], starts
        )

    def with_followers(self, leaders: Ints) -> Ints:
        if self._groups is None:
            return leaders
        order_Q, spans_Q2 = self._groups
        # A row that was drawn twice is no further evidence.
        places_BS, pad_BS = _spans(*spans_Q2[[*dict.fromkeys(leaders.tolist())]].T)
        return order_Q[places_BS[~pad_BS]]

    def by_size(self, rows: Ints) -> Ints:
        """The rows, ordered so that neighbours need little padding in one batch."""
        return rows[np.lexsort((self.region_counts[rows], self.phrase_counts[rows]))]

    def tokens(self, rows: Ints) -> Ints:
        """As (rows, W) with -1 for padding, where the regions are not needed."""
        places_BW, pad_BW = _spans(self._token_starts[rows], self.token_counts[rows])
        return np.where(pad_BW, -1, self._tokens_T[places_BW]).astype(np.int64)

    def batch(self, rows: Ints) -> Batch:
        tokens_BW, token_pad_BW = _spans(self._token_starts[rows], self.token_counts[rows])
        phrases_BWK = np.where(token_pad_BW[..., None], NO_PHRASE, self._phrases_TK[tokens_BW])
        count_B = self.phrase_counts[rows]
        # NO_PHRASE lands in a spare last row.
        phrases_BLW = np.zeros((len(rows), count_B.max() + 1, tokens_BW.shape[1]), bool)
        np.put_along_axis(phrases_BLW, phrases_BWK.transpose(0, 2, 1), True, axis=1)

        regions_BN, region_pad_BN = _spans(self._first_regions[rows], self.region_counts[rows])
        features_BNF, boxes_BN4, positions_BN2 = (
            # torch widens float16 several times as fast as NumPy does.
            torch.from_numpy(np.asarray(stored)[regions_BN]).float().numpy()
            for stored in self._regions.columns
        )
        features_BNF -= self._feature_mean
        features_BNF *= self._feature_scale
        features_BNF[region_pad_BN] = 0
        real_BN1 = ~region_pad_BN[..., None]
        arrays = {
            "tokens_BW": (self._tokens_T[tokens_BW] * ~token_pad_BW).astype(np.int64),
            "tags_BW": (self._tags_T[tokens_BW] * ~token_pad_BW).astype(np.int64),
            "token_pad_BW": token_pad_BW,
            "phrases_BLW": phrases_BLW[:, :-1],
            "phrase_count_B": count_B.astype(np.int64),
            "features_BNF": features_BNF,
            "boxes_BN4": boxes_BN4 * real_BN1,
            "positions_BN2": positions_BN2 * real_BN1,
            "region_pad_BN": region_pad_BN,
        }
        programs = None if self._programs is None else self._programs.take(rows).to_pylist()
        return Batch(
            **{name: torch.from_numpy(it) for name, it in arrays.items()}, programs=programs
        )


def _spans(starts_B: Ints, lengths_B: Ints) -> tuple[Ints, NDArray[np.bool_]]:
    """The places of B runs in a flat array, padded to the longest, and where the padding is."""
    steps = np.arange(lengths_B.max())
    pad = steps >= lengths_B[:, None]
    return np.where(pad, 0, starts_B[:, None] + steps), pad


class Sampler:
    """Which questions each training step sees. A function of the seed and the step, so it resumes.

    `curriculum` lists stages: until this share of steps, that share of shortest questions.
    The last `generated` questions make up `generated_share` of those drawn. They and the real ones
    each go through the curriculum by their own lengths.
    """

    def __init__(
        self,
        data: EncodedSplit,
        *,
        steps: int,
        batch_size: int,
        seed: int,
        curriculum: Sequence[Sequence[float]] = (),
        sort_window: int = 1,
        generated: int = 0,
        generated_share: float = 0.0,
    ) -> None:
        self._data, self._seed = data, seed
        self._batch_size, self._sort_window = batch_size, sort_window
        self._stage_starts = [0, *(round(until * steps) for until, _ in curriculum)]
        self._generated_share = generated_share
        real = np.searchsorted(data.leaders, len(data) - generated)
        groups = np.split(data.leaders, [real] if real < len(data.leaders) else [])
        self._pools = [
            [self._shortest(rows, share) for rows in groups] for _, share in [*curriculum, (1, 1)]
        ]
        self._current: tuple[int, int] | None = None
        self._batches: list[Ints] = []

    def rows(self, step: int) -> Ints:
        stage = int(np.searchsorted(self._stage_starts, step, side="right")) - 1
        epoch, place = divmod(step - self._stage_starts[stage], self._steps_an_epoch(stage))
        if self._current != (stage, epoch):
            self._current, self._batches = (stage, epoch), self._epoch(stage, epoch)
        return self._batches[place]

    def _shortest(self, rows: Ints, share: float) -> Ints:
        lengths = self._data.phrase_counts[rows]
        size = min(max(math.ceil(share * len(rows)), self._batch_size), len(rows))
        return rows[lengths <= np.sort(lengths)[size - 1]]

    def _steps_an_epoch(self, stage: int) -> int:
        return math.ceil(sum(map(len, self._pools[stage])) / self._batch_size)

    def _epoch(self, stage: int, epoch: int) -> list[Ints]:
        rng = np.random.default_rng([self._seed, stage, epoch])
        real, *generated = self._pools[stage]
        pool = rng.permutation(self._mixture(stage, epoch) if generated else real)
        batches = [
            batch
            for window in _cut(pool, self._batch_size * self._sort_window)
            for batch in _cut(self._data.by_size(window), self._batch_size)
        ]
        return [batches[i] for i in rng.permutation(len(batches))]

    def _mixture(self, stage: int, epoch: int) -> Ints:
        """Each kind goes round at its own pace, from where the last epoch left it."""
        rng = np.random.default_rng([self._seed, stage])
        total = self._steps_an_epoch(stage) * self._batch_size
        counts = total - (generated := round(self._generated_share * total)), generated
        return np.concatenate(
            [
                rng.permutation(rows)[(epoch * count + np.arange(count)) % len(rows)]
                for rows, count in zip(self._pools[stage], counts, strict=True)
            ]
        )


def _cut(rows: Ints, size: int) -> list[Ints]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


# The batches of a training run, cut in this process or ahead of time in others.


class Part(NamedTuple):
    """The questions of one pass in one process."""

    rows: Ints
    batch: Batch
    share: float  # of the step's questions


@dataclass(frozen=True)
class PassLimit:
    """How much of a step goes through the model at once."""

    bytes_by_regions: tuple[float, ...] = (1.0,)  # of a question: a polynomial, highest power first
    budget: float = math.inf  # bytes
    most: int = sys.maxsize  # questions

    def cut(self, data: EncodedSplit, rows: Ints) -> list[Ints]:
        """Like sizes go together, for each question is padded to the largest of its pass."""
        costs = np.polyval(self.bytes_by_regions, data.most_regions[rows])
        if len(rows) <= self.most and len(rows) * costs.max(initial=0) <= self.budget:
            return [rows]
        sizes = (it[rows] for it in (data.token_counts, data.region_counts, data.phrase_counts))
        # Cost comes first only where it would shorten a pass, in steps of two.
        crowding = np.log2((costs * min(self.most, len(rows)) / self.budget).clip(min=1))
        order = np.lexsort((*sizes, np.ceil(crowding)))[::-1]
        most = int(min(self.most, 1 + self.budget / costs.min()))
        passes, start = [], 0
        while left := len(rows) - start:
            ahead = costs[order[start : start + most]]
            padded = np.maximum.accumulate(ahead) * np.arange(1, len(ahead) + 1)
            fitting = max(1, int((padded <= self.budget).sum()))
            size = math.ceil(left / math.ceil(left / fitting))  # so that the last is no straggler
            passes.append(rows[order[start : start + size]])
            start += size
        return passes


class _Steps(Dataset[list[Part]]):
    def __init__(self, data: EncodedSplit, sampler: Sampler, limit: PassLimit) -> None:
        self._data, self._sampler, self._limit = data, sampler, limit
        self._rank, self._processes = distributed.rank(), distributed.world_size()

    def __getitem__(self, step: int) -> list[Part]:
        rows = self._sampler.rows(step)
        if not len(own := rows[self._rank :: self._processes]):
            # The others wait for a process that has no question, so it runs one that counts for 0.
            return [Part(rows[:1], self._data.batch(rows[:1]), 0.0)]
        parts = []
        for leaders in self._limit.cut(self._data, own):
            whole = self._data.with_followers(leaders)
            parts.append(Part(whole, self._data.batch(whole), len(leaders) / len(rows)))
        return parts


def batches(
    data: EncodedSplit,
    sampler: Sampler,
    steps: range,
    workers: int,
    start_method: str | None = None,
    limit: PassLimit | None = None,
) -> Generator[list[Part], None, None]:
    """This process's parts of each step. They do not depend on the number of workers."""
    try:
        yield from DataLoader(
            _Steps(data, sampler, limit or PassLimit()),
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            collate_fn=_as_it_is,
            worker_init_fn=_leave_interrupts_to_the_trainer,
            multiprocessing_context=start_method,
            generator=torch.Generator(),  # or the loader would draw from the run's numbers
        )
    except BaseException as error:
        # The workers end when their iterator is dropped, and a traceback would hold on to it.
        # At exit Python would then send them SIGTERM, and wait for good.
        traceback.clear_frames(error.__traceback__)
        raise


def pinned_ahead(steps: Generator[list[Part], None, None]) -> Generator[list[Part], None, None]:
    """For a GPU, which would idle while the next step is cut and copied."""

    def pinned() -> list[Part]:
        return [it._replace(batch=it.batch.pin_memory()) for it in next(steps, [])]

    own_gpu = partial(torch.cuda.set_device, torch.cuda.current_device())
    with closing(steps), ThreadPoolExecutor(1, initializer=own_gpu) as thread:
        parts = pinned()  # workers are forked from this thread
        while parts:
            ahead = thread.submit(pinned)
            yield parts
            parts = ahead.result()


def _as_it_is(step: Any) -> Any:
    return step


def _leave_interrupts_to_the_trainer(_: int) -> None:
    for kind in (signal.SIGINT, signal.SIGTERM):  # a scheduler signals every process of a job
        signal.signal(kind, signal.SIG_IGN)
