"""Programs that were written by hand, and random ones against a plain reference."""

from random import Random

import numpy as np
import pytest

from smtvqa.core.schema import NOT_UNDERSTOOD, NOTHING_FITS, SEVERAL_FIT
from smtvqa.models.words import objects as objects_module
from smtvqa.models.words.statements import UNDECIDED, outcomes_with_refusals
from tests.support import reference_words as reference
from tests.support.words import (
    ATTRIBUTES,
    answers,
    members,
    objects_of,
    program,
    run,
    said,
    thing,
)

SCATTERED = [
    thing("small red cube", -0.9, -0.6),  # 0
    thing("large red ball", -0.5, 0.8, side=0.1),  # 1
    thing("small blue cube", 0.0, 0.1, side=0.02),  # 2
    thing("large green cube", 0.4, -0.8),  # 3
    thing("small blue ball", 0.9, 0.5),  # 4
    thing("small red cube", 0.5, 0.3),  # 5
]
BOXED = [
    thing("large green cube container", -0.5, 0, side=0.45),  # 0, which holds the next three
    thing("small red cube", -0.7, -0.2),  # 1
    thing("small blue cube", -0.7, -0.12),  # 2, which stands on 1
    thing("small red ball", -0.3, 0.3),  # 3
    thing("large green cube container", 0.5, 0, side=0.45),  # 4, which holds the last two
    thing("small red cube", 0.5, 0.0),  # 5
    thing("small red ball", 0.53, 0.03),  # 6, half hidden by 5
]
OBJECTS = objects_of(SCATTERED, BOXED)
AND, OR, CLOSE = ({"move": it} for it in ("and", "or", "close"))


def drop(label):
    return {"label": label, "use": "drop"}


def add(label):
    return {"label": label, "use": "add"}


def op(name, attribute="size"):
    return {"operator": name, "attribute": attribute}


def pick(name, attribute="size", **more):
    return {"pick": name, "attribute": attribute, **more}


def amount(name, n=-1):
    return {"quantifier": name, "n": n}


def selected(steps, picture=0):
    machine = run([program(*steps)], OBJECTS, picture)
    return members(machine, machine.set_R)[0]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([{}], {0, 1, 2, 3, 4, 5}),
        (["cube", "red"], {0, 5}),
        (["cube", drop("red")], {2, 3}),
        (["cube", "green", add("blue")], {2, 3}),
        (["left half"], {0, 1}),
        (["right half"], {3, 4, 5}),
        (["front half"], {0, 3}),
        (["back half"], {1, 2, 4, 5}),
        ([pick("leftmost")], {0}),
        ([pick("rightmost"), "cube"], {5}),  # a pick waits for the rest of its description
        ([pick("frontmost")], {3}),
        ([pick("backmost")], {1}),
        ([pick("highest")], {1}),
        ([pick("lowest")], {3}),
        ([pick("front left")], {0}),
        ([pick("front right")], {3}),
        ([pick("back left")], {1}),
        ([pick("back right")], {4}),
        ([pick("most central")], {2}),
        ([pick("largest")], {1}),
        ([pick("smallest")], {2}),
        ([pick("leftmost"), {"rank": "nth", "n": 3}], {2}),
        ([pick("leftmost", rank="nth", n=7)], set()),
        ([pick("rightmost", rank="first n", n=2)], {4, 5}),
        ([pick("odd", "color")], {3}),
        (["red", pick("odd", "shape")], {1}),
        ([pick("one of each", "color")], {0, 2, 3}),
        (["red", "ball", op("right of"), pick("nearest")], {2}),
        (["red", "ball", op("right of"), pick("farthest")], {3}),
        (["red", op("negate")], {2, 3, 4}),
        (["blue", "ball", op("nearest to")], {5}),
        (["blue", "ball", op("nearest to"), "blue"], {2}),
        (["blue", "ball", op("farthest from")], {0}),
        (["large", op("between")], {2, 5}),
        (["cube", op("twins", "color")], {0, 5}),
        ([op("twins", "size and color")], {0, 2, 4, 5}),
        (["green", op("left of")], {0, 1, 2}),
        (["green", op("right of")], {4, 5}),
        (["blue", "cube", op("in front of")], {0, 3}),
        (["blue", "cube", op("behind")], {1, 4, 5}),
        (["blue", "cube", op("above")], {1, 4, 5}),
        (["blue", "cube", op("below")], {0, 3}),
        (["blue", "cube", op("near")], {5}),
        (["blue", "cube", op("larger than")], {1, 3}),
        (["green", op("smaller than")], {0, 2, 4, 5}),
        (["green", op("same", "shape")], {0, 2, 5}),
        (["green", op("different", "shape")], {1, 4}),
        ([pick("leftmost"), op("same", "everything")], {5}),
        # 0, 1, 2, 3, 4 and 5 are left of 2, 1, 1, 1, 0 and 0 red things.
        (["red", op("left of")], {0, 1, 2, 3}),
        (["red", amount("no"), op("left of")], {4, 5}),
        (["red", amount("several"), op("left of")], {0}),
        (["red", amount("exactly n", 1), op("left of")], {1, 2, 3}),
        (["red", amount("at least n", 2), op("left of")], {0}),
        (["red", amount("at most n", 1), op("left of")], {1, 2, 3, 4, 5}),
        (["red", amount("more than n", 1), op("left of")], {0}),
        (["red", amount("fewer than n", 1), op("left of")], {4, 5}),
        (["blue", amount("all"), op("left of")], {0, 1}),
        (["blue", amount("only"), op("left of")], {5}),
        (["green", op("left of"), AND, "red", "ball", op("right of")], {2}),
        (["green", OR, "ball"], {1, 3, 4}),
        (["green", OR, "ball", CLOSE, "large"], {1, 3}),
        (["green", OR, "ball", AND, "small"], {3, 4}),
        (["small", AND, "green", OR, "ball"], {4}),
        (["ball", pick("leftmost"), OR, "cube", pick("rightmost"), CLOSE], {1, 5}),
    ],
    ids=str,
)
def test_the_objects_that_words_select(steps, expected):
    assert selected(steps) == expected


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["red", "cube", op("on")], {2}),
        (["blue", op("under")], {1}),
        (["blue", op("touching")], {1}),
        (["cube", op("hidden by")], {6}),
        (["ball", op("hiding")], {5}),
        (["red", op("together")], {5, 6}),
        (["blue", op("holding")], {0}),
        (["blue", amount("no"), op("holding"), "container"], {4}),
        (["blue", op("holding"), op("inside")], {1, 2, 3}),
        (["red", amount("only"), op("holding")], {4}),
        (["red", add("blue"), amount("only"), op("holding")], {0}),  # it must have both
        (["blue", op("right of")], {3}),  # and nothing in another container
        (["cube", op("twins", "color")], {0, 4}),
    ],
    ids=str,
)
def test_contact_and_containers(steps, expected):
    assert selected(steps, picture=1) == expected


@pytest.mark.parametrize(
    ("statement", "steps", "subject", "expected"),
    [
        ("claim", ["green"], "size", "yes"),
        ("claim", ["green", "ball"], "size", "no"),
        ("claim", ["green", "ball", amount("no")], "size", "yes"),
        ("claim", ["red", amount("exactly n", 3)], "size", "yes"),
        ("claim", ["red", amount("more than n", 3)], "size", "no"),
        ("claim", ["red", amount("no"), op("left of")], "size", "yes"),  # the link used it up
        ("uniform", ["blue"], "size", "yes"),
        ("uniform", ["blue"], "shape", "no"),
        ("varied", ["blue"], "shape", "yes"),
        ("count", ["cube"], "size", 4),
        ("count", ["green", "ball"], "size", 0),
        ("kinds", ["cube"], "color", 3),
        ("kinds", [{}], "everything", 5),
        ("describe", ["green"], "shape", "cube"),
        ("describe", ["blue"], "size", "small"),
        ("describe", ["blue"], "shape", UNDECIDED),
        ("describe", ["green", "ball"], "size", UNDECIDED),
        ("describe", ["green", drop("ball"), add("cube")], "offered", "cube"),
        ("commonest", [{}], "color", "red"),
        ("commonest", ["ball"], "color", UNDECIDED),
        ("rarest", [{}], "color", "green"),
        ("rarest", ["small"], "color", UNDECIDED),
        ("rarest", ["red", add("blue"), add("green")], "offered", "green"),
        ("where", ["red", "ball"], "size", "back"),
        ("where", ["blue", "cube"], "size", "middle"),
        ("where", ["blue"], "size", UNDECIDED),
        ("left or right", ["red", "ball"], "size", "left"),
        ("front or back", ["green"], "size", "front"),
        ("not understood", ["green"], "size", NOT_UNDERSTOOD),
    ],
    ids=str,
)
def test_statements_of_one_set(statement, steps, subject, expected):
    asked = program(*steps, statement=statement, subject=subject)
    assert answers(run([asked], OBJECTS)) == [expected]


@pytest.mark.parametrize(
    ("first", "statement", "second", "expected"),
    [
        (["red"], "overlap", ["ball"], "yes"),
        (["green"], "overlap", ["ball"], "no"),
        (["red", amount("exactly n", 2)], "overlap", ["cube"], "yes"),
        (["red", amount("several")], "both claims", ["green", amount("exactly n", 1)], "yes"),
        (["red"], "both claims", ["green", amount("several")], "no"),
        (["blue"], "all", ["small"], "yes"),
        (["small"], "all", ["blue"], "no"),
        (["green", "ball"], "all", ["large"], "no"),
        (["red"], "most", ["cube"], "yes"),
        (["blue"], "most", ["cube"], "no"),
        (["red"], "more", ["blue"], "yes"),
        (["ball"], "more", ["blue"], "no"),
        (["blue"], "fewer", ["red"], "yes"),
        (["ball"], "fewer", ["blue"], "no"),
        (["ball"], "as many", ["blue"], "yes"),
        (["red"], "as many", ["green", OR, "blue"], "yes"),
        (["green"], "alike", ["red", "ball"], "yes"),
        (["green"], "alike", ["blue", "ball"], "no"),
        (["green"], "unlike", ["blue", "ball"], "yes"),
        (["green"], "difference", ["cube"], 3),
        (["green"], "left or right of", ["blue", "ball"], "left"),
        (["blue", "cube"], "in front of or behind", ["blue", "ball"], "front"),
        (["red"], "left or right of", ["green"], UNDECIDED),
    ],
    ids=str,
)
def test_statements_of_two_sets(first, statement, second, expected):
    asked = program(*second, *first, statement=statement, subject="size", cut=len(second) - 1)
    assert answers(run([asked], OBJECTS)) == [expected]


def test_in_training_a_broken_premise_is_the_answer():
    asked = [
        program("green", {"premise": "one"}, statement="count"),
        program("red", {"premise": "some"}, statement="count"),
        program("red", {"premise": "one"}, statement="count"),
        program("green", "ball", {"premise": "some"}, statement="count"),
        program("green", "ball", statement="describe"),
        program("red", statement="describe"),
    ]
    given = [said(it) for it in outcomes_with_refusals(run(asked, OBJECTS))]
    assert given == [1, 3, SEVERAL_FIT, NOTHING_FITS, NOTHING_FITS, SEVERAL_FIT]


def random_scene(rng, count):
    scene = []
    for _ in range(count):
        labels = " ".join(rng.choice(ATTRIBUTES[it]) for it in ("size", "color", "shape"))
        holds = rng.random() < 2 / (count + 10)
        side = 0.5 if holds else rng.uniform(0.02, 0.12)
        x, y = np.float32([rng.uniform(-1, 1), rng.uniform(-1, 1)]).tolist()
        scene.append(thing(labels + " container" * holds, x, y, side))
    return scene


def random_program(rng):
    labels = [*ATTRIBUTES["size"], *ATTRIBUTES["color"], *ATTRIBUTES["shape"], *reference.HALVES]
    shares = {
        "label": (0.6, labels),
        "pick": (0.15, reference.PICKS),
        "rank": (0.15, ["nth", "first n"]),
        "quantifier": (0.25, [*reference.QUANTIFIERS][1:]),
        "premise": (0.1, ["some", "one"]),
        "operator": (0.3, reference.OPERATORS),
        "move": (0.2, ["and", "or", "close"]),
        "use": (1, ["keep", "keep", "drop", "add"]),
        "attribute": (1, [*reference.ASPECTS]),
        "n": (1, range(4)),
    }
    steps = [
        {name: rng.choice(it) for name, (share, it) in shares.items() if rng.random() < share}
        for _ in range(rng.randint(1, 6))
    ]
    return program(
        *steps,
        statement=rng.choice(reference.OF_ONE_SET + reference.OF_TWO_SETS),
        subject=rng.choice([*reference.ASPECTS, "offered"]),
        cut=rng.randrange(len(steps)),
    )


def results(machine):
    sets = members(machine, machine.set_R), members(machine, machine.second_R)
    return [*zip(*sets, machine.broken_at_R.tolist(), answers(machine), strict=True)]


@pytest.mark.parametrize("count", [0, 1, 6, 16, 17, 33, 65, 130])  # sets have 16, 32 or 64n bits
def test_random_programs_mean_what_the_reference_says(count):
    rng = Random(count)
    scene, programs = random_scene(rng, count), [random_program(rng) for _ in range(300)]
    world = reference.World(scene)
    for asked, result in zip(programs, results(run(programs, objects_of(scene))), strict=True):
        it = reference.Reference(asked, world)
        assert result == (it.set, it.second, it.broken_at, it.answer), asked


def test_other_pictures_padding_and_blocks_change_nothing(monkeypatch):
    rng = Random(0)
    scenes = [random_scene(rng, it) for it in (7, 0, 70, 1)]
    programs = [random_program(rng) for _ in range(400)]
    alone = [results(run(programs[n::4], objects_of(it))) for n, it in enumerate(scenes)]
    monkeypatch.setattr(objects_module, "_MOST_PAIRS", 9 * 70**2)
    together = results(run(programs, objects_of(*scenes), np.arange(400) % 4, padding=3))
    assert [together[n::4] for n in range(4)] == alone
