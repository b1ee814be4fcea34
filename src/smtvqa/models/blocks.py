"""RoBERTa's Transformer block, several side by side in one set of matrix products.

M blocks, B batch, T tokens, D width, H heads, E head size.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from smtvqa.core.errors import InputError
from smtvqa.core.settings import MOST_WIDTH, Settings, setting

FEED_FORWARD_FACTOR = 4
GPU_ALIGNMENT = 8  # its fast kernels need head sizes and numbers of keys in steps of 8
_MOST_FUSED_HEAD_SIZE = 64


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


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor


class BlockWeights(NamedTuple):
    """As the products take them: in their number format, with each head padded for a GPU."""

    query: Affine
    key: Affine
    value: Affine
    project: Affine
    expand: Affine
    contract: Affine


class Blocks(nn.Module):
    """M post-norm blocks that all read the same input."""

    recompute = False
    is_compiled = False

    def __init__(
        self, count: int, settings: BlockSettings, *, key_width: int = 0, feed_forward: int = 0
    ) -> None:
        super().__init__()
        width, std = settings.width, settings.init_std
        feed_forward = feed_forward or FEED_FORWARD_FACTOR * width
        self.count, self.heads, self.dropout = count, settings.heads, settings.dropout
        self.head_size = width // settings.heads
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
        return self.run(self.outputs, self.weights(), queries_BTD, keys_BKD, bias)

    def weights(self) -> BlockWeights:
        """A model that runs the blocks many times a pass asks for these once."""
        device, dtype = self.query.weight.device, self.query.weight.dtype
        if torch.is_autocast_enabled(device.type):
            dtype = torch.get_autocast_dtype(device.type)
        padding = -self.head_size % _alignment(device)

        def by_head(rows: Tensor) -> Tensor:
            if padding:  # zeros change neither scores nor values
                rows = rows.unflatten(0, (-1, self.head_size))
                rows = F.pad(rows, (0, 0) * (rows.dim() - 2) + (0, padding)).flatten(0, 1)
            return rows

        def by_block(weight: Tensor, bias: Tensor) -> Affine:
            return Affine(weight.to(dtype).unflatten(0, (self.count, -1)), bias.to(dtype))

        query, key_value = (
            Affine(by_head(it.weight.to(dtype)), by_head(it.bias.to(dtype)))
            for it in (self.query, self.key_value)
        )
        key, value = map(Affine, key_value.weight.chunk(2), key_value.bias.chunk(2))
        return BlockWeights(
            query,
            key,
            value,
            by_block(by_head(self.project.weight), self.project.bias),
            by_block(self.expand.weight, self.expand.bias),
            by_block(self.contract.weight, self.contract.bias),
        )

    def run(
        self,
        layer: Callable[..., Any],
        weights: BlockWeights,
        queries_BTD: Tensor,
        keys_BKD: Tensor,
        bias: Tensor,
        *more: Tensor | None,
    ) -> Any:
        """`layer` is `outputs`, or a function around it, which is compiled or recomputed whole."""
        if padding := -keys_BKD.shape[1] % _alignment(keys_BKD.device):
            keys_BKD = F.pad(keys_BKD, (0, 0, 0, padding))
            bias = F.pad(bias, (0, padding), value=-torch.inf)
        # A lone question or token is little work, and would be compiled apart.
        if self.training and self.is_compiled and min(queries_BTD.shape) > 1:
            # So would other strides, and keys that are the queries.
            queries_BTD, keys_BKD = queries_BTD.contiguous(), keys_BKD.contiguous().clone()
            layer = _compiled(layer, queries_BTD, keys_BKD, bias)
        arguments = (weights, queries_BTD, keys_BKD, bias, *more)
        if self.training and self.recompute:
            return checkpoint(layer, *arguments, use_reentrant=False)
        return layer(*arguments)

    def outputs(
        self, weights: BlockWeights, queries_BTD: Tensor, keys_BKD: Tensor, bias: Tensor
    ) -> Tensor:
        B, T, D = queries_BTD.shape
        dtype, drop = weights.query.weight.dtype, self.dropout if self.training else 0.0
        # With the tokens first, all questions' heads lie at one stride, and need no copy.
        queries_TBD = queries_BTD.transpose(0, 1).contiguous()
        keys_KBD = keys_BKD.transpose(0, 1).contiguous().to(dtype)
        query, key, value = (
            F.linear(x, *affine).unflatten(2, (self.count * self.heads, -1)).permute(1, 2, 0, 3)
            for x, affine in (
                (queries_TBD.to(dtype), weights.query),
                (keys_KBD, weights.key),
                (keys_KBD, weights.value),
            )
        )
        attend = fused_attention if self._fuses_attention(key.device) else plain_attention
        attended = attend(query, key, value, bias.to(dtype), drop, self.head_size**-0.5)
        attended_MXD = attended.permute(2, 0, 1, 3).reshape(T * B, self.count, -1).transpose(0, 1)

        x_MXD = queries_TBD.view(1, T * B, D) + F.dropout(
            _dense(attended_MXD, weights.project), drop
        )
        x_MXD = self.attention_norm(x_MXD).to(dtype)
        hidden_MXF = F.gelu(_dense(x_MXD, weights.expand))
        x_MXD = x_MXD + F.dropout(_dense(hidden_MXF, weights.contract), drop)
        return self.output_norm(x_MXD).view(self.count, T, B, D).transpose(1, 2)

    def _fuses_attention(self, device: torch.device) -> bool:
        """Its backward pass is slow for few tokens: on a CPU, and on a GPU with large heads."""
        if device.type == "cpu":
            return False
        return not (self.is_compiled and self.head_size > _MOST_FUSED_HEAD_SIZE)


def _dense(x_MXD: Tensor, affine: Affine) -> Tensor:
    # baddbmm would first copy the bias into the whole output. This sum fuses with what follows.
    return torch.bmm(x_MXD, affine.weight) + affine.bias


def _alignment(device: torch.device) -> int:
    return 1 if device.type == "cpu" else GPU_ALIGNMENT


def _compiled(
    layer: Callable[..., Any], queries_BTD: Tensor, keys_BKD: Tensor, bias: Tensor
) -> Callable[..., Any]:
    """For any numbers of questions and tokens. Widths stay fixed, which gives faster kernels."""
    for tensor, axes in ((queries_BTD, (0, 1)), (keys_BKD, (0, 1)), (bias, (0, 2, 3))):
        for axis in axes:
            torch._dynamo.maybe_mark_dynamic(tensor, axis)
    return partial(_compiled_call(), layer)


@cache
def _compiled_call() -> Callable[..., Any]:
    return torch.compile(lambda layer, *arguments: layer(*arguments))


def plain_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, drop: float, scale: float
) -> Tensor:
    chances = (query @ key.mT * scale + bias).softmax(dim=-1)
    return F.dropout(chances, drop).to(value.dtype) @ value


def fused_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, drop: float, scale: float
) -> Tensor:
    # Not cuDNN's, which plans anew for every shape, and whose tiles are too large for us.
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return F.scaled_dot_product_attention(query, key, value, bias, drop, scale=scale)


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
