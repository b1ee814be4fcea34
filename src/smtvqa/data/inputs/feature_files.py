"""Regions from feature files, joined to questions by id and never by order."""

import itertools
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from smtvqa.data.inputs import Fetched, Input
from smtvqa.data.inputs.id_matching import IdMatcher, record_key
from smtvqa.data.region_log import RegionLog, imported
from smtvqa.errors import InputError
from smtvqa.files import file_digests, short_hash
from smtvqa.progress import Progress, refuse_or_skip
from smtvqa.readers.features import feature_files, read_features

_RECORDS_THAT_SET_THE_WIDTH = 9  # the first may be the damaged one


class FileInput(Input):
    noun = "features"

    def __init__(self, path: Path, skip_unusable: bool, is_vouched_for: bool) -> None:
        self.origin, self._files = path, feature_files(path)
        digests = file_digests(self._files)
        # Ids and splits can stand in the paths, and messages about damage name them.
        key = short_hash(digests, [str(file.absolute()) for file in self._files])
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
