"""Plain questions for a run from boxes, whose answers follow from an export's true boxes.

    python benchmarks/from_boxes.py RUN BOXES [--pixels]

The 64 forms are model-written, and were written before any such run existed. Each is put to the
export's test pictures, or else to all. Without --pixels the run is given the true boxes, which
measures the reading alone. A declined question counts as wrong.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import smtvqa
from smtvqa.core.schema import LabelledImage, answer_text
from smtvqa.data.naming import names_of
from smtvqa.datasets.boxes import CATEGORY, read_boxes
from smtvqa.world.english.wording import plural

PICTURES_A_FORM = 24


class Box(NamedTuple):
    name: str
    x: float
    y: float
    area: float


def the(boxes: list[Box]) -> Box:
    (only,) = boxes  # a ValueError passes over the picture
    return only


def beside(boxes: list[Box], of: Box, way: str) -> list[bool]:
    gaps = [it.x - of.x if way in ("left", "right") else it.y - of.y for it in boxes]
    return [it < 0 if way in ("left", "above") else it > 0 for it in gaps]


def nearest(boxes: list[Box], to: Box) -> Box:
    others = [it for it in boxes if it is not to]
    return min(others, key=lambda it: (it.x - to.x) ** 2 + (it.y - to.y) ** 2)


def commonest(boxes: list[Box]) -> str:
    (name, most), *others = Counter(it.name for it in boxes).most_common()
    if others and others[0][1] == most:
        raise ValueError("a tie")
    return name


# {a} is a class in the singular, {A} in the plural and {label} as exported. {b} is another.
# A function takes the boxes of the first, of the second, and of the whole picture.
FORMS: dict[str, Callable[[list[Box], list[Box], list[Box]], Any]] = {
    "How many {A} are there?": lambda a, b, o: len(a),
    "How many {label} are there?": lambda a, b, o: len(a),
    "how many {A}": lambda a, b, o: len(a),
    "How many {label}?": lambda a, b, o: len(a),
    "How many {A} are in the image?": lambda a, b, o: len(a),
    "How many {A} can you see in this photo?": lambda a, b, o: len(a),
    "Count the {A}.": lambda a, b, o: len(a),
    "What is the number of {A}?": lambda a, b, o: len(a),
    "What's the {a} count?": lambda a, b, o: len(a),
    "Number of {label}": lambda a, b, o: len(a),
    "How many {A} are visible?": lambda a, b, o: len(a),
    "How many {A} were detected?": lambda a, b, o: len(a),
    "How many objects are there?": lambda a, b, o: len(o),
    "How many objects are there in total?": lambda a, b, o: len(o),
    "How many {A} and {B} are there altogether?": lambda a, b, o: len(a + b),
    "What is the total number of {A} and {B}?": lambda a, b, o: len(a + b),
    "How many things are {A} or {B}?": lambda a, b, o: len(a + b),
    "How many objects are not {A}?": lambda a, b, o: len(o) - len(a),
    "How many different kinds of objects are there?": lambda a, b, o: len({it.name for it in o}),
    "How many classes are present?": lambda a, b, o: len({it.name for it in o}),
    "Is there a {a}?": lambda a, b, o: bool(a),
    "Is there a {a} in the picture?": lambda a, b, o: bool(a),
    "Are there any {A}?": lambda a, b, o: bool(a),
    "Are there any {label}?": lambda a, b, o: bool(a),
    "Does the image contain a {a}?": lambda a, b, o: bool(a),
    "Do you see any {A}?": lambda a, b, o: bool(a),
    "Is a {a} present?": lambda a, b, o: bool(a),
    "Are there no {A}?": lambda a, b, o: not a,
    "Is there both a {a} and a {b}?": lambda a, b, o: bool(a and b),
    "Is there a {a} or a {b}?": lambda a, b, o: bool(a or b),
    "Is there anything other than {A}?": lambda a, b, o: len(o) > len(a),
    "Are all the objects {A}?": lambda a, b, o: len(o) == len(a),
    "Is there more than one {a}?": lambda a, b, o: len(a) > 1,
    "Is there exactly one {a}?": lambda a, b, o: len(a) == 1,
    "Are there at least two {A}?": lambda a, b, o: len(a) >= 2,
    "Are there fewer than 3 {A}?": lambda a, b, o: len(a) < 3,
    "Are there more than 12 {A}?": lambda a, b, o: len(a) > 12,
    "Are there at least fifteen objects?": lambda a, b, o: len(o) >= 15,
    "Are there more {A} than {B}?": lambda a, b, o: len(a) > len(b),
    "Are there more {label} than {other_label}?": lambda a, b, o: len(a) > len(b),
    "Are there fewer {A} than {B}?": lambda a, b, o: len(a) < len(b),
    "Are there as many {A} as {B}?": lambda a, b, o: len(a) == len(b),
    "Is the number of {A} equal to the number of {B}?": lambda a, b, o: len(a) == len(b),
    "Do the {A} outnumber the {B}?": lambda a, b, o: len(a) > len(b),
    "How many {A} are left of the {b}?": lambda a, b, o: sum(beside(a, the(b), "left")),
    "How many {label} are to the right of the {b}?": lambda a, b, o: sum(
        beside(a, the(b), "right")
    ),
    "How many {A} are above the {b}?": lambda a, b, o: sum(beside(a, the(b), "above")),
    "How many {A} are below the {b}?": lambda a, b, o: sum(beside(a, the(b), "below")),
    "Is there a {a} above the {b}?": lambda a, b, o: any(beside(a, the(b), "above")),
    "Is there a {a} below the {b}?": lambda a, b, o: any(beside(a, the(b), "below")),
    "Are there any {A} to the left of the {b}?": lambda a, b, o: any(beside(a, the(b), "left")),
    "Is the {a} to the right of the {b}?": lambda a, b, o: the(a).x > the(b).x,
    "Is the {a} above the {b}?": lambda a, b, o: the(a).y < the(b).y,
    "How many {A} are in the left half of the image?": lambda a, b, o: sum(it.x < 0.5 for it in a),
    "How many {A} are in the top half?": lambda a, b, o: sum(it.y < 0.5 for it in a),
    "Is there a {a} in the bottom half of the picture?": lambda a, b, o: any(
        it.y > 0.5 for it in a
    ),
    "Is the {a} on the left or the right?": lambda a, b, o: "left" if the(a).x < 0.5 else "right",
    "What is the largest object?": lambda a, b, o: max(o, key=lambda it: it.area).name,
    "Which object is the smallest?": lambda a, b, o: min(o, key=lambda it: it.area).name,
    "What is the leftmost object?": lambda a, b, o: min(o, key=lambda it: it.x).name,
    "What is the topmost thing?": lambda a, b, o: min(o, key=lambda it: it.y).name,
    "Is the largest object a {a}?": lambda a, b, o: max(o, key=lambda it: it.area) in a,
    "What is closest to the {b}?": lambda a, b, o: nearest(o, the(b)).name,
    "What is the most common type of object?": lambda a, b, o: commonest(o),
}


def asked(
    form: str, pictures: list[LabelledImage], said: dict[str, str]
) -> Iterator[tuple[LabelledImage, str, str]]:
    rng, count = Random(form), 0
    for picture in rng.choices(pictures, k=40 * PICTURES_A_FORM):
        boxes = [
            Box(it[CATEGORY], (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) * (y2 - y1))
            for it, (x1, y1, x2, y2) in zip(
                picture.attributes, picture.boxes_N4.tolist(), strict=True
            )
        ]
        names = sorted({*(it.name for it in boxes), rng.choice(list(said))})
        try:
            one, other = rng.sample(names, 2)
            answer = FORMS[form](
                *([it for it in boxes if it.name == n] for n in (one, other)), boxes
            )
        except ValueError:
            continue
        words = {"a": said[one], "b": said[other], "label": one, "other_label": other}
        words |= {"A": plural(said[one]), "B": plural(said[other])}
        yield picture, form.format(**words), answer_text(answer)
        if (count := count + 1) == PICTURES_A_FORM:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("boxes", type=Path)
    parser.add_argument("--pixels", action="store_true")
    options = parser.parse_args()
    model, splits = smtvqa.load(options.run), read_boxes(options.boxes).splits
    pictures = [it for it in splits.get("test", splits["train"]) if it.attributes]
    names = names_of(model.run.vocabulary.attributes or {})
    said = {value: it.said for (attribute, value), it in names.items() if attribute == CATEGORY}
    pictures = [it for it in pictures if {own[CATEGORY] for own in it.attributes} <= said.keys()]
    totals: Counter[str] = Counter()
    for form in FORMS:
        outcomes: Counter[str] = Counter()
        for picture, question, truth in asked(form, pictures, said):
            pairs = zip(picture.attributes, picture.boxes_N4.tolist(), strict=True)
            scene = {"objects": [{"attributes": it, "box": box} for it, box in pairs]}
            answer = model.ask(picture.path if options.pixels else scene, question).answer
            outcomes["right" if answer == truth else "declined" if answer is None else "wrong"] += 1
        if outcomes["right"] < outcomes.total():
            print(f"{form} {dict(outcomes)}")
        totals += outcomes
    shares = (
        f"{100 * totals[it] / totals.total():.1f}% {it}" for it in ("right", "declined", "wrong")
    )
    print(f"{totals.total():,} questions: {', '.join(shares)}")


if __name__ == "__main__":
    main()
