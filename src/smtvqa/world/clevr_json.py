"""Scenes and questions as the JSON of CLEVR's published files."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TextIO

from smtvqa.schema import Scene, Step
from smtvqa.world.questions import Question

_compact = json.JSONEncoder(separators=(",", ":")).encode


def scene_json(scene: Scene, split: str, index: int, boxes: Sequence[list[float]] = ()) -> str:
    objects = [
        {**it.attributes, "rotation": it.rotation, "3d_coords": it.coords, "pixel_coords": it.pixel}
        for it in scene.objects
    ]
    for fields, box in zip(objects, boxes, strict=False):
        fields["box"] = box
    return _compact(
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
    return f'{_compact(fields)[1:-1]},"program":[{",".join(map(_step_json, question.program))}]'


@cache
def _step_json(step: Step) -> str:
    return _compact({"function": step.function, "inputs": step.inputs, "value_inputs": step.values})


class ListWriter:
    def __init__(self, file: TextIO) -> None:
        self._file, self.count = file, 0

    def add(self, record: str) -> None:
        self._file.write(f",\n{record}" if self.count else f"\n{record}")
        self.count += 1


@contextmanager
def list_file(root: Path, kind: str, split: str, info: Mapping[str, str]) -> Iterator[ListWriter]:
    """Write `questions` or `scenes` one record at a time, where CLEVR keeps them."""
    path = root / kind / f"CLEVR_{split}_{kind}.json"
    path.parent.mkdir(exist_ok=True)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f'{{"info":{_compact({"split": split, **info})},"{kind}":[')
        yield ListWriter(file)
        file.write("\n]}\n")
