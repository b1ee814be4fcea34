"""Sources that are in memory: rows, a DataFrame and a Hugging Face Dataset."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import smtvqa
from smtvqa import InputError
from smtvqa.data.source import Source
from smtvqa.data.spec import InputSpec
from tests.support.own_data import colour_rows, table

HEADER = ("image", "question", "answer")


def read(given, split="all", **columns):
    return Source(given, InputSpec.of(columns=columns)).table(split)[0]


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [dict(zip(HEADER, it, strict=True)) for it in colour_rows(tmp_path, range(20))]


@pytest.fixture
def scene_rows(val_scenes, val_questions):
    scenes = {it["image_filename"]: it for it in json.loads(val_scenes.read_text())["scenes"]}
    return [
        {"scene": scenes[it["image_filename"]], "question": it["question"], "answer": it["answer"]}
        for it in val_questions
    ]


class Dataset:
    """What is used of Hugging Face's."""

    def __init__(self, rows, **features):
        self._table, self.features, self.format = (
            pa.Table.from_pylist(rows),
            features,
            {"type": None},
        )

    def __iter__(self):
        raise AssertionError("this would decode every picture")

    def with_format(self, _):
        return SimpleNamespace(iter=lambda size: self._table.to_batches(size))


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["a.png", "b/c.jpg"]),
            st.sampled_from(["Why?", "How many?"]),
            st.one_of(st.none(), st.integers(0, 9), st.sampled_from(["red", "None", "007"])),
        ),
        min_size=1,
    )
)
def test_every_container_is_read_as_the_same_file_is(tmp_path_factory, cells):
    rows = [dict(zip(HEADER, it, strict=True)) for it in cells]
    expected = read(table(tmp_path_factory.mktemp("table") / "q.csv", cells)).select(HEADER)
    for source in (rows, iter(rows), pd.DataFrame(rows), pd.DataFrame(rows).convert_dtypes()):
        assert read(source).select(HEADER).to_pylist() == expected.to_pylist()


def test_a_picture_may_be_given_in_any_form(rows, tmp_path, backbone):
    path = tmp_path / rows[0]["image"]
    array = np.array(Image.open(path))
    forms = [rows[0]["image"], path, path.read_bytes(), {"bytes": path.read_bytes(), "path": None}]
    forms += [Image.open(path), [Image.open(path)], array, array / 255, torch.from_numpy(array)]
    asked = [rows[0] | {"image": it} for it in [*forms, rows[1]["image"]]]
    split = Source(pd.DataFrame(asked), InputSpec.of(backbone)).split("all")
    *same, other = (split.regions.of_picture(it).features_NF for it in split.image_rows)
    assert all(np.allclose(it, same[0], atol=1e-2) for it in same)
    assert not np.allclose(other, same[0], atol=1e-2)


def test_a_generator_may_reuse_its_row_and_its_array():
    def rows(row):
        for level in range(3):
            row["image"][:], row["answer"] = level, level
            yield row

    found = read(rows({"image": np.zeros((8, 8, 3), np.uint8), "question": "Which?"}))
    assert [Image.open(it).getpixel((0, 0))[0] for it in found["image"].to_pylist()] == [0, 1, 2]
    assert found["answer"].to_pylist() == ["0", "1", "2"]


def test_a_changed_frame_is_read_again_and_an_unused_column_is_not(rows, backbone):
    frame = pd.DataFrame([it | {"image": np.array(Image.open(it["image"]))} for it in rows[:3]])

    def fingerprint():
        return Source(frame, InputSpec.of(backbone)).split("all").provenance.fingerprint

    first = fingerprint()
    frame["embedding"] = [np.zeros((2, 7))] * 3
    assert fingerprint() == first
    frame.loc[1, "answer"] = "pink"
    second = fingerprint()
    assert read(frame)["answer"][1].as_py() == "pink"
    frame["image"][0][0, 0] = 7
    assert len({first, second, fingerprint()}) == 3


def test_splits_come_from_a_column_or_a_dict_and_labels_get_their_names(rows):
    marked = [it | {"split": "validation" if n % 4 else "train"} for n, it in enumerate(rows)]
    assert len(read(pd.DataFrame(marked), "train")) == 5
    numbered = [{"Foto": "a.png", "question": "Which?", "label": n} for n in (1, -1, 0)]
    labelled = Dataset(numbered, label=SimpleNamespace(names=["cat", "dog"]))
    found = read({"train": labelled, "validation": labelled}, "val", image="Foto")
    assert found["answer"].to_pylist() == ["dog", None, "cat"]
    indexed = pd.DataFrame(rows[:2], index=pd.Index(["x", "y"], name="id"))
    assert read(indexed)["id"].to_pylist() == ["x", "y"]


def test_a_run_resumes_from_the_same_rows_and_knows_them_again(
    rows, quick_train, backbone, tmp_path, monkeypatch
):
    pictured = [it | {"image": Image.open(it["image"])} for it in rows]
    run = quick_train(tmp_path / "run", iter(pictured), features=backbone).folder
    monkeypatch.setenv("SMTVQA_CACHE", str(tmp_path / "another cache"))
    quick_train(run, pd.DataFrame(pictured), features=backbone, resume=True)
    with pytest.raises(InputError, match=r"cannot resume .* with other data"):
        quick_train(run, [*pictured[1:], pictured[0] | {"answer": "pink"}], resume=True)
    assert smtvqa.evaluate(run, pictured[::-1]).total == 2
    assert smtvqa.evaluate(run, pictured, split="all").on_trained_pictures == 18
    assert smtvqa.prepare(pictured, features=backbone, out=tmp_path / "ready") == {"all": 20}
    assert smtvqa.evaluate(run, tmp_path / "ready").total == 2


def test_scenes_need_no_names_and_score_as_in_their_files(scene_rows, run, world, tmp_path):
    expected = smtvqa.evaluate(run, world).correct
    assert smtvqa.evaluate(run, pd.DataFrame(scene_rows)).correct == expected
    records = smtvqa.predict(run, iter(scene_rows), out=tmp_path / "answers.jsonl")
    assert [it["question"] for it in records] == [it["question"] for it in scene_rows]
    assert smtvqa.score(tmp_path / "answers.jsonl", scene_rows).correct == expected
    both = smtvqa.compare(iter(scene_rows), [run, "clevr"])
    assert both[0].accuracy.mean == 100 * expected / len(scene_rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"answer": float("nan")}, r"<DataFrame>, row 3 \(position 2\): the answer is blank"),
        (dict.fromkeys(HEADER), r"row 3 \(position 2\): the image is blank"),
        ({"image": "lost.png"}, r"row 3 \(position 2\): .* has no picture for lost.png"),
        ({"image": b"no picture"}, r"row 3 \(position 2\): .* not a picture"),
        ({"image": np.zeros((3, 8, 8))}, r"row 3 \(position 2\): .* shape is \(3, 8, 8\)"),
    ],
)
def test_a_bad_row_is_named(rows, backbone, change, message):
    rows[2] |= change
    with pytest.raises(InputError, match=message):
        smtvqa.prepare(pd.DataFrame(rows), features=backbone)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "<rows>: the table has no rows"),
        (iter([("a.png", "Why?")]), r"row 1 \(position 0\): expected a dict, not a tuple"),
        ({"image": "a.png", "question": "Why?"}, "Put a single row into a list"),
        ([{"image": "a.png", "Frage": "Why?"}], "no column has the question.*'image', 'Frage'"),
        (pd.DataFrame([[1, 2]], columns=["image", "image"]), "two columns named 'image'"),
    ],
)
def test_what_is_no_table_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        smtvqa.prepare(source)


def test_early_prepared_data_is_read_if_it_has_its_pictures_keys(scene_rows, run, tmp_path):
    smtvqa.prepare(scene_rows, out=(ready := tmp_path / "ready"))
    expected, stored = smtvqa.evaluate(run, ready).correct, ready / "all" / "questions.parquet"
    about = json.loads((ready / "all" / "split.json").read_text())
    del about["attributes"]
    (ready / "all" / "split.json").write_text(json.dumps(about))
    (ready / "prepared.json").write_text('{"is_closure": false}')
    early = pq.read_table(stored).drop_columns(["references", "is_vqa", "answer_type"])
    pq.write_table(early, stored)
    assert smtvqa.evaluate(run, ready).correct == expected
    pq.write_table(early.drop_columns("picture_key"), stored)
    with pytest.raises(InputError, match="prepare again"):
        smtvqa.evaluate(run, ready)
