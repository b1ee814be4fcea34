"""From `features`, as text or as an object, or from a stored identity, to an extractor."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from smtvqa.core.errors import InputError
from smtvqa.core.hub import HF_PREFIX
from smtvqa.core.trust import require_trusted, trust
from smtvqa.vision.detector.model import GLANCE, DetectorExtractor
from smtvqa.vision.extractor import (
    CLEVR,
    DETECTOR_FILE,
    OWN_PREFIX,
    PHOTOS,
    SHIPPED_RUN,
    Extractor,
    digest,
)
from smtvqa.vision.images import load_image, resized
from smtvqa.vision.open_vocabulary.extractor import PhotoExtractor
from smtvqa.vision.own import OwnExtractor
from smtvqa.vision.pretrained import Options, PretrainedExtractor

FOR_ANY_PICTURES = "hf:facebook/dinov2-small,text=google/siglip2-base-patch16-224"
_SHARE_LIKE_CLEVR = 0.9


def names_extractor(features: str) -> bool:
    return features == CLEVR or features.startswith(HF_PREFIX) or features.endswith(".safetensors")


def named_extractor(features: str | Extractor) -> Extractor:
    if isinstance(features, DetectorExtractor | PretrainedExtractor):
        return features
    if not isinstance(features, str):
        return OwnExtractor(features.given if isinstance(features, OwnExtractor) else features)
    if not features.startswith(HF_PREFIX):
        return _detector(features)
    options = Options.parse(features)
    for model in options.models:
        if Path(model).is_dir():
            trust(model)
    return PretrainedExtractor(options, _detector(options.boxes) if options.boxes else None)


def as_in_run(extractor: Extractor, identity: str) -> Extractor:
    """A user's own is tried anew, for it may have been changed since it was handed in."""
    if isinstance(extractor, OwnExtractor):
        return OwnExtractor(extractor.given, identity)
    return extractor


def fitting_extractor(pictures: Sequence[Path]) -> tuple[Extractor, str]:
    """The default for pictures like these, and its name with the reason for it."""
    detector, verdicts = _detector(CLEVR), []
    for path in pictures:
        with suppress(InputError):  # it is reported later, with its row
            verdicts.append(is_like_clevr(load_image(path), detector))
    if sum(verdicts) >= _SHARE_LIKE_CLEVR * len(verdicts):
        why = ", for the pictures look like CLEVR's" if verdicts else ""
        return detector, f"{CLEVR}, our detector{why}"
    return named_extractor(FOR_ANY_PICTURES), f"{FOR_ANY_PICTURES}, which suits any pictures"


def stored_extractor(identity: str, folder: Path) -> Extractor:
    """The extractor of the run in `folder`, which holds its detector if it has one."""
    name = identity.rpartition("#")[0]
    if name.startswith(OWN_PREFIX):
        raise InputError(
            f"{folder} was trained with the Extractor {name.removeprefix(OWN_PREFIX)!r}, whose "
            "code no run holds. In Python, give that object as features=. The command line can "
            "use data that smtvqa.prepare(..., features=, out=) wrote with it."
        )
    extractor: Extractor
    if name == PHOTOS:
        extractor = PhotoExtractor()
    elif name.startswith(HF_PREFIX):
        options = Options.parse(name)
        for model in options.models:
            require_trusted(Path(model), folder)
        finder = DetectorExtractor(folder / DETECTOR_FILE) if options.boxes else None
        extractor = PretrainedExtractor(options, finder)
    else:
        extractor = DetectorExtractor(folder / DETECTOR_FILE, name)
    if digest(extractor.identity) != digest(identity):
        raise InputError(
            f"{folder} was trained on features from {identity!r}, but that is now "
            f"{extractor.identity!r}. Put the original back, or name it with --features."
        )
    return extractor


def _detector(name: str) -> DetectorExtractor:
    if name == CLEVR:
        return DetectorExtractor(SHIPPED_RUN / DETECTOR_FILE, CLEVR)
    return DetectorExtractor(Path(name))


# Whether a picture is one for our detector, which would force anything into CLEVR's objects.


_FLOOR_LEVELS, _MOST_TINT, _LEAST_SHADING = (80, 150), 8, 4
_SURE = 0.9


def is_like_clevr(image: Image.Image, detector: Extractor) -> bool:
    """A gray floor with shading on it, and objects of which the detector is sure."""
    pixels_X3 = resized(image, GLANCE).reshape(-1, 3).astype(float)
    is_gray_X = np.ptp(pixels_X3, axis=1) <= _MOST_TINT
    if is_gray_X.mean() < 0.5:
        return False
    dark, usual, light = np.percentile(pixels_X3[is_gray_X], [25, 50, 75])
    if not _FLOOR_LEVELS[0] <= usual <= _FLOOR_LEVELS[1] or light - dark < _LEAST_SHADING:
        return False
    chances_NV = detector.regions([image])[0].features_NF[:, :-2]
    return bool(len(chances_NV) and (chances_NV**2).sum() > _SURE * chances_NV.sum())
