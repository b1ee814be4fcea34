"""The files of a data set, by split."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from smtvqa.readers.questions.file import QuestionFile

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
