"""Where a split's regions come from: true scenes, pictures or feature files."""

import itertools
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from smtvqa.core.errors import InputError, counted
from smtvqa.core.files import content_key, file_digest, file_digests, short_hash
from smtvqa.core.progress import Progress, refuse_or_skip, say
from smtvqa.core.schema import (
    ABSENT,
    ATTRIBUTES,
    GENERATED_VERSION,
    WORLD_MARK,
    Attributes,
    Regions,
    Scene,
)
from smtvqa.data.copies import Thumbnails, picture_key
from smtvqa.data.store import RegionLog, RegionStore, imported, regions_folder
from smtvqa.datasets.base import QuestionFile, world_version
from smtvqa.datasets.feature_files import (
    SPLIT_WORD,
    IdMatcher,
    feature_files,
    read_features,
    record_key,
)
from smtvqa.datasets.pictures import find_pictures
from smtvqa.datasets.scenes import each_scene, holds_graphs, read_graphs
from smtvqa.vision.extractor import (
    Extractor,
    attributes_with,
    digest,
    graph_regions,
    in_columns_of,
    scene_regions,
)
from smtvqa.vision.images import header_of, load_image


@dataclass(frozen=True)
class Fetched:
    store: RegionStore
    rows: Mapping[str, int]  # by image name
    digest: str  # of the content that the regions were made from
    damaged: Mapping[str, str] = field(default_factory=dict)  # why an image has no row


class Input(ABC):
    origin: Path
    noun: str  # what each image needs from it, for messages

    @abstractmethod
    def has(self, images: Sequence[str]) -> set[str]:
        """Which of the images it has. Quick, so that gaps are known before any long work."""

    @abstractmethod
    def identities(self, images: Sequence[str]) -> dict[str, int]:
        """For each, a hash of its content, which is the same in any split and under any name."""

    def thumbnails(self, images: Sequence[str]) -> Thumbnails:
        """Under those hashes, to find the pictures that were saved again."""
        return Thumbnails()

    @abstractmethod
    def require_world(self, images: Sequence[str], questions: Path, version: str | None) -> None:
        """Generated worlds reuse CLEVR's image names, so a wrong pairing would join silently."""

    def damaged(self, images: Sequence[str]) -> dict[str, str]:
        """What `fetch` would find damaged, without its long work."""
        return {}

    @abstractmethod
    def fetch(self, images: Sequence[str]) -> Fetched: ...


MOST_VALUES = 1000  # of one attribute


class SceneInput(Input):
    """Regions from true scenes: those of a scene file, or those that stand beside the questions."""

    noun = "scene"

    def __init__(self, path: Path, questions: Sequence[QuestionFile]) -> None:
        self.origin, first = path, questions[0]
        if path == first.path and (scenes := first.benchmark.read_scenes(questions)):
            digests = [it for file in questions for it in file.digests()]
            self._digest = short_hash(digests, sorted(first.columns.items()))
            fill = partial(_import_scenes, scenes)
        else:
            self._digest, fill = file_digest(path), partial(self._import_file)
        self._log, about = imported(f"scenes-{self._digest[:24]}-3", fill)
        self._version, self._keys = about.get("version"), about.get("keys", {})
        self._store = replace(self._log.store(), attributes=about.get("attributes"))
        for caveat, count in about.get("caveats", {}).items():
            say(f"{path}: {count:,} scenes have {caveat}")

    def _import_file(self, log: RegionLog) -> dict[str, Any]:
        if holds_graphs(self.origin):
            with Progress("importing", None) as progress:
                for image, graph in read_graphs(self.origin):
                    log.add(image, graph_regions(graph))
                    progress.advance()
            return {}
        header: dict[str, Any] = {}
        about = _import_scenes(each_scene(self.origin, header), log)
        return about | {"version": world_version(header)}

    def has(self, images: Sequence[str]) -> set[str]:
        return self._log.rows.keys() & images

    def identities(self, images: Sequence[str]) -> dict[str, int]:
        rows = self._log.rows
        return {it: self._keys.get(it) or self._store.key(rows[it], it) for it in images}

    def require_world(self, images: Sequence[str], questions: Path, version: str | None) -> None:
        versions = (version, self._version)
        if None in versions or version == self._version:
            return
        if any(str(each).startswith(GENERATED_VERSION) for each in versions):
            raise InputError(
                f"{questions} is not about the scenes in {self.origin}: their info.version values "
                f"are {version!r} and {self._version!r}. Give the scenes that the questions were "
                "written for."
            )

    def fetch(self, images: Sequence[str]) -> Fetched:
        return Fetched(self._store, self._log.rows, self._digest)


def _import_scenes(scenes: Iterable[Scene], log: RegionLog) -> dict[str, Any]:
    waiting, attributes, caveats = _in_own_columns(scenes)
    for image, own in waiting.items():
        log.add(image, own if own.attributes is attributes else _moved(own, attributes))
    keys = {it: _scene_key(own, it) for it, own in waiting.items() if attributes is not ATTRIBUTES}
    return {"attributes": attributes, "caveats": caveats, "keys": keys}


def regions_of_scenes(scenes: Iterable[Scene]) -> tuple[dict[str, Regions], Attributes]:
    """By image name, as `--features scene` would store them."""
    waiting, attributes, _ = _in_own_columns(scenes)
    return {image: _moved(own, attributes) for image, own in waiting.items()}, attributes


def _in_own_columns(scenes: Iterable[Scene]) -> tuple[dict[str, Regions], Attributes, Counter[str]]:
    """The columns are known only after the last scene, so each waits in columns of its own."""
    waiting: dict[str, Regions] = {}
    caveats: Counter[str] = Counter()
    for scene in scenes:
        own = scene_regions(scene)
        halves = (it.astype(np.float16) for it in own.columns)
        waiting[scene.image] = Regions(*halves, attributes=own.attributes)
        for caveat in scene.caveats:
            caveats[caveat] += 1
    kinds = {id(it.attributes): it.attributes or {} for it in waiting.values() if it.boxes_N4.size}
    names = set().union(*kinds.values())
    values = {n: {v for it in kinds.values() for v in it.get(n, [ABSENT])} for n in sorted(names)}
    for name in [it for it in values if len(values[it]) > MOST_VALUES]:
        caveat = f"{name!r}, which is ignored: it has over {MOST_VALUES:,} values"
        caveats[caveat] = sum(name in it for it in kinds.values())
        del values[name]
    attributes = attributes_with((name, it) for name, own in values.items() for it in own)
    return waiting, attributes, caveats


def _moved(scene: Regions, wanted: Attributes) -> Regions:
    features_NF = in_columns_of(wanted, scene.features_NF, scene.attributes or {})
    return replace(scene, features_NF=features_NF, attributes=wanted)


def _scene_key(scene: Regions, image: str) -> int:
    """The same in any file, whatever its other scenes have.

    Runs store these. So a scene that is CLEVR's but for further attributes goes by CLEVR's.
    """
    own = scene.attributes or {}
    if all(set(own.get(name, [ABSENT])) <= set(it) for name, it in ATTRIBUTES.items()):
        return RegionStore.of([_moved(scene, ATTRIBUTES)]).key(0, image)
    return content_key(repr(own).encode() + b"".join(it.tobytes() for it in scene.columns))


PICTURES_PER_BATCH = 8


class PictureInput(Input):
    """Regions from a folder of pictures. Each extractor's are cached by the picture's content."""

    noun = "picture"

    def __init__(self, folder: Path, extractor: Extractor, split: str, may_leave: bool) -> None:
        self.origin, self._extractor = folder, extractor
        self._split, self._may_leave = split, may_leave
        self._digests: dict[str, str] = {}
        self._paths: dict[str, Path] = {}

    def has(self, images: Sequence[str]) -> set[str]:
        self._paths = find_pictures(self.origin, images, self._split, self._may_leave)
        return set(self._paths)

    def require_world(self, images: Sequence[str], questions: Path, version: str | None) -> None:
        for image in images:
            if version and image in self._paths:
                require_drawn_for(self._paths[image], version, questions)

    def identities(self, images: Sequence[str]) -> dict[str, int]:
        pairs = zip(images, self._digests_of(images), strict=True)
        return {image: picture_key(content) for image, content in pairs}

    def thumbnails(self, images: Sequence[str]) -> Thumbnails:
        return Thumbnails.of({key: self._paths[it] for it, key in self.identities(images).items()})

    def damaged(self, images: Sequence[str]) -> dict[str, str]:
        causes: dict[str, str] = {}
        for _ in _readable({image: self._paths[image] for image in images}, causes):
            pass
        return causes

    def fetch(self, images: Sequence[str]) -> Fetched:
        digests = self._digests_of(images)
        pairs = list(zip(images, digests, strict=True))
        log = RegionLog(regions_folder(digest(self._extractor.identity)))
        if not log.rows.keys() >= set(digests):
            with log.writing():
                self._extract(log, {content: self._paths[image] for image, content in pairs})
        rows = {image: log.rows[content] for image, content in pairs if content in log.rows}
        damaged = self.damaged([image for image in images if image not in rows])
        return Fetched(log.store(), rows, short_hash(digests), damaged)

    def _digests_of(self, images: Sequence[str]) -> list[str]:
        new = [image for image in images if image not in self._digests]
        self._digests.update(zip(new, file_digests(self._paths[it] for it in new), strict=True))
        return [self._digests[image] for image in images]

    def _extract(self, log: RegionLog, paths: Mapping[str, Path]) -> None:
        new = {content: path for content, path in paths.items() if content not in log.rows}
        done = len(paths) - len(new)
        say(
            f"extracting {counted(len(new), 'picture')} with {self._extractor.identity}"
            + (f"; {done:,} more are done already" if done else "")
        )
        readable = _readable(new, {})
        with Progress("extracting", len(paths), done) as progress:
            while batch := dict(itertools.islice(readable, PICTURES_PER_BATCH)):
                for content, regions in zip(
                    batch, self._extractor.regions([*batch.values()]), strict=True
                ):
                    log.add(content, regions)
                progress.advance(len(batch))


def require_drawn_for(path: Path, version: str, about_it: Path) -> None:
    """Generated worlds share their pictures' names with each other and with CLEVR."""
    if (header := header_of(path)) is None:
        return  # damaged, which is reported as that
    mark = header.info.get(WORLD_MARK)
    if mark != version and (mark or str(version).startswith(GENERATED_VERSION)):
        drawn = f"was rendered for {mark!r}" if mark else "is no picture that generate wrote"
        raise InputError(
            f"{about_it} is not about the pictures in {path.parent}: its info.version is "
            f"{version!r}, and {path.name} {drawn}. If they go together, delete info.version."
        )


def _readable(
    paths: Mapping[str, Path], causes: dict[str, str]
) -> Iterator[tuple[str, Image.Image]]:
    for key, path in paths.items():
        try:
            yield key, load_image(path)
        except InputError as error:
            causes[key] = str(error)


_RECORDS_THAT_SET_THE_WIDTH = 9  # the first may be the damaged one


class FileInput(Input):
    """Regions from feature files, joined to questions by id and never by order."""

    noun = "features"

    def __init__(self, path: Path, skip_unusable: bool, is_vouched_for: bool) -> None:
        self.origin, self._files = path, feature_files(path)
        digests = file_digests(self._files)
        # Ids and splits can stand in the paths, and messages about damage name them.
        key = short_hash(
            digests, [str(file.absolute()) for file in self._files], SPLIT_WORD.pattern
        )
        self._log, about = imported(f"files-{key}", self._import)
        self._digest = short_hash(digests, [it.partition(":")[2] for it in self._log.rows])
        refuse_or_skip(about["problems"], skip_unusable, "records")
        usable = self._log.rows.keys() - set(about["contradicted"])
        matcher = IdMatcher(path, {name: self._log.rows[name] for name in usable}, is_vouched_for)
        self._row, self.doubtful = matcher.row, matcher.doubtful

    def has(self, images: Sequence[str]) -> set[str]:
        return {image for image in images if self._row(image) is not None}

    def identities(self, images: Sequence[str]) -> dict[str, int]:
        found = self.fetch(images)
        return {image: found.store.key(row, image) for image, row in found.rows.items()}

    def require_world(self, images: Sequence[str], questions: Path, version: str | None) -> None:
        """A feature file does not say which pictures it was made from."""

    def fetch(self, images: Sequence[str]) -> Fetched:
        rows = {image: row for image in images if (row := self._row(image)) is not None}
        return Fetched(self._log.store(), rows, self._digest)

    def _import(self, log: RegionLog) -> dict[str, Any]:
        records = read_features(self._files)
        first = list(itertools.islice(records, _RECORDS_THAT_SET_THE_WIDTH))
        if not first:
            raise InputError(
                f"{self.origin} holds no TSV line. A zip of .npz files must be unpacked."
            )
        widths = Counter(it.regions.features_NF.shape[1] for it in first if it.regions)
        width = max(widths, key=lambda each: (each > 0, widths[each], each), default=0)
        problems, contradicted = [], []
        seen: dict[str, tuple[str, int]] = {}  # each id's first place, and a checksum
        with Progress("importing", None) as progress:
            for record in itertools.chain(first, records):
                progress.advance()
                name, regions = record_key(record.file, record.id), record.regions
                if regions is None:
                    problems.append(f"{record.where}: {record.problem}")
                    continue
                count, own_width = regions.features_NF.shape
                checksum = zlib.crc32(regions.features_NF.tobytes() + regions.boxes_N4.tobytes())
                if count and own_width != (width := width or own_width):
                    problems.append(f"{record.where}: {own_width} features a region, not {width}")
                elif name in seen:
                    problems.append(f"{record.where}: the id is also at {seen[name][0]}")
                    if seen[name][1] != checksum:  # neither can be trusted
                        contradicted.append(name)
                else:
                    seen[name] = (f"{record.file}, {record.place}".rstrip(", "), checksum)
                    log.add(name, regions)
        return {"problems": problems, "contradicted": contradicted}
