"""How a source is to be read: what the model sees of it, and its tables' columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Self

from smtvqa.core.errors import InputError
from smtvqa.core.progress import say
from smtvqa.datasets.base import QuestionFile
from smtvqa.datasets.layouts import has_questions, is_benchmark
from smtvqa.datasets.tables import unused_columns
from smtvqa.datasets.tables.columns import Remembered, candidates
from smtvqa.vision.choice import named_extractor, names_extractor
from smtvqa.vision.extractor import FILE_PREFIX, SCENE, Extractor

Features = str | PathLike[str] | Extractor


@dataclass(frozen=True)
class InputSpec:
    """The input options of a command, resolved once."""

    identity: str | None = None  # None leaves the choice to the run or to the prepared data
    extractor: Extractor | None = None
    feature_files: Path | None = None
    scenes: Path | None = None
    images: Path | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # of a table, by role
    skip_unusable: bool = False
    is_resumed: bool = False  # then the run's fingerprint vouches for what is joined
    reads_parses: bool = True  # as the model says. If not, questions are only split into words
    only_roles: bool = False  # as the model says, in training. Then a sample is parsed

    @classmethod
    def of(
        cls,
        features: Features | None = None,
        scenes: str | PathLike[str] | None = None,
        images: str | PathLike[str] | None = None,
        columns: Mapping[str, str] | None = None,
        skip_unusable: bool = False,
    ) -> Self:
        name = fspath(features) if isinstance(features, PathLike) else features
        name = name or (SCENE if scenes else None)
        if scenes and (images or name != SCENE):
            raise InputError(
                "--scenes gives true scenes, so it goes with no --images or other --features"
            )
        inputs = cls(
            scenes=Path(scenes) if scenes else None,
            images=Path(images) if images else None,
            columns=dict(columns or {}),
            skip_unusable=skip_unusable,
        )
        if name is None:
            return inputs
        if not isinstance(name, str) or names_extractor(name):
            return inputs.through(named_extractor(name))
        if name != SCENE and not Path(name).exists():
            raise InputError(
                f"--features {name}: no such file or folder. Give scene, clevr, hf:MODEL, "
                "a detector's .safetensors, or feature files."
            )
        if images:
            raise InputError(f"--features {name} reads no pictures. Drop it, or drop --images.")
        if name == SCENE:
            return replace(inputs, identity=SCENE)
        return replace(
            inputs, identity=FILE_PREFIX + Path(name).resolve().name, feature_files=Path(name)
        )

    def through(self, extractor: Extractor) -> Self:
        return replace(self, identity=extractor.identity, extractor=extractor)

    @property
    def noun(self) -> str:
        return "pictures" if self.extractor else "features" if self.feature_files else "scenes"


_KEPT_ROLES = ("question", "answer")  # a column that is added later must not take these over


@dataclass(frozen=True)
class Reading:
    """How a source was read for training. A run remembers it, and reads later tables alike."""

    columns: Mapping[str, str] = field(default_factory=dict)  # as --column named them
    found_columns: Mapping[str, str] = field(default_factory=dict)
    split: str | None = None
    val_split: str | None = None
    # For each of `columns`, the usual one that the table had too, or "" for none.
    passed_over: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        names = [*self.columns.values(), *self.found_columns.values(), *self.passed_over.values()]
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
        tables = {it.table: it.columns for it in files if it.columns}
        known = {r: n for r, n in self.found_columns.items() if n.casefold() != r} | {
            **self.columns
        }
        for path, used in tables.items():
            for role in sorted(known.keys() & used.keys() - named.keys()):
                was = "as in training" if used[role] == known[role] else f"not {known[role]!r}"
                say(f"{path}: the {role} is read from the column {used[role]!r}, {was}")
        found = {role: {it.get(role, "") for it in tables.values()} for role in _KEPT_ROLES}
        unused = [name for it in tables.items() if named for name in unused_columns(*it)]
        usual = {role: min(candidates(role, unused, {}), default="") for role in named}
        return replace(
            self,
            passed_over={**self.passed_over, **usual},
            columns={**self.columns, **{role: name or "" for role, name in named.items()}},
            found_columns={r: min(it) for r, it in found.items() if len(it) == 1 and min(it)},
        )

    def require_chosen_columns(self, file: QuestionFile, needs_answers: bool) -> None:
        """Refuses a table that, for want of a named column, is read from the one passed over."""
        for role, name in self.columns.items():
            used, usual = file.columns.get(role), self.passed_over.get(role, role)
            is_needed = needs_answers or role != "answer"
            if used and is_needed and name.casefold() != used.casefold() == usual.casefold():
                raise InputError(
                    f"{file.path}: there is no column {name!r}, which training took for the {role} "
                    f"in place of {usual!r}. Choose with --column {role}=NAME."
                )

    def after_prepared(self, folder: Path, made: Self) -> Self:
        """Prepared data cannot be read in another way."""
        known = {**self.found_columns, **self.columns}
        for role, name in made.found_columns.items():
            if known.get(role, name) != name:
                say(f"{folder}: the {role} was read from the column {name!r}, not {known[role]!r}")
        passed_over = {**self.passed_over, **made.passed_over}
        return replace(made, columns={**self.columns, **made.columns}, passed_over=passed_over)
