"""What smt-words shows of its programs. Most tests dictate the program."""

import json
from dataclasses import replace

import pytest
import torch

import smtvqa
from smtvqa.core.schema import ATTRIBUTES
from smtvqa.models.words import narration, program, wording
from smtvqa.models.words.reader import IMPOSSIBLE
from tests.support.browsing import assert_fits_width, tab
from tests.support.explanation_reader import contradiction_in_words, members

OPTIONS = program.word_options(ATTRIBUTES) | program.question_options(ATTRIBUTES)
MEANINGS = {
    **{it: {"label": it} for values in ATTRIBUTES.values() for it in values},
    "ball": {"label": "sphere"},
    "spheres": {"label": "sphere"},
    "cubes": {"label": "cube"},
    "shiny": {"label": "metal"},
    "left": {"operator": "left of"},
    "leftmost": {"pick": "leftmost"},
    "or": {"move": "or"},
    "not": {"operator": "negate"},
    "two": {"quantifier": "at least n"},
}


def thing(x, name):
    labels = dict(zip(ATTRIBUTES, name.split(), strict=True))
    return labels | {"3d_coords": [x, 0, 0.7], "pixel_coords": [240 + 40 * x, 160, 10]}


SCENE = {
    "objects": [
        thing(-2, "large red metal cube"),
        thing(0, "large blue rubber cube"),
        thing(2, "small green metal sphere"),
    ],
    "directions": {"right": [1, 0, 0], "behind": [0, 1, 0]},
}


@pytest.fixture(scope="module")
def words_run(quick_train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "words"
    return quick_train(folder, preset="smt-words", steps=60, settings={"search": 10}).folder


@pytest.fixture(scope="module")
def told(words_run):
    """Explains a question of one clause, whose words mean what MEANINGS or the call says."""

    def explain(question, statement, subject="color", cut="", guess=False, **meanings):
        words = question.lower().replace("?", " ?").split()[::-1]
        chosen = [(MEANINGS | meanings).get(it, {}) for it in words]

        def dictate(_, __, reading):
            logs = {name: torch.full_like(it, IMPOSSIBLE) for name, it in reading.logs.items()}
            logs["cut"][..., words.index(cut) if cut else 0] = 0
            for name in OPTIONS:
                own = [{"statement": statement, "subject": subject}] + [{}] * len(words)
                for step in range(logs[name].shape[1]):
                    option = (chosen[step] | own[step]).get(name, OPTIONS[name][0])
                    logs[name][0, step, OPTIONS[name].index(option)] = 0
            return replace(reading, logs=logs)

        predictor = smtvqa.load(words_run, guess=guess)
        predictor.model.reader.register_forward_hook(dictate)
        it = predictor.explain(SCENE, question)
        assert not it.unknown_words and contradiction_in_words(it) is None
        return it

    return explain


def shown(it):
    return [(step.phrase, step.action, members(step.objects)) for step in it.steps]


def test_every_option_has_words():
    assert wording.Choices._fields == (*program.word_options(ATTRIBUTES), "number")
    assert {*wording.USES} == {*program.USES}
    assert {*wording.PICKS} == {*program.PICKS[1:]}
    assert all({*it} == {*program.RANKS} for it in wording.PICKS.values())
    assert {*wording.QUANTIFIERS} == {*program.QUANTIFIERS}
    assert {*wording.OPERATORS} == {*program.OPERATORS[1:]}
    assert {kind for kind, _ in wording.OPERATORS.values()} <= {*narration.KINDS}
    assert {*wording.MOVES} - {"aside"} == {*program.MOVES} - {"none", "close"}
    assert {*wording.STATEMENTS} == {*program.STATEMENTS} - {"not understood"}


def test_a_step_is_a_stretch_of_the_question(told):
    it = told("What color is the shiny thing that is to the left of the small ball?", "describe")
    assert shown(it) == [
        ("the small ball", "Selects what is small and a sphere.", [2]),
        ("that is to the left of", "Selects what is left of it.", [0, 1]),
        ("the shiny thing", "Keeps what is metal.", [0]),
    ]
    assert (it.answer, it.ending.action) == ("red", "Names the color of the selected object.")
    assert it.steps[1].modules == {kind: kind == "relate" for kind in narration.KINDS}
    assert [it.words[n].text for n in it.step_words[2]] == [" the", " shiny", " thing"]


def test_a_pick_is_shown_where_it_takes_effect(told):
    assert shown(told("What color is the large leftmost cube?", "describe")) == [
        ("the large leftmost cube", "Selects what is large and a cube.", [0, 1]),
        ("leftmost", "Picks the leftmost.", [0]),
    ]


def test_sets_that_wait_are_shown_and_merged(told):
    it = told("How many things are spheres or red cubes?", "count")
    assert shown(it) == [
        ("red cubes", "Selects what is red and a cube. Then puts that aside.", [0]),
        ("spheres", "Selects what is a sphere.", [2]),
        ("spheres or red cubes", "Adds those that were put aside.", [0, 2]),
    ]
    assert [step.move for step in it.steps] == ["or", "none", "close"]
    assert [*map(members, it.waiting)] == [[0], [0], []]

    it = told("Are there more cubes than spheres?", "more", cut="than")
    assert (it.ending.statement, it.ending.test, it.answer) == ("holds", "more", "yes")
    assert (it.ending.objects, it.ending.other_objects) == ([1, 1, 0], [0, 0, 1])


def test_an_amount_is_named_where_it_is_counted(told):
    it = told("Are there at least two things left of the ball?", "claim")
    assert it.ending.action == "Tests: is the number of selected objects at least 2?"
    it = told("How many things are left of at least two cubes?", "count")
    assert shown(it)[1] == (
        "are left of at least two",
        "Selects what is left of at least 2 of these.",
        [],
    )


@pytest.mark.parametrize(
    ("question", "start"),
    [
        ("What color is the small cube?", 'There is no "small cube" in'),
        ("What color is the thing left of the red ball?", 'There is no "red ball" in'),
        (
            "What color is the ball left of the blue cube?",
            'There is no "ball left of the blue cube"',
        ),
        ("What is left of the red cube?", 'There is no "thing left of the red cube"'),
        ("Which ball is red?", 'There is no "ball that is red"'),
        ("What color are the red spheres?", 'There are no "red spheres"'),
        ("What color is the ball left of the cubes?", 'There is no "ball left of the cubes"'),
        ("What color is the thing left of the ball?", '2 objects fit "the thing left of the ball"'),
    ],
)
def test_a_declined_question_quotes_the_description_in_doubt(told, question, start):
    assert told(question, "describe").reason.startswith(start)


def test_a_premise_quotes_only_its_own_description(told):
    one = {"the": {"premise": "one"}}
    it = told("How many things are spheres or left of the cube?", "count", **one)
    assert it.reason.startswith('2 objects fit "the cube", and they give different answers (1, 2)')


def test_a_guess_says_what_it_took(told):
    it = told("What color is the thing left of the ball?", "describe", guess=True)
    assert shown(it)[-1][1:] == ("2 objects fit, so it tries one of them.", [1])
    assert (it.answer, it.ending.taken, it.ending.follows) == ("blue", 1, True)
    assert "it took the large blue rubber cube." in repr(it) and "This is a guess." in repr(it)

    it = told("What color is the red ball?", "describe", guess=True)
    assert not it.ending.follows and "These steps do not lead to" in it._repr_html_()

    it = told("What color are the cubes?", "commonest", guess=True)
    assert it.ending.tied == ("red", "blue") and f"it took {it.answer!r}" in repr(it)


@pytest.mark.parametrize("reading", ["shipped", "barely trained", "random"])
def test_no_explanation_contradicts_its_answer(reading, words_run, val_questions, val_scenes):
    """The questions are put to other scenes than theirs, so many a description fits nothing."""
    predictor = smtvqa.load("clevr" if reading == "shipped" else words_run, guess=True)
    random = torch.Generator().manual_seed(0)

    def shake(_, __, read):
        def shaken(name, logs):
            noise = torch.randn(logs.shape, generator=random) * (9 if logs.shape[1] == 1 else 2)
            return (
                4 * (logs.clamp(min=-6) + noise) + logs * (logs < IMPOSSIBLE / 2) * 9
            ).log_softmax(-1)

        return replace(read, logs={name: shaken(name, it) for name, it in read.logs.items()})

    if reading == "random":
        predictor.model.reader.register_forward_hook(shake)
    scenes = json.loads(val_scenes.read_text())["scenes"]
    asked = val_questions[:: 2 if reading == "random" else 7]
    found = [predictor.explain(scenes[n % 7], it["question"]) for n, it in enumerate(asked)]
    assert [f"{problem}\n{it!r}" for it in found if (problem := contradiction_in_words(it))] == []
    assert all(it.doubt for it in found if not it.ending.follows)
    if reading == "random":
        assert len({it.ending.test for it in found}) > 15


def test_the_page_has_the_steps_and_no_parse(told, browser, tmp_path):
    it = told("How many things are spheres or red cubes?", "count")
    it.save(out := tmp_path / "page.html")
    with tab(browser, out.as_uri(), width=380) as page:
        for card, step in zip(page.locator(".step").all(), it.steps, strict=True):
            assert "".join(card.locator("mark").all_text_contents()) == step.phrase
            assert step.action in card.inner_text()
            lit = [float(own.get_attribute("stroke-opacity")) for own in card.locator(".lit").all()]
            assert lit == step.objects
        assert page.locator(".parse, .weights").count() == 0
        assert_fits_width(page)


def test_a_report_has_its_words_and_steps(words_run, world, tmp_path):
    text = smtvqa.report(words_run, data=world, out=tmp_path / "r.html").read_text("utf-8")
    assert "<th>red</th>" in text and "<th>the</th>" not in text
    assert "Which phrases do what" in text and "Mean weight" not in text
