"""The Self-Modularized Transformer (Kamata, Yamada and Okatani).

This is the fast path. It equals the loop over the equations in tests/support/reference_smt.py.
Axes are those of batch.py, and T tokens of the state, D width. In `shown` masks True is visible.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Batch, Output, Sizes
from smtvqa.core.errors import InputError
from smtvqa.core.schema import ATTRIBUTES
from smtvqa.core.settings import MOST_REPEATS, setting
from smtvqa.models.base import Model, Need
from smtvqa.models.blocks import Blocks, BlockWeights, hiding, linear, mlp
from smtvqa.models.embeddings import (
    OffsetBias,
    ShortcutSettings,
    VisualTokens,
    WordEmbedding,
    WordGate,
    embedding,
    resized,
)
from smtvqa.world.programs import ARGUMENTS, FUNCTION_NAMES, Node, nodes_of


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
    # Between these shares of the run the two losses rise from nothing to their weights.
    losses_from: float = setting(0.0, most=1)
    losses_full: float = setting(0.0, most=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.oracle != "none" and self.parsing:
            raise InputError("an oracle takes the place of parsing, so set parsing=false")
        if self.losses_from > self.losses_full:
            raise InputError("the setting losses_full must be at least losses_from")

    def unused(self) -> dict[str, str]:
        idle: dict[str, str] = {}
        if not self.extra_losses:
            weights = ("sparsity", "diversity", "losses_from", "losses_full")
            idle |= dict.fromkeys(weights, "extra_losses is false")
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
    loss_ramp: Tensor  # a tensor, so that a replayed pass reads its present value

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
                embedding(len(ORACLE_ARGUMENTS) + 1, settings), nn.LayerNorm(width)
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
        self.register_buffer("loss_ramp", torch.ones(()), persistent=False)

    @property
    def can_keep_shapes(self) -> bool:
        return self.functions is None

    def start_step(self, progress: float) -> None:
        start, full = self.settings.losses_from, self.settings.losses_full
        self.loss_ramp.fill_(
            1.0
            if progress >= full
            else 0.0
            if progress <= start
            else (progress - start) / (full - start)
        )

    def forward(self, batch: Batch) -> Output:
        if self.functions:
            words_BWD, shown_BLW, depth_B, functions_BL = self._oracle_plan(batch)
            told_LBD = self.functions(functions_BL.T)
        else:
            (shown_BLW, depth_B), words_BWD = self._layer_plan(batch), self.words(batch)
        visual_BTD, visual_pad_BT = self.visual(batch)
        gated = self.gate(visual_BTD, words_BWD, shown_BLW) if self.gate else None
        offsets_BHTT = self.offsets(batch) if self.offsets else None

        layers, weights = shown_BLW.shape[1], self.bank.weights()
        words: _AllWords | _NeededWords
        if self.training and self.keeps_shapes:
            showing = batch.phrases_BLW.shape[1] if self.settings.parsing else layers
            words = _AllWords(shown_BLW, showing)
        else:
            words = _NeededWords(shown_BLW)
            words_BWD = _pick(words_BWD, words.order_BW)
        first_tokens, controller_inputs = [], []
        are_words_state = self.settings.oracle != "program"  # an argument enters at its own layer
        for layer in range(layers):
            if gated:
                visual_BTD = visual_BTD + gated[layer]
            phrase_BPD, phrase_pad_BP = words.phrase(layer, words_BWD)
            keys_BKD = torch.cat([visual_BTD, phrase_BPD], dim=1)
            # Nothing reads a word after its last phrase, or any token but BOS after the last layer.
            carried = words.needed_after[layer] if are_words_state else 0
            visual_count = visual_BTD.shape[1] if layer < layers - 1 else 1
            queries_BTD = torch.cat([visual_BTD[:, :visual_count], words_BWD[:, :carried]], dim=1)

            bias = hiding(torch.cat([visual_pad_BT, phrase_pad_BP], dim=1))
            if offsets_BHTT is not None:
                bias = bias + resized(offsets_BHTT, queries_BTD.shape[1], keys_BKD.shape[1])
            told_BD = told_LBD[layer] if self.functions else None
            state_BTD, controller_input = self.bank.run(
                self._layer, weights, queries_BTD, keys_BKD, bias, told_BD
            )
            visual_BTD, carried_BWD = state_BTD.split([visual_count, carried], dim=1)
            words_BWD = carried_BWD if are_words_state else words_BWD
            first_tokens.append(visual_BTD[:, 0])
            controller_inputs.append(controller_input)

        last_BD = _pick(torch.stack(first_tokens, dim=1), depth_B[:, None] - 1)[:, 0]
        ran_BL1 = (torch.arange(layers, device=depth_B.device) < depth_B[:, None])[..., None]
        # Scored again, apart from the layers, for the two losses outlive this pass's backward pass.
        inputs = (
            self.functions(functions_BL.T) if self.functions else torch.stack(controller_inputs)
        )
        log_weights_BLM = self._log_weights(inputs).permute(2, 0, 1)
        weights_BLM = log_weights_BLM.exp() * ran_BL1
        excesses = {}
        if self.settings.extra_losses:
            gamma, epsilon = self.settings.sparsity, self.settings.diversity
            excesses["sparsity"] = gamma * self.loss_ramp * sparsity_loss(log_weights_BLM, ran_BL1)
            excesses["diversity"] = epsilon * self.loss_ramp * excess_use(weights_BLM, ran_BL1)
        return Output(
            self.head(last_BD),  # Eq. 6
            excesses=excesses,
            phrases_BLW=shown_BLW if are_words_state else None,
            module_weights_BLM=weights_BLM,
        )

    def _layer(
        self,
        weights: BlockWeights,
        queries_BTD: Tensor,
        keys_BKD: Tensor,
        bias: Tensor,
        told_BD: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Eq. 1: the modules' outputs, mixed. And their first tokens."""
        outputs_MBTD = self.bank.outputs(weights, queries_BTD, keys_BKD, bias)
        # Sec. 4.1: the controller sends no gradient into the first tokens.
        first_MBD = outputs_MBTD[:, :, 0].detach().clone()  # a view would keep all tokens alive
        weights_MB = self._log_weights(first_MBD if told_BD is None else told_BD).exp()
        return (weights_MB[..., None, None] * outputs_MBTD).sum(dim=0), first_MBD

    def _log_weights(self, inputs: Tensor) -> Tensor:
        """Eq. 5, as (..., M, B), from first tokens (..., M, B, D) or a function (..., B, D)."""
        scores = self.controller(inputs).float()
        return (scores.mT if self.functions else scores[..., 0]).log_softmax(dim=-2)

    def _layer_plan(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The words that each layer shows, and the number of layers that each question runs."""
        settings, count_B = self.settings, batch.phrase_count_B
        if not settings.parsing:
            shown_BLW = ~batch.token_pad_BW[:, None].expand(-1, settings.layers, -1)
            return shown_BLW, torch.full_like(count_B, settings.layers)

        # A question with more phrases than layers runs on, so that no word is dropped.
        closing, fewest = (
            (settings.closing_layers, 1) if settings.own_depth else (0, settings.layers)
        )
        depth_B = (count_B + closing).clamp(min=fewest)
        layers = max(batch.phrases_BLW.shape[1] + closing, fewest)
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
            told(batch, closing=settings.closing_layers, fewest=1)
            if settings.own_depth
            else told(batch, closing=0, fewest=settings.layers)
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


def excess_use(weights_BLM: Tensor, ran_BL1: Tensor) -> Tensor:
    """Eq. 8's terms as the paper's text describes them: each module's mean use, less L / M."""
    even_share = ran_BL1.sum() / len(ran_BL1) / weights_BLM.shape[-1]
    return weights_BLM.sum(dim=1).mean(dim=0) - even_share


class _AllWords:
    """Keeps every word through the first `showing` layers, so that no shape depends on a value."""

    def __init__(self, shown_BLW: Tensor, showing: int) -> None:
        _, layers, words = shown_BLW.shape
        self._pad_BLW = ~shown_BLW
        self.needed_after = [words if layer + 1 < showing else 0 for layer in range(layers)]

    def phrase(self, layer: int, words_BWD: Tensor) -> tuple[Tensor, Tensor]:
        return words_BWD, self._pad_BLW[:, layer, : words_BWD.shape[1]]


class _NeededWords:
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

    def phrase(self, layer: int, words_BWD: Tensor) -> tuple[Tensor, Tensor]:
        """The layer's words, from those in that order, and which of them are padding."""
        size = self._phrase_sizes[layer]
        return _pick(words_BWD, self._places_BLW[:, layer, :size]), self._pad_BLW[:, layer, :size]


def _pick(rows_BXD: Tensor, places_BY: Tensor) -> Tensor:
    return rows_BXD.gather(1, places_BY[..., None].expand(-1, -1, rows_BXD.shape[-1]))


# What SMT's oracles are told (Sec. 4.5): a function and an argument for each layer.

ORACLE_ARGUMENTS = (*ARGUMENTS, *ATTRIBUTES)
_PAD = (len(FUNCTION_NAMES), len(ORACLE_ARGUMENTS))


def told(batch: Batch, *, closing: int, fewest: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each layer's function and argument, as (B, L), and each question's number of layers."""
    assert batch.programs
    steps = [list(map(_numbers, nodes_of(it))) for it in batch.programs]
    depths = [max(len(it) + closing, fewest) for it in steps]
    padded = [it + [_PAD] * (max(depths) - len(it)) for it in steps]
    functions_BL, arguments_BL = batch.tokens_BW.new_tensor(padded).unbind(2)
    return functions_BL, arguments_BL, batch.tokens_BW.new_tensor(depths)


def _numbers(node: Node) -> tuple[int, int]:
    """The paper's functions are coarse, such as FILTER, so query_color's argument is color."""
    attribute = node.function.partition("_")[2]
    argument = node.argument or (attribute if attribute in ATTRIBUTES else "")
    return FUNCTION_NAMES.index(node.function), ORACLE_ARGUMENTS.index(argument)
