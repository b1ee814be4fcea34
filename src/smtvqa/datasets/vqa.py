"""VQA: its folder, questions, accuracy and submissions."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from smtvqa.core.errors import InputError, first_few
from smtvqa.core.schema import Example, clean_question
from smtvqa.datasets.base import (
    Benchmark,
    Notes,
    QuestionFile,
    SplitFiles,
    Submission,
    converted,
    folder_and_parent,
    placed,
    text_field,
)
from smtvqa.datasets.json_stream import listed_records
from smtvqa.datasets.scoring import Breakdown, Rule, SoftTargets, column

VQA_ANSWERS = 10  # that people gave to each question
_PICTURE_FOLDERS = ("", "images", "Images", "Images/mscoco", "mscoco", "coco")


class VqaSubmission(Submission):
    id_key = "question_id"

    def require_ids(self, ids: Sequence[str], label: str) -> None:
        if odd := first_few([repr(id) for id in ids if not _is_whole_number(id)]):
            raise InputError(f"{label}: --format vqa needs whole numbers as ids, not {odd}")

    def entry(self, id: str, answer: str) -> dict[str, Any]:
        return {"question_id": int(id), "answer": answer}

    def submitted(self, entry: dict[str, Any]) -> tuple[str, Any]:
        if type(entry["question_id"]) is not int:
            raise InputError("'question_id' must be a whole number, not text")
        return str(entry["question_id"]), entry["answer"]


class Vqa(Benchmark):
    name = "vqa"
    facts = {"references": pa.list_(pa.string())} | dict.fromkeys(
        ("answer_type", "question_type"), pa.string()
    )
    is_scored_by_id = True
    where_answers_are = "Its v2_mscoco_<split>_annotations.json belongs beside it."
    submission = VqaSubmission()

    def recognises(self, path: Path, head: Mapping[str, Any]) -> bool:
        questions = head.get("questions")
        has_records = isinstance(questions, list) and dict in map(type, questions)
        return has_records and _is_cocos(path, head)

    def companion(self, path: Path, head: Mapping[str, Any]) -> str | None:
        is_it = isinstance(head.get("annotations"), list) and _is_cocos(path, head)
        return "VQA's answers or COCO's boxes" if is_it else None

    def of_file(self, path: Path) -> SplitFiles:
        places = (root / it for root in folder_and_parent(path) for it in _PICTURE_FOLDERS)
        images = (it for it in places if any(SUBTYPE.fullmatch(p.name) for p in it.glob("*20??")))
        file = QuestionFile(path, self, _split_name(path), annotations_of(path))
        return SplitFiles([file], images=next(images, None))

    def of_folder(self, folder: Path) -> dict[str, SplitFiles]:
        splits: dict[str, SplitFiles] = {}
        for path in self.question_files(folder, "*questions*.json", "*/*questions*.json"):
            if other := splits.get(name := _split_name(path)):
                raise InputError(f"both {other.questions[0].path} and {path} are {name}. Name one.")
            splits[name] = self.of_file(path)
        return splits

    def read(self, file: QuestionFile, notes: Notes) -> Iterator[Example]:
        header: dict[str, Any] = {}
        records = placed(listed_records(file.path, "questions", header), "questions")
        # The pictures' names need `data_subtype`, which may follow the list.
        asked = list(converted(records, file.path, _question, notes.problems))
        if not (subtype := SUBTYPE.search(str(header.get("data_subtype") or file.path.name))):
            raise InputError(
                f"{file.path}: 'data_subtype' must be a split of COCO, such as val2014"
            )
        prefix = f"COCO_{subtype[0].replace('-dev', '')}_"
        annotations = _annotations(file.annotations, notes) if file.annotations else {}
        for place, id, image_id, question in asked:
            answer, facts = None, None
            if id in annotations:
                about, answer, facts = annotations[id]
                if about != image_id:
                    notes.problems.append(
                        f"{file.path}, {place}: question {id} is about image {image_id}, but in "
                        f"{file.annotations} about {about}"
                    )
            image = f"{prefix}{image_id:012d}.jpg"
            yield Example(str(id), file.set_name, image, question, answer, place=place, facts=facts)

    def rule(self, questions: pa.Table) -> Rule:
        return VqaRule()


def _is_cocos(path: Path, head: Mapping[str, Any]) -> bool:
    return "_mscoco_" in path.name or "data_subtype" in head


def _split_name(path: Path) -> str:
    return match[1] if (match := SUBTYPE.search(path.name)) else path.stem


# VQA's question files, joined by id to the ten answers in their annotation files.

SUBTYPE = re.compile(r"(train|val|test-dev|test)(\d{4})")


class _Annotation(NamedTuple):
    image_id: int
    answer: str
    facts: dict[str, Any]


def annotations_of(questions: Path) -> Path | None:
    """Beside the questions, or in a folder of annotations beside theirs."""
    name = questions.name.replace("OpenEnded_", "").replace("questions", "annotations")
    if name == questions.name:
        return None
    beside, above = questions.with_name(name), questions.absolute().parent.parent
    if beside.is_file():
        return beside
    folders = (it for it in sorted(above.glob("*")) if "annotations" in it.name.lower())
    return next((it / name for it in folders if (it / name).is_file()), None)


def _question(record: dict[str, Any], place: str) -> tuple[str, int, int, str]:
    ids = _whole(record, "question_id"), _whole(record, "image_id")
    return place, *ids, clean_question(record["question"])


def _annotations(path: Path, notes: Notes) -> dict[int, _Annotation]:
    found: dict[int, _Annotation] = {}

    def annotation(record: dict[str, Any], _: str) -> tuple[int, _Annotation]:
        if (id := _whole(record, "question_id")) in found:
            raise InputError(f"question {id} is annotated twice")
        given = record["answers"]
        if (
            not isinstance(given, list)
            or len(given) < 4
            or not all(isinstance(it, dict) for it in given)
        ):
            # With fewer than four, VQA's rule gives no answer full marks.
            raise InputError("'answers' must list four or more JSON objects, as VQA lists ten")
        facts: dict[str, Any] = {
            "references": [sys.intern(text_field(it, "answer")) for it in given]
        }
        facts |= {
            name: sys.intern(text_field(record, name)) for name in ("answer_type", "question_type")
        }
        answer = text_field(record, "multiple_choice_answer")
        return id, _Annotation(_whole(record, "image_id"), answer, facts)

    records = placed(listed_records(path, "annotations", {}), "annotations")
    found.update(converted(records, path, annotation, notes.problems))
    return found


def _whole(record: dict[str, Any], key: str) -> int:
    if type(record[key]) is not int:
        raise InputError(f"{key!r} must be a whole number")
    return record[key]


# VQA's official accuracy (Antol et al.), as its scorer has stood since March 2021.
# Its oddities are kept, for a figure is only comparable if it has them all.

AGREEMENT_FOR_FULL_MARKS = 3
_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_COMMA_IN_NUMBER, _FULL_STOP = re.compile(r"\d,\d"), re.compile(r"\.(?!\d)")
_MOST_FULL_STOPS = 32  # the scorer passes a flag where the count goes
_NUMBERS = "zero one two three four five six seven eight nine ten"
_DIGITS = {"none": "0"} | {word: str(number) for number, word in enumerate(_NUMBERS.split())}
_ARTICLES = ("a", "an", "the")
_CONTRACTIONS = """
    ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't hadn't've hasn't
    haven't he'd he'd've he's how'd how'll how's isn't it'd it'd've it'll ma'am mightn't
    mightn't've might've mustn't must've needn't not've o'clock oughtn't 'ow's'at shan't she'd've
    should've shouldn't shouldn't've somebody'd've somebody'll somebody's someone'd someone'd've
    someone'll someone's something'd something'd've something'll that's there'd there'd've
    there're there's they'd they'd've they'll they're they've 'twas wasn't we'd've we've weren't
    what'll what're what's what've when's where'd where's where've who'd who'd've who'll who's
    who've why'll why're why's won't would've wouldn't wouldn't've y'all y'all'll y'all'd've
    you'd you'd've you'll you're you've
"""
# A word that lacks one apostrophe gets it back. One entry of the scorer's table is backwards.
_RESTORED = {
    word[:place] + word[place + 1 :]: word
    for word in _CONTRACTIONS.split()
    for place, letter in enumerate(word)
    if letter == "'"
} | {"somebody'd": "somebodyd"}


class VqaRule(Rule):
    name = "VQA's official accuracy, March 2021"

    def loosest_key(self, answer: str) -> str:
        return normalised(answer)

    def marks(self, questions: pa.Table, given: Sequence[str | None]) -> Sequence[float]:
        pairs = zip(given, column(questions, "references"), strict=True)
        return [
            0.0 if answer is None else accuracy(answer, references) for answer, references in pairs
        ]

    def soft_targets(self, questions: pa.Table, answers: Sequence[str]) -> SoftTargets:
        by_form = defaultdict(list)
        for number, answer in enumerate(answers):
            by_form[normalised(answer)].append(number)

        def earning(references: Sequence[str]) -> list[tuple[int, float]]:
            forms = dict.fromkeys(map(normalised, references))
            near = (n for form in forms for n in by_form.get(form, ()))
            return [(n, mark) for n in near if (mark := accuracy(answers[n], references))]

        return SoftTargets.of(earning(it.as_py()) for it in questions["references"])

    def breakdown(self, questions: pa.Table) -> Breakdown:
        return Breakdown(
            column(questions, "answer_type"), {"question": column(questions, "question_type")}
        )


def accuracy(answer: str, references: Sequence[str]) -> float:
    answer, references = _trimmed(answer), list(map(_trimmed, references))
    if len(set(references)) > 1:  # if all agree, even a capital letter is a mistake
        answer, references = normalised(answer), list(map(normalised, references))
    return agreement(references.count(answer), len(references))


def agreement(matches: int, references: int) -> float:
    """The mean, with each reference left out in turn, of min(1, matches among the rest / 3)."""
    full = AGREEMENT_FOR_FULL_MARKS
    agreed = matches * min(matches - 1, full) + (references - matches) * min(matches, full)
    return agreed / (full * references)


@lru_cache(1 << 18)
def normalised(answer: str) -> str:
    text = answer = _trimmed(answer)
    has_long_number = _COMMA_IN_NUMBER.search(answer)
    for mark in _MARKS:
        is_deleted = has_long_number or f"{mark} " in answer or f" {mark}" in answer
        text = text.replace(mark, "" if is_deleted else " ")
    words = (
        _DIGITS.get(it, it) for it in _FULL_STOP.sub("", text, _MOST_FULL_STOPS).lower().split()
    )
    return " ".join(_RESTORED.get(word, word) for word in words if word not in _ARTICLES)


def _trimmed(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


def _is_whole_number(id: str) -> bool:
    return id.isascii() and id.isdecimal() and len(id) < 20 and str(int(id)) == id
