"""Without a preset, the data decides."""

import json

import pytest

import smtvqa
from smtvqa import InputError
from smtvqa.runs.run import Run
from tests.support.own_code import Halves


@pytest.fixture
def without_programs(pictured, question_file):
    """Twenty questions, of which some have an answer that no label gives."""

    def write(odd):
        path = pictured / "questions" / "CLEVR_val_questions.json"
        answers = [*["1999"] * odd, *["True", "no", "three", "12", "Red"] * 4]
        questions = [
            {"image_filename": it["image_filename"], "question": it["question"], "answer": answer}
            for it, answer in zip(
                json.loads(path.read_text())["questions"][:20], answers[:20], strict=True
            )
        ]
        return question_file(questions)

    return write


@pytest.mark.parametrize(
    ("odd", "options", "preset", "reason"),
    [
        (1, {"features": "scene"}, "smt-words", "the regions have labels, the questions no"),
        (0, {"features": "clevr"}, "smt-words", "the regions have labels"),
        (2, {"features": "scene"}, "smt-sets", "only 90% of the answers"),
        (0, {"features": Halves()}, "smt-sets", "the regions have no labels"),
        (0, {"features": "scene", "settings": {"learned_modules": 1}}, "smt-sets", "the given"),
    ],
)
def test_labels_and_answers_decide(
    without_programs, pictured, tmp_path, capsys, odd, options, preset, reason
):
    if options["features"] == "scene":
        options = options | {"scenes": pictured / "scenes" / "CLEVR_val_scenes.json"}
    else:
        options = options | {"images": pictured / "images" / "val"}
    run = smtvqa.train(without_programs(odd), tmp_path / "run", steps=1, **options).folder
    assert Run.open(run).config.preset == preset
    assert f"using --preset {preset}, for {reason}" in capsys.readouterr().err


def test_prepared_templates_keep_smt_sets(world, tmp_path, capsys):
    smtvqa.prepare(world, out=tmp_path / "data")
    smtvqa.train(tmp_path / "data", tmp_path / "run", steps=1)
    assert "using --preset smt-sets, for the questions have programs" in capsys.readouterr().err


def test_a_wrong_setting_is_told_before_the_data_is_read(tmp_path):
    with pytest.raises(InputError, match="setting 'stepz'"):
        smtvqa.train(tmp_path / "nowhere", tmp_path / "run", settings={"stepz": 1})
