"""The batches of a training run, cut in this process or ahead of time in others."""

import signal
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from smtvqa.batch import Batch
from smtvqa.data.encoded import EncodedSplit
from smtvqa.data.sampler import Sampler
from smtvqa.schema import Ints


class _Steps(Dataset[tuple[Ints, Batch]]):
    def __init__(self, data: EncodedSplit, sampler: Sampler) -> None:
        self._data, self._sampler = data, sampler

    def __getitem__(self, step: int) -> tuple[Ints, Batch]:
        rows = self._sampler.rows(step)
        return rows, self._data.batch(rows)


def batches(
    data: EncodedSplit,
    sampler: Sampler,
    steps: range,
    workers: int,
    start_method: str | None = None,
) -> Iterator[tuple[Ints, Batch]]:
    """Each step's rows and its batch. They do not depend on the number of workers."""
    return iter(
        DataLoader(
            _Steps(data, sampler),
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            collate_fn=_as_it_is,
            worker_init_fn=_leave_interrupts_to_the_trainer,
            multiprocessing_context=start_method,
            generator=torch.Generator(),  # or the loader would draw from the run's numbers
        )
    )


def _as_it_is(step: Any) -> Any:
    return step


def _leave_interrupts_to_the_trainer(_: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
