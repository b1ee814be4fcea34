import re
from collections import Counter, defaultdict
from random import Random

import numpy as np
import pytest

from smtvqa import InputError
from smtvqa.core.schema import (
    ATTRIBUTES,
    NOT_UNDERSTOOD,
    NOTHING_FITS,
    SEVERAL_FIT,
    Regions,
)
from smtvqa.vision.extractor import scene_regions
from smtvqa.world.english import Wording, Words, ask_about
from smtvqa.world.english import meanings as m
from smtvqa.world.english.compositions import matching
from smtvqa.world.english.kinds import KINDS
from smtvqa.world.english.phrasebook import Choice, Include, Slot, phrasebook
from smtvqa.world.english.picture import each, pictures_of
from smtvqa.world.english.speech import Speaker
from smtvqa.world.english.wording import plural
from smtvqa.world.scenes import random_scene

TABLE = {"color": ("red", "blue", "green"), "name": ("cup", "knife", "plate")}


def regions_of(objects, attributes=TABLE):
    """Each object is its words, then x and y, and perhaps the half width of its box."""
    values = [value for own in attributes.values() for value in own]
    features = [[float(it in words.split()) for it in values] for words, *_ in objects]
    boxes = []
    for _, x, y, *size in objects:
        across, down, half = (x + 1) / 2, (1 - y) / 2, size[0] if size else 0.02
        boxes.append([across - half, down - half, across + half, down + half])
    return Regions(np.array(features), np.array(boxes), np.array([it[1:3] for it in objects]))


#   back       3 green plate       4 blue cup
#              0 red cup   1 blue knife   2 red cup
#   front                  5 red plate
LAID = [
    ("red cup", -0.8, 0.05),
    ("blue knife", -0.1, 0.1),
    ("red cup", 0.8, -0.1),
    ("green plate", -0.55, 0.7, 0.08),
    ("blue cup", 0.45, 0.9),
    ("red plate", 0.1, -0.85, 0.04),
]
COLOR, ALL = m.Aspect(("color",)), m.Aspect(("color", "name"), is_all=True)


def things(*parts, pick=None):
    def condition(text):
        values = tuple(text.split("/"))
        return m.Label("color" if values[0] in TABLE["color"] else "name", values)

    return m.Things([condition(it) if isinstance(it, str) else it for it in parts], pick)


def the(*parts, pick=None):
    return m.Reference(things(*parts, pick=pick))


@pytest.mark.parametrize(
    ("described", "expected"),
    [
        (things("red", "cup"), {0, 2}),
        (things("blue/green"), {1, 3, 4}),
        (things(m.Not(things("red", "cup"))), {1, 3, 4, 5}),
        (things(m.Either(things("knife"), things("red", "plate"))), {1, 5}),
        (things(m.Related("left of", the("knife"))), {0, 3}),
        (things("cup", m.Related("behind", the("knife"))), {4}),
        (things(m.Related("right of", m.Reference(things("plate"), "some"))), {1, 2, 4, 5}),
        (things(m.Related("right of", m.Reference(things("plate"), "all"))), {2, 4}),
        (things(m.Related("right of", m.Reference(things("plate"), "no"))), {0, 3}),
        (things(m.Related("behind", m.Reference(things("cup"), "at least", 2))), {1, 3, 4}),
        (things(m.Related("larger than", the("red", "plate"))), {3}),
        (things(m.Same(COLOR, the("knife"))), {4}),
        (things("cup", m.Same(COLOR, the("knife"), is_same=False)), {0, 2}),
        (things(m.Between([m.Reference(things("red", "cup"), "all")])), {1}),
        (things(m.Side("back")), {0, 1, 3, 4}),
        (things(m.State("alone")), {0, 1, 2, 3, 4, 5}),
        (things("plate", pick=m.Ranked("rightmost")), {5}),
        (things(m.Not(things("cup")), pick=m.Ranked("leftmost", 1, 2)), {1}),
        (things(pick=m.Ranked("largest", 0, 2)), {3, 5}),
        (things("cup", pick=m.Nearest(the("knife"))), {0}),
        (things("plate", pick=m.Nearest(the("knife"), "farthest from")), {5}),
        (things(pick=m.Nearest(the("green"), "right of")), {1}),
        (things(pick=m.Amid(m.Between([the("green"), the("red", "plate")]))), {1}),
        (things(pick=m.Alike(ALL)), {0, 2}),
        (things("cup", pick=m.Alike(COLOR, is_alike=False)), {4}),
    ],
)
def test_a_description_selects_what_was_worked_out_by_hand(described, expected):
    [picture] = pictures_of([regions_of(LAID)], TABLE)
    assert set(each(described.members(picture))) == expected


def test_a_description_that_fails_says_how():
    [picture] = pictures_of([regions_of(LAID)], TABLE)
    for reference, answer in ((the("green", "cup"), NOTHING_FITS), (the("cup"), SEVERAL_FIT)):
        with pytest.raises(m.Unfit) as raised:
            things(m.Related("behind", reference)).members(picture)
        assert raised.value.answer == answer
    with pytest.raises(m.IllPosed):  # the knife is behind the cup by too little
        things(m.Not(things("blue", "cup")), pick=m.Ranked("backmost", 1, 2)).members(picture)


def random_tables(count):
    rng, tables = Random(0), []
    for _ in range(count):
        words = [" ".join(map(rng.choice, TABLE.values())) for _ in range(rng.randint(3, 7))]
        tables.append([(it, rng.uniform(-0.9, 0.9), rng.uniform(-0.9, 0.9)) for it in words])
    return tables


# A second reader of the commonest wordings, which shares nothing with the grammar.

NOUNS = {"cups": "cup", "knives": "knife", "plates": "plate"}
THINGS = r"((?:(?:red|blue|green) )?(?:cups?|knife|knives|plates?|objects?|things?|items?))"
A_COLOR = "(red|blue|green)"


def fitting(table, text):
    wanted = {NOUNS.get(it, it) for it in text.split()} & {*TABLE["color"], *TABLE["name"]}
    return [it for it in table if wanted <= set(it[0].split())]


def colors(objects):
    return [it[0].split()[0] for it in objects]


def only(objects):
    if len(objects) != 1:
        raise LookupError(SEVERAL_FIT if objects else NOTHING_FITS)
    return objects[0]


def some(objects):
    if not objects:
        raise LookupError(NOTHING_FITS)
    return objects


READINGS = {
    f"how many {THINGS} are there": len,
    f"how many {THINGS} are not {A_COLOR}": lambda a, b: len([it for it in a if it not in b]),
    f"how many {THINGS} (?:and|or) {THINGS} are there": lambda a, b: len({*a, *b}),
    f"how many more {THINGS} are there than {THINGS}": lambda a, b: len(a) - len(b),
    f"how many {THINGS} are behind the {THINGS}(?<!s)": lambda a, b: sum(
        y > only(b)[2] for _, _, y in [*a, only(b)]
    ),
    "how many different colors are there()": lambda a: len(set(colors(a))),
    f"(?:is there a|are there any) {THINGS}": bool,
    f"are there no {THINGS}": lambda a: not a,
    f"is there a {THINGS} and a {THINGS}": lambda a, b: bool(a and b),
    f"are there more {THINGS} than {THINGS}": lambda a, b: len(a) > len(b),
    f"are all (?:of )?the {THINGS} {A_COLOR}": lambda a, b: {*some(a)} <= {*b},
    f"are most of the {THINGS} {A_COLOR}": lambda a, b: 2 * len({*a} & {*b}) > len(some(a)),
    f"are (?:all )?the {THINGS}(?<=s) the same color": lambda a: len({*colors(some(a))}) == 1,
    f"is the {THINGS}(?<!s) to the left of the {THINGS}(?<!s)": lambda a, b: (
        only(a)[1] < only(b)[1]
    ),
    f"what color is the {THINGS}(?<!s)": lambda a: colors([only(a)])[0],
    f"what color is the leftmost {THINGS}": lambda a: colors([min(some(a), key=lambda it: it[1])])[
        0
    ],
    "what is the most common color()": lambda a: Counter(colors(a)).most_common()[0][0],
    f"is the {THINGS}(?<!s) (?:red|blue|green) or (?:red|blue|green)": lambda a: colors([only(a)])[
        0
    ],
}


@pytest.fixture(scope="module")
def tables():
    return random_tables(300)


@pytest.fixture(scope="module")
def asked(tables):
    wording = Wording({it: Words(adjectives=[it]) for it in TABLE["color"]})
    regions = [regions_of(it) for it in tables]
    return list(ask_about(regions, TABLE, 12_000, 0, wording=wording, refusals=True))


def test_answers_agree_with_a_second_reader(tables, asked):
    checked = Counter()
    for it in asked:
        for pattern, read in READINGS.items():
            match = re.fullmatch(pattern, it.question.lower().rstrip("?"))
            if match and it.answer != NOT_UNDERSTOOD:
                try:
                    answer = read(*(fitting(tables[it.picture], x) for x in match.groups()))
                except LookupError as error:
                    answer = error.args[0]
                assert it.answer == {"True": "yes", "False": "no"}.get(str(answer), str(answer)), it
                checked[pattern] += 1
    assert checked.total() > 450
    assert len(checked) >= len(READINGS) - 2


def test_every_kind_is_asked_and_cannot_be_guessed(asked):
    answers = defaultdict(Counter)
    for it in asked:
        answers[it.kind][it.answer] += 1
    assert answers.keys() == {it.name for it in KINDS}
    for kind, uses in answers.items():
        assert uses.total() > 0.007 * len(asked), kind
        assert abs(uses["yes"] - uses["no"]) <= 30, kind
    assert answers["count"]["0"] / answers["count"].total() == pytest.approx(0.11, abs=0.03)


def test_refusals_have_their_shares(asked):
    uses = Counter(it.answer for it in asked)
    shares = [uses[it] / len(asked) for it in (NOTHING_FITS, SEVERAL_FIT, NOT_UNDERSTOOD)]
    assert shares == pytest.approx([0.05, 0.04, 0.02], abs=0.006)


def test_every_composition_can_be_named(asked):
    assert set().union(*(it.compositions for it in asked)) <= matching(["*(*)"])


def test_a_composition_can_be_held_out_or_singled_out(tables):
    regions = [regions_of(it) for it in tables]
    # By the words, so that this does not lean on the labels that it checks.
    between = re.compile("between|in the middle of (?!th\\w+ (image|pic|photo))|surrounded")
    for it in ask_about(regions, TABLE, 500, 0, hold_out=["*(between)"]):
        assert not re.search(r"(are|is|object|cup) between", it.question)
    chosen = list(ask_about(regions, TABLE, 20, 0, only=["count(between)"]))
    assert all(between.search(it.question.lower()) and it.answer.isdigit() for it in chosen)
    with pytest.raises(InputError, match=r"'superlativ\(not\)' is not a pattern.*superlative"):
        next(ask_about(regions, TABLE, 1, 0, hold_out=["superlativ(not)"]))


def test_a_seed_decides_the_questions_and_typos_change_few_letters():
    regions = [scene_regions(random_scene("", Random(n))) for n in range(30)]
    first, again, other = (list(ask_about(regions, ATTRIBUTES, 300, it)) for it in (0, 0, 1))
    assert first == again != other
    assert {it.picture for it in first} == set(range(30))
    words = Counter(word for it in first for word in re.findall("[a-z]+", it.question))
    assert words["ball"] and words["shiny"] and not {NOTHING_FITS} & {it.answer for it in first}
    misspelt = " ".join(it.question for it in ask_about(regions, ATTRIBUTES, 300, 0, typos=1))
    assert len(set(re.findall("[a-z]+", misspelt))) > len(words) + 120


def test_own_synonyms_are_asked_and_labels_answered(tables):
    wording = Wording({"cup": Words(nouns=["mug"])}, {"color": ["glaze"]})
    asked = list(ask_about([regions_of(it) for it in tables], TABLE, 300, 0, wording=wording))
    text = " ".join(it.question for it in asked)
    assert "mugs" in text and "glaze" in text and "knives" in text and " cup" not in text
    assert "cup" in {it.answer for it in asked}


@pytest.mark.parametrize(
    ("attributes", "objects"),
    [
        ({"wet": ("wet", "not wet")}, [("wet", 0.0, 0.0)]),
        ({"name": ("cup",)}, [("cup", n / 40 - 0.9, 0.0) for n in range(70)]),
        ({"color": ("", "red"), "legs": ("2", "4")}, [("red 2", -0.5, 0.5), ("4", 0.5, 0.0)]),
    ],
)
def test_odd_scenes_get_their_questions(attributes, objects):
    empty = Regions(np.zeros((0, 4)), np.zeros((0, 4)), np.zeros((0, 2)))
    asked = list(ask_about([empty, regions_of(objects, attributes)], attributes, 60, 0))
    assert len(asked) == 60
    assert all(it.picture == 1 and it.answer for it in asked)
    with pytest.raises(InputError, match="nothing to ask about"):
        next(ask_about([empty], attributes, 1, 0))


def test_each_phrase_names_only_phrases_and_roles_that_exist():
    def items(lines):
        for item in (it for line in {id(it): it for it in lines}.values() for it in line):
            yield from items(item.lines) if isinstance(item, Choice) else [item]

    for name, lines in phrasebook().items():
        for item in items(lines):
            assert not isinstance(item, Include) or item.phrase in phrasebook(), name
            assert not isinstance(item, Slot) or hasattr(Speaker, item.role), name


def test_plurals():
    nouns = ["cup", "box", "berry", "toy", "person", "bread knife", "sheep"]
    assert " ".join(map(plural, nouns)) == "cups boxes berries toys people bread knives sheep"
