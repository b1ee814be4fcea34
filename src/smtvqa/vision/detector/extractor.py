"""`--features clevr`, or the file of another detector."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from PIL import Image

from smtvqa.files import file_digest
from smtvqa.hardware import best_device
from smtvqa.schema import Regions
from smtvqa.vision.detector.detail import hold_most_detail
from smtvqa.vision.detector.model import Detector
from smtvqa.vision.extractor import DETECTOR_FILE, DIGEST_LETTERS, SHIPPED_RUN, essence


class DetectorExtractor:
    detector_file: Path | None

    def __init__(self, path: Path, name: str = "detector") -> None:
        self._path = self.detector_file = path
        self.identity = f"{name}#{file_digest(path)[:DIGEST_LETTERS]}"

    @cached_property
    def detector(self) -> Detector:
        return Detector.load(self._path).to(best_device())

    def regions(self, images: Sequence[Image.Image]) -> list[Regions]:
        found = self.detector.regions(images)
        if not self._is_shipped:  # a user's objects may lie among any clutter
            return found
        # CLEVR's floor is bare. Amid much else, a blood cell or a lamp has passed for a sphere.
        return [
            it if hold_most_detail(it.boxes_N4, image) else Regions(*(a[:0] for a in it.columns))
            for it, image in zip(found, images, strict=True)
        ]

    @cached_property
    def _is_shipped(self) -> bool:
        """By content, for runs and prepared data hold copies, and the cache goes by the digest."""
        return file_digest(SHIPPED_RUN / DETECTOR_FILE).startswith(essence(self.identity))
