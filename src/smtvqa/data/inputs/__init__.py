"""Where a split's regions come from: true scenes, pictures or feature files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from smtvqa.data.regions import RegionStore


@dataclass(frozen=True)
class Fetched:
    store: RegionStore
    rows: Mapping[str, int]  # by image name; one that is damaged has none
    digest: str  # of the content that the regions were made from


class Input(Protocol):
    origin: Path
    noun: str  # what each image needs from it, for messages

    def has(self, images: Sequence[str]) -> set[str]:
        """Which of the images it has. Quick, so that gaps are known before any long work."""

    def require_world(self, images: Sequence[str], questions: Path, version: str | None) -> None:
        """Generated worlds reuse CLEVR's image names, so a wrong pairing would join silently."""

    def fetch(self, images: Sequence[str]) -> Fetched: ...
