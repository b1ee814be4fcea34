"""Progress on standard error: a bar in a terminal, an occasional line in a log."""

import sys
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Self

from rich import progress
from rich.console import Console

from smtvqa.core.errors import SKIP_ADVICE, first_few, refuse

SECONDS_BETWEEN_LINES = 20


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def refuse_or_skip(problems: Sequence[str], skip: bool, things: str) -> None:
    if not skip:
        refuse(problems, SKIP_ADVICE)
    if problems:
        say(f"unusable {things}: {len(problems):,}\n" + first_few(problems, "\n", shown=10))


class Progress:
    def __init__(self, label: str, total: int | None, done: int = 0) -> None:
        self._label, self._total = label, total
        self._done = self._done_at_start = done
        self._started = self._last_line = time.monotonic()
        console = Console(stderr=True)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left  {task.fields[note]}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task(label, total=total, completed=done, note="")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self, amount: int = 1, note: str = "") -> None:
        self._done += amount
        self._bar.update(self._task, completed=self._done, note=note)
        now = time.monotonic()
        if self._bar.disable and now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            if self._total is None:
                say(f"{self._label} {self._done:,}")
                return
            seconds_each = (now - self._started) / (self._done - self._done_at_start)
            left = timedelta(seconds=round(seconds_each * (self._total - self._done)))
            say(f"{self._label} {self._done:,}/{self._total:,}, {left} left  {note}".rstrip())
