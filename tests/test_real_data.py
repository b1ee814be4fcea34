"""Against the published files in the folder that SMTVQA_REAL_DATA names."""

import statistics
from random import Random

import pytest
from worlds import read

import smtvqa
from smtvqa.readers.clevr_scenes import read_scenes
from smtvqa.readers.questions import read_questions
from smtvqa.schema import CLOSURE_TESTS
from smtvqa.world.executor import execute
from smtvqa.world.scenes import random_scene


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
