"""Sentences about containers, checked by a reader that shares no code with the grammar."""

import re
from collections import Counter
from random import Random

import pytest

from smtvqa.data.source import Source
from smtvqa.datasets.nlvr import Nlvr
from smtvqa.world.english import Wording, ask_about
from tests.datasets.test_nlvr import item, record, write

COLORS = {"blue": "#0099ff", "yellow": "Yellow", "black": "Black"}
SHAPES = ("circle", "square", "triangle")
NUMBERS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
AMOUNTS = {
    "": int.__eq__,
    "exactly ": int.__eq__,
    "only ": int.__eq__,
    "at least ": int.__ge__,
    "at most ": int.__le__,
    "more than ": int.__gt__,
    "less than ": int.__lt__,
}
PLACES = {
    None: lambda it, box: True,
    " touching the base": lambda it, box: it["y_loc"] + it["size"] == 100,
    " at the base": lambda it, box: it["y_loc"] == 80,
    " at the top": lambda it, box: it is box[-1],
    " not touching the wall": lambda it, box: 80 not in (it["x_loc"], it["y_loc"]),
}
AMOUNT = rf"(an?|no|(?:{'|'.join(AMOUNTS)})(?:\d+|{'|'.join(NUMBERS)}))"
COLOR, BOX = f"({'|'.join(COLORS)})", "(?:box|boxes|towers?)"
THING = rf"(?:{COLOR} )?({'|'.join(SHAPES)}|item|block)s?({'|'.join(filter(None, PLACES))})?"
KINDS = f"(?:item|block)s of (?:all )?{AMOUNT}(?: different)? colors"


def meets(amount, count):
    if amount in ("a", "an", "no"):
        return bool(count) != (amount == "no")
    number = amount.split()[-1]
    return AMOUNTS[amount.removesuffix(number)](
        count, int(number) if number.isdigit() else NUMBERS.index(number)
    )


def fitting(box, color, noun="item", place=None):
    those = [it for it in box if noun in ("item", "block", it["type"]) and PLACES[place](it, box)]
    return [it for it in those if it["color"] == COLORS.get(color, it["color"])]


def holds(box, amount, *thing):
    return meets(amount, len(fitting(box, *thing)))


def stacked(box, upper, lower):
    below = {it["y_loc"] for it in fitting(box, lower)}
    return sum(it["y_loc"] + 21 in below for it in fitting(box, upper))


READERS = {
    f"there (?:is|are) {AMOUNT} {THING}": lambda boxes, amount, *thing: meets(
        amount, sum(len(fitting(it, *thing)) for it in boxes)
    ),
    f"there (?:is|are) {AMOUNT} {BOX} with {AMOUNT} {THING}": lambda boxes, amount, *held: meets(
        amount, sum(holds(it, *held) for it in boxes)
    ),
    f"there is a {BOX} with {AMOUNT} {THING} and {AMOUNT} {THING}": lambda boxes, *held: any(
        holds(it, *held[:4]) and holds(it, *held[4:]) for it in boxes
    ),
    f"there is a {BOX} with only {COLOR}(?: and {COLOR})? (?:item|block)s": lambda boxes, *own: any(
        {it["color"] for it in box} == {COLORS[it] for it in own if it} for box in boxes
    ),
    f"there is a {BOX} with {KINDS}": lambda boxes, amount: any(
        meets(amount, len({it["color"] for it in box})) for box in boxes
    ),
    f"there is a {BOX} with {AMOUNT} items of which {AMOUNT} (?:is|are) {COLOR}": (
        lambda boxes, whole, share, color: any(
            meets(whole, len(it)) and holds(it, share, color) for it in boxes
        )
    ),
    f"there (?:is|are) {AMOUNT} {COLOR} blocks? (?:on|above|over) a {COLOR} block": (
        lambda boxes, amount, *colors: meets(amount, sum(stacked(it, *colors) for it in boxes))
    ),
    f"there is a {COLOR} block as the top of a tower with {AMOUNT} blocks?": (
        lambda boxes, color, amount: any(
            it[-1]["color"] == COLORS[color] and meets(amount, len(it)) for it in boxes
        )
    ),
    f"(?:each|every) {BOX} (?:has|contains) {AMOUNT} {THING}": lambda boxes, *held: all(
        holds(it, *held) for it in boxes
    ),
    f"one of the {BOX} (?:has|contains) {AMOUNT} {THING}": lambda boxes, *held: any(
        holds(it, *held) for it in boxes
    ),
    f"how many {BOX} (?:have|contain) {AMOUNT} {THING}": lambda boxes, *held: sum(
        holds(it, *held) for it in boxes
    ),
}


def random_box(rng, is_tower):
    colors = rng.choices(list(COLORS.values()), k=rng.randint(1, 4))
    if is_tower:
        return [item(40, 80 - 21 * n, color=it) for n, it in enumerate(colors)]
    spots = rng.sample([(x, y) for x in (5, 30, 55, 80) for y in (5, 30, 55, 80)], len(colors))
    return [item(*at, 20, rng.choice(SHAPES), it) for at, it in zip(spots, colors, strict=True)]


def ask(split, count, seed=0, **options):
    regions = [split.regions.of_picture(it) for it in split.image_rows]
    return list(ask_about(regions, split.used_attributes, count, seed, **options))


def words_of(asked):
    return asked.question.lower().rstrip(".?")


@pytest.fixture(scope="module")
def nlvr(tmp_path_factory):
    """Its pools hold either towers or loose items."""
    rng = Random(0)
    scenes = [[random_box(rng, n % 2) for _ in range(3)] for n in range(128)]
    records = [record(f"{n}-0", boxes=it) for n, it in enumerate(scenes)]
    split = Source(write(tmp_path_factory.mktemp("nlvr"), "train", records)).split("all")
    return scenes, split, ask(split, 5000, wording=Wording(**Nlvr.wording))


@pytest.mark.parametrize("pattern", READERS, ids=range(len(READERS)))
def test_answers_are_those_of_a_plain_reading(nlvr, pattern):
    scenes, _, asked = nlvr
    read = [(it, found) for it in asked if (found := re.fullmatch(pattern, words_of(it)))]
    assert read
    for it, found in read:
        answer = str(READERS[pattern](scenes[it.picture], *found.groups()))
        assert it.answer == {"True": "yes", "False": "no"}.get(answer, answer), it


def test_each_sentence_comes_with_two_answers(nlvr):
    asked = nlvr[2]
    assert len(asked) == 5000 and all(it.kind.startswith("containers") for it in asked)
    assert all(
        one.answer != other.answer for one, other in zip(asked[::2], asked[1::2], strict=True)
    )
    answers = Counter(it.answer for it in asked)
    assert answers["yes"] == answers["no"] > 2000
    assert all(it.isdigit() for it in answers.keys() - {"yes", "no"})


def test_only_towers_are_called_towers(nlvr):
    assert {it.picture % 2 for it in nlvr[2] if "tower" in words_of(it)} == {1}


@pytest.mark.parametrize("count", [0, 1, 7, 301])
def test_the_count_is_exact_and_the_seed_decides(nlvr, count):
    asked = ask(nlvr[1], count)
    assert len(asked) == count and asked == ask(nlvr[1], count)


def trays(rng):
    contents = [
        [
            (rng.choice(["red", "green"]), rng.choice(["cup", "fork"]))
            for _ in range(rng.randrange(3))
        ]
        for _ in range(2)
    ]
    objects = []
    for left, things in zip((0, 50), contents, strict=True):
        objects.append({"kind": "tray", "container": True, "box": [left, 0, left + 45, 50]})
        for n, (color, kind) in enumerate(things):
            box = [left + 20 * n, 10, left + 20 * n + 15, 30]
            objects.append({"kind": kind, "color": color, "box": box})
    return contents, {"width": 100, "height": 50, "objects": objects}


def split_of(scenes):
    return Source([{"scene": it, "question": "Is it?", "answer": "no"} for it in scenes]).split(
        "all"
    )


def test_a_users_containers_get_ordinary_questions():
    contents, scenes = zip(*(trays(Random(n)) for n in range(60)), strict=True)
    checked = Counter()
    for it in ask(split_of(scenes), 4000, wording=Wording(container_share=1)):
        own = contents[it.picture]
        if found := re.fullmatch("what is in the (left|right) tray", words_of(it)):
            assert [kind for _, kind in own[found[1] == "right"]] == [it.answer]
            checked["what"] += 1
        if found := re.fullmatch(
            "how many (?:of the )?trays (?:have|contain|hold) a (red|green) (?:object|thing|item)",
            words_of(it),
        ):
            assert it.answer == str(sum(found[1] in dict(tray) for tray in own))
            checked["how many"] += 1
    assert checked.keys() == {"what", "how many"}


def test_one_scene_allows_no_pair_so_other_questions_fill_the_count():
    scene = next(it for _, it in map(trays, map(Random, range(50))) if len(it["objects"]) == 6)
    asked = ask(split_of([scene]), 20)
    assert len(asked) == 20 and not any(it.kind.startswith("containers") for it in asked)
