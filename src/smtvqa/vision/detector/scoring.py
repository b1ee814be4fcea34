"""How well a detector does on pictures that it did not train on, and its thresholds from that."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit

from smtvqa.core.progress import Progress
from smtvqa.core.schema import LabelledImage
from smtvqa.datasets.boxes import CATEGORY
from smtvqa.vision.boxes import overlaps
from smtvqa.vision.detector.model import ANY_CLASS, Detections, Detector
from smtvqa.vision.detector.samples import as_labelled

SAME_OBJECT = 0.4  # the overlap from which a box counts as that object's, whatever its class
HIT = 0.5  # the overlap that precision, recall and AP ask for, as Pascal VOC does
_THRESHOLDS_T = np.linspace(-8, 8, 161)
_BLUR = 0.4  # of a score, so that a threshold keeps away from the scores on either side
_PRIOR_OBJECTS = 50  # a class with this many weighs its own merit and the F1 of all alike


@dataclass(frozen=True)
class ClassScore:
    objects: int
    boxes: int  # that pass the threshold
    hits: int
    average_precision: float | None  # over all thresholds; None without objects
    counted_right: int  # pictures


@dataclass(frozen=True)
class DetectorScore:
    pictures: int = 0
    objects: int = 0
    found: int = 0
    wholly_right: int = 0  # found, with every attribute
    spurious: int = 0
    pairs: int = 0  # of found objects with known positions
    pairs_in_order: int = 0  # both from left to right and from front to back
    classes: Mapping[str, ClassScore] = field(default_factory=dict)

    @property
    def precision(self) -> float:
        return self._hits / max(sum(it.boxes for it in self.classes.values()), 1)

    @property
    def recall(self) -> float:
        return self._hits / max(self.objects, 1)

    @property
    def mean_average_precision(self) -> float:
        """Over the classes that have objects here."""
        each = [it.average_precision or 0 for it in self.classes.values() if it.objects]
        return sum(each) / max(len(each), 1)

    @property
    def _hits(self) -> int:
        return sum(it.hits for it in self.classes.values())


def candidates_in(detector: Detector, labelled: Sequence[LabelledImage]) -> list[Detections]:
    found = []
    with Progress("scoring", len(labelled)) as progress:
        for image in labelled:
            found += detector.candidates([as_labelled(image)])
            progress.advance()
    return found


def choose_thresholds(
    detector: Detector, labelled: Sequence[LabelledImage], candidates: Sequence[Detections]
) -> dict[str, float]:
    """For each class, the score with the best sum of F1 and the share of pictures counted right.

    A rare class leans on the F1 of all classes.
    """
    ranked = _ranked(detector, labelled, candidates)
    tallies = {}
    for name, it in ranked.items():
        passes_TN = expit((it.scores_N - _THRESHOLDS_T[:, None]) / _BLUR)
        tallies[name] = np.stack([2 * passes_TN @ it.is_hit_N, passes_TN.sum(axis=1) + it.objects])
    total_2T = sum(tallies.values(), np.zeros((2, len(_THRESHOLDS_T))))
    if not total_2T[0].any():
        return {}
    thresholds = {}
    for name in detector.classes:
        merit_T = _PRIOR_OBJECTS * total_2T[0] / total_2T[1]
        if name in ranked and ranked[name].objects:
            f1_T = tallies[name][0] / tallies[name][1]
            merit_T += ranked[name].objects * (f1_T + _counted_right(ranked[name]))
        thresholds[name] = round(float(_THRESHOLDS_T[merit_T.argmax()]), 1)
    return thresholds


def score_detector(
    detector: Detector,
    labelled: Sequence[LabelledImage],
    candidates: Sequence[Detections] | None = None,
) -> DetectorScore:
    candidates = candidates or candidates_in(detector, labelled)
    tally: Counter[str] = Counter()
    for image, seen in zip(labelled, map(detector.accepted, candidates), strict=True):
        truths, guesses = _matches(_overlaps(image, seen))
        said = detector.described(seen)
        tally.update(
            pictures=1,
            objects=len(image.boxes_N4),
            found=len(truths),
            wholly_right=sum(
                image.attributes[truth].items() <= said[guess].items()
                for truth, guess in zip(truths, guesses, strict=True)
            ),
            spurious=len(seen.boxes_N4) - len(guesses),
        )
        if image.positions_N2 is not None:
            both = (torch.from_numpy(image.positions_N2)[truths], detector.positions(seen)[guesses])
            true_KK2, said_KK2 = (each[:, None] > each for each in both)
            pairs = len(truths) * (len(truths) - 1) // 2
            wrong = int((true_KK2 != said_KK2).any(dim=2).triu().sum())
            tally.update(pairs=pairs, pairs_in_order=pairs - wrong)
    classes = {}
    for name, it in _ranked(detector, labelled, candidates).items():
        threshold = detector.thresholds.get(name, 0)
        is_hit_K = it.is_hit_N[it.scores_N > threshold]
        if it.objects or len(is_hit_K):
            area = average_precision(it.is_hit_N, it.objects) if it.objects else None
            right = it.counted_right(threshold)
            classes[name] = ClassScore(it.objects, len(is_hit_K), int(is_hit_K.sum()), area, right)
    return DetectorScore(**tally, classes=classes)


def average_precision(is_hit_N: NDArray[np.bool_], objects: int) -> float:
    """Of boxes in falling order of score: the area under the best precision at each recall."""
    precisions_N = is_hit_N.cumsum() / np.arange(1, len(is_hit_N) + 1)
    return float(np.maximum.accumulate(precisions_N[::-1])[::-1] @ is_hit_N / objects)


@dataclass(frozen=True)
class _Ranked:
    """One class's candidates in all pictures, likeliest first."""

    scores_N: NDArray[np.float64]
    is_hit_N: NDArray[np.bool_]
    pictures_N: NDArray[np.int64]
    objects_P: NDArray[np.int64]  # in each picture

    @property
    def objects(self) -> int:
        return int(self.objects_P.sum())

    def counted_right(self, threshold: float) -> int:
        counts_P = np.bincount(
            self.pictures_N[self.scores_N > threshold], None, len(self.objects_P)
        )
        return int((counts_P == self.objects_P).sum())


def _counted_right(ranked: _Ranked) -> NDArray[np.float64]:
    shares_T = np.array([ranked.counted_right(it) for it in _THRESHOLDS_T]) / len(ranked.objects_P)
    return gaussian_filter1d(shares_T, 2 * _BLUR / (_THRESHOLDS_T[1] - _THRESHOLDS_T[0]))


def _ranked(
    detector: Detector, labelled: Sequence[LabelledImage], candidates: Sequence[Detections]
) -> dict[str, _Ranked]:
    objects: list[Counter[str]] = []
    outcomes = defaultdict(list)
    for row, (image, seen) in enumerate(zip(labelled, candidates, strict=True)):
        true_classes_N = np.array(_classes(image.attributes), object)
        objects.append(Counter(true_classes_N))
        overlaps_NM = _overlaps(image, seen).numpy()
        for place, name in enumerate(_classes(detector.described(seen))):
            fits_N = overlaps_NM[:, place] * (true_classes_N == name)
            if is_hit := bool(fits_N.max(initial=0) >= HIT):
                overlaps_NM[fits_N.argmax()] = 0  # a second box on this object is a mistake
            outcomes[name].append((float(seen.scores_N[place]), is_hit, row))
    ranked = {}
    for name in sorted(set(outcomes).union(*objects)):
        rows_N3 = np.reshape(sorted(outcomes[name], key=lambda it: -it[0]), (-1, 3))
        ranked[name] = _Ranked(
            rows_N3[:, 0],
            rows_N3[:, 1] > 0,
            rows_N3[:, 2].astype(int),
            np.array([it[name] for it in objects]),
        )
    return ranked


def _classes(objects: Sequence[Mapping[str, str]]) -> list[str]:
    return [it.get(CATEGORY, ANY_CLASS) for it in objects]


def _overlaps(image: LabelledImage, seen: Detections) -> torch.Tensor:
    return overlaps(torch.from_numpy(image.boxes_N4).float(), seen.boxes_N4)


def _matches(overlaps_NM: torch.Tensor) -> tuple[list[int], list[int]]:
    """Pairs of a true and a found box, the closest first."""
    truths, guesses = [], []
    while overlaps_NM.numel() and overlaps_NM.max() > SAME_OBJECT:
        truth, guess = divmod(int(overlaps_NM.argmax()), overlaps_NM.shape[1])
        overlaps_NM[truth] = overlaps_NM[:, guess] = 0
        truths.append(truth)
        guesses.append(guess)
    return truths, guesses
