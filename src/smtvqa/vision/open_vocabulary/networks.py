"""Downloads and loads the two pretrained models, each of which has a side for pictures and text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors

from smtvqa.core import hub
from smtvqa.core.errors import InputError
from smtvqa.core.files import read_json
from smtvqa.core.progress import say
from smtvqa.vision.open_vocabulary import owl, siglip
from smtvqa.vision.open_vocabulary.transformer import Precision, Weights

DETECTOR, VERIFIER = "google/owlvit-base-patch32", "google/siglip2-base-patch16-224"
GIGABYTES = {DETECTOR: 0.6, VERIFIER: 1.5}


@dataclass(frozen=True)
class Networks:
    boxes: owl.BoxNetwork
    box_text: owl.TextNetwork
    regions: siglip.RegionNetwork
    region_text: siglip.TextNetwork


def load_networks(detector: str, verifier: str, precision: Precision) -> Networks:
    """All four at once, so that no later question waits for one."""
    with _opened(detector, owl.FILES, precision) as (folder, weights, config):
        boxes = owl.BoxNetwork(weights, config["vision_config"], precision)
        box_text = owl.TextNetwork(folder, weights, config["text_config"], precision)
    with _opened(verifier, siglip.FILES, precision) as (folder, weights, config):
        regions = siglip.RegionNetwork(weights, config["vision_config"], precision)
        region_text = siglip.TextNetwork(folder, weights, config["text_config"], precision)
    return Networks(boxes, box_text, regions, region_text)


@contextmanager
def _opened(
    model: str, files: Sequence[str], precision: Precision
) -> Iterator[tuple[Path, Weights, Any]]:
    folder = _folder(model, files)
    config = read_json(folder / hub.CONFIG)
    try:
        file = safetensors.safe_open(folder / hub.WEIGHTS, "pt")
        yield folder, Weights(file, precision.device), config
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(
            f"{folder}: the model cannot be loaded ({error}). If a download was damaged, delete it"
        ) from error


def _folder(model: str, files: Sequence[str]) -> Path:
    if model not in GIGABYTES:
        return hub.model_folder(model, files, "open-vocabulary")
    import huggingface_hub  # slow, and every command imports this file

    if not huggingface_hub.try_to_load_from_cache(model, hub.WEIGHTS):
        say(f"Downloading {model} ({GIGABYTES[model]} GB), which happens only once.")
    try:
        return hub.model_folder(model, files, "open-vocabulary")
    except InputError as error:  # its advice is for a model that the user has named
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"photos needs {model}, which could not be fetched from the Hugging Face Hub "
            f"({cause}). Check the network. Or, on a computer that is online, run "
            f"`hf download {model} {' '.join(files)}`, and copy its Hugging Face cache "
            "(~/.cache/huggingface, or HF_HOME) to this one."
        ) from error
