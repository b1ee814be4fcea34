"""The facts of one picture. A set of its objects is an integer, with one bit for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from smtvqa.core.schema import ABSENT, CONTAINER, Attributes, Floats, Regions
from smtvqa.world.layout import GROUND, ORDERS, RELATIONS, Layout, layout_named

_BITS_OF_INT64 = 62


@dataclass(slots=True)
class Picture:
    things: int  # every object but the containers
    containers: int
    values: dict[str, list[str]]  # of each attribute, for each object; may be ABSENT
    labelled: dict[tuple[str, str], int]  # the objects with each value of each attribute
    related: dict[str, list[int]]  # for each relation and object, those so related to it
    scores: dict[str, list[float]]  # in each order
    distances: list[list[float]]
    positions: list[list[float]]


@lru_cache(1 << 14)
def each(objects: int) -> tuple[int, ...]:
    return tuple(n for n in range(objects.bit_length()) if objects >> n & 1)


def layout_of(regions: Sequence[Regions], attributes: Attributes, name: str = GROUND) -> Layout:
    columns = sum(map(len, attributes.values()))
    counts = [len(it.boxes_N4) for it in regions]
    most = max(1, *counts)
    return layout_named(
        name,
        torch.from_numpy(_padded([it.features_NF[:, :columns] for it in regions], most)),
        torch.from_numpy(_padded([it.boxes_N4 for it in regions], most)),
        torch.from_numpy(_padded([it.positions_N2 for it in regions], most)),
        torch.arange(most) < torch.tensor(counts)[:, None],
        attributes,
    )


def pictures_of(
    regions: Sequence[Regions], attributes: Attributes, layout_name: str = GROUND
) -> list[Picture]:
    columns = [(name, value) for name, values in attributes.items() for value in values]
    counts, layout = (
        [len(it.boxes_N4) for it in regions],
        layout_of(regions, attributes, layout_name),
    )
    labels_BNV, positions_BN2 = layout.labels_BNV.numpy(), layout.positions_BN2.numpy()
    relations_BRN = _sets(layout.relations_BRNN.numpy())
    labelled_BV = _sets(labels_BNV.transpose(0, 2, 1) > 0.5)
    scores_BON, distances_BNN = layout.scores_BON.tolist(), layout.distances_BNN.tolist()

    pictures = []
    for n, count in enumerate(counts):
        labelled = dict(zip(columns, labelled_BV[n], strict=True))
        values = {name: [ABSENT] * count for name in attributes}
        for (name, value), objects in labelled.items():
            for place in each(objects):
                values[name][place] = value
        containers = labelled.get((CONTAINER, CONTAINER), 0)
        pictures.append(
            Picture(
                things=(1 << count) - 1 & ~containers,
                containers=containers,
                values=values,
                labelled=labelled,
                related=dict(zip(RELATIONS, relations_BRN[n], strict=True)),
                scores=dict(zip(ORDERS, scores_BON[n], strict=True)),
                distances=distances_BNN[n],
                positions=positions_BN2[n].tolist(),
            )
        )
    return pictures


def _padded(arrays: Sequence[Floats], length: int) -> NDArray[np.float32]:
    padded = np.zeros((len(arrays), length, arrays[0].shape[1]), np.float32)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return padded


def _sets(is_member: NDArray[np.bool_]) -> Any:
    """Nested lists, with a set in place of the last axis."""
    count = is_member.shape[-1]
    bits = np.array([1 << n for n in range(count)], object if count > _BITS_OF_INT64 else np.int64)
    return (is_member @ bits).tolist()
