"""Writes questions in everyday English about scene files, in CLEVR's layout."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from random import Random
from typing import Any

from smtvqa.core.errors import InputError, first_few
from smtvqa.core.progress import Progress, say
from smtvqa.core.schema import LabelledImage
from smtvqa.data.inputs import regions_of_scenes
from smtvqa.data.source import HELD_OUT_FILE
from smtvqa.datasets.base import clevr_image, world_version
from smtvqa.datasets.boxes import read_coco
from smtvqa.datasets.json_stream import json_stream, listed_records
from smtvqa.datasets.scenes import MOST_OBJECTS, each_scene
from smtvqa.world.english import ask_about
from smtvqa.world.english.compositions import matching
from smtvqa.world.generator import MOST_VAL_SCENES, compact_json, list_file, list_path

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


def copy_scenes(path: Path, folder: Path, has_test: bool, seed: int) -> dict[str, int]:
    """Share out those that have objects among the splits, and return how many each got."""
    header: dict[str, Any] = {}
    records = [compact_json(it) for it in _scene_records(path, header) if it["objects"]]
    held = dict.fromkeys(
        ["val", "test"][: 1 + has_test], min(len(records) // 10, MOST_VAL_SCENES) or 1
    )
    sizes = {"train": len(records) - sum(held.values()), **held}
    if sizes["train"] < 1:
        raise InputError(
            f"{path}: the splits {', '.join(sizes)} each need a scene with objects, "
            f"and it has {len(records)}"
        )
    Random(f"splits {seed}").shuffle(records)
    for split, size in sizes.items():
        with list_file(folder, "scenes", split, _info(header)) as file:
            for _ in range(size):
                file.add(records.pop())
    return sizes


def write_questions(
    folder: Path, splits: Sequence[str], per_scene: int, held_out: Mapping[str, str], seed: int
) -> dict[str, int]:
    """About the scenes that are in the folder. Returns how many each split got."""
    written = {}
    if held_out:
        (folder / HELD_OUT_FILE).write_text("".join(f"{it}\n" for it in held_out.values()), "utf-8")
    for split in splits:
        header: dict[str, Any] = {}
        by_image, attributes = regions_of_scenes(
            each_scene(list_path(folder, "scenes", split), header)
        )
        images, regions, count = list(by_image), [*by_image.values()], per_scene * len(by_image)
        sets: dict[str, dict[str, Any]] = {"": {"hold_out": [*held_out.values()]}}
        if split.startswith("test"):
            sets = {name: {"only": [pattern]} for name, pattern in held_out.items()}
            count = min(count, MOST_TEST_QUESTIONS)
        with (
            list_file(folder, "questions", split, _info(header)) as file,
            Progress(f"asking ({split})", count * len(sets)) as progress,
        ):
            for name, chosen in sets.items():
                own_seed = Random(f"text {seed} {split} {name}").getrandbits(64)
                for asked in ask_about(regions, attributes, count, own_seed, **chosen):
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
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --from one file of scenes or boxes.")
    if not _holds_boxes(path):
        for _ in each_scene(path, {}):  # to name any problem by its place in the user's own file
            pass
        for record in listed_records(path, "scenes", header):
            yield record | {"image_filename": clevr_image(record)}
        return
    pictures = read_coco(path)
    if crowded := [str(it.path) for it in pictures if len(it.attributes) > MOST_OBJECTS]:
        say(f"{path}: leaving out pictures with over {MOST_OBJECTS} boxes: {first_few(crowded)}")
    yield from (_flat_scene(it) for it in pictures if len(it.attributes) <= MOST_OBJECTS)


def _holds_boxes(path: Path) -> bool:
    with json_stream(path) as stream:
        for name in stream.names() if stream.peek() == "{" else ():
            if name in ("scenes", "annotations"):
                return name == "annotations"
            stream.value()
    raise InputError(f"{path}: expected CLEVR's list of 'scenes', or COCO's of 'annotations'")


def _flat_scene(picture: LabelledImage) -> dict[str, Any]:
    flags = {"yes": True, "no": False}
    objects = [
        {"attributes": {name: flags.get(it, it) for name, it in labels.items()}, "box": box}
        for labels, box in zip(picture.attributes, picture.boxes_N4.tolist(), strict=True)
    ]
    return {"image_filename": picture.path.as_posix(), "objects": objects}
