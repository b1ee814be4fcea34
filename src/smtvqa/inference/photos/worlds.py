"""What a photograph may hold, as far as one question cares. W worlds, N objects, V labels.

The detector gives only chances, and programs are exact. So each world is one draw of which boxes
are objects and which labels they have, and the program runs in all of them.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from smtvqa.core.schema import Attributes, Flags, Floats, Regions
from smtvqa.explain.answer import SeenObject
from smtvqa.inference.photos.naming import COLOR, KIND, MATERIAL, NAME, SIZE, Named
from smtvqa.models.words.objects import Objects
from smtvqa.vision.boxes import overlaps
from smtvqa.vision.extractor import columns_of
from smtvqa.vision.open_vocabulary.grounder import COLORS, MATERIALS, Grounder
from smtvqa.world.layout import PhotoLayout

WORLDS = 96
_SAME_OBJECT = 0.7  # the overlap of two nouns' boxes, over their union
_FAINT = 0.02  # a box with less chance is left out
_LEAST_DRAWN = 0.4  # of worlds have each noun, so that an unlikely one can still be guessed about
_SIZES, _LARGE_ALONE = ("large", "small"), 0.05  # as a share of the picture


@dataclass(frozen=True)
class Worlds:
    attributes: Attributes
    boxes_N4: Floats
    labels_WNV: Flags
    real_WN: Flags
    weights_W: Floats
    typical_W: Floats  # higher for a world that is more like the others
    sightings: dict[str, list[float]]  # for each noun, the chances of its boxes

    @cached_property
    def objects(self) -> Objects:
        count, boxes_N4 = len(self.weights_W), self.boxes_N4
        boxes_WN4, positions_WN2 = (
            torch.tensor(it).float().expand(count, -1, -1)
            for it in (boxes_N4, (boxes_N4[:, :2] + boxes_N4[:, 2:] - 1) * [1, -1])
        )
        labels_WNV, real_WN = torch.tensor(self.labels_WNV).float(), torch.tensor(self.real_WN)
        return Objects.of(
            PhotoLayout(labels_WNV, boxes_WN4, positions_WN2, real_WN, self.attributes)
        )

    def alone(self, world: int) -> Self:
        """With only the objects that it has."""
        kept_X, own = np.flatnonzero(self.real_WN[world]), slice(world, world + 1)
        return replace(
            self,
            boxes_N4=self.boxes_N4[kept_X],
            labels_WNV=self.labels_WNV[own, kept_X],
            real_WN=self.real_WN[own, kept_X],
            weights_W=self.weights_W[own],
            typical_W=self.typical_W[own],
        )

    def seen(self) -> list[SeenObject]:
        """Those of the first world."""
        columns = columns_of(self.attributes)
        described = (
            dict(columns[it] for it in np.flatnonzero(labels_V)) for labels_V in self.labels_WNV[0]
        )
        return [
            SeenObject(tuple(box_4.tolist()), {n: it for n, it in own.items() if n != NAME})
            for box_4, own in zip(self.boxes_N4, described, strict=True)
        ]


class _Candidates:
    """The boxes that may be objects. Where two nouns find one object, it has one place here."""

    def __init__(self, regions: Regions) -> None:
        self._boxes_R4: Tensor = torch.tensor(regions.boxes_N4).float()
        self.places: list[int] = []
        self.nouns: list[str] = []

    def add(self, places: Sequence[int], nouns: Sequence[str]) -> list[int]:
        earlier, found = self._boxes_R4[self.places], []
        overlaps_KN = overlaps(self._boxes_R4[list(places)], earlier).numpy()
        for place, noun, overlaps_N in zip(places, nouns, overlaps_KN, strict=True):
            if overlaps_N.max(initial=0) > _SAME_OBJECT:
                found.append(int(overlaps_N.argmax()))
            else:
                found.append(len(self.places))
                self.places.append(place)
                self.nouns.append(noun)
        return found


def drawn_worlds(
    grounder: Grounder,
    regions: Regions,
    question: Named,
    priors: Mapping[str, float],  # for each noun, that the picture has one
    wanted: Collection[str],  # the attributes that matter. With KIND, every object does
) -> Worlds:
    rng, candidates = np.random.default_rng(0), _Candidates(regions)
    weights_W, sightings = np.ones(WORLDS), {}

    def uniform(count: int) -> Floats:
        """Evenly spread in each column, so that a few worlds give steady shares."""
        steps_WX = np.tile((np.arange(WORLDS)[:, None] + 0.5) / WORLDS, count)
        return rng.permuted(steps_WX, axis=0)

    # Each noun's members among the candidates, with the chance that ranks it as an object's kind.
    members: list[tuple[str, list[int], Flags, Floats]] = []
    for noun in question.nouns:
        it = grounder.find(regions, noun, priors[noun])
        kept_K = (it.chances_K > _FAINT) | (np.arange(len(it.chances_K)) == 0)
        chances_K, share = it.chances_K[kept_K], max(it.presence, _LEAST_DRAWN)
        is_there_W, drawn_WK = uniform(1)[:, 0] < share, uniform(len(chances_K)) < chances_K
        drawn_WK[:, :1] |= ~drawn_WK.any(axis=1, keepdims=True)
        weights_W *= np.where(
            is_there_W, it.presence / share, (1 - it.presence) / (1 - share + 1e-9)
        )
        sightings[noun] = (it.presence * chances_K).round(3).tolist()
        own = candidates.add(it.places_K[kept_K].tolist(), [noun] * len(chances_K))
        rank_K = it.presence * chances_K + 2 * ((KIND, noun) in question.labels)
        members.append((noun, own, drawn_WK & is_there_W[:, None], rank_K))
    if KIND in wanted and (found := grounder.everything(regions)):
        places, names, chances = zip(*found, strict=True)
        drawn_WK = uniform(len(found)) < np.array(chances)
        for n, own_place in enumerate(candidates.add(places, names)):
            members.append((names[n], [own_place], drawn_WK[:, [n]], np.array([1 + chances[n]])))

    count, kinds = len(candidates.places), tuple(dict.fromkeys(it[0] for it in members))
    has_WNK, rank_NK = np.zeros((WORLDS, count, len(kinds)), bool), np.zeros((count, len(kinds)))
    named_WNK = np.zeros((WORLDS, count, len(question.nouns)), bool)
    for n, (noun, own, drawn_WK, rank_K) in enumerate(members):
        has_WNK[:, own, kinds.index(noun)] |= drawn_WK
        rank_NK[own, kinds.index(noun)] = np.maximum(rank_NK[own, kinds.index(noun)], rank_K)
        if n < len(question.nouns):
            named_WNK[:, own, n] = drawn_WK
    real_WN = has_WNK.any(axis=-1)
    # An object that was asked for goes by its everyday name, however faint that is.
    is_likely_WNK = has_WNK | (rank_NK > 1) & (rank_NK < 2) & named_WNK.any(axis=-1, keepdims=True)
    kind_WN = (is_likely_WNK * (1 + rank_NK)).argmax(axis=-1) if kinds else real_WN.astype(int)
    boxes_N4 = regions.boxes_N4[candidates.places].astype(np.float32).reshape(-1, 4)

    options = {COLOR: COLORS, MATERIAL: MATERIALS, **question.states}
    attributes = {NAME: tuple(question.nouns), SIZE: _SIZES, **options, KIND: kinds}
    labels = [named_WNK, _sizes(boxes_N4, kind_WN, real_WN) & (SIZE in wanted)]
    for name, values in options.items():
        chances_NX = np.zeros((count, len(values)))
        for noun in dict.fromkeys(candidates.nouns) if name in wanted else ():
            own = [n for n, it in enumerate(candidates.nouns) if it == noun]
            places = [candidates.places[it] for it in own]
            asked = noun if noun in question.nouns else None
            chances_NX[own] = (
                grounder.choose(regions, places, asked, values)
                if len(values) > 1
                else grounder.has(regions, places, asked, values[0])[:, None]
            )
        choice_WN = (uniform(count)[..., None] >= chances_NX.cumsum(axis=1)).sum(axis=-1)
        labels.append(choice_WN[..., None] == np.arange(len(values)))
    labels.append(kind_WN[..., None] == np.arange(len(kinds)))
    labels_WNV = np.concatenate(labels, axis=-1) & real_WN[..., None]
    weights_W /= weights_W.sum()
    usual_NV = np.einsum("w,wnv->nv", weights_W, labels_WNV)
    typical_W = -np.abs(labels_WNV - usual_NV).sum(axis=(1, 2))
    return Worlds(attributes, boxes_N4, labels_WNV, real_WN, weights_W, typical_W, sightings)


def _sizes(boxes_N4: Floats, kind_WN: Floats, real_WN: Flags) -> Flags:
    """A large cup is large among the picture's cups. One alone goes by its share of the picture."""
    logs_N = np.log((boxes_N4[:, 2:] - boxes_N4[:, :2]).prod(axis=1).clip(1e-6))
    alike_WNN = (kind_WN[:, None] == kind_WN[..., None]) & real_WN[:, None]
    counts_WN = alike_WNN.sum(axis=-1)
    usual_WN = np.where(counts_WN > 1, alike_WNN @ logs_N / counts_WN.clip(1), np.log(_LARGE_ALONE))
    return np.stack([logs_N >= usual_WN, logs_N < usual_WN], axis=-1)
