"""GQA's scene graphs, and the lists of valid and plausible answers that its scorer uses."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from smtvqa.errors import InputError, refuse
from smtvqa.readers.json_stream import json_stream, keyed_records
from smtvqa.readers.questions.gqa import IMAGE_SUFFIX
from smtvqa.readers.records import converted, text_field
from smtvqa.schema import MOST_REGIONS, GraphObject


def holds_graphs(path: Path) -> bool:
    with json_stream(path) as stream:
        first = next(stream.names(), None) if stream.peek() == "{" else None
        return first is not None and stream.peek() == "{" and "objects" in stream.value()


def read_graphs(path: Path) -> Iterator[tuple[str, list[GraphObject]]]:
    """Each picture's name and objects."""

    def named_graph(record: dict[str, Any], place: str) -> tuple[str, list[GraphObject]]:
        return place.removeprefix("image ") + IMAGE_SUFFIX, to_graph(record)

    problems: list[str] = []
    records = ((f"image {id}", record) for id, record in keyed_records(path))
    yield from converted(records, path, named_graph, problems)
    refuse(problems)


def to_graph(record: dict[str, Any]) -> list[GraphObject]:
    objects, size = record["objects"], [record["width"], record["height"]]
    if not all(type(side) in (int, float) and side > 0 for side in size):
        raise InputError("'width' and 'height' must be numbers above 0")
    if not isinstance(objects, dict) or len(objects) > MOST_REGIONS:
        raise InputError(f"'objects' must be a JSON object with at most {MOST_REGIONS:,} members")
    graph = []
    for id, it in objects.items():
        try:
            graph.append(_object(it, objects, size))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"object {id} is not as in GQA ({error!r})") from error
    return graph


def read_choices(path: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each question's id, valid answers and plausible answers."""

    def choices(record: dict[str, Any], place: str) -> tuple[str, list[str], list[str]]:
        if not (isinstance(record["valid"], list) and isinstance(record["plausible"], list)):
            raise InputError("'valid' and 'plausible' must be lists")
        return place.removeprefix("question "), record["valid"], record["plausible"]

    problems: list[str] = []
    records = ((f"question {id}", record) for id, record in keyed_records(path))
    yield from converted(records, path, choices, problems)
    refuse(problems)


def _object(record: dict[str, Any], objects: dict[str, Any], size: list[float]) -> GraphObject:
    x, y, width, height = (float(record[key]) for key in "xywh")
    box_4 = np.asarray_chkfinite([x, y, x + width, y + height]) / (size * 2)
    relations = record.get("relations") or ()
    return GraphObject(
        text_field(record, "name"),
        [str(attribute) for attribute in record.get("attributes") or ()],
        [
            (text_field(it, "name"), str(objects.get(str(it["object"]), {}).get("name", "")))
            for it in (relations.values() if isinstance(relations, dict) else relations)
        ],
        box_4.clip(0, 1),
    )
