"""Dependency parses from spaCy."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from joblib import Parallel, delayed

from smtvqa.errors import InputError
from smtvqa.schema import Parse
from smtvqa.text.parser_model import locate_parser

if TYPE_CHECKING:
    from spacy.language import Language

QUESTIONS_PER_BLOCK = 2000
FEWEST_BLOCKS_FOR_WORKERS = 5  # each worker spends seconds on importing spaCy
_UNUSED_PIPES = ("attribute_ruler", "lemmatizer", "ner", "senter", "tagger")


def parse_in_blocks(questions: Sequence[str]) -> Iterator[list[Parse]]:
    """Parses in the order of the questions, from all cores where that pays."""
    folder = locate_parser()
    starts = range(0, len(questions), QUESTIONS_PER_BLOCK)
    workers = Parallel(-1 if len(starts) >= FEWEST_BLOCKS_FOR_WORKERS else 1, return_as="generator")
    return workers(delayed(_parse)(folder, questions[i : i + QUESTIONS_PER_BLOCK]) for i in starts)


def _parse(folder: Path, questions: Sequence[str]) -> list[Parse]:
    return [
        Parse([w.lower_ for w in doc], [w.dep_ for w in doc], [w.head.i for w in doc])
        for doc in _pipeline(folder).pipe(questions, batch_size=64)
    ]


@cache
def _pipeline(folder: Path) -> "Language":
    try:
        import spacy
        from thinc.api import use_ops
    except ImportError as error:
        raise InputError(
            "parsing needs spaCy. Install it, or run `smtvqa prepare --out` where it is installed"
        ) from error

    with use_ops("numpy", use_blis=False):  # NumPy's BLAS parses half as fast again
        try:
            return spacy.load(folder, exclude=_UNUSED_PIPES)
        except ValueError as error:
            raise InputError(f"{folder}: spaCy cannot load this pipeline ({error})") from error
