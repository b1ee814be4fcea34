"""No trained picture passes for new, and no figure hides what flatters it."""

import csv
import json
import shutil
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import smtvqa
from smtvqa import InputError
from smtvqa.data.copies import THUMBNAIL_BYTES, Thumbnails, copies, groups_of
from smtvqa.world.renderer import render, view_of, visible_scene
from tests.support.feature_files import filled, tsv
from tests.support.own_data import table

HEADER = ("image", "question", "answer")
SAVINGS = {
    "a.jpg": (1, {"quality": 90}),
    "b.jpg": (1, {"quality": 40}),
    "c.webp": (1, {}),
    "d.png": (2, {}),
    "e.jpg": (2, {}),
    "f.jpg": (3, {}),
    "g.bmp": (1, {}),
}


def saved_again(path, name):
    divisor, options = SAVINGS[name]
    with Image.open(path) as image:
        small = image.convert("RGB").resize((image.width // divisor, image.height // divisor))
    small.save(copy := path.with_name(f"{path.stem}-{name}"), **options)
    return copy


def first_copies(paths):
    groups = groups_of(paths).tolist()
    return list(map(groups.index, groups))


@pytest.fixture
def rows(pictured, tmp_path):
    """About 32 rendered scenes on one floor."""
    paths = sorted((pictured / "images").glob("*/*.png"))
    for number, path in enumerate(paths):
        shutil.copy(path, tmp_path / f"{number:02d}.png")
    return [(f"{n:02d}.png", "Any cubes?", ("yes", "no")[n % 2]) for n in range(len(paths))]


@pytest.fixture
def train(quick_train, backbone, tmp_path):
    def call(source, name="run", **options):
        options = {"preset": "smt-sets", "features": backbone, "steps": 2} | options
        return quick_train(tmp_path / name, source, **options).folder

    return call


@pytest.fixture
def trained(train, rows, tmp_path):
    """A run from the first ten rows, the nine that it trained on, and the one held back."""
    run = train(table(tmp_path / "q.csv", rows[:10]))
    (held,) = smtvqa.predict(run, tmp_path / "q.csv", split="val")
    nine = [row for row in rows[:10] if row[0] != held["image"]]
    return run, nine, next(row for row in rows if row[0] == held["image"])


def copied(rows, folder, name="a.jpg"):
    return [(saved_again(folder / image, name).name, *rest) for image, *rest in rows]


@pytest.mark.parametrize(
    ("is_format_1", "question"),
    [(False, "ANY  cubes"), (False, "Any, cu bes!"), (True, "any cubes")],
)
def test_a_grown_table_is_known_however_its_questions_are_typed(
    train, rows, tmp_path, monkeypatch, is_format_1, question
):
    with monkeypatch.context() as old:
        if is_format_1:
            old.setattr("smtvqa.data.splits.question_keys.__defaults__", (str,))
        run = train(table(tmp_path / "q.csv", rows[:10]))
    grown = table(tmp_path / "v3.csv", [(image, question, it) for image, _, it in rows[:25]])
    assert smtvqa.evaluate(run, grown).total == 25 - 9


def test_a_picture_that_is_saved_again_is_itself_and_no_other(rows, tmp_path):
    originals = [tmp_path / row[0] for row in rows]
    again = [saved_again(path, name) for name in SAVINGS for path in originals]
    assert first_copies(originals + again) == [*range(len(rows))] * (1 + len(SAVINGS))


@pytest.mark.parametrize("seed", range(3))
def test_one_small_object_or_its_colour_makes_another_picture(tmp_path, seed):
    scene = visible_scene("a.png", Random(seed)).scene
    small, *rest = sorted(scene.objects, key=lambda it: it.attributes["size"], reverse=True)
    assert small.attributes["size"] == "small"
    painted = [
        replace(small, attributes=small.attributes | {"color": it}) for it in ("blue", "purple")
    ]
    paths = [tmp_path / f"{n}.png" for n in range(3)]
    for path, own in zip(paths, ([], painted[:1], painted[1:]), strict=True):
        render(view_of(replace(scene, objects=[*own, *rest])), Random(0)).save(path)
    assert first_copies(paths + [saved_again(it, "a.jpg") for it in paths]) == [0, 1, 2] * 2


def test_real_photographs_that_look_alike_stay_apart(real_data, tmp_path):
    slides = sorted((real_data / "bccd" / "JPEGImages").iterdir())[:60]
    rooms = sorted((real_data / "daquar" / "images").iterdir())[:60]
    paths = [shutil.copy(it, tmp_path / it.name) for it in slides + rooms]
    again = [saved_again(it, "e.jpg") for it in paths]
    assert first_copies(paths + again) == [*range(120)] * 2


@settings(max_examples=15)
@given(st.lists(st.integers(0, 40), min_size=1, max_size=120))
def test_the_search_finds_every_group_however_large(numbers):
    rng = np.random.default_rng(0)
    values = rng.integers(100, 130, (41, THUMBNAIL_BYTES))[numbers]
    values = (values + rng.integers(0, 2, values.shape)).astype(np.uint8)
    values[:, -8:] = 2  # the errors allowed, and the marks
    keys = np.arange(len(numbers))
    assert Thumbnails(keys, values).grouped(keys).tolist() == list(map(numbers.index, numbers))
    assert not len(copies(values, values[:0]).asked)


@pytest.mark.parametrize("is_prepared", [False, True])
def test_copies_stay_on_one_side(train, rows, backbone, tmp_path, is_prepared):
    rows = rows[:20]
    source = table(
        tmp_path / "q.csv", rows + copied(rows, tmp_path) + copied(rows, tmp_path, "d.png")
    )
    checks = {}
    smtvqa.prepare(source, features=backbone, out=tmp_path / "prepared", on_check=checks.update)
    assert (checks["val (held back)"].questions, checks["train"].shared_pictures) == (6, {})
    source = tmp_path / "prepared" if is_prepared else source
    held = smtvqa.predict(train(source), source, split="val")
    assert (len(held), len({it["image"][:2] for it in held})) == (6, 2)


def test_the_check_counts_copies_between_splits(rows, backbone, tmp_path):
    table(tmp_path / "train.csv", rows[:10])
    table(tmp_path / "val.csv", rows[10:15] + copied(rows[:3], tmp_path, "c.webp"))
    checks = {}
    smtvqa.prepare(tmp_path, features=backbone, on_check=checks.update)
    assert checks["val"].shared_pictures == {"train": 3}


def test_its_own_table_is_scored_on_untrained_pictures_however_it_changed(trained, rows, tmp_path):
    run, nine, held = trained
    new, reworded = rows[10:], [(image, "Is there a cube?", answer) for image, _, answer in nine]
    changes = {
        "grown.csv": rows,
        "more questions.csv": [*rows, *reworded, *reworded],
        "cut.csv": [*nine[:3], held],
        "converted.csv": copied(rows, tmp_path, "e.jpg"),
        "test.csv": rows,
        "q.csv": [*reworded, held, *new],
    }
    for name, own in changes.items():
        result = smtvqa.evaluate(run, table(tmp_path / name, own))
        total = 1 if name == "cut.csv" else 1 + len(new)
        assert (result.total, result.on_trained_pictures, result.chose_checkpoint) == (total, 0, 1)
    assert smtvqa.evaluate(run, tmp_path / "grown.csv", split="all").on_trained_pictures == 9


def test_a_new_split_brings_no_trained_picture_into_the_score(trained, rows, tmp_path):
    run, nine, _ = trained
    val = [*nine[:2], *rows[-5:]]
    marked = [(*row, "val" if row in val else "train") for row in rows]
    table(tmp_path / "marked.csv", marked, (*HEADER, "split"))
    table(tmp_path / "two" / "val.csv", val)
    table(tmp_path / "two" / "train.csv", [row for row in rows if row not in val])
    for source in ("marked.csv", "two"):
        assert smtvqa.evaluate(run, tmp_path / source, images=tmp_path).total == 5


def test_nothing_but_trained_pictures_is_scored_only_on_request(trained, tmp_path):
    run, nine, _ = trained
    with pytest.raises(InputError, match=r"trained on every picture.* --split all"):
        smtvqa.evaluate(run, table(tmp_path / "nine.csv", nine))
    result = smtvqa.evaluate(run, tmp_path / "nine.csv", split="all")
    assert (result.total, result.unseen_pictures) == (9, None)


def test_a_fine_tuned_run_knows_both_of_its_tables(train, rows, tmp_path):
    first = train(table(tmp_path / "first.csv", rows[:12]))
    second = table(tmp_path / "second.csv", rows[12:16])
    tuned = smtvqa.train(second, tmp_path / "tuned", from_run=first, steps=1).folder
    for own in (rows[:12], rows[12:16]):
        assert smtvqa.evaluate(tuned, table(tmp_path / "grown.csv", own + rows[16:])).total == 17


def test_features_that_were_extracted_anew_hide_no_trained_picture(train, tmp_path):
    def features(count, error):
        return tsv(tmp_path, {f"p{n}": filled(n + error) for n in range(count)})

    rows = [(f"p{n}.jpg", "Any cubes?", "no") for n in range(20)]
    run = train(table(tmp_path / "q.csv", rows[:10]), features=features(10, 0))
    grown = table(tmp_path / "q.csv", rows)
    assert smtvqa.evaluate(run, grown, features=features(20, 0.01)).total == 11


def test_a_separate_test_is_scored_whole_with_the_unseen_figure_beside_it(
    trained, rows, cli, tmp_path
):
    run, nine, _ = trained
    test = table(tmp_path / "test.csv", copied(nine[:6], tmp_path) + rows[10:15])
    alone = smtvqa.evaluate(run, table(tmp_path / "alone.csv", rows[10:15]))
    result = json.loads(cli("evaluate", run, test, "--json")[1])
    assert (result["total"], result["on_trained_pictures"], result["chose_checkpoint"]) == (
        11,
        6,
        0,
    )
    assert (result["unseen_pictures"]["total"], alone.unseen_pictures) == (5, None)
    assert result["unseen_pictures"]["accuracy"] == alone.accuracy
    beside = f"On unseen pictures alone: {alone.accuracy:.1f}% of 5 questions."
    assert beside in cli("evaluate", run, test)[1]
    assert beside in smtvqa.report(run, out=tmp_path / "r.html", data=test).read_text("utf-8")
    assert smtvqa.compare(test, [run])[0].unseen_pictures.mean == alone.accuracy
    assert "accuracy on unseen pictures" in cli("compare", test, run)[1]


def test_a_val_file_that_shares_pictures_is_a_separate_test(train, rows, tmp_path):
    table(tmp_path / "train.csv", rows[:10])
    table(tmp_path / "val.csv", rows[7:12])
    run = train(tmp_path)
    for source in (tmp_path, tmp_path / "val.csv"):
        result = smtvqa.evaluate(run, source)
        assert (result.total, result.unseen_pictures.total) == (5, 2)


def test_a_figure_from_the_pictures_that_chose_the_checkpoint_says_so(
    cli, run, world, pictured, tmp_path
):
    label, page = "chose the checkpoint", tmp_path / "report.html"
    assert label in cli("train", world, "--out", tmp_path / "new", "--steps", 1)[1]
    for source, count in [(world, 200), (pictured, 0)]:
        assert smtvqa.evaluate(run, source).chose_checkpoint == count
        assert smtvqa.compare(source, [run])[0].chose_checkpoint == count
        assert (label in cli("evaluate", run, source)[1]) == bool(count)
        assert (label in cli("compare", source, run)[1]) == bool(count)
        text = smtvqa.report(run, out=page, data=source).read_text("utf-8")
        assert (f"which {label}: 200" in text) == bool(count) and f"({label})" in text
    assert smtvqa.evaluate(run, world, checkpoint="last").chose_checkpoint == 0


def test_a_study_scores_its_tests_as_evaluate_does(rows, backbone, tmp_path):
    data = table(tmp_path / "q.csv", rows[:10])
    test = table(tmp_path / "shared.csv", [(i, "Any balls?", a) for i, _, a in rows[:14]])
    options = {"preset": "smt-sets", "vary": ("width", [8]), "seeds": 1, "steps": 2}
    out = tmp_path / "study"
    text = smtvqa.study("sweep", data=data, out=out, tests=[test], features=backbone, **options)
    assert "about pictures that were trained on: 9." in text.read_text("utf-8")
    assert "The pictures of val chose the checkpoint" in text.read_text("utf-8")
    (row,) = csv.DictReader((out / "sweep.csv").read_text("utf-8-sig").splitlines())
    unseen = smtvqa.evaluate(next(out.glob("runs/*/seed-0")), test).unseen_pictures
    assert float(row["test shared, unseen pictures mean"]) == unseen.accuracy


def test_a_run_holds_hashes_of_its_pictures_and_no_pixels(train, rows, tmp_path):
    files = list(train(table(tmp_path / "q.csv", rows[:10])).glob("seen*.safetensors"))
    arrays = [it for file in files for it in safetensors.numpy.load_file(file).values()]
    assert len(files) == 2
    assert all(it.dtype == np.int64 and it.size <= 10 for it in arrays)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_forms_that_differ_only_in_their_digits_stay_different(tmp_path, suffix):
    paths = [tmp_path / f"{number}.{suffix}" for number in range(30)]
    for path, total in zip(paths, np.random.default_rng(0).integers(10**6, 10**7, 30), strict=True):
        page = Image.new("RGB", (800, 1000), "white")
        ImageDraw.Draw(page).text((80, 80), f"INVOICE\n\nTotal: {total}", "black", font_size=22)
        page.save(path)
    again = [saved_again(paths[3], "a.jpg"), saved_again(paths[20], "c.webp")]
    assert first_copies([*paths, *again]) == [*range(30), 3, 20]
