import json
import os
import shutil
import statistics
import subprocess
import sys

import pytest

import smtvqa
from smtvqa import InputError
from smtvqa.core.schema import CLOSURE_TESTS
from smtvqa.datasets.scoring import Score, question_type
from smtvqa.runs.checkpoints import read_tensors, write_tensors


@pytest.fixture
def answered_by_run(run, world, val_questions):
    """The val questions, each with the run's own answer as the truth."""
    given = smtvqa.predict(run, world)
    return [q | {"answer": p["answer"]} for q, p in zip(val_questions, given, strict=True)]


def wrong(questions):
    return [q | {"answer": "no" if q["answer"] == "yes" else "yes"} for q in questions]


@pytest.mark.parametrize("batch_size", [1, 3, 7, 64])
def test_the_score_does_not_depend_on_the_batch_size(
    run, answered_by_run, question_file, val_scenes, batch_size
):
    source = question_file(answered_by_run[:6] + wrong(answered_by_run[6:10]))
    result = smtvqa.evaluate(run, source, scenes=val_scenes, batch_size=batch_size)
    assert (result.correct, result.total, result.accuracy) == (6, 10, 60)


def test_answers_unseen_in_training_count_as_wrong(run, answered_by_run, question_file, val_scenes):
    unseen = [
        q | {"answer": a}
        for q, a in zip(answered_by_run[7:], ["teal", "<unk>", "99"], strict=False)
    ]
    result = smtvqa.evaluate(run, question_file(answered_by_run[:7] + unseen), scenes=val_scenes)
    assert (result.correct, result.total, result.coverage) == (7, 10, 70)


def test_closure_is_the_unweighted_mean_of_its_tests(
    run, answered_by_run, question_file, val_scenes, tmp_path
):
    for test in CLOSURE_TESTS:
        right = answered_by_run[:1] if test != "or_mat" else []
        question_file(right or wrong(answered_by_run[:20]), f"closure/{test}_test.json")
        question_file(answered_by_run[:2], f"closure/{test}_val.json")
        question_file(answered_by_run[:3], f"closure/{test}_baseline.json")
    result = smtvqa.evaluate(run, tmp_path / "closure", scenes=val_scenes)
    assert (result.split, result.correct, result.total) == ("test", 6, 26)
    assert result.accuracy == pytest.approx(600 / 7)
    assert {n: s.accuracy for n, s in result.sets.items()} == {
        test: 100 * (test != "or_mat") for test in CLOSURE_TESTS
    }

    for path in tmp_path.glob("closure/*_test.json"):
        path.unlink()
    assert smtvqa.evaluate(run, tmp_path / "closure", scenes=val_scenes).total == 14


def test_a_moved_run_answers_the_same_in_another_process(
    run, world, val_questions, val_scenes, question_file, tmp_path
):
    before = {p["id"]: p for p in smtvqa.predict(run, world)}
    few = [q for q in reversed(val_questions) if q["answer"] in ("no", "1")]
    moved, out = shutil.copytree(run, tmp_path / "moved"), tmp_path / "answers.jsonl"
    command = ["predict", moved, question_file(few), "--scenes", val_scenes, "--out", out]
    fresh = {"PYTHONHASHSEED": "7", "SMTVQA_CACHE": str(tmp_path / "empty")}
    subprocess.run([sys.executable, "-m", "smtvqa", *command], env=os.environ | fresh, check=True)

    after = [json.loads(line) for line in out.read_text().splitlines()]
    assert [p["id"] for p in after] == [str(q["question_index"]) for q in few]
    for each in after:
        assert each["answer"] == before[each["id"]]["answer"]
        assert each["confidence"] == pytest.approx(before[each["id"]]["confidence"], abs=1e-4)


def test_ask_agrees_with_predict(run, world, val_scenes):
    scenes = {s["image_filename"]: s for s in json.loads(val_scenes.read_text())["scenes"]}
    predictor = smtvqa.load(run, guess=True)
    for record in smtvqa.predict(run, world)[::25]:
        answer = predictor.ask(scenes[record["image"]], record["question"])
        assert answer.answer == record["answer"]
        assert answer.confidence == pytest.approx(record["confidence"], abs=1e-4)


def test_odd_questions_get_an_answer_or_a_message(run, val_scenes):
    predictor, scene = smtvqa.load(run, guess=True), json.loads(val_scenes.read_text())["scenes"][0]
    for question in ["Count the teal cubes.", "Cuont the cbues", "Count the cubés", "Any 🙂?"]:
        assert predictor.ask(scene, question).answer in predictor.run.vocabulary.answers
    assert predictor.ask(scene, "Count the teal cubes!").unknown_words == ["teal"]
    assert predictor.ask(scene, " Count  the cubes.") == predictor.ask(scene, "Count the cubes.")
    with pytest.raises(InputError, match="the question has no words"):
        predictor.ask(scene, "")


def test_the_vocabulary_comes_from_the_train_split_alone(quick_train, world, tmp_path):
    path = shutil.copytree(world, tmp_path / "world") / "questions" / "CLEVR_val_questions.json"
    content = json.loads(path.read_text())
    for question in content["questions"]:
        question |= {"question": "Is it teal?", "answer": "teal"}
    path.write_text(json.dumps(content))
    folder = quick_train(tmp_path / "run", tmp_path / "world").folder
    for name in ("tokenizer.json", "vocabulary.json"):
        text = (folder / name).read_text("utf-8")
        assert "cube" in text and "teal" not in text


def test_another_parser_is_refused_by_name_and_rebuilds_the_cache(
    run, world, tmp_path, monkeypatch, capsys
):
    parser = shutil.copytree(os.environ["SMTVQA_PARSER"], tmp_path / "parser")
    meta = json.loads((parser / "meta.json").read_text("utf-8"))
    (parser / "meta.json").write_text(json.dumps(meta | {"version": "9.9.9"}))
    smtvqa.prepare(world)
    assert "preparing" not in capsys.readouterr().err

    monkeypatch.setenv("SMTVQA_PARSER", str(parser))
    for use in (lambda: smtvqa.evaluate(run, world), lambda: smtvqa.load(run)):
        with pytest.raises(InputError, match=r"en_core_web_sm-3\.8\.0.*en_core_web_sm-9\.9\.9"):
            use()
    smtvqa.prepare(world)
    assert capsys.readouterr().err.count("preparing") == 2


def test_compare_gives_mean_spread_and_run_count(quick_train, world, tmp_path):
    runs = [quick_train(tmp_path / str(seed), seed=seed).folder for seed in range(3)]
    other = quick_train(tmp_path / "other", settings={"modules": 1}).folder
    scores = [smtvqa.evaluate(run, world).accuracy for run in runs]
    three, one = smtvqa.compare(world, [*runs, other])
    assert (three.name, three.seeds) == ("smt-tiny modules=2", [0, 1, 2])
    assert three.accuracy.mean == pytest.approx(statistics.mean(scores))
    assert three.accuracy.std == pytest.approx(statistics.stdev(scores))
    assert (one.name, one.accuracy.std) == ("smt-tiny modules=1", None)


def test_a_checkpoint_without_one_tensor_is_refused(run, world, tmp_path):
    path = shutil.copytree(run, tmp_path / "run") / "model.safetensors"
    tensors, notes = read_tensors(path)
    del tensors["head.0.bias"]
    write_tensors(path, tensors, notes)
    with pytest.raises(InputError, match=r"(?s)does not fit.*head\.0\.bias"):
        smtvqa.evaluate(path.parent, world)


@pytest.mark.parametrize("other", [{"seed": 1}, {"settings": {"learning_rate": 0.02}}])
def test_another_runs_last_checkpoint_is_never_scored(quick_train, world, tmp_path, other):
    own, foreign = quick_train(tmp_path / "own").folder, quick_train(tmp_path / "b", **other).folder
    assert smtvqa.evaluate(own, world, checkpoint="last", guess=True).total == 200
    shutil.copy(foreign / "last.safetensors", own)
    with pytest.raises(InputError, match=r"last\.safetensors is from a run with another"):
        smtvqa.evaluate(own, world, checkpoint="last")
    with pytest.raises(InputError, match=r"last\.safetensors is from a run with another"):
        smtvqa.train(world, own, resume=True)


def test_output_that_is_not_finite_is_never_scored(run, world, tmp_path):
    path = shutil.copytree(run, tmp_path / "run") / "model.safetensors"
    tensors, notes = read_tensors(path)
    tensors["head.0.bias"][0] = float("nan")
    write_tensors(path, tensors, notes)
    with pytest.raises(InputError, match="not finite"):
        smtvqa.evaluate(path.parent, world)


def test_unknown_words_are_reported(run, question_file, val_questions, val_scenes, capsys):
    texts = ["Count the teal cubes.", "Count the cubes."]
    source = question_file(
        [val_questions[0] | {"question": text, "question_index": text} for text in texts]
    )
    assert smtvqa.evaluate(run, source, scenes=val_scenes).with_unknown_words == 50
    assert "1 of 2 questions have words" in capsys.readouterr().err
    records = smtvqa.predict(run, source, scenes=val_scenes)
    assert [record["unknown_words"] for record in records] == [["teal"], []]


@pytest.mark.parametrize(
    ("name", "change"), [("run.json", {"data": {}}), ("vocabulary.json", {"answers": None})]
)
def test_a_damaged_run_is_named(run, world, tmp_path, name, change):
    path = shutil.copytree(run, tmp_path / "run") / name
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match="is damaged"):
        smtvqa.evaluate(path.parent, world)


def test_predictions_never_replace_a_file(run, world, tmp_path):
    out = tmp_path / "answers.txt"
    records = smtvqa.predict(run, world, out=out, format="clevr")
    with pytest.raises(InputError, match="already exists"):
        smtvqa.predict(run, world, out=out)
    assert out.read_text().splitlines() == [record["answer"] for record in records]


def test_wilson_intervals_match_worked_values():
    assert Score.of([True] * 81 + [False] * 182).interval == pytest.approx((25.53, 36.62), abs=0.01)
    assert Score.of([True] * 20).interval == pytest.approx((83.89, 100), abs=0.01)


@pytest.mark.parametrize(
    ("function", "answer", "kind"),
    [
        ("equal_integer", "no", "compare number"),
        ("equal_color", "no", "compare attribute"),
        ("query_size", "small", "query attribute"),
        ("exist", "no", "exist"),
        (None, "3", "number answer"),
    ],
)
def test_question_types(function, answer, kind):
    assert question_type(function, answer) == kind
