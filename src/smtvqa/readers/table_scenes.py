"""CLEVR's scenes, where a table has one in each row."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from smtvqa.errors import InputError, refuse
from smtvqa.readers.clevr_scenes import lacks_positions, to_scene, with_positions_in_order
from smtvqa.readers.questions.file import QuestionFile
from smtvqa.readers.questions.table import image_of
from smtvqa.readers.records import converted
from smtvqa.readers.tables import read_rows
from smtvqa.schema import Scene


def read_table_scenes(files: Sequence[QuestionFile]) -> tuple[dict[str, Scene], int]:
    """The scenes by image, and how many of them have no positions of their own."""
    scenes: dict[str, Scene] = {}
    without_positions = set()

    def add(path: Path, row: dict[str, Any], _: str) -> None:
        image, record = image_of(row, path), row["scene"]
        if not isinstance(record, dict):
            raise InputError("the scene must be a JSON object")
        if lacks_positions(record):
            record = with_positions_in_order(record)
            without_positions.add(image)
        if scenes.setdefault(image, scene := to_scene(record, image)) != scene:
            raise InputError(f"an earlier row has another scene for {image}")

    problems: list[str] = []
    for file in files:
        rows = read_rows(file.path, file.columns, problems)
        list(converted(rows, file.path, partial(add, file.path), problems))
    refuse(problems)
    return scenes, len(without_positions)
