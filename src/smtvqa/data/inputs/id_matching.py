"""Which record of a feature file is about which image."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from smtvqa.errors import InputError
from smtvqa.schema import PICTURE_SUFFIX

ID_ADVICE = (
    "Use the images' names as ids, or give each split its own file or folder, named after that "
    "split alone, as in train.tsv, val.tsv or valA/."
)
_SPLIT = re.compile(r"(?<![a-z])(train|val|test)[ab]?(?![a-z])")
_SPLIT_FOLDER = re.compile(rf"({_SPLIT.pattern})\d*$")
_ENDING_NUMBER = re.compile(r"(?<!^n)(?<!\d)\d+$")  # GQA's n578564 is not its 578564


def record_key(file: Path, record_id: str) -> str:
    """The split that the file, or else a folder around it, is named after; a colon; the id."""
    split = "" if file.suffix == ".npz" else _split_in(file.name)
    for folder in file.absolute().parents[:2]:
        if not split and (match := _SPLIT_FOLDER.search(folder.name.lower())):
            split = match[1]
    return f"{split}:{_plain(record_id)}"


class IdMatcher:
    def __init__(self, origin: Path, rows: Mapping[str, int], is_vouched_for: bool) -> None:
        self._origin, self._is_vouched_for = origin, is_vouched_for
        self.doubtful: set[str] = set()  # val and test images whose ids might be train's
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
            and (is_unique or not (own and split) or own == split)
        ]
        fitting = [it for it in found if it[1].parent == path.parent] or found
        if len(fitting) > 1:
            raise InputError(f"{self._origin}: more than one record fits {image}")
        if not fitting:
            return None
        ((own, record, row),) = fitting
        if split and not is_unique and not _split_in(str(record)):
            if _split_in(path.name) and not own and not self._is_vouched_for:
                raise InputError(
                    f"{self._origin} does not say which split it is of, so its id {record} may be "
                    f"another picture than {image}: such numbers restart in each split. {ID_ADVICE}"
                )
            if not split.startswith("train"):
                self.doubtful.add(image)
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
    splits = {match[0] for match in _SPLIT.finditer(name.lower())}
    return splits.pop() if len(splits) == 1 else ""
