"""Region features that another program extracted, read one picture at a time."""

import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from smtvqa.errors import InputError
from smtvqa.readers.features.gqa_h5 import INFO_SUFFIX, h5_files, read_h5
from smtvqa.readers.features.npz import read_npz
from smtvqa.readers.features.records import Record
from smtvqa.readers.features.tsv import read_tsv

_TSV = re.compile(r"[^.].*\.tsv(\.\d+)?", re.IGNORECASE)


def feature_files(path: Path) -> list[Path]:
    """Every file whose content makes up the features at `path`."""
    if path.is_file() and not path.name.endswith((INFO_SUFFIX, ".h5")):
        return [path]
    if found := h5_files(path):
        return found
    inside = sorted(each for each in path.rglob("[!.]*") if each.is_file())
    found = [each for each in inside if _TSV.fullmatch(each.name) or each.suffix == ".npz"]
    if not (found := found or [each for each in inside if each.suffix == ".zip"]):
        raise InputError(f"{path} holds no features: no .tsv, .npz, .zip or *{INFO_SUFFIX} file")
    return found


def read_features(files: list[Path]) -> Iterator[Record]:
    if files[0].name.endswith(INFO_SUFFIX):
        return read_h5(files[0])
    return itertools.chain.from_iterable(map(_read_file, files))


def _read_file(path: Path) -> Iterator[Record]:
    if path.suffix == ".npz":
        yield read_npz(path)
    elif path.suffix == ".zip":
        yield from _read_zip(path)
    else:
        with path.open("rb") as file:
            yield from read_tsv(file, path)


def _read_zip(path: Path) -> Iterator[Record]:
    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if _TSV.fullmatch(Path(name).name):
                    with archive.open(name) as file:
                        yield from read_tsv(file, path / name)
    except (EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: the zip file is damaged ({error})") from error
