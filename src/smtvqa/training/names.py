"""A run's words and answers as vectors that can be compared with its pictures' cells."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from smtvqa.core.progress import Progress
from smtvqa.core.schema import Regions
from smtvqa.data.store import RegionLog, regions_folder
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.vision.aligned import AlignedNetwork

_TEXTS_A_PASS = 32
_COMMA = re.compile(r",(?!\d{3}\b)")  # not the one in 1,000


class NameVectors(NamedTuple):
    """Less their mean, which all texts share."""

    words_TE: Tensor  # 0 for a token that is no word of training
    answers_AE: Tensor


def parts_of(answer: str) -> list[str]:
    """The items of an answer that is a list, or else the answer."""
    return [it.strip() for it in _COMMA.split(answer.lower()) if it.strip()] or [answer]


def name_vectors(network: AlignedNetwork, vocabulary: Vocabulary) -> NameVectors:
    known = [it for it in vocabulary.roles if it.isalnum()]
    pieces = zip(known, vocabulary.tokenizer.encode(known), strict=True)
    words = {tokens[0]: word for word, tokens in pieces if len(tokens) == 1}
    answers = [[part.replace("_", " ") for part in parts_of(it)] for it in vocabulary.answers]
    places = {it: n for n, it in enumerate(sorted(set(words.values()).union(*answers)))}
    vectors_XE = _cached(network, list(places))
    mean_E = vectors_XE.mean(dim=0)
    words_TE = torch.zeros(vocabulary.sizes.tokens, len(mean_E))
    words_TE[list(words)] = vectors_XE[[places[it] for it in words.values()]] - mean_E
    answers_AE = torch.stack([vectors_XE[[places[it] for it in own]].sum(dim=0) for own in answers])
    return NameVectors(words_TE, F.normalize(answers_AE) - mean_E)


def _cached(network: AlignedNetwork, texts: Sequence[str]) -> Tensor:
    """They are kept as the features of pictures are, each text as one region."""
    log = RegionLog(regions_folder(f"names-{network.fingerprint}"))
    if not log.rows.keys() >= set(texts):
        with log.writing():
            new = [it for it in texts if it not in log.rows]
            with Progress("extracting words and answers", len(new)) as progress:
                for start in range(0, len(new), _TEXTS_A_PASS):
                    some = new[start : start + _TEXTS_A_PASS]
                    for text, vector_E in zip(some, network.texts(some).numpy(), strict=True):
                        log.add(text, Regions.in_boxes(vector_E[None], np.zeros((1, 4))))
                    progress.advance(len(some))
    return torch.from_numpy(log.store().features[[log.rows[it] for it in texts]]).float()
