"""Opens a SOURCE, and gives each of its splits with its regions."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Literal

import pyarrow as pa

from smtvqa.data.inputs import Input
from smtvqa.data.inputs.feature_files import FileInput
from smtvqa.data.inputs.pictures import PictureInput
from smtvqa.data.inputs.scenes import SceneInput
from smtvqa.data.joining import Unjoined
from smtvqa.data.questions import Questions
from smtvqa.data.sight import Sight
from smtvqa.data.split import Split
from smtvqa.errors import SKIP_ADVICE, InputError, refuse, unknown_name
from smtvqa.files import new_folder, read_json, write_json
from smtvqa.progress import refuse_or_skip, say
from smtvqa.readers.layouts import WHOLE_FILE, SplitFiles, find_layout, scenes_within
from smtvqa.readers.picture_folder import find_pictures
from smtvqa.schema import GQA, TABLE, VQA
from smtvqa.vision.choice import fitting_extractor
from smtvqa.vision.extractor import DETECTOR_FILE, SCENE, essence

_MANIFEST = "prepared.json"
_MEND_ADVICE = "--skip-unusable passes over no malformed row, and over no whole split."
_PICTURES_TO_CHOOSE_BY, _PICTURES_TO_TRY = 24, 1000
# Which questions need an answer: none, all, or all in a table that has any.
Answers = Literal["none", "all", "if any"]


class Source:
    """Published files, a user's tables, or the folder that `prepare` wrote."""

    def __init__(
        self,
        path: str | PathLike[str],
        sight: Sight | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> None:
        self.path, self.sight = Path(path), sight or Sight()
        self.files: dict[str, SplitFiles] = {}
        self._questions: dict[str, Questions] = {}
        self._unjoined: dict[str, Unjoined] = {}
        if (self.path / _MANIFEST).is_file():
            given = {"scenes": self.sight.scenes, "images": self.sight.images, "column": columns}
            for option in filter(given.get, given):
                raise InputError(f"{self.path} is prepared and has its features. Drop --{option}.")
            manifest = read_json(self.path / _MANIFEST)
            self.is_closure = isinstance(manifest, dict) and bool(manifest.get("is_closure"))
            self.split_names = sorted(p.parent.name for p in self.path.glob("*/split.json"))
        elif (self.path.parent / _MANIFEST).is_file() and self.path.is_dir():
            raise InputError(f"{self.path} is one split. Name {self.path.parent}, and use --split.")
        else:
            layout = find_layout(self.path, columns or {})
            self.is_closure, self.split_names = layout.is_closure, list(layout.splits)
            for name, files in layout.splits.items():
                scenes = self.sight.scenes or files.scenes
                if scenes and scenes.is_dir():
                    scenes = scenes_within(scenes, name, layout)
                self.files[name] = replace(
                    files, scenes=scenes, images=self.sight.images or files.images
                )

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
        return self.sight.extractor.detector_file if self.sight.extractor else None

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if name in self.split_names), None)

    def split_to_train(self) -> str | None:
        return self.first_of("train", "trainA", WHOLE_FILE)

    def split_to_validate(self) -> str | None:
        """Never one that tests generalisation, as CoGenT's valB does."""
        return self.first_of("val", "valA", "testdev")

    def split_to_evaluate(self) -> str:
        usual = (
            ("test", "val") if self.is_closure else ("val", "valB", "valA", "testdev", WHOLE_FILE)
        )
        if name := self.first_of(*usual):
            return name
        if len(self.split_names) == 1 and not self.is_closure:
            return self.split_names[0]
        raise InputError(
            f"{self.path} has no val split. Choose with --split: {', '.join(self.split_names)}"
        )

    def require_split(self, name: str) -> None:
        if name not in self.split_names:
            raise InputError(f"{self.path}: {unknown_name('split', name, self.split_names)}")

    def choose_features(self, name: str) -> None:
        """Where there is no run to go by, and no --features, that split decides."""
        self.require_split(name)
        if self.is_prepared or self.sight.identity:
            return
        files = self.files[name]
        # GQA's test splits have no scene graphs.
        if files.images and (self.sight.images or not files.scenes or files.kind == GQA):
            names = self.questions(name).images
            some = names[:: max(1, len(names) // (4 * _PICTURES_TO_CHOOSE_BY))]
            found = find_pictures(files.images, some, name, self._may_leave(files))
            extractor, reason = fitting_extractor([*found.values()][:_PICTURES_TO_CHOOSE_BY])
            if found:
                say(f"using --features {reason}")
            self.sight = self.sight.through(extractor)

    def questions(self, name: str) -> Questions:
        self.require_split(name)
        if name not in self._questions:
            self._questions[name] = Questions(self.files[name].questions)
        return self._questions[name]

    def table(self, name: str) -> tuple[pa.Table, str]:
        """All of a split's questions and their kind, with no need for regions or a parser."""
        if self.is_prepared:
            split = self._prepared(name)
            return split.with_left_out(), split.provenance.kind
        refuse(self.questions(name).problems)
        return self.questions(name).table, self.questions(name).kind

    def can_see(self, name: str) -> bool:
        """Whether there is anything from which that split could get its regions."""
        if self.is_prepared:
            return True
        files = self.files[name]
        if self.sight.feature_files:
            return bool(self._file_input.has(self.questions(name).images))
        return bool(files.images if self.sight.extractor else files.scenes)

    def picture_files(self, images: Sequence[str], name: str) -> dict[str, Path]:
        """Of those that it has, to show to people. Without such a split, they were held back."""
        files = self.files.get(name := self.first_of(name) or self.split_to_train() or name)
        if not (files and files.images):
            return {}
        return find_pictures(files.images, images, name, self._may_leave(files))

    def unjoined(self, name: str) -> Unjoined:
        if name not in self._unjoined:
            self._unjoined[name] = Unjoined(self.questions(name), self._input(name))
        return self._unjoined[name]

    def split(self, name: str, answers: Answers = "none") -> Split:
        return self.splits([name], answers)[name]

    def splits(self, names: Sequence[str], answers: Answers = "none") -> dict[str, Split]:
        """The problems of all of them are raised at once."""
        if self.is_prepared:
            found = {name: self._prepared(name) for name in names}
            return {
                name: it.answered(self.sight.skip_unusable) if answers == "all" else it
                for name, it in found.items()
            }
        parts = {name: self.unjoined(name) for name in names}
        needing = [it for it in parts.values() if _needs_answers(it, answers)]
        fatal = [problem for it in parts.values() for problem in it.questions.problems]
        gaps = [problem for it in needing for problem in it.unanswered()]
        for part in parts.values():
            (gaps if part.present else fatal).extend(part.missing())
        if fatal or (gaps and not self.sight.skip_unusable):
            damaged = [problem for it in parts.values() for problem in it.damaged(_PICTURES_TO_TRY)]
            refuse(
                [*fatal, *gaps, *damaged],
                _MEND_ADVICE * self.sight.skip_unusable if fatal else SKIP_ADVICE,
            )
        damaged = [problem for it in parts.values() for problem in it.damaged()]
        refuse_or_skip([*gaps, *damaged], self.sight.skip_unusable, "entries")
        extractor = self.sight.identity or SCENE
        return {name: it.joined(extractor, it in needing) for name, it in parts.items()}

    def save_prepared(self, splits: Mapping[str, Split], out: Path) -> None:
        with new_folder(out) as folder:
            for name, split in splits.items():
                split.save(folder / name)
            if self.detector_file:
                shutil.copyfile(self.detector_file, folder / DETECTOR_FILE)
            write_json(folder / _MANIFEST, {"is_closure": self.is_closure})

    def _prepared(self, name: str) -> Split:
        self.require_split(name)
        split, asked = Split.load(self.path / name), self.sight.identity
        if asked and essence(asked) != essence(split.provenance.extractor):
            raise InputError(
                f"{self.path} is prepared with features from {split.provenance.extractor!r}, not "
                f"{asked!r}. Drop --features, or prepare it again."
            )
        return split

    @cached_property
    def _file_input(self) -> FileInput:
        assert self.sight.feature_files
        return FileInput(self.sight.feature_files, self.sight.skip_unusable)

    def _may_leave(self, files: SplitFiles) -> bool:
        return files.kind == TABLE  # whose paths, such as ../photos/a.jpg, start from the table

    def _input(self, name: str) -> Input:
        files, sight = self.files[name], self.sight
        if sight.feature_files:
            return self._file_input
        if sight.extractor and files.images:
            return PictureInput(files.images, sight.extractor, name, self._may_leave(files))
        if sight.extractor:
            raise InputError(
                f"{self.path}: no pictures were found for the {name!r} split. Name their folder "
                "with --images. CLOSURE's tests need CLEVR's images/val."
            )
        if files.scenes is None and sight.scenes:
            raise InputError(
                f"{sight.scenes} has no scenes named after the {name!r} split of {self.path}. "
                "Give --scenes the file itself."
            )
        if files.scenes is None:
            raise InputError(
                f"{self.path}: no scenes were found for the {name!r} split. Name their file or "
                "folder with --scenes. CLOSURE and CLEVR-Humans use CLEVR's, and GQA's test splits "
                "have none. A new run can start from pictures, with --features and --images."
            )
        return SceneInput(files.scenes, files.questions)


def _needs_answers(part: Unjoined, answers: Answers) -> bool:
    questions = part.questions
    if answers == "all" and len(questions.table) and not part.has_answers:
        first = questions.files[0]
        advice = {
            TABLE: " If a column has them, name it with --column answer=NAME.",
            VQA: " Its v2_mscoco_<split>_annotations.json belongs beside it.",
        }.get(first.kind, "")
        raise InputError(
            f"{first.path}: no question has an answer, so it serves only for "
            f"`smtvqa predict`.{advice}"
        )
    return answers == "all" or (
        answers == "if any" and questions.kind == TABLE and part.has_answers
    )
