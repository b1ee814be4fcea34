"""When a run declines, what it says, and what each command makes of that."""

import json
from dataclasses import replace

import pytest

import smtvqa
from smtvqa.core.batch import Doubt
from tests.support.training import TRAINED_SETS


def thing(x, size, color, shape):
    labels = {"size": size, "color": color, "material": "metal", "shape": shape}
    return labels | {"3d_coords": [x, 0, 0.7], "pixel_coords": [240 + 40 * x, 160, 10]}


SCENE = {
    "objects": [
        thing(-2, "large", "red", "cube"),
        thing(0, "large", "blue", "cube"),
        thing(2, "small", "green", "sphere"),
    ],
    "directions": {"right": [1, 0, 0], "behind": [0, 1, 0]},
}


@pytest.fixture(scope="module")
def sets():
    return smtvqa.load(TRAINED_SETS)


def test_a_description_that_nothing_fits_is_quoted(sets):
    explanation = sets.explain(SCENE, "What size is the cube left of the Yellow sphere?")
    assert explanation.reason == (
        'There is no "Yellow sphere" in the picture. It sees a small green metal sphere, a large '
        'red metal cube, a large blue metal cube. Ask "Is there a Yellow sphere?", or describe '
        "another object."
    )
    assert (explanation.answer, explanation.confidence, explanation.likeliest) == (None, 0, {})
    assert repr(explanation).startswith("1.  the Yellow sphere")
    assert "None" not in explanation._repr_html_()
    assert sets.ask(SCENE, "Is there a yellow sphere?").answer == "no"


def test_several_objects_stop_an_answer_only_if_they_disagree(sets):
    color, size = sets.ask(SCENE, ["What color is the cube?", "What size is the cube?"])
    assert color.reason.startswith(
        '2 objects fit "the cube", and they give different answers (blue, red). Say which one'
    )
    assert (size.answer, size.doubt) == ("large", None)


def test_a_plural_that_asks_about_kinds_is_not_read_as_its_singular(sets):
    assert "'colors' (it knows 'color')" in sets.ask(SCENE, "How many colors are there?").reason


def test_new_spellings_and_harmless_words_change_nothing(sets):
    plain = sets.ask(SCENE, "What is the color of the sphere?")
    wordy = sets.explain(SCENE, "Please, what's the colour of the shpere in this photo? Thanks!")
    assert (wordy.answer, wordy.confidence, wordy.steps) == ("green", plain.confidence, plain.steps)
    assert wordy.read_as == {"'s": "is", "colour": "color", "shpere": "sphere"}
    assert (wordy.ignored, wordy.unknown_words) == (["please", "in this photo", "thanks"], [])
    assert [wordy.words[n].text for n in wordy.step_words[0]] == [" the", " shpere"]
    assert sets.ask(SCENE, "Thanks!").unknown_words == ["thanks"]


def test_a_word_that_is_left_out_leaves_a_parse_of_the_others(run, split_of):
    split = split_of(["Count the cubes.", "Could you tell me how many cubes there are?"])
    parses = smtvqa.load(run).encoder.read(split).split.questions.to_pylist()
    assert parses[0] == split.questions.to_pylist()[0]
    assert parses[1]["words"] == ["how", "many", "cubes", "there", "are", "?"]
    assert parses[1]["heads"] == [1, 2, 4, 4, 4, 4]


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("nothing fits", 'There is no "red cbue" in the picture. It sees a large red metal cube,'),
        ("several fit", '3 objects fit "the red cbue", and they give different answers (0, 1).'),
        ("tie", 'There is a tie for "the red cbue" (0, 1).'),
        ("not understood", 'It does not understand "the red cbue" in this question. Ask one thing'),
    ],
)
def test_a_models_doubt_is_put_in_the_users_words(run, kind, reason):
    models = smtvqa.load(run), smtvqa.load(run, guess=True)
    tokenizer = models[0].run.vocabulary.tokenizer
    before, own = (sum(map(len, tokenizer.encode(it))) for it in (["is"], ["the", "red", "cube"]))
    doubt = Doubt(kind, tuple(range(before, before + own)), 3, (0, 1))
    for it in models:
        it.model.register_forward_hook(lambda *given: replace(given[2], doubts=[doubt]))
    declined, guessed = (it.ask(SCENE, "Please, is the red cbue large?") for it in models)
    assert declined.answer is None and declined.reason.startswith(reason) and declined.steps
    assert (guessed.reason, guessed.doubt) == (None, declined.reason) and guessed.answer


def test_any_run_declines_when_asked_unless_it_is_to_guess(run, cli, val_scenes):
    question = "Count the things that are not spheres."
    assert "never learned the word 'not'. Try" in smtvqa.load(run).ask(SCENE, question).reason
    assert smtvqa.load(run, guess=True).ask(SCENE, question).answer is not None
    command = "explain", "CLEVR_val_000000.png", question, "--run", run, "--scenes", val_scenes
    assert cli(*command)[1].startswith("No answer.")
    assert "confidence" in cli(*command, "--guess")[1]


def test_evaluate_gives_both_figures_whichever_way_it_scores(sets, run, cli, tmp_path):
    truths = {
        "How many cubes are there?": "2",
        "How many spheres are there?": "2",  # which is wrong
        "How many lovely cubes are there?": "2",
        "What color is the yellow cube?": "none",
    }
    asked = [{"image_filename": "a.png", "question": q, "answer": a} for q, a in truths.items()]
    source, scenes = tmp_path / "questions.json", tmp_path / "scenes.json"
    source.write_text(json.dumps({"questions": asked}))
    scenes.write_text(json.dumps({"scenes": [SCENE | {"image_filename": "a.png"}]}))

    declining, guessing = (
        smtvqa.evaluate(sets, source, scenes=scenes, guess=it) for it in (False, True)
    )
    assert [(it.accuracy, it.declined) for it in (declining, guessing)] == [(25, 2), (50, 0)]
    for it in (declining, guessing):
        assert (it.guessing.accuracy, it.answered, it.among_answered.accuracy) == (50, 50, 50)
        assert [row["guess_correct"] for row in it.rows] == [True, False, True, False]
        assert [bool(row["doubt"]) for row in it.rows] == [False, False, True, True]
    assert (declining.rows[2]["answer"], declining.rows[2]["guess"]) == (None, "2")

    own = smtvqa.evaluate(run, source, scenes=scenes)  # it lacks the setting `decline`
    assert (own.declined, own.accuracy) == (0, own.guessing.accuracy) and own.answered < 100
    assert all(it["answer"] for it in smtvqa.predict(run, source, scenes=scenes))
    command = "evaluate", sets.run.folder, source, "--scenes", scenes
    assert "it answers 50.0%, and has 50.0% of those right" in cli(*command)[1]
    assert json.loads(cli(*command, "--json")[1])["among_answered"]["total"] == 2
