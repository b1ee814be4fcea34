"""`--features clevr`, or the file of another detector."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from PIL import Image

from smtvqa.files import file_digest
from smtvqa.hardware import best_device
from smtvqa.schema import Regions
from smtvqa.vision.detector.model import Detector
from smtvqa.vision.extractor import DIGEST_LETTERS


class DetectorExtractor:
    detector_file: Path | None

    def __init__(self, path: Path, name: str = "detector") -> None:
        self._path = self.detector_file = path
        self.identity = f"{name}#{file_digest(path)[:DIGEST_LETTERS]}"

    @cached_property
    def detector(self) -> Detector:
        return Detector.load(self._path).to(best_device())

    def regions(self, images: Sequence[Image.Image]) -> list[Regions]:
        return self.detector.regions(images)
