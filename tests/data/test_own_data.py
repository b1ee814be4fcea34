"""From a folder of pictures and a table to a model."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import smtvqa
from smtvqa import InputError
from smtvqa.data.source import Source
from smtvqa.data.spec import InputSpec
from smtvqa.runs.encoder import Encoder
from smtvqa.runs.run import Run
from smtvqa.training.trainer import Trainer
from smtvqa.vision import choice
from tests.support.own_data import colour_rows, picture, table
from tests.support.training import TRAINED_SETS


@pytest.fixture
def train(quick_train, backbone, tmp_path):
    def call(source, name="run", steps=40, **options):
        options = {"preset": "smt-sets", "features": backbone} | options
        return quick_train(tmp_path / name, source, steps=steps, **options).folder

    return call


def check(source, features):
    found = {}
    smtvqa.prepare(source, features=features, skip_unusable=True, on_check=found.update)
    return found


def test_a_table_alone_gives_a_model_from_any_folder(cli, backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "FOR_ANY_PICTURES", backbone)
    table(tmp_path / "sheets" / "q.csv", colour_rows(tmp_path / "sheets", range(30), "../photos/"))
    monkeypatch.chdir(tmp_path / "photos")
    code, _, err = cli("train", "../sheets/q.csv", "--out", tmp_path / "run", "--steps", 60)
    assert code == 0
    assert f"using --features {backbone}" in err and "holding back 3 of 30 images" in err
    for number in (40, 41, 42):
        colour = picture(tmp_path / "new.png", number)
        assert (
            smtvqa.load(tmp_path / "run").ask(tmp_path / "new.png", "What colour is it?").answer
            == colour
        )


def test_only_pictures_like_clevrs_get_our_detector(pictured, backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "FOR_ANY_PICTURES", backbone)
    rendered = sorted((pictured / "images" / "val").iterdir())
    flat = Image.new("RGB", (240, 160), (115, 115, 115))
    flat.paste((170, 35, 35), (100, 60, 140, 100))
    flat.save(tmp_path / "flat.png")
    assert choice.fitting_extractor(rendered)[0].identity.startswith("clevr#")
    assert choice.fitting_extractor([tmp_path / "flat.png"])[0].identity.startswith("hf:")


def test_a_messy_table_gives_the_weights_of_the_clean_one(train, tmp_path):
    answers = ["yes", "None", "007", "2", "yes", "Paris", "no", "2"] * 2
    rows = [
        (i, q, a) for (i, q, _), a in zip(colour_rows(tmp_path, range(16)), answers, strict=True)
    ]
    lines = [";".join(row) for row in rows]
    lines[0], lines[3] = lines[0].replace("yes", "Yes"), lines[3] + ".0"
    messy = ["Our questions;;", "", "Image;Question;Answer", *lines[:5], ";;", *lines[5:]]
    (tmp_path / "messy.csv").write_text("\n".join(messy), "utf-8-sig", newline="\r\n")
    runs = [
        train(table(tmp_path / "clean.csv", rows), "a", 4),
        train(tmp_path / "messy.csv", "b", 4),
    ]
    for name in ("model.safetensors", "vocabulary.json"):
        assert (runs[0] / name).read_bytes() == (runs[1] / name).read_bytes()
    vocabulary = Run.open(runs[0]).vocabulary
    assert vocabulary.answers == ["007", "2", "no", "None", "Paris", "yes"]
    assert vocabulary.sizes.numerals == (None, 2, None, None, None, None)


def test_a_numeral_can_name_what_is_seen(train, tmp_path):
    digits = {"red": "1", "green": "3", "blue": "1999"}
    rows = [(i, "Which model is it?", digits[a]) for i, _, a in colour_rows(tmp_path, range(30))]
    run = train(table(tmp_path / "q.csv", rows), steps=80)
    assert Run.open(run).vocabulary.sizes.numerals_may_name
    assert smtvqa.evaluate(run, tmp_path / "q.csv", split="all").accuracy == 100


def test_every_problem_comes_at_once_with_its_file_and_row(train, tmp_path):
    good = colour_rows(tmp_path, range(4))
    (tmp_path / "photos/3.png").write_bytes(b"no picture")
    blank, lost = (good[0][0], "Is it\nnew?", ""), ("photos/gone.png", "Why?", "no")
    table(
        tmp_path / "train.csv", [blank, good[1], ("", "", ""), lost, lost, (good[1][0], "", "no")]
    )
    table(tmp_path / "val.csv", [good[2], good[3]])
    with pytest.raises(InputError) as refused:
        train(tmp_path)
    assert str(refused.value).replace(f"{tmp_path}/", "").splitlines() == [
        "4 problems",
        "train.csv, row 7: the question is blank",
        "train.csv, row 2: the answer is blank",
        f"train.csv, row 5: {tmp_path} has no picture for photos/gone.png (2 questions)",
        "val.csv, row 3: photos/3.png: not a picture, or a damaged one. These are read: PNG, "
        "JPEG, WEBP, AVIF, BMP, GIF, TIFF, PPM, HEIC",
    ]
    assert not (tmp_path / "run").exists()


def test_a_blank_answer_is_skipped_only_on_request_and_still_predicted(train, tmp_path):
    path = table(
        tmp_path / "q.csv", [*colour_rows(tmp_path, range(5)), ("photos/0.png", "Why?", "")]
    )
    run = train(path, steps=2, skip_unusable=True)
    result = smtvqa.evaluate(run, path, split="all", skip_unusable=True)
    assert (result.total, result.skipped) == (5, 1)
    assert all(record["answer"] for record in smtvqa.predict(run, path)[5:6])


def test_the_check_has_the_values_worked_by_hand(backbone, tmp_path, cli):
    for number in range(4):
        picture(tmp_path / f"{number}.png", number)
    shutil.copy(tmp_path / "0.png", tmp_path / "copy.png")
    long = "Is this one of the longer questions?"
    table(
        tmp_path / "train.csv",
        [("0.png", "Why?", "Red"), ("0.png", "Why?", "no"), ("1.png", long, "red")],
    )
    val = [("copy.png", "RED"), ("2.png", "teal"), ("3.png", "no"), ("gone.png", "no")]
    table(tmp_path / "val.csv", [(image, "Why?", answer) for image, answer in val])
    train, val = check(tmp_path, backbone).values()
    assert (train.questions, train.pictures, train.answers, train.longest_question) == (3, 2, 2, 7)
    assert (train.contradicted, val.contradicted) == (1, 0)
    assert (val.coverage, val.majority_answer, val.majority_accuracy) == (75, "red", 25)
    assert (val.missing_pictures, val.shared_pictures) == (1, {"train": 1})
    code, out, err = cli("prepare", tmp_path, "--features", backbone)
    assert code == 2 and "25.0% 'red'" in out and "val.csv, row 5" in err


def test_no_picture_is_both_trained_on_and_held_back(train, backbone, tmp_path, capsys):
    rows = colour_rows(tmp_path, range(20))
    shutil.copytree(tmp_path / "photos", tmp_path / "copies")
    path = table(
        tmp_path / "q.csv", [*rows, *((i.replace("photos", "copies"), q, a) for i, q, a in rows)]
    )
    held = check(path, backbone)["val (held back)"]
    assert (held.questions, held.shared_pictures) == (4, {})
    run = train(path, steps=2)
    assert {name: it["questions"] for name, it in Run.open(run).data.items()} == {
        "train": 36,
        "val": 4,
    }

    scored = smtvqa.evaluate(run, path)
    assert (scored.split, scored.total) == ("val", 4)
    assert smtvqa.evaluate(run, path, split="all").total == 40
    assert "36 of 40 questions are about pictures that were trained on" in capsys.readouterr().err
    other = smtvqa.evaluate(
        run, table(tmp_path / "other.csv", [(i, "Which hue?", a) for i, _, a in rows])
    )
    assert (other.total, other.on_trained_pictures) == (20, 18)


def test_no_edit_and_no_fine_tuning_brings_a_trained_picture_into_validation(
    train, backbone, tmp_path
):
    rows = colour_rows(tmp_path, range(40))
    run = train(table(tmp_path / "q.csv", rows[:30]), steps=2)
    held = {it["image"] for it in smtvqa.predict(run, tmp_path / "q.csv", split="val")}
    edited = table(
        tmp_path / "edited.csv",
        [row for row in reversed(rows) if row[0] in held or row in rows[5:]],
    )
    smtvqa.prepare(edited, features=backbone, out=tmp_path / "prepared")
    for source, split in [(edited, None), (edited, "val"), (tmp_path / "prepared", None)]:
        result = smtvqa.evaluate(run, source, split=split)
        assert (result.total, result.on_trained_pictures) == (len(held) + 10, 0)

    tuned = smtvqa.train(edited, tmp_path / "tuned", from_run=run, steps=2)
    (new_held,) = smtvqa.predict(tuned.folder, edited, split="val")
    assert new_held["image"] in held | {row[0] for row in rows[30:]}
    assert smtvqa.train(edited, tuned.folder, resume=True).val_accuracy == tuned.val_accuracy
    with pytest.raises(InputError, match="would be scored on different questions"):
        smtvqa.compare(edited, [run, tuned.folder])


@pytest.mark.parametrize("name", ["answers.jsonl", "val_answers.csv"])
def test_predictions_in_the_data_folder_never_pass_for_data(train, tmp_path, name):
    rows = [(i, "=1+1?", f"@{a}") for i, _, a in colour_rows(tmp_path / "data", range(6))]
    table(tmp_path / "data" / "train.csv", rows[:4])
    table(tmp_path / "data" / "val.csv", rows[4:])
    run, out = train(tmp_path / "data", steps=2), tmp_path / "data" / name
    before = smtvqa.evaluate(run, tmp_path / "data")
    smtvqa.predict(run, tmp_path / "data", out=out)
    assert smtvqa.evaluate(run, tmp_path / "data") == before
    assert smtvqa.score(out, tmp_path / "data").correct == before.correct
    assert (",'=1+1?,'@" in out.read_text("utf-8")) == (out.suffix == ".csv")


def test_rare_answers_beyond_the_limit_count_as_wrong(train, tmp_path):
    rows = colour_rows(tmp_path, range(8))
    table(tmp_path / "train.csv", rows[:5])
    table(tmp_path / "val.csv", rows[5:])
    run = train(tmp_path, steps=2, settings={"most_answers": 2})
    assert Run.open(run).vocabulary.answers == ["green", "red"]
    assert smtvqa.evaluate(run, tmp_path).coverage == pytest.approx(200 / 3)


def test_a_scene_without_positions_keeps_its_relationships(
    val_scenes, val_questions, tmp_path, capsys
):
    scenes = {it["image_filename"]: it for it in json.loads(val_scenes.read_text())["scenes"]}
    with (tmp_path / "rows.jsonl").open("w") as file:
        for it in val_questions:
            scene = scenes[it["image_filename"]]
            objects = [
                {k: v for k, v in thing.items() if "coords" not in k} for thing in scene["objects"]
            ]
            bare = {"objects": objects, "relationships": scene["relationships"]}
            print(
                json.dumps(
                    {"image": it["image_filename"], "scene": bare}
                    | {k: it[k] for k in ("question", "answer")}
                ),
                file=file,
            )
    result = smtvqa.evaluate(TRAINED_SETS, tmp_path / "rows.jsonl")
    assert (result.input, result.total) == ("scene", 200) and result.accuracy >= 99
    assert "20 scenes have no positions" in capsys.readouterr().err


@pytest.mark.parametrize("size", [(400, 40), (40, 400), (60, 60)])
def test_no_edge_is_cropped_and_no_side_is_swapped(backbone, size):
    extractor = choice.named_extractor(backbone.replace("size=32", "size=128"))
    blank = Image.new("RGB", size)
    for x, y in [(0, 0), (1, 0), (0, 1), (1, 1)]:
        marked, (width, height) = blank.copy(), (max(2, side // 20) for side in size)
        left, top = x * (size[0] - width), y * (size[1] - height)
        marked.paste("white", (left, top, left + width, top + height))
        before, after = extractor.regions([blank, marked])
        changed = np.abs(after.features_NF - before.features_NF).sum(axis=1).argmax()
        assert after.boxes_N4[changed, :2].tolist() == [x / 2, y / 2]


def test_training_sees_each_picture_as_answering_does(train, backbone, tmp_path, monkeypatch):
    table(tmp_path / "train.csv", colour_rows(tmp_path, range(6)))
    table(tmp_path / "val.csv", colour_rows(tmp_path, [7]))
    seen, start = [], Trainer.__init__

    def start_and_watch(trainer, *arguments):
        start(trainer, *arguments)
        trainer.model.register_forward_pre_hook(lambda m, given: seen.extend(given[: m.training]))

    monkeypatch.setattr(Trainer, "__init__", start_and_watch)
    run = Run.open(train(tmp_path, steps=12, settings={"feature_dropout": 0}))
    plain = (
        Encoder(run)
        .encode(Source(tmp_path, InputSpec.of(backbone)).split("train"))
        .batch(np.arange(6))
    )

    def pictures(batch):
        joined = torch.cat([batch.features_BNF, batch.boxes_BN4, batch.positions_BN2], dim=2)
        return sorted(joined.tolist())

    assert [pictures(batch) == pictures(plain) for batch in seen] == [True] * 12
