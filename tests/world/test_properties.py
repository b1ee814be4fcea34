"""Seeded property tests of the executor and the readers. test_text.py has the cutters'."""

import csv
import json
import operator
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from smtvqa import InputError
from smtvqa.core.schema import ATTRIBUTES, RELATIONS, Step, answer_text
from smtvqa.datasets.layouts import read_questions
from smtvqa.datasets.scenes import read_scenes
from smtvqa.world.programs import IllPosed, nodes_of, spelt
from smtvqa.world.scenes import random_scene
from tests.support.worlds import execute

NAMES = st.sampled_from(list(ATTRIBUTES))
FILTERS = st.sampled_from(
    [(f"filter_{name}", it) for name, own in ATTRIBUTES.items() for it in own]
)
HOPS = st.sampled_from(
    [*(("relate", it) for it in RELATIONS), *((f"same_{it}", "") for it in ATTRIBUTES)]
)
COMPARISONS = {"equal_integer": operator.eq, "less_than": operator.lt, "greater_than": operator.gt}
SCENES = st.integers(0, 10**6).map(lambda seed: random_scene("image", Random(seed)))


@st.composite
def a_set(draw, scene, depth=3):
    """A tree of (function, value, children), with the objects that plain Python sets give it."""
    things = [it.attributes for it in scene.objects]
    kind = draw(st.sampled_from(["filter", "hop", "union", "intersect"])) if depth else "scene"
    if kind == "scene":
        return ("scene", "", []), set(range(len(things)))
    if kind == "hop":
        (function, value), (tree, one) = draw(HOPS), draw(an_object(scene, depth - 1))
        name = function.removeprefix("same_")
        axis = scene.directions.get(value)

        def fits(n):
            if axis is None:
                return things[n][name] == things[one][name]
            return (
                sum(
                    (a - b) * c
                    for a, b, c in zip(
                        scene.objects[n].coords, scene.objects[one].coords, axis, strict=True
                    )
                )
                > 0.2
            )

        return (function, value, [tree]), {n for n in range(len(things)) if n != one and fits(n)}
    tree, members = draw(a_set(scene, depth - 1))
    if kind == "filter":
        function, value = draw(FILTERS)
        return (function, value, [tree]), {n for n in members if value in things[n].values()}
    other, others = draw(a_set(scene, depth - 1))
    return (kind, "", [tree, other]), members | others if kind == "union" else members & others


@st.composite
def an_object(draw, scene, depth):
    """Any member of a set that its attributes single out, or else of the scene."""
    things = [it.attributes for it in scene.objects]
    for tree, members in (draw(a_set(scene, depth)), draw(a_set(scene, 0))):
        if lone := [
            n for n in sorted(members) if sum(things[m] == things[n] for m in members) == 1
        ]:
            one = draw(st.sampled_from(lone))
            for name, value in things[one].items():
                tree = (f"filter_{name}", value, [tree])
            return ("unique", "", [tree]), one
    return draw(st.nothing())


def program_of(tree):
    steps = []

    def add(function, value, children):
        steps.append(Step(function, tuple(add(*it) for it in children), (value,) if value else ()))
        return len(steps) - 1

    add(*tree)
    return tuple(steps)


@given(SCENES, st.data())
def test_the_executor_agrees_with_plain_sets(scene, data):
    (first, a), (second, b) = (data.draw(a_set(scene)) for _ in range(2))
    (one, n), (other, m) = (data.draw(an_object(scene, 1)) for _ in range(2))
    name, comparison = data.draw(NAMES), data.draw(st.sampled_from(list(COMPARISONS)))
    value_of = [it.attributes[name] for it in scene.objects]
    counts = [("count", "", [it]) for it in (first, second)]
    queries = [(f"query_{name}", "", [it]) for it in (one, other)]
    for tree, answer in [
        (counts[0], len(a)),
        (("exist", "", [second]), bool(b)),
        ((comparison, "", counts), COMPARISONS[comparison](len(a), len(b))),
        (queries[0], value_of[n]),
        ((f"equal_{name}", "", queries), value_of[n] == value_of[m]),
    ]:
        assert execute(program_of(tree), scene) == answer_text(answer)
    if len(a) != 1:
        with pytest.raises(IllPosed):
            execute(program_of(("query_size", "", [("unique", "", [first])])), scene)


@given(SCENES, st.data())
def test_a_program_survives_being_stored(scene, data):
    program = program_of(("count", "", [data.draw(a_set(scene, 2))[0]]))
    nodes = nodes_of(spelt(program))
    assert [(it.function, tuple(it.children)) for it in nodes] == [it[:2] for it in program]


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


def spoilt(value, data):
    """With one value, at any depth, dropped or replaced by any other."""
    if not (isinstance(value, dict | list) and value and data.draw(st.integers(0, 4))):
        return data.draw(ANY_JSON)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = spoilt(value[key], data)
    if not data.draw(st.integers(0, 7)):
        del copy[key]
    return copy


@pytest.fixture(scope="module")
def samples(world):
    questions, scenes = (
        json.loads((world / it / f"CLEVR_val_{it}.json").read_text())[it][0]
        for it in ("questions", "scenes")
    )
    gqa = {
        "imageId": "1",
        "question": "Any?",
        "answer": "no",
        "isBalanced": True,
        "entailed": [],
        "semantic": [],
        "groups": {"global": None},
        "types": {"structural": "verify", "semantic": "obj", "detailed": "exist"},
    }
    vqa = {"image_id": 1, "question": "Any?", "question_id": 10}
    return {
        "clevr": (read_questions, questions, lambda it: {"questions": [questions, it]}),
        "gqa": (read_questions, gqa, lambda it: {"1": gqa, "2": it}),
        "vqa": (
            read_questions,
            vqa,
            lambda it: {"data_subtype": "test2015", "questions": [vqa, it]},
        ),
        "scenes": (read_scenes, scenes, lambda it: {"scenes": [it]}),
    }


@pytest.mark.parametrize("kind", ["clevr", "gqa", "vqa", "scenes"])
@given(data=st.data())
def test_a_spoilt_record_is_read_or_refused_with_its_file(samples, tmp_path_factory, kind, data):
    read, record, wrapped = samples[kind]
    path = tmp_path_factory.getbasetemp() / "spoilt.json"
    path.write_text(json.dumps(wrapped(record)))
    assert read(path)
    path.write_text(json.dumps(wrapped(spoilt(record, data))))
    try:
        read(path)
    except InputError as error:
        assert str(path) in str(error)


ANSWERS = st.sampled_from(
    ["None", "NA", "007", "1e3", "a,b", "a;b", 'say "x"', "été", "猫", "two words"]
)


@given(
    st.lists(ANSWERS, min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_table_reads_the_same_however_it_is_saved(
    tmp_path_factory, answers, delimiter, encoding, ending, quoting
):
    rows = [(f"{n}.png", f"Is it {it[:1]}, or; what?", it) for n, it in enumerate(answers)]
    path = tmp_path_factory.getbasetemp() / "saved.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=ending, quoting=quoting)
        writer.writerows([("image", "question", "answer"), *rows])
    assert [(it.image, it.question, it.answer) for it in read_questions(path)] == rows
