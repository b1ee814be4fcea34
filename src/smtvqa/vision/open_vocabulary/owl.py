"""OWL-ViT (Minderer et al., 2022): every patch proposes a box, and an embedding to match words.

N boxes, E embedding, P phrases, T tokens, D width.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor

from smtvqa.core import hub
from smtvqa.vision.boxes import around
from smtvqa.vision.open_vocabulary.transformer import (
    Linear,
    Norm,
    PatchEmbedding,
    Precision,
    Weights,
    layers_of,
)

FILES = (hub.CONFIG, hub.WEIGHTS, "vocab.json", "merges.txt")
_MEAN, _STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_PROMPTS = ("a photo of a {}", "a {}", "a photo of the small {}", "a photo of the large {}")
_START, _END = "<|startoftext|>", "<|endoftext|>"
_WORD = r"'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"


@dataclass(frozen=True)
class Proposals:
    boxes_N4: Tensor
    embeddings_NE: Tensor  # of length 1
    shifts_N: Tensor
    scales_N: Tensor

    def logits(self, phrases_PE: Tensor) -> Tensor:
        """As (N, P)."""
        return (self.embeddings_NE @ phrases_PE.T + self.shifts_N[:, None]) * self.scales_N[:, None]


class BoxNetwork:
    def __init__(self, weights: Weights, config: Any, precision: Precision) -> None:
        own, dtype = weights.under("owlvit.vision_model"), precision.dtype
        epsilon, filters = config["layer_norm_eps"], own["embeddings.patch_embedding.weight"]
        no_bias = filters.new_zeros(len(filters))
        self._embed = PatchEmbedding(filters, no_bias, config["image_size"], dtype, _MEAN, _STD)
        self._first_D = own["embeddings.class_embedding"]
        self._positions_TD = own["embeddings.position_embedding.weight"]
        self._before, self._after = (
            Norm(own, f"{it}_layernorm", epsilon) for it in ("pre", "post")
        )
        self._layers = layers_of(own, config, precision)
        self._merged = Norm(weights, "layer_norm", epsilon)
        self._box_head = [Linear(*weights.layer(f"box_head.dense{n}"), dtype) for n in (0, 1)]
        self._box_out = Linear(*weights.layer("box_head.dense2"), torch.float32)
        self._class_head = Linear(*weights.layer("class_head.dense0"), dtype)
        self._shift, self._scale = (
            Linear(*weights.layer(f"class_head.logit_{it}"), torch.float32)
            for it in ("shift", "scale")
        )

    def __call__(self, image: Image.Image) -> Proposals:
        state_TD = torch.cat([self._first_D[None], self._embed(image)]) + self._positions_TD
        state_1TD = self._before(state_TD)[None]
        for layer in self._layers:
            state_1TD = layer(state_1TD)
        state_TD = self._after(state_1TD[0])
        hidden_ND = state_ND = self._merged(state_TD[1:] * state_TD[:1])
        for dense in self._box_head:
            hidden_ND = F.gelu(dense(hidden_ND))
        boxes_N4 = (self._box_out(hidden_ND).cpu() + _box_bias(self._embed.count)).sigmoid()
        return Proposals(
            around(boxes_N4[:, :2], boxes_N4[:, 2:]).clamp(0, 1),
            F.normalize(self._class_head(state_ND).float(), dim=1).cpu(),
            self._shift(state_ND)[:, 0].cpu(),
            F.elu(self._scale(state_ND))[:, 0].cpu() + 1,
        )


def _box_bias(count: int) -> Tensor:
    """Each box starts at its patch's far corner, with the patch's size."""
    steps = torch.arange(1, count + 1) / count
    boxes_N4 = F.pad(torch.cartesian_prod(steps, steps).flip(1), (0, 2), value=1 / count)
    return (boxes_N4 + 1e-4).log() - (1e-4 - boxes_N4).log1p()


class TextNetwork:
    def __init__(self, folder: Path, weights: Weights, config: Any, precision: Precision) -> None:
        own = weights.under("owlvit.text_model")
        self._weights = own
        self._positions_TD = own["embeddings.position_embedding.weight"]
        self._layers = layers_of(own, config, replace(precision, has_int8=False))
        self._after = Norm(own, "final_layer_norm", config["layer_norm_eps"])
        self._projection_ED = weights["owlvit.text_projection.weight"]
        self._tokenizer = _clip_tokenizer(folder)
        self.width = len(self._projection_ED)

    def __call__(self, phrases: Sequence[str]) -> Tensor:
        """Embeddings of length 1, as (P, E), each the mean over several prompts."""
        each = self.sentences([prompt.format(it) for it in phrases for prompt in _PROMPTS])
        return F.normalize(each.unflatten(0, (len(phrases), -1)).mean(dim=1), dim=1)

    def sentences(self, sentences: Sequence[str]) -> Tensor:
        start, end = map(self._tokenizer.token_to_id, (_START, _END))
        most = len(self._positions_TD) - 2
        rows = [[start, *self._tokenizer.encode(it).ids[:most], end] for it in sentences]
        # No token sees those after it, so the padding changes nothing.
        length = max(map(len, rows))
        ids = [row + [end] * (length - len(row)) for row in rows]
        words_PTD = self._weights.rows("embeddings.token_embedding.weight", ids)
        state_PTD = words_PTD + self._positions_TD[:length]
        for layer in self._layers:
            state_PTD = layer(state_PTD, is_causal=True)
        last_PD = state_PTD[range(len(rows)), [len(row) - 1 for row in rows]]
        return F.normalize(self._after(last_PD) @ self._projection_ED.T, dim=1).cpu()


def _clip_tokenizer(folder: Path) -> Any:
    files = (str(folder / name) for name in FILES[2:])
    tokenizer = Tokenizer(models.BPE.from_file(*files, end_of_word_suffix="</w>", unk_token=_END))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_WORD), behavior="removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
        ]
    )
    return tokenizer
