"""From pictures and questions to a run's numbers: its extractor, embeddings and vocabulary."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from smtvqa.core.errors import InputError
from smtvqa.core.hub import HF_PREFIX
from smtvqa.core.trust import require_trusted
from smtvqa.data.dataset import EncodedSplit
from smtvqa.data.prepared import Split
from smtvqa.runs.requirements import (
    reads_programs,
    require_like_features,
    require_needs,
    require_parser,
)
from smtvqa.runs.rewording import Reworded, Reworder, with_stand_ins
from smtvqa.runs.run import Run
from smtvqa.text.neighbours import Neighbours
from smtvqa.vision.choice import as_in_run, stored_extractor
from smtvqa.vision.detector.model import DetectorExtractor
from smtvqa.vision.extractor import (
    CLEVR,
    DETECTOR_FILE,
    SCENE,
    Extractor,
    digest,
    input_kind,
    is_generic,
)


class Encoder:
    """The extractor and the embeddings are loaded when they are first needed."""

    def __init__(self, run: Run, given: Extractor | None = None) -> None:
        """A `given` extractor takes the place of the one that the run names."""
        self.run = run
        if given:
            given = as_in_run(given, run.extractor)
            self.require_extractor(given.identity, "the given extractor")
            vars(self)["extractor"] = given

    def overridden(self, settings: Mapping[str, Any]) -> Self:
        """Nothing is stored, and an extractor that is loaded is shared."""
        changed = copy.copy(self)
        changed.run = replace(self.run, config=self.run.config.overridden(settings))
        if changed.run.config != self.run.config:
            vars(changed).pop("neighbours", None)
        return changed

    @property
    def reads_pictures(self) -> bool:
        """A run from scenes does if it holds a detector that gives the columns of `scene`."""
        run = self.run
        return input_kind(run.extractor) == "pixels" or (run.folder / DETECTOR_FILE).is_file()

    @cached_property
    def extractor(self) -> Extractor:
        run = self.run
        if not self.reads_pictures:
            raise InputError(
                f"{run.name} was trained on features from {run.extractor!r}, and cannot read "
                "pictures. Train it with --features clevr or hf:MODEL, or use the model clevr."
            )
        if run.extractor == SCENE:
            path = run.folder / DETECTOR_FILE
            return (
                DetectorExtractor(path) if run.vocabulary.names else DetectorExtractor(path, CLEVR)
            )
        return stored_extractor(run.extractor, run.folder)

    def attributes_from(self, identity: str) -> Mapping[str, Sequence[str]]:
        """What the leading features stand for. Generic ones and scene graphs have no names."""
        if identity == SCENE:
            return self.run.vocabulary.attributes or {}
        named = not is_generic(identity) and self.extractor
        return named.detector.attributes if isinstance(named, DetectorExtractor) else {}

    @cached_property
    def neighbours(self) -> Neighbours | None:
        if not (settings := self.run.config.training).embeddings:
            return None
        require_trusted(Path(settings.embeddings.removeprefix(HF_PREFIX)), self.run.folder)
        return Neighbours(settings.embeddings, self.run.vocabulary.roles)

    @cached_property
    def _reworder(self) -> Reworder:
        return Reworder(self.run.vocabulary)

    def read(self, split: Split) -> Reworded:
        """For answering. Training reads every word as it is."""
        reworded = self._reworder.read(split)
        has_new = any(word.isalpha() for it in reworded.changed.values() for word in it.unknown)
        return (
            with_stand_ins(reworded, self.neighbours) if has_new and self.neighbours else reworded
        )

    def require_extractor(self, identity: str, source: str) -> None:
        known = [self.run.extractor]
        if self.run.extractor == SCENE != identity and self.reads_pictures:
            known.append(self.extractor.identity)
        if digest(identity) not in map(digest, known):
            raise InputError(
                f"{self.run.name} was trained on features from {' and '.join(map(repr, known))}, "
                f"but {source} has features from {identity!r}"
            )

    def require_fit(self, split: Split) -> None:
        made = split.provenance
        require_parser(self.run, made.parser)
        self.require_extractor(made.extractor, made.source)
        require_like_features(self.run, split)

    def encode(self, split: Split, to_train: bool = False) -> EncodedSplit:
        """A model is never shown a program that it is meant to do without."""
        config = self.run.config
        self.require_fit(split)
        require_needs(config, split, to_train)
        cutter = config.model_type.cutter
        return EncodedSplit(split, self.run.vocabulary, cutter, reads_programs(config, to_train))
