"""Question files of every kind, recognised from their content and read one question at a time."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from smtvqa.errors import InputError, refuse
from smtvqa.readers.json_stream import json_stream
from smtvqa.readers.questions import clevr, gqa, table, vqa
from smtvqa.readers.questions.file import Notes, QuestionFile
from smtvqa.readers.tables import find_columns, is_binary, parquet
from smtvqa.schema import CLEVR_KIND, GQA, TABLE, VQA, Example

_READERS = {CLEVR_KIND: clevr.read, GQA: gqa.read, VQA: vqa.read, TABLE: table.read}
_MEMBERS_TO_LOOK_AT = 20
_COMPANIONS = {"annotations": "VQA's answers or COCO's boxes", "scenes": "scenes"}


def question_file(path: Path, set_name: str, columns: Mapping[str, str] = {}) -> QuestionFile:
    """Naming any of its `columns` says that it is a table."""
    kind = TABLE if columns else kind_of(path)
    if kind in _COMPANIONS:
        raise InputError(f"{path} holds {_COMPANIONS[kind]}. Name the file with the questions.")
    return QuestionFile(
        path,
        kind,
        set_name,
        annotations=vqa.annotations_of(path) if kind == VQA else None,
        columns=find_columns(path, columns) if kind == TABLE or parquet.is_parquet(path) else {},
    )


def read(file: QuestionFile, notes: Notes) -> Iterator[Example]:
    return _READERS[file.kind](file, notes)


def read_questions(path: Path) -> list[Example]:
    notes = Notes()
    examples = list(read(question_file(path, path.stem), notes))
    refuse(notes.problems)
    return examples


def kind_of(path: Path) -> str:
    """From the file's first record. Whatever is no benchmark's has to be a table."""
    if parquet.is_parquet(path):
        return GQA if gqa.is_gqas_table(path, parquet.header(path, {})) else TABLE
    if is_binary(path):
        return TABLE
    with json_stream(path) as stream:
        if stream.peek() != "{":
            return TABLE
        is_vqa = "_mscoco_" in path.name
        for name in itertools.islice(stream.names(), _MEMBERS_TO_LOOK_AT):
            is_vqa |= name == "data_subtype"
            if stream.peek() == "[":
                if name == "questions":
                    return _kind_of_list(next(stream.items(), None), is_vqa)
                if name in _COMPANIONS and (is_vqa or name == "scenes"):
                    return name
                if any(isinstance(item, dict) for item in stream.items()):
                    return TABLE
            elif isinstance(value := stream.value(), dict):
                if {"imageId", "question"} <= value.keys():
                    return GQA
                if {"objects", "width"} <= value.keys() and name != "scene":
                    return "scenes"
    return TABLE


def _kind_of_list(first: Any, is_vqa: bool) -> str:
    if isinstance(first, str):  # a row with several questions
        return TABLE
    if not isinstance(first, dict) or first.keys() & {"image_filename", "image_index"}:
        return CLEVR_KIND
    return VQA if is_vqa else TABLE
