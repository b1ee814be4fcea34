"""What a run got wrong: the commonest confusions, and a few cases with their explanations."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from smtvqa.engine.evaluation import Exam
from smtvqa.errors import InputError
from smtvqa.explaining.drawing import LONGEST_SIDE
from smtvqa.explaining.explanation import Explanation, explanation_of
from smtvqa.models import Model
from smtvqa.reports.accuracy import marks_of
from smtvqa.vision.images import load_image

CONFUSIONS, GALLERY = 10, 8
Confusion = tuple[str, str | None]  # the true answer, and the given one


@dataclass(frozen=True)
class Mistakes:
    count: int
    confusions: list[tuple[Confusion, int]]
    gallery: list[tuple[str, Explanation]]  # each after its true answer


def mistakes_in(exam: Exam, model: Model) -> Mistakes:
    data, truths = exam.data, exam.data.column("answer")
    wrong = [row for row, mark in marks_of(exam).items() if not mark]
    confusions = Counter((data.rule.key(truths[row]), exam.answers[row]) for row in wrong)
    shown = _most_telling(exam, wrong)
    pictures = pictures_of(exam, shown)
    gallery = [
        explanation_of(
            exam.run,
            model,
            data.take(np.array([row])),
            data.regions.of_picture(data.image_rows[row]),
            pictures.get(row),
        )
        for row in shown
    ]
    cases = [(truths[row], it) for row, it in zip(shown, gallery, strict=True)]
    return Mistakes(len(wrong), confusions.most_common(CONFUSIONS), cases)


def pictures_of(exam: Exam, rows: Iterable[int]) -> dict[int, Image.Image]:
    """Reduced, and only those that the source has in good order."""
    images = {row: exam.data.questions["image"][row].as_py() for row in rows}
    files = exam.source.picture_files(sorted(set(images.values())), exam.within)
    pictures = {}
    for image, path in files.items():
        try:
            pictures[image] = load_image(path)
        except InputError:  # the run read scenes or features, so its score does not rest on this
            continue
        pictures[image].thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return {row: pictures[image] for row, image in images.items() if image in pictures}


def _most_telling(exam: Exam, wrong: list[int]) -> list[int]:
    """The most confident of each type, then the second of each, and so on."""
    if not wrong:
        return []
    ordered = sorted(wrong, key=lambda row: -exam.confidences[row])
    types = exam.data.rule.breakdown(exam.data.questions.take(ordered)).types
    by_type = defaultdict(list)
    for row, kind in zip(ordered, types, strict=True):
        by_type[kind].append(row)
    ranks = {row: rank for rows in by_type.values() for rank, row in enumerate(rows)}
    return sorted(ordered, key=ranks.__getitem__)[:GALLERY]
