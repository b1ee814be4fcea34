"""Writes questions in everyday English about scene files, in CLEVR's layout."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from random import Random
from typing import Any

from smtvqa.core.errors import InputError, first_few
from smtvqa.core.progress import Progress, say
from smtvqa.core.schema import LabelledImage
from smtvqa.data.inputs import regions_of_scenes
from smtvqa.data.naming import with_flags, wording_for
from smtvqa.data.source import HELD_OUT_FILE, LAYOUT_FILE
from smtvqa.datasets.base import clevr_image, world_version
from smtvqa.datasets.boxes import holds_boxes, read_boxes, read_coco
from smtvqa.datasets.json_stream import json_stream, listed_records
from smtvqa.datasets.scenes import MOST_OBJECTS, each_scene
from smtvqa.world.english import ask_about
from smtvqa.world.english.compositions import matching
from smtvqa.world.generator import MOST_VAL_SCENES, compact_json, list_file, list_path
from smtvqa.world.layout import PHOTO

MOST_TEST_QUESTIONS = 2000  # of one hold-out: each is picked from a hundred or more


def named_patterns(specs: Sequence[str]) -> dict[str, str]:
    """Each hold-out's pattern, by the name of its set."""
    patterns: dict[str, str] = {}
    for spec in specs:
        name, _, pattern = spec.rpartition("=")
        matching([pattern])
        if (name := name.strip() or "".join(pattern.split())) in patterns:
            raise InputError(f"two hold-outs are named {name!r}")
        patterns[name] = pattern
    return patterns


def copy_scenes(path: Path, folder: Path, has_test: bool, seed: int) -> tuple[list[str], bool]:
    """Write those that have objects. Returns the splits, and whether they were boxes.

    An export keeps its own splits. What it lacks is taken from its training pictures.
    """
    header: dict[str, Any] = {}
    are_boxes = _are_boxes(path)
    found = _scenes_of_boxes(path) if are_boxes else {"train": _scene_records(path, header)}
    splits = {
        name: [compact_json(it) for it in own if it["objects"]] for name, own in found.items()
    }
    records, names = splits.pop("train"), ["val", "test"][: 1 + has_test]
    lacking = [it for it in names if not splits.get(it)]
    size = min(len(records) // 10, MOST_VAL_SCENES) or 1
    if len(records) <= size * len(lacking):
        raise InputError(
            f"{path}: the splits {', '.join(['train', *lacking])} each need a scene with objects, "
            f"and it has {len(records)}"
        )
    Random(f"splits {seed}").shuffle(records)
    records.reverse()
    kept = len(records) - size * len(lacking)
    splits |= {it: records[kept + n * size :][:size] for n, it in enumerate(lacking)}
    splits["train"] = records[:kept]
    names = [it for it in ("train", "val", "test") if splits.get(it)]
    for name in names:
        with list_file(folder, "scenes", name, _info(header)) as file:
            for record in splits[name]:
                file.add(record)
    return names, are_boxes


def write_questions(
    folder: Path,
    splits: Sequence[str],
    per_scene: int,
    held_out: Mapping[str, str],
    seed: int,
    are_boxes: bool = False,
) -> dict[str, int]:
    """About the scenes that are in the folder. Returns how many each split got."""
    written = {}
    if held_out:
        (folder / HELD_OUT_FILE).write_text("".join(f"{it}\n" for it in held_out.values()), "utf-8")
    if are_boxes:
        (folder / LAYOUT_FILE).write_text(f"{PHOTO}\n", "utf-8")
    for split in splits:
        header: dict[str, Any] = {}
        by_image, attributes = regions_of_scenes(
            each_scene(list_path(folder, "scenes", split), header)
        )
        images, regions, count = list(by_image), [*by_image.values()], per_scene * len(by_image)
        wording = wording_for(attributes, for_people=True) if are_boxes else None
        sets: dict[str, dict[str, Any]] = {"": {"hold_out": [*held_out.values()]}}
        if held_out and split.startswith("test"):
            sets = {name: {"only": [pattern]} for name, pattern in held_out.items()}
            count = min(count, MOST_TEST_QUESTIONS)
        with (
            list_file(folder, "questions", split, _info(header)) as file,
            Progress(f"asking ({split})", count * len(sets)) as progress,
        ):
            for name, chosen in sets.items():
                own_seed = Random(f"text {seed} {split} {name}").getrandbits(64)
                for asked in ask_about(
                    regions, attributes, count, own_seed, wording=wording, **chosen
                ):
                    record = {
                        "question_index": file.count,
                        "split": split,
                        "image_filename": images[asked.picture],
                        "question": asked.question,
                        "answer": asked.answer,
                        "template_filename": asked.kind,
                        "compositions": sorted(asked.compositions),
                    }
                    file.add(compact_json(record | ({"set": name} if name else {})))
                    progress.advance()
        written[split] = file.count
    return written


def _info(header: dict[str, Any]) -> dict[str, str]:
    """The mark of a generated world stays, by which its pictures are known."""
    version = world_version(header)
    return {} if version is None else {"version": version}


def _scene_records(path: Path, header: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for _ in each_scene(path, {}):  # to name any problem by its place in the user's own file
        pass
    for record in listed_records(path, "scenes", header):
        yield record | {"image_filename": clevr_image(record)}


def _scenes_of_boxes(path: Path) -> dict[str, Iterator[dict[str, Any]]]:
    """Pictures are named from the export's folder. One COCO file does without the pictures."""
    is_coco = path.is_file() and path.suffix.lower() == ".json"
    splits = {"train": read_coco(path)} if is_coco else read_boxes(path).splits
    flagged = with_flags(splits)
    pictures = [it for own in flagged.values() for it in own]
    if crowded := [str(it.path) for it in pictures if len(it.attributes) > MOST_OBJECTS]:
        say(f"{path}: leaving out pictures with over {MOST_OBJECTS} boxes: {first_few(crowded)}")
    root = None if is_coco else path if path.is_dir() else path.parent
    return {
        name: (_flat_scene(it, root) for it in own if len(it.attributes) <= MOST_OBJECTS)
        for name, own in flagged.items()
    }


def _are_boxes(path: Path) -> bool:
    if holds_boxes(path):
        return True
    if path.is_dir():
        raise InputError(
            f"{path} is a folder without boxes. Give --from one file of scenes, or boxes in "
            "COCO's, Pascal VOC's or YOLO's format."
        )
    with json_stream(path) as stream:
        for name in stream.names() if stream.peek() == "{" else ():
            if name in ("scenes", "annotations"):
                return name == "annotations"
            stream.value()
    raise InputError(f"{path}: expected CLEVR's list of 'scenes', or COCO's of 'annotations'")


def _flat_scene(picture: LabelledImage, root: Path | None) -> dict[str, Any]:
    pairs = zip(picture.attributes, picture.boxes_N4.tolist(), strict=True)
    name = Path(os.path.relpath(picture.path, root)) if root else picture.path
    objects = [
        {
            "attributes": {n: {n: True, f"not {n}": False}.get(it, it) for n, it in own.items()},
            "box": box,
        }
        for own, box in pairs
    ]
    return {"image_filename": name.as_posix(), "objects": objects}
