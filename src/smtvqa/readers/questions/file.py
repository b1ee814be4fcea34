"""A question file, with all that is needed to read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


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
