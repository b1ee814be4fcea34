"""Regions from a folder of pictures. The cache has each picture by content, for each extractor."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from PIL import Image

from smtvqa.data.copies import Thumbnails, picture_key
from smtvqa.data.inputs import Fetched, Input
from smtvqa.data.region_log import RegionLog, regions_folder
from smtvqa.errors import InputError, counted
from smtvqa.files import file_digests, short_hash
from smtvqa.hardware import reuse_freed_memory
from smtvqa.progress import Progress, say
from smtvqa.readers.picture_folder import find_pictures
from smtvqa.schema import GENERATED_VERSION, WORLD_MARK
from smtvqa.vision.extractor import Extractor, essence
from smtvqa.vision.images import FORMATS, load_image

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
        return {image: picture_key(digest) for image, digest in pairs}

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
        log = RegionLog(regions_folder(essence(self._extractor.identity)))
        if not log.rows.keys() >= set(digests):
            with log.writing():
                self._extract(log, {digest: self._paths[image] for image, digest in pairs})
        rows = {image: log.rows[digest] for image, digest in pairs if digest in log.rows}
        damaged = self.damaged([image for image in images if image not in rows])
        return Fetched(log.store(), rows, short_hash(digests), damaged)

    def _digests_of(self, images: Sequence[str]) -> list[str]:
        new = [image for image in images if image not in self._digests]
        self._digests.update(zip(new, file_digests(self._paths[it] for it in new), strict=True))
        return [self._digests[image] for image in images]

    def _extract(self, log: RegionLog, paths: Mapping[str, Path]) -> None:
        new = {digest: path for digest, path in paths.items() if digest not in log.rows}
        done = len(paths) - len(new)
        say(
            f"extracting {counted(len(new), 'picture')} with {self._extractor.identity}"
            + (f"; {done:,} more are done already" if done else "")
        )
        reuse_freed_memory()
        readable = _readable(new, {})
        with Progress("extracting", len(paths), done) as progress:
            while batch := dict(itertools.islice(readable, PICTURES_PER_BATCH)):
                for digest, regions in zip(
                    batch, self._extractor.regions([*batch.values()]), strict=True
                ):
                    log.add(digest, regions)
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
