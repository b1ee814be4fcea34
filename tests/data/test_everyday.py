import json
from random import Random

import pytest

import smtvqa
from smtvqa import InputError
from smtvqa.data.source import Source
from smtvqa.data.spec import InputSpec


def written(folder, kind, split):
    return json.loads((folder / kind / f"CLEVR_{split}_{kind}.json").read_text())[kind]


def farm(count):
    rng = Random(0)

    def animal():
        x, y = rng.uniform(0, 0.9), rng.uniform(0, 0.9)
        name, box = rng.choice(["cow", "goose", "sheep"]), [x, y, x + 0.1, y + 0.1]
        return {"name": name, "muddy": rng.random() < 0.5, "box": box}

    return [
        {"image_filename": f"{n}.jpg", "objects": [animal() for _ in range(rng.randint(2, 6))]}
        for n in range(count)
    ]


def dumped(path, content):
    path.write_text(json.dumps(content))
    return path


def test_own_scenes_become_a_source_with_a_held_out_test(tmp_path):
    scenes, out = farm(30), tmp_path / "out"
    path = dumped(tmp_path / "farm.json", {"scenes": scenes})
    sizes = smtvqa.generate(out, from_scenes=path, hold_out="negated=count(not)", questions=20)

    assert sizes == {"train": 480, "val": 60, "test": 60}
    copied = [it for split in sizes for it in written(out, "scenes", split)]
    assert sorted(copied, key=lambda it: int(it["image_filename"][:-4])) == scenes
    objects, counted = {it["image_filename"]: it["objects"] for it in scenes}, 0
    for split in sizes:
        for it in written(out, "questions", split):
            assert ("count(not)" in it["compositions"]) == (it.get("set") == "negated")
            assert ("set" in it) == (split == "test")
            if it["question"].lower().rstrip("?") == "how many geese are there":
                names = [animal["name"] for animal in objects[it["image_filename"]]]
                assert it["answer"] == str(names.count("goose"))
                counted += 1
    assert counted
    source = Source(out, InputSpec(reads_parses=False)).with_features_for("train")
    assert len(source.split("val", "all")) == 60


def test_boxes_in_cocos_json_become_scenes(tmp_path):
    coco = {
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "width": 200, "height": 100} for n in range(3)
        ],
        "annotations": [
            {"image_id": n, "category_id": 1, "bbox": [20, 10, 80, 40], "attributes": {"wet": True}}
            for n in range(2)
        ],
        "categories": [{"id": 1, "name": "dog"}],
    }
    sizes = smtvqa.generate(tmp_path / "out", from_scenes=dumped(tmp_path / "coco.json", coco))
    assert sizes == {"train": 10, "val": 10}
    [scene] = written(tmp_path / "out", "scenes", "val")
    attributes = {"category": "dog", "wet": True}
    assert scene["objects"] == [{"attributes": attributes, "box": [0.1, 0.1, 0.5, 0.5]}]


def test_english_is_asked_about_the_scenes_that_the_seed_always_gives(tmp_path):
    smtvqa.generate(tmp_path / "templated", scenes=5, questions=1)
    assert smtvqa.generate(tmp_path / "english", scenes=5, english=True) == {
        "train": 50,
        "val": 200,
    }
    for split in ("train", "val"):
        one, other = (written(tmp_path / it, "scenes", split) for it in ("templated", "english"))
        assert one == other
        assert not any("program" in it for it in written(tmp_path / "english", "questions", split))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ({"scenes": farm(1)}, {}, "train, val each need a scene with objects, and it has 1"),
        ({"scenes": [*farm(2), {"image_filename": "x.jpg"}]}, {}, r"in\.json.*scenes\[2\]"),
        ({"questions": []}, {}, "expected CLEVR's list of 'scenes', or COCO's"),
        ({"scenes": farm(3)}, {"hops": 1}, "--hops does not go with --from"),
        ({"scenes": farm(3)}, {"images": True}, "--images does not go with --from"),
        ({"scenes": farm(3)}, {"hold_out": "union(same_*)"}, r"like 'superlative\(not\)'"),
        ({"scenes": farm(3)}, {"hold_out": ["a=not(or)", "a=or(not)"]}, "two hold-outs"),
    ],
)
def test_what_cannot_be_asked_about_is_refused_and_leaves_nothing(
    tmp_path, content, options, message
):
    with pytest.raises(InputError, match=message):
        smtvqa.generate(
            tmp_path / "out", from_scenes=dumped(tmp_path / "in.json", content), **options
        )
    assert not (tmp_path / "out").exists()


def test_training_generates_nothing_that_the_source_held_out(tmp_path):
    path = dumped(tmp_path / "farm.json", {"scenes": farm(30)})
    smtvqa.generate(tmp_path / "out", from_scenes=path, hold_out="negated=count(not)", questions=2)
    settings = {"generated_questions": 50, "validations": 1}
    smtvqa.train(tmp_path / "out", tmp_path / "run", preset="smt-words", steps=1, settings=settings)
    assert smtvqa.load(tmp_path / "run").run.config.training.hold_out == ("count(not)",)
