"""From labelled pictures to a detector: the finder, then the describer, then the ground."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from smtvqa.engine.detection.lessons import describer_loss, finder_loss, finder_proposals
from smtvqa.engine.detection.samples import Pictures
from smtvqa.engine.muon import Muon
from smtvqa.errors import InputError
from smtvqa.hardware import best_device, reuse_freed_memory
from smtvqa.progress import Progress
from smtvqa.schema import LabelledImage
from smtvqa.vision.detector.model import Detector, ground_terms

LEARNING_RATE, WEIGHT_DECAY = 4e-3, 0.05
WARMUP_SHARE, HOLD_SHARE = 0.03, 0.3


def fit_detector(
    sources: Sequence[Sequence[LabelledImage]],
    size: tuple[int, int],
    attributes: Mapping[str, Sequence[str]],
    steps: int,
    seed: int,
    recolor: str | None,
) -> Detector:
    """Each network gets half of the steps."""
    reuse_freed_memory()
    rng = np.random.default_rng(seed)
    pictures = Pictures(sources, size, attributes, rng)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        detector = Detector(size, attributes, recolor).to(best_device())
    _fit("finder", detector.finder, steps // 2, lambda: finder_loss(detector, pictures, rng))
    proposals = finder_proposals(detector, pictures)
    _fit(
        "describer",
        detector.describer,
        steps - steps // 2,
        lambda: describer_loss(detector, pictures, proposals, rng),
    )
    _fit_ground(detector, pictures.labelled)
    return detector


def _fit(name: str, network: nn.Module, steps: int, next_loss: Callable[[], Tensor]) -> None:
    weights = dict(network.named_parameters())
    hidden = [n for n, weight in weights.items() if weight.dim() > 1 and not n.startswith("head")]
    optimizers = (
        Muon([weights.pop(n) for n in hidden], WEIGHT_DECAY),
        torch.optim.AdamW(weights.values(), betas=(0.9, 0.98), weight_decay=0),
    )
    network.train()
    recent = None
    with Progress(f"training the {name}", steps) as progress:
        for step in range(steps):
            loss = next_loss()
            if not math.isfinite(value := loss.item()):
                raise InputError(f"the {name}'s loss is not finite at step {step + 1}")
            network.zero_grad()
            loss.backward()
            pace = min((step + 1) / steps / WARMUP_SHARE, 1, (1 - step / steps) / (1 - HOLD_SHARE))
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = LEARNING_RATE * pace
                optimizer.step()
            recent = value if recent is None else 0.98 * recent + 0.02 * value
            progress.advance(note=f"loss {recent:.3f}")
    network.eval()


def _fit_ground(detector: Detector, labelled: Sequence[LabelledImage]) -> None:
    placed = [(it, it.positions_N2) for it in labelled if it.positions_N2 is not None]
    if not placed:
        return
    columns = [(name, value) for name, values in detector.attributes.items() for value in values]
    values_NV = [
        [it.get(n) == v for n, v in columns] for image, _ in placed for it in image.attributes
    ]
    centres_N2 = torch.from_numpy(np.concatenate([image.centres_N2 for image, _ in placed]))
    positions_N2 = torch.from_numpy(np.concatenate([positions for _, positions in placed]))
    terms_NT = ground_terms(centres_N2, torch.tensor(values_NV).double())
    ridge_TT = 0.1 * torch.eye(terms_NT.shape[1])
    detector.ground_T2.copy_(
        torch.linalg.solve(terms_NT.T @ terms_NT + ridge_TT, terms_NT.T @ positions_N2)
    )
