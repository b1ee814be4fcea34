"""The figures of docs/model-card.md.

python benchmarks/shipped_model.py CLEVR_FOLDER CLOSURE_QUESTIONS TEMPLATES [RUN]

The test pictures are CLEVR's train pictures numbered below 60, and its val pictures.
"""

import io
import itertools
import json
import sys
import tempfile
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

import smtvqa
from smtvqa.cli.tables import print_detector_scores, print_table
from smtvqa.datasets.layouts import read_questions
from smtvqa.datasets.scenes import read_scenes
from smtvqa.datasets.scoring import Score
from smtvqa.studies.shipping import FIRST_REAL_IMAGE
from smtvqa.vision.detector.samples import labels_of_scene
from smtvqa.vision.detector.scoring import score_detector
from smtvqa.vision.images import load_image
from smtvqa.world.questions import Questioner
from smtvqa.world.templates import load_templates

QUESTIONS_A_PICTURE = 100
BINS = (0, 0.5, 0.8, 0.9, 0.99, 1.0001)


def jpeg(picture: Image.Image, quality: int) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


CHANGES = {
    "JPEG at quality 75": lambda it: jpeg(it, 75),
    "scaled to 224x224": lambda it: it.resize((224, 224)),
    "scaled to 120x80": lambda it: it.resize((120, 80)),
    "a fifth darker": lambda it: it.point(lambda value: round(0.8 * value)),
}


def test_scenes(clevr: Path) -> dict[Path, object]:
    return {
        path: scene
        for split in ("train", "val")
        for name, scene in read_scenes(clevr / f"scenes/CLEVR_{split}_scenes.json").scenes.items()
        if (path := clevr / "images" / split / name).is_file()
        and (split == "val" or int(path.stem[-6:]) < FIRST_REAL_IMAGE)
    }


def write_questions(path: Path, asked: list[tuple[str, str, str]]) -> Path:
    keys = ("image_filename", "question", "answer")
    path.write_text(json.dumps({"questions": [dict(zip(keys, it, strict=True)) for it in asked]}))
    return path


def outcomes(run: str, questions: Path, images: Path) -> np.ndarray:
    """For each question, whether the answer is right, and its confidence."""
    truth = [example.answer for example in read_questions(questions)]
    given = smtvqa.predict(run, questions, images=images)
    return np.array(
        [(it["answer"] == a, it["confidence"]) for it, a in zip(given, truth, strict=True)]
    )


def main(clevr: Path, closure: Path, templates: Path, run: str, work: Path) -> None:
    scenes = test_scenes(clevr)
    names = {path.name for path in scenes}
    sets = {}
    for name, path in (
        ("official CLOSURE", closure),
        ("official val", clevr / "questions/CLEVR_val_questions.json"),
    ):
        examples = read_questions(path)
        sets[name] = [(it.image, it.question, it.answer) for it in examples if it.image in names]
    for name in ("clevr", "closure"):
        asker = Questioner(
            load_templates(templates / name), Random(0), rounds=10, most=QUESTIONS_A_PICTURE
        )
        sets[f"{name} templates"] = [
            (it.image, q.text, q.answer) for it in scenes.values() for q in asker.ask(it)
        ]
    files = {name: write_questions(work / f"{name}.json", asked) for name, asked in sets.items()}
    results = {name: outcomes(run, path, clevr / "images") for name, path in files.items()}
    official = np.concatenate(list(results.values()))

    for name in ("clevr", "closure"):
        world = work / name
        smtvqa.generate(world, scenes=500, templates=templates / name, images=True, seed=1000)
        path = world / "questions" / "CLEVR_train_questions.json"
        results[f"rendered, {name} templates"] = outcomes(run, path, world / "images")
    rendered = np.concatenate(list(results.values())[-2:])
    smtvqa.generate(world := work / "grammar", scenes=500, images=True, seed=1000)
    path = world / "questions" / "CLEVR_train_questions.json"
    results["rendered, our grammar"] = outcomes(run, path, world / "images")
    for name, change in CHANGES.items():
        (work / name).mkdir()
        for path in scenes:
            change(load_image(path)).save(work / name / path.name)
        results[name] = outcomes(run, files["clevr templates"], work / name)

    scores = {name: Score.of(each[:, 0].astype(bool).tolist()) for name, each in results.items()}
    rows = [[n, f"{s.accuracy:.2f}", f"{s.correct:,}", f"{s.total:,}"] for n, s in scores.items()]
    print_table(["from pixels", "accuracy", "correct", "total"], rows)
    for name, each in (("official pictures", official), ("rendered pictures", rendered)):
        print_calibration(name, each)
    detector = smtvqa.load(run).encoder.extractor.detector
    labelled = [labels_of_scene(scene, path) for path, scene in scenes.items()]
    score = score_detector(detector, labelled)
    print_detector_scores({"the test pictures": score})
    print(f"{score.pairs_in_order:,} of {score.pairs:,} pairs are in order along both axes")


def print_calibration(name: str, results_Q2: np.ndarray) -> None:
    rows, error = [], 0.0
    for place, (low, high) in enumerate(itertools.pairwise(BINS), 1):
        if len(own := results_Q2[np.digitize(results_Q2[:, 1], BINS) == place]):
            accuracy, confidence = 100 * own.mean(axis=0)
            error += abs(accuracy - confidence) * len(own) / len(results_Q2)
            rows.append(
                [f"{low} to {high:.2g}", f"{len(own):,}", f"{confidence:.1f}", f"{accuracy:.1f}"]
            )
    print_table([name, "questions", "mean confidence", "accuracy"], rows)
    print(f"expected calibration error: {error:.2f} points")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(*map(Path, sys.argv[1:4]), (sys.argv[4:] or ["clevr"])[0], Path(folder))
