"""NLVR (Suhr et al., 2017): true and false sentences about three boxes of shapes."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from smtvqa.core.errors import InputError
from smtvqa.core.schema import CONTAINER, Example, Scene, SceneObject, clean_question
from smtvqa.datasets.base import (
    Benchmark,
    Notes,
    QuestionFile,
    SplitFiles,
    converted,
    first_existing,
    folder_and_parent,
    text_field,
)
from smtvqa.datasets.json_stream import head_of, json_stream
from smtvqa.datasets.scenes import MOST_OBJECTS
from smtvqa.datasets.scoring import Breakdown, Rule, Scores, column, scores_by

T = TypeVar("T")
_SPLITS = ("train", "dev", "test")


class Nlvr(Benchmark):
    name = "nlvr"
    val_splits = evaluated_splits = ("dev",)
    is_scored_by_id = True
    wording = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))

    def recognises(self, path: Path, head: Mapping[str, Any]) -> bool:
        return {"sentence", "structured_rep"} <= head.keys()

    def of_file(self, path: Path) -> SplitFiles:
        return SplitFiles([QuestionFile(path, self, path.stem)], scenes=path)

    def of_folder(self, folder: Path) -> dict[str, SplitFiles]:
        paths = list(filter(None, (_file_of(split, folder) for split in _SPLITS)))
        if not paths or not self.recognises(paths[0], head_of(paths[0])):
            return {}
        return {path.stem: self.of_file(path) for path in paths}

    def read(self, file: QuestionFile, notes: Notes) -> Iterator[Example]:
        return _records(file.path, partial(_example, set_name=file.set_name), notes.problems)

    def read_scenes(self, files: Sequence[QuestionFile]) -> Iterator[Scene]:
        return (scene for file in files for scene in _records(file.path, _scene, []))

    def rule(self, questions: pa.Table) -> Rule:
        return NlvrRule()

    def completed(
        self,
        scores: Scores,
        questions: pa.Table,
        given: Sequence[str | None],
        files: SplitFiles | None,
    ) -> Scores:
        """Many sentences of dev and test are also in train, about other scenes."""
        path = files.questions[0].path if files else None
        train = _file_of("train", *folder_and_parent(path)) if path else None
        if not train or not self.recognises(train, head_of(train)):
            return scores
        known = set(_records(train, lambda it, _: _words(clean_question(it["sentence"])), []))
        groups = [
            "also in train" if _words(it) in known else "not in train"
            for it in column(questions, "question")
        ]
        by_novelty = scores_by(groups, NlvrRule().marks(questions, given))
        return replace(scores, breakdowns={"sentences": by_novelty})


class NlvrRule(Rule):
    def key(self, answer: str) -> str:
        return {"yes": "true", "no": "false"}.get(answer.lower(), answer.lower())

    def breakdown(self, questions: pa.Table) -> Breakdown:
        return Breakdown(column(questions, "answer"))

    def measures(self, questions: pa.Table, given: Sequence[str | None]) -> dict[str, float]:
        """Consistency is the share of sentences that are judged right on all of their scenes."""
        by_sentence = defaultdict(list)
        for id, mark in zip(column(questions, "id"), self.marks(questions, given), strict=True):
            by_sentence[id.partition("-")[0]].append(mark)
        return {"consistency": 100 * sum(map(all, by_sentence.values())) / len(by_sentence)}


def _file_of(split: str, *folders: Path) -> Path | None:
    return first_existing(it / part / f"{split}.json" for it in folders for part in (split, ""))


def _words(sentence: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", sentence.lower()))


def _records(
    path: Path, convert: Callable[[dict[str, Any], str], T], problems: list[str]
) -> Iterator[T]:
    def lines() -> Iterator[tuple[str, Any]]:
        with json_stream(path) as stream:
            while stream.peek():
                yield f"line {stream.line}", stream.value()

    return converted(lines(), path, convert, problems)


def _example(record: dict[str, Any], place: str, set_name: str) -> Example:
    _boxes(record)  # so that all of a file's problems are named at once
    if (label := record.get("label")) not in ("true", "false", None):
        raise InputError(f'\'label\' must be "true" or "false", not {label!r}')
    id = text_field(record, "identifier")
    sentence = clean_question(text_field(record, "sentence"))
    return Example(id, set_name, id, sentence, label, place=place)


# A scene is three boxes, side by side in a picture of 400 by 100 pixels, and the items in them.

_SIDE, _BOX_LEFTS, _WIDTH = 100, (0, 150, 300), 400
_SHAPES = ("circle", "square", "triangle")
_COLORS = {"#0099ff": "blue", "Yellow": "yellow", "Black": "black"}
_SIZES = {10: "small", 20: "medium", 30: "large"}
_STOREYS = {80: "first", 59: "second", 38: "third", 17: "fourth"}  # by a block's upper edge
_TOWER_LEFT, _BLOCK_SIDE = 40, 20


class _Item(NamedTuple):
    x: int
    y: int
    side: int
    shape: str
    color: str


def _boxes(record: dict[str, Any]) -> list[list[_Item]]:
    boxes = record["structured_rep"]
    if not isinstance(boxes, list) or [type(it) for it in boxes] != [list] * len(_BOX_LEFTS):
        raise InputError("'structured_rep' must be three lists of items")
    if (count := len(boxes) + sum(map(len, boxes))) > MOST_OBJECTS:
        raise InputError(f"the scene has {count:,} objects; the limit is {MOST_OBJECTS}")
    return [[_item(it) for it in box] for box in boxes]


def _item(record: Any) -> _Item:
    if not isinstance(record, dict):
        raise InputError("each item of 'structured_rep' must be a JSON object")
    for key, known in (("type", _SHAPES), ("color", _COLORS), ("size", _SIZES)):
        if record[key] not in list(known):
            raise InputError(f"an item's {key!r} is {record[key]!r}, and not one of {list(known)}")
    x, y, side = record["x_loc"], record["y_loc"], record["size"]
    if not all(type(it) is int and 0 <= it <= _SIDE - side for it in (x, y)):
        raise InputError("'x_loc' and 'y_loc' must be whole numbers that keep an item in its box")
    return _Item(x, y, side, record["type"], _COLORS[record["color"]])


def _scene(record: dict[str, Any], _: str) -> Scene:
    containers, contents = [], []
    for left, items in zip(_BOX_LEFTS, _boxes(record), strict=True):
        is_tower = _is_tower(items)
        attributes = {CONTAINER: CONTAINER, "kind": "box"} | _flags(tower=is_tower)
        containers.append(_placed(attributes, left, 0, _SIDE))
        for it in items:
            attributes = _attributes(it, items) | ({"storey": _STOREYS[it.y]} if is_tower else {})
            contents.append(_placed(attributes, left + it.x, it.y, it.side))
    return Scene(text_field(record, "identifier"), containers + contents, {}, {})


def _is_tower(items: Sequence[_Item]) -> bool:
    blocks = {(_TOWER_LEFT, y, _BLOCK_SIDE, "square") for y in list(_STOREYS)[: len(items)]}
    return bool(items) and {it[:4] for it in items} == blocks


def _attributes(it: _Item, neighbours: Sequence[_Item]) -> dict[str, str]:
    """To train's annotators an item touches, or "closely" touches, only with no gap at all."""
    left, right, ceiling, base = (
        not gap for gap in (it.x, _SIDE - it.side - it.x, it.y, _SIDE - it.side - it.y)
    )
    return {"kind": "item", "shape": it.shape, "color": it.color, "size": _SIZES[it.side]} | _flags(
        left=left,
        right=right,
        ceiling=ceiling,
        base=base,
        wall=left or right or ceiling or base,
        corner=(left or right) and (ceiling or base),
        top=it.y == min(other.y for other in neighbours),
    )


def _flags(**flags: bool) -> dict[str, str]:
    return {name: name for name, is_set in flags.items() if is_set}


def _placed(attributes: dict[str, str], x: int, y: int, side: int) -> SceneObject:
    return SceneObject(
        attributes, box=(x / _WIDTH, y / _SIDE, (x + side) / _WIDTH, (y + side) / _SIDE)
    )
