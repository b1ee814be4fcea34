"""What a run requires of its data: what its model needs, and input like that of training."""

import math

import numpy as np

from smtvqa.core.errors import InputError, first_few
from smtvqa.core.schema import ATTRIBUTES, Floats
from smtvqa.data.prepared import Split
from smtvqa.data.vocabulary import SPREAD_FLOOR, Vocabulary
from smtvqa.models import Need
from smtvqa.runs.config import RunConfig
from smtvqa.runs.run import ABOUT, Run
from smtvqa.vision.extractor import SCENE, SCENE_WIDTH, input_kind, is_generic


class Lacking(InputError):
    """The data is sound, but not enough for this model."""


def reads_programs(config: RunConfig, to_train: bool) -> bool:
    return Need.TRUE_PROGRAMS in config.needs or (
        to_train and Need.TRAINING_PROGRAMS in config.needs
    )


def require_needs(config: RunConfig, split: Split, to_train: bool) -> None:
    """Refuses a model, by name, on data that lacks what it needs."""
    made, questions = split.provenance, split.questions
    if Need.ATTRIBUTES in config.needs and (other := _other_than_clevrs(split, to_train)):
        raise Lacking(
            f"{config.preset} needs CLEVR's attributes, from --features scene or clevr, "
            f"and {made.source} has {other}"
        )
    if Need.LABELS in config.needs and to_train:  # later, the check of the extractor covers it
        require_labels(config.preset, split)
    if config.training.generates and to_train:
        require_labels("the setting generated_questions", split)
        if reads_programs(config, to_train):
            raise Lacking(f"{config.preset} needs programs, and generated questions have none")
    if not reads_programs(config, to_train):
        return
    if lacking := questions.filter(questions["program"].is_null())["id"].to_pylist():
        use = "to train" if to_train else "to answer"
        which = "any question" if len(lacking) == len(split) else f"question {first_few(lacking)}"
        raise Lacking(
            f"{config.preset} needs true programs {use}, and {made.source} has none in "
            f"CLEVR's functions for {which}"
        )


def require_labels(who: str, split: Split) -> None:
    if not split.has_labels:
        made = split.provenance
        has = "scene graphs" if made.extractor == SCENE else f"features from {made.extractor!r}"
        raise Lacking(
            f"{who} needs regions with labels, from true scenes or from a detector (--features "
            f"scene, clevr or a file from train-detector), and {made.source} has {has}"
        )


def _other_than_clevrs(split: Split, to_train: bool) -> str | None:
    if learned := split.learned_attributes:  # a trained run ignores further ones
        further = [f"the attribute {it!r}" for it in learned if to_train and it not in ATTRIBUTES]
        return first_few(further + sorted(set().union(*split.unknown_values(ATTRIBUTES))))
    extractor = split.provenance.extractor
    is_other = is_generic(extractor) or split.regions.width != SCENE_WIDTH
    return f"other features from {extractor!r}" if is_other else None


def supervision(config: RunConfig) -> str:
    """What a model is told, besides its input."""
    if Need.TRUE_PROGRAMS in config.needs:
        return "answers; programs, also at test time"
    return "answers; programs" if Need.TRAINING_PROGRAMS in config.needs else "answers"


def require_parser(run: Run, parser: str) -> None:
    if parser != run.parser:
        raise InputError(
            f"{run.name} was trained on parses from {run.parser}, but these would come "
            f"from {parser}. Point SMTVQA_PARSER at the first, or train again."
        )


# Tells feature files of two extractors apart, for a file does not say what made it.
# A network's channels have uneven means and spreads. Other pictures move those, but keep the
# pattern of at least one of them. So a file is foreign if it has neither pattern, and differs by
# more than a choice among the training pictures could.

_REGIONS, _LEAST_PICTURES = 5000, 6
_WIDE = 128  # from here on, a stable mean with another pattern is proof enough
_STABLE, _UNRELATED, _DEVIATIONS = 0.7, 0.2, 2.6
_LEAST_SHIFT, _LEAST_STRETCH, _MOST_SCALE = 0.3, 0.5, 10
_LEAST_VARIANCE, _MOST_VARIANCE = 0.1, 2
_HOW_TO_PROVE = (
    ". If it is the pictures that are unlike, prove that: add a question about one that was "
    "trained on, and its record from training."
)


def require_like_features(run: Run, split: Split) -> None:
    if not (difference := unlike_features(split, run.vocabulary)) or _vouches_for(run, split):
        return
    is_in_doubt = split.regions.width == len(run.vocabulary.feature_mean)
    raise InputError(
        f"{run.name} was trained on features from {run.extractor!r}, and those from "
        f"{split.provenance.extractor!r} are another extractor's: {difference}"
        + (_HOW_TO_PROVE if is_in_doubt else "")
    )


def _vouches_for(run: Run, split: Split) -> bool:
    """Its own data, or any with a record of that, is of its extractor however it looks."""
    is_own = split.provenance.fingerprint in (it["fingerprint"] for it in run.data.values())
    is_stored = (run.folder / ABOUT).is_file()  # a new run has yet to check its val split
    return is_stored and (is_own or bool(np.isin(split.picture_keys, run.seen.pictures).any()))


def unlike_features(split: Split, vocabulary: Vocabulary) -> str | None:
    """How the split's features differ from the run's, if they clearly do."""
    if split.regions.attributes and vocabulary.attributes:  # scenes are put into the run's columns
        return None
    width, trained = split.regions.width, len(vocabulary.feature_mean)
    if not width:
        raise InputError(f"{split.provenance.extractor}: no picture has a region")
    if width != trained:
        return f"they are {width:,} wide, not {trained:,}"
    if input_kind(split.provenance.extractor) != "features" or not vocabulary.feature_scale:
        return None
    halves = [split.pictures[n::2] for n in (0, 1) if len(split.pictures) > 1]
    if not halves or not all(len(split.regions.places(it)) for it in halves):
        return None
    means_2F, spreads_2F = np.stack(
        [split.regions.mean_and_spread(it, _REGIONS) for it in halves], axis=1
    )
    own_mean_F = np.array(vocabulary.feature_mean)
    own_spread_F = 1 / np.array(vocabulary.feature_scale)
    spreads_2F += SPREAD_FLOOR * spreads_2F.mean() + 1e-6  # as the run's have
    mean_F, spread_F = means_2F.mean(axis=0), spreads_2F.mean(axis=0)

    scale = math.hypot(*mean_F, *spread_F) / math.hypot(*own_mean_F, *own_spread_F)
    if not np.ptp(own_mean_F) and not np.ptp(own_spread_F):  # no pattern to go by
        return None
    are_enough = len(split.pictures) >= _LEAST_PICTURES
    if are_enough and not 1 / _MOST_SCALE < scale < _MOST_SCALE:
        return f"their values are {scale:.2g} times as large"
    agreement = _correlation(mean_F, own_mean_F)
    by_chance = max(_UNRELATED, math.tanh(_DEVIATIONS / math.sqrt(max(width - 3, 1))))  # Fisher's z
    if agreement > by_chance or _correlation(np.log(spread_F), np.log(own_spread_F)) > by_chance:
        return None
    unit_F = np.maximum(own_spread_F, np.median(own_spread_F))  # a rare channel's spread is unsure
    variance, most = np.sort(np.mean(spreads_2F**2, axis=1)) / np.mean(own_spread_F**2)
    stretches_2F = np.log(spreads_2F / own_spread_F)
    is_apart = (
        # A choice among the training pictures loses as much in variance as it gains in shift.
        _mean_square((means_2F - own_mean_F) / unit_F) > max(_LEAST_SHIFT**2, 2 * (1 - variance))
        or _mean_square(stretches_2F - stretches_2F.mean()) > _LEAST_STRETCH**2
        or variance > _MOST_VARIANCE
        or most < _LEAST_VARIANCE
    )
    if (are_enough and is_apart) or (width >= _WIDE and _correlation(*means_2F) > _STABLE):
        return f"the means of their channels correlate at only {agreement:.2f}"
    return None


def _mean_square(halves_2F: Floats) -> float:
    """Of what two halves of the pictures agree on. 0 if they differ by more than that."""
    square = float(np.prod(halves_2F, axis=0).mean())
    return square if square > np.mean(np.diff(halves_2F, axis=0) ** 2) else 0.0


def _correlation(a_F: Floats, b_F: Floats) -> float:
    if not (np.ptp(a_F) and np.ptp(b_F)):
        return 0.0
    return float(np.corrcoef(a_F, b_F)[0, 1])
