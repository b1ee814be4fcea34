"""Opens a SOURCE, and joins the questions of each split to their regions."""

import shutil
from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path

from smtvqa.data.inputs import Input
from smtvqa.data.inputs.feature_files import FileInput
from smtvqa.data.inputs.pictures import PictureInput
from smtvqa.data.inputs.scenes import SceneInput
from smtvqa.data.questions import QuestionFiles
from smtvqa.data.sight import Sight
from smtvqa.data.split import Provenance, Split
from smtvqa.errors import SKIP_ADVICE, InputError, first_few, unknown_name
from smtvqa.files import new_folder, read_json, require_unused, short_hash, write_json
from smtvqa.progress import say
from smtvqa.readers.layouts import WHOLE_FILE, SplitFiles, find_layout
from smtvqa.text.parser_model import parser_identity
from smtvqa.vision.extractor import DETECTOR_FILE, SCENE, essence

_MANIFEST = "prepared.json"


class Source:
    """Published files, or the folder that `prepare` wrote."""

    def __init__(self, path: str | PathLike[str], sight: Sight | None = None) -> None:
        self.path, self.sight = Path(path), sight or Sight()
        self._files: dict[str, SplitFiles] = {}
        if (self.path / _MANIFEST).is_file():
            for option in ("scenes", "images"):
                if getattr(self.sight, option):
                    raise InputError(
                        f"{self.path} is prepared and has its features. Drop --{option}."
                    )
            manifest = read_json(self.path / _MANIFEST)
            self.is_closure = isinstance(manifest, dict) and bool(manifest.get("is_closure"))
            self.split_names = sorted(p.parent.name for p in self.path.glob("*/split.json"))
        elif (self.path.parent / _MANIFEST).is_file() and self.path.is_dir():
            raise InputError(f"{self.path} is one split. Name {self.path.parent}, and use --split.")
        else:
            layout = find_layout(self.path)
            self.is_closure, self.split_names = layout.is_closure, list(layout.splits)
            for name, files in layout.splits.items():
                scenes, images = (
                    self.sight.scenes or files.scenes,
                    self.sight.images or files.images,
                )
                self._files[name] = SplitFiles(files.questions, scenes, images)

    @property
    def is_prepared(self) -> bool:
        return not self._files

    @property
    def has_pictures(self) -> bool:
        return any(files.images for files in self._files.values())

    @property
    def detector_file(self) -> Path | None:
        """The detector that the features depend on, if any."""
        if self.is_prepared:
            return self.path / DETECTOR_FILE if (self.path / DETECTOR_FILE).is_file() else None
        return self.sight.extractor.detector_file if self.sight.extractor else None

    def split_to_evaluate(self) -> str:
        usual = ("test", "val") if self.is_closure else ("val", WHOLE_FILE)
        for name in usual:
            if name in self.split_names:
                return name
        raise InputError(
            f"{self.path} has no val split. Choose with --split: {', '.join(self.split_names)}"
        )

    def can_see(self, name: str) -> bool:
        """Whether there is anything from which that split could get its regions."""
        if self.is_prepared:
            return True
        files = self._files[name]
        if self.sight.feature_files:
            return bool(self._file_input.has(sorted(set(QuestionFiles(files.questions).images))))
        return bool(files.images if self.sight.extractor else files.scenes)

    def split(self, name: str) -> Split:
        if name not in self.split_names:
            raise InputError(f"{self.path}: {unknown_name('split', name, self.split_names)}")
        if not self.is_prepared:
            return self._joined(self._input(name), QuestionFiles(self._files[name].questions))
        split, asked = Split.load(self.path / name), self.sight.identity
        if asked and essence(asked) != essence(split.provenance.extractor):
            raise InputError(
                f"{self.path} is prepared with features from {split.provenance.extractor!r}, not "
                f"{asked!r}. Drop --features, or prepare it again."
            )
        return split

    def save_prepared(self, splits: Mapping[str, Split], out: Path) -> None:
        with new_folder(out) as folder:
            for name, split in splits.items():
                split.save(folder / name)
            if self.detector_file:
                shutil.copyfile(self.detector_file, folder / DETECTOR_FILE)
            write_json(folder / _MANIFEST, {"is_closure": self.is_closure})

    @cached_property
    def _file_input(self) -> FileInput:
        assert self.sight.feature_files
        return FileInput(self.sight.feature_files, self.sight.skip_unusable)

    def _input(self, name: str) -> Input:
        files, sight = self._files[name], self.sight
        if sight.feature_files:
            return self._file_input
        if sight.extractor and files.images:
            return PictureInput(files.images, sight.extractor, sight.skip_unusable)
        if sight.extractor:
            raise InputError(
                f"{self.path}: no pictures were found for the {name!r} split. Name their folder "
                "with --images. CLOSURE's tests need CLEVR's images/val."
            )
        if files.scenes is None:
            raise InputError(
                f"{self.path}: no scenes were found for the {name!r} split. Add them to a CLEVR "
                "folder's scenes/, or name one file for all splits with --scenes. CLOSURE's tests "
                "need CLEVR_val_scenes.json, and its training questions CLEVR_train_scenes.json. "
                "To start from pictures, give --features clevr or hf:MODEL."
            )
        return SceneInput(files.scenes)

    def _joined(self, regions: Input, questions: QuestionFiles) -> Split:
        present = regions.has(sorted(set(questions.images)))
        for path, version, images in questions.files:
            regions.require_world(images, path, version)
            missing: dict[str, int] = {}
            for place, image in enumerate(images):
                if image not in present:
                    missing.setdefault(image, place)
            if missing and not (self.sight.skip_unusable and present):
                named = first_few([f"{image} (questions[{n}])" for image, n in missing.items()])
                advice = f" {SKIP_ADVICE}" if present else ""
                raise InputError(
                    f"{path}: {regions.origin} has no {regions.noun} for {named}.{advice}"
                )

        fetched = regions.fetch(sorted(present))
        kept = [place for place, image in enumerate(questions.images) if image in fetched.rows]
        if not kept:
            raise InputError(f"{questions.label}: no question has a usable {regions.noun}")
        table = questions.parsed()
        if skipped := len(table) - len(kept):
            say(f"{questions.label}: leaving out {skipped:,} of {len(table):,} questions")
            table = table.take(kept)
        # Runs store the fingerprint, so it covers the content and nothing that a release changes.
        fingerprint = short_hash(questions.digests, fetched.digest)
        extractor = self.sight.identity or SCENE
        provenance = Provenance(questions.label, fingerprint, parser_identity(), extractor, skipped)
        return Split.joined(provenance, table, fetched.store, fetched.rows)


def prepare(
    source: str | PathLike[str],
    *,
    features: str | PathLike[str] | None = None,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    skip_unusable: bool = False,
    out: str | PathLike[str] | None = None,
) -> dict[str, int]:
    """Parse and extract each split into the cache. With `out`, also write a portable copy.

    Returns the number of questions in each split.
    """
    if out is not None:
        require_unused(Path(out))
    opened = Source(source, Sight.of(features, scenes, images, skip_unusable).for_new_data())
    names = [name for name in opened.split_names if opened.can_see(name)] or opened.split_names
    for name in sorted(set(opened.split_names) - set(names)):
        say(f"leaving out the {name} split, which has no {opened.sight.noun}")
    splits = {name: opened.split(name) for name in names}
    if out is not None:
        opened.save_prepared(splits, Path(out))
    return {name: len(split) for name, split in splits.items()}
