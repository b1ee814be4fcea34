"""What a table's cells may hold besides one text, and the formats that hold it."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import smtvqa
from smtvqa import InputError
from smtvqa.data.source import Source
from smtvqa.datasets.layouts import read_questions
from smtvqa.datasets.tables.columns import unprinted
from tests.support.own_data import picture, table, workbook

HEADER = ["image", "question", "answer"]


def png(number, side=8):
    pixels = np.random.default_rng(number).integers(0, 256, (side, side, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def as_json(path, value):
    path.write_text(json.dumps(value))
    return path


def triples(path):
    return [[it.image, it.question, it.answer] for it in read_questions(path)]


ITEMS = st.text("ab 7,'\"[]():\\é猫\n", max_size=6)
PRINTERS = [
    str,
    json.dumps,
    lambda it: str(np.array(it)),
    lambda it: repr(np.array(it)),
    lambda it: repr(np.array(it, object)),
    lambda it: str(list(np.array(it))),
]


@given(
    st.lists(ITEMS, min_size=1, max_size=12)
    | st.lists(st.integers(-9, 999), min_size=1, max_size=12)
    | st.lists(st.sampled_from([0.5, 2.0, 10.25]), min_size=1, max_size=12)
    | st.lists(st.booleans(), min_size=1, max_size=3)
    | st.lists(st.fixed_dictionaries({"answer": ITEMS, "n": st.integers(0, 9)}), min_size=1),
    st.sampled_from(PRINTERS),
)
def test_a_list_is_read_back_however_it_was_printed(items, printer):
    assert unprinted(printer(items)) == items


@pytest.mark.parametrize(
    ("cell", "answer", "references"),
    [
        ("['red' 'Blue' 'blue.']", "Blue", ["red", "Blue", "blue."]),
        ("[3 2 2]", "2", ["3", "2", "2"]),
        ("[red, light blue]", "red", ["red", "light blue"]),
        ("('a', 'b')", "a", ["a", "b"]),
        ("[nan, 'b']", "b", ["", "b"]),
        ([{"answer": "a", "answer_id": 1}, {"answer": "b", "answer_id": 2}], "a", ["a", "b"]),
        ({"answer": ["a", "b"], "answer_id": [1, 2]}, "a", ["a", "b"]),
        ("{'a': 0.3, 'b': 1}", "b", None),
        ("[7]", "7", None),
        ("(3,)", "3", None),
        ("(2, 2, 3)", "2", ["2", "2", "3"]),
        ([2, 3], "2", ["2", "3"]),
        ('["2", "5"]', "2", ["2", "5"]),
        (" ['a', 'b']", "a", ["a", "b"]),
        ("(10, 20, 110, 140)", "(10, 20, 110, 140)", None),
        ("[]", None, None),
        *((it, it, None) for it in ("[unclear]", "(3, 4)", "(a) cat", "[1] and [2]", "a, b")),
    ],
    ids=str,
)
def test_a_list_of_answers_is_never_one_text(tmp_path, cell, answer, references):
    path = as_json(tmp_path / "q.json", [{"image": "a", "question": "Why?", "answers": cell}])
    (example,) = read_questions(path)
    assert (example.answer, example.facts["references"]) == (answer, references)


@pytest.mark.parametrize(
    "cell",
    [
        *("[10, 20, 110, 140]", [0, 0, 64, 64], [0.1, 0.2, 0.5, 0.9], "[120 45]"),
        *({"x": 3, "y": 7}, "{'x': 0.3, 'y': 0.7}", {"total": 12, "tax": 2}),
    ],
    ids=str,
)
def test_coordinates_are_not_taken_for_several_answers(tmp_path, cell):
    path = as_json(tmp_path / "q.json", [{"image": "a", "question": "Where?", "answer": cell}])
    with pytest.raises(InputError, match=r"row 1: the answer .* (a box or a point|a record of)"):
        read_questions(path)


def test_the_column_tells_what_a_list_of_numbers_is(tmp_path):
    def read(*cells):
        return triples(table(tmp_path / "q.csv", [["a", "Why?", it] for it in cells]))[0][2]

    assert read("[4, 6, 9]", "[2, 2, 2]", "[3, 3, 5]") == "4"
    assert read("(9, 9, 0)", "(4, 6, 9)", "(1, 7, 5)") == "(9, 9, 0)"


def test_a_letter_stands_for_the_text_of_its_option(tmp_path):
    rows = [["a", "Which?", "B", "red", "blue", ""], ["a", "Which letter?", "C", "", "", ""]]
    path = table(tmp_path / "q.csv", rows, [*HEADER, "A", "B", "C"])
    assert [it[2] for it in triples(path)] == ["blue", "C"]


def test_a_list_of_one_picture_is_that_picture(tmp_path):
    cells = ["['a.png']", '["a.png"]', "[{'bytes': None, 'path': 'a.png'}]", "[1] a.png"]
    path = table(tmp_path / "q.csv", [[it, "Why?", "no"] for it in cells])
    assert [it.image for it in read_questions(path)] == ["a.png"] * 3 + ["[1] a.png"]


def test_pictures_in_base64_are_decoded(tmp_path):
    pictures = [png(0, side=220), png(1), png(2), png(3)]
    large, *small = (base64.b64encode(it).decode() for it in pictures)
    cells = [
        "11",
        large,
        f"data:image/png;base64,{small[0]}",
        str([small[1]]),
        small[2].rstrip("="),
    ]
    lines = [f"{10 + n}\t{it}\t{n}.png\tWhy?\tno" for n, it in enumerate(cells)]
    (tmp_path / "q.tsv").write_text(
        "\n".join(["index\timage\timage_path\tquestion\tanswer", *lines])
    )
    examples = read_questions(tmp_path / "q.tsv")
    assert len(large) > 1 << 17  # which is more than `csv` takes unasked
    assert [Path(it.image).read_bytes() for it in examples] == [pictures[0], *pictures]
    assert [it.id for it in examples] == ["10", "11", "12", "13", "14"]


TURNS = {
    "conversations": [
        {"from": "human", "value": "<image>\nAny cat?\nAnswer the question using a single word."},
        {"from": "gpt", "value": "Yes."},
        {"from": "human", "value": "Look at the dogs.\nWhich is short"},
        {"from": "gpt", "value": "left"},
    ],
    "messages": [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Any cat?"}]},
        {"role": "assistant", "content": [{"type": "text", "text": "yes"}]},
        {"role": "user", "content": "Look at the dogs. Which is short"},
        {"role": "assistant", "content": "left"},
    ],
    "texts": [
        {"user": "Any cat?\nKeep it brief.", "assistant": "Yes.", "source": "x"},
        {"user": "Look at the dogs. Which is short", "assistant": "left", "source": "x"},
    ],
}
ASKED = [["a.png", "Any cat?", "yes"], ["a.png", "Look at the dogs. Which is short", "left"]]


@pytest.mark.parametrize("name", TURNS)
def test_each_turn_and_its_reply_are_a_question_and_its_answer(tmp_path, name):
    row = {"id": "x", "images": ["a.png"], name: TURNS[name]}
    assert triples(as_json(tmp_path / "list.json", [row])) == ASKED
    assert triples(as_json(tmp_path / "one-line.jsonl", row)) == ASKED
    assert triples(table(tmp_path / "printed.csv", [row.values()], row)) == ASKED
    assert [it.id for it in read_questions(tmp_path / "list.json")] == ["x-1", "x-2"]


@pytest.mark.parametrize("lines", [1, 2])
def test_the_picture_may_be_within_a_message(tmp_path, lines):
    url = f"data:image/png;base64,{base64.b64encode(png(0)).decode()}"
    parts = [{"type": "text", "text": "Any cat?"}, {"type": "image_url", "image_url": {"url": url}}]
    turns = [{"role": "user", "content": parts}, {"role": "assistant", "content": "no"}]
    (path := tmp_path / "q.jsonl").write_text((json.dumps({"messages": turns}) + "\n") * lines)
    found = [(Path(image).read_bytes(), *rest) for image, *rest in triples(path)]
    assert found == [(png(0), "Any cat?", "no")] * lines


def test_a_list_of_questions_goes_with_a_list_of_answers(tmp_path):
    _, questions, answers = zip(*ASKED, strict=True)
    row = {"image": "a.png", "questions": questions, "answers": answers}
    assert triples(as_json(tmp_path / "q.jsonl", row)) == ASKED
    with pytest.raises(InputError, match="row 1: its 2 questions need a list of as many answers"):
        triples(as_json(tmp_path / "q.json", [row | {"answers": "yes"}]))


def test_a_conversation_about_no_picture_or_several_can_be_left_out(tmp_path, backbone):
    rows = [
        {"images": [{"bytes": png(n), "path": None} for n in numbers], "texts": TURNS["texts"]}
        for numbers in ([0], [1, 2], [], [3])
    ]
    path = parquet(tmp_path / "train-00000-of-00001.parquet", rows)
    with pytest.raises(InputError, match=r"row 2.* several pictures.*\n.*row 3.* no picture"):
        smtvqa.prepare(path, features=backbone)
    assert smtvqa.prepare(path, features=backbone, skip_unusable=True) == {"all": 4}


def test_gqa_in_parquet_has_its_pictures_in_another_file(tmp_path):
    asked = [("07", "n2", True), ("08", "1", True), ("09", "1", False)]
    rows = [
        {"id": id, "imageId": image, "question": "Any?", "answer": "no", "isBalanced": is_balanced}
        | {"entailed": "['08']", "types": {"structural": "verify"}}
        for id, image, is_balanced in asked
    ]
    questions = parquet(tmp_path / "testdev_balanced_instructions/testdev-0.parquet", rows)
    for number, id in enumerate(["1", "n2"]):
        parquet(
            tmp_path / f"testdev_balanced_images/testdev-{number}.parquet",
            [{"id": id, "image": {"bytes": png(number), "path": None}}],
        )
    for path, split in [(tmp_path, "testdev"), (questions.parent, "testdev"), (questions, "all")]:
        source = Source(path)
        images = source.table(split)[0]["image"].to_pylist()
        found = source.picture_files(images, split)
        assert [found[it].read_bytes() for it in images] == [png(1), png(0), png(0)]
    (tmp_path / "given.txt").write_text("no\nyes\nno\n")
    result = smtvqa.score(tmp_path / "given.txt", tmp_path)
    assert (result.total, result.accuracy, result.measures["consistency"]) == (2, 50, 0)


def test_any_table_may_have_its_pictures_in_a_parquet_file_beside_it(tmp_path):
    parquet(tmp_path / "train_pictures.parquet", [{"image_id": 7, "image": png(0)}])
    table(tmp_path / "train.csv", [[7, "Why?", "no"]], ["image_id", *HEADER[1:]])
    assert Source(tmp_path).picture_files(["7"], "all")["7"].read_bytes() == png(0)


def test_a_workbook_reads_as_its_sheet_looks(tmp_path):
    rows = [[7, "How many?", 3], [None, "Which code?", "007"], ["b", "So?", True]]
    rows += [[], ["b", "How long?", 0.1 + 0.2], ["b", None, "no"]]
    sheets = {"Read me": [["Ask Ann"]], "Data": [["Our questions"], [], HEADER, *rows[:-1]]}
    assert triples(workbook(tmp_path / "q.xlsx", sheets, merged="A4:A5")) == [
        ["7", "How many?", "3"],
        ["7", "Which code?", "007"],
        ["b", "So?", "TRUE"],
        ["b", "How long?", "0.3"],
    ]
    with pytest.raises(InputError, match=r"q\.xlsx, row 4: the question is blank"):
        triples(workbook(tmp_path / "q.xlsx", {"Data": [[], HEADER, rows[0], rows[-1]]}))


def test_pictures_embedded_in_a_workbook_are_named_as_the_cause(tmp_path):
    path = workbook(tmp_path / "q.xlsx", {"Data": [HEADER, [None, "Why?", "no"]]})
    book = openpyxl.load_workbook(path)
    book.active.add_image(openpyxl.drawing.image.Image(io.BytesIO(png(0))), "A2")
    book.save(path)
    with pytest.raises(InputError, match="the pictures are embedded in the workbook"):
        triples(path)


def test_several_sheets_of_questions_are_splits(tmp_path):
    sheets = {
        "Training": [HEADER, ["a", "Why?", "x"]],
        "Test": [["Answer", "Question", "Image"], ["y", "Why?", "b"]],
    }
    source = Source(workbook(tmp_path / "q.xlsx", sheets))
    answers = {it: source.table(it)[0]["answer"].to_pylist() for it in source.split_names}
    assert answers == {"train": ["x"], "test": ["y"]}


def test_a_workbook_gives_way_to_the_csv_file_that_was_saved_from_it(tmp_path):
    picture(tmp_path / "a.png")
    for name in ("train", "val"):
        workbook(tmp_path / f"{name}.xlsx", {"Sheet1": [HEADER, ["a.png", "Why?", "no"]]})
    table(tmp_path / "train.csv", [["a.png", "Why?", "no"]])
    files = Source(tmp_path).files
    assert [it.questions[0].path.name for it in files.values()] == ["train.csv", "val.xlsx"]
