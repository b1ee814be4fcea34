"""Encodes a photograph once, into boxes whose features serve any later words."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from smtvqa.core import hub
from smtvqa.core.errors import InputError
from smtvqa.core.files import cache_folder, read_json, short_hash, write_file
from smtvqa.core.schema import Regions
from smtvqa.vision.extractor import DIGEST_LETTERS
from smtvqa.vision.open_vocabulary import owl
from smtvqa.vision.open_vocabulary.nouns import NOUNS
from smtvqa.vision.open_vocabulary.transformer import Precision, Weights

DETECTOR = "google/owlvit-base-patch32"
MOST_BOXES = 200
_PROMPTS = ("a photo of a {}", "a {}", "a photo of the small {}", "a photo of the large {}")


class PhotoExtractor:
    def __init__(self, detector: str | Path = DETECTOR) -> None:
        self._detector, self._known = str(detector), dict[str, Tensor]()
        self.identity = f"photos#{short_hash(self._detector, NOUNS, 0)[:DIGEST_LETTERS]}"

    @contextmanager
    def _opened(self) -> Iterator[tuple[Path, Weights, Any, Precision]]:
        folder, precision = hub.model_folder(self._detector, owl.FILES, "OWL"), Precision.fastest()
        try:
            with safetensors.safe_open(folder / hub.WEIGHTS, "pt") as file:
                yield (
                    folder,
                    Weights(file, precision.device),
                    read_json(folder / hub.CONFIG),
                    precision,
                )
        except (KeyError, OSError, safetensors.SafetensorError) as error:
            raise InputError(f"{folder}: the model cannot be loaded ({error})") from error

    @cached_property
    def _boxes(self) -> owl.BoxNetwork:
        with self._opened() as (_, weights, config, precision):
            return owl.BoxNetwork(weights, config["vision_config"], precision)

    @cached_property
    def _text(self) -> owl.TextNetwork:
        with self._opened() as (folder, weights, config, precision):
            return owl.TextNetwork(folder, weights, config["text_config"], precision)

    def embed(self, phrases: Sequence[str]) -> Tensor:
        for phrase in phrases:
            if phrase not in self._known:
                each = self._text([it.format(phrase) for it in _PROMPTS])
                self._known[phrase] = F.normalize(each.mean(dim=0), dim=0)
        return torch.stack([self._known[it] for it in phrases])

    @cached_property
    def nouns_PE(self) -> Tensor:
        path = cache_folder() / "nouns" / f"{short_hash(self.identity)}.safetensors"
        with suppress(OSError, safetensors.SafetensorError):
            self._known |= zip(NOUNS, safetensors.torch.load_file(path)["nouns"], strict=True)
            return self.embed(NOUNS)
        nouns_PE = self.embed(NOUNS)
        with suppress(OSError, InputError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_file(path, safetensors.torch.save({"nouns": nouns_PE}))
        return nouns_PE

    def regions(self, images: Sequence[Image.Image]) -> list[Regions]:
        found = []
        for image in images:
            own = self._boxes(image)
            kept = own.logits(self.nouns_PE).amax(dim=1).argsort(descending=True)[:MOST_BOXES]
            features = torch.column_stack([own.embeddings_NE, own.shifts_N, own.scales_N])
            found.append(Regions.in_boxes(features[kept].numpy(), own.boxes_N4[kept].numpy()))
        return found
