"""A frozen DINOv2, whose map of features both networks read beside the pixels.

It is written out here, so that a detector's file holds all that it needs, and works offline and
without transformers.
"""

import math
from typing import NamedTuple, Self

import safetensors
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.errors import InputError
from smtvqa.core.files import read_json
from smtvqa.core.hardware import autocast, choose_precision
from smtvqa.core.hub import CONFIG, WEIGHTS, model_folder

STRIDE = 8  # the detector's pixels between two of the backbone's features
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_EPSILON = 1e-6
# The published name of each part.
_PARTS = {
    "embeddings.cls_token": "first",
    "embeddings.position_embeddings": "places",
    "embeddings.patch_embeddings.projection": "patches",
    "encoder.layer": "blocks",
    "attention.attention.": "",
    "attention.output.dense": "merge",
    "layer_scale1.lambda1": "scale1",
    "layer_scale2.lambda1": "scale2",
    "mlp.": "",
    "layernorm": "norm",
}


class BackboneShape(NamedTuple):
    width: int
    hidden: int
    layers: int
    heads: int
    patch: int
    side: int  # in patches, of the pictures that it was trained on


_LARGEST = BackboneShape(1024, 4096, 24, 16, 32, 64)  # DINOv2-large fits


class _Block(nn.Module):
    def __init__(self, shape: BackboneShape) -> None:
        super().__init__()
        width, self._heads = shape.width, shape.heads
        self.norm1, self.norm2 = (nn.LayerNorm(width, _EPSILON) for _ in range(2))
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.fc1, self.fc2 = nn.Linear(width, shape.hidden), nn.Linear(shape.hidden, width)
        self.scale1, self.scale2 = (nn.Parameter(torch.ones(width)) for _ in range(2))

    def forward(self, tokens_1TC: Tensor) -> Tensor:
        normed_1TC = self.norm1(tokens_1TC)
        query, key, value = (
            it(normed_1TC).unflatten(2, (self._heads, -1)).transpose(1, 2)
            for it in (self.query, self.key, self.value)
        )
        mixed_1TC = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens_1TC = tokens_1TC + self.scale1 * self.merge(mixed_1TC)
        return tokens_1TC + self.scale2 * self.fc2(F.gelu(self.fc1(self.norm2(tokens_1TC))))


class Backbone(nn.Module):
    def __init__(self, shape: BackboneShape) -> None:
        """Its weights have no memory yet, for drawing them would take longer than loading them."""
        super().__init__()
        is_small = all(0 < it <= most for it, most in zip(shape, _LARGEST, strict=True))
        if not is_small or shape.width % shape.heads:
            raise ValueError(f"its backbone has an unusable shape, {shape}")
        self.shape, self.width = shape, shape.width
        with torch.device("meta"):
            self.first = nn.Parameter(torch.empty(1, 1, shape.width))
            self.places = nn.Parameter(torch.empty(1, 1 + shape.side**2, shape.width))
            self.patches = nn.Conv2d(3, shape.width, shape.patch, shape.patch)
            self.blocks = nn.Sequential(*(_Block(shape) for _ in range(shape.layers)))
            self.norm = nn.LayerNorm(shape.width, _EPSILON)

    @classmethod
    def pretrained(cls, model: str) -> Self:
        """From a name on the Hugging Face Hub, or a folder."""
        folder = model_folder(model, (CONFIG, WEIGHTS), "DINOv2")
        config = read_json(folder / CONFIG)
        try:
            if config["model_type"] != "dinov2":
                raise ValueError(f"it is a {config['model_type']}")
            weights = {}
            for name, tensor in safetensors.torch.load_file(folder / WEIGHTS).items():
                for published, own in _PARTS.items():
                    name = name.replace(published, own)
                weights[name] = tensor.half().float()  # as the detector's file will have it
            weights.pop("embeddings.mask_token", None)
            hidden, width = weights["blocks.0.fc1.weight"].shape
            layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
            side = math.isqrt(weights["places"].shape[1])
            backbone = cls(BackboneShape(width, hidden, layers, heads, config["patch_size"], side))
            backbone.load_state_dict(weights, assign=True)
        except (
            KeyError,
            RuntimeError,
            TypeError,
            ValueError,
            safetensors.SafetensorError,
        ) as error:
            raise InputError(
                f"hf:{model}: a detector's backbone must be DINOv2 small, base or large ({error})"
            ) from error
        return backbone

    def input_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """At which it has to see a picture that the detector sees at `size`."""
        return size[0] // STRIDE * self.shape.patch, size[1] // STRIDE * self.shape.patch

    @torch.no_grad()
    def forward(self, pixels_HW3: Tensor) -> Tensor:
        """From 0 to 255, to a map (rows, columns, C) whose features have a spread of 1."""
        device = self.first.device
        mean_3, deviation_3 = torch.tensor([_MEAN, _DEVIATION], device=device)
        image_13HW = ((pixels_HW3.to(device) / 255 - mean_3) / deviation_3).movedim(-1, 0)[None]
        rows, columns = (side // self.shape.patch for side in pixels_HW3.shape[:2])
        places_1CSS = self.places[:, 1:].mT.unflatten(2, (self.shape.side, -1))
        places_1CHW = F.interpolate(places_1CSS, (rows, columns), mode="bicubic")
        with autocast(device, choose_precision("auto", device, self)):  # type: ignore[arg-type]
            tokens_1TC = (self.patches(image_13HW) + places_1CHW).flatten(2).mT
            tokens_1TC = torch.cat([self.first + self.places[:, :1], tokens_1TC], dim=1)
            features_TC = self.norm(self.blocks(tokens_1TC))[0, 1:].float()
        return F.layer_norm(features_TC, (self.width,)).unflatten(0, (rows, columns))


def pooled(map_HWC: Tensor, boxes_N4: Tensor, rows: int, columns: int) -> Tensor:
    """The mean feature in each cell of a grid on each box, as (N, rows, columns, C).

    Boxes are in the detector's pixels. A cell outside the picture has zeros.
    """

    def shares(axis: int, cells: int) -> Tensor:
        low_N1, high_N1 = (boxes_N4[:, axis + it, None] / STRIDE for it in (0, 2))
        edges_NS1 = low_N1.lerp(high_N1, torch.linspace(0, 1, cells + 1).to(low_N1))[..., None]
        starts_X = torch.arange(map_HWC.shape[1 - axis]).to(low_N1)
        inside_NSX = (edges_NS1 - starts_X).clamp(0, 1).diff(dim=1)
        return inside_NSX / inside_NSX.sum(dim=2, keepdim=True).clamp(min=1e-6)

    rows_NRWC = (shares(1, rows) @ map_HWC.flatten(1)).unflatten(2, map_HWC.shape[1:])
    return shares(0, columns)[:, None] @ rows_NRWC
