"""RoBERTa's Transformer block, several side by side in one set of matrix products.

M blocks, B batch, T tokens, D width, H heads, E head size.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from smtvqa.errors import InputError
from smtvqa.settings import MOST_WIDTH, Settings, setting

FEED_FORWARD_FACTOR = 4
FUSED_HEAD_MULTIPLE = 8  # fused attention on a GPU needs head sizes in steps of 8


@dataclass(frozen=True)
class BlockSettings(Settings):
    width: int = setting(1032, least=1, most=MOST_WIDTH)
    heads: int = setting(12, least=1)
    dropout: float = setting(0.1, most=0.9)
    init_std: float = setting(0.02, least=1e-6)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise InputError(f"width ({self.width}) must be a multiple of heads ({self.heads})")


class Linears(nn.Module):
    """M linear layers, each with an input of its own."""

    def __init__(self, count: int, inputs: int, outputs: int, init_std: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(init_std * torch.randn(count * inputs, outputs))  # 2-D for Muon
        self.bias = nn.Parameter(torch.zeros(count, 1, outputs))

    def forward(self, x_MXD: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x_MXD, self.weight.unflatten(0, (len(self.bias), -1)))


class LayerNorms(nn.Module):
    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(count, 1, width))
        self.bias = nn.Parameter(torch.zeros(count, 1, width))

    def forward(self, x_MXD: Tensor) -> Tensor:
        return torch.addcmul(self.bias, F.layer_norm(x_MXD, x_MXD.shape[-1:]), self.scale)


class Blocks(nn.Module):
    """M post-norm blocks that all read the same input."""

    recompute = False

    def __init__(
        self, count: int, settings: BlockSettings, *, key_width: int = 0, feed_forward: int = 0
    ) -> None:
        super().__init__()
        width, std = settings.width, settings.init_std
        feed_forward = feed_forward or FEED_FORWARD_FACTOR * width
        self.count, self.heads, self.dropout = count, settings.heads, settings.dropout
        self.query = linear(width, count * width, std)
        self.key_value = linear(key_width or width, 2 * count * width, std)
        self.project = Linears(count, width, width, std)
        self.attention_norm = LayerNorms(count, width)
        self.expand = Linears(count, width, feed_forward, std)
        self.contract = Linears(count, feed_forward, width, std)
        self.output_norm = LayerNorms(count, width)

    def forward(self, queries_BTD: Tensor, keys_BKD: Tensor, bias: Tensor) -> Tensor:
        """Each block's new state for the queries, as (M, B, T, D).

        `bias` is added to the attention scores, and broadcasts to (B, M x H, T, K).
        """
        if self.recompute and self.training:
            return checkpoint(self._apply_blocks, queries_BTD, keys_BKD, bias, use_reentrant=False)
        return self._apply_blocks(queries_BTD, keys_BKD, bias)

    def _apply_blocks(self, queries_BTD: Tensor, keys_BKD: Tensor, bias: Tensor) -> Tensor:
        B, T, D = queries_BTD.shape
        heads = self.count * self.heads
        query = self.query(queries_BTD).view(B, T, heads, -1).transpose(1, 2)
        key, value = self.key_value(keys_BKD).view(B, -1, 2, heads, D // self.heads).unbind(2)
        attended = self._attend(query, key.transpose(1, 2), value.transpose(1, 2), bias)
        attended_MXD = attended.transpose(1, 2).reshape(B * T, self.count, D).transpose(0, 1)

        x_MXD = queries_BTD.reshape(1, B * T, D) + self._drop(self.project(attended_MXD))
        x_MXD = self.attention_norm(x_MXD)
        x_MXD = x_MXD + self._drop(self.contract(F.gelu(self.expand(x_MXD))))
        return self.output_norm(x_MXD).view(self.count, B, T, D)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        # On a CPU the fused kernel's backward pass is slow for so few tokens.
        attend = plain_attention if query.device.type == "cpu" else fused_attention
        return attend(query, key, value, bias.to(query.dtype), self.dropout * self.training)

    def _drop(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.dropout, self.training)


def plain_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, drop: float) -> Tensor:
    scores = query @ key.mT * query.shape[-1] ** -0.5 + bias
    return F.dropout(scores.softmax(dim=-1), drop) @ value


def fused_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, drop: float) -> Tensor:
    size = query.shape[-1]
    if padding := -size % FUSED_HEAD_MULTIPLE:  # zeros change neither scores nor values
        query, key, value = (F.pad(x, (0, padding)) for x in (query, key, value))
    attended = F.scaled_dot_product_attention(query, key, value, bias, drop, scale=size**-0.5)
    return attended[..., :size]


def linear(inputs: int, outputs: int, init_std: float, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=bias)
    nn.init.normal_(layer.weight, std=init_std)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def mlp(inputs: int, hidden: int, outputs: int, init_std: float) -> nn.Sequential:
    return nn.Sequential(
        linear(inputs, hidden, init_std), nn.GELU(), linear(hidden, outputs, init_std)
    )


def hiding(hidden_BK: Tensor) -> Tensor:
    """An attention bias that hides the keys marked True."""
    return torch.where(hidden_BK, -torch.inf, 0.0)[:, None, None]
