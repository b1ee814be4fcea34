"""The benchmarks, on miniatures that have every folder and file of their published trees."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import smtvqa
from smtvqa import InputError
from smtvqa.core.schema import CLOSURE_TESTS, Example
from smtvqa.data.source import Source
from smtvqa.data.spec import InputSpec
from smtvqa.datasets.base import Benchmark, QuestionFile, SplitFiles
from smtvqa.datasets.benchmarks import BENCHMARKS
from smtvqa.datasets.scenes import to_scene
from smtvqa.runs.run import Run
from tests.support.feature_files import filled, gqa_h5
from tests.support.own_data import picture
from tests.support.worlds import read


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def gqa_question(image, answer, structural="query", group="hue", entailed=(), balanced=True):
    return {
        "imageId": image,
        "question": "Which hue has it?" if structural == "query" else "Is it new?",
        "answer": answer,
        "isBalanced": balanced,
        "types": {"structural": structural, "semantic": "attr", "detailed": "directWhich"},
        "groups": {"global": group, "local": None},
        "semantic": [
            {"operation": "select", "argument": "it"},
            {"operation": "exist", "argument": "?"},
        ],
        "entailed": list(entailed),
    }


GQA = {
    "07333408": gqa_question("n7", "red", entailed=["07333408", "4", "5"]),
    "2": gqa_question("7", "red"),
    "3": gqa_question("8", "blue"),
    "4": gqa_question("n7", "yes", "verify", None),
    "5": gqa_question("n7", "no", "logical", None, balanced=False),
}
GIVEN = {"07333408": "red", "2": "blue", "3": "blue", "4": "yes", "5": "yes"}


def gqa_file(path, given):
    return written(path, [{"questionId": id, "prediction": it} for id, it in given])


@pytest.fixture
def gqa(tmp_path):
    folder = tmp_path / "gqa"
    for name in ("train_balanced", "val_balanced", "val_all", "testdev_balanced", "testdev_all"):
        written(folder / "questions" / f"{name}_questions.json", GQA)
    for n, id in enumerate(("2", "3")):
        written(
            folder / f"questions/train_all_questions/train_all_questions_{n}.json", {id: GQA[id]}
        )
    hidden = {
        id: {key: it[key] for key in ("imageId", "question", "isBalanced")}
        for id, it in GQA.items()
    }
    written(
        folder / "questions" / "submission_all_questions.json",
        hidden | {"9": hidden["2"] | {"imageId": "lost"}},
    )
    for name in ("test_balanced", "test_all", "challenge_balanced", "challenge_all"):
        written(folder / "questions" / f"{name}_questions.json", hidden)
    (folder / "questions" / "readme.txt").write_text("About these files.")

    def graph(hue, relations):
        thing = {"name": "cup", "x": 20, "y": 10, "w": 40, "h": 40, "attributes": [hue]}
        return {"width": 200, "height": 100, "objects": {"1": thing | {"relations": relations}}}

    near = {"name": "near", "object": "1"}
    graphs = {"n7": graph("red", [near]), "7": graph("red", {"0": near}), "8": graph("blue", [])}
    choices = {id: {"valid": ["red", "blue"], "plausible": ["red"]} for id in GQA}
    for split in ("train", "val"):
        written(folder / "sceneGraphs" / f"{split}_sceneGraphs.json", graphs)
        written(folder / "eval" / f"{split}_choices.json", choices)
    (folder / "objects").mkdir()
    gqa_h5(folder / "objects", {image: filled(n) for n, image in enumerate(graphs)})
    for number, image in enumerate(graphs):
        picture(folder / "images" / f"{image}.jpg", number)
    return folder


def test_gqas_measures_match_those_worked_by_hand(gqa, tmp_path):
    result = smtvqa.score(gqa_file(tmp_path / "given.json", GIVEN.items()), gqa)
    assert (result.correct, result.total, result.split) == (3, 4, "val")
    assert {name: (it.correct, it.total) for name, it in result.types.items()} == {
        "binary": (1, 1),
        "open": (2, 3),
    }
    assert {name: list(it) for name, it in result.breakdowns.items()} == {
        "structural": ["query", "verify"],
        "semantic": ["attr"],
        "steps": ["1"],
        "words": ["3", "4"],
    }
    assert result.measures == {
        "distribution": (1 / 2 + 1) / 100,
        "consistency": 50,
        "validity": 75,
        "plausibility": 25,
    }
    assert "balanced" in result.scoring

    balanced_only = smtvqa.score(gqa_file(tmp_path / "fewer.json", [*GIVEN.items()][:4]), gqa)
    assert balanced_only.accuracy == 75 and "consistency" not in balanced_only.measures


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([*GIVEN.items()][1:], "no answer to 1 question of .*: 07333408"),
        ([*GIVEN.items(), ("2", "red")], "entry 6: the id 2 is also at entry 2"),
        ([(7333408, "red")], "entry 1: 'questionId' must be text"),
    ],
)
def test_a_missing_or_repeated_gqa_id_is_refused(gqa, tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        smtvqa.score(gqa_file(tmp_path / "given.json", given), gqa)


def test_gqa_goes_from_its_features_to_a_whole_submission(quick_train, gqa, tmp_path, cli):
    balanced, features = ("train", "val", "testdev", "test", "challenge"), gqa / "objects"
    assert {*Source(gqa).split_names} == {
        *balanced,
        *(f"{it}_all" for it in balanced),
        "submission",
    }
    assert smtvqa.prepare(gqa, features=features) == dict.fromkeys(balanced, 5)
    assert smtvqa.prepare(gqa, features=features, split="train_all") == {"train_all": 2}
    run = quick_train(tmp_path / "run", gqa, features=features).folder

    command = ["predict", run, gqa, "--features", features, "--format", "gqa", "--out"]
    code, _, err = cli(*command, tmp_path / "all.json", "--split", "submission")
    assert code == 2 and "question 9" in err and not (tmp_path / "all.json").exists()
    assert cli(*command, tmp_path / "all.json", "--split", "submission", "--skip-unusable")[0] == 0
    entries = json.loads((tmp_path / "all.json").read_text())
    assert [it["questionId"] for it in entries] == ["07333408", "2", "3", "4", "5", "9"]
    assert entries[-1] == {"questionId": "9", "prediction": "unknown"}

    scored = json.loads(cli("score", tmp_path / "all.json", gqa, "--json")[1])
    assert (scored["total"], scored["correct"]) == (
        4,
        smtvqa.evaluate(run, gqa, features=features).correct,
    )
    with pytest.raises(InputError, match="needs whole numbers as ids, not '07333408'"):
        smtvqa.predict(run, gqa, features=features, format="vqa")


def test_gqas_scene_graphs_are_scenes(quick_train, gqa, tmp_path):
    graphs = json.loads((gqa / "sceneGraphs" / "val_sceneGraphs.json").read_text())
    regions = Source(gqa, InputSpec.of("scene")).split("val").regions
    assert regions.boxes[0] == pytest.approx([0.1, 0.1, 0.3, 0.5], abs=1e-3)
    assert np.array_equal(regions.features[0], regions.features[1])
    run = quick_train(tmp_path / "run", gqa, "smt-sets", steps=60, features="scene").folder
    result = smtvqa.evaluate(run, gqa)
    assert (result.input, result.types["open"].accuracy) == ("scene", 100)
    assert smtvqa.load(run).ask(graphs["8"], "Which hue has it?").answer == "blue"


TEN = {
    11: ["red"] * 7 + ["pink"] * 3,
    12: ["2"] * 8 + ["two", "3"],
    21: ["pink"] * 10,
}


@pytest.fixture
def vqa(tmp_path):
    folder = tmp_path / "vqa"
    questions = [
        {"question_id": id, "image_id": id // 10, "question": f"What is part {id}?"} for id in TEN
    ]
    annotations = [
        {
            "question_id": id,
            "image_id": id // 10,
            "multiple_choice_answer": ten[0],
            "answer_type": "number" if id == 12 else "other",
            "question_type": "what is",
            "answers": [{"answer": it, "answer_id": n} for n, it in enumerate(ten)],
        }
        for id, ten in reversed(TEN.items())
    ]
    for subtype in ("train2014", "val2014", "test2015", "test-dev2015"):
        content = {"info": {}, "questions": questions, "data_subtype": subtype}
        written(folder / f"v2_OpenEnded_mscoco_{subtype}_questions.json", content)
        if "test" not in subtype:
            written(folder / f"v2_mscoco_{subtype}_annotations.json", {"annotations": annotations})
            written(folder / f"v2_mscoco_{subtype}_complementary_pairs.json", [[11, 21]])
        for image in (1, 2):
            own = subtype.replace("-dev", "")
            picture(folder / own / f"COCO_{own}_{image:012d}.jpg", image)
    return folder


def vqa_file(path, given):
    return written(path, [{"question_id": id, "answer": it} for id, it in given])


def test_vqa_is_joined_by_id_and_gives_part_marks(vqa, tmp_path, cli):
    path = vqa_file(tmp_path / "given.json", [(21, "Pink"), (11, "Pink"), (12, "Two")])
    result = smtvqa.score(path, vqa)
    assert (result.correct, result.total) == (1.9, 3)
    assert {name: it.accuracy for name, it in result.types.items()} == {"number": 100, "other": 45}
    out = cli("score", path, vqa)[1]
    assert "63.33" in out and "VQA's official accuracy, March 2021" in out


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([11, 12], "no answer to 1 question of .*: 21"),
        ([11, 12, 21, 12], "entry 4: the id 12 is also at entry 2"),
        ([11, 12, 21, 22], r"lacks 1 id: 22 \(entry 4\)"),
        ([11, "12", 21], "entry 2: 'question_id' must be a whole number"),
    ],
)
def test_a_missing_or_repeated_vqa_id_is_refused(vqa, tmp_path, ids, message):
    with pytest.raises(InputError, match=message):
        smtvqa.score(vqa_file(tmp_path / "given.json", [(id, "red") for id in ids]), vqa)


def test_vqas_downloads_may_be_unpacked_apart(vqa, tmp_path, capsys):
    for path in list(vqa.glob("*val2014*.json")):
        folder = vqa / f"v2_{path.stem.split('_')[-1].capitalize()}_Val_mscoco"
        folder.mkdir()
        path.rename(folder / path.name)
    assert (
        smtvqa.score(vqa_file(tmp_path / "given.json", [(id, "pink") for id in TEN]), vqa).correct
        == 1.9
    )
    (tmp_path / "no-header.csv").write_text("11,red\n12,2\n21,pink\n")
    smtvqa.score(tmp_path / "no-header.csv", vqa)
    assert "3 answers would fit no question" in capsys.readouterr().err


def test_a_question_file_with_a_repeated_id_is_refused(vqa):
    path = vqa / "v2_OpenEnded_mscoco_test-dev2015_questions.json"
    path.write_text(path.read_text().replace('"question_id": 12', '"question_id": 11'))
    with pytest.raises(InputError, match=r"questions\[1\]: the id 11 is also at .*questions\[0\]"):
        Source(path).table("all")


def test_vqa_trains_on_soft_targets_and_ends_in_a_submission(quick_train, vqa, backbone, tmp_path):
    smtvqa.prepare(vqa, features=backbone, out=tmp_path / "prepared")
    settings = {"learning_rate": 0.01}
    done = quick_train(tmp_path / "run", tmp_path / "prepared", "question-only", 100, settings)
    assert done.val_accuracy == smtvqa.evaluate(done.folder, vqa).accuracy == 100
    out = tmp_path / "answers.json"
    records = smtvqa.predict(done.folder, vqa, split="test-dev", format="vqa", out=out)
    assert json.loads(out.read_text()) == [
        {"question_id": id, "answer": ten[0]} for id, ten in TEN.items()
    ]
    assert records[0]["confidence"] == pytest.approx(1 / 1.9, abs=0.03)  # pink has 0.9 of the 1.9


@pytest.mark.parametrize("format", ["jsonl", "csv", "clevr", "vqa", "gqa"])
def test_score_agrees_with_evaluate_in_each_format(run, world, tmp_path, format):
    smtvqa.predict(run, world, out=tmp_path / "answers", format=format)
    scored, evaluated = smtvqa.score(tmp_path / "answers", world), smtvqa.evaluate(run, world)
    assert vars(scored).items() <= vars(evaluated).items()


def test_answers_to_other_questions_are_refused(run, world, tmp_path):
    smtvqa.predict(run, world, out=tmp_path / "train.jsonl", split="train")
    with pytest.raises(InputError, match=r"line 1: .* the id 0 is another question's"):
        smtvqa.score(tmp_path / "train.jsonl", world)
    (tmp_path / "few.txt").write_text("yes\r\nno\r\n\r\n")
    with pytest.raises(InputError, match=r"has 2 answers, and .* 200 questions"):
        smtvqa.score(tmp_path / "few.txt", world)


def test_closures_ids_are_told_apart_by_their_test(
    run, val_questions, val_scenes, question_file, tmp_path
):
    question_file(val_questions[:10], "closure/or_mat_val.json")
    question_file(val_questions[:4], "closure/or_mat_spa_val.json")
    closure, scenes = tmp_path / "closure", val_scenes.parents[1]
    smtvqa.predict(run, closure, scenes=scenes, out=tmp_path / "answers.jsonl")
    scored = smtvqa.score(tmp_path / "answers.jsonl", closure)
    assert (
        scored.is_mean_of_sets and scored.sets == smtvqa.evaluate(run, closure, scenes=scenes).sets
    )
    with pytest.raises(InputError, match="its sets share ids"):
        smtvqa.predict(run, closure, scenes=scenes, format="gqa")


def test_cogent_trains_and_validates_on_a_and_tests_on_b(quick_train, tmp_path):
    smtvqa.generate(tmp_path / "cogent", scenes=20, hops=0, cogent=True)

    def colours(split, shape):
        things = (
            it.attributes for _, scene in read(tmp_path / "cogent", split) for it in scene.objects
        )
        return {it["color"] for it in things if it["shape"] == shape}

    one, other = {"gray", "blue", "brown", "yellow"}, {"red", "green", "purple", "cyan"}
    assert (
        colours("trainA", "cube") == colours("valA", "cube") == colours("valB", "cylinder") == one
    )
    assert colours("trainA", "cylinder") == colours("valB", "cube") == other
    assert colours("trainA", "sphere") == one | other
    run = quick_train(tmp_path / "run", tmp_path / "cogent").folder
    sources = [it["source"] for it in Run.open(run).data.values()]
    assert sources == ["CLEVR_trainA_questions.json", "CLEVR_valA_questions.json"]
    assert smtvqa.evaluate(run, tmp_path / "cogent").split == "valB"
    smtvqa.train(tmp_path / "cogent", tmp_path / "b", from_run=run, split="valB", steps=1)
    tuned = smtvqa.evaluate(tmp_path / "b", tmp_path / "cogent")
    assert (tuned.total, tuned.on_trained_pictures) == (
        Run.open(tmp_path / "b").data["val"]["questions"],
        0,
    )


def clevr_tree(folder, pictured, splits):
    """Two scenes a split. Test splits have pictures and questions, but no answers or scenes."""
    asked, scenes = (
        json.loads((pictured / kind / f"CLEVR_val_{kind}.json").read_text())[kind]
        for kind in ("questions", "scenes")
    )
    for place, split in enumerate(splits):
        content = {"questions": [], "scenes": []}
        (folder / "images" / split).mkdir(parents=True)
        for index, scene in enumerate(scenes[2 * place : 2 * place + 2]):
            old, new = scene["image_filename"], f"CLEVR_{split}_{index:06d}.png"
            with Image.open(pictured / "images" / "val" / old) as image:
                image.convert("RGBA").save(folder / "images" / split / new, compress_level=1)
            own = {"split": split, "image_index": index, "image_filename": new}
            content["scenes"].append(scene | own)
            content["questions"] += [
                {"question": it["question"]} | own if "test" in split else it | own
                for it in asked
                if it["image_filename"] == old
            ][:2]
        for kind in ["questions"] if "test" in split else content:
            info = {"split": split, "version": "1.0"}
            written(
                folder / kind / f"CLEVR_{split}_{kind}.json", {"info": info, kind: content[kind]}
            )
    for name in ("README", "LICENSE", "COPYRIGHT"):
        (folder / f"{name}.txt").write_text("About these files.")
    return folder


def questions_of(clevr, split):
    path = clevr / "questions" / f"CLEVR_{split}_questions.json"
    return json.loads(path.read_text())["questions"]


@pytest.fixture(scope="module")
def clevr(pictured, tmp_path_factory):
    folder = tmp_path_factory.mktemp("downloads") / "CLEVR_v1.0"
    return clevr_tree(folder, pictured, ("train", "val", "test"))


def test_clevr_trains_evaluates_and_ends_in_a_submission(quick_train, clevr, tmp_path):
    assert smtvqa.prepare(clevr) == {"train": 4, "val": 4}
    assert smtvqa.evaluate(quick_train(tmp_path / "run", clevr).folder, clevr).split == "val"
    assert smtvqa.evaluate("clevr", clevr).correct == 4
    smtvqa.predict("clevr", clevr, split="test", format="clevr", out=tmp_path / "test.txt")
    lines = (tmp_path / "test.txt").read_text().split()
    assert len(lines) == 4 and "unknown" not in lines


@pytest.mark.parametrize(
    ("option", "path"),
    [
        ("images", "images"),
        ("images", "images/val"),
        ("images", ""),
        ("scenes", "scenes/CLEVR_val_scenes.json"),
        ("scenes", ""),
    ],
)
def test_every_part_of_closure_is_about_clevrs_val_pictures(clevr, tmp_path, option, path):
    for test in CLOSURE_TESTS:
        for part in ("val", "test", "baseline"):
            written(tmp_path / f"{test}_{part}.json", {"questions": questions_of(clevr, "val")})
    written(tmp_path / "vocab.json", {"question_token_to_idx": {}})
    for split in (None, "val", "baseline"):
        result = smtvqa.evaluate("clevr", tmp_path, split=split, **{option: clevr / path})
        assert (result.split, result.correct, result.total) == (split or "test", 28, 28)


def test_cogents_splits_each_find_their_own_pictures(pictured, tmp_path):
    splits = ("trainA", "valA", "valB", "testA", "testB")
    cogent = clevr_tree(tmp_path / "CLEVR_CoGenT_v1.0", pictured, splits)
    assert smtvqa.prepare(cogent) == dict.fromkeys(splits[:3], 4)
    assert smtvqa.prepare(cogent, features="clevr") == dict.fromkeys(splits, 4)
    result = smtvqa.evaluate("clevr", cogent, images=cogent / "images")
    assert (result.split, result.correct) == ("valB", 4)


@pytest.mark.parametrize("name", ["CLEVR-Humans-{}.json", "CLEVR_humans_{}.json"])
def test_clevr_humans_finds_clevrs_scenes_and_pictures(clevr, tmp_path, name):
    humans, splits = tmp_path / "CLEVR-Humans", ("train", "val", "test")
    for split in splits:
        asked = [
            {key: it[key] for key in it.keys() - {"program", "question_index"}}
            for it in questions_of(clevr, split)
        ]
        written(humans / name.format(split), {"info": {}, "questions": asked})
    assert smtvqa.prepare(humans, scenes=clevr) == {"train": 4, "val": 4}
    assert smtvqa.prepare(humans, images=clevr / "images") == dict.fromkeys(splits, 4)
    shutil.copytree(clevr, tmp_path / "CLEVR_v1.0")
    assert smtvqa.prepare(humans) == {"train": 4, "val": 4}
    assert smtvqa.evaluate("clevr", humans).correct == 4


class Statements(Benchmark):
    """Lines with a sentence, a label and a scene, in a folder with train.txt and dev.txt."""

    name, val_splits, evaluated_splits = "statements", ("dev",), ("dev",)

    def recognises(self, path, head):
        return "sentence" in head

    def of_file(self, path):
        return SplitFiles([QuestionFile(path, self, path.stem)], scenes=path)

    def of_folder(self, folder):
        return {it.stem: self.of_file(it) for it in self.question_files(folder, "*.txt")}

    def read(self, file, notes):
        for it in map(json.loads, file.path.read_text().splitlines()):
            yield Example("", file.set_name, it["name"], it["sentence"], it["label"])

    def read_scenes(self, files):
        for it in map(json.loads, files[0].path.read_text().splitlines()):
            yield to_scene(it, it["name"])


def test_a_new_benchmark_is_one_class_and_one_entry(quick_train, tmp_path, monkeypatch):
    monkeypatch.setitem(BENCHMARKS, "statements", Statements())
    for split, sizes in {"train": range(4), "dev": range(4, 7)}.items():
        lines = [
            {"name": f"{n}", "sentence": "It is big.", "label": "true", "objects": [{"size": n}]}
            for n in sizes
        ]
        (tmp_path / f"{split}.txt").write_text("\n".join(map(json.dumps, lines)))
    smtvqa.prepare(tmp_path, out=tmp_path / "ready")
    run = quick_train(tmp_path / "run", tmp_path).folder
    for source, split in (("", "dev"), ("ready", "dev"), ("dev.txt", "all")):
        result = smtvqa.evaluate(run, tmp_path / source)
        assert (result.split, result.correct) == (split, 3)
