import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import smtvqa
from smtvqa import InputError
from smtvqa.explain import drawing, wording
from tests.support.browsing import HTML_QUESTION, assert_fits_width, assert_text_stayed_text, tab
from tests.support.planted_photos import Planted, asker
from tests.support.training import TRAINED_SETS
from tests.support.worlds import scene_of

STILL_LIFE = scene_of(
    ("large red metal cube", 0, 0),
    ("small blue rubber sphere", 0, 2.5),
    ("small green rubber cylinder", -2.5, 0),
    ("large gray metal cylinder", 1, -2),
)


@pytest.fixture(scope="module")
def clevr():
    return smtvqa.load()


@pytest.fixture(scope="module")
def sets():
    return smtvqa.load(TRAINED_SETS)


@pytest.fixture(scope="module")
def smt(run):
    return smtvqa.load(run)


@pytest.fixture(scope="module")
def scenes(pictured):
    return pictured / "scenes" / "CLEVR_val_scenes.json"


@pytest.fixture(scope="module")
def scene(scenes):
    found = json.loads(scenes.read_text())["scenes"]
    return next(it for it in found if len({thing["shape"] for thing in it["objects"]}) == 3)


@pytest.fixture(scope="module")
def picture(pictured, scene):
    return pictured / "images" / "val" / scene["image_filename"]


def shaped(scene, *shapes):
    return [int(it["shape"] in shapes) for it in scene["objects"]]


def rounded(chances):
    return [round(it) for it in chances]


def test_an_explanation_is_the_answer_with_more(picture):
    clevr = smtvqa.load(guess=True)
    question = "What is the color of the thing left of the cube?"
    answer, explanation = clevr.ask(picture, question), clevr.explain(picture, question)
    assert vars(answer).items() <= vars(explanation).items()
    assert next(iter(explanation.likeliest.items())) == (answer.answer, answer.confidence)
    assert explanation.ending.statement == "describes"


def test_the_ending_has_the_sets_that_the_answer_came_from(sets, scene):
    union = sets.explain(scene, "How many things are either cubes or spheres?")
    assert union.ending.statement == "count"
    assert rounded(union.ending.objects) == shaped(scene, "cube", "sphere")
    assert shaped(scene, "sphere") in map(rounded, union.waiting)

    compared = sets.explain(scene, "Are there more cubes than cylinders?")
    assert compared.ending.test == "more"
    assert compared.ending.statement == {"yes": "holds", "no": "fails"}[compared.answer]
    assert rounded(compared.ending.objects) == shaped(scene, "cube")
    assert rounded(compared.ending.other_objects) == shaped(scene, "cylinder")


@settings(max_examples=25)
@given(
    st.lists(
        st.sampled_from(
            ["İs", "the", "Red", "cube's", "teal-ish", "🙂", ";", "ǅ", "can't", "left"]
        ),
        min_size=1,
        max_size=9,
    )
)
def test_the_marked_words_are_those_that_each_step_read(smt, scene, words):
    it = smt.explain(scene, " ".join(["A", *words]))
    assert "".join(word.text for word in it.words) == it.question
    for step, places in zip(it.steps, it.step_words, strict=True):
        assert [it.words[n].text.strip().lower() for n in places] == step.phrase.split()


def test_the_command_prints_the_steps_and_writes_a_page(cli, browser, picture, scene, tmp_path):
    out, count = tmp_path / "new" / "page.html", sum(shaped(scene, "cube"))
    code, text, _ = cli("explain", picture, "How many cubes are there?", "--out", out)
    assert code == 0 and "cubes" in text and text.splitlines()[-1].startswith(f"{count} (")
    with tab(browser, out.as_uri(), width=380) as page:
        assert page.locator(".answer b").first.inner_text() == str(count)
        assert page.locator(".step").count() == len(text.splitlines()) - 3
        assert page.locator(".plain .stage").count() == 1
        lit = [
            float(it.get_attribute("stroke-opacity")) for it in page.locator(".ending .lit").all()
        ]
        assert sum(rounded(lit)) == count
        assert_fits_width(page)


def test_smt_shows_its_parse_masks_and_weights_but_lights_nothing(
    cli, browser, run, picture, scene, scenes, tmp_path
):
    out = tmp_path / "page.html"
    options = "--run", run, "--scenes", scenes, "--out", out, "--guess"
    assert cli("explain", picture, HTML_QUESTION, *options)[0] == 0
    it = smtvqa.load(run, guess=True).explain(scene, HTML_QUESTION)
    with tab(browser, out.as_uri(), width=380) as page:
        assert_text_stayed_text(page, page.locator("h1"))
        assert page.locator(".parse path").count() == sum(
            w.head != n for n, w in enumerate(it.words)
        )
        for row, places in zip(page.locator(".masks tbody tr").all(), it.step_words, strict=True):
            assert [
                n for n, mark in enumerate(row.locator("td").all_inner_texts()) if mark
            ] == places
        weights = [round(100 * weight) for step in it.steps for weight in step.modules.values()]
        assert list(map(int, page.locator(".weights td").all_inner_texts())) == weights
        assert page.locator(".lit").count() == 0
        assert_fits_width(page)


@pytest.mark.parametrize("preset", ["question-only", "stack-nmn", "smt-sets", "smt-words"])
def test_any_model_explains_a_lone_word_about_an_empty_scene(quick_train, scene, preset, tmp_path):
    run = quick_train(tmp_path / "run", preset=preset, steps=1).folder
    predictor = smtvqa.load(run, guess=preset == "smt-words")
    it = predictor.explain(
        scene | {"objects": [], "relationships": {side: [] for side in scene["relationships"]}},
        "cube",
    )
    assert bool(it.steps) == (preset != "question-only")
    assert it.answer in repr(it) and "nan" not in it._repr_html_().lower()


def test_declining_still_writes_the_page(cli, picture, tmp_path):
    code, text, _ = cli("explain", picture, "Is there a dog?", "--out", tmp_path / "page.html")
    assert code == 0 and text.startswith("No answer.")
    assert "never learned the word &#39;dog&#39;" in (tmp_path / "page.html").read_text("utf-8")


def test_a_page_replaces_only_an_earlier_page(clevr, scene, tmp_path):
    for question in ("Is there a cube?", "Is there a ball?"):
        clevr.explain(scene, question).save(tmp_path / "page.html")
    assert "Is there a ball?" in (tmp_path / "page.html").read_text("utf-8")
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(InputError, match="no page that smtvqa wrote"):
        clevr.explain(scene, "Is there a cube?").save(tmp_path / "mine.html")
    assert (tmp_path / "mine.html").read_text() == "mine"


def test_the_scene_of_another_world_is_refused(smt, picture, val_scenes):
    with pytest.raises(InputError, match="is not about the pictures"):
        smt.explain(picture, "Is there a cube?", scenes=val_scenes)


def test_a_page_holds_none_of_a_photos_metadata():
    plain, tagged = Image.new("RGB", (900, 30)), Image.new("RGB", (900, 30))
    tagged.info = {"comment": b"at home", "xmp": b"<x>at home</x>"}
    assert drawing.embedded(tagged) == drawing.embedded(plain)


def test_a_match_that_is_left_out_is_not_shown(sets, scene):
    first, *_ = sets.ask(scene, "Do the cylinder and the sphere have the same size?").steps
    assert first.phrase == "the same size" and first.modules["match"] == 0
    assert first.modules["filter"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("question", "operation", "of_sets", "of_words"),
    [
        (
            "How many things are either cubes or spheres?",
            "either",
            "either (cubes) or (spheres) → count",
            "either (a cube) or (a sphere) → count",
        ),
        (
            "Are there more cubes than cylinders?",
            "more than",
            "(cubes) more than (cylinders)?",
            "(a cube) more than (a cylinder)?",
        ),
        (
            "How many things are both behind the cube and left of the sphere?",
            "both",
            "both (the cube → are both behind) and (the sphere → left of) → count",
            "both (a cube → behind) and (a sphere → left of) → count",
        ),
    ],
)
def test_the_program_is_given_in_one_line(sets, clevr, question, operation, of_sets, of_words):
    for predictor, program in ((sets, of_sets), (clevr, of_words)):
        it = predictor.explain(STILL_LIFE, question)
        assert it.outline.program == program
        assert program.replace("→", "->") in repr(it)
        assert f'<span class="chip">{operation}</span>' in it._repr_html_()


def test_idle_steps_are_not_shown_but_stay_in_the_answer(sets):
    it = sets.explain(STILL_LIFE, "What is the color of the thing in front of the cube?")
    assert [wording.phrase_of(it.words, own.places) for own in it.outline.steps] == [
        "the cube",
        "in front of",
    ]
    assert it.outline.idle == ["What is the color of the thing"] and len(it.steps) > 5


def test_every_change_of_the_selection_is_shown(sets, val_scenes, val_questions):
    scenes = {it["image_filename"]: it for it in json.loads(val_scenes.read_text())["scenes"]}
    for asked in val_questions[::5]:
        it = sets.explain(scenes[asked["image_filename"]], asked["question"])
        shown = [own.objects for own in it.outline.steps]
        assert all(own.objects in shown or all(own.objects) for own in it.steps)
        assert len(shown) < len(it.steps)


def test_the_selected_boxes_of_a_photograph_are_named(clevr):
    things = [
        Planted("cup, red", (0.1, 0.0, 0.2, 0.6)),
        Planted("laptop, gray", (0.9, 0.3, 1, 0.7)),
    ]
    page = asker(things, clevr)("What color is the cup left of the laptop?")._repr_html_()
    cards = page.split('<div class="card ')[1:]
    names = [re.findall(r'class="name".*?>(.*?)<', it) for it in cards]
    assert [*names[:2], names[-1]] == [[], ["gray laptop"], ["red cup"]]
    assert 'class="name"' not in clevr.explain(STILL_LIFE, "Is there a cube?")._repr_html_()
