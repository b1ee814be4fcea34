"""From the text of `--features`, or from a stored identity, to an extractor."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from smtvqa.errors import InputError
from smtvqa.hub import HF_PREFIX
from smtvqa.trust import require_trusted, trust
from smtvqa.vision.detector.extractor import DetectorExtractor
from smtvqa.vision.extractor import CLEVR, DETECTOR_FILE, SHIPPED_RUN, Extractor, essence
from smtvqa.vision.images import load_image
from smtvqa.vision.likeness import is_like_clevr
from smtvqa.vision.pretrained.extractor import PretrainedExtractor
from smtvqa.vision.pretrained.options import Options

FOR_ANY_PICTURES = "hf:facebook/dinov2-small"
_SHARE_LIKE_CLEVR = 0.9


def names_extractor(features: str) -> bool:
    return features == CLEVR or features.startswith(HF_PREFIX) or features.endswith(".safetensors")


def named_extractor(features: str) -> Extractor:
    if not features.startswith(HF_PREFIX):
        return _detector(features)
    options = Options.parse(features)
    if Path(options.model).is_dir():
        trust(options.model)
    return PretrainedExtractor(options, _detector(options.boxes) if options.boxes else None)


def fitting_extractor(pictures: Sequence[Path]) -> tuple[Extractor, str]:
    """The default for pictures like these, and its name with the reason for it."""
    detector, verdicts = _detector(CLEVR), []
    for path in pictures:
        with suppress(InputError):  # it is reported later, with its row
            verdicts.append(is_like_clevr(load_image(path), detector))
    if sum(verdicts) >= _SHARE_LIKE_CLEVR * len(verdicts):
        return detector, f"{CLEVR}, our detector" + ", for the pictures look like CLEVR's" * bool(
            verdicts
        )
    return named_extractor(FOR_ANY_PICTURES), f"{FOR_ANY_PICTURES}, which suits any pictures"


def stored_extractor(identity: str, folder: Path) -> Extractor:
    """The extractor of the run in `folder`, which holds its detector if it has one."""
    name = identity.rpartition("#")[0]
    extractor: Extractor
    if name.startswith(HF_PREFIX):
        options = Options.parse(name)
        require_trusted(Path(options.model), folder)
        finder = DetectorExtractor(folder / DETECTOR_FILE) if options.boxes else None
        extractor = PretrainedExtractor(options, finder)
    else:
        extractor = DetectorExtractor(folder / DETECTOR_FILE, name)
    if essence(extractor.identity) != essence(identity):
        raise InputError(
            f"{folder} was trained on features from {identity!r}, but that is now "
            f"{extractor.identity!r}. Put the original back, or name it with --features."
        )
    return extractor


def _detector(name: str) -> DetectorExtractor:
    if name == CLEVR:
        return DetectorExtractor(SHIPPED_RUN / DETECTOR_FILE, CLEVR)
    return DetectorExtractor(Path(name))
