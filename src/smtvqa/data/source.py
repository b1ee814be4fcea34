"""Opens a SOURCE, and gives each of its splits with its regions."""

import copy
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Final, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from smtvqa.core.errors import SKIP_ADVICE, InputError, refuse, unknown_name
from smtvqa.core.files import new_folder, read_json, write_json
from smtvqa.core.progress import refuse_or_skip, say
from smtvqa.core.schema import Attributes
from smtvqa.data.copies import Listing
from smtvqa.data.inputs import FileInput, Input, PictureInput, SceneInput
from smtvqa.data.joining import Unjoined
from smtvqa.data.prepared import Split
from smtvqa.data.questions import Questions
from smtvqa.data.rows import held_rows, label_of
from smtvqa.data.spec import InputSpec, Reading
from smtvqa.datasets.base import Benchmark, SplitFiles
from smtvqa.datasets.benchmarks import prepared_from
from smtvqa.datasets.layouts import find_layout, layout_of_rows, missing_shards
from smtvqa.datasets.pictures import find_pictures
from smtvqa.vision.choice import fitting_extractor
from smtvqa.vision.detector.model import Detector
from smtvqa.vision.extractor import DETECTOR_FILE, SCENE, Extractor, digest, is_generic
from smtvqa.world.layout import LAYOUTS

HELD_OUT_FILE, LAYOUT_FILE = "held-out.txt", "layout.txt"
_MANIFEST, _ALL_ROWS = "prepared.json", "all_rows.parquet"
_MEND_ADVICE = "--skip-unusable passes over no malformed row, and over no whole split."
_PICTURES_TO_CHOOSE_BY, _PICTURES_TO_TRY = 24, 1000
# Which questions need an answer: none, all, or all in a table that has any.
Answers = Literal["none", "all", "if any"]
SourceLike = str | PathLike[str] | Iterable[Any]  # a path, rows, a DataFrame or a Dataset


class Source:
    """Published files, a user's tables or rows, or what `prepare` wrote. It never changes."""

    def __init__(
        self,
        given: SourceLike,
        inputs: InputSpec | None = None,
        remembered: Reading | None = None,
        known_words: Collection[str] = (),  # a run's, which need not be English
    ) -> None:
        self.path: Final = Path(given) if isinstance(given, str | PathLike) else label_of(given)
        self.inputs: Final = inputs or InputSpec()
        self._known_words: Final = known_words
        self._questions: dict[str, Questions] = {}
        self._unjoined: dict[str, Unjoined] = {}
        remembered, columns, found = remembered or Reading(), self.inputs.columns, {}
        if (self.path / _MANIFEST).is_file():
            named = {"scenes": self.inputs.scenes, "images": self.inputs.images, "column": columns}
            for option in filter(named.get, named):
                raise InputError(f"{self.path} is prepared and has its features. Drop --{option}.")
            abouts = {p.parent.name: read_json(p) for p in sorted(self.path.glob("*/split.json"))}
            self.split_names, manifest = sorted(abouts), read_json(self.path / _MANIFEST)
            try:
                benchmark = prepared_from(manifest, (it["kind"] for it in abouts.values()))
                reading = remembered.after_prepared(
                    self.path, Reading(**manifest.get("reading", {}))
                )
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise InputError(f"{self.path}: the prepared data is damaged ({error})") from error
        elif (self.path.parent / _MANIFEST).is_file() and self.path.is_dir():
            raise InputError(f"{self.path} is one split. Name {self.path.parent}, and use --split.")
        else:
            wanted = remembered.columns_for(self.path, columns)
            layout = (
                find_layout(self.path, wanted)
                if isinstance(given, str | PathLike)
                else layout_of_rows(held_rows(given, wanted), wanted)
            )
            benchmark, self.split_names = layout.benchmark, list(layout.splits)
            for name, files in layout.splits.items():
                scenes = self.inputs.scenes or files.scenes
                if scenes and scenes.is_dir():
                    scenes = benchmark.scenes_within(scenes, name)
                found[name] = replace(
                    files, scenes=scenes, images=self.inputs.images or files.images
                )
            reading = remembered.after((f for it in found.values() for f in it.questions), columns)
        self.benchmark: Final = benchmark
        own = self.split_names if self.is_table else ()  # a benchmark has its usual splits
        split, val_split = (
            it if it in own else None for it in (remembered.split, remembered.val_split)
        )
        self.files: Final[Mapping[str, SplitFiles]] = found
        self.reading: Final = replace(reading, split=split, val_split=val_split)

    def through(self, extractor: Extractor | None) -> Self:
        """The same questions, with regions from that extractor, or with None from true scenes."""
        inputs = (
            self.inputs.through(extractor) if extractor else replace(self.inputs, identity=SCENE)
        )
        return self._with(inputs=inputs, _unjoined={})

    def for_model(self, reads_parses: bool, only_roles: bool = False) -> Self:
        inputs = replace(self.inputs, reads_parses=reads_parses, only_roles=only_roles)
        return self._with(inputs=inputs)

    def with_reading(self, reading: Reading) -> Self:
        return self._with(reading=reading)

    def _with(self, **changes: object) -> Self:
        """What has been read so far is shared, and not read again."""
        vars(other := copy.copy(self)).update(changes)
        return other

    @property
    def is_table(self) -> bool:
        return self.benchmark.is_table

    @property
    def is_prepared(self) -> bool:
        return not self.files

    @property
    def has_pictures(self) -> bool:
        return any(files.images for files in self.files.values())

    @property
    def detector_file(self) -> Path | None:
        """The detector that the features depend on, if any."""
        if self.is_prepared:
            return self.path / DETECTOR_FILE if (self.path / DETECTOR_FILE).is_file() else None
        return getattr(self.inputs.extractor, "detector_file", None)

    def require_split(self, name: str) -> None:
        if name not in self.split_names:
            raise InputError(f"{self.path}: {unknown_name('split', name, self.split_names)}")

    def with_features_for(self, name: str) -> Self:
        """Where there is no run to go by, and no --features, that split decides."""
        self.require_split(name)
        if self.is_prepared or self.inputs.identity:
            return self
        files = self.files[name]
        if files.images and (
            self.inputs.images or not files.scenes or files.benchmark.prefers_pictures
        ):
            self.questions(name).require_english(self._known_words)
            names = self.questions(name).images
            some = names[:: max(1, len(names) // (4 * _PICTURES_TO_CHOOSE_BY))]
            found = self.picture_files(some, name)
            extractor, reason = fitting_extractor([*found.values()][:_PICTURES_TO_CHOOSE_BY])
            if found:
                say(f"using --features {reason}")
            return self.through(extractor)
        return self.through(None)

    def questions(self, name: str) -> Questions:
        self.require_split(name)
        if name not in self._questions:
            self._questions[name] = Questions(self.files[name].questions)
        return self._questions[name]

    def table(self, name: str) -> tuple[pa.Table, Benchmark]:
        """All of a split's questions and their benchmark, with no need for regions or a parser."""
        if self.is_prepared:
            split = self._prepared(name)
            return split.with_left_out(), split.benchmark
        refuse(self.questions(name).problems)
        refuse([] if self.inputs.skip_unusable else self._missing_shards([name]))
        return self.questions(name).table, self.questions(name).benchmark

    def all_rows(self) -> pa.Table:
        """A table's questions in its order, each with its `split` and its `row` in that."""
        if (self.path / _ALL_ROWS).is_file():
            try:
                return pq.read_table(self.path / _ALL_ROWS)
            except (OSError, ValueError) as error:
                raise InputError(f"{self.path}: the prepared data is damaged ({error})") from error
        return self._rows_of(self.split_names)

    def paths(self, *names: str) -> set[Path]:
        """Where the questions of those splits lie."""
        if self.is_prepared:
            return {self.path.resolve() / name for name in names}
        return {file.location for name in names for file in self.files[name].questions}

    def are_apart(self, one: str, other: str) -> bool:
        """Whether the two splits come from different files."""
        if self.is_prepared:
            return self._prepared(one).provenance.source != self._prepared(other).provenance.source
        return self.paths(one).isdisjoint(self.paths(other))

    def listing(self, name: str) -> Listing:
        return (self._prepared(name) if self.is_prepared else self.unjoined(name)).listing

    def labels(self, name: str) -> Attributes | None:
        """What the features of a split indicate, if anything. It extracts none to tell."""
        if self.is_prepared:
            split = self._prepared(name)
            return split.regions.attributes or split.detected_attributes
        if (identity := self.inputs.identity or SCENE) == SCENE:
            return self.unjoined(name).attributes
        return (
            self._detected_attributes if self.detector_file and not is_generic(identity) else None
        )

    @property
    def doubtful_images(self) -> dict[str, str]:
        """Those that were joined to features by a part of their names, with any split they name."""
        is_joined = self.inputs.feature_files and not self.is_prepared
        return self._file_input.doubtful if is_joined else {}

    def can_see(self, name: str) -> bool:
        """Whether there is anything from which that split could get its regions."""
        if self.is_prepared:
            return True
        files = self.files[name]
        if self.inputs.feature_files:
            return bool(self._file_input.has(self.questions(name).images))
        return bool(files.images if self.inputs.extractor else files.scenes)

    def picture_files(self, images: Sequence[str], name: str) -> dict[str, Path]:
        """Of those that it has. A table's paths, such as ../a.jpg, may leave its folder."""
        files = self.files.get(name)
        if not (files and files.images):
            return {}
        return find_pictures(files.images, images, name, files.benchmark.is_table)

    def unjoined(self, name: str) -> Unjoined:
        if name not in self._unjoined:
            self.questions(name).require_english(self._known_words)
            self._unjoined[name] = Unjoined(self.questions(name), self._input(name))
        return self._unjoined[name]

    def split(self, name: str, answers: Answers = "none") -> Split:
        return self.splits([name], answers)[name]

    def splits(self, names: Sequence[str], answers: Answers = "none") -> dict[str, Split]:
        """The problems of all of them are raised at once."""
        if self.is_prepared:
            found = {it: self._prepared(it).worded(self.inputs.reads_parses) for it in names}
            return {
                name: it.answered(self.inputs.skip_unusable) if answers == "all" else it
                for name, it in found.items()
            }
        for file in (file for name in names for file in self._files_of(name).questions):
            self.reading.require_chosen_columns(file, needs_answers=answers != "none")
        may_lack = self.inputs.skip_unusable or self.inputs.is_resumed
        refuse_or_skip(self._missing_shards(names), may_lack, "splits")
        parts = {name: self.unjoined(name) for name in names}
        needing = [it for it in parts.values() if _needs_answers(it, answers)]
        fatal = [problem for it in parts.values() for problem in it.questions.problems]
        gaps = [problem for it in needing for problem in it.unanswered()]
        for part in parts.values():
            (gaps if part.present else fatal).extend(part.missing())
        if fatal or (gaps and not self.inputs.skip_unusable):
            damaged = [problem for it in parts.values() for problem in it.damaged(_PICTURES_TO_TRY)]
            refuse(
                [*fatal, *gaps, *damaged],
                (_MEND_ADVICE if self.inputs.skip_unusable else "") if fatal else SKIP_ADVICE,
            )
        damaged = [problem for it in parts.values() for problem in it.damaged()]
        refuse_or_skip([*gaps, *damaged], self.inputs.skip_unusable, "entries")
        extractor = self.inputs.identity or SCENE
        return {
            name: self._labelled(it.joined(extractor, it in needing, self.inputs))
            for name, it in parts.items()
        }

    @property
    def held_out(self) -> list[str]:
        """The compositions that `generate` kept for the test split."""
        return self._note(HELD_OUT_FILE).splitlines()

    @property
    def layout(self) -> str:
        """What the relations mean in questions that `generate` asked about boxes. Otherwise ""."""
        return name if (name := self._note(LAYOUT_FILE).strip()) in LAYOUTS else ""

    def _note(self, name: str) -> str:
        path = (self.path if self.path.is_dir() else self.path.parent.parent) / name
        return path.read_text("utf-8", "replace") if path.is_file() else ""

    def save_prepared(self, splits: Mapping[str, Split], out: Path) -> None:
        with new_folder(out) as folder:
            for name, split in splits.items():
                split.save(folder / name)
            if self.detector_file:
                shutil.copyfile(self.detector_file, folder / DETECTOR_FILE)
            for name in filter(self._note, (HELD_OUT_FILE, LAYOUT_FILE)):
                (folder / name).write_text(self._note(name), "utf-8")
            if self.is_table and len(splits) > 1:
                pq.write_table(self._rows_of(list(splits)), folder / _ALL_ROWS, compression="zstd")
            manifest = {"benchmark": self.benchmark.name, "reading": asdict(self.reading)}
            write_json(folder / _MANIFEST, manifest)

    def _files_of(self, name: str) -> SplitFiles:
        self.require_split(name)
        return self.files[name]

    def _missing_shards(self, names: Sequence[str]) -> list[str]:
        """A shard that is named is wanted alone."""
        names = names if self.path.is_dir() else []
        return [it for name in names for it in missing_shards(self._files_of(name))]

    def _rows_of(self, names: Sequence[str]) -> pa.Table:
        tables = {name: self.table(name)[0] for name in names}
        whole = pa.concat_tables(listed_rows(it, name) for name, it in tables.items())
        if len(names) > 1 and len(self.paths(*names)) == 1:  # its splits may take turns
            in_file = Questions([replace(self.files[names[0]].questions[0], part=None)]).table
            places = pa.concat_tables(it.select(["place"]) for it in tables.values())["place"]
            whole = whole.take(pc.sort_indices(pc.index_in(places, in_file["place"])))
        if pc.count_distinct(whole["id"]).as_py() < len(whole):
            return whole.set_column(1, "id", pa.array(np.arange(len(whole))).cast(pa.string()))
        return whole

    def _prepared(self, name: str) -> Split:
        self.require_split(name)
        split, asked = Split.load(self.path / name), self.inputs.identity
        if asked and digest(asked) != digest(split.provenance.extractor):
            raise InputError(
                f"{self.path} is prepared with features from {split.provenance.extractor!r}, not "
                f"{asked!r}. Drop --features, or prepare it again."
            )
        return self._labelled(split)

    def _labelled(self, split: Split) -> Split:
        if not self.detector_file or is_generic(split.provenance.extractor):
            return split
        return replace(split, detected_attributes=self._detected_attributes)

    @cached_property
    def _detected_attributes(self) -> Attributes:
        assert self.detector_file
        return Detector.load(self.detector_file).attributes

    @cached_property
    def _file_input(self) -> FileInput:
        assert self.inputs.feature_files
        return FileInput(
            self.inputs.feature_files, self.inputs.skip_unusable, self.inputs.is_resumed
        )

    def _input(self, name: str) -> Input:
        files, inputs = self.files[name], self.inputs
        if inputs.feature_files:
            return self._file_input
        if inputs.extractor and files.images:
            return PictureInput(files.images, inputs.extractor, name, files.benchmark.is_table)
        advice = files.benchmark.where_regions_are
        if inputs.extractor:
            raise InputError(
                f"{self.path}: no pictures were found for the {name!r} split. Name their folder "
                f"with --images. {advice}".strip()
            )
        if files.scenes is None and inputs.scenes:
            raise InputError(
                f"{inputs.scenes} has no scenes named after the {name!r} split of {self.path}. "
                "Give --scenes the file itself."
            )
        if files.scenes is None:
            raise InputError(
                f"{self.path}: no scenes were found for the {name!r} split. Name their file or "
                "folder with --scenes. A new run can start from pictures, with --features and "
                f"--images. {advice}".strip()
            )
        return SceneInput(files.scenes, files.questions)


def listed_rows(questions: pa.Table, split: str) -> pa.Table:
    listed = questions.select(["set", "id", "image", "question"])
    listed = listed.append_column("split", pa.repeat(split, len(listed)))
    return listed.append_column("row", [np.arange(len(listed))])


def _needs_answers(part: Unjoined, answers: Answers) -> bool:
    questions = part.questions
    if answers == "all" and len(questions.table) and not part.has_answers:
        first = questions.files[0]
        raise InputError(
            f"{first.path}: no question has an answer, so it serves only for "
            f"`smtvqa predict`. {first.benchmark.where_answers_are}".strip()
        )
    return answers == "all" or (
        answers == "if any" and questions.benchmark.is_table and part.has_answers
    )
