"""The run folder: all that a trained model needs to answer questions, wherever it is moved."""

import importlib.metadata
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from smtvqa.core.errors import InputError, unknown_name
from smtvqa.core.files import read_json, write_json
from smtvqa.core.hub import HF_PREFIX
from smtvqa.core.progress import say
from smtvqa.core.schema import ATTRIBUTES
from smtvqa.core.settings import MOST_REPEATS
from smtvqa.core.trust import require_own_files, require_trusted
from smtvqa.data.dataset import EncodedSplit
from smtvqa.data.prepared import Split
from smtvqa.data.spec import Reading
from smtvqa.data.splits import INHERITED_FILE, OWN_FILE, SEEN_FILES, VALIDATION_FILE, TrainedOn
from smtvqa.data.vocabulary import VOCABULARY_FILES, Vocabulary
from smtvqa.models import MODELS, Model
from smtvqa.runs.config import RunConfig
from smtvqa.runs.migrations import migrated_settings
from smtvqa.runs.requirements import reads_programs, require_needs, unlike_features
from smtvqa.runs.storage import LOCK, read_tensors, set_weights, under
from smtvqa.text.neighbours import NEARLY_THE_SAME, RELATED, Neighbours
from smtvqa.vision.choice import stored_extractor
from smtvqa.vision.detector.model import DetectorExtractor
from smtvqa.vision.extractor import (
    CLEVR,
    DETECTOR_FILE,
    GRAPH_WIDTH,
    SCENE,
    SHIPPED_RUN,
    Extractor,
    digest,
    input_kind,
    is_generic,
)

RUN_FORMAT = 1
ABOUT, METRICS = "run.json", "metrics.jsonl"
CHECKPOINTS = {"best": "model.safetensors", "last": "last.safetensors"}
WEIGHTS_PREFIX = "model/"  # in the last checkpoint, which also holds the optimiser
_ADJUSTABLE = ("decline", "embeddings")  # by the options of a command that answers
_HOW_TO_PROVE = (
    ". If it is the pictures that are unlike, prove that: add a question about one that was "
    "trained on, and its record from training."
)
_FILES = [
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

    def save(self, folder: Path) -> None:
        self.vocabulary.save(folder)
        about = {
            "format": RUN_FORMAT,
            "preset": self.config.preset,
            "model": self.config.model_name,
            "settings": self.config.values,
            "parser": self.parser,
            "extractor": self.extractor,
            "data": self.data,
            "reading": asdict(self.reading),
            "started_from": self.started_from,
            "made_with": {"smtvqa": _own_version(), "torch": torch.__version__},
        }
        write_json(folder / ABOUT, about)

    @classmethod
    def open(cls, folder: str | PathLike[str]) -> Self:
        folder = Path(folder)
        path = folder / ABOUT
        if folder != SHIPPED_RUN:  # some installers link a package's files
            require_own_files(folder, _FILES)
        if not path.is_file():
            raise InputError(f"{folder} is not a run: it has no {ABOUT}")
        about = read_json(path)
        try:
            if about["format"] != RUN_FORMAT:
                raise InputError(f"this smtvqa reads format {RUN_FORMAT}, not {about['format']!r}")
            settings = migrated_settings(about["model"], about["settings"])
            config = RunConfig.from_values(about["preset"], about["model"], settings)
            keys = ("source", "fingerprint", "questions")
            data = {name: {k: about["data"][name][k] for k in keys} for name in ("train", "val")}
            texts = [about["preset"], about["parser"], about["extractor"]]
            counts = [it["questions"] for it in data.values()]
            if {*map(type, texts)} != {str} or {*map(type, counts)} != {int}:
                raise TypeError("a name that is no text, or a count that is no whole number")
            identity = (about["parser"], about["extractor"], data, about.get("started_from"))
            reading = Reading(**about.get("reading", {}))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error!r})") from error
        return cls(folder, config, Vocabulary.load(folder), *identity, reading)

    @classmethod
    def named(cls, name: str | PathLike[str]) -> Self:
        """A folder, or the word `clevr` for the run that ships in the package."""
        if Path(name) != Path(CLEVR):
            return cls.open(name)
        if Path(CLEVR, ABOUT).is_file():
            say(f"using the run in the folder ./{CLEVR}, not the shipped model of that name")
            return cls.open(name)
        return cls.open(SHIPPED_RUN)

    @property
    def name(self) -> str:
        return f"the model {CLEVR}" if self.folder == SHIPPED_RUN else str(self.folder)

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
        reached = int(rows[-1]["step"]) if rows else 0
        total = self.config.training.total_steps(self.data["train"]["questions"])
        unfinished = f"{self.folder} is unfinished: last validated at step {reached:,} of {total:,}"
        return unfinished if reached < total else None

    def new_model(self) -> Model:
        return MODELS[self.config.model_name](self.config.model, self.vocabulary.sizes)

    def load_model(self, checkpoint: str = "best") -> Model:
        if checkpoint not in CHECKPOINTS:
            raise InputError(unknown_name("checkpoint", checkpoint, CHECKPOINTS))
        path = self.folder / CHECKPOINTS[checkpoint]
        if not path.exists() and checkpoint == "best":
            raise InputError(f"{path} does not exist. `train --resume` writes it.")
        tensors, notes = read_tensors(path)
        if checkpoint == "last":
            self.require_own_checkpoint(notes)
        self.require_weights_for_its_size(checkpoint)
        with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's numbers
            model = self.new_model()
        set_weights(
            model, tensors if checkpoint == "best" else under(WEIGHTS_PREFIX, tensors), path
        )
        return model.eval()

    @property
    def marks(self) -> dict[str, Any]:
        """What its last checkpoint notes, to be told from any other run's."""
        train, settings = self.data["train"], self.config.training
        made_with = {
            name: it for name, it in self.config.decisive_values.items() if name not in _ADJUSTABLE
        } | {
            "model": self.config.model_name,
            "features": digest(self.extractor),
            "number of questions": train["questions"],
            "validation split": self.data["val"]["fingerprint"],
            "run to start from": (self.started_from or {}).get("weights"),
        }
        return {
            "of": [settings.seed, settings.total_steps(train["questions"]), train["fingerprint"]],
            "made_with": json.loads(json.dumps(made_with)),  # as it is read back
        }

    def require_own_checkpoint(self, notes: Mapping[str, Any]) -> None:
        path, own = self.folder / CHECKPOINTS["last"], self.marks
        try:
            theirs = notes.get("made_with", {})
            others = [name for name, it in own["made_with"].items() if theirs.get(name, it) != it]
            if notes.get("of", own["of"]) != own["of"]:
                others = ["seed, length or data"]
            # Where it notes no settings, its losses tell.
            rows = () if theirs else zip(notes["metrics"], self.metrics() or (), strict=False)
            if any(a["answer_loss"] != b["answer_loss"] for a, b in rows):
                others.append(f"course of training than {METRICS} records")
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error!r})") from error
        if others:
            raise InputError(
                f"{path} is from a run with another {others[0]}. Put this run's own file back."
            )

    def require_weights_for_its_size(self, checkpoint: str) -> None:
        """Or a small file with large settings could have all memory filled with a new model."""
        sizes = [it for it in vars(self.config.model).values() if type(it) is int]
        if sum(sizes) <= MOST_REPEATS:  # it is small anyway, and this check takes a second
            return
        with torch.device("meta"):
            weights = sum(it.numel() for it in self.new_model().parameters())
        path = self.folder / CHECKPOINTS[checkpoint]
        if weights > (path.stat().st_size if path.exists() else 0):
            raise InputError(f"{path} does not fit the run's model, which has {weights:,} weights")

    def require_parser(self, parser: str) -> None:
        if parser != self.parser:
            raise InputError(
                f"{self.name} was trained on parses from {self.parser}, but these would come "
                f"from {parser}. Point SMTVQA_PARSER at the first, or train again."
            )

    @property
    def reads_pictures(self) -> bool:
        """A run from scenes does if it holds a detector that gives the columns of `scene`."""
        return input_kind(self.extractor) == "pixels" or (self.folder / DETECTOR_FILE).is_file()

    @cached_property
    def picture_extractor(self) -> Extractor:
        if not self.reads_pictures:
            raise InputError(
                f"{self.name} was trained on features from {self.extractor!r}, and cannot read "
                "pictures. Train it with --features clevr or hf:MODEL, or use the model clevr."
            )
        if self.extractor == SCENE:
            return DetectorExtractor(self.folder / DETECTOR_FILE, CLEVR)
        return stored_extractor(self.extractor, self.folder)

    def attributes_from(self, extractor: str) -> Mapping[str, Sequence[str]]:
        """What the leading features stand for. Generic ones and GQA's graphs have no names."""
        if extractor == SCENE:
            return {} if len(self.vocabulary.feature_mean) == GRAPH_WIDTH else ATTRIBUTES
        named = not is_generic(extractor) and self.picture_extractor
        return named.detector.attributes if isinstance(named, DetectorExtractor) else {}

    def require_extractor(self, extractor: str, source: str) -> None:
        known = [self.extractor]
        if self.extractor == SCENE != extractor and self.reads_pictures:
            known.append(self.picture_extractor.identity)
        if digest(extractor) not in map(digest, known):
            raise InputError(
                f"{self.name} was trained on features from {' and '.join(map(repr, known))}, but "
                f"{source} has features from {extractor!r}"
            )

    def require_fit(self, split: Split) -> None:
        made = split.provenance
        self.require_parser(made.parser)
        self.require_extractor(made.extractor, made.source)
        difference = unlike_features(split, self.vocabulary)
        if difference and not self._vouches_for(split):
            is_in_doubt = split.regions.width == len(self.vocabulary.feature_mean)
            raise InputError(
                f"{self.name} was trained on features from {self.extractor!r}, and those from "
                f"{made.extractor!r} are another extractor's: {difference}"
                + (_HOW_TO_PROVE if is_in_doubt else "")
            )

    def _vouches_for(self, split: Split) -> bool:
        """Its own data, or any with a record of that, is of its extractor however it looks."""
        is_own = split.provenance.fingerprint in (it["fingerprint"] for it in self.data.values())
        is_stored = (self.folder / ABOUT).is_file()  # a new run has yet to check its val split
        return is_stored and (is_own or bool(np.isin(split.picture_keys, self.seen.pictures).any()))

    @cached_property
    def seen(self) -> TrainedOn:
        return TrainedOn.load(self.folder / OWN_FILE)

    @cached_property
    def inherited(self) -> TrainedOn:
        """The part of `seen` from before fine-tuning."""
        return TrainedOn.load(self.folder / INHERITED_FILE)

    @cached_property
    def validated(self) -> TrainedOn:
        """What chose its best checkpoint."""
        return TrainedOn.load(self.folder / VALIDATION_FILE)

    @cached_property
    def neighbours(self) -> Neighbours | None:
        if not (settings := self.config.training).embeddings:
            return None
        require_trusted(Path(settings.embeddings.removeprefix(HF_PREFIX)), self.folder)
        least_cosine = NEARLY_THE_SAME if settings.decline else RELATED
        return Neighbours(settings.embeddings, self.vocabulary.roles, least_cosine)

    def with_stand_ins(self, split: Split) -> Split:
        new = [
            it for it in split.parses.word_list if it.isalpha() and it not in self.vocabulary.roles
        ]
        return replace(split, read_as=self.neighbours.of(new)) if new and self.neighbours else split

    def encode(self, split: Split, to_train: bool = False) -> EncodedSplit:
        """A model is never shown a program that it is meant to do without."""
        self.require_fit(split)
        require_needs(self.config, split, to_train)
        cutter = MODELS[self.config.model_name].cutter
        return EncodedSplit(split, self.vocabulary, cutter, reads_programs(self.config, to_train))


def short_names(runs: Iterable[Run]) -> dict[str, Run]:
    """By as few parts of their paths as tell them apart, for pages that others may see."""
    by_path = {run.folder.resolve(): run for run in runs}
    if not by_path:
        raise InputError("name at least one run")
    parts = 1
    while len({it.parts[-parts:] for it in by_path}) < len(by_path):
        parts += 1
    return {"/".join(path.parts[-parts:]): run for path, run in by_path.items()}


def _own_version() -> str:
    try:
        return importlib.metadata.version("smtvqa")
    except importlib.metadata.PackageNotFoundError:  # run from a source tree
        return "unknown"
