"""What all data sets share: question files, the files of each split, and checked records."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from smtvqa.core.errors import InputError, refuse
from smtvqa.core.schema import valid_text

# A question file, with all that is needed to read it.


@dataclass(frozen=True)
class QuestionFile:
    path: Path
    kind: str  # one of schema's CLEVR, GQA, VQA and TABLE
    set_name: str  # for each question that names no set of its own
    annotations: Path | None = None  # VQA's answers
    columns: Mapping[str, str] = field(default_factory=dict)  # a table's, by role
    part: str | None = None  # the rows of a table that have this in its split column


@dataclass
class Notes:
    """What a reader learns besides the questions."""

    problems: list[str] = field(default_factory=list)
    version: str | None = None


# The files of a data set, by split.

WHOLE_FILE = "all"  # the name of the only split of a single file


@dataclass(frozen=True)
class SplitFiles:
    questions: Sequence[QuestionFile]
    scenes: Path | None = None
    images: Path | None = None
    choices: Path | None = None  # GQA's valid and plausible answers

    @property
    def kind(self) -> str:
        return self.questions[0].kind


@dataclass(frozen=True)
class Layout:
    splits: dict[str, SplitFiles]
    is_closure: bool = False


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


# What all files of records have in common: every bad one is reported, with its place.

T = TypeVar("T")


def converted(
    records: Iterable[tuple[str, Any]],
    path: Path,
    convert: Callable[[dict[str, Any], str], T],
    problems: list[str],
) -> Iterator[T]:
    """Each record comes with its place. One that cannot be converted goes to `problems`."""
    for place, record in records:
        try:
            if not isinstance(record, dict):
                raise InputError("expected a JSON object")
            yield convert(record, place)
        except KeyError as error:
            problems.append(f"{path}, {place}: {error} is missing")
        except InputError as error:
            problems.append(f"{path}, {place}: {error}")


def placed(records: Iterable[Any], key: str) -> Iterator[tuple[str, Any]]:
    return ((f"{key}[{number}]", record) for number, record in enumerate(records))


def read_records(
    content: Any, key: str, path: Path, convert: Callable[[dict[str, Any]], T]
) -> list[T]:
    """All of the list under `key`."""
    records = content.get(key) if isinstance(content, dict) else None
    if not isinstance(records, list):
        raise InputError(f"{path}: expected a JSON object with a {key!r} list")
    if not records:
        raise InputError(f"{path}: the {key!r} list is empty")
    problems: list[str] = []
    found = list(converted(placed(records, key), path, lambda it, _: convert(it), problems))
    refuse(problems)
    return found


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
