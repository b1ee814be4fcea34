"""What protects a run while it trains: from a second writer, and from being cut off mid-step."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from smtvqa.errors import InputError
from smtvqa.files import remove_partial_files

LOCK = ".lock"


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    try:
        lock = filelock.FileLock(folder / LOCK, blocking=False).acquire()
    except filelock.Timeout as error:
        raise InputError(f"{folder} is being trained by another process") from error
    with lock:
        remove_partial_files(folder)
        yield


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], bool]]:
    """Turn Ctrl-C and SIGTERM into a flag, so that a step is never cut in two."""
    caught = threading.Event()

    def catch(kind: int, _: object) -> None:
        # A second Ctrl-C means now. A SIGTERM often comes twice, from a scheduler and a launcher.
        if caught.is_set() and kind == signal.SIGINT:
            raise KeyboardInterrupt
        caught.set()

    in_main_thread = threading.current_thread() is threading.main_thread()
    kinds = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = {kind: signal.signal(kind, catch) for kind in kinds}
    try:
        yield caught.is_set
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)
