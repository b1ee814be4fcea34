"""How well a detector does on pictures that it did not train on."""

from collections import Counter
from dataclasses import dataclass

import torch

from smtvqa.engine.detection.samples import UNLABELLED, Pictures
from smtvqa.vision.boxes import overlaps
from smtvqa.vision.detector.model import Detector

SAME_OBJECT = 0.4  # the overlap from which a box counts as that object's


@dataclass(frozen=True)
class DetectorScore:
    pictures: int = 0
    objects: int = 0
    found: int = 0
    wholly_right: int = 0  # found, with every attribute
    spurious: int = 0
    pairs: int = 0  # of found objects with known positions
    pairs_in_order: int = 0  # both from left to right and from front to back


def score_detector(detector: Detector, pictures: Pictures) -> DetectorScore:
    tally: Counter[str] = Counter()
    for row, image in enumerate(pictures.labelled):
        (seen,) = detector.detect(torch.from_numpy(pictures.pixels[row : row + 1]))
        truths, guesses = _matches(
            overlaps(torch.from_numpy(image.boxes_N4).float(), seen.boxes_N4)
        )
        groups = seen.values_NV[guesses].split(detector.group_sizes, dim=1)
        said_KG, labels_KG = (
            torch.stack([g.argmax(dim=1) for g in groups], dim=1),
            pictures.labels[row][truths],
        )
        tally.update(
            pictures=1,
            objects=len(image.boxes_N4),
            found=len(truths),
            wholly_right=int(((said_KG == labels_KG) | (labels_KG == UNLABELLED)).all(dim=1).sum()),
            spurious=len(seen.boxes_N4) - len(guesses),
        )
        if image.positions_N2 is not None:
            both = (torch.from_numpy(image.positions_N2)[truths], detector.positions(seen)[guesses])
            true_KK2, said_KK2 = (each[:, None] > each for each in both)
            pairs = len(truths) * (len(truths) - 1) // 2
            wrong = int((true_KK2 != said_KK2).any(dim=2).triu().sum())
            tally.update(pairs=pairs, pairs_in_order=pairs - wrong)
    return DetectorScore(**tally)


def _matches(overlaps_NM: torch.Tensor) -> tuple[list[int], list[int]]:
    """Pairs of a true and a found box, the closest first."""
    truths, guesses = [], []
    while overlaps_NM.numel() and overlaps_NM.max() > SAME_OBJECT:
        truth, guess = divmod(int(overlaps_NM.argmax()), overlaps_NM.shape[1])
        overlaps_NM[truth] = overlaps_NM[:, guess] = 0
        truths.append(truth)
        guesses.append(guess)
    return truths, guesses
