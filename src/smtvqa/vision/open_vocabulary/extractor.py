"""Encodes a photograph once, into boxes whose features serve any later words.

N boxes, P phrases, E the two models' embeddings side by side: the detector's, then the verifier's.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import safetensors
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from smtvqa.core.files import short_hash
from smtvqa.core.schema import Regions
from smtvqa.vision.extractor import DIGEST_LETTERS
from smtvqa.vision.open_vocabulary.networks import DETECTOR, VERIFIER, Networks, load_networks
from smtvqa.vision.open_vocabulary.nouns import NOUNS
from smtvqa.vision.open_vocabulary.owl import Proposals
from smtvqa.vision.open_vocabulary.transformer import Precision

MOST_BOXES = 200
SHIPPED_PHRASES = Path(__file__).with_name("phrases.safetensors")
_FEATURES_VERSION = 1  # raise it when the features change, so that none come from the store
_PHRASES_PER_PASS = 16
_SAME_NETWORKS = 0.99  # the cosine of a phrase's two embeddings, which differ by rounding
_VERIFIER_SCALE = 112.0  # SigLIP 2's own, from cosines to logits


@dataclass(frozen=True)
class Seen:
    """A picture's regions, taken apart again."""

    proposals: Proposals
    second_ND: Tensor  # the verifier's embeddings

    @classmethod
    def of(cls, regions: Regions, detector_width: int) -> Self:
        features_NF, boxes_N4 = (torch.tensor(it).float() for it in regions.columns[:2])
        shifts_N, scales_N, both_NE = features_NF[:, 0], features_NF[:, 1], features_NF[:, 2:]
        first_ND, second_ND = both_NE.tensor_split([detector_width], dim=1)
        return cls(Proposals(boxes_N4, first_ND, shifts_N, scales_N), second_ND)

    def logits(self, phrases_PE: Tensor) -> Tensor:
        """The detector's and the verifier's, as (2, N, P)."""
        first_PD, second_PD = phrases_PE.tensor_split([-self.second_ND.shape[1]], dim=1)
        second_NP = _VERIFIER_SCALE * (self.second_ND @ second_PD.T)
        return torch.stack([self.proposals.logits(first_PD), second_NP])


class PhotoExtractor:
    """The models are names on the Hugging Face Hub, or folders. They are loaded on first use."""

    def __init__(self, detector: str | Path = DETECTOR, verifier: str | Path = VERIFIER) -> None:
        self._models = str(detector), str(verifier)
        fingerprint = short_hash(*map(_stamp, self._models), NOUNS, _FEATURES_VERSION)
        self.identity = f"photos#{fingerprint[:DIGEST_LETTERS]}"

    @cached_property
    def _networks(self) -> Networks:
        return load_networks(*self._models, Precision.fastest())

    def regions(self, images: Sequence[Image.Image]) -> list[Regions]:
        return [self._regions(image) for image in images]

    def _regions(self, image: Image.Image) -> Regions:
        found = self._networks.boxes(image)
        # A thing that is not on the list still looks more like some noun than the background does.
        scores_N = found.logits(self.nouns_PE[:, : self._networks.box_text.width]).amax(dim=1)
        kept = scores_N.argsort(descending=True, stable=True)[:MOST_BOXES]
        first_NF = torch.column_stack([found.shifts_N, found.scales_N, found.embeddings_NE])[kept]
        second_ND = self._networks.regions(image, found.boxes_N4[kept])
        features_NF = torch.cat([first_NF, second_ND], dim=1)
        return Regions.in_boxes(features_NF.numpy(), found.boxes_N4[kept].numpy())

    def seen(self, regions: Regions) -> Seen:
        return Seen.of(regions, self._networks.box_text.width)

    @cached_property
    def nouns_PE(self) -> Tensor:
        return self.embed(NOUNS)

    def embed(self, phrases: Sequence[str]) -> Tensor:
        known = self._known
        if new := [it for it in dict.fromkeys(phrases) if it not in known]:
            known.update(zip(new, self._embed_anew(new), strict=True))
        return torch.stack([known[it] for it in phrases])

    def _embed_anew(self, phrases: Sequence[str]) -> Tensor:
        networks = self._networks.box_text, self._networks.region_text
        starts = range(0, len(phrases), _PHRASES_PER_PASS)
        passes = (phrases[start : start + _PHRASES_PER_PASS] for start in starts)
        return torch.cat([torch.cat([it(own) for it in networks], dim=1) for own in passes])

    @cached_property
    def _known(self) -> dict[str, Tensor]:
        """The usual phrases would take up to two minutes, so they ship. One shows if they fit."""
        with safetensors.safe_open(SHIPPED_PHRASES, "pt") as file:
            phrases = json.loads(file.metadata()["phrases"])
            shipped_PE = file.get_tensor("embeddings").float()
        own_E = self._embed_anew(phrases[:1])[0]
        fits = own_E.shape == shipped_PE[0].shape and (
            F.cosine_similarity(own_E, shipped_PE[0], dim=0) > _SAME_NETWORKS
        )
        return dict(zip(phrases, shipped_PE, strict=True)) if fits else {}

    def save_phrases(self, phrases: Sequence[str], path: Path) -> None:
        tensors = {"embeddings": self._embed_anew(phrases).half()}
        safetensors.torch.save_file(tensors, path, {"phrases": json.dumps(phrases)})


def _stamp(model: str) -> object:
    """Tells folders apart without reading gigabytes."""
    if not Path(model).is_dir():
        return model
    files = sorted(it for it in Path(model).resolve().iterdir() if it.is_file())
    return [(str(it), it.stat().st_size, it.stat().st_mtime_ns) for it in files]
