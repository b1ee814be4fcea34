"""A split in a run's numbers, held as flat arrays from which batches are cut."""

import numpy as np
import torch
from numpy.typing import NDArray

from smtvqa.batch import MAX_TOKENS, Batch
from smtvqa.data.split import Split
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.errors import InputError
from smtvqa.schema import Ints
from smtvqa.text.phrases import CUTTERS, NO_PHRASE


class EncodedSplit:
    def __init__(
        self, split: Split, vocabulary: Vocabulary, cutter: str, with_programs: bool = False
    ) -> None:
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
        if self.token_counts.max() > MAX_TOKENS:
            row = int(self.token_counts.argmax())
            raise InputError(
                f"{split.provenance.source}, question {split.column('id')[row]}: "
                f"{self.token_counts[row]} tokens; the limit is {MAX_TOKENS}"
            )

    def __len__(self) -> int:
        return len(self.token_counts)

    def by_size(self, rows: Ints) -> Ints:
        """The rows, ordered so that neighbours need little padding in one batch."""
        return rows[np.lexsort((self.region_counts[rows], self.phrase_counts[rows]))]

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
            for stored in (self._regions.features, self._regions.boxes, self._regions.positions)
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
