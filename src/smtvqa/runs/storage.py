"""A run's files: named tensors with notes, and the guards against a broken write."""

import json
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import safetensors
import safetensors.torch
from torch import Tensor

from smtvqa.core.errors import InputError
from smtvqa.core.files import remove_partial_files, write_file

# Named tensors in safetensors files, with notes.


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    # Copies, for safetensors refuses weights that are tied.
    packed = {name: it.detach().to("cpu", copy=True).contiguous() for name, it in tensors.items()}
    write_file(path, safetensors.torch.save(packed, {"notes": json.dumps(notes)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            notes = json.loads((file.metadata() or {}).get("notes", "{}"))
            return {name: file.get_tensor(name).clone() for name in file.keys()}, notes  # noqa: SIM118
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: not a readable checkpoint ({error})") from error


# What protects a run while it trains: from a second writer, and from being cut off mid-step.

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
