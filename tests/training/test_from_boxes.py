import json
import shutil

import numpy as np
import pytest
from PIL import Image

import smtvqa
from smtvqa import InputError
from smtvqa.core.files import file_digest
from smtvqa.training import detector, trainer
from smtvqa.training.from_boxes import boxes_in
from smtvqa.vision.detector.model import Detector
from tests.support.own_data import table

CLASSES = ["Platelets", "WBC", "dog", "hot dog", "helmet", "no-helmet", "traffic_light", "person"]
CLASSES += ["left"]
# The answerer hardly trains, so these tests show what it has from the shipped model.
QUICK = {"steps": 2, "settings": {"backbone": "none", "size": 64, "batch_size": 8}}


def objects_of(number):
    """One WBC, which is the largest, and from 0 to 3 each of two other classes."""
    names = ["WBC", *["Platelets"] * (number % 4), *[CLASSES[2 + number % 7]] * (1 + number % 3)]
    return [
        {
            "category_id": CLASSES.index(name),
            "bbox": [8 * n, (11 * n + 5 * number) % 40, *[20 if name == "WBC" else 10] * 2],
            "attributes": {"state": ["worn out", "new"][(n + number) % 2], "wet": n % 3 == 1},
        }
        for n, name in enumerate(names)
    ]


def export(folder, numbers, name="train", classes=CLASSES):
    (folder := folder / name).mkdir(parents=True)
    for n in numbers:
        pixels = np.random.default_rng(n).integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).resize((64, 64)).save(folder / f"{n}.png")
    coco = {
        "images": [{"id": n, "file_name": f"{n}.png", "width": 64, "height": 64} for n in numbers],
        "annotations": [it | {"image_id": n} for n in numbers for it in objects_of(n)],
        "categories": [{"id": n, "name": it} for n, it in enumerate(classes)],
    }
    (folder / "_annotations.coco.json").write_text(json.dumps(coco))
    return folder.parent


def scene(*objects):
    """Each object is its class, the centre of its box, and perhaps further attributes."""
    return {
        "objects": [
            {
                "attributes": {"category": name, "state": "new", "wet": False, **dict(*others)},
                "box": [x - 0.04, y - 0.04, x + 0.04, y + 0.04],
            }
            for name, x, y, *others in objects
        ]
    }


STREET = scene(
    ("dog", 0.5, 0.5, {"wet": True}),
    *[("hot dog", x, 0.2) for x in (0.1, 0.3)],
    *[("no-helmet", x, 0.8, {"state": "worn out"}) for x in (0.2, 0.6, 0.8)],
    *[("Platelets", 0.9, y) for y in (0.1, 0.3, 0.4, 0.9)],
    ("traffic_light", 0.7, 0.1),
    *[("person", x, 0.6) for x in (0.1, 0.3)],
    ("WBC", 0.4, 0.9),
    ("left", 0.7, 0.7),
)


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    folder = export(tmp_path_factory.mktemp("boxes"), range(14))
    return export(export(folder, [20, 21], "valid"), [30, 31], "test")


@pytest.fixture(scope="module")
def white_cells(boxes, tmp_path_factory):
    rows = [(f"{n}.png", "How many white cells are there?", 1) for n in (*range(6), 30)]
    rows += [(f"{n}.png", "How many thrombocytes can you see?", n % 4) for n in range(8)]
    return table(tmp_path_factory.mktemp("questions") / "questions.csv", rows)


@pytest.fixture(scope="module")
def trained(boxes, white_cells, tmp_path_factory):
    return smtvqa.train(boxes, tmp_path_factory.mktemp("run"), questions=white_cells, **QUICK)


@pytest.fixture(scope="module")
def model(trained):
    return smtvqa.load(trained.folder)


@pytest.mark.parametrize(
    "question",
    [
        "Is there a person without a helmet?",
        "How many people have a dog?",
        "Is there a dog in the top left corner?",
    ],
)
def test_it_declines_what_the_reader_is_known_to_misread(model, question):
    assert "does not understand" in model.ask(STREET, question).reason


def test_it_is_asked_by_the_names_of_the_export(model):
    answers = {
        "How many dogs are there?": "1",
        "How many hot dogs are there?": "2",
        "How many hotdogs are left of the dog?": "2",
        "How many no-helmets are there?": "3",
        "How many no helmet are there?": "3",
        "Is there a helmet?": "no",
        "Are there no helmets?": "yes",
        "how many WBCs": "1",
        "How many WBC are there?": "1",
        "Is there a platelet?": "yes",
        "Are there more Platelets than people?": "yes",
        "How many persons are there?": "2",
        "How many platelets are above the dog?": "3",
        "Is the traffic light below the dog?": "no",
        "What is the topmost thing left of the dog?": "hot dog",
        "How many class left are there?": "1",
        "How many worn-out things are there?": "3",
        "What is the state of the dog?": "new",
        "Is the dog wet?": "yes",
        "Is the traffic_light wet?": "no",
        "Are there more than 13 objects?": "yes",
    }
    given = model.ask(STREET, list(answers))
    assert {question: it.answer for question, it in zip(answers, given, strict=True)} == answers


def test_counts_go_as_high_as_the_regions(model):
    crowd = scene(*[("dog", 0.05 + n % 9 / 10, 0.05 + n // 9 / 10) for n in range(77)])
    assert model.ask(crowd, "How many dogs are there?").answer == "77"


@pytest.mark.parametrize(
    "word", ["cubes", "red", "large", "shiny", "blocks", "cells", "standing", "table", "hot"]
)
def test_a_word_that_names_nothing_here_is_declined_with_what_it_knows(model, word):
    answer = model.ask(STREET, f"How many {word} dogs are there?".replace("hot dogs", "hot ones"))
    assert (answer.answer, answer.unknown_words) == (None, [word])
    assert "Platelets, WBC, dog, helmet, hot dog" in answer.reason


def test_a_name_of_several_words_is_quoted_and_shown_whole(model):
    assert '"the no-helmet"' in model.ask(STREET, "Is the no-helmet left of the dog?").reason
    explanation = model.explain(STREET, "Is there a hot dog or a no-helmet?")
    assert [it.text.strip() for it in explanation.words][3:7] == ["hot dog", "or", "a", "no-helmet"]
    assert "one of the Platelets" in str(model.explain(STREET, "Is there a platelet?"))


def test_further_names_are_learned_for_any_form_of_question(trained, model):
    questions = ["How many things are not white cells?", "Is there a thrombocyte below the dog?"]
    questions += ["How many thrombocytes are above the white cell?"]
    assert [it.answer for it in model.ask(STREET, questions)] == ["14", "yes", "3"]
    assert trained.boxes.own_questions.questions == 14  # without the one about a test picture


def test_further_names_can_be_learned_afterwards(trained, tmp_path):
    scenes = {f"{n}.png": scene(("WBC", 0.5, 0.5), *[("hot dog", 0.1, 0.1)] * n) for n in range(9)}
    listed = [it | {"image_filename": name} for name, it in scenes.items()]
    (tmp_path / "scenes.json").write_text(json.dumps({"scenes": listed}))
    rows = [(name, "How many sausages are there?", n) for n, name in enumerate(scenes)]
    rows += [("3.png", "How many hot dogs are there?", 3)]
    tuned = smtvqa.train(
        table(tmp_path / "more.csv", rows),
        tmp_path / "run",
        from_run=trained.folder,
        scenes=tmp_path / "scenes.json",
        steps=2,
        settings={"batch_size": 8},
    )
    model = smtvqa.load(tuned.folder)
    questions = ["How many sausages are left of the dog?", "How many red dogs?", "How many hot?"]
    assert [it.answer for it in model.ask(STREET, questions)] == ["2", None, None]


def test_it_answers_from_pixels_and_knows_what_it_was_trained_on(trained, boxes, tmp_path):
    assert trained.boxes.from_pixels.questions == 40
    assert [it.pictures for it in trained.boxes.detector.values()] == [2, 2]
    pictures = ("train/13.png", "test/30.png", "test/31.png")
    rows = [(boxes / it, "Is there a WBC?", "yes") for it in pictures]
    result = smtvqa.evaluate(trained.folder, table(tmp_path / "test.csv", rows))
    assert (result.input, result.total, result.on_trained_pictures) == ("pixels", 3, 1)


def test_a_picture_in_which_it_finds_nothing_has_none(model, monkeypatch):
    nothing = smtvqa.Regions(np.zeros((0, len(CLASSES) + 6)), np.zeros((0, 4)), np.zeros((0, 2)))
    monkeypatch.setattr(Detector, "regions", lambda *_: [nothing])
    answers = model.ask(Image.new("RGB", (9, 9)), ["How many dogs are there?", "Is there a WBC?"])
    assert [it.answer for it in answers] == ["0", "no"]


def test_it_resumes_to_the_same_weights_and_keeps_a_finished_detector(
    trained, boxes, white_cells, tmp_path, monkeypatch, cli
):
    out = tmp_path / "run"
    out.mkdir()
    for name in ("from-boxes.json", "detector.safetensors"):  # as when it stopped after that
        shutil.copy(trained.folder / name, out)
    monkeypatch.setattr(detector, "fit_detector", None)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fit = trainer.Trainer.fit
        patch.setattr(trainer.Trainer, "fit", lambda it, *_: fit(it, lambda: True))
        smtvqa.train(boxes, out, questions=white_cells, resume=True, **QUICK)
    _, printed, said = cli("train", boxes, "--questions", white_cells, "--out", out, "--resume")
    assert "resuming the answerer from step 1" in said
    assert all(it in printed for it in ("precision", "recall", "mAP", "From pixels"))
    weights = "model.safetensors"
    assert file_digest(out / weights) == file_digest(trained.folder / weights)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "already in use.*--resume"),
        ({"resume": True, "questions": None}, "started with other questions"),
        ({"resume": True, "steps": 3}, "the detector's steps was 2 and is now 3"),
        ({"resume": True, "seed": 1}, "seed was 0 and is now 1"),
    ],
)
def test_a_run_is_not_overwritten_or_resumed_otherwise(
    trained, boxes, white_cells, options, message
):
    with pytest.raises(InputError, match=message):
        smtvqa.train(boxes, trained.folder, **{"questions": white_cells, **options})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "smt-sets"}, "always trains smt-words. Drop --preset"),
        ({"features": "clevr"}, "Drop --features"),
        ({"from_run": "clevr"}, "Drop --from"),
        ({"val_split": "test"}, "Drop --val-split"),
        ({"columns": {"image": "photo"}}, "--column is for a table"),
        ({"settings": {"width": 8}}, "do not fit another width"),
        ({"settings": {"size": "large"}}, "size must be a whole number"),
        ({"settings": {"backbone": "resnet"}}, "backbone must be"),
        ({"resume": True}, "no run from boxes"),
        ({"questions": [{"image": "0.png", "question": "Why?", "answer": "rain"}]}, "'rain'"),
        ({"questions": [{"image": "x.png", "question": "A dog?", "answer": "no"}]}, "no picture x"),
    ],
)
def test_what_does_not_suit_boxes_is_refused_before_any_training(boxes, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        smtvqa.train(boxes, tmp_path / "run", **options)
    assert not list(tmp_path.glob("run/*"))


def test_names_that_no_question_tells_apart_are_refused(tmp_path):
    boxes = export(tmp_path, range(4), classes=["Hard hat", "hard-hat", *CLASSES[2:]])
    with pytest.raises(InputError, match="'hard-hat' from 'Hard hat'"):
        smtvqa.train(boxes, tmp_path / "run")


def test_generated_questions_keep_the_splits_and_suit_the_run(trained, boxes, tmp_path):
    out = tmp_path / "asked"
    assert smtvqa.generate(out, from_scenes=boxes) == {"train": 140, "val": 20, "test": 20}
    asked = json.loads((out / "questions" / "CLEVR_train_questions.json").read_text())["questions"]
    text = " ".join(it["question"] for it in asked)
    assert "traffic light" in text and "WBCs" in text and "_" not in text
    assert (boxes / asked[0]["image_filename"]).is_file()
    assert smtvqa.evaluate(trained.folder, out, split="train", guess=True).accuracy > 80


@pytest.mark.parametrize(("answer", "takes_boxes"), [("2", True), ("a laboratory", False)])
def test_a_table_beside_the_boxes_is_taken_if_they_could_not_answer_it(
    tmp_path, answer, takes_boxes
):
    folder = export(tmp_path, range(4))
    table(folder / "questions.csv", [(f"train/{n}.png", "What is here?", answer) for n in range(4)])
    options = dict.fromkeys(("questions", "column", "images"))
    assert (boxes_in(folder, tmp_path / "run", options) == folder) == takes_boxes
