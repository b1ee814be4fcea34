"""The words of English questions, and their parses. spaCy is imported only for the parses."""

import asyncio
import errno
import importlib.util
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from smtvqa.core.errors import InputError
from smtvqa.core.files import (
    cache_entry,
    cache_folder,
    file_digest,
    file_digests,
    read_json,
    short_hash,
)
from smtvqa.core.progress import say
from smtvqa.core.schema import Parse

if TYPE_CHECKING:
    from spacy.language import Language

QUESTIONS_PER_BLOCK = 2000
FEWEST_BLOCKS_FOR_WORKERS = 5  # each worker spends seconds on importing spaCy
_UNUSED_PIPES = ("attribute_ruler", "lemmatizer", "ner", "senter", "tagger")

# Runs store this in place of a parser's name, so it has to change when the pattern does.
SPLITTER = "words-1"
_PIECE = re.compile(r"\w+?(?=n't\b)|n't\b|'(?:s|re|ve|ll|d|m)\b|\d+\.\d+|\w+|\S")


def split_words(text: str) -> list[str]:
    """For a model that reads no parse. Marks, "n't" and "'s" stand apart, and none has a space."""
    return _PIECE.findall(text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def parsers_words(text: str) -> list[str]:
    """As a parse has them, in a hundredth of its time."""
    return [it.lower_ for it in _pipeline(locate_parser()).tokenizer(text)]


def parse_in_blocks(questions: Sequence[str]) -> Iterator[list[Parse]]:
    """Parses in the order of the questions, from all cores where that pays."""
    folder = locate_parser()
    starts = range(0, len(questions), QUESTIONS_PER_BLOCK)
    blocks = (questions[start : start + QUESTIONS_PER_BLOCK] for start in starts)
    if len(starts) < FEWEST_BLOCKS_FOR_WORKERS:
        return (_parse(folder, block) for block in blocks)
    from joblib import Parallel, delayed  # slow to import

    return Parallel(-1, return_as="generator")(delayed(_parse)(folder, block) for block in blocks)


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


# Finds spaCy's English model, and fetches it if need be.

NAME, VERSION = "en_core_web_sm", "3.8.0"
_CHANNEL = "conda-forge"
_CONDA_SPEC = f"spacy-model-{NAME} =={VERSION}"  # the model is not on PyPI
_CONDA_SHA256 = bytes.fromhex("27649bd0e680285e186c71d8e3e7ac393a6ead2b857b5fb45e391579280e4121")
_FILES_DIGEST = "4f4616d60deb0aab1e30f9ca"  # of the model in that archive, by `_digest_of`


def parser_identity(reads_parses: bool = True) -> str:
    """The name and version of what would cut questions into words here."""
    if not reads_parses:
        return SPLITTER
    folder = _chosen_or_installed()
    if folder is None:
        return f"{NAME}-{VERSION}"
    meta = read_json(folder / "meta.json")
    try:
        return f"{meta['lang']}_{meta['name']}-{meta['version']}"
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder / 'meta.json'} lacks a lang, a name or a version") from error


def locate_parser() -> Path:
    return _chosen_or_installed() or _checked(cache_folder() / "parser" / f"{NAME}-{VERSION}")


@cache  # once a process, for it takes half as long as an answer
def _checked(package: Path) -> Path:
    model = package / "site-packages" / NAME / f"{NAME}-{VERSION}"
    if os.path.lexists(package) and _digest_of(model) != _FILES_DIGEST:
        say(f"the parser in {package} is not the published one")
        shutil.rmtree(package, ignore_errors=True)
        if os.path.lexists(package):
            raise PermissionError(errno.EACCES, "its parser cannot be removed", package)
    if not os.path.lexists(package):
        say(f"fetching spaCy's {NAME} {VERSION} from conda-forge")
        with cache_entry(package) as scratch:
            try:
                # A thread of its own, because a notebook's thread already runs an event loop.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(asyncio.run, _download(scratch)).result()
            except Exception as error:  # rattler's errors share no other base
                raise InputError(
                    f"could not fetch the parser model ({error}). Install it with "
                    f"`python -m spacy download {NAME}`, or set SMTVQA_PARSER to its folder."
                ) from error
    return model


def _chosen_or_installed() -> Path | None:
    if chosen := os.environ.get("SMTVQA_PARSER"):
        if not (Path(chosen) / "config.cfg").is_file():
            raise InputError(f"SMTVQA_PARSER={chosen} is no spaCy pipeline: it has no config.cfg")
        return Path(chosen)
    spec = importlib.util.find_spec(NAME)
    if spec is None or spec.origin is None:
        return None
    return next(Path(spec.origin).parent.glob(f"{NAME}-{VERSION}"), None)


def _digest_of(model: Path) -> str:
    names = sorted(it.relative_to(model).as_posix() for it in model.rglob("*") if it.is_file())
    return short_hash(names, file_digests(model / name for name in names))


async def _download(folder: Path) -> None:
    from rattler import Client, Gateway
    from rattler.package_streaming import download_to_path, extract

    with tempfile.TemporaryDirectory(dir=folder) as work:
        gateway = Gateway(cache_dir=Path(work))
        found = await gateway.query([_CHANNEL], ["noarch"], [_CONDA_SPEC], recursive=False)
        listed = [it for channel in found for it in channel if it.sha256 == _CONDA_SHA256]
        if not listed:
            raise LookupError("conda-forge lists no build with the expected checksum")
        # rattler takes a checksum, but does not enforce it.
        await download_to_path(Client(), listed[0].url, archive := Path(work, "model.conda"))
        if file_digest(archive) != _CONDA_SHA256.hex():
            raise ValueError(f"{listed[0].url} does not have the expected checksum")
        extract(archive, folder)


# Tells questions in another language from English ones, however short or misspelt those are.

_FOREIGN_SHARE = 0.2
# Terse English that is full of names or Latin still gets about 1%.
_LEAST_CHANCE_OF_ENGLISH = 0.005
_WORD = re.compile(r"[^\W\d_]+")
_ONLY_ENGLISH = re.compile(
    r"\b(the|what|which|how|many|where|who|why|there|this|that|these|does|any|with)\b",
    re.IGNORECASE,
)


def foreign_places(questions: Sequence[str], known: Collection[str] = ()) -> list[int]:
    """Those that are not English, if many are. One whose words are mostly `known` is let be."""
    # Chinese has no spaces, so in other scripts a known first letter has to do.
    known = {*known, *(letter for word in known for letter in word if not _is_latin(letter))}
    doubtful = [n for n, question in enumerate(questions) if _is_doubtful(question, known)]
    if len(doubtful) <= _FOREIGN_SHARE * len(questions):
        return []
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    rank = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True).rank
    found = [n for n in doubtful if dict(rank(questions[n]))["en"] < _LEAST_CHANCE_OF_ENGLISH]
    return found if len(found) > _FOREIGN_SHARE * len(questions) else []


def _is_doubtful(question: str, known: Collection[str]) -> bool:
    words = _WORD.findall(question.lower())
    is_too_short = len(words) < 3 and all(map(_is_latin, words))
    is_known = sum((it if _is_latin(it) else it[0]) in known for it in words) > len(words) / 2
    return not (is_too_short or is_known or _ONLY_ENGLISH.search(question))


def _is_latin(word: str) -> bool:
    return max(word) < "\N{LATIN SMALL LETTER TURNED A}"  # the first after the Latin blocks
