"""Refuses a model, by name, on data that lacks what it needs."""

from smtvqa.data.split import Split
from smtvqa.engine.recipe import Recipe
from smtvqa.errors import InputError, first_few
from smtvqa.models import Need
from smtvqa.schema import ATTRIBUTES
from smtvqa.vision.extractor import is_generic

_SCENE_WIDTH = sum(map(len, ATTRIBUTES.values())) + 2


class Lacking(InputError):
    """The data is sound, but not enough for this model."""


def reads_programs(recipe: Recipe, to_train: bool) -> bool:
    return Need.TRUE_PROGRAMS in recipe.needs or (
        to_train and Need.TRAINING_PROGRAMS in recipe.needs
    )


def require_needs(recipe: Recipe, split: Split, to_train: bool) -> None:
    made, questions = split.provenance, split.questions
    if Need.ATTRIBUTES in recipe.needs and (
        is_generic(made.extractor) or split.regions.width != _SCENE_WIDTH
    ):
        raise Lacking(
            f"{recipe.preset} needs CLEVR's attributes, from --features scene or clevr, "
            f"and {made.source} has other features from {made.extractor!r}"
        )
    if not reads_programs(recipe, to_train):
        return
    if "program" not in questions.column_names:
        raise Lacking(
            f"{recipe.preset} needs programs, and {made.source} has none. Prepare it again."
        )
    if lacking := questions.filter(questions["program"].is_null())["id"].to_pylist():
        use = "to train" if to_train else "to answer"
        which = "any question" if len(lacking) == len(split) else f"question {first_few(lacking)}"
        raise Lacking(
            f"{recipe.preset} needs true programs {use}, and {made.source} has none in "
            f"CLEVR's functions for {which}"
        )


def supervision(recipe: Recipe) -> str:
    """What a model is told, besides its input."""
    if Need.TRUE_PROGRAMS in recipe.needs:
        return "answers; programs, also at test time"
    return "answers; programs" if Need.TRAINING_PROGRAMS in recipe.needs else "answers"
