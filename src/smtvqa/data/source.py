"""Opens a SOURCE and prepares its splits, through a cache that is keyed by content."""

import dataclasses
import hashlib
import shutil
from os import PathLike
from pathlib import Path

from smtvqa.data.split import PREPARED_FORMAT, Split
from smtvqa.errors import InputError, first_few, unknown_name
from smtvqa.files import (
    cache_entry,
    cache_folder,
    new_folder,
    read_json,
    require_unused,
    write_json,
)
from smtvqa.progress import say
from smtvqa.readers.clevr_questions import read_questions
from smtvqa.readers.clevr_scenes import read_scenes
from smtvqa.readers.layouts import WHOLE_FILE, SplitFiles, find_layout
from smtvqa.schema import GENERATED_VERSION, Example
from smtvqa.text.parser_model import parser_identity
from smtvqa.vision.scene_features import SCENE_EXTRACTOR, scene_regions

_MANIFEST = "prepared.json"


class Source:
    """Published files, or the folder that `prepare` wrote."""

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        features: str | None = None,
        scenes: str | PathLike[str] | None = None,
    ) -> None:
        self.path = Path(path)
        if features not in (None, SCENE_EXTRACTOR):
            raise InputError(unknown_name("kind of features", str(features), [SCENE_EXTRACTOR]))
        self._files: dict[str, SplitFiles] = {}
        if (self.path / _MANIFEST).is_file():
            if scenes is not None:
                raise InputError(f"{self.path} is prepared and has its features. Drop --scenes.")
            manifest = read_json(self.path / _MANIFEST)
            self.is_closure = isinstance(manifest, dict) and bool(manifest.get("is_closure"))
            self.split_names = sorted(p.parent.name for p in self.path.glob("*/split.json"))
        elif (self.path.parent / _MANIFEST).is_file() and self.path.is_dir():
            raise InputError(f"{self.path} is one split. Name {self.path.parent}, and use --split.")
        else:
            layout = find_layout(self.path)
            self.is_closure, self.split_names = layout.is_closure, list(layout.splits)
            for name, files in layout.splits.items():
                self._files[name] = SplitFiles(
                    files.questions, Path(scenes) if scenes else files.scenes
                )

    def split_to_evaluate(self) -> str:
        usual = ("test", "val") if self.is_closure else ("val", WHOLE_FILE)
        for name in usual:
            if name in self.split_names:
                return name
        raise InputError(
            f"{self.path} has no val split. Choose with --split: {', '.join(self.split_names)}"
        )

    def has_features(self, name: str) -> bool:
        return name not in self._files or self._files[name].scenes is not None

    @property
    def is_prepared(self) -> bool:
        return not self._files

    def split(self, name: str) -> Split:
        if name not in self.split_names:
            raise InputError(f"{self.path}: {unknown_name('split', name, self.split_names)}")
        if self.is_prepared:
            return Split.load(self.path / name)
        files = self._files[name]
        if files.scenes is None:
            raise InputError(
                f"{self.path}: no scenes were found for the {name!r} split. Add them to a CLEVR "
                "folder's scenes/, or name one file for all splits with --scenes. CLOSURE's tests "
                "need CLEVR_val_scenes.json, and its training questions CLEVR_train_scenes.json."
            )
        return _cached(files.questions, files.scenes)


def prepare(
    source: str | PathLike[str],
    *,
    features: str | None = None,
    scenes: str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
) -> dict[str, int]:
    """Parse and cache each split. With `out`, also write a portable copy that needs no parser.

    Returns the number of questions in each split.
    """
    if out is not None:
        require_unused(Path(out))
    opened = Source(source, features=features, scenes=scenes)
    names = [name for name in opened.split_names if opened.has_features(name)] or opened.split_names
    for name in sorted(set(opened.split_names) - set(names)):
        say(f"leaving out the {name} split, which has no scenes")
    splits = {name: opened.split(name) for name in names}
    if out is not None:
        with new_folder(Path(out)) as folder:
            for name, split in splits.items():
                split.save(folder / name)
            write_json(folder / _MANIFEST, {"is_closure": opened.is_closure})
    return {name: len(split) for name, split in splits.items()}


def _cached(questions: dict[str, Path], scenes: Path) -> Split:
    contents = [(name, _digest(path)) for name, path in questions.items()]
    # Runs store the fingerprint, so it covers the content and nothing that a release may change.
    fingerprint = _short_hash(contents, _digest(scenes))
    made_by = _short_hash(PREPARED_FORMAT, parser_identity(), SCENE_EXTRACTOR)
    first, *others = questions.values()
    label = first.parent.resolve().name if others else first.name

    folder = cache_folder() / "prepared" / f"{fingerprint}-{made_by}"
    if folder.is_dir():
        try:
            split = Split.load(folder)
            provenance = dataclasses.replace(split.provenance, source=label)
            return dataclasses.replace(split, provenance=provenance)
        except InputError:
            shutil.rmtree(folder)
    say(f"preparing {label}")
    split = _read(questions, scenes, label, fingerprint)
    with cache_entry(folder) as scratch:
        split.save(scratch)
    return split


def _short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _read(questions: dict[str, Path], scenes: Path, label: str, fingerprint: str) -> Split:
    scene_file = read_scenes(scenes)
    examples: list[Example] = []
    for set_name, path in questions.items():
        question_file = read_questions(path, set_name)
        _require_one_world(path, question_file.version, scenes, scene_file.version)
        missing = [
            f"{example.image} (questions[{place}])"
            for place, example in enumerate(question_file.examples)
            if example.image not in scene_file.scenes
        ]
        if missing:
            raise InputError(f"{path}: {scenes} has no scene for {first_few(missing)}")
        examples += question_file.examples
    images = sorted({example.image for example in examples})
    regions = {image: scene_regions(scene_file.scenes[image]) for image in images}
    return Split.build(
        examples, regions, source=label, fingerprint=fingerprint, extractor=SCENE_EXTRACTOR
    )


def _require_one_world(
    questions: Path, asked_of: str | None, scenes: Path, given: str | None
) -> None:
    """Generated scenes reuse CLEVR's image names, so a wrong pairing would join without a fault."""
    if asked_of is None or given is None or asked_of == given:
        return
    if asked_of.startswith(GENERATED_VERSION) or given.startswith(GENERATED_VERSION):
        raise InputError(
            f"{questions} is not about the scenes in {scenes}: their info.version values are "
            f"{asked_of!r} and {given!r}. Give the scenes that the questions were written for."
        )
