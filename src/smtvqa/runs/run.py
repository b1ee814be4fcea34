"""The record of a run folder: how its model was made, and from what data."""

import importlib.metadata
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import filelock
import torch

from smtvqa.core.errors import InputError
from smtvqa.core.files import read_json, remove_partial_files, write_json
from smtvqa.core.progress import say
from smtvqa.core.trust import require_own_files
from smtvqa.data.spec import Reading
from smtvqa.data.splits import INHERITED_FILE, OWN_FILE, SEEN_FILES, VALIDATION_FILE, TrainedOn
from smtvqa.data.vocabulary import VOCABULARY_FILES, Vocabulary
from smtvqa.models import Model
from smtvqa.runs.config import RunConfig
from smtvqa.runs.migrations import RUN_FORMAT, migrated_about, migrated_vocabulary
from smtvqa.vision.extractor import CLEVR, DETECTOR_FILE, PHOTOS, SHIPPED_RUN
from smtvqa.vision.open_vocabulary.extractor import PhotoExtractor

ABOUT, METRICS, LOCK = "run.json", "metrics.jsonl", ".lock"
CHECKPOINTS = {"best": "model.safetensors", "last": "last.safetensors"}
WHOLE_PATH = "whole-picture.safetensors"  # training writes it last
INHERITED_PATH = "whole-picture-before.safetensors"  # only until then, when fine-tuning
_FILES = [
    INHERITED_PATH,
    WHOLE_PATH,
    ABOUT,
    METRICS,
    *CHECKPOINTS.values(),
    *VOCABULARY_FILES,
    *SEEN_FILES,
    DETECTOR_FILE,
    LOCK,
]


@dataclass(frozen=True)
class Run:
    folder: Path
    config: RunConfig
    vocabulary: Vocabulary
    parser: str
    extractor: str
    data: Mapping[str, Any]  # what it was trained and validated on
    started_from: Mapping[str, str] | None = None  # the name and the digest of a run's weights
    reading: Reading = field(default_factory=Reading)
    format: int = RUN_FORMAT  # of its files. What was read from them is migrated
    generated: Mapping[str, Any] | None = None  # the number and the fingerprint of such questions

    def save(self, folder: Path) -> None:
        self.vocabulary.save(folder)
        about = {
            "format": RUN_FORMAT,
            **self.config.about,
            "parser": self.parser,
            "extractor": self.extractor,
            "data": self.data,
            "generated": self.generated,
            "reading": asdict(self.reading),
            "started_from": self.started_from,
            "made_with": {"smtvqa": _own_version(), "torch": torch.__version__},
        }
        write_json(folder / ABOUT, about)

    @classmethod
    def open(cls, folder: str | PathLike[str], model: type[Model] | None = None) -> Self:
        folder = Path(folder)
        path = folder / ABOUT
        if folder != SHIPPED_RUN:  # some installers link a package's files
            require_own_files(folder, _FILES)
        if not path.is_file():
            raise InputError(f"{folder} is not a run: it has no {ABOUT}")
        about = read_json(path)
        try:
            about = migrated_about(about)
            config = RunConfig.stored(about, model)
            keys = ("source", "fingerprint", "questions")
            data = {name: {k: about["data"][name][k] for k in keys} for name in ("train", "val")}
            texts = [about["preset"], about["parser"], about["extractor"]]
            counts = [it["questions"] for it in data.values()]
            if {*map(type, texts)} != {str} or {*map(type, counts)} != {int}:
                raise TypeError("a name that is no text, or a count that is no whole number")
            identity = (about["parser"], about["extractor"], data, about["started_from"])
            reading = Reading(**about["reading"])
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error!r})") from error
        vocabulary = Vocabulary.load(folder, partial(migrated_vocabulary, about["format"]))
        return cls(
            folder, config, vocabulary, *identity, reading, about["format"], about.get("generated")
        )

    @classmethod
    def named(cls, name: str | PathLike[str], model: type[Model] | None = None) -> Self:
        """A folder, or the word `clevr` or `photos` for a run that ships in the package."""
        if (word := str(Path(name))) in (CLEVR, PHOTOS):
            if not Path(word, ABOUT).is_file():
                run = cls.open(SHIPPED_RUN, model)
                return run if word == CLEVR else replace(run, extractor=PhotoExtractor().identity)
            say(f"using the run in the folder ./{word}, not the shipped model of that name")
        return cls.open(name, model)

    @classmethod
    def to_fine_tune(cls, name: str | PathLike[str], model: type[Model] | None = None) -> Self:
        if (run := cls.named(name, model)).is_photos:
            raise InputError(f"{run.name} cannot be fine-tuned. Train on your data without --from.")
        return run

    @property
    def is_photos(self) -> bool:
        """It has the reader of `clevr`, and takes its names from an open-vocabulary detector."""
        return self.folder == SHIPPED_RUN and self.extractor.startswith(PHOTOS)

    @property
    def place(self) -> Path:
        """What tells it from other runs."""
        return self.folder.with_name(PHOTOS) if self.is_photos else self.folder

    @property
    def name(self) -> str:
        return f"the model {self.place.name}" if self.folder == SHIPPED_RUN else str(self.folder)

    def metrics(self) -> list[dict[str, float]] | None:
        """A row for each validation. None for a run that was stripped for shipping."""
        if not (path := self.folder / METRICS).exists():
            return None
        try:
            rows = [json.loads(line) for line in path.read_bytes().splitlines()]
            return [
                {name: float(it[name]) for name in (*it, "seconds", "val_accuracy", "answer_loss")}
                | {"step": int(it["step"])}
                for it in rows
            ]
        except (KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged ({error!r})") from error

    def shortfall(self) -> str | None:
        """Says so if training has not reached its end."""
        if (rows := self.metrics()) is None:
            return None
        if self.config.training.whole_picture:  # its model may have been given up early
            is_fitted = (self.folder / WHOLE_PATH).exists()
            return None if is_fitted else f"{self.folder} is unfinished: it has no {WHOLE_PATH}"
        reached = int(rows[-1]["step"]) if rows else 0
        total = self.config.training.total_steps(self.data["train"]["questions"])
        unfinished = f"{self.folder} is unfinished: last validated at step {reached:,} of {total:,}"
        return unfinished if reached < total else None

    @cached_property
    def seen(self) -> TrainedOn:
        return TrainedOn.load(self.folder / OWN_FILE)

    @cached_property
    def inherited(self) -> TrainedOn:
        """The part of `seen` from before fine-tuning."""
        return TrainedOn.load(self.folder / INHERITED_FILE)

    @cached_property
    def validated(self) -> TrainedOn | None:
        """What chose its best checkpoint. None where its format has no such note."""
        path = self.folder / VALIDATION_FILE
        return TrainedOn.load(path) if self.format > 1 or path.exists() else None


def _own_version() -> str:
    try:
        return importlib.metadata.version("smtvqa")
    except importlib.metadata.PackageNotFoundError:  # run from a source tree
        return "unknown"


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    try:
        lock = filelock.FileLock(folder / LOCK, blocking=False).acquire()
    except filelock.Timeout as error:
        raise InputError(f"{folder} is being trained by another process") from error
    with lock:
        remove_partial_files(folder)
        yield
