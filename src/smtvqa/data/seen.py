"""What a run was trained or validated on, by content, so that no score takes it for new."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from smtvqa.data.copies import Thumbnails
from smtvqa.data.listing import Listing
from smtvqa.errors import InputError
from smtvqa.files import content_key, write_file
from smtvqa.schema import TABLE, Ints

SEEN_FILES = OWN_FILE, INHERITED_FILE, VALIDATION_FILE = (
    "seen.safetensors",
    "seen-before.safetensors",
    "seen-in-validation.safetensors",
)


def _none() -> Ints:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Seen:
    """Only hashes are saved, for a run may be passed on. Thumbnails stay in the cache."""

    pictures: Ints = field(default_factory=_none)
    questions: Ints = field(default_factory=_none)  # only of tables, which people edit and copy
    names: Ints = field(default_factory=_none)  # of the pictures
    files: Ints = field(default_factory=_none)  # where the questions lay
    thumbnails: Thumbnails = field(default_factory=Thumbnails)

    def including(self, listed: Listing, files: Iterable[Path] = ()) -> Self:
        return type(self)(
            np.union1d(self.pictures, listed.picture_keys),
            np.union1d(self.questions, _question_keys(listed, listed.picture_keys)),
            np.union1d(self.names, _hashes(listed.identities)),
            np.union1d(self.files, _hashes(files)),
            self.thumbnails.union(listed.thumbnails),
        )

    def with_thumbnails_from(self, listings: Iterable[Listing]) -> Self:
        """Where it has only the key of a picture, and that very file is among these."""
        found = (it.thumbnails.among(self.pictures) for it in listings)
        return replace(self, thumbnails=self.thumbnails.union(*found))

    def has_picture(self, listed: Listing) -> NDArray[np.bool_]:
        """For each question. A copy in another format or size counts."""
        return np.isin(self._own_keys(listed), self.pictures)

    def has_name(self, listed: Listing) -> NDArray[np.bool_]:
        names = listed.questions["image"].combine_chunks().dictionary_encode()
        return np.isin(_hashes(names.dictionary.to_pylist()), self.names)[names.indices.to_numpy()]

    def has_any_file(self, files: Iterable[Path]) -> bool:
        return bool(np.isin(_hashes(files), self.files).any())

    def question_keys(self, listed: Listing) -> Ints:
        """To look for among `questions`."""
        return _question_keys(listed, self._own_keys(listed))

    def save(self, path: Path) -> None:
        arrays = {name: it for name, it in vars(self).items() if name != "thumbnails"}
        write_file(path, safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.exists():  # a run can answer without it
            return cls()
        try:
            arrays = safetensors.numpy.load_file(path)
            return cls(**arrays, thumbnails=Thumbnails.cached(arrays["pictures"].tolist()))
        except (KeyError, OSError, TypeError, ValueError, safetensors.SafetensorError) as error:
            raise InputError(f"{path} is damaged ({error})") from error

    def _own_keys(self, listed: Listing) -> Ints:
        keys = listed.picture_keys
        if not len(self.pictures) or not len(others := keys[~np.isin(keys, self.pictures)]):
            return keys
        known = self.with_thumbnails_from([listed]).thumbnails
        return listed.thumbnails.among(others).traced_to(known, keys)


def _question_keys(listed: Listing, picture_keys: Ints) -> Ints:
    if listed.kind != TABLE:
        return _none()
    pairs = zip(picture_keys.tolist(), listed.questions["question"].to_pylist(), strict=True)
    return _hashes(f"{key} {text.lower()}" for key, text in pairs)


def _hashes(things: Iterable[object]) -> Ints:
    return np.array([content_key(str(it).encode(errors="replace")) for it in things], np.int64)
