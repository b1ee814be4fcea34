"""CLEVR, CoGenT, CLEVR-Humans and CLOSURE: their folders, questions and scenes."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from smtvqa.core.errors import InputError, first_few, refuse
from smtvqa.core.progress import say
from smtvqa.core.schema import (
    ATTRIBUTES,
    CLOSURE_TESTS,
    IMAGE_HEIGHT,
    IMAGE_WIDTH,
    Example,
    Program,
    Scene,
    SceneObject,
    Step,
    answer_text,
    clean_question,
    valid_text,
)
from smtvqa.datasets.base import (
    Benchmark,
    Notes,
    QuestionFile,
    SplitFiles,
    Submission,
    clevr_image,
    converted,
    first_existing,
    placed,
    visible_files,
    world_version,
)
from smtvqa.datasets.json_stream import listed_records
from smtvqa.datasets.scoring import Scores

# The folders of CLEVR, CoGenT, CLEVR-Humans and CLOSURE.

_CLEVR_FILE = re.compile(r"CLEVR_(\w+)_questions\.json")
_HUMANS_FILE = re.compile(r"CLEVR[-_]humans[-_](train|val|test)\.json", re.IGNORECASE)
_CLOSURE_FILE = re.compile(rf"({'|'.join(CLOSURE_TESTS)})_(train|val|test|baseline)\.json")


class Clevr(Benchmark):
    name = "clevr"
    train_splits, val_splits = ("train", "trainA"), ("val", "valA")
    evaluated_splits: Sequence[str] = ("val", "valB", "valA")  # CoGenT's valB tests generalisation
    ids_restart = True
    submission: Submission | None = Submission()

    def recognises(self, path: Path, head: Mapping[str, Any]) -> bool:
        if not isinstance(questions := head.get("questions"), list):
            return False
        first = next(iter(questions), None)
        if isinstance(first, dict):
            return bool(first.keys() & {"image_filename", "image_index"})
        return not isinstance(first, str)  # as in a table's row with several questions

    def companion(self, path: Path, head: Mapping[str, Any]) -> str | None:
        return "scenes" if isinstance(head.get("scenes"), list) else None

    def of_file(self, path: Path) -> SplitFiles:
        folder = path.absolute().parent
        if match := _CLEVR_FILE.fullmatch(path.name):
            roots = [folder.parent] if folder.name == "questions" else []
        elif match := _HUMANS_FILE.fullmatch(path.name):  # it asks about CLEVR's pictures
            roots = [it / name for it in (folder, folder.parent) for name in ("", "CLEVR_v1.0")]
        else:
            test = _CLOSURE_FILE.fullmatch(path.name)
            return SplitFiles([QuestionFile(path, self, test[1] if test else path.stem)])
        split = match[1]
        scene_folders = [*(root / "scenes" for root in roots), folder]
        return SplitFiles(
            [QuestionFile(path, self, split)],
            first_existing(it / f"CLEVR_{split}_scenes.json" for it in scene_folders),
            first_existing(root / "images" / split for root in roots),
        )

    def of_folder(self, folder: Path) -> dict[str, SplitFiles]:
        for pattern, place in ((_CLEVR_FILE, "questions/*.json"), (_HUMANS_FILE, "*.json")):
            named = ((pattern.fullmatch(path.name), path) for path in visible_files(folder, place))
            if splits := {match[1]: self.of_file(path) for match, path in named if match}:
                return splits
        return {}

    def scenes_within(self, folder: Path, split: str) -> Path | None:
        return first_existing(folder / it / f"CLEVR_{split}_scenes.json" for it in ("", "scenes"))

    def read(self, file: QuestionFile, notes: Notes) -> Iterator[Example]:
        header: dict[str, Any] = {}
        records = placed(listed_records(file.path, "questions", header, _share_steps), "questions")
        convert = partial(_example, set_name=file.set_name)
        yield from converted(records, file.path, convert, notes.problems)
        notes.version = world_version(header)

    def content(self, file: QuestionFile) -> tuple[object, ...]:
        return file.set_name, *file.digests()


class Closure(Clevr):
    """A folder of CLOSURE's tests. Each file by itself is one of CLEVR's."""

    name = "closure"
    evaluated_splits = ("test", "val")
    is_suite = True
    submission = None

    def of_folder(self, folder: Path) -> dict[str, SplitFiles]:
        parts = defaultdict(list)
        for path in visible_files(folder, "*.json"):
            if match := _CLOSURE_FILE.fullmatch(path.name):
                parts[match[2]].append(QuestionFile(path, Clevr(), match[1]))
        return {name: SplitFiles(files) for name, files in parts.items()}

    def scenes_within(self, folder: Path, split: str) -> Path | None:
        """All of its tests are about CLEVR's val scenes."""
        return super().scenes_within(folder, "train" if split == "train" else "val")

    def completed(
        self,
        scores: Scores,
        questions: pa.Table,
        given: Sequence[str | None],
        files: SplitFiles | None,
    ) -> Scores:
        if missing := ", ".join(sorted(CLOSURE_TESTS.keys() - scores.sets.keys())):
            say(f"warning: the mean leaves out {missing}: no <test>_{scores.split}.json was found")
        return scores


# Question files of CLEVR, CLOSURE, CoGenT and CLEVR-Humans, and of their generators.

_TEST_OF_TEMPLATE = {template: test for test, template in CLOSURE_TESTS.items()}


def _share_steps(record: dict[str, Any]) -> Any:
    """Programs are most of a file. As shared tuples they take a tenth of the memory."""
    function = record.get("function") or record.get("type")
    if "inputs" not in record or "question" in record or not isinstance(function, str):
        return record
    try:
        values = record.get("value_inputs") or record.get("side_inputs") or ()
        return _step(function, tuple(record["inputs"]), tuple(values))
    except TypeError:
        return record  # reported with its question


_step = cache(Step)


def _example(record: dict[str, Any], place: str, set_name: str) -> Example:
    template = record.get("template_filename")
    template = PurePosixPath(valid_text(template)).stem if isinstance(template, str) else None
    return Example(
        id=_name(record, "question_index", ""),
        set_name=_name(record, "set", set_name),
        image=clevr_image(record),
        question=clean_question(record["question"]),
        answer=_answer(record.get("answer")),
        program=_program(record.get("program")),
        template=_TEST_OF_TEMPLATE.get(template or "", template),
        place=place,
    )


def _name(record: dict[str, Any], key: str, default: str) -> str:
    if (value := record.get(key)) in (None, ""):
        return default
    if not isinstance(value, str | int | float):
        raise InputError(f"{key!r} must be text or a number")
    return valid_text(str(value))


def _answer(answer: Any) -> str | None:
    """In CLEVR's spelling, which is lower case. A blank is no answer."""
    if answer is None:
        return None
    if isinstance(answer, float) and answer.is_integer():
        answer = int(answer)
    if not isinstance(answer, str | int):
        raise InputError(f"the answer {answer!r} is not a word, a whole number or a boolean")
    text = " ".join(valid_text(answer_text(answer)).lower().split())
    return {"true": "yes", "false": "no"}.get(text, text) or None


def _program(steps: Any) -> Program | None:
    if not steps:
        return None
    if not isinstance(steps, list) or not all(isinstance(step, Step) for step in steps):
        raise InputError("'program' must be a list of steps, each with 'function' and 'inputs'")
    return tuple(steps)


# Scene files of CLEVR.

MOST_OBJECTS = 100
LARGEST_COORDINATE = 10_000  # features are stored as float16
_AXES = (("left", "right"), ("front", "behind"))


@dataclass(frozen=True)
class SceneFile:
    scenes: dict[str, Scene]  # by image name
    version: str | None


def read_scenes(path: Path) -> SceneFile:
    header: dict[str, Any] = {}
    return SceneFile({it.image: it for it in each_scene(path, header)}, world_version(header))


def each_scene(path: Path, header: dict[str, Any]) -> Iterator[Scene]:
    """By the end, `header` has the file's other members, and any problems have been raised."""
    records = placed(listed_records(path, "scenes", header), "scenes")
    problems: list[str] = []
    counts: Counter[str] = Counter()
    for scene in converted(records, path, lambda it, _: to_scene(it, clevr_image(it)), problems):
        counts[scene.image] += 1
        if counts[scene.image] == 1:
            yield scene
    refuse(problems)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"{path}: more than one scene for {first_few(repeated)}")


def to_scene(record: dict[str, Any], image: str) -> Scene:
    objects, directions = record["objects"], record["directions"]
    if not isinstance(objects, list) or not all(isinstance(it, dict) for it in objects):
        raise InputError("'objects' must be a list of JSON objects")
    if len(objects) > MOST_OBJECTS:
        raise InputError(f"the scene has {len(objects):,} objects; the limit is {MOST_OBJECTS}")
    if not isinstance(directions, dict):
        raise InputError("'directions' must be a JSON object")
    return Scene(
        image,
        [_object(it, place) for place, it in enumerate(objects)],
        {name: _direction(directions, name) for name in ("right", "behind")},
        record.get("relationships") or record.get("relations") or {},
    )


def lacks_positions(record: dict[str, Any]) -> bool:
    objects = record.get("objects")
    return isinstance(objects, list) and all(
        isinstance(it, dict) and "3d_coords" not in it for it in objects
    )


def with_positions_in_order(record: dict[str, Any]) -> dict[str, Any]:
    """Evenly spaced along each axis, in the order that the scene's relationships give, if any."""
    objects = record["objects"]
    related = record.get("relationships") or record.get("relations") or {}
    try:
        ranks = [
            [
                len(related[before][n]) - len(related[after][n]) if related else 0
                for before, after in _AXES
            ]
            for n in range(len(objects))
        ]
    except (IndexError, KeyError, TypeError) as error:
        raise InputError(
            "'relationships' must list left, right, front and behind for each object"
        ) from error
    placed = []
    for it, rank in zip(objects, ranks, strict=True):
        x, y = (each / max(len(objects), 10) for each in rank)
        pixel = [IMAGE_WIDTH * (0.5 + 0.35 * x), IMAGE_HEIGHT * (0.5 - 0.25 * y), 11 + 2 * y]
        placed.append(it | {"3d_coords": [3 * x, 3 * y, 0], "pixel_coords": pixel})
    return {"objects": placed, "directions": {"right": [1, 0, 0], "behind": [0, 1, 0]}}


def _object(record: dict[str, Any], place: int) -> SceneObject:
    try:
        for name, values in ATTRIBUTES.items():
            if record[name] not in values:
                raise InputError(f"the {name} {record[name]!r} is none of {', '.join(values)}")
        coords, pixel = _triple(record, "3d_coords"), _triple(record, "pixel_coords")
        if pixel[2] <= 0:
            raise InputError("the depth in 'pixel_coords' must be above 0")
    except KeyError as error:
        raise InputError(f"object {place}: {error} is missing") from error
    except InputError as error:
        raise InputError(f"object {place}: {error}") from error
    attributes = {name: record[name] for name in ATTRIBUTES}
    return SceneObject(attributes, coords, pixel, record.get("rotation", 0.0))


def _direction(directions: dict[str, Any], name: str) -> list[float]:
    direction = _triple(directions, name)
    if not math.isclose(math.hypot(*direction), 1, abs_tol=0.05):
        raise InputError(f"the direction {name!r} must have length 1")
    return direction


def _triple(record: dict[str, Any], key: str) -> list[float]:
    value = record[key]
    if not (
        isinstance(value, list | tuple)
        and len(value) == 3
        and all(isinstance(x, int | float) and abs(x) < LARGEST_COORDINATE for x in value)
    ):
        raise InputError(f"{key!r} must be three numbers, each within ±{LARGEST_COORDINATE:,}")
    return list(value)
