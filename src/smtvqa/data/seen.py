"""What a run was trained on, by content, so that no score takes it for new."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from smtvqa.data.split import Split
from smtvqa.errors import InputError
from smtvqa.files import content_key, write_file
from smtvqa.schema import TABLE, Ints

OWN_FILE, INHERITED_FILE = "seen.safetensors", "seen-before.safetensors"


def _none() -> Ints:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Seen:
    pictures: Ints = field(default_factory=_none)
    questions: Ints = field(default_factory=_none)  # only of tables, which people edit and copy

    def including(self, split: Split) -> Self:
        pictures = np.union1d(self.pictures, split.picture_keys)
        return type(self)(pictures, np.union1d(self.questions, _question_keys(split)))

    def has_picture(self, split: Split) -> NDArray[np.bool_]:
        """For each question."""
        return np.isin(split.picture_keys, self.pictures)

    def is_most_of(self, table: Split) -> bool:
        return bool(np.isin(_question_keys(table), self.questions).sum() > len(table) / 2)

    def save(self, path: Path) -> None:
        write_file(path, safetensors.numpy.save(vars(self)))

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.exists():  # a run can answer without it
            return cls()
        try:
            return cls(**safetensors.numpy.load_file(path))
        except (OSError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(f"{path} is damaged ({error})") from error


def _question_keys(split: Split) -> Ints:
    if split.provenance.kind != TABLE:
        return _none()
    pairs = zip(split.picture_keys.tolist(), split.column("question"), strict=True)
    return np.array(
        [content_key(f"{key} {text.lower()}".encode()) for key, text in pairs], np.int64
    )
