"""A noun's candidate boxes, and what speaks for and against each. None of it depends on the noun.

N boxes, K candidates, P the listed nouns. A leading 2 is the detector, then the verifier.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from smtvqa.vision.boxes import extents, nms, overlaps, shared_areas
from smtvqa.vision.open_vocabulary.owl import Proposals

MOST_CANDIDATES = 30
_LOOKED_AT = 100
_SAME_BOX = 0.5
_RIVALRY = 0.5  # how much of the best rival's lead is taken off a score


@dataclass(frozen=True)
class Candidates:
    places_K: Tensor
    evidence: dict[str, Tensor]  # a number for each candidate


def candidates(found: Proposals, own_2N: Tensor, rivals_2NP: Tensor) -> Candidates:
    """From the logits of the noun and of other nouns. The best score is first."""
    rival_N = rivals_2NP[0].amax(dim=1).maximum(own_2N[0])
    scores_N = own_2N[0] - _RIVALRY * (rival_N - own_2N[0])
    top = scores_N.argsort(descending=True, stable=True)[:_LOOKED_AT]
    is_repeat = overlaps(found.boxes_N4[top], found.boxes_N4[top]) > _SAME_BOX
    places_K = top[nms(scores_N[top], is_repeat)[:MOST_CANDIDATES]]

    boxes_K4, scores_K, own_2K = found.boxes_N4[places_K], scores_N[places_K], own_2N[:, places_K]
    count, gaps_K = len(places_K), scores_K - scores_K[0]
    areas_K = extents(boxes_K4).prod(dim=1).clamp(min=1e-6)
    inside_KK = shared_areas(boxes_K4, boxes_K4) / areas_K[:, None]  # the row's share in the column
    is_better_KK = torch.ones(count, count).tril(-1)
    others_KK = (scores_K - scores_K[:, None]).clamp(max=0).exp().fill_diagonal_(0)
    overlaps_KN = overlaps(boxes_K4, found.boxes_N4)
    echoes_KN = (overlaps_KN > _SAME_BOX) * (own_2N[0] - own_2K[0, :, None]).clamp(max=0).exp()
    shares_2K = own_2K - rivals_2NP[:, places_K].logsumexp(dim=2).logaddexp(own_2K)
    evidence = {
        "logit": own_2K[0],
        "logit of any noun": rival_N[places_K],
        "log share among nouns": shares_2K[0],
        "verifier's log share among nouns": shares_2K[1],
        "verifier's lead over the mean noun": own_2K[1] - rivals_2NP[1, places_K].mean(dim=1),
        "best score": scores_K[0].expand(count),
        "share of the best": gaps_K.exp(),
        "log of all shares": gaps_K[:12].logsumexp(dim=0).expand(count),
        "is first": (torch.arange(count) == 0).float(),
        "log rank": torch.arange(1, count + 1).log(),
        "likeness to the best": found.embeddings_NE[places_K] @ found.embeddings_NE[places_K[0]],
        "log of its repeats": echoes_KN.sum(dim=1).clamp(min=1).log(),
        "log area": areas_K.log(),
        "overlap with a better one": (overlaps_KN[:, places_K] * is_better_KK).amax(dim=1),
        "inside a better one": (inside_KK * is_better_KK).amax(dim=1) ** 2,
        "around a better one": (inside_KK.T * is_better_KK).amax(dim=1) ** 2,
        "around a group": (inside_KK.T**4 * others_KK).sum(dim=1).clamp(max=3),
    }
    return Candidates(places_K, evidence)
