"""Grounded Latent Trees (Bogin et al., 2021): each span has a vector and a set of objects.

Axes are those of batch.py, and D width, S the spans of one length, K their splits.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Batch, Output, Sizes
from smtvqa.core.settings import MOST_WIDTH, Settings, setting
from smtvqa.models.base import Model
from smtvqa.models.blocks import Blocks, BlockSettings, hiding

DROPPED = {"?", "!", ".", "the", "there", "is", "a", "as", "of", "are", "other", "on", "that"}
_MODULES = ("skip", "intersect", "union", "visual")


@dataclass(frozen=True)
class GLTSettings(Settings):
    width: int = setting(400, least=1, most=MOST_WIDTH)
    head_width: int = setting(400, least=1, most=MOST_WIDTH)
    dropout: float = setting(0.25, most=0.9)
    set_gain: float = setting(
        1.0, least=1e-3
    )  # on the root's objects, whose sum saturates the head
    concept_gain: float = setting(1.0, least=1e-3)  # how sharply a word can select
    intersect_bias: float = setting(0.0)  # training starts from wide sets, mostly intersected


class GLT(Model):
    settings_type = GLTSettings
    is_kept_V: Tensor
    is_break_V: Tensor

    def __init__(self, settings: GLTSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width = settings.width
        self.dropout, self.words = nn.Dropout(settings.dropout), nn.Embedding(sizes.tokens, width)
        self.features, self.place = nn.Linear(sizes.features, width), nn.Linear(6, width)
        self.context = Blocks(
            1, BlockSettings(width=width, heads=1, dropout=0.0, init_std=width**-0.5 / 2)
        )
        self.word_norm, self.region_norm, self.split_norm, self.span_norm = (
            nn.LayerNorm(width) for _ in range(4)
        )
        self.concept, self.refers = nn.Linear(width, width, bias=False), nn.Linear(width, 1)
        self.threshold = nn.Parameter(torch.zeros(1) + settings.intersect_bias)
        # What a span hands on as a left child and as a right one: a vector, and its claim to lead.
        self.as_left, self.as_right = (nn.Linear(width, width + 1, bias=False) for _ in range(2))
        self.compose, self.split_score = nn.Linear(width, width), nn.Linear(width, 1, bias=False)
        self.choices, self.guide = nn.Linear(width, len(_MODULES) + 1), nn.Linear(width, width)
        self.choices.bias.data[_MODULES.index("intersect")] += settings.intersect_bias
        self.concept_scale, self.set_gain = settings.concept_gain / width**0.5, settings.set_gain
        self.memberships = nn.Linear(2, width)
        self.candidate, self.anchor = (
            nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
            for _ in range(2)
        )
        self.head = nn.Sequential(
            self.dropout,
            nn.Linear(2 * width, settings.head_width),
            nn.Tanh(),
            nn.Linear(settings.head_width, sizes.answers),
        )
        for name, marks in (
            ("is_kept_V", [text not in DROPPED and text != ";" for text in sizes.token_texts]),
            ("is_break_V", [text == ";" for text in sizes.token_texts]),
        ):
            self.register_buffer(name, torch.tensor(marks), persistent=False)

    def forward(self, batch: Batch) -> Output:
        # A blank region, which no set can hold, leaves attention something to rest on.
        places_BN6 = torch.cat([2 * batch.boxes_BN4 - 1, batch.positions_BN2], dim=2)
        regions_BND = self.region_norm(
            F.pad(self.features(batch.features_BNF) + self.place(places_BN6), (0, 0, 1, 0))
        )
        regions_BND = self.context(
            regions_BND, regions_BND, hiding(F.pad(batch.region_pad_BN, (1, 0)))
        )[0]
        real_BN = F.pad(~batch.region_pad_BN, (1, 0)).float()

        is_kept_BW = self.is_kept_V[batch.tokens_BW] & ~batch.token_pad_BW
        is_break_BW = self.is_break_V[batch.tokens_BW] & ~batch.token_pad_BW
        is_before_BW = is_break_BW.flip(1).cumsum(dim=1).flip(1) > 0
        earlier_BN = None
        if len(rows := (is_kept_BW & is_before_BW).any(dim=1).nonzero()[:, 0]):
            is_first_XW = (is_kept_BW & is_before_BW)[rows]
            _, first_XN = self._root(
                batch.tokens_BW[rows], is_first_XW, regions_BND[rows], real_BN[rows], None
            )
            earlier_BN = torch.full_like(real_BN, -1).index_copy(0, rows, first_XN.float())
        root_BD, set_BN = self._root(
            batch.tokens_BW, is_kept_BW & ~is_before_BW, regions_BND, real_BN, earlier_BN
        )
        found_BD = self.set_gain * (set_BN[..., None] * regions_BND).sum(dim=1)
        return Output(self.head(torch.cat([found_BD, root_BD], dim=1)))

    def _root(
        self,
        tokens_BW: Tensor,
        is_part_BW: Tensor,
        regions_BND: Tensor,
        real_BN: Tensor,
        earlier_BN: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """The vector and the set of all marked tokens. `earlier_BN` is -1 where there is none."""
        length_B = is_part_BW.sum(dim=1).clamp(min=1)
        order_BW = is_part_BW.byte().argsort(dim=1, descending=True, stable=True)[
            :, : int(length_B.max())
        ]
        vectors_BSD = self.word_norm(self.dropout(self.words(tokens_BW.gather(1, order_BW))))
        width = vectors_BSD.shape[2]
        sets_BSN = (
            (self.concept(vectors_BSD) @ regions_BND.mT * self.concept_scale + self.threshold)
            .sigmoid()
            .float()
        )
        if earlier_BN is not None:  # so that "it" can mean the first part's objects
            refers_BSN = self.refers(vectors_BSD).sigmoid() * (earlier_BN >= 0)[:, None]
            sets_BSN = sets_BSN + refers_BSN * (earlier_BN[:, None] - sets_BSN)
        sets_BSN = sets_BSN * real_BN[:, None]

        roots = [torch.cat([vectors_BSD[:, 0], sets_BSN[:, 0]], dim=1)]
        lefts_BSKX = rights_BSKX = sets_BSN.new_zeros(
            *order_BW.shape, 0, width + 1 + real_BN.shape[1]
        )
        while vectors_BSD.shape[1] > 1:
            left_BS1X, right_BS1X = (
                torch.cat([side(vectors_BSD), sets_BSN], dim=2)[:, :, None]
                for side in (self.as_left, self.as_right)
            )
            lefts_BSKX = torch.cat([lefts_BSKX, left_BS1X], dim=2)[:, :-1]
            rights_BSKX = torch.cat([right_BS1X, rights_BSKX], dim=2)[:, 1:]
            vectors_BSD, left_BSN, right_BSN = self._composed(lefts_BSKX, rights_BSKX, width)
            sets_BSN = (
                self._denoted(vectors_BSD, left_BSN, right_BSN, regions_BND) * real_BN[:, None]
            )
            roots.append(torch.cat([vectors_BSD[:, 0], sets_BSN[:, 0]], dim=1))
        root_BX = torch.stack(roots, dim=1).take_along_dim(length_B[:, None, None] - 1, 1)[:, 0]
        return root_BX[:, :width], root_BX[:, width:]

    def _composed(
        self, lefts_BSKX: Tensor, rights_BSKX: Tensor, width: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each span's vector, and its children's sets, as means over its splits."""
        sizes = [width, 1, lefts_BSKX.shape[3] - width - 1]
        left_BSKD, left_claim, left_BSKN = lefts_BSKX.split(sizes, dim=3)
        right_BSKD, right_claim, right_BSKN = rights_BSKX.split(sizes, dim=3)
        joined_BSKD = right_BSKD.lerp(left_BSKD, (left_claim - right_claim).sigmoid())
        splits_BSKD = self.split_norm(joined_BSKD + self.dropout(F.gelu(self.compose(joined_BSKD))))
        chances_BSK1 = self.split_score(splits_BSKD).softmax(dim=2)
        vectors_BSD, left_BSN, right_BSN = (
            (chances_BSK1 * it).sum(dim=2) for it in (splits_BSKD, left_BSKN, right_BSKN)
        )
        return self.span_norm(vectors_BSD), left_BSN, right_BSN

    def _denoted(
        self, vectors_BSD: Tensor, left_BSN: Tensor, right_BSN: Tensor, regions_BND: Tensor
    ) -> Tensor:
        modules_BSM, to_left_BS1 = self.choices(vectors_BSD).float().split(len(_MODULES), dim=2)
        guide_BSD = self.guide(vectors_BSD)
        memberships_BSND = self.memberships(torch.stack([left_BSN, right_BSN], dim=3))
        candidates_BSND = self.candidate(
            regions_BND[:, None] + guide_BSD[:, :, None] + memberships_BSND
        )
        anchor_BSD = self.anchor(right_BSN @ regions_BND + guide_BSD)
        results = (
            right_BSN.lerp(left_BSN, to_left_BS1.sigmoid()),
            left_BSN.minimum(right_BSN),
            left_BSN.maximum(right_BSN),
            (candidates_BSND * anchor_BSD[:, :, None]).sum(dim=3).sigmoid().float(),
        )
        return (torch.stack(results, dim=3) * modules_BSM.softmax(dim=2)[:, :, None]).sum(dim=3)
