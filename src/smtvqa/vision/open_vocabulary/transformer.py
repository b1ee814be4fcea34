"""A pretrained Transformer encoder for inference, in the fastest numbers that the machine has.

B batch, T tokens, D width, I inputs, O outputs. The weights have the names of transformers' CLIP.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from smtvqa.core.hardware import best_device
from smtvqa.vision.images import resized

_INT8_MOST = 127
_QUICK_GELU = 1.702  # x * sigmoid(1.702 x), which is SiLU between two scaled layers


@dataclass(frozen=True)
class Precision:
    device: torch.device
    dtype: torch.dtype = torch.float32
    has_int8: bool = False

    @classmethod
    def fastest(cls) -> Self:
        """Without the instructions for them, bfloat16 and int8 are slower than float32."""
        if (device := best_device()).type != "cpu":
            return cls(device)
        has = torch.cpu.get_capabilities()
        dtype = torch.bfloat16 if has.get("avx512_bf16") else torch.float32
        return cls(device, dtype, bool(has.get("avx512_vnni")))


class Weights:
    """Those of an open safetensors file whose names start with `prefix`."""

    def __init__(self, file: Any, device: torch.device, prefix: str = "") -> None:
        self._file, self._device, self._prefix = file, device, prefix

    def __getitem__(self, name: str) -> Tensor:
        return self._file.get_tensor(self._prefix + name).to(self._device, torch.float32)

    def rows(self, name: str, ids: Sequence[Sequence[int]]) -> Tensor:
        """Of a table of words, which can be most of the file, and so is left there."""
        table = self._file.get_slice(self._prefix + name)
        rows = {it: table[it] for it in set().union(*ids)}
        found = torch.stack([torch.stack([rows[it] for it in own]) for own in ids])
        return found.to(self._device, torch.float32)

    def under(self, name: str) -> "Weights":
        return Weights(self._file, self._device, f"{self._prefix}{name}.")

    def layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self[f"{name}.weight"], self[f"{name}.bias"]


class Linear:
    def __init__(self, weight_OI: Tensor, bias_O: Tensor, dtype: torch.dtype) -> None:
        self._weight_OI, self._bias_O = weight_OI.to(dtype), bias_O.to(dtype)

    def __call__(self, inputs: Tensor) -> Tensor:
        return F.linear(inputs.to(self._weight_OI.dtype), self._weight_OI, self._bias_O)


class Int8Linear:
    """Each token and each output has a scale of its own."""

    def __init__(self, weight_OI: Tensor, bias_O: Tensor, dtype: torch.dtype) -> None:
        levels_OI, steps_O1 = _quantized(weight_OI)
        self._levels_IO = levels_OI.T.contiguous()
        self._steps_O, self._bias_O = steps_O1[:, 0].to(dtype), bias_O.to(dtype)

    def __call__(self, inputs: Tensor) -> Tensor:
        levels_TI, steps_T1 = _quantized(inputs.flatten(0, -2))
        sums_TO = torch._int_mm(levels_TI, self._levels_IO).to(self._bias_O.dtype)
        sums_TO.mul_(steps_T1.to(sums_TO.dtype))
        torch.addcmul(self._bias_O, sums_TO, self._steps_O, out=sums_TO)
        return sums_TO.unflatten(0, inputs.shape[:-1])


def _quantized(rows: Tensor) -> tuple[Tensor, Tensor]:
    # One level is spare, since bfloat16 may round the largest value up.
    steps = rows.abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / (_INT8_MOST - 1)
    return (rows / steps).round_().to(torch.int8), steps


class Norm:
    def __init__(self, weights: Weights, name: str, epsilon: float) -> None:
        (self._scale_D, self._bias_D), self._epsilon = weights.layer(name), epsilon

    def __call__(self, inputs: Tensor) -> Tensor:
        shape = self._scale_D.shape
        return F.layer_norm(inputs.float(), shape, self._scale_D, self._bias_D, self._epsilon)


class Layer:
    def __init__(self, weights: Weights, config: Any, precision: Precision) -> None:
        linear, dtype = Int8Linear if precision.has_int8 else Linear, precision.dtype
        self._heads = config["num_attention_heads"]
        self._norms = [Norm(weights, f"layer_norm{n}", config["layer_norm_eps"]) for n in (1, 2)]
        query, key, value = (weights.layer(f"self_attn.{it}_proj") for it in "qkv")
        scale = (len(query[0]) // self._heads) ** -0.5
        joined = (torch.cat([scale * q, k, v]) for q, k, v in zip(query, key, value, strict=True))
        self._attention_in = linear(next(joined), next(joined), dtype)
        self._attention_out = linear(*weights.layer("self_attn.out_proj"), dtype)
        # The exact GELU stands in for SigLIP's approximation, which is five times as slow.
        is_quick = config["hidden_act"] == "quick_gelu"
        self._activation: Callable[[Tensor], Tensor] = F.silu if is_quick else F.gelu
        gain = _QUICK_GELU if is_quick else 1.0
        (up_OI, up_O), (down_OI, down_O) = weights.layer("mlp.fc1"), weights.layer("mlp.fc2")
        self._up = linear(gain * up_OI, gain * up_O, dtype)
        self._down = linear(down_OI / gain, down_O, dtype)

    def __call__(self, state_BTD: Tensor, is_causal: bool = False) -> Tensor:
        joined = self._attention_in(self._norms[0](state_BTD)).unflatten(2, (3, self._heads, -1))
        query, key, value = joined.permute(2, 0, 3, 1, 4).contiguous()
        mixed = _attend(query, key, value, is_causal)
        state_BTD = state_BTD + self._attention_out(mixed.transpose(1, 2).flatten(2))
        return state_BTD + self._down(self._activation(self._up(self._norms[1](state_BTD))))


def _attend(query: Tensor, key: Tensor, value: Tensor, is_causal: bool) -> Tensor:
    if is_causal:
        return F.scaled_dot_product_attention(query, key, value, is_causal=True, scale=1.0)
    # On a CPU, this takes half the time of the fused kernel.
    return (query @ key.mT).softmax(dim=-1) @ value


def layers_of(weights: Weights, config: Any, precision: Precision) -> list[Layer]:
    count = config["num_hidden_layers"]
    return [Layer(weights.under(f"encoder.layers.{n}"), config, precision) for n in range(count)]


class PatchEmbedding:
    """Squeezes the picture to a square, and gives a row for each patch."""

    def __init__(
        self,
        filters_D3PP: Tensor,
        bias_D: Tensor,
        side: int,
        dtype: torch.dtype,
        mean: Sequence[float],
        std: Sequence[float],
    ) -> None:
        self._side, self._patch = side, filters_D3PP.shape[-1]
        self.count = side // self._patch  # along a side
        self._linear = Linear(filters_D3PP.movedim(1, 3).flatten(1), bias_D, dtype)
        self._mean_I, self._std_I = (
            255 * bias_D.new_tensor(it).repeat(self._patch**2) for it in (mean, std)
        )

    def __call__(self, image: Image.Image) -> Tensor:
        pixels = torch.from_numpy(resized(image, (self._side, self._side))).to(self._mean_I.device)
        grid = pixels.view(self.count, self._patch, self.count, -1).transpose(1, 2)
        return self._linear(
            grid.reshape(self.count**2, -1).float().sub_(self._mean_I).div_(self._std_I)
        )
