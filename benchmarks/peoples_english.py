"""A run on people's questions, and on compositions that its training held out.

python benchmarks/peoples_english.py RUN CLEVR_FOLDER CLEVR_HUMANS_TRAIN_JSON

Only the questions about scenes in CLEVR_FOLDER are asked. Those numbered below 600 were in
view while tuning.
"""

import json
import sys
import tempfile
from pathlib import Path

import smtvqa
from smtvqa.cli.tables import print_table
from smtvqa.core.schema import ATTRIBUTES
from smtvqa.datasets.scenes import read_scenes
from smtvqa.vision.extractor import scene_regions
from smtvqa.world.english import ask_about

FIRST_UNREAD_SCENE, QUESTIONS_A_COMPOSITION = 600, 1000


def figures(run, questions: list[dict], scenes: Path, work: Path) -> list[str]:
    (path := work / "questions.json").write_text(json.dumps({"questions": questions}))
    it = smtvqa.evaluate(run, path, scenes=scenes, guess=True)
    shares = it.guessing.accuracy, it.answered, it.among_answered.accuracy
    return [f"{len(questions):,}", *(f"{share:.1f}" for share in shares)]


def main(name: str, clevr: Path, humans: Path, work: Path) -> None:
    run, path = smtvqa.load(name), clevr / "scenes" / "CLEVR_train_scenes.json"
    scenes = read_scenes(path).scenes
    asked = [
        it for it in json.loads(humans.read_text())["questions"] if it["image_filename"] in scenes
    ]
    sets = {
        "CLEVR-Humans, in view": [it for it in asked if it["image_index"] < FIRST_UNREAD_SCENE],
        "CLEVR-Humans, unread": [it for it in asked if it["image_index"] >= FIRST_UNREAD_SCENE],
    }
    names, regions = list(scenes), list(map(scene_regions, scenes.values()))
    for held_out in run.run.config.training.hold_out:
        sets[held_out] = [
            {"image_filename": names[it.picture], "question": it.question, "answer": it.answer}
            for it in ask_about(regions, ATTRIBUTES, QUESTIONS_A_COMPOSITION, 1000, only=[held_out])
        ]
    rows = [[title, *figures(run, it, path, work)] for title, it in sets.items() if it]
    print_table(["true scenes", "questions", "guessing", "answered", "right of those"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], *map(Path, sys.argv[2:4]), Path(folder))
