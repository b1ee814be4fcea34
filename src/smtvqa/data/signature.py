"""Tells feature files of two extractors apart, for a file does not say what made it."""

import numpy as np

from smtvqa.data.split import Split
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.errors import InputError
from smtvqa.schema import Floats
from smtvqa.vision.extractor import input_kind

_LEAST_WIDTH, _REGIONS = 128, 5000  # a narrower mean can agree or differ by chance
_STABLE, _UNRELATED = 0.7, 0.2


def unlike_features(split: Split, vocabulary: Vocabulary) -> str | None:
    """How the split's features differ from the run's, if they clearly do.

    A network's channels have uneven means, which stay alike from one set of pictures to the next.
    """
    width, trained = split.regions.width, len(vocabulary.feature_mean)
    if not width:
        raise InputError(f"{split.provenance.extractor}: no picture has a region")
    if width != trained:
        return f"they are {width:,} wide, not {trained:,}"
    if input_kind(split.provenance.extractor) != "features" or width < _LEAST_WIDTH:
        return None
    odd_F, even_F = (
        split.regions.mean_and_spread(split.pictures[n::2], _REGIONS)[0] for n in (0, 1)
    )
    agreement = _correlation(odd_F + even_F, np.array(vocabulary.feature_mean))
    if _correlation(odd_F, even_F) > _STABLE and agreement < _UNRELATED:
        return f"the means of their channels correlate at only {agreement:.2f}"
    return None


def _correlation(a_F: Floats, b_F: Floats) -> float:
    with np.errstate(invalid="ignore", divide="ignore"):  # a level mean gives NaN: no evidence
        return float(np.corrcoef(a_F, b_F)[0, 1])
