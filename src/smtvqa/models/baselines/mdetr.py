"""MDETR (Kamath et al., 2021): detects the objects that the question mentions, and answers.

Axes are those of batch.py, and D width, Q object queries, X matched pairs of a query and a region.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Batch, Output, Sizes
from smtvqa.core.schema import ATTRIBUTES
from smtvqa.core.settings import MOST_REPEATS, MOST_WIDTH, setting
from smtvqa.models.base import Model, Need
from smtvqa.models.baselines.ns_vqa import scenes_of
from smtvqa.models.blocks import Blocks, hiding, linear, mlp
from smtvqa.models.embeddings import (
    OffsetBias,
    RegionEmbedding,
    ShortcutSettings,
    WordEmbedding,
    WordGate,
    resized,
    with_mean_region,
)
from smtvqa.world.programs import LENIENT, IllPosed, Node, SceneIndex, nodes_of

ANSWER_TYPES = ("yes/no", "attribute", "count")
_L1, _GIOU, _NO_OBJECT, _TEMPERATURE = 5.0, 2.0, 0.1, 0.07
_TOKEN_PLACES, _CONTRAST_WIDTH = 256, 64  # the last place stands for no object


@dataclass(frozen=True)
class MDETRSettings(ShortcutSettings):
    width: int = setting(256, least=1, most=MOST_WIDTH)
    heads: int = setting(8, least=1)
    inner_width: int = setting(2048, least=1, most=MOST_WIDTH)
    word_layers: int = setting(6, most=MOST_REPEATS)  # in place of DistilRoBERTa
    layers: int = setting(6, least=1, most=MOST_REPEATS)
    decoder_layers: int = setting(6, least=1, most=MOST_REPEATS)
    queries: int = setting(25, least=1, most=MOST_REPEATS)
    detection: float = setting(1.0)  # the weight of its losses. 0 leaves a plain encoder-decoder


class MDETR(Model):
    settings_type = MDETRSettings
    cutter = "chunks"
    types_A: Tensor

    @classmethod
    def needs(cls, settings: MDETRSettings) -> set[Need]:
        return {Need.TRAINING_PROGRAMS, Need.ATTRIBUTES} if settings.detection else set()

    def __init__(self, settings: MDETRSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.settings, self._token_texts = settings, sizes.token_texts
        width, std = settings.width, settings.init_std
        self.words, self.regions = (
            WordEmbedding(settings, sizes, with_tags=False),
            RegionEmbedding(settings, sizes),
        )
        self.word_layers = nn.ModuleList(Blocks(1, settings) for _ in range(settings.word_layers))
        self.encoder = nn.ModuleList(
            Blocks(1, settings, feed_forward=settings.inner_width) for _ in range(settings.layers)
        )
        self.decoder = nn.ModuleList(
            nn.TransformerDecoderLayer(
                width, settings.heads, settings.inner_width, settings.dropout, batch_first=True
            )
            for _ in range(settings.decoder_layers)
        )
        self.queries = nn.Parameter(torch.randn(1 + len(ANSWER_TYPES) + settings.queries, width))
        self.box, self.span = mlp(width, width, 4, std), linear(width, _TOKEN_PLACES, std)
        self.query_likeness, self.word_likeness = (
            linear(width, _CONTRAST_WIDTH, std) for _ in range(2)
        )
        self.answer_type = linear(width, len(ANSWER_TYPES), std)
        self.heads = nn.ModuleList(mlp(width, width, sizes.answers, std) for _ in ANSWER_TYPES)
        types = [
            2 if count is not None else int(text not in ("yes", "no"))
            for text, count in zip(sizes.answer_texts, sizes.numerals, strict=True)
        ]
        self.register_buffer("types_A", torch.tensor(types), persistent=False)
        self.gate = WordGate(settings, leading=1) if settings.word_gate else None
        self.offsets = OffsetBias(settings.heads, leading=1) if settings.offset_bias else None

    def forward(self, batch: Batch) -> Output:
        memory_BTD, pad_BT = self._encode(batch)
        states_BQD, decoded = self.queries.expand(len(memory_BTD), -1, -1), []
        for layer in self.decoder:
            decoded.append(
                states_BQD := layer(states_BQD, memory_BTD, memory_key_padding_mask=pad_BT)
            )
        first_object = 1 + len(ANSWER_TYPES)
        losses = {}
        if self.training and self.settings.detection:
            words_BWD = memory_BTD[:, -batch.tokens_BW.shape[1] :]
            losses["detection"] = self.settings.detection * self._detection_loss(
                states_BQD[:, first_object:], words_BWD, batch
            )
        # The released model's answers read the first decoder layer.
        return Output(self._answer(decoded[0][:, :first_object]), losses)

    def _encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        whole = with_mean_region(batch)
        regions_BND, words_BWD = self.regions(whole), self.words(batch)
        if self.gate:
            regions_BND = (
                regions_BND + self.gate(regions_BND, words_BWD, ~batch.token_pad_BW[:, None])[0]
            )
        for layer in self.word_layers:
            words_BWD = layer(words_BWD, words_BWD, hiding(batch.token_pad_BW))[0]
        memory_BTD = torch.cat([regions_BND, words_BWD], dim=1)
        bias = hiding(pad_BT := torch.cat([whole.region_pad_BN, batch.token_pad_BW], dim=1))
        if self.offsets:
            bias = bias + resized(self.offsets(batch), pad_BT.shape[1], pad_BT.shape[1])
        for layer in self.encoder:
            memory_BTD = layer(memory_BTD, memory_BTD, bias)[0]
        return memory_BTD, pad_BT

    def _answer(self, states_B4D: Tensor) -> Tensor:
        """log p(type) + log p(answer | type), so that each head trains on its own type alone."""
        type_BD, *own = states_B4D.unbind(1)
        logits_BA = self.answer_type(type_BD).float().log_softmax(dim=1)[:, self.types_A]
        for number, (head, state_BD) in enumerate(zip(self.heads, own, strict=True)):
            is_own_A = self.types_A == number
            logits_BA = logits_BA + is_own_A * head(state_BD).float().masked_fill(
                ~is_own_A, -1e4
            ).log_softmax(dim=1)
        return logits_BA

    def _detection_loss(self, objects_BQD: Tensor, words_BWD: Tensor, batch: Batch) -> Tensor:
        spans_BNW = mentions(batch, self._token_texts).float()
        shares_BNW = spans_BNW / spans_BNW.sum(dim=2, keepdim=True).clamp(min=1)
        centres_BQ2, extents_BQ2 = self.box(objects_BQD).float().sigmoid().chunk(2, dim=2)
        boxes_BQ4 = torch.cat([centres_BQ2 - extents_BQ2 / 2, centres_BQ2 + extents_BQ2 / 2], dim=2)
        misplaced_BQN = _box_loss(boxes_BQ4[:, :, None], batch.boxes_BN4[:, None])
        logs_BQP = self.span(objects_BQD).float().log_softmax(dim=2)
        places_W = torch.arange(spans_BNW.shape[2], device=spans_BNW.device).clamp(
            max=_TOKEN_PLACES - 2
        )
        logs_BQW = logs_BQP[..., places_W]
        matched_BQN = _matching(
            misplaced_BQN - logs_BQW.exp() @ shares_BNW.mT, spans_BNW.any(dim=2)
        )

        wanted_BQW, is_idle_BQ = matched_BQN @ shares_BNW, 1 - matched_BQN.sum(dim=2)
        soft_tokens = (
            -(wanted_BQW * logs_BQW).sum() - _NO_OBJECT * (is_idle_BQ * logs_BQP[..., -1]).sum()
        )
        likeness_BQW = (
            F.normalize(self.query_likeness(objects_BQD), dim=2)
            @ F.normalize(self.word_likeness(words_BWD), dim=2).mT
        )
        likeness_BQW = (likeness_BQW.float() / _TEMPERATURE).masked_fill(
            batch.token_pad_BW[:, None], -1e4
        )
        is_pair_BQW = (wanted_BQW > 0).float()
        contrast = sum(
            -(
                is_pair_BQW
                / is_pair_BQW.sum(axis, keepdim=True).clamp(min=1)
                * likeness_BQW.log_softmax(axis)
            ).sum()
            / 2
            for axis in (1, 2)
        )
        return (
            (matched_BQN * misplaced_BQN).sum() + soft_tokens + contrast
        ) / matched_BQN.sum().clamp(min=1)


def _box_loss(a_4: Tensor, b_4: Tensor) -> Tensor:
    """L1 distance, and 1 minus the generalised intersection over union."""
    shared = (
        (a_4[..., 2:].minimum(b_4[..., 2:]) - a_4[..., :2].maximum(b_4[..., :2]))
        .clamp(min=0)
        .prod(-1)
    )
    hull = (a_4[..., 2:].maximum(b_4[..., 2:]) - a_4[..., :2].minimum(b_4[..., :2])).prod(-1) + 1e-9
    union = sum((it[..., 2:] - it[..., :2]).prod(-1).abs() for it in (a_4, b_4)) - shared + 1e-9
    return _L1 * (a_4 - b_4).abs().sum(-1) + _GIOU * (2 - shared / union - union / hull)


def _matching(costs_BQN: Tensor, is_mentioned_BN: Tensor) -> Tensor:
    """1 for the pairs of the cheapest way to give each mentioned region a query."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and only training needs it

    costs, is_mentioned = (
        costs_BQN.detach().float().nan_to_num().cpu().numpy(),
        is_mentioned_BN.cpu().numpy(),
    )
    matched = 0 * costs
    for row, own_QN in enumerate(costs):
        (regions,) = is_mentioned[row].nonzero()
        queries, chosen = linear_sum_assignment(own_QN[:, regions])
        matched[row, queries, regions[chosen]] = 1
    return torch.from_numpy(matched).to(costs_BQN.device)


# Which words of a question mention which objects, as its program and its scene tell.

_ANY_THING = "thing"
_MEANINGS = {value: value for values in ATTRIBUTES.values() for value in values} | {
    "tiny": "small",
    "big": "large",
    "matte": "rubber",
    "metallic": "metal",
    "shiny": "metal",
    "block": "cube",
    "ball": "sphere",
    **dict.fromkeys(("thing", "object", "anything"), _ANY_THING),
}


def mentions(batch: Batch, words: Sequence[str]) -> Tensor:
    """For each region, the tokens of the phrases that describe it, as (B, N, W).

    A run of filters belongs to the first free phrase that names exactly its values.
    """
    assert batch.programs
    meanings = [
        [_MEANINGS.get(words[it].removesuffix("s")) for it in row]
        for row in batch.tokens_BW.tolist()
    ]
    phrases: list[dict[int, set[str]]] = [{} for _ in meanings]
    for row, phrase, place in batch.phrases_BLW.nonzero().tolist():
        if meaning := meanings[row][place]:
            phrases[row].setdefault(phrase, set()).add(meaning)
    regions = batch.region_pad_BN.shape[1]
    links = []
    for row, (scene, program) in enumerate(zip(scenes_of(batch), batch.programs, strict=True)):
        for values, things in _descriptions(nodes_of(program), scene):
            fitting = (n for n, named in phrases[row].items() if named - {_ANY_THING} == values)
            if (phrase := next(fitting, None)) is not None:
                del phrases[row][phrase]
                links += [(row, thing, phrase) for thing in range(regions) if things >> thing & 1]
    is_linked_BNL = batch.features_BNF.new_zeros(len(meanings), regions, batch.phrases_BLW.shape[1])
    is_linked_BNL[batch.tokens_BW.new_tensor(links).view(-1, 3).unbind(1)] = 1
    return torch.bmm(is_linked_BNL, batch.phrases_BLW.float()) > 0


def _descriptions(nodes: Sequence[Node], scene: SceneIndex) -> Iterator[tuple[set[str], int]]:
    """The values of each whole run of filters, and the set that passes them."""
    results: list[Any] = []
    values: list[set[str]] = []
    for node in nodes:
        is_filter, arguments = (
            node.function.startswith("filter_"),
            [node.argument] if node.argument else [],
        )
        for child in () if is_filter else node.children:
            if LENIENT[nodes[child].function].output == "set":
                yield values[child], results[child]
        try:
            results.append(
                LENIENT[node.function].run(
                    scene, *(results[it] for it in node.children), *arguments
                )
            )
        except (
            IllPosed,
            IndexError,
            TypeError,
        ):  # a detector missed the object, or the program is ill typed
            return
        values.append(values[node.children[0]] | {node.argument} if is_filter else set())
