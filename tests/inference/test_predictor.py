"""A loaded model: lists of questions, the forms of a picture, and its place in other functions."""

import dataclasses
import io
import json
import os
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import smtvqa
from smtvqa import InputError
from smtvqa.vision.detector.model import DetectorExtractor
from smtvqa.vision.images import load_image
from tests.support.feature_files import filled, tsv

QUESTIONS = [
    "How many things are there?",
    "Is there a fluffy cube?",
    "What color is the large thing that is left of the small sphere?",
    "Count the cubes.",
    "Are there more spheres than large metal things?",
]


@pytest.fixture(scope="module")
def clevr():
    return smtvqa.load()


@pytest.fixture(scope="module")
def pictures(pictured):
    return sorted((pictured / "images" / "val").glob("*.png"))


def numbers(answer):
    steps = [x for it in answer.steps for x in (*it.modules.values(), *it.objects)]
    return [answer.confidence, *steps]


@settings(max_examples=10)
@given(st.lists(st.sampled_from(QUESTIONS), max_size=6), st.integers(0, 19))
def test_a_list_is_answered_as_its_questions_are_alone(clevr, pictures, questions, number):
    together = clevr.ask(pictures[number], questions)
    for question, answer in zip(questions, together, strict=True):
        alone = clevr.ask(pictures[number], question)
        assert numbers(answer) == pytest.approx(numbers(alone), abs=1e-4)
        assert [(it.phrase, it.move) for it in answer.steps] == [
            (it.phrase, it.move) for it in alone.steps
        ]
        assert dataclasses.replace(answer, confidence=alone.confidence, steps=alone.steps) == alone


def test_a_list_of_several_batches_keeps_its_order(clevr, pictures):
    once = [(it.answer, len(it.steps)) for it in clevr.ask(pictures[0], QUESTIONS)]
    often = clevr.ask(pictures[0], pd.Series(QUESTIONS * 30))
    assert [(it.answer, len(it.steps)) for it in often] == once * 30
    with pytest.raises(InputError, match="question 2 of 2: the question has no words"):
        clevr.ask(pictures[0], [QUESTIONS[0], "?"])


def test_a_picture_is_extracted_once_and_never_stale(pictures, tmp_path, monkeypatch):
    calls, regions = [], DetectorExtractor.regions
    monkeypatch.setattr(DetectorExtractor, "regions", lambda *it: calls.append(1) or regions(*it))
    model, path = smtvqa.load(), shutil.copy(pictures[0], tmp_path / "a.png")
    first = model.ask(path, QUESTIONS)[0].objects
    assert model.explain(path, QUESTIONS[0]).objects == first
    assert len(calls) == 1

    before = path.stat()
    shutil.copy(pictures[1], path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert model.ask(path, QUESTIONS[0]).objects != first
    array = np.array(load_image(pictures[0]))
    assert model.ask(array, QUESTIONS[0]).objects == first
    array[:] = 0
    assert model.ask(array, QUESTIONS[0]).objects == []


def test_a_picture_may_be_bytes_or_an_open_file(clevr, pictures):
    content, answer = pictures[0].read_bytes(), clevr.ask(pictures[0], QUESTIONS[0])
    with pictures[0].open("rb") as file, pictures[0].open(encoding="utf-8") as text:
        for form in (content, bytearray(content), io.BytesIO(content), file, file):
            assert clevr.ask(form, QUESTIONS[0]) == answer
        assert clevr.explain(content, QUESTIONS[0]).picture == load_image(pictures[0])
        with pytest.raises(InputError, match="must be open, in the mode 'rb'"):
            clevr.ask(text, QUESTIONS[0])
    for wrong, message in [
        (file, "must be open"),
        (b"", "not a picture"),
        (content[:99], "damaged"),
    ]:
        with pytest.raises(InputError, match=f"^the picture: .*{message}"):
            clevr.ask(wrong, QUESTIONS[0])


def test_the_command_takes_several_questions(cli, pictures):
    alone = [cli("ask", pictures[0], it)[1] for it in QUESTIONS[:2]]
    assert cli("ask", pictures[0], *QUESTIONS[:2])[1] == "".join(alone)
    listed = json.loads(cli("ask", pictures[0], *QUESTIONS[:2], "--json")[1])
    assert listed[1] == json.loads(cli("ask", pictures[0], QUESTIONS[1], "--json")[1])
    code, _, error = cli("ask", pictures[0], *QUESTIONS[0].split())
    assert code == 2 and "in quotes" in error


def test_a_loaded_model_stands_in_for_its_folder(run, world, tmp_path):
    model = smtvqa.load(folder := shutil.copytree(run, tmp_path / "run"))
    (folder / "model.safetensors").unlink()  # so the weights must come from memory
    assert smtvqa.evaluate(model, world) == smtvqa.evaluate(run, world)
    assert smtvqa.predict(model, world) == smtvqa.predict(run, world)
    assert smtvqa.compare(world, [model]) == smtvqa.compare(world, [run])
    assert "Accuracy here" in smtvqa.report(model, out=tmp_path / "a.html", data=world).read_text()
    with torch.no_grad():
        model.model.head[-1].bias[0] = 1e6
    assert len({it["answer"] for it in smtvqa.predict(model, world)}) == 1
    last = smtvqa.evaluate(run, world, checkpoint="last")
    assert smtvqa.evaluate(model, world, checkpoint="last") == last


def test_a_loaded_model_keeps_its_options_and_a_call_changes_none(
    clevr, question_file, val_questions, val_scenes
):
    source = question_file([val_questions[0] | {"question": QUESTIONS[1]}])
    calls = [(clevr, True), (clevr, False), (smtvqa.load(guess=True), False)]
    results = [smtvqa.evaluate(it, source, scenes=val_scenes, guess=guess) for it, guess in calls]
    assert [it.declined for it in results] == [0, 1, 0]
    (row,) = results[1].rows
    assert (row["answer"], row["correct"], row["unknown_words"]) == (None, False, ["fluffy"])
    assert "fluffy" in row["reason"]


def test_rows_agree_with_the_figures_and_with_predict(run, world, val_questions):
    result = smtvqa.evaluate(run, world)
    frame = pd.DataFrame(result.rows)
    assert 0 < len(frame[frame.correct]) == result.correct < len(frame) == result.total
    assert frame.correct.equals(frame.answer == frame.truth)
    assert list(frame.truth) == [it["answer"] for it in val_questions]
    for column, scores in (("type", result.types), ("template", result.templates)):
        expected = {name: it.accuracy / 100 for name, it in scores.items()}
        assert frame.groupby(column).correct.mean().to_dict() == pytest.approx(expected)
    for row, record in zip(result.rows, smtvqa.predict(run, world), strict=True):
        assert row.items() >= record.items()


def test_rows_are_no_field_of_the_result(run, world, cli):
    result = smtvqa.evaluate(run, world)
    printed = json.loads(cli("evaluate", run, world, "--json")[1])
    assert "rows" not in printed
    assert json.loads(json.dumps(dataclasses.asdict(result))) == printed
    assert (
        pickle.loads(pickle.dumps(result)).rows == dataclasses.replace(result).rows == result.rows
    )


def test_rows_have_part_marks_and_name_trained_pictures(quick_train, tmp_path):
    answers = [["red"] * 10, ["red"] * 2 + ["blue"] * 8] * 2
    lines = [
        {"image": f"{n}.png", "question": "Why?", "answer": it} for n, it in enumerate(answers)
    ]
    source = tmp_path / "q.jsonl"
    source.write_text("\n".join(map(json.dumps, lines)))
    features = tsv(tmp_path, {n: filled(n) for n in range(4)})
    run = quick_train(tmp_path / "run", source, "smt-sets", 30, features=features).folder
    result = smtvqa.evaluate(run, source, features=features, split="all")
    frame = pd.DataFrame(result.rows)
    assert 0.6 in list(frame.correct.round(6))
    assert frame.correct.sum() == pytest.approx(result.correct)
    assert frame.on_trained_picture.sum() == result.on_trained_pictures == 3
