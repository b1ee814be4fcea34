"""What all data sets share: the interface of a benchmark, its files, and checked records."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from smtvqa.core.errors import InputError, refuse
from smtvqa.core.files import file_digests
from smtvqa.core.schema import Example, Scene, valid_text
from smtvqa.datasets.json_stream import head_of
from smtvqa.datasets.scoring import Rule, Scores

T = TypeVar("T")
WHOLE_FILE = "all"  # the name of the only split of a single file


@dataclass(frozen=True, eq=False)
class Rows:
    """A table that is in memory."""

    label: Path
    header: list[str]
    rows: Sequence[tuple[str, dict[str, Any]]]  # each after its place
    digest: str

    def __str__(self) -> str:
        return str(self.label)


@dataclass(frozen=True)
class QuestionFile:
    path: Path
    benchmark: "Benchmark"
    set_name: str  # for each question that names no set of its own
    annotations: Path | None = None  # the answers, where they are in a file of their own
    columns: Mapping[str, str] = field(default_factory=dict)  # a table's, by role
    part: str | None = None  # the rows of a table that have this in its split column
    rows: Rows | None = None  # then `path` is only their label

    @property
    def table(self) -> Path | Rows:
        return self.rows or self.path

    @property
    def location(self) -> Path:
        """The same for a file however it is edited. Rows have only their content."""
        return self.path / self.rows.digest if self.rows else self.path.resolve()

    def digests(self) -> list[str]:
        if self.rows:
            return [self.rows.digest]
        return file_digests(filter(None, [self.path, self.annotations]))


@dataclass(frozen=True)
class SplitFiles:
    questions: Sequence[QuestionFile]
    scenes: Path | None = None  # the first of the question files, if those hold the scenes
    images: Path | None = None
    choices: Path | None = None  # each question's possible answers, for the scorer

    @property
    def benchmark(self) -> "Benchmark":
        return self.questions[0].benchmark


@dataclass
class Notes:
    """What a reader learns besides the questions."""

    problems: list[str] = field(default_factory=list)
    version: str | None = None


class Benchmark(ABC):
    """All that is particular to one data set. `benchmarks.BENCHMARKS` lists them."""

    name: str  # prepared data stores it
    facts: Mapping[str, pa.DataType] = {}  # columns for what its reader puts in `Example.facts`
    # Of each list, the first that a source has is used.
    train_splits: Sequence[str] = ("train",)
    val_splits: Sequence[str] = ("val",)  # never one that tests generalisation
    evaluated_splits: Sequence[str] = ("val",)
    is_table = False  # a user's own, which people edit, copy and give splits of any name
    is_suite = False  # several tests, whose mean is the score. Nothing is held back from it
    prefers_pictures = False  # to scenes, where a split has both
    ids_restart = False  # in each file
    is_scored_by_id = False  # then a repeated id is an error
    takes_other_ids = False  # whether its scorer passes over answers to other questions
    where_answers_are = where_regions_are = ""  # advice, for when none are found
    wording: Mapping[str, Any] = {}  # how its questions talk: the fields of the grammar's `Wording`

    # Its layout.

    def recognises(self, path: Path, head: Mapping[str, Any]) -> bool:
        """Whether that is one of its question files. `head` is from `head_of`."""
        return False

    def companion(self, path: Path, head: Mapping[str, Any]) -> str | None:
        """What the file holds, if it is one of its other files."""
        return None

    @abstractmethod
    def of_file(self, path: Path) -> SplitFiles: ...

    def of_folder(self, folder: Path) -> dict[str, SplitFiles]:
        """By split. Empty if the folder is not this benchmark's."""
        return {}

    def question_files(self, folder: Path, *patterns: str) -> list[Path]:
        return [it for it in visible_files(folder, *patterns) if self.recognises(it, head_of(it))]

    def scenes_within(self, folder: Path, split: str) -> Path | None:
        """The scene file of a split, where --scenes names a folder."""
        return None

    def is_huge(self, split: str) -> bool:
        """Then it is prepared only when it is named."""
        return False

    # Its readers.

    @abstractmethod
    def read(self, file: QuestionFile, notes: Notes) -> Iterator[Example]: ...

    def read_scenes(self, files: Sequence[QuestionFile]) -> Iterator[Scene] | None:
        """One for each image, if those files hold their scenes. A cache may leave it unread."""
        return None

    def content(self, file: QuestionFile) -> tuple[object, ...]:
        """Runs store a hash of this, so it holds nothing that a release changes."""
        return *file.digests(), sorted(file.columns.items()), file.part

    # Its scoring.

    def rule(self, questions: pa.Table) -> Rule:
        return Rule()

    def completed(
        self,
        scores: Scores,
        questions: pa.Table,
        given: Sequence[str | None],
        files: SplitFiles | None,
    ) -> Scores:
        """With what the rule cannot tell from the questions alone. Prepared data has no files."""
        return scores

    submission: "Submission | None" = None


class Submission:
    """A benchmark's file of answers. This one has an answer a line, in the questions' order."""

    id_key: str | None = None  # by which its entries are known, if it is a JSON list

    def require_ids(self, ids: Sequence[str], label: str) -> None:
        """Before any question is answered."""

    def text(self, answers: Iterable[tuple[str, str]]) -> str:
        """From each question's id and answer."""
        if self.id_key is None:
            return "".join(f"{answer}\n" for _, answer in answers)
        return "[\n" + ",\n".join(json.dumps(self.entry(*it)) for it in answers) + "\n]\n"

    def entry(self, id: str, answer: str) -> dict[str, Any]:
        raise NotImplementedError

    def submitted(self, entry: dict[str, Any]) -> tuple[str, Any]:
        """The question's id and its answer."""
        raise NotImplementedError


def visible_files(folder: Path, *patterns: str) -> list[Path]:
    """Without hidden ones, such as the ._ files that macOS adds to a zip."""
    found = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    hidden = (".", "~$", "__MACOSX")
    return [
        p for p in found if not any(it.startswith(hidden) for it in p.relative_to(folder).parts)
    ]


def first_existing(paths: Iterable[Path]) -> Path | None:
    return next((path for path in paths if path.exists()), None)


def folder_and_parent(file: Path) -> tuple[Path, Path]:
    return file.parent, file.absolute().parent.parent


def converted(
    records: Iterable[tuple[str, Any]],
    path: Path,
    convert: Callable[[dict[str, Any], str], T],
    problems: list[str] | None = None,
) -> Iterator[T]:
    """Each record comes with its place. One that cannot be converted goes to `problems`.

    Without that list, all of them are raised after the last record.
    """
    own: list[str] = []
    problems = own if problems is None else problems
    for place, record in records:
        try:
            if not isinstance(record, dict):
                raise InputError("expected a JSON object")
            yield convert(record, place)
        except KeyError as error:
            problems.append(f"{path}, {place}: {error} is missing")
        except InputError as error:
            problems.append(f"{path}, {place}: {error}")
    refuse(own)


def placed(records: Iterable[Any], key: str) -> Iterator[tuple[str, Any]]:
    return ((f"{key}[{number}]", record) for number, record in enumerate(records))


def text_field(record: dict[str, Any], key: str) -> str:
    if not isinstance(record[key], str):
        raise InputError(f"{key!r} must be text")
    return valid_text(record[key])


def world_version(header: dict[str, Any]) -> str | None:
    """`info.version`, by which generated worlds are told apart."""
    info = header.get("info")
    version = info.get("version") if isinstance(info, dict) else None
    return None if version is None else str(version)


def clevr_image(record: dict[str, Any]) -> str:
    """Images are known by name, because `image_index` restarts in each split."""
    if "image_filename" not in record and "split" in record and "image_index" in record:
        return f"CLEVR_{record['split']}_{record['image_index']!s:0>6}.png"
    return text_field(record, "image_filename")
