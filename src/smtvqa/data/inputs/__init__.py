"""Where a split's regions come from: true scenes, pictures or feature files."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from smtvqa.data.copies import Thumbnails
from smtvqa.data.regions import RegionStore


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
