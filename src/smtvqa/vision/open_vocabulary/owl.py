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
from torch.nn.utils.rnn import pad_sequence

from smtvqa.core import hub
from smtvqa.vision.boxes import around
from smtvqa.vision.images import resized
from smtvqa.vision.open_vocabulary.transformer import Linear, Norm, Precision, Weights, layers_of

FILES = (hub.CONFIG, hub.WEIGHTS, "vocab.json", "merges.txt")
_MEAN, _STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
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
        self._side, self._patch = config["image_size"], config["patch_size"]
        self._device, epsilon = precision.device, config["layer_norm_eps"]
        filters_DI = own["embeddings.patch_embedding.weight"].permute(0, 2, 3, 1).flatten(1)
        self._embed = Linear(filters_DI, filters_DI.new_zeros(len(filters_DI)), dtype)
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
        patches_NI = patches(image, self._side, self._patch, _MEAN, _STD).to(self._device)
        state_TD = torch.cat([self._first_D[None], self._embed(patches_NI)]) + self._positions_TD
        state_1TD = self._before(state_TD)[None]
        for layer in self._layers:
            state_1TD = layer(state_1TD)
        state_TD = self._after(state_1TD[0])
        hidden_ND = state_ND = self._merged(state_TD[1:] * state_TD[:1])
        for dense in self._box_head:
            hidden_ND = F.gelu(dense(hidden_ND))
        boxes_N4 = (self._box_out(hidden_ND).cpu() + _box_bias(self._side // self._patch)).sigmoid()
        return Proposals(
            around(boxes_N4[:, :2], boxes_N4[:, 2:]).clamp(0, 1),
            F.normalize(self._class_head(state_ND).float(), dim=1).cpu(),
            self._shift(state_ND)[:, 0].cpu(),
            F.elu(self._scale(state_ND))[:, 0].cpu() + 1,
        )


def patches(
    image: Image.Image, side: int, patch: int, mean: Sequence[float], std: Sequence[float]
) -> Tensor:
    """The picture, squeezed to a square, with a row for each patch. Channels come last."""
    pixels = torch.from_numpy(resized(image, (side, side))).view(-1, patch, side // patch, patch, 3)
    pixels_NI = pixels.transpose(1, 2).reshape(-1, 3 * patch**2).float()
    mean_I, std_I = (255 * torch.tensor(it).repeat(patch**2) for it in (mean, std))
    return pixels_NI.sub_(mean_I).div_(std_I)


def _box_bias(count: int) -> Tensor:
    """Each box starts at its patch's far corner, with the patch's size."""
    steps = torch.arange(1, count + 1) / count
    boxes_N4 = F.pad(torch.cartesian_prod(steps, steps).flip(1), (0, 2), value=1 / count)
    return (boxes_N4 + 1e-4).log() - (1e-4 - boxes_N4).log1p()


class TextNetwork:
    def __init__(self, folder: Path, weights: Weights, config: Any, precision: Precision) -> None:
        own = weights.under("owlvit.text_model")
        self._words_VD = own["embeddings.token_embedding.weight"]
        self._positions_TD = own["embeddings.position_embedding.weight"]
        self._layers = layers_of(own, config, replace(precision, has_int8=False))
        self._after = Norm(own, "final_layer_norm", config["layer_norm_eps"])
        self._projection_ED = weights["owlvit.text_projection.weight"]
        self._tokenizer = _clip_tokenizer(folder)

    def __call__(self, phrases: Sequence[str]) -> Tensor:
        """Embeddings of length 1, as (P, E)."""
        start, end = map(self._tokenizer.token_to_id, (_START, _END))
        most = len(self._positions_TD) - 2
        rows = [[start, *self._tokenizer.encode(it).ids[:most], end] for it in phrases]
        # No token sees those after it, so the padding changes nothing.
        ids_PT = pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
        state_PTD = self._words_VD[ids_PT] + self._positions_TD[: ids_PT.shape[1]]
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
