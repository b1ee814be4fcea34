"""What a photograph may hold, as far as one question cares. W worlds, N objects, V labels.

The detector gives only chances, and programs are exact. So each world is one draw of which boxes
are objects and which labels they have, and the program runs in all of them.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch

from smtvqa.core.schema import Attributes, Flags, Floats, Ints, Regions
from smtvqa.explain.answer import SeenObject
from smtvqa.inference.photos.naming import COLOR, KIND, MATERIAL, NAME, PLACE, SIZE, Named
from smtvqa.models.words.objects import Objects
from smtvqa.vision.boxes import overlaps
from smtvqa.vision.extractor import columns_of
from smtvqa.vision.open_vocabulary.grounder import COLORS, MATERIALS, Grounder
from smtvqa.world.layout import PhotoLayout

WORLDS = 96
_SAME_OBJECT = 0.7  # the overlap of two nouns' boxes, over their union
_FAINT = 0.02  # a box with less chance is left out
_LEAST_DRAWN = 0.4  # of worlds have each noun, so that an unlikely one can still be guessed about
_ASKED, _EVERYDAY, _OFFERED = 1, 2, 3  # "What animal is this?" wants no "animal" for an answer
_BOX_ERROR = 0.04  # of each edge, as a share of the box's side
_OFF_CENTRE = 1 / 6  # from here on, a box lies in an outer third of the picture
_SLIGHT = 1e-9
_SIZES, _LARGE_ALONE = ("large", "small"), 0.05  # as a share of the picture


@dataclass(frozen=True)
class Worlds:
    attributes: Attributes
    boxes_N4: Floats
    shifts_WN4: Floats  # no box is exact, so a close call between two is no sure answer
    labels_WNV: Flags
    real_WN: Flags
    weights_W: Floats
    sightings: dict[str, list[float]]  # for each noun, the chances of its boxes

    @cached_property
    def objects(self) -> Objects:
        boxes_WN4 = torch.tensor(self.boxes_N4 + self.shifts_WN4).float()
        labels_WNV, real_WN = torch.tensor(self.labels_WNV).float(), torch.tensor(self.real_WN)
        return Objects.of(PhotoLayout.of(labels_WNV, boxes_WN4, real_WN, self.attributes))

    @cached_property
    def typical_W(self) -> Floats:
        """Higher for a world that is more like the others."""
        usual_NV = np.einsum("w,wnv->nv", self.weights_W, self.labels_WNV)
        return -np.abs(self.labels_WNV - usual_NV).sum(axis=(1, 2))

    def alone(self, world: int) -> Self:
        """With only the objects that it has."""
        kept_X, own = np.flatnonzero(self.real_WN[world]), slice(world, world + 1)
        return replace(
            self,
            boxes_N4=self.boxes_N4[kept_X],
            shifts_WN4=self.shifts_WN4[own, kept_X],
            labels_WNV=self.labels_WNV[own, kept_X],
            real_WN=self.real_WN[own, kept_X],
            weights_W=self.weights_W[own],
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


class _Found(NamedTuple):
    """K boxes that may have one name."""

    noun: str
    objects_K: list[int]
    drawn_WK: Flags
    rank_K: Floats  # of an object's names, the one with the highest is its kind


class Drawing:
    """Gathers the boxes that may be objects. Where two nouns find one object, it is one here."""

    def __init__(self, grounder: Grounder, regions: Regions, question: Named) -> None:
        self._grounder, self._regions, self._question = grounder, regions, question
        self._rng, self._weights_W = np.random.default_rng(0), np.ones(WORLDS)
        self._places: list[int] = []  # of the objects, among the regions
        self._nouns: list[str | None] = []  # as which each was first found, if it was asked for
        self._sightings: dict[str, list[float]] = {}

    def worlds(self, priors: Mapping[str, float], wanted: Collection[str]) -> Worlds:
        """`priors` has each noun's chance of being there. With KIND `wanted`, all objects count."""
        question = self._question
        asked = [self._asked(it, priors[it]) for it in question.nouns]
        everyday = self._everyday() if KIND in wanted else []
        named_WNV = self._members(asked, question.nouns)
        kinds = tuple(dict.fromkeys(it.noun for it in (*asked, *everyday)))
        has_WNV = self._members([*asked, *everyday], kinds)
        real_WN: Flags = np.asarray(has_WNV.any(axis=-1))
        # An object that was asked for goes by its everyday name, however faint that is.
        ranks_WNV = np.zeros((*real_WN.shape, len(kinds) + 1))
        for it in (*asked, *(it._replace(drawn_WK=real_WN[:, it.objects_K]) for it in everyday)):
            own = (slice(None), it.objects_K, kinds.index(it.noun))
            ranks_WNV[own] = np.maximum(ranks_WNV[own], it.drawn_WK * it.rank_K)
        kind_WN = ranks_WNV.argmax(axis=-1)

        boxes_N4 = self._regions.boxes_N4[self._places].astype(np.float32)
        sides_N2 = boxes_N4[:, 2:] - boxes_N4[:, :2]
        options = {COLOR: COLORS, MATERIAL: MATERIALS, **question.states}
        labels = [
            named_WNV,
            _sizes(boxes_N4, kind_WN, real_WN) & (SIZE in wanted),
            *(
                self._placed(boxes_N4, values[0])
                if name == PLACE
                else self._chosen(values, name in wanted)
                for name, values in options.items()
            ),
            kind_WN[..., None] == np.arange(len(kinds)),
        ]
        return Worlds(
            {NAME: tuple(question.nouns), SIZE: _SIZES, **options, KIND: kinds},
            boxes_N4,
            self._rng.normal(0, _BOX_ERROR, (*real_WN.shape, 4)) * np.tile(sides_N2, 2),
            np.concatenate(labels, axis=-1) & real_WN[..., None],
            real_WN,
            self._weights_W / self._weights_W.sum(),
            self._sightings,
        )

    def _uniform(self, count: int) -> Floats:
        """Evenly spread in each column, so that a few worlds give steady shares."""
        steps_WX = np.tile((np.arange(WORLDS)[:, None] + 0.5) / WORLDS, count)
        return self._rng.permuted(steps_WX, axis=0)

    def _asked(self, noun: str, prior: float) -> _Found:
        it = self._grounder.find(self._regions, noun, prior)
        kept_K = (it.chances_K > _FAINT) | (np.arange(len(it.chances_K)) == 0)
        chances_K, share = it.chances_K[kept_K], max(it.presence, _LEAST_DRAWN)
        self._sightings[noun] = [round(float(it.presence * chance), 3) for chance in chances_K]
        is_there_W = self._uniform(1)[:, 0] < share
        self._weights_W *= np.where(
            is_there_W, it.presence / share, (1 - it.presence) / (1 - share + _SLIGHT)
        )
        drawn_WK = self._uniform(len(chances_K)) < chances_K
        drawn_WK[:, :1] |= ~drawn_WK.any(axis=1, keepdims=True)
        rank = _OFFERED if (KIND, noun) in self._question.labels else _ASKED
        objects_K = self._objects(it.places_K[kept_K].tolist(), noun)
        return _Found(
            noun, objects_K, drawn_WK & is_there_W[:, None], rank + it.presence * chances_K
        )

    def _everyday(self) -> list[_Found]:
        found = [it for it in self._grounder.everything(self._regions) if it[2] > _FAINT]
        objects_K = self._objects([place for place, _, _ in found], None)
        return [
            _Found(noun, [own], self._uniform(1) < chance, np.array([_EVERYDAY + chance]))
            for own, (_, noun, chance) in zip(objects_K, found, strict=True)
        ]

    def _objects(self, places: list[int], noun: str | None) -> list[int]:
        boxes_R4, objects = torch.tensor(self._regions.boxes_N4).float(), []
        overlaps_KN = overlaps(boxes_R4[places], boxes_R4[self._places]).numpy()
        for place, overlaps_N in zip(places, overlaps_KN, strict=True):
            if overlaps_N.max(initial=0) > _SAME_OBJECT and overlaps_N.argmax() not in objects:
                objects.append(int(overlaps_N.argmax()))
            else:
                objects.append(len(self._places))
                self._places.append(place)
                self._nouns.append(noun)
        return objects

    def _members(self, found: Sequence[_Found], nouns: Sequence[str]) -> Flags:
        has_WNV = np.zeros((WORLDS, len(self._places), len(nouns)), bool)
        for it in found:
            has_WNV[:, it.objects_K, nouns.index(it.noun)] |= it.drawn_WK
        return has_WNV

    def _placed(self, boxes_N4: Floats, place: str) -> Flags:
        """People differ on where the top ends, so each world draws its own line."""
        x_N, y_N = ((boxes_N4[:, :2] + boxes_N4[:, 2:]) / 2 - 0.5).T
        depths = {"left": -x_N, "right": x_N, "top": -y_N, "bottom": y_N}
        depths["corner"] = np.minimum(abs(x_N), abs(y_N)) - _OFF_CENTRE / 2
        # "In the middle" is said more of left and right than of top and bottom.
        depths["middle"] = 1.5 * _OFF_CENTRE - np.maximum(abs(x_N), abs(y_N) / 2)
        depth_N = np.min([depths[it] for it in place.split()], axis=0)
        return (depth_N > _OFF_CENTRE * self._uniform(1))[..., None]

    def _chosen(self, values: Sequence[str], is_wanted: bool) -> Flags:
        """One of the values for each object. A lone value may also be lacking."""
        grounder, chances_NV = self._grounder, np.zeros((len(self._places), len(values)))
        for noun in dict.fromkeys(self._nouns) if is_wanted else ():
            own = [n for n, it in enumerate(self._nouns) if it == noun]
            places = [self._places[it] for it in own]
            if len(values) > 1:
                chances_NV[own] = grounder.choose(self._regions, places, noun, values)
            else:
                chances_NV[own, 0] = grounder.has(self._regions, places, noun, values[0])
        drawn_WN1 = self._uniform(len(self._places))[..., None]
        choice_WN = (drawn_WN1 >= chances_NV.cumsum(axis=1)).sum(axis=-1)
        return choice_WN[..., None] == np.arange(len(values))


def _sizes(boxes_N4: Floats, kind_WN: Ints, real_WN: Flags) -> Flags:
    """A large cup is large among the picture's cups. One alone goes by its share of the picture."""
    logs_N = np.log((boxes_N4[:, 2:] - boxes_N4[:, :2]).prod(axis=1).clip(1e-6))
    alike_WNN = (kind_WN[:, None] == kind_WN[..., None]) & real_WN[:, None]
    counts_WN = alike_WNN.sum(axis=-1)
    usual_WN = np.where(counts_WN > 1, alike_WNN @ logs_N / counts_WN.clip(1), np.log(_LARGE_ALONE))
    return np.stack([logs_N >= usual_WN, logs_N < usual_WN], axis=-1)
