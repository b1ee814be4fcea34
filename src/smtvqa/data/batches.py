"""The batches of a training run, cut in this process or ahead of time in others."""

import signal
from collections.abc import Generator
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset

from smtvqa import team
from smtvqa.batch import Batch
from smtvqa.data.encoded import EncodedSplit
from smtvqa.data.sampler import Sampler
from smtvqa.schema import Ints


class Part(NamedTuple):
    """The questions of one pass in one process."""

    rows: Ints
    batch: Batch
    share: float  # of the step's questions


class _Steps(Dataset[list[Part]]):
    def __init__(self, data: EncodedSplit, sampler: Sampler, passes: int) -> None:
        self._data, self._sampler = data, sampler
        self._passes, self._rank, self._processes = passes, team.rank(), team.size()

    def __getitem__(self, step: int) -> list[Part]:
        rows, parts = self._sampler.rows(step), []
        for first in range(0, min(len(rows), self._passes * self._processes), self._processes):
            own = rows[first + self._rank :: self._passes * self._processes]
            # The others wait for a process that has no question, so it runs one that counts for 0.
            shown = own if len(own) else rows[:1]
            parts.append(Part(shown, self._data.batch(shown), len(own) / len(rows)))
        return parts


def batches(
    data: EncodedSplit,
    sampler: Sampler,
    steps: range,
    workers: int,
    start_method: str | None = None,
    passes: int = 1,
) -> Generator[list[Part], None, None]:
    """This process's parts of each step. They do not depend on the number of workers."""
    loader = iter(
        DataLoader(
            _Steps(data, sampler, passes),
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            collate_fn=_as_it_is,
            worker_init_fn=_leave_interrupts_to_the_trainer,
            multiprocessing_context=start_method,
            generator=torch.Generator(),  # or the loader would draw from the run's numbers
        )
    )
    try:
        yield from loader
    finally:
        if workers:  # at exit Python would send them SIGTERM, and wait for good
            loader._shutdown_workers()  # type: ignore[attr-defined]


def _as_it_is(step: Any) -> Any:
    return step


def _leave_interrupts_to_the_trainer(_: int) -> None:
    for kind in (signal.SIGINT, signal.SIGTERM):  # a scheduler signals every process of a job
        signal.signal(kind, signal.SIG_IGN)
