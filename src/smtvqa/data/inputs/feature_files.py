"""Regions from feature files, joined to questions by id and never by order."""

import itertools
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from smtvqa.data.inputs import Fetched
from smtvqa.data.region_log import RegionLog, imported
from smtvqa.errors import InputError
from smtvqa.files import file_digests, short_hash
from smtvqa.progress import Progress, refuse_or_skip
from smtvqa.readers.features import feature_files, read_features
from smtvqa.readers.features.records import Record

_RECORDS_THAT_SET_THE_WIDTH = 9  # the first may be the damaged one
_PICTURE_SUFFIX = re.compile(r"\.(png|jpe?g|webp|bmp|tiff?)$", re.IGNORECASE)
_SPLIT = re.compile(r"(?<![a-z])(train|val|test)[ab]?(?![a-z])")


class FileInput:
    noun = "features"

    def __init__(self, path: Path, skip_unusable: bool) -> None:
        self.origin, self._files = path, feature_files(path)
        digests = file_digests(self._files)
        self._digest = short_hash(digests)
        # An id can stand in a file's name, and messages about damage name the path.
        self._log, about = imported(
            f"files-{short_hash(digests, list(map(str, self._files)))}", self._import
        )
        refuse_or_skip(about["problems"], skip_unusable, "records")
        self._rows_by_id = defaultdict(list)
        for name in self._log.rows.keys() - set(about["contradicted"]):
            split, _, image_id = name.partition("/")
            self._rows_by_id[image_id].append((split, self._log.rows[name]))
        self._image_of_row: dict[int, str] = {}

    def has(self, images: Sequence[str]) -> set[str]:
        return {image for image in images if self._row(image) is not None}

    def require_world(self, images: Sequence[str], questions: Path, version: str | None) -> None:
        """A feature file does not say which pictures it was made from."""

    def fetch(self, images: Sequence[str]) -> Fetched:
        rows = {image: row for image in images if (row := self._row(image)) is not None}
        return Fetched(self._log.store(), rows, self._digest)

    def _row(self, image: str) -> int | None:
        """By the image's name, or else by the number that ends it, as COCO's features have it."""
        stem, split = _stem(image), _split_in(image)
        number = re.search(r"(?:^|_)0*(\d+)$", stem)
        found = self._rows_by_id.get(stem) or (
            self._rows_by_id.get(number[1], []) if number else []
        )
        # CLEVR's numbers restart in each split. COCO's do not, and its files mix splits.
        if stem.startswith("CLEVR") and stem not in self._rows_by_id:
            found = [(own, row) for own, row in found if own in (split, "")]
        if len(found) > 1:
            raise InputError(f"{self.origin}: more than one file has features for {image}")
        if not found:
            return None
        ((_, row),) = found
        if (other := self._image_of_row.setdefault(row, image)) != image:
            raise InputError(
                f"{self.origin}: one id fits both {other} and {image}. Use the images' names as "
                "ids, or give each split its own file, with train or val in its name."
            )
        return row

    def _import(self, log: RegionLog) -> dict[str, Any]:
        records = read_features(self._files)
        first = list(itertools.islice(records, _RECORDS_THAT_SET_THE_WIDTH))
        if not first:
            raise InputError(f"{self.origin} holds no features")
        widths = Counter(it.regions.features_NF.shape[1] for it in first if it.regions)
        width = max(widths, key=lambda each: (each > 0, widths[each], each), default=0)
        problems, contradicted = [], []
        seen: dict[str, tuple[str, int]] = {}  # each id's first place, and a checksum
        with Progress("importing", None) as progress:
            for record in itertools.chain(first, records):
                progress.advance()
                name, regions = _name(record), record.regions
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
                    seen[name] = (f"{record.file.name}, {record.place}".rstrip(", "), checksum)
                    log.add(name, regions)
        return {"problems": problems, "contradicted": contradicted}


def _name(record: Record) -> str:
    """A bare number is kept with the split that its file is named after."""
    image_id = _stem(record.id)
    if not image_id.isdecimal():
        return f"/{image_id}"
    named_by = record.file.parent.name if record.file.suffix == ".npz" else record.file.name
    return f"{_split_in(named_by)}/{image_id.lstrip('0') or '0'}"


def _stem(name: str) -> str:
    return _PICTURE_SUFFIX.sub("", PurePosixPath(name).name)


def _split_in(name: str) -> str:
    splits = {match[0] for match in _SPLIT.finditer(name.lower())}
    return splits.pop() if len(splits) == 1 else ""
