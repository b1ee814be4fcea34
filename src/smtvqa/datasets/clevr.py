"""CLEVR, CoGenT, CLEVR-Humans and CLOSURE: their folders and questions."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from smtvqa.core.errors import InputError
from smtvqa.core.progress import say
from smtvqa.core.schema import (
    CLOSURE_TESTS,
    Example,
    Program,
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

_CLEVR_FILE = re.compile(r"CLEVR_(\w+)_questions\.json")
_HUMANS_FILE = re.compile(r"CLEVR[-_]humans[-_](train|val|test)\.json", re.IGNORECASE)
_CLOSURE_FILE = re.compile(rf"({'|'.join(CLOSURE_TESTS)})_(train|val|test|baseline)\.json")


class Clevr(Benchmark):
    name = "clevr"
    train_splits, val_splits = ("train", "trainA"), ("val", "valA")
    evaluated_splits: Sequence[str] = ("val", "valB", "valA")  # CoGenT's valB tests generalisation
    ids_restart = True
    where_regions_are = "CLOSURE and CLEVR-Humans use CLEVR's. CLOSURE's tests need its val split."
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
