"""The objects of a batch's pictures, as the sets that programs ask for.

A set has one bit an object, in its last axis. That is what lets training try a hundred programs
for each question.
"""

from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from smtvqa.core.schema import Flags, Floats, Ints
from smtvqa.models.words.program import aspects
from smtvqa.world.layout import RELATIONS, Layout

Bits: TypeAlias = NDArray[np.unsignedinteger[Any]]

_MOST_PAIRS = 1 << 24  # of objects, over the programs that are worked on at once


def packed(members_XN: Flags) -> Bits:
    *shape, count = members_XN.shape
    width = next((it for it in (16, 32) if count <= it), 64)
    padded = np.zeros((*shape, max(1, -(-count // width)) * width), bool)
    padded[..., :count] = members_XN
    bits = np.packbits(padded, bitorder="little").view(f"<u{width // 8}")
    return bits.reshape(*shape, padded.shape[-1] // width)


def unpacked(sets: Bits, count: int) -> Flags:
    flat = np.unpackbits(np.ascontiguousarray(sets).view(np.uint8), bitorder="little").view(bool)
    return flat.reshape(*sets.shape[:-1], 8 * sets.itemsize * sets.shape[-1])[..., :count]


def size(sets: Bits) -> Ints:
    counts = np.bitwise_count(sets)
    return counts[..., 0].astype(np.int16) if sets.shape[-1] == 1 else counts.sum(-1, np.int16)


@dataclass(frozen=True)
class Objects:
    """A relation lists, for each object, those to which it is so related.

    An attribute's axis A ends with one for all attributes at once.
    """

    everything_B: Bits
    labelled_BV: Bits  # by a word's options: any object, each label, each half of the picture
    owner_V: Ints  # the attribute of each of the scene's labels
    alike_BAN: Bits  # the object itself included
    peers_BN: Bits
    touching_BN: Bits
    earlier_N: Bits
    related_BXN: Bits  # by the layout's relations
    ahead_BXN: Bits  # those that come before it in each of the layout's orders
    positions_BN2: Floats
    distances_BNN: Floats

    @property
    def count(self) -> int:
        return self.positions_BN2.shape[1]

    def blocks(self, rows: Ints) -> list[Ints]:
        """For work that takes memory for each pair of objects. Mostly one holds all rows."""
        most = _MOST_PAIRS // max(1, self.count**2)
        return [rows[start : start + most] for start in range(0, len(rows), most)]

    @classmethod
    def of(cls, layout: Layout) -> Self:
        real_BN, positions_BN2 = layout.real_BN.numpy(), layout.positions_BN2.numpy()
        sizes = [*map(len, layout.attributes.values())]
        has_BNV = layout.labels_BNV.bool()
        alike = {
            name: packed(((it @ it.mT) > 0).numpy())
            for name, it in zip(
                layout.attributes, has_BNV.float().split(sizes, dim=-1), strict=True
            )
        }
        alike_BAN = np.stack(
            [reduce(and_, [alike[name] for name in it]) for it in aspects(layout.attributes)],
            axis=1,
        )
        x_BN, y_BN = np.moveaxis(positions_BN2, -1, 0)
        halves_B4N = np.stack([x_BN < 0, x_BN > 0, y_BN < 0, y_BN > 0], axis=1)
        labelled_BVN = np.concatenate([real_BN[:, None], has_BNV.mT.numpy(), halves_B4N], axis=1)
        related_BXN, scores_BON = (
            packed(layout.relations_BRNN.mT.numpy()),
            layout.scores_BON.numpy(),
        )
        return cls(
            everything_B=packed(real_BN),
            labelled_BV=packed(labelled_BVN & real_BN[:, None]),
            owner_V=np.repeat(np.arange(len(sizes)), sizes),
            alike_BAN=alike_BAN,
            peers_BN=related_BXN[:, RELATIONS.index("other than")],
            touching_BN=np.bitwise_or.reduce(
                related_BXN[:, [RELATIONS.index(it) for it in ("touching", "on", "under")]], axis=1
            ),
            earlier_N=packed(np.tri(real_BN.shape[1], k=-1, dtype=bool)),
            related_BXN=related_BXN,
            ahead_BXN=packed(scores_BON[:, :, None] > scores_BON[..., None]),
            positions_BN2=positions_BN2,
            distances_BNN=layout.distances_BNN.numpy(),
        )
