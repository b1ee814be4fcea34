"""Bottom-up-attention TSV: Anderson et al.'s six columns, or LXMERT's ten."""

import binascii
import codecs
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from smtvqa.errors import InputError
from smtvqa.readers.features.records import Record, regions_from_pixels
from smtvqa.schema import Floats, Regions

LONGEST_LINE = 64 << 20
_WIDTH_AND_HEIGHT = {6: (1, 2), 10: (2, 1)}  # their columns, by the number of columns


def read_tsv(file: IO[bytes], path: Path) -> Iterator[Record]:
    for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE), b""), 1):
        if len(line) == LONGEST_LINE:
            raise InputError(f"{path}, line {number}: longer than {LONGEST_LINE >> 20} MB")
        fields = line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n").split(b"\t")
        if line.isspace() or fields[-2:] == [b"boxes", b"features"]:
            continue
        if number == 1 and len(fields) == 1:
            raise InputError(f"{path}: not a bottom-up TSV, for its first line has no tab")
        image_id = fields[0].strip().decode(errors="replace")
        yield Record.decoded(path, f"line {number}", image_id, partial(_regions, fields))


def _regions(fields: list[bytes]) -> Regions:
    if len(fields) not in _WIDTH_AND_HEIGHT:
        raise InputError(f"{len(fields)} columns, where 6 or 10 are expected")
    try:
        width, height = (float(fields[column]) for column in _WIDTH_AND_HEIGHT[len(fields)])
        count = int(fields[-3])
    except ValueError as error:
        raise InputError("the width, the height or num_boxes is not a number") from error
    corners_N4, features_NF = (
        _rows(fields[-2], count, "boxes"),
        _rows(fields[-1], count, "features"),
    )
    return regions_from_pixels(
        features_NF, corners_N4 if count else np.zeros((0, 4)), width, height
    )


def _rows(field: bytes, count: int, name: str) -> Floats:
    if field.startswith(b"b'"):  # the official writer, when Python 3 runs it
        field = field[2:].removesuffix(b"'")
    try:
        values = np.frombuffer(binascii.a2b_base64(field, strict_mode=True), "<f4")
        if count < 0 or (count and not values.size):
            raise ValueError
        return values.reshape(count, -1 if count else 0)
    except ValueError as error:
        raise InputError(f"the {name} are cut short, or are not base64 of {count} rows") from error
