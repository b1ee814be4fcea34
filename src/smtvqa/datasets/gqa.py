"""GQA: its folders, questions, measures and submissions."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from smtvqa.core.errors import InputError
from smtvqa.core.schema import Example, Ints, clean_question, valid_text
from smtvqa.datasets.base import (
    Benchmark,
    Notes,
    QuestionFile,
    SplitFiles,
    Submission,
    converted,
    first_existing,
    folder_and_parent,
    text_field,
    visible_files,
)
from smtvqa.datasets.json_stream import keyed_records
from smtvqa.datasets.scenes import IMAGE_SUFFIX
from smtvqa.datasets.scoring import Breakdown, Rule, Scores, column
from smtvqa.datasets.tables import find_columns
from smtvqa.datasets.tables.columns import unprinted
from smtvqa.datasets.tables.formats import is_parquet, parquet_header, parquet_rows

_FILE = re.compile(r"([a-z]+)_(balanced|all)_questions(_\d+)?")


class GqaSubmission(Submission):
    id_key = "questionId"

    def entry(self, id: str, answer: str) -> dict[str, Any]:
        return {"questionId": id, "prediction": answer}

    def submitted(self, entry: dict[str, Any]) -> tuple[str, Any]:
        if not isinstance(entry["questionId"], str):
            raise InputError("'questionId' must be text, or its leading zeros are lost")
        return entry["questionId"], entry["prediction"]


class Gqa(Benchmark):
    """Its downloads may be unpacked side by side, or each into a folder of its own."""

    name = "gqa"
    facts = dict.fromkeys(("structural", "semantic", "detailed", "group"), pa.string()) | {
        "balanced": pa.bool_(),
        "steps": pa.int32(),
        "word_count": pa.int32(),
        "entailed": pa.list_(pa.string()),
    }
    val_splits = evaluated_splits = ("val", "testdev")
    prefers_pictures = True  # its test splits have no scene graphs
    where_regions_are = "GQA's test splits have pictures, but no scene graphs."
    is_scored_by_id = True
    takes_other_ids = True  # the answers to all questions serve for the balanced ones
    submission = GqaSubmission()

    def recognises(self, path: Path, head: Mapping[str, Any]) -> bool:
        if not is_parquet(path):
            records = (it for it in head.values() if isinstance(it, dict))
            return any({"imageId", "question"} <= it.keys() for it in records)
        header = parquet_header(path, {})
        is_marked = "isBalanced" in header or path.absolute().parent.name.endswith(_QUESTIONS)
        return is_marked and {"id", "imageId", "question"} <= set(header) and "image" not in header

    def companion(self, path: Path, head: Mapping[str, Any]) -> str | None:
        records = (it for name, it in head.items() if isinstance(it, dict) and name != "scene")
        return "scenes" if any({"objects", "width"} <= it.keys() for it in records) else None

    def of_file(self, path: Path) -> SplitFiles:
        if is_parquet(path):
            return self._of_parquet_files([path])
        name, is_shard = _split_name(path), path.parent.name == "train_all_questions"
        roots = folder_and_parent(path.parent if is_shard else path)
        choices = f"{name.removesuffix('_all')}_choices.json"
        return SplitFiles(
            [QuestionFile(path, self, name)],
            next(filter(None, (self.scenes_within(root, name) for root in roots)), None),
            first_existing(root / it for root in roots for it in ("images", "allImages/images")),
            first_existing(root / it / choices for root in roots for it in ("", "eval")),
        )

    def of_folder(self, folder: Path) -> dict[str, SplitFiles]:
        places = (f"{it}*questions*.json" for it in ("", "*/", "*/train_all_questions/"))
        groups = defaultdict(list)
        for path in self.question_files(folder, *places):
            groups[_split_name(path)].append(QuestionFile(path, self, _split_name(path)))
        found = {
            name: replace(self.of_file(it[0].path), questions=it) for name, it in groups.items()
        }
        return found or self._of_parquet_folder(folder)

    def scenes_within(self, folder: Path, split: str) -> Path | None:
        names = (f"{split.removesuffix('_all')}_sceneGraphs.json", "sceneGraphs.json")
        return first_existing(folder / it / name for name in names for it in ("", "sceneGraphs"))

    def is_huge(self, split: str) -> bool:
        return split.endswith(("_all", "submission"))

    def read(self, file: QuestionFile, notes: Notes) -> Iterator[Example]:
        keyed = _keyed_rows(file.path) if is_parquet(file.path) else keyed_records(file.path)
        records = ((_PLACE + id, record) for id, record in keyed)
        convert = partial(_example, set_name=file.set_name)
        return converted(records, file.path, convert, notes.problems)

    def rule(self, questions: pa.Table) -> Rule:
        return GqaRule()

    def completed(
        self,
        scores: Scores,
        questions: pa.Table,
        given: Sequence[str | None],
        files: SplitFiles | None,
    ) -> Scores:
        if not (files and files.choices):
            return scores
        rows, choices = GqaRule().scored(questions), read_choices(files.choices)
        more = choice_measures(questions.take(rows), [given[n] for n in rows], choices)
        return replace(scores, measures=scores.measures | more)

    def _of_parquet_folder(self, folder: Path) -> dict[str, SplitFiles]:
        within = "" if folder.resolve().name.endswith(_QUESTIONS) else f"*{_QUESTIONS}/"
        groups = defaultdict(list)
        for path in visible_files(folder, f"{within}*.parquet"):
            if self.recognises(path, {}):
                groups[_parquet_split_name(path)].append(path)
        return {name: self._of_parquet_files(paths) for name, paths in groups.items()}

    def _of_parquet_files(self, paths: Sequence[Path]) -> SplitFiles:
        folder = paths[0].absolute().parent
        beside = folder.with_name(folder.name.removesuffix(_QUESTIONS) + _PICTURES)
        files = [
            QuestionFile(path, self, _parquet_split_name(path), columns=find_columns(path, {}))
            for path in paths
        ]
        return SplitFiles(files, images=first_existing([beside]) or folder)


def _split_name(path: Path) -> str:
    """The balanced questions, which the field uses, get the plain name."""
    if match := _FILE.fullmatch(path.stem):
        return f"{match[1]}_all" if match[2] == "all" and match[1] != "submission" else match[1]
    return path.stem.removesuffix("_questions")


# lmms-lab's GQA: `val_balanced_instructions/` has questions, and `..._images/` their pictures.

_QUESTIONS, _PICTURES = "_instructions", "_images"


def _parquet_split_name(path: Path) -> str:
    """As for the official files: the balanced questions get the plain name."""
    name = path.absolute().parent.name
    if not name.endswith(_QUESTIONS):
        return path.stem
    return re.sub(r"_balanced$|(?<=^submission)_all$", "", name.removesuffix(_QUESTIONS))


# GQA's question files, which are one object keyed by question id, or lmms-lab's Parquet.

_PLACE = "question "
_COLUMNS = "id imageId question answer isBalanced types groups semantic entailed"
_STEPS_THAT_ONLY_READ_OUT = ("exist", "query: name", "choose name")


def _keyed_rows(path: Path) -> Iterator[tuple[str, Any]]:
    for _, row in parquet_rows(path, {name: name for name in _COLUMNS.split()}, []):
        yield str(row["id"]), row


def _example(record: dict[str, Any], place: str, set_name: str) -> Example:
    question = clean_question(record["question"])
    answer = None if record.get("answer") in (None, "") else text_field(record, "answer")
    is_balanced = record.get("isBalanced", True)
    if not isinstance(is_balanced, bool):
        raise InputError("'isBalanced' must be true or false")
    return Example(
        id=valid_text(place.removeprefix(_PLACE)),
        set_name=set_name,
        image=text_field(record, "imageId") + IMAGE_SUFFIX,
        question=question,
        answer=answer,
        place=place,
        # Only balanced questions are scored, and they are a fourteenth of the full set.
        facts={"balanced": is_balanced, **(_details(record) if is_balanced and answer else {})},
    )


def _details(record: dict[str, Any]) -> dict[str, Any]:
    try:
        types, group = record.get("types") or {}, (record.get("groups") or {}).get("global")
        steps = [f"{it['operation']}: {it['argument']}" for it in record.get("semantic") or ()]
        reasoning = [it for it in steps if not any(end in it for end in _STEPS_THAT_ONLY_READ_OUT)]
        return {
            **{
                name: text_field(types, name)
                for name in ("structural", "semantic", "detailed")
                if name in types
            },
            "group": None if group is None else valid_text(str(group)),
            "steps": len(reasoning) if steps else None,
            "word_count": len(record["question"].split()),
            "entailed": [valid_text(str(id)) for id in unprinted(record.get("entailed")) or ()],
        }
    except (AttributeError, TypeError) as error:
        raise InputError("'types', 'groups', 'semantic' or 'entailed' is not as in GQA") from error


def read_choices(path: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """For its scorer: each question's id, valid answers and plausible answers."""

    def choices(record: dict[str, Any], place: str) -> tuple[str, list[str], list[str]]:
        if not (isinstance(record["valid"], list) and isinstance(record["plausible"], list)):
            raise InputError("'valid' and 'plausible' must be lists")
        return place.removeprefix(_PLACE), record["valid"], record["plausible"]

    records = ((_PLACE + id, record) for id, record in keyed_records(path))
    return converted(records, path, choices)


# GQA's official measures (Hudson and Manning), all but grounding.

_WHAT_THINGS_HAVE_IN_COMMON = ["color", "material", "shape"]


class GqaRule(Rule):
    name = "GQA's rule: exact match on balanced questions"

    def scored(self, questions: pa.Table) -> Ints:
        return np.flatnonzero(questions["balanced"].to_numpy())

    def breakdown(self, questions: pa.Table) -> Breakdown:
        structural = column(questions, "structural")
        lengths = {
            label: [None if n is None else str(n) for n in column(questions, name)]
            for label, name in (("steps", "steps"), ("words", "word_count"))
        }
        return Breakdown(
            [kind and ("open" if kind == "query" else "binary") for kind in structural],
            {"structural": structural, "semantic": column(questions, "semantic"), **lengths},
        )

    def measures(self, questions: pa.Table, given: Sequence[str | None]) -> dict[str, float]:
        rows = self.scored(questions)
        balanced = questions.take(rows)
        found = {
            "distribution": _distribution(balanced, [given[row] for row in rows]),
            "consistency": _consistency(questions, balanced, given),
        }
        return {name: value for name, value in found.items() if value is not None}


def choice_measures(
    balanced: pa.Table,
    given: Sequence[str | None],
    choices: Iterable[tuple[str, list[str], list[str]]],
) -> dict[str, float]:
    """Validity and plausibility, if `choices` has every question."""
    pairs = zip(given, column(balanced, "detailed"), strict=True)
    waiting = dict(zip(column(balanced, "id"), pairs, strict=True))
    hits = Counter({"validity": 0, "plausibility": 0})
    for id, *allowed in choices:
        if id in waiting:
            answer, kind = waiting.pop(id)
            for name, own in zip(("validity", "plausibility"), allowed, strict=True):
                hits[name] += answer in (
                    _WHAT_THINGS_HAVE_IN_COMMON if "Common" in (kind or "") else own
                )
    return {} if waiting else {name: 100 * count / len(balanced) for name, count in hits.items()}


def _distribution(balanced: pa.Table, given: Sequence[str | None]) -> float | None:
    """Chi-square between true and given answers in each group, weighted by its size, over 100."""
    true: dict[str, Counter[str]] = defaultdict(Counter)
    ours: dict[str, Counter[str | None]] = defaultdict(Counter)
    for group, truth, answer in zip(
        column(balanced, "group"), column(balanced, "answer"), given, strict=True
    ):
        if group is not None:
            true[group][truth] += 1
            ours[group][answer] += 1
    if not true:
        return None
    squares = [
        sum((ours[group][answer] - count) ** 2 / count for answer, count in counts.items())
        for group, counts in true.items()
    ]
    return statistics.fmean(squares, [counts.total() for counts in true.values()]) / 100


def _consistency(
    questions: pa.Table, balanced: pa.Table, given: Sequence[str | None]
) -> float | None:
    """The accuracy on what the rightly answered questions entail. It needs all of those."""
    triples = zip(column(questions, "id"), column(questions, "answer"), given, strict=True)
    is_right = {id: answer == truth for id, truth, answer in triples if answer is not None}
    shares = []
    for id, entailed in zip(column(balanced, "id"), column(balanced, "entailed"), strict=True):
        others = [other for other in entailed or () if other != id]
        if not all(other in is_right for other in others):
            return None
        if others and is_right.get(id):
            shares.append(statistics.fmean(is_right[other] for other in others))
    return 100 * statistics.fmean(shares) if shares else None
