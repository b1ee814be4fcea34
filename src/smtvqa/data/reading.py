"""How a source was read for training. A run remembers it, and reads later tables alike."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from smtvqa.progress import say
from smtvqa.readers.layouts import is_benchmark
from smtvqa.readers.layouts.tables import has_questions
from smtvqa.readers.questions.file import QuestionFile
from smtvqa.readers.tables.columns import Remembered

_KEPT_ROLES = ("question", "answer")  # a column that is added later must not take these over


@dataclass(frozen=True)
class Reading:
    columns: Mapping[str, str] = field(default_factory=dict)  # as --column named them
    found_columns: Mapping[str, str] = field(default_factory=dict)
    split: str | None = None
    val_split: str | None = None

    def __post_init__(self) -> None:
        names = [*self.columns.values(), *self.found_columns.values()]
        if not all(isinstance(it, str) for it in (*names, self.split or "", self.val_split or "")):
            raise TypeError("a column or a split whose name is no text")

    def columns_for(self, source: Path, named: Mapping[str, str]) -> dict[str, str]:
        """The `named` ones win. A table that lacks one of the others goes by the usual names."""
        known = {
            role: Remembered(name)
            for role, name in {**self.found_columns, **self.columns}.items()
            if not name or name not in named.values()
        }
        if known and not named and is_benchmark(source):
            own = {role: name for role, name in self.columns.items() if name}
            if not (own and source.is_file() and has_questions(source, own)):
                return {}
        return {**known, **named}

    def after(self, files: Iterable[QuestionFile], named: Mapping[str, str]) -> Self:
        """Once those tables are opened. Says what has come of each remembered column."""
        tables = {it.path: it.columns for it in files if it.columns}
        known = {r: n for r, n in self.found_columns.items() if n.casefold() != r} | {
            **self.columns
        }
        for path, used in tables.items():
            for role in sorted(known.keys() & used.keys() - named.keys()):
                was = "as in training" if used[role] == known[role] else f"not {known[role]!r}"
                say(f"{path}: the {role} is read from the column {used[role]!r}, {was}")
        found = {role: {it.get(role, "") for it in tables.values()} for role in _KEPT_ROLES}
        return replace(
            self,
            columns={**self.columns, **{role: name or "" for role, name in named.items()}},
            found_columns={r: min(it) for r, it in found.items() if len(it) == 1 and min(it)},
        )

    def after_prepared(self, folder: Path, made: Self) -> Self:
        """Prepared data cannot be read in another way."""
        known = {**self.found_columns, **self.columns}
        for role, name in made.found_columns.items():
            if known.get(role, name) != name:
                say(f"{folder}: the {role} was read from the column {name!r}, not {known[role]!r}")
        return replace(made, columns={**self.columns, **made.columns})
