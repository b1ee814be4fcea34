"""Exports as each labelling tool lays them out. Every picture is 200x100, with one cat."""

import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from smtvqa import InputError
from smtvqa.datasets.boxes import holds_boxes, read_boxes

BOX = [0.1, 0.1, 0.3, 0.5]
ROW = "1 0.2 0.3 0.2 0.4\n"
NAMES = "dog\r\ncat\r\n"


def xml(more="", size=(200, 100), corners=(20, 10, 60, 50), filename="old.jpg"):
    box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*corners)
    return (
        f"<annotation><filename>{filename}</filename>"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"<object><name>cat</name><pose>Unspecified</pose>{more}<bndbox>{box}</bndbox></object>"
        "</annotation>"
    )


def coco(name, boxes=1):
    image = {"id": 1, "file_name": name, "width": 200, "height": 100}
    cat = {"image_id": 1, "category_id": 1, "bbox": [20, 10, 40, 40]}
    categories = [{"id": 0, "name": "pets"}, {"id": 1, "name": "cat"}]
    return json.dumps({"categories": categories, "images": [image], "annotations": [cat] * boxes})


def export(folder, pictures, files):
    for name in (*pictures.split(), *files):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name in files:
            (folder / name).write_text(files[name])
        else:
            Image.new("RGB", (200, 100)).save(folder / name)
    return folder


# Each has its pictures in the order train, val, test, and then its other files.
EXPORTS = {
    "COCO": (
        "train2017/1.jpg val2017/1.jpg",
        {f"annotations/instances_{it}2017.json": coco("1.jpg") for it in ("train", "val")}
        | {"annotations/person_keypoints_val2017.json": coco("1.jpg")},
    ),
    "Roboflow's COCO": (
        "train/1.jpg valid/1.jpg test/1.jpg",
        {f"{it}/_annotations.coco.json": coco("1.jpg") for it in ("train", "valid", "test")},
    ),
    "CVAT's COCO": (
        "images/default/1.jpg images/Validation/1.jpg",
        {f"annotations/instances_{it}.json": coco("1.jpg") for it in ("default", "Validation")}
        | {"annotations/instances_Test.json": coco("1.jpg", boxes=0)},
    ),
    "Label Studio's COCO": ("images/1.jpg", {"result.json": coco("../../upload/4/1.jpg")}),
    "VOC": (
        " ".join(f"VOC2012/JPEGImages/{n}.jpg" for n in "123"),
        {f"VOC2012/Annotations/{n}.xml": xml() for n in "123"}
        | {
            f"VOC2012/ImageSets/Main/{name}.txt": text
            for name, text in {
                "trainval": "1\n2",
                "val": "2",
                "test": "3",
                "cat_val": "1 -1",
            }.items()
        }
        | {"VOC2012/SegmentationClass/1.png": ""},
    ),
    "CVAT's VOC": (
        "JPEGImages/day/1.PNG",
        {"Annotations/day/1.xml": xml(), "ImageSets/Main/default.txt": "day/1\n"},
    ),
    "Roboflow's VOC": ("train/1.jpg valid/1.jpg", {"train/1.xml": xml(), "valid/1.xml": xml()}),
    "labelImg's VOC": ("photos/a.b.jpg", {"xml/a.b.xml": xml(size=(0, 0))}),
    "renamed XML": ("1.jpg", {"first.xml": xml(filename="1.jpg")}),
    "Ultralytics": (
        "images/a/1.jpg images/b/1.jpg",
        {"labels/a/1.txt": ROW, "labels/b/1.txt": ROW, "questions.csv": "image,question,answer"}
        | {"my.yaml": "path: ../gone\ntrain: images/a\nval: [images/b]\ntest:\nnames: {1: cat}"},
    ),
    "Roboflow's YOLO": (
        "train/images/1.jpg valid/images/1.jpg test/images/1.jpg",
        {f"{it}/labels/1.txt": ROW for it in ("train", "valid", "test")}
        | {"data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [no, cat]"}
        | {"README.roboflow.txt": "Pets"},
    ),
    "CVAT's YOLO": (
        "obj_train_data/1.jpg",
        {"obj_train_data/1.txt": ROW, "obj.names": NAMES, "train.txt": "data/obj_train_data/1.jpg"},
    ),
    "Darknet": (
        "obj/1.jpg obj/2.jpg",
        {"obj/1.txt": ROW, "obj/2.txt": ROW, "obj.names": NAMES}
        | {"train.txt": "data/obj/1.jpg", "valid.txt": r"C:\data\obj\2.jpg"},
    ),
    "a polygon": ("1.jpg", {"1.txt": "1 0.1 0.1 0.3 0.2 0.2 0.5", "classes.txt": NAMES}),
    "key points": (
        "images/1.jpg",
        {
            "labels/1.txt": f"{ROW.strip()} 0.9 0.9",
            "data.yaml": "kpt_shape: [1, 2]\nnames: [a, cat]",
        },
    ),
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_each_tools_export_gives_its_splits_and_the_one_box(tmp_path, tool):
    assert holds_boxes(export(tmp_path, *EXPORTS[tool]))
    splits = read_boxes(tmp_path).splits
    expected = zip(("train", "val", "test"), EXPORTS[tool][0].split(), strict=False)
    assert {name: [it.path for it in own] for name, own in splits.items()} == {
        name: [tmp_path / picture] for name, picture in expected
    }
    for (image,) in splits.values():
        np.testing.assert_allclose(image.boxes_N4, [BOX])
        assert (image.attributes, image.size) == ([{"category": "cat"}], (200, 100))


@pytest.mark.parametrize("label", [{"1.xml": xml()}, {"1.txt": ROW}, {"a.json": coco("1.jpg")}])
def test_the_pictures_may_lie_elsewhere(tmp_path, label):
    boxes = export(tmp_path / "boxes", "", label | {"classes.txt": NAMES})
    with pytest.raises(InputError, match="--images"):
        read_boxes(boxes)
    (image,) = read_boxes(boxes, export(tmp_path / "photos", "1.jpg", {})).splits["train"]
    assert image.path == tmp_path / "photos" / "1.jpg"


def test_a_yaml_file_may_lie_apart_from_its_data(tmp_path):
    files = {"conf/a.yaml": "path: ../pets\ntrain: images/a\nnames: [dog, cat]"}
    export(tmp_path, "pets/images/a/1.jpg", files | {"pets/labels/a/1.txt": ROW})
    assert len(read_boxes(tmp_path / "conf" / "a.yaml").splits["train"]) == 1


def test_cvats_attributes_read_as_in_its_json(tmp_path):
    given = {"colour": "grey", "asleep": "True", "rotation": "0.0", "weight": "4.5", "track_id": 3}
    listed = "".join(
        f"<attribute><name>{n}</name><value>{v}</value></attribute>" for n, v in given.items()
    )
    more = f"<attributes>{listed}</attributes><part><name>head</name><bndbox/></part>"
    (image,) = read_boxes(export(tmp_path, "1.jpg", {"1.xml": xml(more)})).splits["train"]
    assert image.attributes == [{"category": "cat", "colour": "grey", "asleep": "yes"}]


def test_yolos_gaps_are_named(tmp_path, capsys):
    labels = {"labels/a/1.txt": ROW, "labels/a/2.txt": "", "labels/a/9.txt": ROW}
    pictures = "images/a/1.jpg images/a/2.jpg images/a/3.jpg images/new/4.jpg"
    found = read_boxes(export(tmp_path, pictures, labels | {"classes.txt": NAMES})).splits["train"]
    assert [len(it.boxes_N4) for it in found] == [1, 0, 0]
    said = capsys.readouterr().err
    assert "1 label file with no picture: 9.txt" in said and "no object: 3.jpg" in said
    assert "1 picture in folders with no labels: 4.jpg" in said


def test_a_label_never_takes_the_picture_of_another_split(tmp_path, capsys):
    labels = {"train/1.xml": xml(), "train/2.xml": xml()}
    splits = read_boxes(export(tmp_path, "train/1.jpg test/2.jpg", labels)).splits
    assert [it.path.name for own in splits.values() for it in own] == ["1.jpg"]
    assert "1 picture with no XML file: 2.jpg" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("lists", "expected", "message"),
    [
        ({"train": "1 2", "test": "2 3"}, {"train": "1", "test": "23"}, "only as held back"),
        ({"train": "1 2 3", "val": "1 2 3"}, {"train": "123"}, "repeats the train list"),
        ({"val": "1 2", "test": "3"}, {"train": "12", "test": "3"}, "val takes its place"),
        ({"train": "1 2"}, {"train": "12"}, "1 picture in no list: 3.xml"),
    ],
)
def test_no_picture_is_in_two_splits_or_lost_in_silence(tmp_path, capsys, lists, expected, message):
    files = {f"ImageSets/Main/{name}.txt": it.replace(" ", "\n") for name, it in lists.items()}
    export(tmp_path, "1.jpg 2.jpg 3.jpg", files | {f"Annotations/{n}.xml": xml() for n in "123"})
    splits = read_boxes(tmp_path).splits
    assert {name: "".join(it.path.stem for it in own) for name, own in splits.items()} == expected
    assert message in capsys.readouterr().err


def test_yolo_sees_a_turned_picture_upright(tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (100, 200)).save(tmp_path / "1.jpg", exif=exif)
    (image,) = read_boxes(export(tmp_path, "", {"1.txt": ROW, "obj.names": NAMES})).splits["train"]
    assert image.size == (200, 100)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"1.txt": ROW}, "the classes have no names"),
        ({"1.txt": ROW, "classes.txt": "dog"}, r"1\.txt, line 1: there is no name for class 1"),
        ({"1.txt": ROW + "0 40 30 40 40", "obj.names": NAMES}, "line 2: .* shares of the picture"),
        ({"1.txt": ROW + "0 0.5 0.5", "obj.names": NAMES}, "line 2: .* there are 3 numbers"),
        ({"1.txt": ROW + "0 nan 0.5 0.1 0.1", "obj.names": NAMES}, "line 2: the box leaves"),
        ({"1.txt": ROW, "data.yaml": "names: [a"}, r"data\.yaml: not valid YAML"),
        ({"1.xml": xml()[:-5]}, r"1\.xml: not valid XML"),
        ({"1.xml": xml(corners=(1, 2, 3, ""))}, r"1\.xml, object 1: <bndbox> needs numbers"),
        ({"1.xml": xml(corners=(1, 2, 300, 9))}, "leaves its picture"),
        ({"1.xml": xml(), "ImageSets/Main/test.txt": "1"}, "test split is never trained on"),
        ({"a.json": coco("1.jpg"), "b.json": coco("1.jpg")}, "labelled twice"),
        ({"train.json": coco("1.jpg"), "val.json": coco("1.jpg")[:-30]}, "val.json.* not valid"),
        ({}, "no boxes found"),
    ],
)
def test_a_bad_export_is_named_with_its_place(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_boxes(export(tmp_path, "1.jpg", files))


def test_of_the_real_data_only_the_labelled_boxes_hold_boxes(real_data):
    names = ("bccd", "coco128", "CLEVR_v1.0", "closure", "daquar", "gqa", "nlvr", "vqa2")
    assert [it for it in names if holds_boxes(real_data / it)] == ["bccd", "coco128"]
    assert not any(map(holds_boxes, (real_data / "vqa2").rglob("*.json")))
    splits = read_boxes(real_data / "bccd").splits
    assert {name: len(it) for name, it in splits.items()} == {"train": 205, "val": 87, "test": 72}
