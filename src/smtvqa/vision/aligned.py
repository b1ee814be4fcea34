"""SigLIP's two towers, which put a grid's cells and the names of things into one space."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor

from smtvqa.core import hub
from smtvqa.core.errors import InputError
from smtvqa.core.files import read_json, short_hash
from smtvqa.core.hardware import best_device, fastest_dtype
from smtvqa.vision.images import resized

KIND = "siglip"  # also the `model_type` of SigLIP 2, but for its NaFlex variants
_TOKENIZER = "tokenizer.json"
_FILES = (hub.CONFIG, hub.WEIGHTS, _TOKENIZER)


class AlignedNetwork:
    """Each tower is loaded on first use. Only training needs the one for text."""

    def __init__(self, model: str) -> None:
        self._folder = hub.model_folder(model, _FILES, "SigLIP")
        config = read_json(self._folder / hub.CONFIG)
        if not isinstance(config, dict) or config.get("model_type") != KIND:
            raise InputError(f"text={model} must name a SigLIP or SigLIP 2 model of a fixed size")
        self.fingerprint = short_hash([hub.digest(self._folder / it) for it in _FILES])

    @cached_property
    def _vision(self) -> Any:
        tower = _tower("SiglipVisionModel", self._folder)
        tower.use_head = False  # `cells` runs it in its own way
        return tower

    @cached_property
    def _text(self) -> Any:
        return _tower("SiglipTextModel", self._folder)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        try:
            tokenizer = Tokenizer.from_file(str(self._folder / _TOKENIZER))
        except Exception as error:  # tokenizers raises nothing narrower
            raise InputError(f"{self._folder / _TOKENIZER} is damaged ({error})") from error
        # It reads the last place, so it needs all the padding that it was trained with. SigLIP 2's
        # file says how to pad, and SigLIP pads with the token that ends a text.
        length = self._text.config.max_position_embeddings
        pad = tokenizer.padding["pad_id"] if tokenizer.padding else tokenizer.encode("a").ids[-1]
        tokenizer.enable_truncation(length)
        tokenizer.enable_padding(length=length, pad_id=pad)
        return tokenizer

    @torch.inference_mode()
    def cells(self, images: Sequence[Image.Image], side: int) -> Tensor:
        """As (images, side * side, D), row by row: the pooling head on each cell's patches."""
        tower = self._vision
        size, head = tower.config.image_size, tower.head
        pixels_BHW3 = torch.stack([torch.from_numpy(resized(it, (size, size))) for it in images])
        inputs_B3HW = (pixels_BHW3.movedim(3, 1) / 127.5 - 1).to(tower.device, tower.dtype)
        patches_BPD = tower(inputs_B3HW).last_hidden_state
        is_inside_NP = _patches_of_cells(size // tower.config.patch_size, side).to(tower.device)
        probes_BND = head.probe.repeat(len(images), side * side, 1)
        pooled_BND = _attended(head.attention, probes_BND, patches_BPD, is_inside_NP)
        cells_BND = (pooled_BND + head.mlp(head.layernorm(pooled_BND))).float()
        return F.normalize(cells_BND, dim=2) * cells_BND.shape[2] ** 0.5  # as large as others

    @torch.inference_mode()
    def texts(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors, as (texts, D)."""
        encoded = self._tokenizer.encode_batch([it.lower() for it in texts])
        tokens = torch.tensor([it.ids for it in encoded], device=self._text.device)
        return F.normalize(self._text(tokens).pooler_output.float()).cpu()


def _tower(name: str, folder: Path) -> Any:
    with hub.loading(folder) as transformers:
        tower, report = getattr(transformers, name).from_pretrained(
            folder, use_safetensors=True, output_loading_info=True
        )
        return hub.whole(tower, report).to(best_device(), fastest_dtype())


def _attended(layer: Any, probes_BND: Tensor, patches_BPD: Tensor, mask_NP: Tensor) -> Tensor:
    """What the nn.MultiheadAttention would give. Its own forward copies its weights many times."""
    weights, biases = layer.in_proj_weight.chunk(3), layer.in_proj_bias.chunk(3)
    query, key, value = (
        F.linear(*each).unflatten(2, (layer.num_heads, -1)).transpose(1, 2)
        for each in zip((probes_BND, patches_BPD, patches_BPD), weights, biases, strict=True)
    )
    mixed_BHNE = F.scaled_dot_product_attention(query, key, value, mask_NP)
    return layer.out_proj(mixed_BHNE.transpose(1, 2).flatten(2))


def _patches_of_cells(patches: int, side: int) -> Tensor:
    """As (cells, patches) of two square grids. True marks a patch that the cell touches."""
    cell_S1, patch_P = torch.arange(side)[:, None], torch.arange(patches)
    touches_SP = (patch_P * side < (cell_S1 + 1) * patches) & (
        (patch_P + 1) * side > cell_S1 * patches
    )
    return torch.kron(touches_SP, touches_SP)
