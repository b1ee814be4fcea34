"""NLVR, on miniature files of our own."""

import json

import pytest
import torch

import smtvqa
from smtvqa import InputError
from smtvqa.data.source import Source
from smtvqa.inference.explaining import seen_objects
from smtvqa.world.layout import RELATIONS, Layout


def item(x, y, size=20, type="square", color="Black"):
    return {"x_loc": x, "y_loc": y, "size": size, "type": type, "color": color}


BOXES = [
    [item(40, 59, color="Yellow"), item(40, 80)],
    [item(90, 90, 10, "circle", "#0099ff"), item(1, 69, 30, "triangle")],
    [item(0, 30, 10), item(50, 20, 30)],  # their centres are level
]


def record(id, sentence="Some box holds a ring.", label="true", boxes=BOXES):
    return {"identifier": id, "sentence": sentence, "label": label, "structured_rep": boxes}


def write(folder, split, records):
    (path := folder / split / f"{split}.json").parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(it) + "\n" for it in records))
    return path


@pytest.fixture
def nlvr(tmp_path):
    turned = [BOXES[n:] + BOXES[:n] for n in range(3)]
    write(tmp_path, "train", [record("1-0"), record("1-1", label="false", boxes=turned[1])])
    dev = [
        record("2-0", "some box holds a ring", boxes=turned[2]),
        record("2-1", "some box holds a ring", "false", turned[2]),
        record("3-0", "No box is empty.", boxes=turned[2]),
        record("3-1", "No box is empty.", boxes=turned[2]),
    ]
    write(tmp_path, "dev", dev)
    return tmp_path


def test_boxes_and_items_get_their_attributes_and_places(nlvr):
    regions = Source(nlvr).split("train").regions.of_picture(0)
    assert [set(it.attributes.values()) for it in seen_objects(regions, {})][:7] == [
        {"container", "box", "tower"},
        {"container", "box"},
        {"container", "box"},
        {"item", "medium", "yellow", "square", "second", "top"},
        {"item", "medium", "black", "square", "first", "base", "wall"},
        {"item", "small", "blue", "circle", "base", "right", "wall", "corner"},
        {"item", "large", "black", "triangle", "top"},
    ]
    assert regions.boxes_N4[5].tolist() == pytest.approx([0.6, 0.9, 0.625, 1], abs=1e-3)
    features, boxes, positions = (torch.tensor(it).float()[None] for it in regions.columns)
    real = torch.ones(1, 9, dtype=torch.bool)
    layout = Layout(features[..., :-2], boxes, positions, real, regions.attributes)
    pairs = {
        name: layout.relations_BRNN[0, RELATIONS.index(name)].nonzero().tolist()
        for name in ("inside", "on", "above")
    }
    assert pairs == {
        "inside": [[0, 3], [0, 4], [1, 5], [1, 6], [2, 7], [2, 8]],
        "on": [[4, 3]],
        "above": [[4, 3], [5, 6]],
    }


@pytest.mark.parametrize("source", ["", "dev/dev.json"])
def test_scores_are_accuracy_consistency_and_new_sentences(nlvr, source):
    (answers := nlvr / "answers.txt").write_text("true\ntrue\nyes\ntrue\n")
    scores = smtvqa.score(answers, nlvr / source)
    assert (scores.accuracy, scores.measures) == (75, {"consistency": 50})
    by_novelty = {name: it.accuracy for name, it in scores.breakdowns["sentences"].items()}
    assert by_novelty == {"also in train": 50, "not in train": 100}


def test_a_run_trains_on_train_validates_on_dev_and_never_opens_test(nlvr, quick_train):
    write(nlvr, "test", []).write_text("{ not JSON")
    run = quick_train(nlvr / "run", nlvr).folder
    scores = smtvqa.evaluate(run, nlvr, guess=True)
    assert (scores.split, scores.total, scores.on_trained_pictures) == ("dev", 4, 0)
    given = smtvqa.predict(run, nlvr / "dev" / "dev.json", guess=True)
    assert [it["id"] for it in given] == ["2-0", "2-1", "3-0", "3-1"]
    assert {it["answer"] for it in given} <= {"true", "false"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"label": "maybe"}, "'label' must be"),
        ({"identifier": "1-0"}, "the id 1-0 is also at"),
        ({"structured_rep": BOXES[:2]}, "three lists"),
        ({"structured_rep": [[item(0, 0, color="Pink")], [], []]}, "'color' is 'Pink'"),
        ({"structured_rep": [[item(90, 0)], [], []]}, "keep an item in its box"),
        ({"structured_rep": [[{}], [], []]}, "'type' is missing"),
    ],
)
def test_a_malformed_line_is_named(tmp_path, change, cause):
    path = write(tmp_path, "dev", [record("1-0"), record("1-1") | change])
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        Source(path).split("all")


def test_always_true_on_the_published_dev_split(real_data, tmp_path):
    (answers := tmp_path / "answers.txt").write_text("true\n" * 989)
    scores = smtvqa.score(answers, real_data / "nlvr" / "dev" / "dev.json")
    assert round(scores.accuracy, 1) == 55.3
    assert round(scores.measures["consistency"], 1) == 6.4
    assert scores.breakdowns["sentences"]["not in train"].total == 542
