import json

import numpy as np
import pytest

import smtvqa
from smtvqa import InputError
from smtvqa.core.schema import Step
from smtvqa.data.source import Source
from smtvqa.data.spec import InputSpec
from smtvqa.datasets.layouts import read_questions
from smtvqa.datasets.scenes import read_scenes

ASKED = {"image_filename": "CLEVR_val_000000.png", "question": "Any cubes?"}


def test_both_spellings_of_a_program_are_one(question_file):
    steps = [("scene", [], []), ("filter_shape", [0], ["cube"]), ("exist", [1], [])]
    questions = [
        ASKED | {"program": [dict(zip(keys, step, strict=True)) for step in steps]}
        for keys in [("function", "inputs", "value_inputs"), ("type", "inputs", "side_inputs")]
    ]
    expected = (Step("scene"), Step("filter_shape", (0,), ("cube",)), Step("exist", (1,)))
    examples = read_questions(question_file(questions))
    assert [example.program for example in examples] == [expected, expected]


def test_answers_of_any_json_type_get_clevrs_spelling(question_file):
    path = question_file(
        [ASKED | {"answer": a} for a in (True, False, 3, 0, 1, "3", 2.0, "True", " Red\n", "")]
    )
    answers = [example.answer for example in read_questions(path)]
    assert answers == ["yes", "no", "3", "0", "1", "3", "2", "yes", "red", None]


@pytest.mark.parametrize(
    ("given", "ids"), [([7, 5], ["7", "5"]), ([7, 7], ["0", "1"]), ([None, None], ["0", "1"])]
)
def test_ids_are_unique(question_file, given, ids):
    path = question_file([ASKED | {"question_index": index} for index in given])
    assert Source(path).table("all")[0]["id"].to_pylist() == ids


def test_a_direction_must_have_length_one(val_scenes, tmp_path):
    content = json.loads(val_scenes.read_text())
    content["scenes"][1]["directions"]["right"] = [0, 0, 0]
    (tmp_path / "bad.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"scenes\[1\]: the direction 'right' must have length"):
        read_scenes(tmp_path / "bad.json")


def test_a_file_without_answers_serves_predict_only(question_file, run, val_scenes):
    path = question_file([ASKED, ASKED])
    assert [p["id"] for p in smtvqa.predict(run, path, scenes=val_scenes)] == ["0", "1"]
    with pytest.raises(InputError, match="no question has an answer, so it serves only for"):
        smtvqa.evaluate(run, path, scenes=val_scenes)


def test_both_spellings_of_relationships_are_one(val_scenes, tmp_path):
    renamed = tmp_path / "scenes.json"
    renamed.write_text(val_scenes.read_text().replace('"relationships"', '"relations"'))
    assert read_scenes(renamed) == read_scenes(val_scenes)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_an_editor_saves_it_reads_the_same(question_file, tmp_path, encoding):
    clean = question_file([ASKED | {"question": "Any café?"}])
    (tmp_path / "saved").mkdir()
    saved = tmp_path / "saved" / clean.name
    text = json.dumps(json.loads(clean.read_text()), indent=2, ensure_ascii=False)
    saved.write_text(text, encoding, newline="\r\n")
    assert read_questions(saved) == read_questions(clean)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"questions": [\n{"a"', r"bad\.json, line 2, column 5: not valid JSON"),
        ("[]", "the table has no rows"),
        ('{"questions": []}', "list is empty"),
        (json.dumps({"questions": [ASKED, {"question": "Why?"}]}), r"\[1\]: 'image_filename' is"),
        (json.dumps({"questions": [ASKED | {"answer": [1]}]}), r"questions\[0\]: the answer"),
        (json.dumps({"questions": [ASKED | {"answer": "\ud83d"}]}), "not valid Unicode"),
        (json.dumps({"questions": [ASKED | {"set": ["a"]}]}), "'set' must be text"),
        ('{"info": ' + "1" * 5000 + "}", "too long a number"),
        (json.dumps({"questions": [ASKED | {"question": 4}]}), "'question' must be text"),
    ],
)
def test_a_bad_question_file_is_named_with_place_and_cause(tmp_path, content, message):
    (tmp_path / "bad.json").write_text(content)
    with pytest.raises(InputError, match=message):
        read_questions(tmp_path / "bad.json")


def test_a_bad_object_is_named_with_place_and_cause(val_scenes, tmp_path):
    content = json.loads(val_scenes.read_text())
    content["scenes"][4]["objects"][2]["3d_coords"] = [1, 2]
    (tmp_path / "bad.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"scenes\[4\]: object 2: '3d_coords' must be three"):
        read_scenes(tmp_path / "bad.json")


def test_questions_find_their_scene_by_name_not_by_place(world, val_scenes, tmp_path):
    content = json.loads(val_scenes.read_text())
    sizes = {s["image_filename"]: len(s["objects"]) for s in content["scenes"]}
    content["scenes"].reverse()
    (tmp_path / "reversed.json").write_text(json.dumps(content))
    split = Source(world, InputSpec.of(scenes=tmp_path / "reversed.json")).split("val")
    found = split.region_counts
    assert found.tolist() == [sizes[image] for image in split.column("image")]


def test_scenes_of_another_world_are_refused(world, tmp_path):
    smtvqa.generate(tmp_path / "other", scenes=1, seed=1)
    with pytest.raises(InputError, match="is not about the scenes in"):
        smtvqa.prepare(world, scenes=tmp_path / "other/scenes/CLEVR_val_scenes.json")


def test_an_edited_source_is_prepared_again(question_file, val_scenes):
    for answer in ("yes", "no"):
        source = Source(
            question_file([ASKED | {"answer": answer}]), InputSpec.of(scenes=val_scenes)
        )
        assert source.split("all").column("answer") == [answer]


@pytest.mark.parametrize("pattern", ["*.parquet", "features.f16", "pictures.jsonl", "notes.json"])
def test_a_damaged_cache_is_rebuilt(question_file, val_scenes, tmp_path, monkeypatch, pattern):
    monkeypatch.setenv("SMTVQA_CACHE", str(tmp_path / "cache"))
    questions, inputs = question_file([ASKED | {"answer": "kept"}]), InputSpec.of(scenes=val_scenes)
    features = np.array(Source(questions, inputs).split("all").regions.features)
    paths = list(tmp_path.glob(f"cache/**/{pattern}"))
    assert paths
    for path in paths:
        path.write_bytes(path.read_bytes()[:-9])
    again = Source(questions, inputs).split("all")
    assert again.column("answer") == ["kept"]
    assert np.array_equal(again.regions.features, features)
