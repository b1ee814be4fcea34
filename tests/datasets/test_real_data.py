"""Against the published files in the folder that SMTVQA_REAL_DATA names."""

import json
import statistics
from random import Random

import pytest

import smtvqa
from smtvqa.core.schema import ATTRIBUTES, CLOSURE_TESTS
from smtvqa.datasets.layouts import read_questions
from smtvqa.datasets.scenes import read_graphs, read_scenes
from smtvqa.vision.choice import is_like_clevr, named_extractor
from smtvqa.vision.images import load_image
from smtvqa.world.scenes import PALETTES, random_scene
from tests.support.worlds import execute, read


@pytest.fixture(scope="module")
def scenes(real_data):
    paths = (real_data / "CLEVR_v1.0" / "scenes").glob("*.json")
    return {name: scene for path in paths for name, scene in read_scenes(path).scenes.items()}


@pytest.mark.parametrize("folder", ["clevr-programs", "closure", "closure-official"])
def test_the_executor_reproduces_every_answer(real_data, scenes, folder):
    paths = sorted((real_data / folder).glob("*.json"))
    examples = [example for path in paths for example in read_questions(path)]
    assert len(examples) >= 252
    assert [execute(e.program, scenes[e.image]) for e in examples] == [e.answer for e in examples]


def test_generated_scenes_have_the_official_statistics(scenes):
    def summary(some):
        things = [thing for scene in some for thing in scene.objects]
        return [
            len(things) / len(some),
            statistics.fmean(thing.attributes["size"] == "small" for thing in things),
            *(
                f(t.pixel[i] for t in things)
                for i in range(3)
                for f in (statistics.fmean, statistics.stdev)
            ),
        ]

    rng = Random(0)
    generated = [random_scene("", rng) for _ in range(1500)]
    assert summary(generated) == pytest.approx(summary(list(scenes.values())), rel=0.03)


def test_clevrs_templates_give_the_official_wording(real_data, tmp_path):
    def words(examples):
        return {word for example in examples for word in example.question.split()}

    smtvqa.generate(tmp_path / "world", scenes=250, templates=real_data / "templates" / "clevr")
    made = read(tmp_path / "world", "train")
    official = read_questions(real_data / "CLEVR_v1.0/questions/CLEVR_val_questions.json")
    assert all(execute(example.program, scene) == example.answer for example, scene in made)
    ours, theirs = words(example for example, _ in made), words(official)
    assert {w.strip("?;") for w in theirs} <= {w.strip("?;") for w in ours}


def test_closures_templates_follow_closures_rules(real_data, tmp_path):
    smtvqa.generate(tmp_path / "world", scenes=60, templates=real_data / "templates" / "closure")
    made = read(tmp_path / "world", "train")
    assert all(execute(example.program, scene) == example.answer for example, scene in made)
    assert {example.template for example, _ in made} == CLOSURE_TESTS.keys()
    assert {e.answer for e, _ in made if e.template.startswith("or_")} == {"1", "2", "3"}


def test_a_run_is_evaluated_on_the_published_layouts(real_data, run):
    clevr = real_data / "CLEVR_v1.0"
    assert smtvqa.evaluate(run, clevr).total == 1000
    val_scenes, train_scenes = (clevr / f"scenes/CLEVR_{s}_scenes.json" for s in ("val", "train"))
    closure = smtvqa.evaluate(run, real_data / "closure", scenes=val_scenes)
    assert (closure.total, closure.sets.keys()) == (1712, CLOSURE_TESTS.keys())
    official = smtvqa.evaluate(run, real_data / "closure-official", scenes=train_scenes)
    assert (official.total, official.templates.keys()) == (252, CLOSURE_TESTS.keys())


def test_gqas_samples_load_and_go_through_to_a_submission(
    real_data, quick_train, backbone, tmp_path
):
    gqa, out = real_data / "gqa", tmp_path / "answers.json"
    options = {"features": backbone, "skip_unusable": True}
    assert smtvqa.prepare(gqa, **options) == {"questions": 1, "questions1": 1, "testdev_tail": 3}
    assert {name: len(it) for name, it in read_graphs(gqa / "sceneGraphs.json")}[
        "2375429.jpg"
    ] == 21
    questions = gqa / "testdev_tail_questions.json"
    run = quick_train(tmp_path / "run", questions, "smt-sets", steps=30, **options).folder
    smtvqa.predict(run, questions, out=out, format="gqa", **options)
    assert [it["questionId"] for it in json.loads(out.read_text())] == [
        *json.loads(questions.read_text())
    ]
    scored = smtvqa.score(out, questions)
    assert (scored.correct, scored.total, scored.types["open"].total) == (3, 1063, 807)


def test_vqas_samples_load_and_go_through_to_a_submission(
    real_data, quick_train, backbone, tmp_path
):
    vqa, out = real_data / "vqa2", tmp_path / "answers.json"
    options = {"features": backbone, "skip_unusable": True}
    run = quick_train(tmp_path / "run", vqa, "smt-sets", steps=30, **options).folder
    smtvqa.predict(run, vqa, split="test", out=out, format="vqa", **options)
    assert [it["question_id"] for it in json.loads(out.read_text())] == [
        *range(458752000, 458752004),
        262146000,
    ]
    assert smtvqa.score(out, vqa).accuracy == 80  # the sample has the same questions in each split


def test_the_shipped_models_figures_on_clevr_humans_are_those_in_its_card(real_data):
    it = smtvqa.evaluate("clevr", real_data / "clevr-humans")
    assert (it.guessing.correct, it.correct, it.declined, it.total) == (94, 90, 6, 100)


def test_the_palettes_are_cogents(real_data):
    for name, ours in PALETTES.items():
        published = json.loads((real_data / "templates" / f"CoGenT_{name}.json").read_text())
        assert {
            shape: list(ours.get(shape, ATTRIBUTES["color"])) for shape in published
        } == published


def test_official_pictures_get_our_detector_and_photographs_do_not(real_data):
    detector = named_extractor("clevr")
    official = sorted((real_data / "CLEVR_v1.0" / "images" / "train").iterdir())[-24:]
    assert all(is_like_clevr(load_image(path), detector) for path in official)
    assert not any(is_like_clevr(load_image(path), detector) for path in real_data.rglob("*.jpg"))
