"""Fits a detector to labelled pictures."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from smtvqa.core.errors import InputError
from smtvqa.core.hardware import best_device, forked_randomness
from smtvqa.core.muon import Muon
from smtvqa.core.progress import Progress
from smtvqa.core.schema import LabelledImage
from smtvqa.vision.boxes import around, centres, extents, overlaps
from smtvqa.vision.detector.backbone import STRIDE, Backbone, pooled
from smtvqa.vision.detector.model import WORTH_A_LOOK, Detector, ground_terms
from smtvqa.vision.detector.networks import (
    CELL,
    USUAL_EXTENT,
    as_input,
    crop_sides,
    describer_input,
)
from smtvqa.vision.detector.resuming import Unfinished
from smtvqa.vision.detector.samples import UNLABELLED, Pictures, recolored, varied
from smtvqa.vision.extractor import columns_of

LEARNING_RATE, WEIGHT_DECAY = 4e-3, 0.05
WARMUP_SHARE, HOLD_SHARE = 0.03, 0.3
SECONDS_BETWEEN_CHECKPOINTS = 20


def fit_detector(
    sources: Sequence[Sequence[LabelledImage]],
    size: tuple[int, int],
    attributes: Mapping[str, Sequence[str]],
    steps: int,
    seed: int,
    recolor: str | None,
    backbone: Backbone | None,
    unfinished: Unfinished,
) -> Detector:
    """The finder and then the describer, each for half of the steps, and then the ground."""
    rng = np.random.default_rng(seed)
    pictures = Pictures(sources, size, attributes, rng, backbone is not None)
    unfinished.open()
    with forked_randomness():
        torch.manual_seed(seed)
        detector = Detector(size, attributes, recolor, backbone).to(best_device())
        if backbone:
            shape = (len(pictures.pixels), size[1] // STRIDE, size[0] // STRIDE, backbone.width)
            pictures.maps = unfinished.maps(shape, _maps(detector, pictures))

        def fit(name: str, count: int, next_loss: Callable[[], Tensor]) -> None:
            _fit(name, detector.get_submodule(name), count, next_loss, rng, seed, unfinished)

        fit("finder", steps // 2, lambda: finder_loss(detector, pictures, rng))
        proposals = finder_proposals(detector, pictures)
        fit(
            "describer",
            steps - steps // 2,
            lambda: describer_loss(detector, pictures, proposals, rng),
        )
    _fit_ground(detector, pictures.labelled)
    return detector.eval()


def _maps(detector: Detector, pictures: Pictures) -> Iterator[Tensor]:
    with Progress("running the backbone", len(pictures.pixels)) as progress:
        for image in pictures.originals():
            yield detector.map_of(image)
            progress.advance()


def _fit(
    name: str,
    network: nn.Module,
    steps: int,
    next_loss: Callable[[], Tensor],
    rng: np.random.Generator,
    seed: int,
    unfinished: Unfinished,
) -> None:
    weights = dict(network.named_parameters())
    hidden = [n for n, weight in weights.items() if weight.dim() > 1 and not n.startswith("head")]
    optimizers = (
        Muon([weights.pop(n) for n in hidden], WEIGHT_DECAY),
        torch.optim.AdamW(weights.values(), betas=(0.9, 0.98), weight_decay=0),
    )
    network.train()
    done = unfinished.restore(name, network, optimizers, rng)
    recent, saved_at = None, time.monotonic()
    with Progress(f"training the {name}", steps, done) as progress:
        for step in range(done, steps):
            torch.manual_seed(seed * steps + step)  # for dropout, alike after a stop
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
            if step + 1 == steps or time.monotonic() - saved_at >= SECONDS_BETWEEN_CHECKPOINTS:
                unfinished.save(name, step + 1, network, optimizers, rng)
                saved_at = time.monotonic()
    network.eval()


def _fit_ground(detector: Detector, labelled: Sequence[LabelledImage]) -> None:
    placed = [(it, it.positions_N2) for it in labelled if it.positions_N2 is not None]
    if not placed:
        return
    columns = columns_of(detector.attributes)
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


# One training step of each network: a batch, and the loss on it.

WINDOWS, CROPS = 24, 96  # in a batch of the finder, and of the describer
_LEAST_WINDOW = (112, 96)
_BATCH_PIXELS = 300_000  # large windows come in smaller batches
_SPREAD, _WIDEST_SPREAD = 1.6, 4.0  # in cells, of the heat about a centre
_NEAR_CENTRE = 0.3  # the heat from which a cell must also predict the box
_NO_MATCH, _MATCH = 0.3, 0.5
_RECOLORED_SHARE = 0.6


def finder_loss(detector: Detector, pictures: Pictures, rng: np.random.Generator) -> Tensor:
    # A backbone's features tell of the whole picture, so a window would cut objects that it saw.
    wanted_2 = np.maximum(1.4 * pictures.large_extent_2, _LEAST_WINDOW)
    width, height = np.minimum(16 * np.ceil(wanted_2 / 16), detector.size).astype(int).tolist()
    window = detector.size if detector.backbone else (width, height)
    count, device = min(WINDOWS, max(4, _BATCH_PIXELS // math.prod(window))), best_device()
    images, maps, targets = zip(
        *(_window(pictures, window, rng) for _ in range(count)), strict=True
    )
    maps_BHWC = torch.stack(maps).to(device) if detector.backbone else None
    cells_B5HW = detector.finder(torch.stack(images).to(device), maps_BHWC)
    target_B5HW = torch.stack(targets).to(cells_B5HW.device)
    logits_BHW, heat_BHW = cells_B5HW[:, 0], target_B5HW[:, 0]
    # Cells that are already right are most of a picture, and count for little.
    doubt_BHW = (logits_BHW.detach().sigmoid() - heat_BHW).abs() + 0.02
    missed = F.binary_cross_entropy_with_logits(logits_BHW, heat_BHW, doubt_BHW, reduction="sum")
    weights_B1HW = (heat_BHW * (heat_BHW > _NEAR_CENTRE))[:, None]
    errors_B4HW = (cells_B5HW[:, 1:] - target_B5HW[:, 1:]).abs() * weights_B1HW
    if detector.backbone:  # the wide heat of a large object must not outweigh small ones
        spreads_B2HW = (USUAL_EXTENT * target_B5HW[:, 3:].exp() / CELL / 8).clamp(min=_SPREAD)
        errors_B4HW = errors_B4HW * (_SPREAD / spreads_B2HW).prod(dim=1, keepdim=True).sqrt()
    misplaced = errors_B4HW[:, :2].sum() + 4 * errors_B4HW[:, 2:].sum()
    return (missed + 0.15 * misplaced) / count


def _window(
    pictures: Pictures, size: tuple[int, int], rng: np.random.Generator
) -> tuple[Tensor, Tensor | None, Tensor]:
    """A part of a picture, usually about an object, its map, and the finder's target there."""
    row = pictures.draw(rng)
    image, boxes_N4 = Image.fromarray(pictures.pixels[row]), pictures.boxes[row]
    extent_2 = np.minimum(size * np.exp(rng.normal(0, 0.08) + rng.normal(0, 0.04, 2)), image.size)
    middle_2 = rng.uniform(0, image.size)
    if len(boxes_N4) and rng.random() < 0.85:
        odds_N = pictures.hardness[row].double().numpy()
        chosen = rng.choice(len(odds_N), p=odds_N / odds_N.sum())
        middle_2 = centres(boxes_N4)[chosen].numpy() + rng.normal(0, extent_2 / 8)
    corner_2 = (middle_2 - extent_2 / 2).clip(0, image.size - extent_2)
    far_corner_2 = np.minimum(corner_2 + extent_2, image.size)
    image = image.resize(size, Image.Resampling.BICUBIC, (*corner_2, *far_corner_2))
    moved_N22 = ((boxes_N4.numpy().reshape(-1, 2, 2) - corner_2) * size / extent_2).clip(0, size)
    moved_N4 = torch.from_numpy(moved_N22.reshape(-1, 4)).float()
    if (map_HWC := pictures.map_at(row)) is not None:
        window_14 = torch.tensor([[*corner_2, *far_corner_2]]).float()
        map_HWC = pooled(map_HWC, window_14, size[1] // STRIDE, size[0] // STRIDE)[0]
    shown_N4 = moved_N4[extents(moved_N4).amin(dim=1) > 1]
    target_5HW = _finder_target(shown_N4, size, _SPREAD if map_HWC is None else _WIDEST_SPREAD)
    return varied(image, rng), map_HWC, target_5HW


def _finder_target(boxes_N4: Tensor, size: tuple[int, int], widest: float) -> Tensor:
    columns, rows = size[0] // CELL, size[1] // CELL
    if not len(boxes_N4):
        return torch.zeros(5, rows, columns)
    cells_2HW = torch.stack(
        torch.meshgrid(torch.arange(columns), torch.arange(rows), indexing="xy")
    )
    ways_N2HW = (centres(boxes_N4) / CELL)[..., None, None] - (cells_2HW + 0.5)
    spreads_N211 = (extents(boxes_N4) / CELL / 8).clamp(0.7, widest)[..., None, None]
    logs_NHW = -(ways_N2HW / spreads_N211).square().sum(dim=1) / 2
    heat_HW, owner_HW = (
        (logs_NHW - logs_NHW.amax(dim=(1, 2), keepdim=True)).clamp(min=-20).exp().max(dim=0)
    )
    ways_2HW = ways_N2HW.take_along_dim(owner_HW[None, None], dim=0)[0]
    scales_2HW = (extents(boxes_N4) / USUAL_EXTENT).log()[owner_HW].movedim(-1, 0)
    return torch.cat([heat_HW[None], ways_2HW, scales_2HW])


@torch.no_grad()
def finder_proposals(detector: Detector, pictures: Pictures) -> list[Tensor]:
    """The describer trains on what the finder really marks, its mistakes included."""
    proposals, device = [], detector.ground_T2.device
    with Progress("finding", len(pictures.pixels)) as progress:
        for row, pixels_HW3 in enumerate(torch.from_numpy(pictures.pixels)):
            map_HWC = pictures.map_at(row)
            maps_1HWC = None if map_HWC is None else map_HWC[None].to(device)
            inputs_13HW = as_input(pixels_HW3[None].to(device))
            ((boxes_N4, _),) = detector.finder.find(inputs_13HW, maps_1HWC, WORTH_A_LOOK / 3)
            proposals.append(boxes_N4.cpu())
            progress.advance()
    return proposals


def describer_loss(
    detector: Detector,
    pictures: Pictures,
    proposals: list[Tensor],
    rng: np.random.Generator,
) -> Tensor:
    colour = list(detector.attributes).index(detector.recolor) if detector.recolor else None
    parts: list[tuple[Tensor, ...]] = []
    while sum(len(part[0]) for part in parts) < CROPS:
        row = pictures.draw(rng)
        parts.append(_crops(pictures, row, proposals[row], rng, colour))
    crops, places, grids, is_object_N, ways_N2, labels_NG = (
        torch.cat(each)[:CROPS].to(detector.ground_T2.device) for each in zip(*parts, strict=True)
    )
    logits_N, said_ways_N2, logits_NV = detector.describer(crops, places, grids)
    loss = F.binary_cross_entropy_with_logits(logits_N, is_object_N.float(), reduction="sum")
    loss = loss + 10 * (said_ways_N2 - ways_N2)[is_object_N].abs().sum()
    groups = logits_NV[is_object_N].split(detector.group_sizes, dim=1)
    for logits, labels in zip(groups, labels_NG[is_object_N].T, strict=True):
        loss = loss + F.cross_entropy(logits, labels, reduction="sum", label_smoothing=0.002)
    return loss / CROPS


def _crops(
    pictures: Pictures, row: int, proposed_P4: Tensor, rng: np.random.Generator, colour: int | None
) -> tuple[Tensor, ...]:
    def noise(rows: int, columns: int) -> Tensor:
        return torch.from_numpy(rng.standard_normal((rows, columns), np.float32))

    true_N4, image = pictures.boxes[row], Image.fromarray(pictures.pixels[row])
    anywhere_14 = around(
        torch.tensor(rng.uniform(0, image.size, (1, 2))), 24 * (noise(1, 2) / 2).exp()
    )
    boxes_K4 = torch.cat([true_N4, proposed_P4, anywhere_14.float()])
    boxes_K4 = boxes_K4 + (0.4 + 0.025 * extents(boxes_K4).repeat(1, 2)) * noise(len(boxes_K4), 4)
    # The last row stands for no object, so that a picture without any needs no case of its own.
    fit_K, owner_K = F.pad(overlaps(boxes_K4, true_N4), (0, 1)).max(dim=1)
    is_object_K, is_nothing_K = fit_K > _MATCH, fit_K < _NO_MATCH
    chances_K = F.pad(pictures.hardness[row], (0, 1))[owner_K] * is_object_K
    chances_K += is_nothing_K * min(0.7, 3 / (1 + int(is_nothing_K.sum())))
    is_taken_K = (torch.from_numpy(rng.random(len(boxes_K4))) < chances_K) & (
        extents(boxes_K4).amin(dim=1) > 1
    )

    boxes_K4, owner_K = boxes_K4[is_taken_K], owner_K[is_taken_K]
    is_recolored = colour is not None and rng.random() < _RECOLORED_SHARE
    shown_3HW = varied(recolored(image, rng) if is_recolored else image, rng)
    crops, places_K5, grids = describer_input(shown_3HW, pictures.map_at(row), boxes_K4)
    places_K5 += torch.cat([0.15 * noise(1, 2), 0.12 * noise(1, 1).expand(1, 3)], dim=1)
    centres_K2, labels_KG = (
        F.pad(each[row], (0, 0, 0, 1))[owner_K] for each in (pictures.centres, pictures.labels)
    )
    if is_recolored:
        labels_KG[:, colour] = UNLABELLED
    ways_K2 = (centres_K2 - centres(boxes_K4)) / crop_sides(boxes_K4)
    return crops, places_K5, grids, is_object_K[is_taken_K], ways_K2, labels_KG
