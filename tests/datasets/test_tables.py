"""Reading tables. tests/data/test_own_data.py trains on them."""

import csv
import io
import json
import re
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smtvqa
from smtvqa import InputError
from smtvqa.data.source import Source
from smtvqa.data.spec import InputSpec
from smtvqa.datasets.layouts import read_questions
from smtvqa.datasets.pictures import find_pictures
from tests.support.own_data import picture, table

HEADER = ["image", "question", "answer"]
ROWS = [
    ["a.png", "What is on it?", "None"],
    ["a.png", "Where is it from; NA or EU?", "NA"],
    ["b.png", "Red, or blue?", "null"],
    ["b.png", 'What does the "café" sign say?', "007"],
    ["c/d.png", "How many?", "2"],
    ["c/d.png", "Is it so?", "TRUE"],
    ["c/d.png", "Is it red?", "yes"],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def delimited(rows, **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def rows_of(source, split="all", **columns):
    found, _ = Source(source, InputSpec.of(columns=columns)).table(split)
    return [list(row.values()) for row in found.select(HEADER).to_pylist()]


CLEAN = delimited([HEADER, *ROWS])
SAVED = {
    "clean.csv": CLEAN,
    "tabs.tsv": delimited([HEADER, *ROWS], delimiter="\t"),
    "german-excel.CSV": "\ufeff" + delimited([HEADER, *ROWS], delimiter=";", lineterminator="\r\n"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "quoted.txt": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "title.csv": '[draft] Our "questions, 2024\n,,\nExported,Monday\n' + CLEAN,
    "pasted.csv": f"```csv\n{CLEAN}```\n",
    "sep.csv": "sep=;\n" + delimited([HEADER, *ROWS], delimiter=";"),
    "empty-rows.csv": CLEAN.replace("\nb.png", "\n\n,,\n  \nb.png") + ",,\n,,",
    "empty-columns.csv": delimited(["", *row, "", ""] for row in [HEADER, *ROWS]),
    "joined.csv": delimited([HEADER, *ROWS[:3], HEADER, *ROWS[3:]]),
    "names.csv": delimited(
        [["Answer ", "Notes", " QUESTION", "File Name"], *([a, "x", q, i] for i, q, a in ROWS)]
    ),
    "windows.csv": CLEAN.replace("c/d", ".\\c\\d").replace(",yes", ", Yes "),
    "mac.csv": unicodedata.normalize("NFD", CLEAN).replace("How many", "How\xa0many"),
    "newline.csv": CLEAN.replace("Red, or", "Red,\r\nor"),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS))
    .replace('"2"', "2.0")
    .replace('"yes"', "true"),
    "list.json": json.dumps(RECORDS, indent=1),
    "wrapped.json": json.dumps({"about": {"year": 1}, "tags": ["a"], "data": RECORDS}),
    "questions.json": json.dumps({"questions": RECORDS}),
    "by-index.json": json.dumps(dict(enumerate(RECORDS))),
    "by-column.json": json.dumps(
        {name: dict(enumerate(it[name] for it in RECORDS)) for name in HEADER}
    ),
    "lxmert.json": json.dumps(
        [{"img_id": i, "sent": q, "label": {"x": 0.3, a: 1}} for i, q, a in ROWS]
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it_reads_as_the_clean_one(tmp_path, name):
    (tmp_path / name).write_text(SAVED[name], "utf-8", newline="")
    assert rows_of(tmp_path / name) == ROWS
    assert Source(tmp_path / name).table("all")[0]["id"].to_pylist() == list("0123456")


def test_excels_unicode_text_and_parquet_read_the_same(tmp_path):
    (tmp_path / "unicode.txt").write_text(SAVED["tabs.tsv"], "utf-16")
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "rows.parquet")
    assert rows_of(tmp_path / "unicode.txt") == rows_of(tmp_path / "rows.parquet") == ROWS


WORDS = st.text("ab7 é,;|\"'", min_size=1, max_size=8).map(
    lambda text: " ".join(f"x{text}".split())
)


@given(
    st.lists(WORDS, min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_answer_survives_any_dialect(tmp_path_factory, answers, delimiter, ending):
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    rows = [HEADER, *(["a.png", "Why?", answer] for answer in answers)]
    path.write_text(
        delimited(rows, delimiter=delimiter, lineterminator=ending), "utf-8", newline=""
    )
    assert [example.answer for example in read_questions(path)] == answers


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header and no rows"),
        ("image,question,answer\n", "has no questions"),
        (
            "Our table\nFoto;Frage\na.png;Why?",
            "--column image=NAME.*The columns are: 'Foto', 'Frage'",
        ),
        ("image,file_name,question\na,b,Why?", "both 'image' and 'file_name' may be the image"),
        ("image,question,answer,answer\na,Why?,b,c", "both 'answer' and 'answer' .* Rename one"),
        ("image,question,answer\n\na.png,Why?,b,c", "row 3: 4 cells under a header of 3"),
        ("image,question,answer,notes\na,Why?,3,\nb,How long?,2,5,", "row 3: 5 cells under a"),
        ('image,question,answer\na.png,"Why?,b\nc.png,How?,d', "row 2: a quote is not closed"),
        ("image,question,answer\na.png,Any caf\xe9?,no", "row 2: .* Save the file as UTF-8"),
        ("image,question\nhttps://example.org/a.png,Why?", "row 2: the image .* is a URL"),
        ("image,question,answer\na.png,Why?," + "x" * 1001, "row 2: the answer has 1,001 char"),
        ("image,question,split\na,Why?,train\nb,Why?,../x", "row 3: the split '../x' is no name"),
        ("image,question,split\na,Why?,train\nb,Why?,", "row 3: the split is blank"),
        ('image,question,answer\na.png,Why?,"\nb.png,How?,"', "row 2: a stray quote has taken"),
        (
            "image,question,answers\na.png,Why?,\"['b', ..., 'c']\"",
            "row 2: the list .* is cut short",
        ),
        ('{"image": "a", "question": "Why?"}\n{"image": ', "line 2, column 11: not valid JSON"),
        (
            '{"image": "a", "question": "Why?", "answer": {"b": "c"}}',
            "line 1: the answer is not one",
        ),
        ("PK\x03\x04", "not a readable workbook .* If it is a zip, unpack it"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
        ("PAR1 and no more", "not a readable Parquet file"),
    ],
    ids=lambda text: text[:24],
)
def test_what_is_ambiguous_or_wrong_is_named_with_its_cause(tmp_path, content, message):
    (tmp_path / "bad.csv").write_text(content, "latin-1")
    with pytest.raises(InputError, match=rf"bad\.csv.*{message}"):
        rows_of(tmp_path / "bad.csv")


def test_ids_stay_as_they_are_written(tmp_path):
    rows = [[id, "7.0", "Why?"] for id in ("007", "12.0")]
    path = table(tmp_path / "q.csv", rows, ["question_id", "image_id", "question"])
    assert [(it.id, it.image) for it in read_questions(path)] == [("007", "7"), ("12", "7")]


def test_other_columns_can_be_named(tmp_path):
    rows = [[*row, "other"] for row in ROWS]
    path = table(tmp_path / "q.csv", rows, ["Foto", "Frage", "Lösung", "answer"])
    assert rows_of(path, image="foto", question="Frage", answer="LÖSUNG") == ROWS
    with pytest.raises(InputError, match="there is no column 'Bild'"):
        rows_of(path, image="Bild", question="Frage")
    with pytest.raises(InputError, match=r"unknown role 'imag'\. Did you mean 'image'"):
        rows_of(path, imag="Foto")


def test_a_split_column_divides_the_table(tmp_path):
    parts = ["Train", "training", "validation", "test", "train", "dev", "test"]
    rows = [[*row, part] for row, part in zip(ROWS, parts, strict=True)]
    path = table(tmp_path / "q.csv", rows, [*HEADER, "Split"])
    assert Source(path).split_names == ["train", "val", "test"]
    assert rows_of(path, "val") == [ROWS[2], ROWS[5]]
    assert Source(path, InputSpec.of(columns={"split": ""})).split_names == ["all"]


@pytest.mark.parametrize(
    "names",
    [
        ("train.csv", "validation.csv"),
        ("questions_train.csv", "questions_dev.csv"),
        ("train/metadata.csv", "valid/metadata.csv"),
        ("data/training/metadata.csv", "data/val/metadata.csv"),
    ],
)
def test_a_folder_of_tables_has_their_splits(tmp_path, names):
    for name, rows in zip(names, (ROWS[:4], ROWS[4:]), strict=True):
        table(tmp_path / name, rows)
        (tmp_path / name).with_name("._train.csv").write_bytes(b"\0\5")
    assert (rows_of(tmp_path, "train"), rows_of(tmp_path, "val")) == (ROWS[:4], ROWS[4:])
    assert Source(tmp_path).files["val"].images == (tmp_path / names[1]).parent


def test_however_the_user_marks_a_split_it_is_kept(tmp_path, capsys):
    marked = [[*row, "train" if n < 4 else "test"] for n, row in enumerate(ROWS)]
    (tmp_path / "lists.json").write_text(json.dumps({"test": RECORDS[4:], "train": RECORDS[:4]}))
    table(tmp_path / "set.csv", marked, [*HEADER, "Set"])
    table(tmp_path / "a" / "train.csv", marked, [*HEADER, "split"])
    table(tmp_path / "a" / "val.csv", ROWS)
    table(tmp_path / "a" / "extra.csv", ROWS)
    table(tmp_path / "b" / "questions.csv", ROWS[:4])
    table(tmp_path / "b" / "test.csv", ROWS[4:])
    for source in (tmp_path / name for name in ("lists.json", "set.csv", "a", "b")):
        assert (rows_of(source, "train"), rows_of(source, "test")) == (ROWS[:4], ROWS[4:])
    assert "extra.csv, whose name is that of no split" in capsys.readouterr().err
    assert Source(table(tmp_path / "one.csv", marked[4:], [*HEADER, "split"])).split_names == [
        "test"
    ]


def test_class_labels_are_read_as_their_names(tmp_path):
    about = {"info": {"features": {"answer": {"_type": "ClassLabel", "names": ["red", "green"]}}}}
    rows = pa.table({"image": ["a"] * 3, "question": ["Why?"] * 3, "answer": [1, 0, -1]})
    pq.write_table(
        rows.replace_schema_metadata({"huggingface": json.dumps(about)}), tmp_path / "q.parquet"
    )
    assert [it.answer for it in read_questions(tmp_path / "q.parquet")] == ["green", "red", None]


def test_two_tables_for_one_split_are_refused(tmp_path):
    for name in ("train.csv", "train_old.csv"):
        table(tmp_path / name, ROWS)
    with pytest.raises(InputError, match=r"both .*train\.csv and .*train_old\.csv"):
        Source(tmp_path)


def test_an_imagefolder_may_not_name_a_picture_outside_itself(tmp_path):
    path = table(
        tmp_path / "metadata.csv", [["../a.png", "Why?", "no"]], ["file_name", *HEADER[1:]]
    )
    with pytest.raises(InputError, match=r"row 2: the image '\.\./a\.png' leaves the folder"):
        rows_of(path)


def test_parquet_shards_may_hold_their_pictures(tmp_path):
    (tmp_path / "data").mkdir()
    for n in (0, 1):
        picture(tmp_path / f"{n}.png", n)
        image = {"bytes": (tmp_path / f"{n}.png").read_bytes(), "path": "same.png"}
        shard = pa.Table.from_pylist([{"image": image, "question": "Why?", "answer": n}])
        pq.write_table(shard, tmp_path / "data" / f"train-0000{n}-of-00002.parquet")
    found, _ = Source(tmp_path).table("train")
    assert found["id"].to_pylist() == found["answer"].to_pylist() == ["0", "1"]
    paths = find_pictures(tmp_path, found["image"].to_pylist(), may_leave=True).values()
    assert [it.read_bytes() for it in paths] == [
        (tmp_path / f"{n}.png").read_bytes() for n in (0, 1)
    ]


@pytest.mark.parametrize("splits", [["val"], ["train", "val"]])
def test_a_split_that_lacks_shards_is_used_only_on_request(tmp_path, backbone, splits):
    picture(tmp_path / "a.png")
    for name in splits:
        shard = table(tmp_path / f"{name}-00000-of-00003.csv", ROWS[:1])
    with pytest.raises(InputError, match="has only 1 of its 3 files"):
        smtvqa.prepare(tmp_path, features=backbone)
    (tmp_path / "given.txt").write_text("None")
    with pytest.raises(InputError, match="has only 1 of its 3 files"):
        smtvqa.score(tmp_path / "given.txt", tmp_path)
    assert len(smtvqa.prepare(tmp_path, features=backbone, skip_unusable=True)) == len(splits)
    assert smtvqa.prepare(shard, features=backbone) == {"all": 1}


def test_a_picture_is_found_as_its_name_was_typed(tmp_path):
    stored = ["Photos/IMG_1.JPG", unicodedata.normalize("NFD", "Photos/café.png"), "Photos/007.png"]
    for name in stored:
        picture(tmp_path / name)
    typed = ["photos/img_1.jpg", "café.png", "007", "Photos/7.png", "x" * 300]
    found = find_pictures(tmp_path, typed)
    assert [
        found[name].samefile(tmp_path / it) for name, it in zip(typed, stored, strict=False)
    ] == [True] * 3
    assert len(found) == 3
    picture(tmp_path / "Photos/007.jpg")
    with pytest.raises(InputError, match=r"007 is both .*007\.jpg and .*007\.png"):
        find_pictures(tmp_path, ["007"])


def test_a_bare_name_never_joins_another_splits_picture(tmp_path):
    for name in ("train/1.png", "train/2.png", "valid/1.png"):
        picture(tmp_path / name)
    assert find_pictures(tmp_path, ["1.png", "2.png"], "val") == {"1.png": tmp_path / "valid/1.png"}


@pytest.mark.parametrize(
    ("row", "cut"),
    [
        ("a.png,Is it old, or new?,old", "Is it old, or new?"),
        ("a.png,Is it old,or new?,old", "Is it old,or new?"),
        ("a.png, Is it old, or new?, old", "Is it old, or new?"),
        ("a.png,Any small, old, red car?", "Any small, old, red car?"),
        ("a.png,Count the small, red cars.,2", "Count the small, red cars."),
        ("a.png,is it old, or new,old", "is it old, or new"),
        ("a.png,any small, red car,no,", "any small, red car"),
        ("a.png,Which colours?,red, blue,", "red, blue"),
        ("a.png,How many seats?,1,200,", "1,200"),
        ("a.png,What does it cost?,$1,200", "$1,200"),
        ("a.png,Which colours?,red, blue", "red, blue"),
        ("a.png,Count the large, green cubes,2", "Count the large, green cubes"),
    ],
)
def test_a_row_that_a_comma_has_shifted_is_refused_though_it_fits(tmp_path, row, cut):
    (tmp_path / "q.csv").write_text(f"image,question,answer,notes\nb.png,Why?,no,seen\n{row}\n")
    with pytest.raises(InputError, match=f"row 3: a comma cuts '{re.escape(cut)}' in two"):
        rows_of(tmp_path / "q.csv")


@pytest.mark.parametrize(
    ("row", "answer"),
    [
        ("a.png,what is it,cup,is that right?", "cup"),
        ("a.png,what is it, cup,", "cup"),
        ("a.png,What is it?, cup,seen", "cup"),
        ("a.png, what is it, cup, is that right?", "cup"),
        ("a.png,What is it?,cup, seen", "cup"),
        ("a.png,How many?,1,200\nc.png,Why?,no,17", "1"),
        ('a.png,How many?,"1","200"', "1"),
        ("a.png,Why?,red, dark\nc.png,Why?,no, sure", "red"),
        ("a.png,Why?,red, dark\nc.png, Why?,no,sure", "red"),
        ("a.png,Why?,red,,", "red"),
        ('a.png,Read the sign,"why not?",', "why not?"),
        ('a.png,"Old, or new",old,', "old"),
    ],
)
def test_an_honest_row_that_looks_a_little_like_one_is_read(tmp_path, row, answer):
    (tmp_path / "q.csv").write_text(f"image,question,answer,notes\nb.png,Why?,no,seen\n{row}\n")
    assert rows_of(tmp_path / "q.csv")[1][2] == answer
