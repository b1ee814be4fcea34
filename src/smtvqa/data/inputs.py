"""Where a split's regions come from: true scenes, pictures or feature files."""

import itertools
import re
import zlib
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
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
    PICTURE_SUFFIX,
    USUAL_SPLITS,
    WORLD_MARK,
    Attributes,
    Regions,
    Scene,
)
from smtvqa.data.copies import Thumbnails, picture_key
from smtvqa.data.store import RegionLog, RegionStore, imported, regions_folder
from smtvqa.datasets.base import QuestionFile, world_version
from smtvqa.datasets.feature_files import feature_files, read_features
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
from smtvqa.vision.images import FORMATS, load_image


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


# Regions from true scenes: those of a scene file, or those that stand beside the questions.

MOST_VALUES = 1000  # of one attribute


class SceneInput(Input):
    noun = "scene"

    def __init__(self, path: Path, questions: Sequence[QuestionFile]) -> None:
        self.origin, first = path, questions[0]
        if path == first.path and (scenes := first.benchmark.read_scenes(questions)):
            digests = [it for file in questions for it in file.digests()]
            self._digest = short_hash(digests, sorted(first.columns.items()))
            fill = partial(_import_scenes, scenes)
        else:
            self._digest, fill = file_digest(path), partial(self._import_file)
        self._log, about = imported(f"scenes-{self._digest[:24]}-2", fill)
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
    for image, own in waiting.items():
        log.add(image, own if own.attributes is attributes else _moved(own, attributes))
    keys = {it: _scene_key(own, it) for it, own in waiting.items() if attributes is not ATTRIBUTES}
    return {"attributes": attributes, "caveats": caveats, "keys": keys}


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


# Regions from a folder of pictures. The cache has each picture by content, for each extractor.

PICTURES_PER_BATCH = 8


class PictureInput(Input):
    noun = "picture"

    def __init__(self, folder: Path, extractor: Extractor, split: str, may_leave: bool) -> None:
        self.origin, self._extractor, self._split, self._may_leave = (
            folder,
            extractor,
            split,
            may_leave,
        )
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
    try:
        with Image.open(path, formats=FORMATS) as picture:  # the header only
            mark = picture.info.get(WORLD_MARK)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return  # damaged, which is reported as that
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


# Regions from feature files, joined to questions by id and never by order.

_RECORDS_THAT_SET_THE_WIDTH = 9  # the first may be the damaged one


class FileInput(Input):
    noun = "features"

    def __init__(self, path: Path, skip_unusable: bool, is_vouched_for: bool) -> None:
        self.origin, self._files = path, feature_files(path)
        digests = file_digests(self._files)
        # Ids and splits can stand in the paths, and messages about damage name them.
        key = short_hash(digests, [str(file.absolute()) for file in self._files], _SPLIT.pattern)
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


# Which record of a feature file is about which image.

ID_ADVICE = (
    "Use the images' names as ids, or give each split its own file or folder, named after that "
    "split alone, as in train.tsv, val.tsv or valA/."
)
_SPLIT = re.compile(rf"(?<![a-z])({'|'.join(USUAL_SPLITS)})([ab]?)(?![a-z])")
_SPLIT_FOLDER = re.compile(rf"{_SPLIT.pattern}\d*$")
_ENDING_NUMBER = re.compile(r"(?<!^n)(?<!\d)\d+$")  # GQA's n578564 is not its 578564


def record_key(file: Path, record_id: str) -> str:
    """The split that the file, or else a folder around it, is named after; a colon; the id."""
    split = "" if file.suffix == ".npz" else _split_in(file.name)
    for is_outer, folder in enumerate(file.absolute().parents[:2]):
        match = _SPLIT_FOLDER.search(folder.name.lower())
        # A folder such as dev/ or training/ may hold whole projects.
        if not split and match and (not is_outer or match[1] in USUAL_SPLITS.values()):
            split = _split_in(match[0])
    return f"{split}:{_plain(record_id)}"


class IdMatcher:
    def __init__(self, origin: Path, rows: Mapping[str, int], is_vouched_for: bool) -> None:
        self._origin, self._is_vouched_for = origin, is_vouched_for
        self.doubtful: dict[str, str] = {}  # images whose ids might be another's, and their splits
        self._by_name: dict[str, list[tuple[str, PurePosixPath, int]]] = defaultdict(list)
        for key, row in rows.items():
            split, _, record_id = key.partition(":")
            path = PurePosixPath(record_id)
            self._by_name[path.name].append((split, path, row))
        self._image_of_row: dict[int, str] = {}

    def row(self, image: str) -> int | None:
        """By the image's name, or else by the number that ends it, as COCO's features have it."""
        path, split = _plain(image), _split_in(image)
        found = self._by_name.get(path.name, [])
        is_unique = bool(found and _split_in(path.name))  # the id itself says the split
        if not found and (number := _ENDING_NUMBER.search(path.name)):
            found = self._by_name.get(_plain(number[0]).name, [])
            is_unique = path.name.startswith("COCO_")  # its numbers do not restart in each split
        found = [
            (own, record, row)
            for own, record, row in found
            if _may_be_one_folder(record.parent, path.parent)
            and (is_unique or not (own and split) or split in (own, _split_in(str(record))))
        ]
        fitting = [it for it in found if it[1].parent == path.parent] or found
        if len(fitting) > 1:
            raise InputError(f"{self._origin}: more than one record fits {image}")
        if not fitting:
            return None
        ((own, record, row),) = fitting
        says_more = split or (record != path and record.name.isdecimal())  # the name, than the id
        if says_more and not is_unique and not _split_in(str(record)):
            if _split_in(path.name) and not own and not self._is_vouched_for:
                raise InputError(
                    f"{self._origin} does not say which split it is of, so its id {record} may be "
                    f"another picture than {image}: such numbers restart in each split. {ID_ADVICE}"
                )
            self.doubtful[image] = split
        if (other := self._image_of_row.setdefault(row, image)) != image:
            raise InputError(f"{self._origin}: one id fits both {other} and {image}. {ID_ADVICE}")
        return row


def _plain(name: str) -> PurePosixPath:
    """Without a picture's suffix, and a number without its leading zeros."""
    path = PurePosixPath(PICTURE_SUFFIX.sub("", name.replace("\\", "/")))
    return path.with_name(path.name.lstrip("0") or "0") if path.name.isdecimal() else path


def _may_be_one_folder(a: PurePosixPath, b: PurePosixPath) -> bool:
    return all(x == y for x, y in zip(reversed(a.parts), reversed(b.parts), strict=False))


def _split_in(name: str) -> str:
    """From the last part of the path that names any."""
    for part in reversed(re.split(r"[/\\]", name.lower())):
        if splits := {USUAL_SPLITS[word] + variant for word, variant in _SPLIT.findall(part)}:
            return splits.pop() if len(splits) == 1 else ""
    return ""
