"""The Self-Modularized Transformer (Kamata, Yamada and Okatani).

This is the fast path. tests/reference_smt.py is the plain loop over the equations that it equals.
Axes are those of batch.py, and T tokens of the state, D width. In `shown` masks True is visible.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.batch import Batch, Output, Sizes
from smtvqa.errors import InputError
from smtvqa.models.base import Model, Need
from smtvqa.models.blocks import Blocks, hiding, linear, mlp
from smtvqa.models.embeddings import VisualTokens, WordEmbedding, embedding
from smtvqa.models.parts import oracle
from smtvqa.models.shortcuts import OffsetBias, ShortcutSettings, WordGate, resized
from smtvqa.programs.tokens import FUNCTION_NAMES
from smtvqa.settings import MOST_REPEATS, setting


@dataclass(frozen=True)
class SMTSettings(ShortcutSettings):
    modules: int = setting(12, least=1, most=MOST_REPEATS)  # the paper does not give M
    layers: int = setting(22, least=1, most=MOST_REPEATS)
    own_depth: bool = False  # run each question's phrases and `closing_layers`, not `layers`
    closing_layers: int = setting(1, most=MOST_REPEATS)
    last_phrase_first: bool = False
    parsing: bool = True
    oracle: str = setting("none", choices=("none", "function", "program"))  # Sec. 4.5
    extra_losses: bool = True
    sparsity: float = setting(5e-4)  # gamma in Eq. 9
    diversity: float = setting(5e-5)  # epsilon in Eq. 9

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.oracle != "none" and self.parsing:
            raise InputError("an oracle takes the place of parsing, so set parsing=false")

    def unused(self) -> dict[str, str]:
        idle: dict[str, str] = {}
        if not self.extra_losses:
            idle |= dict.fromkeys(("sparsity", "diversity"), "extra_losses is false")
        if self.oracle != "none":
            idle["last_phrase_first"] = "an oracle sets the order"
        elif not self.parsing:
            by_phrase = ("own_depth", "closing_layers", "last_phrase_first")
            return idle | dict.fromkeys(by_phrase, "parsing is false")
        if self.own_depth:
            return idle | {"layers": "own_depth is true"}
        return idle | {"closing_layers": "own_depth is false"}


class SMT(Model):
    settings_type = SMTSettings

    @classmethod
    def needs(cls, settings: SMTSettings) -> set[Need]:
        return set() if settings.oracle == "none" else {Need.TRUE_PROGRAMS}

    def __init__(self, settings: SMTSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width, std = settings.width, settings.init_std
        self.settings = settings
        self.module_names = tuple(f"module {number + 1}" for number in range(settings.modules))
        self.words: nn.Module
        if settings.oracle == "program":  # the last row is PAD
            self.words = nn.Sequential(
                embedding(len(oracle.ARGUMENTS) + 1, settings), nn.LayerNorm(width)
            )
        else:
            self.words = WordEmbedding(settings, sizes, with_tags=settings.parsing)
        self.visual = VisualTokens(settings, sizes)
        self.bank = Blocks(settings.modules, settings)
        # No last bias: the softmax of Eq. 5 would cancel it. A function scores all modules at once.
        scores = 1 if settings.oracle == "none" else settings.modules
        self.controller = nn.Sequential(
            linear(width, width, std), nn.GELU(), linear(width, scores, std, bias=False)
        )
        self.functions = (
            None if settings.oracle == "none" else nn.Embedding(len(FUNCTION_NAMES) + 1, width)
        )
        self.head = mlp(width, 2 * width, sizes.answers, std)
        self.gate = WordGate(settings) if settings.word_gate else None
        self.offsets = (
            OffsetBias(settings.modules * settings.heads) if settings.offset_bias else None
        )

    def forward(self, batch: Batch) -> Output:
        if self.functions:
            words_BWD, shown_BLW, depth_B, functions_BL = self._oracle_plan(batch)
            told_LMB = self.controller(self.functions(functions_BL)).permute(1, 2, 0).unbind()
        else:
            (shown_BLW, depth_B), words_BWD, told_LMB = (
                self._layer_plan(batch),
                self.words(batch),
                None,
            )
        visual_BTD, visual_pad_BT = self.visual(batch)
        gated = self.gate(visual_BTD, words_BWD, shown_BLW) if self.gate else None
        offsets_BHTT = self.offsets(batch) if self.offsets else None

        words = _WordSchedule(shown_BLW)
        words_BWD = _pick(words_BWD, words.order_BW)
        first_tokens, log_weights = [], []
        layers = shown_BLW.shape[1]
        are_words_state = self.settings.oracle != "program"  # an argument enters at its own layer
        for layer in range(layers):
            if gated:
                visual_BTD = visual_BTD + gated[layer]
            phrase_BP, phrase_pad_BP = words.phrase(layer)
            keys_BKD = torch.cat([visual_BTD, _pick(words_BWD, phrase_BP)], dim=1)
            # Nothing reads a word after its last phrase, or any token but BOS after the last layer.
            carried = words.needed_after[layer] if are_words_state else 0
            visual_count = visual_BTD.shape[1] if layer < layers - 1 else 1
            queries_BTD = torch.cat([visual_BTD[:, :visual_count], words_BWD[:, :carried]], dim=1)

            bias = hiding(torch.cat([visual_pad_BT, phrase_pad_BP], dim=1))
            if offsets_BHTT is not None:
                bias = bias + resized(offsets_BHTT, queries_BTD.shape[1], keys_BKD.shape[1])
            state_BTD, log_weights_BM = self._layer(
                queries_BTD, keys_BKD, bias, told_LMB[layer] if told_LMB else None
            )
            visual_BTD, carried_BWD = state_BTD.split([visual_count, carried], dim=1)
            words_BWD = carried_BWD if are_words_state else words_BWD
            first_tokens.append(visual_BTD[:, 0])
            log_weights.append(log_weights_BM)

        last_BD = _pick(torch.stack(first_tokens, dim=1), depth_B[:, None] - 1)[:, 0]
        ran_BL1 = (torch.arange(layers, device=depth_B.device) < depth_B[:, None])[..., None]
        log_weights_BLM = torch.stack(log_weights, dim=1)
        weights_BLM = log_weights_BLM.exp() * ran_BL1
        losses = {}
        if self.settings.extra_losses:
            losses["sparsity"] = self.settings.sparsity * sparsity_loss(log_weights_BLM, ran_BL1)
            losses["diversity"] = self.settings.diversity * diversity_loss(
                weights_BLM, ran_BL1, self.pooled if self.training else None
            )
        phrases_BLW = shown_BLW if are_words_state else None
        return Output(self.head(last_BD), losses, phrases_BLW, weights_BLM)  # Eq. 6

    def _layer(
        self, queries_BTD: Tensor, keys_BKD: Tensor, bias: Tensor, scores_MB: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Eq. 1 and 5: the modules' outputs, mixed by the controller's weights."""
        outputs_MBTD = self.bank(queries_BTD, keys_BKD, bias)
        if scores_MB is None:  # Sec. 4.1: the controller sends no gradient into the first tokens.
            scores_MB = self.controller(outputs_MBTD[:, :, 0].detach())[..., 0]
        log_weights_MB = scores_MB.float().log_softmax(dim=0)
        return (log_weights_MB.exp()[..., None, None] * outputs_MBTD).sum(dim=0), log_weights_MB.T

    def _layer_plan(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The words that each layer shows, and the number of layers that each question runs."""
        settings, count_B = self.settings, batch.phrase_count_B
        if not settings.parsing:
            shown_BLW = ~batch.token_pad_BW[:, None].expand(-1, settings.layers, -1)
            return shown_BLW, torch.full_like(count_B, settings.layers)

        # A question with more phrases than layers runs on, so that no word is dropped.
        depth_B = count_B + settings.closing_layers if settings.own_depth else count_B
        depth_B = depth_B.clamp(min=1 if settings.own_depth else settings.layers)
        layers = int(depth_B.max())
        shown_BLW = F.pad(batch.phrases_BLW, (0, 0, 0, layers - batch.phrases_BLW.shape[1]))
        if settings.last_phrase_first:
            reverse_BL = (
                count_B[:, None] - 1 - torch.arange(layers, device=count_B.device)
            ) % layers
            shown_BLW = _pick(shown_BLW, reverse_BL)
        return shown_BLW, depth_B

    def _oracle_plan(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Fig. 3: the words, a layer for each step of the true program, and its function."""
        settings = self.settings
        functions_BL, arguments_BL, depth_B = (
            oracle.told(batch, closing=settings.closing_layers, fewest=1)
            if settings.own_depth
            else oracle.told(batch, closing=0, fewest=settings.layers)
        )
        B, L = functions_BL.shape
        if settings.oracle == "function":
            return (
                self.words(batch),
                ~batch.token_pad_BW[:, None].expand(-1, L, -1),
                depth_B,
                functions_BL,
            )
        own_BLL = torch.eye(L, dtype=torch.bool, device=depth_B.device).expand(B, -1, -1)
        return self.words(arguments_BL), own_BLL, depth_B, functions_BL


def sparsity_loss(log_weights_BLM: Tensor, ran_BL1: Tensor) -> Tensor:
    """Eq. 7. The root comes from the logarithm, because its slope is infinite at 0."""
    excess_BL1 = (0.5 * log_weights_BLM).exp().sum(dim=-1, keepdim=True) - 1
    return (excess_BL1 * ran_BL1).sum() / len(ran_BL1)


def diversity_loss(
    weights_BLM: Tensor, ran_BL1: Tensor, pooled: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """Eq. 8 as the paper's text describes it: each module's mean use, against L / M."""
    even_share = ran_BL1.sum() / len(ran_BL1) / weights_BLM.shape[-1]
    excess_M = weights_BLM.sum(dim=1).mean(dim=0) - even_share
    return (pooled(excess_M) if pooled else excess_M).abs().sum()


class _WordSchedule:
    """Orders each question's words so that those which no later layer shows fall off the end."""

    def __init__(self, shown_BLW: Tensor) -> None:
        layer_L1 = torch.arange(1, shown_BLW.shape[1] + 1, device=shown_BLW.device)[:, None]
        last_BW, self.order_BW = (shown_BLW * layer_L1).amax(1).sort(descending=True, stable=True)
        self.needed_after: list[int] = (last_BW[:, None] > layer_L1).sum(2).amax(0).tolist()

        shown_BLW = shown_BLW.gather(2, self.order_BW[:, None].expand_as(shown_BLW))
        self._phrase_sizes: list[int] = shown_BLW.sum(2).amax(0).tolist()
        shown_first_BLW, places_BLW = shown_BLW.byte().sort(descending=True, stable=True)
        self._pad_BLW = shown_first_BLW == 0
        self._places_BLW = places_BLW * shown_first_BLW

    def phrase(self, layer: int) -> tuple[Tensor, Tensor]:
        """The places of the layer's words in that order, and which places are padding."""
        size = self._phrase_sizes[layer]
        return self._places_BLW[:, layer, :size], self._pad_BLW[:, layer, :size]


def _pick(rows_BXD: Tensor, places_BY: Tensor) -> Tensor:
    return rows_BXD.gather(1, places_BY[..., None].expand(-1, -1, rows_BXD.shape[-1]))
