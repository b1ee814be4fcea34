"""One .npz a picture, named after it, as Transformer Module Networks and OpenVQA store them."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from smtvqa.errors import InputError
from smtvqa.readers.features.records import Record, regions_from_pixels
from smtvqa.schema import Regions


def read_npz(path: Path) -> Record:
    return Record.decoded(path, "", path.stem, lambda: _regions(path))


def _regions(path: Path) -> Regions:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            is_tmn = "image_w" in arrays
            size_keys = ("image_w", "image_h") if is_tmn else ("width", "height")
            width, height = (float(arrays[key].item()) for key in size_keys)
            x, corners_N4 = (arrays[key].astype(np.float32) for key in ("x", "bbox"))
        # TMN's files have a column for each region. Only a square array needs the keys to tell.
        count = len(corners_N4)
        is_transposed = x.shape[1:] == (count,) and (is_tmn or len(x) != count)
    except KeyError as error:
        raise InputError(f"{error.args[0]}") from error
    except (EOFError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"not a readable .npz ({error})") from error
    return regions_from_pixels(x.T if is_transposed else x, corners_N4, width, height)
