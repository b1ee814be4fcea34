"""Scenes with any attributes."""

import json
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smtvqa
from smtvqa import InputError
from smtvqa.core.schema import ATTRIBUTES
from smtvqa.data.source import Source
from smtvqa.datasets.scenes import read_scenes, to_scene
from smtvqa.inference.explaining import seen_objects
from smtvqa.runs.run import Run
from smtvqa.vision.detector.samples import labels_of_scene
from smtvqa.vision.extractor import scene_regions
from smtvqa.web.subjects import make_ready

CUBE = {"size": "small", "color": "red", "material": "metal", "shape": "cube"}
SHAPES, PATTERNS = ("cone", "ring", "torus"), ("dotted", "striped")
OBJECTS = st.one_of(
    st.just(CUBE),
    st.fixed_dictionaries(
        {"shape": st.sampled_from(["cube", "torus"])},
        optional={"color": st.sampled_from(["red", "pink"]), "floor": st.sampled_from(["1", "2"])},
    ),
)


def rows_about(*scenes):
    return [{"scene": {"objects": it}, "question": "Is it?", "answer": "yes"} for it in scenes]


def toy_rows(count, seed):
    rng, rows = Random(seed), []
    for _ in range(count):
        objects = [
            {"shape": rng.choice(SHAPES), "pattern": rng.choice(PATTERNS)}
            for _ in range(rng.randint(2, 6))
        ]
        for shape in SHAPES:
            answer = sum(it["shape"] == shape for it in objects)
            question = f"How many {shape} things are there?"
            rows.append({"scene": {"objects": objects}, "question": question, "answer": answer})
    return rows


@pytest.fixture(scope="module")
def toy_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("toy") / "run"
    return smtvqa.train(
        toy_rows(150, 0), out, preset="smt-sets", steps=150, settings={"batch_size": 32}
    ).folder


@given(st.lists(st.lists(OBJECTS, max_size=3), min_size=1, max_size=4))
def test_a_scene_keeps_its_meaning_and_its_key_among_any_others(scenes):
    together, alone = (Source(rows_about(*it)).split("all") for it in (scenes, scenes[:1]))
    for objects, row in zip(scenes, together.image_rows, strict=True):
        seen = seen_objects(together.regions.of_picture(row), {})
        assert [it.attributes for it in seen] == objects
    assert together.picture_keys[0] == alone.picture_keys[0]
    if scenes[0]:
        wanted = together.used_attributes
        ours, theirs = (it.with_attributes(wanted) for it in (together, alone))
        assert np.array_equal(
            *(it.regions.of_picture(it.image_rows[0]).features_NF for it in (ours, theirs))
        )


def test_clevrs_objects_keep_the_columns_of_its_detector():
    regions = scene_regions(to_scene({"objects": [CUBE | {"id": 7, "mass": 0.5}]}, "a"))
    assert regions.attributes == ATTRIBUTES
    assert np.flatnonzero(regions.features_NF[0, :15]).tolist() == [0, 3, 11, 12]


def test_words_counts_and_booleans_are_attributes_and_the_rest_is_named():
    thing = {"kind": "cup", "full": False, "x": 40, "mass": 0.5, "attributes": {"handles": 2}}
    scene = to_scene({"objects": [thing | {"box": [0, 0, 9, 9]}]}, "a")
    assert scene.objects[0].attributes == {"kind": "cup", "full": "not full", "handles": "2"}
    assert [it.split(",")[0] for it in scene.caveats] == [
        "'mass'",
        "'x'",
        "boxes that are ignored: they place objects only if each has one",
        "no positions in 3d_coords",
    ]


def test_a_run_learns_other_attributes_and_reads_every_file_alike(toy_run, tmp_path):
    attributes = Run.open(toy_run).vocabulary.attributes
    assert attributes == {"pattern": list(PATTERNS), "shape": list(SHAPES)}
    no_cones = [it for it in toy_rows(60, 1) if "cone" not in str(it["scene"])]
    assert smtvqa.evaluate(toy_run, no_cones, split="all").accuracy > 90
    smtvqa.prepare(no_cones, out=tmp_path / "ready")
    assert smtvqa.evaluate(toy_run, tmp_path / "ready", split="all").accuracy > 90
    things = [("torus", "dotted"), ("torus", "striped"), ("ring", "dotted")]
    scene = {"objects": [{"shape": shape, "pattern": pattern} for shape, pattern in things]}
    explained = smtvqa.load(toy_run).explain(scene, "How many torus things are there?")
    assert explained.answer == "2" and "striped torus" in str(explained)
    page = smtvqa.report(toy_run, out=tmp_path / "report.html", data=no_cones, split="all")
    assert "striped" in page.read_text()


def test_a_new_value_is_named_and_taken_for_no_other(toy_run, capsys):
    objects = [{"shape": "star", "pattern": "dotted", "age": "old"}, {"shape": "ring"}]
    answer = smtvqa.load(toy_run).ask({"objects": objects}, "How many ring things are there?")
    assert [it.attributes for it in answer.objects] == objects
    warnings = capsys.readouterr().err
    assert "an object without a pattern, the shape 'star'" in warnings and "'age'" in warnings
    split = Source(rows_about(objects)).split("all")
    split = split.with_attributes(Run.open(toy_run).vocabulary.attributes)
    assert split.regions.features[:, :5].tolist() == [[1, 0, 0, 0, 0], [0, 0, 0, 1, 0]]


def test_the_shipped_model_declines_only_the_scenes_with_a_new_value():
    scenes = [{"objects": [CUBE]}, {"objects": [CUBE, CUBE | {"shape": "torus"}]}]
    rows = [{"scene": it, "question": "How many cubes are there?"} for it in scenes]
    known, new = smtvqa.predict("clevr", rows)
    assert (known["answer"], new["answer"]) == ("1", None) and "'torus'" in new["reason"]


def test_a_value_of_the_val_split_alone_gets_no_column(quick_train, tmp_path, capsys):
    splits = {"train": rows_about([CUBE]), "val": rows_about([CUBE | {"shape": "torus"}])}
    rows = [it | {"split": name} for name, own in splits.items() for it in own]
    assert Run.open(quick_train(tmp_path / "run", rows).folder).vocabulary.sizes.features == 17
    assert "the shape 'torus'" in capsys.readouterr().err


def test_a_model_that_needs_clevrs_attributes_names_the_other(world, val_scenes, tmp_path):
    (changed := tmp_path / "scenes.json").write_text(
        json.dumps(json.loads(val_scenes.read_text())).replace('"cube"', '"torus"')
    )
    questions = world / "questions" / "CLEVR_val_questions.json"
    with pytest.raises(InputError, match=r"ns-vqa needs CLEVR's attributes.* the shape 'torus'"):
        smtvqa.train(questions, tmp_path / "run", preset="ns-vqa", scenes=changed)


def test_a_dataset_and_a_fine_tuned_run_keep_the_columns_of_training(toy_run, tmp_path):
    no_cones = [it for it in toy_rows(30, 1) if "cone" not in str(it["scene"])]
    train = smtvqa.dataset(toy_rows(30, 0))
    assert smtvqa.dataset(no_cones, like=train)[0].batch.features_BNF.shape[-1] == 7
    tuned = smtvqa.train(no_cones, tmp_path / "run", from_run=toy_run, steps=1).folder
    assert Run.open(tuned).vocabulary.attributes == Run.open(toy_run).vocabulary.attributes
    with pytest.raises(InputError, match="cannot read pictures"):
        make_ready(smtvqa.load(tuned))


@pytest.mark.parametrize("preset", ["smt-sets", "ns-vqa"])
def test_bookkeeping_beside_clevrs_attributes_changes_no_weight(
    world, val_scenes, tmp_path, preset
):
    content = json.loads(val_scenes.read_text())
    for n, it in enumerate(it for scene in content["scenes"] for it in scene["objects"]):
        it |= {"id": n, "name": f"object_{n}", "number": n % 7, "visible": True, "mask": {"a": 1}}
        it |= {"label": f"{it['color']} {it['shape']}", "bbox": [1, 2, 3, 4]}
    (noted := tmp_path / "scenes.json").write_text(json.dumps(content))
    questions = world / "questions" / "CLEVR_val_questions.json"
    plain, other = (
        smtvqa.train(questions, tmp_path / name, preset=preset, steps=2, scenes=it).folder
        for name, it in (("plain", val_scenes), ("noted", noted))
    )
    assert len({(it / "model.safetensors").read_bytes() for it in (plain, other)}) == 1
    assert smtvqa.predict(plain, questions, scenes=noted) == smtvqa.predict(
        plain, questions, scenes=val_scenes
    )
    scene = next(iter(read_scenes(noted).scenes.values()))
    assert labels_of_scene(scene, tmp_path).attributes[0].keys() == ATTRIBUTES.keys()


@pytest.mark.parametrize(
    ("thing", "question", "answer", "learned"),
    [
        (CUBE, "Does the cube have stripes?", "no", {*CUBE, "pattern"}),
        (CUBE, "What is the name of the cube?", "cup_7", {*CUBE, "name"}),
        (CUBE, "Name the shape.", "cube", {*CUBE}),
        ({"kind": "cup"}, "Is there a cup?", "yes", {"kind", "pattern"}),
    ],
)
def test_a_further_attribute_is_learned_if_questions_mention_it(thing, question, answer, learned):
    scenes = [[thing | {"name": f"cup_{n}", "pattern": PATTERNS[n % 2]}] for n in range(60)]
    rows = [it | {"question": question, "answer": answer} for it in rows_about(*scenes)]
    assert Source(rows).split("all").learned_attributes.keys() == learned


@pytest.mark.parametrize(
    ("box", "size"),
    [([0.25, 0, 0.75, 0.5], {}), ([50, 0, 150, 50], {"width": 200, "height": 100})],
)
def test_boxes_place_the_objects_of_a_flat_scene(box, size):
    scene = to_scene({"objects": [{"kind": "tray", "container": True, "box": box}]} | size, "a")
    regions = scene_regions(scene)
    assert regions.boxes_N4.tolist() == [[0.25, 0, 0.75, 0.5]] and not scene.caveats
    assert regions.positions_N2.tolist() == [[0, 0]]
    assert regions.attributes == {"container": ("container",), "kind": ("tray",)}


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ([50, 0, 20, 50], "x1 < x2"),
        ([0, 0, float("nan"), 50], "four numbers"),
        ([0, 0, 50], "four numbers"),
        ([0, 0, 50, 150], "leaves its picture of 200 by 100"),
    ],
)
def test_a_malformed_box_is_named(box, cause):
    with pytest.raises(InputError, match=f"object 0: .*{cause}"):
        to_scene({"objects": [CUBE | {"box": box}], "width": 200, "height": 100}, "a")
