"""The one error that users are meant to see."""

import difflib
import importlib.metadata
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

SKIP_ADVICE = "--skip-unusable goes on without them."
MOST_PROBLEMS_SHOWN = 100
# Only CUDA's allocator raises a class of its own. PyTorch's others raise RuntimeError.
_OUT_OF_MEMORY = re.compile("out of memory|allocate memory|enough memory|ALLOC_FAILED|bad_alloc")


class InputError(Exception):
    """Bad input. The message says what is wrong, where, and what to do."""


def meant_by(name: str, known: Iterable[str]) -> str | None:
    """The known name of which this may be a misspelling: about one letter in four may differ."""
    by_folded = {it.casefold(): it for it in known}
    nearest = difflib.get_close_matches(name.casefold(), list(by_folded), n=1, cutoff=0.75)
    return by_folded[nearest[0]] if nearest else None


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    names = sorted(known)
    hint = f" Did you mean {meant!r}?" if (meant := meant_by(name, names)) else ""
    return f"unknown {kind} {name!r}.{hint} Known: {', '.join(names)}."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(items: Sequence[str], separator: str = ", ", shown: int = 5) -> str:
    rest = [f"and {len(items) - shown:,} more"] if len(items) > shown else []
    return separator.join([*items[:shown], *rest])


def refuse(problems: Sequence[str], advice: str = "") -> None:
    """Raise all of the problems at once, if there are any."""
    if problems:
        count = [f"{len(problems):,} problems"] if len(problems) > 1 else []
        lines = [*count, first_few(problems, "\n", MOST_PROBLEMS_SHOWN), advice]
        raise InputError("\n".join(filter(None, lines)))


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Around any work, on any device."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        is_gpu = re.search("CUDA|CUBLAS|CUDNN", str(error))
        raise InputError(
            f"{'the GPU' if is_gpu else 'this computer'} ran out of memory. Stop other programs, "
            "or use a smaller model or fewer regions a picture. A run keeps its last checkpoint, "
            "and goes on with --resume."
        ) from error


@contextmanager
def missing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the import of an optional dependency."""
    try:
        yield
    except ImportError as error:
        # Its packages by name, for this works however smtvqa itself was installed.
        listed = [it.partition(";") for it in importlib.metadata.requires("smtvqa") or ()]
        wanted = [name.strip() for name, _, marker in listed if extra in re.findall(r"\w+", marker)]
        command = shlex.join([sys.executable, "-m", "pip", "install", *wanted])
        raise InputError(
            f"{purpose} needs the extra {extra!r}, and {error.name} is missing. Run: {command}"
        ) from error
