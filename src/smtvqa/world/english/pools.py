"""Many scenes at once, on which a sentence about containers is tried while it is drawn.

A set is 1 for each member, as an array of S scenes, R readings and N objects. The first reading is
the right one. Each other gets one part of the sentence wrong, so a scene on which it gives another
answer is a near miss.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from smtvqa.core.schema import ABSENT, CONTAINER, Attributes, Regions
from smtvqa.world.english.picture import layout_of
from smtvqa.world.layout import RELATIONS

Members: TypeAlias = NDArray[np.float32]
Label: TypeAlias = tuple[str, str]  # an attribute and its value

READINGS = 6
_MOST_SCENES, _MOST_PAIRS = 64, 1 << 20
_FEWEST_ALIKE = 16  # scenes with rarer containers share their pools
_RELATIONS = ("holding", "inside", "on", "under")


@dataclass(frozen=True)
class Pool:
    places: Sequence[int]  # of its scenes among all
    labelled: dict[Label, Members]
    containers: Members
    things: Members  # every other object
    related: dict[str, Members]  # (S, N, N), as in `Layout`
    across_SN: Members  # each object's position from left to right
    labels: list[list[list[Label]]]  # of each object of each scene
    filled: list[tuple[int, int, list[int]]]  # a scene, a container of it, and what that holds

    @classmethod
    def of(
        cls, regions: Sequence[Regions], places: Sequence[int], attributes: Attributes
    ) -> "Pool":
        layout = layout_of([regions[it] for it in places], attributes)
        columns = _columns(attributes)
        has_VS1N = (layout.labels_BNV.numpy() > 0.5).transpose(2, 0, 1)[:, :, None]
        every_VSRN = has_VS1N.repeat(READINGS, axis=2).astype(np.float32)
        labelled = {it: own for it, own in zip(columns, every_VSRN, strict=True) if it[1] != ABSENT}
        containers = labelled.pop((CONTAINER, CONTAINER))
        things = layout.real_BN.numpy()[:, None] * (1 - containers)
        relations_SRNN = layout.relations_BRNN.numpy()
        related = {
            it: relations_SRNN[:, RELATIONS.index(it)].astype(np.float32) for it in _RELATIONS
        }
        labels: list[list[list[Label]]] = [[[] for _ in it[0]] for it in things]
        for column, scene, _, place in np.argwhere(has_VS1N).tolist():
            if columns[column] in labelled and columns[column][0] != CONTAINER:
                labels[scene][place].append(columns[column])
        held_SNN = related["inside"] * things[:, :1]
        filled = [
            (scene, place, np.flatnonzero(held_SNN[scene, place]).tolist())
            for scene, place in np.argwhere(held_SNN.any(axis=2)).tolist()
        ]
        across_SN = layout.positions_BN2[..., 0].numpy()
        return cls(places, labelled, containers, things, related, across_SN, labels, filled)

    def count(self, members: Members, relation: str = "holding") -> Members:
        """For each object, the members to which it has that relation."""
        return members @ self.related[relation]

    def total(self, members: Members) -> Members:
        """As (S, R, 1)."""
        return members @ np.ones((members.shape[-1], 1), np.float32)


def groups_of(
    regions: Sequence[Regions], attributes: Attributes, rng: Random
) -> Iterator[list[int]]:
    """The places of the scenes that have containers, for one pool at a time.

    Scenes with like containers stay together. Else the noun alone would give an answer away.
    """
    columns = _columns(attributes)
    if (CONTAINER, CONTAINER) not in columns:
        return
    own, kinds = columns.index((CONTAINER, CONTAINER)), {}
    for place, it in enumerate(regions):
        if len(containers_NF := it.features_NF[it.features_NF[:, own] > 0.5, : len(columns)]):
            kinds[place] = (containers_NF > 0.5).any(axis=0).tobytes()
    sizes, alike = Counter(kinds.values()), defaultdict(list)
    for place in rng.sample(list(kinds), len(kinds)):
        alike[kinds[place] if sizes[kinds[place]] >= _FEWEST_ALIKE else b""].append(place)
    for places in alike.values():
        most = max(len(regions[it].boxes_N4) for it in places)
        groups = math.ceil(len(places) / max(2, min(_MOST_SCENES, _MOST_PAIRS // most**2)))
        yield from (places[n::groups] for n in range(groups))


def _columns(attributes: Attributes) -> list[Label]:
    return [(name, value) for name, values in attributes.items() for value in values]
