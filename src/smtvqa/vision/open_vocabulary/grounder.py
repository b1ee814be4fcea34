"""From words to the boxes that they name. K candidates, X options."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smtvqa.core.schema import Floats, Regions
from smtvqa.vision.boxes import extents, nms, overlaps, shared_areas
from smtvqa.vision.open_vocabulary.extractor import PhotoExtractor
from smtvqa.vision.open_vocabulary.nouns import NOT_OBJECTS, NOUNS
from smtvqa.vision.open_vocabulary.owl import Proposals

COLORS = (
    "black",
    "blue",
    "brown",
    "gray",
    "green",
    "orange",
    "pink",
    "purple",
    "red",
    "white",
    "yellow",
)
MATERIALS = ("wood", "metal", "plastic", "glass", "fabric", "leather", "paper", "ceramic", "stone")


@dataclass(frozen=True)
class Sighting:
    places_K: NDArray[np.int64]  # among the regions, best first
    chances_K: Floats  # of being an instance, given that the picture has one
    presence: float  # the chance that it has one


class Grounder:
    def __init__(self, extractor: PhotoExtractor) -> None:
        self._extractor = extractor

    def find(self, regions: Regions, noun: str, prior: float = 0.5) -> Sighting:
        seen = _proposals(regions)
        rivals_N = seen.logits(self._extractor.nouns_PE).amax(dim=1)
        logits_N = seen.logits(self._extractor.embed([noun]))[:, 0]
        logits_N = logits_N - 0.5 * (rivals_N - logits_N).clamp(min=0)
        places = _distinct(seen.boxes_N4, logits_N)[:12]
        best = logits_N[places[0]]
        odds = torch.tensor(prior).logit(1e-6)
        chances_K = (3 * (logits_N[places] - best) + 2.5).sigmoid()
        return Sighting(
            np.array(places), chances_K.numpy(), float((2 * (best + 3.9) + odds).sigmoid())
        )

    def everything(self, regions: Regions) -> list[tuple[int, str, float]]:
        seen = _proposals(regions)
        logits_N, names_N = seen.logits(self._extractor.nouns_PE).max(dim=1)
        places = nms(logits_N, overlaps(seen.boxes_N4, seen.boxes_N4) > 0.5)[:30]
        found = [(n, NOUNS[names_N[n]], float((2 * logits_N[n] + 4.5).sigmoid())) for n in places]
        return [it for it in found if it[1] not in NOT_OBJECTS]

    def choose(
        self, regions: Regions, places: Sequence[int], noun: str | None, options: Sequence[str]
    ) -> Floats:
        phrases_XE = self._extractor.embed([f"{it} {noun or 'object'}" for it in options])
        return (3 * _proposals(regions).logits(phrases_XE)[list(places)]).softmax(dim=1).numpy()

    def has(
        self, regions: Regions, places: Sequence[int], noun: str | None, adjective: str
    ) -> Floats:
        options = next((it for it in (COLORS, MATERIALS) if adjective in it), (adjective, ""))
        return self.choose(regions, places, noun, options)[:, options.index(adjective)]


def _proposals(regions: Regions) -> Proposals:
    features_NF, boxes_N4 = (torch.tensor(it).float() for it in regions.columns[:2])
    return Proposals(boxes_N4, features_NF[:, :-2], features_NF[:, -2], features_NF[:, -1])


def _distinct(boxes_N4: Tensor, scores_N: Tensor) -> list[int]:
    areas_N = extents(boxes_N4).prod(dim=1)
    inside_NN = shared_areas(boxes_N4, boxes_N4) / areas_N[:, None].minimum(areas_N)
    return nms(scores_N, (overlaps(boxes_N4, boxes_N4) > 0.4) | (inside_NN > 0.85))
