"""A run reads a table as it did in training, and `predict` answers all of it."""

import json

import pytest

import smtvqa
from smtvqa import InputError
from smtvqa.runs.run import Run
from tests.support.own_data import colour_rows, table

HEADER = ("image", "question", "answer")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("remembered")


@pytest.fixture(scope="module")
def rows(folder):
    return colour_rows(folder, range(24))


@pytest.fixture(scope="module")
def train(quick_train, backbone):
    def call(source, out, steps=2, **options):
        options = {"preset": "smt-sets", "features": backbone} | options
        return quick_train(out, source, steps=steps, **options).folder

    return call


@pytest.fixture(scope="module")
def corrected(folder, rows):
    return table(folder / "q.csv", [(i, q, "wrong", a) for i, q, a in rows], (*HEADER, "fixed"))


@pytest.fixture(scope="module")
def run(train, corrected, folder):
    return train(corrected, folder / "run", 60, columns={"answer": "fixed"})


def test_every_command_reads_the_column_of_training(run, corrected, tmp_path):
    assert smtvqa.evaluate(run, corrected).accuracy == 100
    assert smtvqa.compare(corrected, [run])[0].accuracy.mean == 100
    page = smtvqa.report(run, out=tmp_path / "report.html", data=corrected).read_text("utf-8")
    assert "None on these questions" in page
    assert smtvqa.train(corrected, run, resume=True).val_accuracy == 100
    tuned = smtvqa.train(corrected, tmp_path / "tuned", from_run=run, steps=1).folder
    assert "wrong" not in Run.open(tuned).vocabulary.answers
    assert smtvqa.evaluate(run, corrected, columns={"answer": "answer"}).accuracy == 0


def test_a_table_without_that_column_goes_by_a_usual_name_that_was_not_rejected(
    run, train, corrected, folder, rows, tmp_path, capsys
):
    plain = table(folder / "plain.csv", rows)
    with pytest.raises(InputError, match=r"no column 'fixed', .* of 'answer'\. Choose with --col"):
        smtvqa.evaluate(run, plain)
    assert smtvqa.evaluate(run, plain, columns={"answer": "answer"}).accuracy == 100
    only = table(folder / "only.csv", rows, (*HEADER[:2], "fixed"))
    other = train(only, tmp_path / "other", columns={"answer": "fixed"})
    assert smtvqa.evaluate(other, plain).coverage == 100
    plain = table(plain, rows, (*HEADER[:2], "label"))
    assert smtvqa.evaluate(run, plain).accuracy == 100
    assert "the answer is read from the column 'label', not 'fixed'" in capsys.readouterr().err
    unanswered = table(folder / "asks.csv", [row[:2] for row in rows], HEADER[:2])
    assert [it["answer"] for it in smtvqa.predict(run, unanswered)] == [row[2] for row in rows]
    tuned = smtvqa.train(plain, tmp_path / "tuned", from_run=run, steps=1).folder
    assert smtvqa.evaluate(tuned, corrected).coverage == 100


def test_a_benchmark_stays_one(run, pictured):
    result = smtvqa.evaluate(run, pictured / "questions" / "CLEVR_val_questions.json")
    assert result.scoring == smtvqa.evaluate(run, pictured).scoring == "exact match"


def test_prepared_data_passes_its_columns_on(train, corrected, backbone, tmp_path):
    smtvqa.prepare(corrected, features=backbone, columns={"answer": "fixed"}, out=tmp_path / "data")
    assert smtvqa.evaluate(train(tmp_path / "data", tmp_path / "run"), corrected).coverage == 100


def test_a_column_that_is_added_later_takes_no_role_over(train, folder, rows, tmp_path):
    path = table(folder / "labels.csv", rows, (*HEADER[:2], "label"))
    run = train(path, tmp_path / "run")
    table(path, [(*row, "a guess") for row in rows], (*HEADER[:2], "label", "answer"))
    assert smtvqa.evaluate(run, path).coverage == 100


def test_runs_are_compared_against_one_column(run, train, corrected, tmp_path):
    runs = [run, train(corrected, tmp_path / "other")]
    with pytest.raises(InputError, match="Choose one with --column answer=NAME"):
        smtvqa.compare(corrected, runs)
    assert len(smtvqa.compare(corrected, runs, columns={"answer": "fixed"})) == 2


@pytest.mark.parametrize(
    ("named", "split", "total"),
    [
        ({"split": "north", "val_split": "south"}, "south", 3),
        ({"val_split": "test"}, "test", 4),
        ({"split": "north"}, "val", 5),
        ({"split": "test"}, "val", 1),
    ],
)
def test_the_splits_are_remembered(train, folder, rows, tmp_path, named, split, total):
    names = ["north"] * 6 + ["south"] * 3 + ["train"] * 6 + ["test"] * 4 + ["val"] * 5
    marked = [(*row, name) for row, name in zip(rows, names, strict=True)]
    path = table(folder / "splits.csv", marked, (*HEADER, "split"))
    run = train(path, tmp_path / "run", **named)
    result = smtvqa.evaluate(run, path)
    assert (result.split, result.total, result.chose_checkpoint) == (split, total, total)
    assert smtvqa.train(path, run, resume=True).steps == 2
    tuned = smtvqa.train(path, tmp_path / "tuned", from_run=run, steps=1).folder
    assert Run.open(tuned).data == Run.open(run).data
    assert smtvqa.evaluate(run, path, split="train").total == 6
    assert smtvqa.evaluate(run, table(folder / "whole.csv", rows[9:15]), split="all").total == 6


@pytest.mark.parametrize("is_prepared", [False, True])
def test_predict_answers_every_row_in_order(run, folder, rows, backbone, tmp_path, is_prepared):
    names = ["test", "train", "val", "train"] * 3
    marked = [(*row, name) for row, name in zip(rows, names, strict=False)]
    source = table(folder / "turns.csv", marked, (*HEADER, "split"))
    if is_prepared:
        smtvqa.prepare(source, features=backbone, out=tmp_path / "prepared")
        source = tmp_path / "prepared"
    smtvqa.predict(run, source, out=(out := tmp_path / "answers.jsonl"))
    records = [json.loads(line) for line in out.read_text().splitlines()]
    assert [(it["id"], it["image"], it["answer"], it["set"]) for it in records] == [
        (str(n), image, answer, name) for n, (image, _, answer, name) in enumerate(marked)
    ]
    assert [it["image"] for it in smtvqa.predict(run, source, split="test")] == [
        row[0] for row in marked[::4]
    ]
    for split, total in [(None, 3), ("train", 6)]:
        assert smtvqa.score(out, source, split=split).correct == total


def test_predict_keeps_the_rows_of_a_split_whose_pictures_are_missing(run, folder, rows):
    marked = [("gone.png", "Why?", "no", "test"), (*rows[0], "train")]
    path = table(folder / "gaps.csv", marked, (*HEADER, "split"))
    assert [it["answer"] for it in smtvqa.predict(run, path, skip_unusable=True)] == [None, "red"]
