"""SigLIP 2 (Tschannen et al., 2025), which gives a second opinion on each box.

A pass for each crop would cost too much. So the picture has one pass, and the attention that pools
its patches is masked to each box in turn.

N boxes, T tokens, H heads, D width, P phrases.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor

from smtvqa.core import hub
from smtvqa.vision.boxes import shared_areas
from smtvqa.vision.open_vocabulary.transformer import (
    Linear,
    Norm,
    PatchEmbedding,
    Precision,
    Weights,
    layers_of,
)

_TOKENIZER = "tokenizer.json"
FILES = (hub.CONFIG, hub.WEIGHTS, _TOKENIZER)
_PROMPT = "a photo of a {}."
_PAD = 0
# The published config.json leaves out what transformers has as defaults.
_DEFAULTS = {
    "hidden_act": "gelu_pytorch_tanh",
    "image_size": 224,
    "layer_norm_eps": 1e-6,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
}


class RegionNetwork:
    def __init__(self, weights: Weights, config: Any, precision: Precision) -> None:
        config, own, dtype = _DEFAULTS | config, weights.under("vision_model"), precision.dtype
        filters, bias = own.layer("embeddings.patch_embedding")
        half = (0.5,) * 3
        self._embed = PatchEmbedding(filters, bias, config["image_size"], dtype, half, half)
        self._positions_TD = own["embeddings.position_embedding.weight"]
        self._layers = layers_of(own, config, precision)
        self._after = Norm(own, "post_layernorm", config["layer_norm_eps"])

        head, heads = own.under("head"), config["num_attention_heads"]
        query, key, value = zip(
            *(head[f"attention.in_proj_{it}"].chunk(3) for it in ("weight", "bias")), strict=True
        )
        # The query is a constant, so it can be folded into the keys' weights.
        query_HC = F.linear(head["probe"].flatten(), *query).view(heads, -1)
        keys_HCD = key[0].unflatten(0, (heads, -1))
        self._probes_HD = (query_HC[..., None] * keys_HCD).sum(dim=1) / query_HC.shape[1] ** 0.5
        self._value = Linear(value[0], value[1], dtype)
        self._out, self._up, self._down = (
            Linear(*head.layer(it), dtype) for it in ("attention.out_proj", "mlp.fc1", "mlp.fc2")
        )
        self._norm = Norm(head, "layernorm", config["layer_norm_eps"])

    def __call__(self, image: Image.Image, boxes_N4: Tensor) -> Tensor:
        """Embeddings of length 1."""
        state_1TD = (self._embed(image) + self._positions_TD)[None]
        for layer in self._layers:
            state_1TD = layer(state_1TD)
        state_TD = self._after(state_1TD[0])

        count = self._embed.count
        corners_T2 = torch.cartesian_prod(torch.arange(count), torch.arange(count)).flip(1)
        cells_T4 = torch.cat([corners_T2, corners_T2 + 1], dim=1)
        covered_NT = shared_areas(count * boxes_N4, cells_T4).to(state_TD.device)
        attention_TH = (state_TD @ self._probes_HD.T).softmax(dim=0)
        values_THC = self._value(state_TD).unflatten(1, (attention_TH.shape[1], -1))
        sums_NHC = torch.tensordot(covered_NT, values_THC * attention_TH[..., None], dims=1)
        totals_NH = (covered_NT @ attention_TH).clamp(min=1e-30)
        pooled_ND = self._out((sums_NHC / totals_NH[..., None]).flatten(1)).float()
        pooled_ND = pooled_ND + self._down(F.gelu(self._up(self._norm(pooled_ND))))
        return F.normalize(pooled_ND, dim=1).cpu()


class TextNetwork:
    def __init__(self, folder: Path, weights: Weights, config: Any, precision: Precision) -> None:
        config, self._weights = _DEFAULTS | config, weights.under("text_model")
        self._positions_TD = self._weights["embeddings.position_embedding.weight"]
        self._layers = layers_of(self._weights, config, precision)
        self._after = Norm(self._weights, "final_layer_norm", config["layer_norm_eps"])
        self._head = Linear(*self._weights.layer("head"), torch.float32)
        self._tokenizer = Tokenizer.from_file(str(folder / _TOKENIZER))
        # It was trained on padded sentences with no mask, and reads its last position.
        self._tokenizer.enable_padding(length=len(self._positions_TD), pad_id=_PAD)
        self._tokenizer.enable_truncation(len(self._positions_TD))

    def __call__(self, phrases: Sequence[str]) -> Tensor:
        """Embeddings of length 1."""
        ids = [self._tokenizer.encode(_PROMPT.format(it.lower())).ids for it in phrases]
        state_PTD = (
            self._weights.rows("embeddings.token_embedding.weight", ids) + self._positions_TD
        )
        for layer in self._layers:
            state_PTD = layer(state_PTD)
        return F.normalize(self._head(self._after(state_PTD[:, -1])), dim=1).cpu()
