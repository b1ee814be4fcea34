import json
import re
from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import smtvqa
from smtvqa import InputError
from smtvqa.core.schema import Step
from smtvqa.world.holdout import HoldOut
from smtvqa.world.programs import FUNCTIONS, IllPosed
from smtvqa.world.scenes import DIRECTIONS, random_scene
from tests.support.worlds import execute, read


def chain(text):
    """A program of steps that each take the one before, such as `filter_color:red count`."""
    steps = [Step("scene")]
    for function, *values in (item.split(":") for item in text.split()):
        steps.append(Step(function, (len(steps) - 1,), tuple(values)))
    return tuple(steps)


@pytest.fixture(scope="module")
def grammar_world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grammar") / "world"
    smtvqa.generate(folder, scenes=250, hold_out=["or_same=union(same_*)", "red+cube"])
    return folder


def test_each_written_answer_is_what_its_program_gives(grammar_world):
    for split in ("train", "val", "test"):
        for example, scene in read(grammar_world, split):
            assert execute(example.program, scene) == example.answer


def test_the_grammar_covers_every_function_of_clevr(grammar_world):
    used = {
        step.function for example, _ in read(grammar_world, "train") for step in example.program
    }
    assert used == FUNCTIONS.keys() - {"equal_object"}


def test_yes_and_no_are_balanced(grammar_world):
    answers = Counter(example.answer for example, _ in read(grammar_world, "train"))
    assert answers["yes"] / answers["no"] == pytest.approx(1, abs=0.15)


def test_a_held_out_composition_is_in_the_test_split_alone(grammar_world):
    # By the words, so that this does not lean on the matcher that it checks.
    wording = {
        "or_same": r"either.*identical in",
        "red+cube": r"\bred (\w+ )?(cube|block)",
    }
    for split in ("train", "val"):
        for example, _ in read(grammar_world, split):
            assert not re.search("|".join(wording.values()), example.question)
    test = [example for example, _ in read(grammar_world, "test")]
    assert {example.set_name for example in test} == wording.keys()
    assert all(re.search(wording[example.set_name], example.question) for example in test)


@pytest.mark.parametrize(
    ("spec", "matches"),
    [
        ("count(relate)", True),
        ("relate(count)", False),
        ("count(left(red))", True),
        ("count(right|behind)", False),
        ("red+cube", True),
        ("red+large", False),  # both are there, but of two objects
        ("c*t(filter_*)", True),
    ],
)
def test_hold_out_patterns(spec, matches):
    program = chain("filter_color:red filter_shape:cube unique relate:left filter_size:large count")
    assert HoldOut(spec).matches(program) == matches


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("unoin(same_*)", "Did you mean 'union'"),
        ("union(same_*", r"expected '\)'"),
        ("count+red", "joins only filters"),
        ("count(count)", "matches no question"),
        ("scene", "leave no question for the train split"),
    ],
)
def test_a_useless_hold_out_is_refused_and_writes_nothing(tmp_path, spec, message):
    with pytest.raises(InputError, match=message):
        smtvqa.generate(tmp_path / "world", scenes=2, hold_out=spec, hops=0)
    assert list(tmp_path.iterdir()) == []


def test_one_seed_gives_one_world(tmp_path):
    for name, seed in [("first", 1), ("again", 1), ("other", 2)]:
        smtvqa.generate(tmp_path / name, scenes=3, seed=seed)
    assert read(tmp_path / "first", "train") == read(tmp_path / "again", "train")
    assert read(tmp_path / "first", "train") != read(tmp_path / "other", "train")


def test_a_used_folder_is_never_overwritten(world):
    with pytest.raises(InputError, match="already in use"):
        smtvqa.generate(world, scenes=1)


@given(st.integers(0, 10_000))
def test_scenes_have_3_to_10_objects_on_unambiguous_sides(seed):
    scene = random_scene("image", Random(seed))
    assert 3 <= len(scene.objects) <= 10
    for side in ("left", "right", "front", "behind"):
        reach = [
            sum(a * b for a, b in zip(o.coords, DIRECTIONS[side], strict=True))
            for o in scene.objects
        ]
        for i, related in enumerate(scene.relationships[side]):
            assert all(abs(reach[j] - reach[i]) > 0.39 for j in range(len(reach)) if j != i)
            assert related == [j for j in range(len(reach)) if reach[j] > reach[i]]


def test_the_executor_refuses_what_has_no_answer():
    scene = random_scene("image", Random(0))
    with pytest.raises(IllPosed, match="speaks of one object"):
        execute(chain("unique query_color"), scene)
    with pytest.raises(InputError, match=r"query_color takes \(object\), not \(set\)"):
        execute(chain("query_color"), scene)


TEMPLATE = {
    "text": ["Give the [exact] size of the <C> <S>."],
    "params": [
        {"type": t, "name": n} for t, n in [("Size", "<Z>"), ("Color", "<C>"), ("Shape", "<S>")]
    ],
    "nodes": [
        {"type": "scene", "inputs": []},
        {"type": "filter_unique", "inputs": [0], "side_inputs": ["<Z>", "<C>", "<S>"]},
        {"type": "query_size", "inputs": [1]},
    ],
    "constraints": [{"type": "NULL", "params": ["<Z>"]}],
}


@pytest.fixture
def generate_from(tmp_path):
    def generate(template):
        (tmp_path / "templates").mkdir()
        (tmp_path / "synonyms.json").write_text(json.dumps({"cube": ["cube", "die"]}))
        (tmp_path / "templates" / "own.json").write_text(json.dumps([template]))
        smtvqa.generate(tmp_path / "world", scenes=100, templates=tmp_path / "templates")
        return read(tmp_path / "world", "train")

    return generate


def test_a_template_runs_with_synonyms_optional_words_and_constraints(generate_from):
    made = generate_from(TEMPLATE)
    words = Counter(word for example, _ in made for word in example.question[:-1].split())
    assert words["die"] and words["cube"] and words["thing"]
    assert 0 < words["exact"] < len(made)
    assert not any(step.function == "filter_size" for e, _ in made for step in e.program)


def test_a_template_whose_text_omits_a_filter_is_refused(generate_from):
    with pytest.raises(InputError, match=r"own\.json, template 0: .* does not mention <Z>"):
        generate_from(TEMPLATE | {"constraints": []})
