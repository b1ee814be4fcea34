"""Generates a data set in CLEVR's layout."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from random import Random
from typing import TextIO

from joblib import Parallel, delayed

from smtvqa.core.errors import InputError
from smtvqa.core.files import new_folder
from smtvqa.core.progress import Progress
from smtvqa.core.schema import GENERATED_VERSION, Program, Scene, Step
from smtvqa.world.grammar import grammar_templates
from smtvqa.world.holdout import HoldOut
from smtvqa.world.questions import QUESTIONS_PER_SCENE, Question, Questioner
from smtvqa.world.renderer import save_pictures, visible_scene
from smtvqa.world.scenes import PALETTES, random_scene
from smtvqa.world.templates import Template, load_templates

# CLEVR's generator forgets its tallies this often. Each block has a seed of its own, so the
# files do not depend on the number of cores.
SCENES_PER_BLOCK = 250
FEWEST_BLOCKS_FOR_WORKERS = 8
DEFAULT_SCENES, DEFAULT_HOPS = 1000, 2
HOLD_OUT_ROUNDS = 5  # a composition may lie in one family, which would give too small a test
MOST_SCENES = 1_000_000  # image names have six digits
MOST_QUESTIONS = 100
FEWEST_VAL_SCENES, MOST_VAL_SCENES = 20, 2000


@dataclass(frozen=True)
class _Config:
    templates: Sequence[Template]
    hold_outs: Sequence[HoldOut]
    seed: int
    images: bool
    questions: int  # the most for one scene

    def version(self, split: str) -> str:
        """Tells this split's scenes from all others that have the same image names."""
        first = scene_json(random_scene("", _scene_rng(self.seed, split, 0)), split, 0)
        # Rendering passes over the scenes in which an object is hidden.
        digest = hashlib.sha256(f"{first}{self.images}".encode()).hexdigest()
        return GENERATED_VERSION + digest[:8]

    def questioners(self, split: str, rng: Random) -> dict[str, Questioner]:
        """The split's questioners, by the name of their set. Only the test split names any."""
        if not self.templates:
            return {}
        rounds = math.ceil(self.questions / QUESTIONS_PER_SCENE)
        if not split.startswith("test"):
            return {
                "": Questioner(self.templates, rng, self.is_in_distribution, rounds, self.questions)
            }
        return {
            h.name: Questioner(
                self.templates_of(h), rng, h.matches, HOLD_OUT_ROUNDS * rounds, self.questions
            )
            for h in self.hold_outs
        }

    def is_in_distribution(self, program: Program) -> bool:
        return not any(hold_out.matches(program) for hold_out in self.hold_outs)

    def templates_of(self, hold_out: HoldOut) -> list[Template]:
        return [template for template in self.templates if hold_out.matches(template.skeleton)]


def generate(
    out: str | PathLike[str],
    *,
    scenes: int = DEFAULT_SCENES,
    templates: str | PathLike[str] | None = None,
    hold_out: str | Sequence[str] = (),
    hops: int | None = None,
    images: bool = False,
    questions: int = QUESTIONS_PER_SCENE,
    cogent: bool = False,
    seed: int = 0,
) -> dict[str, int]:
    """Write `scenes` training scenes and a tenth as many for validation, with their questions.

    Questions that match a `hold_out` pattern appear only in a test split, on scenes of its own.
    With `cogent` the splits are CoGenT's: trainA and valA in one palette, valB in the other.
    Returns the number of questions in each split.
    """
    sizes = split_sizes(scenes, bool(hold_out), cogent)
    require_question_count(questions)
    config = _Config(_templates(templates, hops), _hold_outs(hold_out), seed, images, questions)
    for each in config.hold_outs:
        if not config.templates_of(each):
            advice = " More --hops may bring it within reach." if templates is None else ""
            raise InputError(f"hold-out {each.spec!r} matches no question of this world.{advice}")

    with new_folder(Path(out)) as folder:
        return _write_splits(folder, sizes, config)


def write_scenes(folder: Path, sizes: Mapping[str, int], seed: int, images: bool) -> None:
    """The scenes that `generate` would write, with question files that are still empty."""
    _write_splits(folder, sizes, _Config((), (), seed, images, 0))


def split_sizes(scenes: int, has_test: bool, cogent: bool) -> dict[str, int]:
    if not 1 <= scenes <= MOST_SCENES:
        raise InputError(f"the number of scenes must be from 1 to {MOST_SCENES:,}, not {scenes:,}")
    val_scenes = min(max(scenes // 10, FEWEST_VAL_SCENES), MOST_VAL_SCENES)
    sizes = {"train": scenes, "val": val_scenes, **({"test": val_scenes} if has_test else {})}
    if cogent:
        return {f"{split}A": size for split, size in sizes.items()} | {"valB": val_scenes}
    return sizes


def require_question_count(questions: int) -> None:
    if not 1 <= questions <= MOST_QUESTIONS:
        raise InputError(f"a scene can have 1 to {MOST_QUESTIONS} questions, not {questions:,}")


def _write_splits(folder: Path, sizes: Mapping[str, int], config: _Config) -> dict[str, int]:
    with Progress("generating", sum(sizes.values())) as progress:
        return {
            split: _write_split(folder, split, size, config, progress)
            for split, size in sizes.items()
        }


def _templates(folder: str | PathLike[str] | None, hops: int | None) -> list[Template]:
    if folder is None:
        return grammar_templates(DEFAULT_HOPS if hops is None else hops)
    return [*load_templates(Path(folder)), *([] if hops is None else grammar_templates(hops))]


def _hold_outs(specs: str | Sequence[str]) -> list[HoldOut]:
    hold_outs = [HoldOut(spec) for spec in ([specs] if isinstance(specs, str) else specs)]
    for name, uses in Counter(each.name for each in hold_outs).items():
        if uses > 1:
            raise InputError(f"two hold-outs are named {name!r}")
    return hold_outs


def _write_split(folder: Path, split: str, size: int, config: _Config, progress: Progress) -> int:
    blocks = [range(size)[i : i + SCENES_PER_BLOCK] for i in range(0, size, SCENES_PER_BLOCK)]
    workers_pay = len(blocks) >= (2 if config.images else FEWEST_BLOCKS_FOR_WORKERS)
    workers = Parallel(-1 if workers_pay else 1, return_as="generator")
    info = {"version": config.version(split)}
    written: Counter[str] = Counter()
    with (
        list_file(folder, "scenes", split, info) as scene_file,
        list_file(folder, "questions", split, info) as question_file,
    ):
        for scenes, questions in workers(delayed(_block)(config, folder, split, b) for b in blocks):
            for scene in scenes:
                scene_file.add(scene)
            for set_name, fields in questions:
                question_file.add(f'{{"question_index":{question_file.count},{fields}}}')
                written[set_name] += 1
            progress.advance(len(scenes))

    for set_name in config.questioners(split, Random()).keys() - written.keys():
        if set_name:
            raise InputError(
                f"no question for hold-out {set_name!r} in {size} scenes: it is rare or impossible"
            )
        raise InputError(f"the templates and hold-outs leave no question for the {split} split")
    return written.total()


def _scene_rng(seed: int, split: str, first_index: int) -> Random:
    # Apart from the questions' numbers, so that one seed gives the same scenes for any templates.
    return Random(f"scenes {seed} {split} {first_index}")


def _block(
    config: _Config, folder: Path, split: str, indices: range
) -> tuple[list[str], list[tuple[str, str]]]:
    scene_rng = _scene_rng(config.seed, split, indices.start)
    questioners = config.questioners(split, Random(f"text {config.seed} {split} {indices.start}"))
    scenes, questions, version = [], [], config.version(split)
    palette = split[-1] if split[-1] in PALETTES else ""
    for index in indices:
        image = f"CLEVR_{split}_{index:06d}.png"
        if config.images:
            view = visible_scene(image, scene_rng, palette)
            scene, boxes = view.scene, save_pictures(view, folder, split, version, scene_rng)
        else:
            scene, boxes = random_scene(image, scene_rng, palette), []
        scenes.append(scene_json(scene, split, index, boxes))
        for name, questioner in questioners.items():
            for question in questioner.ask(scene):
                questions.append((name, question_fields(question, scene.image, split, index, name)))
    return scenes, questions


# Scenes and questions as the JSON of CLEVR's published files.

compact_json = json.JSONEncoder(separators=(",", ":")).encode


def scene_json(scene: Scene, split: str, index: int, boxes: Sequence[list[float]] = ()) -> str:
    objects = [
        {**it.attributes, "rotation": it.rotation, "3d_coords": it.coords, "pixel_coords": it.pixel}
        for it in scene.objects
    ]
    for fields, box in zip(objects, boxes, strict=False):
        fields["box"] = box
    return compact_json(
        {
            "split": split,
            "image_index": index,
            "image_filename": scene.image,
            "objects": objects,
            "directions": scene.directions,
            "relationships": scene.relationships,
        }
    )


def question_fields(question: Question, image: str, split: str, index: int, name: str) -> str:
    """All of a question's fields but `question_index`, which only the writer of the file knows."""
    fields = {
        "split": split,
        "image_index": index,
        "image_filename": image,
        "question": question.text,
        "answer": question.answer,
        "template_filename": question.template.file,
        "question_family_index": question.template.family,
        **({"set": name} if name else {}),
    }
    return f'{compact_json(fields)[1:-1]},"program":[{",".join(map(_step_json, question.program))}]'


@cache
def _step_json(step: Step) -> str:
    return compact_json(
        {"function": step.function, "inputs": step.inputs, "value_inputs": step.values}
    )


class ListWriter:
    def __init__(self, file: TextIO) -> None:
        self._file, self.count = file, 0

    def add(self, record: str) -> None:
        self._file.write(f",\n{record}" if self.count else f"\n{record}")
        self.count += 1


def list_path(root: Path, kind: str, split: str) -> Path:
    return root / kind / f"CLEVR_{split}_{kind}.json"


@contextmanager
def list_file(root: Path, kind: str, split: str, info: Mapping[str, str]) -> Iterator[ListWriter]:
    """Write `questions` or `scenes` one record at a time, where CLEVR keeps them."""
    path = list_path(root, kind, split)
    path.parent.mkdir(exist_ok=True)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f'{{"info":{compact_json({"split": split, **info})},"{kind}":[')
        yield ListWriter(file)
        file.write("\n]}\n")
