"""From words to the boxes that they name, with calibrated chances.

N boxes, K candidates, P listed nouns, X options. A leading 2 is the detector, then the verifier.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from smtvqa.core.files import read_json
from smtvqa.core.schema import Floats, Regions
from smtvqa.vision.boxes import extents, nms, overlaps
from smtvqa.vision.open_vocabulary.evidence import Candidates, candidates
from smtvqa.vision.open_vocabulary.extractor import PhotoExtractor, Seen
from smtvqa.vision.open_vocabulary.nouns import (
    COLORS,
    KINDS,
    LOOK_ALIKES,
    MATERIALS,
    NOT_OBJECTS,
    NOUNS,
    PLAIN_NOUN,
)

__all__ = ["COLORS", "MATERIALS", "Grounder", "Sighting"]

# Logistic regressions, which benchmarks/photo_calibration.py fits.
CALIBRATION = Path(__file__).with_name("calibration.json")
BIAS, MODELS = "bias", ("detector", "verifier")

_FAINT, _FEW_KINDS = 0.02, 6
_NAMED_BOXES, _VERIFIER_IN_NAMES = 60, 0.3
# A name that the picture itself suggests is the best of hundreds, so it needs more evidence.
_PRIOR_OF_A_NAME = 0.1
_LEAST_OBJECT, _SAME_OBJECT, _WHOLE_AREA = 0.15, 0.6, 0.8
_PICTURES = ("picture", "photo", "painting", "poster", "house", "building")


@dataclass(frozen=True)
class Sighting:
    places_K: NDArray[np.int64]  # among the regions, best first
    chances_K: Floats  # of being an instance, given that the picture has one
    presence: float  # the chance that it has one


class Grounder:
    def __init__(self, extractor: PhotoExtractor) -> None:
        self._extractor, self._weights = extractor, read_json(CALIBRATION)
        self._last: tuple[Regions, Seen, Tensor] | None = None

    def find(self, regions: Regions, noun: str, prior: float = 0.5) -> Sighting:
        """`prior` is the chance that the picture has one, before looking."""
        # Among many kinds, some one looks right by chance, so they share the prior's odds.
        shares = max(1, len(KINDS.get(noun, ())) / _FEW_KINDS)
        prior /= prior + shares * (1 - prior)
        return sighting(self.candidates(regions, noun), self._weights, prior)

    def candidates(self, regions: Regions, noun: str) -> Candidates:
        seen, listed_2NP = self._seen(regions)
        names = [noun, *KINDS.get(noun, ())]
        own_2N = seen.logits(self._extractor.embed(names)).amax(dim=2)
        if noun in LOOK_ALIKES:
            logits_2NX = seen.logits(self._extractor.embed([noun, *LOOK_ALIKES[noun]]))
            fits_NX = _logits(dict(zip(MODELS, logits_2NX, strict=True)), self._weights["choice"])
            own_2N = own_2N + fits_NX.log_softmax(dim=1)[:, 0]
        is_rival_P = torch.from_numpy(np.array([it not in names for it in NOUNS]))
        return candidates(seen.proposals, own_2N, listed_2NP[..., is_rival_P])

    def everything(self, regions: Regions) -> list[tuple[int, str, float]]:
        """The place, name and chance of each distinct object, likeliest first."""
        seen, listed_2NP = self._seen(regions)
        # The regions that look most like some noun come first.
        first_NP, second_NP = listed_2NP[:, :_NAMED_BOXES]
        best = (first_NP + _VERIFIER_IN_NAMES * second_NP).argmax(dim=1).tolist()
        names = [it for it in dict.fromkeys(NOUNS[n] for n in best) if it not in NOT_OBJECTS]
        found = []
        for name in names:
            it = self.find(regions, name, _PRIOR_OF_A_NAME)
            chances = zip(it.places_K.tolist(), (it.presence * it.chances_K).tolist(), strict=True)
            found += [(place, name, chance) for place, chance in chances if chance > _LEAST_OBJECT]
        # The photograph itself is no object in it, and neither is the house around a room.
        is_whole_N = extents(seen.proposals.boxes_N4).prod(dim=1) > _WHOLE_AREA
        found = [it for it in found if not (it[1] in _PICTURES and is_whole_N[it[0]])]
        boxes_K4 = seen.proposals.boxes_N4[[it[0] for it in found]]
        # A dress can have its wearer's box, and is another object all the same.
        is_worn_K = torch.tensor([it[1] in KINDS["clothing"] for it in found])
        is_repeat_KK = overlaps(boxes_K4, boxes_K4) > _SAME_OBJECT
        is_repeat_KK &= is_worn_K[:, None] == is_worn_K
        return [found[n] for n in nms(torch.tensor([it[2] for it in found]), is_repeat_KK)]

    def choose(
        self, regions: Regions, places: Sequence[int], noun: str | None, options: Sequence[str]
    ) -> Floats:
        """For each place, the chances of adjectives that exclude each other, as (K, X)."""
        evidence = self.fits(regions, places, noun, options)
        return _logits(evidence, self._weights["choice"]).softmax(dim=1).numpy()

    def has(
        self, regions: Regions, places: Sequence[int], noun: str | None, adjective: str
    ) -> Floats:
        """For each place, the chance of one adjective. `choose` is better, if rivals are known."""
        for options in (COLORS, MATERIALS):
            if adjective in options:
                return self.choose(regions, places, noun, options)[:, options.index(adjective)]
        evidence = self.gains(regions, places, noun, adjective)
        return _logits(evidence, self._weights["adjective"]).sigmoid().numpy()

    def fits(
        self, regions: Regions, places: Sequence[int], noun: str | None, options: Sequence[str]
    ) -> dict[str, Tensor]:
        """Each model's logits, as (K, X). An empty option is the bare noun."""
        # Colours and materials are told as well without the noun, and then need no new embedding.
        if noun is None or set(options) <= {*COLORS, *MATERIALS}:
            noun = PLAIN_NOUN
        phrases_XE = self._extractor.embed([f"{it} {noun}".strip() for it in options])
        logits_2KX = self._seen(regions)[0].logits(phrases_XE)[:, [int(it) for it in places]]
        return dict(zip(MODELS, logits_2KX, strict=True))

    def gains(
        self, regions: Regions, places: Sequence[int], noun: str | None, adjective: str
    ) -> dict[str, Tensor]:
        """How much better each place fits the noun with the adjective than without."""
        fits = self.fits(regions, places, noun, [adjective, ""])
        return {model: it_K2[:, 0] - it_K2[:, 1] for model, it_K2 in fits.items()}

    def _seen(self, regions: Regions) -> tuple[Seen, Tensor]:
        """With its logits for the listed nouns. Questions come picture by picture."""
        if (last := self._last) is None or last[0] is not regions:
            seen = self._extractor.seen(regions)
            last = self._last = regions, seen, seen.logits(self._extractor.nouns_PE)
        return last[1:]


def sighting(
    found: Candidates, weights: Mapping[str, Mapping[str, float]], prior: float
) -> Sighting:
    chances_K = _logits(found.evidence, weights["instance"]).sigmoid()
    order = chances_K.argsort(descending=True, stable=True)
    order = order[: max(1, int((chances_K > _FAINT).sum()))]
    odds = _logits(found.evidence, weights["presence"])[0] + torch.tensor(float(prior)).logit()
    return Sighting(found.places_K[order].numpy(), chances_K[order].numpy(), float(odds.sigmoid()))


def _logits(evidence: Mapping[str, Tensor], weights: Mapping[str, float]) -> Tensor:
    terms = [weight * evidence[name] for name, weight in weights.items() if name != BIAS]
    return torch.stack(terms).sum(dim=0) + weights.get(BIAS, 0.0)
