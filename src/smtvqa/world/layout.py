"""How the objects of a picture lie to each other. The grammar and `smt-words` both go by this.

A relation's entry (i, j) says whether j is so related to i. B pictures, N regions, V labels.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from smtvqa.core.schema import CONTAINER, Attributes

SIZE_RANKS = {"tiny": 0, "small": 1, "medium": 2, "big": 3, "large": 3, "huge": 4}
NEAR = 0.65  # in the units of positions, where a picture is 2 wide
MIDDLE = 0.3  # from the centre, along both axes
CONTACT = 0.015  # the widest gap between boxes that touch, as a share of the picture
HIDDEN_SHARE = 0.12  # of its box
_LOG_AREA_A_RANK = 0.4
_PHOTO_CONTACT, _PHOTO_NEAR = 0.03, 0.1  # gaps between boxes, as shares of the picture
_OWNED = 0.5  # a thing smaller than this share of its holder has only one
_INSIDE, _SEATED, _TOUCHED, _LOW = 0.7, 0.4, 0.05, 0.8  # as shares of a box
_ROUNDING = 1e-3  # boxes are stored as float16, which must not part two that are level

# For "the cubes left of the ball".
RELATIONS = (
    "left of",
    "right of",
    "in front of",
    "behind",
    "above",
    "below",
    "on",
    "under",
    "near",
    "touching",
    "hidden by",
    "hiding",
    "larger than",
    "smaller than",
    "holding",
    "inside",
    "other than",
)
# For "the leftmost cube" and "the second largest".
ORDERS = (
    "leftmost",
    "rightmost",
    "frontmost",
    "backmost",
    "highest",
    "lowest",
    "front left",
    "front right",
    "back left",
    "back right",
    "most central",
    "largest",
    "smallest",
)


@dataclass(frozen=True)
class Layout:
    labels_BNV: Tensor  # the chance of each value of `attributes`
    boxes_BN4: Tensor
    positions_BN2: Tensor
    real_BN: Tensor  # False for padding
    attributes: Attributes

    @cached_property
    def relations_BRNN(self) -> Tensor:
        """In the order of RELATIONS. But for holding, they join only objects of one container."""
        x, y = self.positions_BN2.unbind(-1)
        left, top, right, bottom = self.boxes_BN4.unbind(-1)
        across, down = _overlap(left, right), _overlap(top, bottom)
        is_behind, is_above = _excess(y) > 0, _excess(top + bottom) < -_ROUNDING
        is_on = (across > 0) & ((top[:, :, None] - bottom[:, None]).abs() <= CONTACT)
        covered = across.clamp(min=0) * down.clamp(min=0) / self._areas_BN[:, None]
        is_hidden = is_behind & (covered > HIDDEN_SHARE)
        is_near, is_larger = self.distances_BNN < NEAR, _excess(self._sizes_BN) > 0.5
        is_left = _excess(x) < 0
        among_peers = [
            *_both_ways(is_left),
            *_both_ways(is_behind.mT),
            *_both_ways(is_above),
            *_both_ways(is_on),
            is_near,
            is_near & (torch.minimum(across, down) > -CONTACT),
            *_both_ways(is_hidden),
            *_both_ways(is_larger),
        ]
        return torch.cat(
            [
                torch.stack(among_peers, dim=1) & self.peers_BNN[:, None],
                torch.stack([*_both_ways(self._holds_BNN), self.peers_BNN], dim=1),
            ],
            dim=1,
        )

    @cached_property
    def scores_BON(self) -> Tensor:
        """In the order of ORDERS. The highest score comes first."""
        x, y = self.positions_BN2.unbind(-1)
        height = 1 - self.boxes_BN4[..., 1] - self.boxes_BN4[..., 3]
        # Of two with one size label, people call the one that looks larger the largest.
        size = self._sizes_BN + self._areas_BN.log() / 8
        corners = [-x - y, x - y, y - x, x + y]
        central = -self.positions_BN2.norm(dim=-1)
        return torch.stack([-x, x, -y, y, height, -height, *corners, central, size, -size], dim=1)

    @cached_property
    def distances_BNN(self) -> Tensor:
        return (self.positions_BN2[:, None] - self.positions_BN2[:, :, None]).norm(dim=-1)

    @cached_property
    def peers_BNN(self) -> Tensor:
        """Two different objects that the same containers hold. Often that is none."""
        held_BNN = self._holds_BNN.float()
        shared_BNN, own_BN = held_BNN @ held_BNN.mT, held_BNN.sum(dim=-1)
        return (shared_BNN == own_BN[:, None]) & (shared_BNN == own_BN[..., None]) & self._pairs_BNN

    @cached_property
    def _pairs_BNN(self) -> Tensor:
        itself_NN = torch.eye(self.real_BN.shape[1], dtype=torch.bool, device=self.real_BN.device)
        return self.real_BN[:, None] & self.real_BN[..., None] & ~itself_NN

    @cached_property
    def _holds_BNN(self) -> Tensor:
        left, top, right, bottom = self.boxes_BN4.unbind(-1)
        inside = _overlap(left, right).clamp(min=0) * _overlap(top, bottom).clamp(min=0)
        is_container_BN = self._valued(CONTAINER, {CONTAINER: 1}) > 0.5
        is_within = inside > 0.9 * self._areas_BN[..., None]
        return is_within & is_container_BN[:, None] & self._pairs_BNN

    @cached_property
    def _areas_BN(self) -> Tensor:
        return (self.boxes_BN4[..., 2:] - self.boxes_BN4[..., :2]).prod(dim=-1).clamp(min=1e-6)

    @cached_property
    def _sizes_BN(self) -> Tensor:
        """A size label knows better than a box, which shrinks with distance."""
        if SIZE_RANKS.keys() & set(self.attributes.get("size", ())):
            return self._valued("size", SIZE_RANKS).round()
        return self._areas_BN.log() / (2 * _LOG_AREA_A_RANK)

    def _valued(self, attribute: str, worth: dict[str, int]) -> Tensor:
        worth_V = [
            worth.get(value, 0) * (name == attribute)
            for name, values in self.attributes.items()
            for value in values
        ]
        return self.labels_BNV @ self.labels_BNV.new_tensor(worth_V)


class PhotoLayout(Layout):
    """In a photograph, things rest on, lie in and are held by others, and their boxes overlap.

    Positions are the boxes' centres, and depth goes by their lower edges.
    """

    @classmethod
    def of(
        cls, labels_BNV: Tensor, boxes_BN4: Tensor, real_BN: Tensor, attributes: Attributes
    ) -> Self:
        left, top, right, bottom = boxes_BN4.unbind(-1)
        centres_BN2 = torch.stack([left + right - 1, 1 - top - bottom], dim=-1) * real_BN[..., None]
        return cls(labels_BNV, boxes_BN4, centres_BN2, real_BN, attributes)

    @cached_property
    def relations_BRNN(self) -> Tensor:
        left, top, right, bottom = self.boxes_BN4.unbind(-1)
        across, down = _overlap(left, right), _overlap(top, bottom)
        width, height = right - left, bottom - top
        within = across.clamp(min=0) * down.clamp(min=0) / self._areas_BN[:, None]
        is_inside = (_excess(self._areas_BN) < 0) & (within > _INSIDE)
        is_touching = torch.maximum(within, within.mT) > _TOUCHED
        is_in_line = across > 0.5 * torch.minimum(width[:, None], width[..., None])
        # How far down i the lower edge of j lies. A table's top may fill most of its box.
        depth = (bottom[:, None] - top[..., None]) / height[..., None].clamp(min=1e-6)
        is_higher = _excess(top + bottom) < 0
        is_on = is_in_line & (down > -_PHOTO_CONTACT) & (depth < 1)
        is_on &= is_higher | is_inside
        is_on |= is_in_line & (_excess(top) < 0) & (within > _SEATED)  # legs hang down from a bench
        own = {
            "in front of": _excess(bottom) > 0,
            "behind": _excess(bottom) < 0,
            "on": is_on,
            "under": is_on.mT | is_in_line & ~is_higher & (depth > _LOW),
            "near": torch.minimum(across, down) > -_PHOTO_NEAR,
            "touching": is_touching,
            "inside": is_inside,
            "holding": self._held_BNN(within.mT, is_touching & self._pairs_BNN),
        }
        relations_BRNN = super().relations_BRNN
        for name, it in own.items():
            relations_BRNN[:, RELATIONS.index(name)] = it & self._pairs_BNN
        return relations_BRNN

    def _held_BNN(self, within_BNN: Tensor, is_touching_BNN: Tensor) -> Tensor:
        """Where two people's boxes take in one helmet, only the better placed one has it."""
        claim_BNN = within_BNN - _excess(self.positions_BN2[..., 0]).abs()
        claim_BNN = claim_BNN.masked_fill(~is_touching_BNN, -torch.inf)
        *_, kinds = self.attributes.values()  # the noun comes last
        kind_BN = F.pad(self.labels_BNV[..., -len(kinds) :], (1, 0)).argmax(dim=-1)
        kind_BNN = kind_BN[:, None].expand_as(claim_BNN)
        best_BNK = claim_BNN.new_full((*kind_BN.shape, self.labels_BNV.shape[-1] + 1), -torch.inf)
        best_BNN = best_BNK.scatter_reduce(-1, kind_BNN, claim_BNN, "amax").gather(-1, kind_BNN)
        is_small_BNN = self._areas_BN[..., None] < _OWNED * self._areas_BN[:, None]
        return is_touching_BNN & ~(is_small_BNN & (claim_BNN < best_BNN))

    @cached_property
    def scores_BON(self) -> Tensor:
        scores_BON, bottom = super().scores_BON, self.boxes_BN4[..., 3]
        scores_BON[:, ORDERS.index("frontmost")] = bottom
        scores_BON[:, ORDERS.index("backmost")] = -bottom
        return scores_BON

    @cached_property
    def _sizes_BN(self) -> Tensor:
        """Its size labels only compare things of one kind."""
        return self._areas_BN.log() / (2 * _LOG_AREA_A_RANK)


LAYOUTS = GROUND, PHOTO = "ground", "photo"


def layout_named(
    name: str,
    labels_BNV: Tensor,
    boxes_BN4: Tensor,
    positions_BN2: Tensor,
    real_BN: Tensor,
    attributes: Attributes,
) -> Layout:
    if name == GROUND:
        return Layout(labels_BNV, boxes_BN4, positions_BN2, real_BN, attributes)
    return PhotoLayout.of(labels_BNV, boxes_BN4, real_BN, attributes)


def _excess(values_BN: Tensor) -> Tensor:
    """Of j over i."""
    return values_BN[:, None] - values_BN[:, :, None]


def _overlap(starts_BN: Tensor, ends_BN: Tensor) -> Tensor:
    """Negative for a gap."""
    return torch.minimum(ends_BN[:, None], ends_BN[..., None]) - torch.maximum(
        starts_BN[:, None], starts_BN[..., None]
    )


def _both_ways(relation_BNN: Tensor) -> tuple[Tensor, Tensor]:
    return relation_BNN, relation_BNN.mT
