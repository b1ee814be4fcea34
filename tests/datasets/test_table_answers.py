"""One answer in several spellings, several answers to one question, and questions in English."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smtvqa
from smtvqa import InputError
from smtvqa.data.questions import Questions
from smtvqa.datasets.scoring import answer_key
from smtvqa.datasets.tables.rules import SeveralAnswersRule, TableRule
from smtvqa.runs.run import Run
from smtvqa.text.parser import foreign_places
from tests.support.own_data import colour_rows, table

ANSWERS = [
    ["3", "three", "Three.", "3.", "3.0", "3.00", "THREE!", "\uff13"],
    ["0", "zero"],
    ["21", "twenty-one", "Twenty one"],
    ["100", "a hundred", "one hundred", "hundred"],
    ["105", "one hundred and five"],
    ["1250", "1,250", "1,250.00", "one thousand two hundred fifty", "twelve hundred and fifty"],
    ["2 dogs", "Two  dogs."],
    ["yes", "Yes.", "yes!", "TRUE", "True", '"yes"', "\u201cYes.\u201d", "\uff59\uff45\uff53"],
    ["no", "false", "'No'."],
    ["2.5", "2.50"],
    ["-3", "-3.0", "\u22123"],
    ["men's", "men\u2019s"],
    *([it] for it in ["2.05", "30", "22", "2²", "1.2.1", "1.2.10", '5"', "true north"]),
    *([it] for it in ["007", "7", "None", "NA", "C++", "C#", "C", "3.5", "35", "3%"]),
    *([it] for it in [".5", "5", "?", "!", "often", "1 2", "12", "1,2", "few hundred"]),
]


def test_spellings_are_one_answer_only_within_their_group():
    keys = [set(map(answer_key, group)) for group in ANSWERS]
    assert [len(it) for it in keys] == [1] * len(ANSWERS)
    assert len(set.union(*keys)) == len(ANSWERS)


@pytest.fixture
def train(quick_train, backbone, tmp_path):
    def call(source, name="run", **options):
        options = {"preset": "smt-sets", "features": backbone, "steps": 3} | options
        return Run.open(quick_train(tmp_path / name, source, **options).folder)

    return call


def counting(folder, name, answers):
    rows = colour_rows(folder, range(12))
    return table(
        folder / name,
        [(it[0], "How many?", answers[n % len(answers)]) for n, it in enumerate(rows)],
    )


def test_counts_in_words_train_as_digits_do(train, tmp_path):
    digits = train(counting(tmp_path, "digits.csv", ["1", "2", "3", "2"]), "digits")
    words = train(counting(tmp_path, "words.csv", ["One.", "two", "three", "2"]), "words")
    assert words.vocabulary.sizes.numerals == (1, 2, 3)
    for name in ("model.safetensors", "vocabulary.json"):
        assert (digits.folder / name).read_bytes() == (words.folder / name).read_bytes()


def test_a_run_that_has_a_count_as_a_word_keeps_it_until_it_is_fine_tuned(train, tmp_path):
    path = counting(tmp_path, "q.csv", ["2"])
    lists = train(path).folder / "vocabulary.json"
    lists.write_text(json.dumps(json.loads(lists.read_text()) | {"answers": ["two"], "counts": []}))
    assert Run.open(lists.parent).vocabulary.sizes.numerals == (None,)
    assert {it["answer"] for it in smtvqa.predict(lists.parent, path)} == {"two"}
    assert smtvqa.evaluate(lists.parent, path).accuracy == 100
    tuned = smtvqa.train(path, tmp_path / "tuned", from_run=lists.parent, steps=1).folder
    assert Run.open(tuned).vocabulary.sizes.numerals == (2,)


@pytest.mark.parametrize(
    ("cells", "answers"),
    [(["TRUE", "FALSE"], ["FALSE", "TRUE"]), (["TRUE", "yes", "False", "no"], ["no", "yes"])],
)
def test_true_is_yes_and_keeps_its_spelling_where_it_has_no_other(train, tmp_path, cells, answers):
    run = train(counting(tmp_path, "q.csv", cells))
    assert run.vocabulary.answers == answers
    other = counting(tmp_path, "other.csv", ["yes", "no"])
    assert smtvqa.evaluate(run.folder, other, split="all").coverage == 100


def scored(tmp_path, rows, answers):
    asked = {"image": "a.png", "question": "Why?"}
    pq.write_table(pa.Table.from_pylist([asked | it for it in rows]), tmp_path / "q.parquet")
    (tmp_path / "given.txt").write_text("\n".join(answers))
    return smtvqa.score(tmp_path / "given.txt", tmp_path / "q.parquet")


@pytest.mark.parametrize(
    ("references", "answer", "percent"),
    [
        (["2"] * 9 + ["3"], "three", 30),
        (["2"] * 7 + ["3", "three", "3."], "3", 90),
        (["Two"] * 10, "2", 100),
        (["t shirt"] * 4 + ["top"] * 6, "T-shirt", 100),
        (["A"] * 10, "the", 0),
        (["sofa", "couch"], "Couch", 100),
        (["red", "red", "pink"], "pink", 50),
        (["red", "red", "pink"], "blue", 0),
        (["Twenty-one."], "21", 100),
    ],
)
def test_several_answers_have_the_marks_worked_by_hand(tmp_path, references, answer, percent):
    assert scored(tmp_path, [{"answers": references}], [answer]).accuracy == percent


@pytest.mark.parametrize(
    ("answer", "answers", "percent"),
    [
        ("red", ["red"] * 7 + ["pink"] * 3, 90),
        ("blue", ["red"] * 7 + ["pink"] * 3, 0),
        ("red", ["red", "pink", *"abcdefgh"], 0),
        ("red", ["red", "pink"], 0),
    ],
)
def test_ten_answers_count_beside_the_commonest(tmp_path, answer, answers, percent):
    assert scored(tmp_path, [{"answer": answer, "answers": answers}], ["pink"]).accuracy == percent


def test_a_group_is_one_in_any_spelling(tmp_path):
    rows = [{"answer": "a", "type": it, "set": it} for it in ("Café", "cafe\u0301.", "Tea")]
    result = scored(tmp_path, rows, ["a", "b", "a"])
    for groups in (result.types, result.sets):
        assert {name: it.accuracy for name, it in groups.items()} == {"Café": 50, "Tea": 100}


def test_vqa_as_a_table_keeps_its_official_rule(tmp_path):
    rows = [
        {"answers": [{"answer": it} for it in ten], "multiple_choice_answer": ten[0]}
        | {"answer_type": kind, "question_type": "what"}
        for ten, kind in [(["2"] * 8 + ["3"] * 2, "number"), (["black"] * 10, "other")]
    ]
    result = scored(tmp_path, rows, ["three", "Black."])
    assert {name: it.accuracy for name, it in result.types.items()} == {"number": 60, "other": 0}
    assert result.scoring.startswith("VQA's official")


SPELT = st.sampled_from(["2", "two", "Two.", "a cat", "cat", "t-shirt", "t shirt", "a"])


@given(
    st.lists(st.lists(SPELT, min_size=1, max_size=11), min_size=1, max_size=4),
    st.lists(SPELT, min_size=1, unique=True),
    st.sampled_from([TableRule(), SeveralAnswersRule()]),
)
def test_each_soft_target_is_what_its_answer_would_score(lists, answers, rule):
    questions = pa.table({"answer": [it[0] for it in lists], "references": lists})
    soft_targets = rule.soft_targets(questions, answers)
    for number, answer in enumerate(answers):
        earned = soft_targets.earned(np.full(len(lists), number))
        assert earned.tolist() == rule.marks(questions, [answer] * len(lists))


def test_a_run_learns_each_of_several_answers_by_its_share(train, tmp_path):
    ten = str(np.array(["dark"] * 8 + ["dim"] * 2))
    path = table(tmp_path / "q.csv", [(i, q, ten) for i, q, _ in colour_rows(tmp_path, range(10))])
    run = train(path, preset="question-only", steps=80)
    assert run.vocabulary.answers == ["dark", "dim"]
    first, *_ = smtvqa.predict(run.folder, path)
    assert (first["answer"], first["confidence"]) == ("dark", pytest.approx(1 / 1.6, abs=0.05))


FOREIGN = [
    ["Welche Farbe hat das Auto?", "Wie viele Schrauben?"],
    ["¿De qué color es el coche?", "¿Cuántas sillas hay?"],
    ["Is er een rode auto?", "Hoeveel stoelen zijn er?"],
    ["这辆车是什么颜色？", "What colour is it?", "Is it open?"],  # noqa: RUF001
    ["Какого цвета?"],
]
TERSE = ["Cardiomegaly?", "wat colr iz teh car", "Quercus robur leaf?", "Lionel Messi visible?"]
TERSE += ["Ductal carcinoma in situ?", "count RBC WBC", "Does it say 出口?", "2+2?", "Is it café?"]


def test_other_languages_are_told_from_terse_english():
    assert [foreign_places(it) for it in FOREIGN] == [[0, 1], [0, 1], [0, 1], [0], [0]]
    assert foreign_places(FOREIGN[3], known={"这是什么车"}) == []
    assert foreign_places([*TERSE, "Pasta al pomodoro?"]) == []


def test_another_language_is_refused_unless_the_run_knows_it(train, tmp_path, monkeypatch, capsys):
    rows = [(i, FOREIGN[0][0], a) for i, _, a in colour_rows(tmp_path, range(4))]
    path = table(tmp_path / "q.csv", rows)
    with pytest.raises(InputError, match=r"q\.csv, row 2: 'Welche .* must be in English"):
        train(path)
    assert "extracting" not in capsys.readouterr().err
    with monkeypatch.context() as unchecked:
        unchecked.setattr(Questions, "require_english", lambda *_: None)
        run = train(path)
    assert len(smtvqa.predict(run.folder, path)) == 4
    assert smtvqa.train(path, run.folder, resume=True).steps == 3
