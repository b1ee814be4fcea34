"""The processes that torchrun started. Outside `distributed`, each process works alone."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from smtvqa.core.errors import InputError

_Value = TypeVar("_Value")
_PATIENCE = timedelta(hours=12)  # the others wait while the main process prepares data
_patient_groups: list[Any] = []  # one within `distributed`. The user's own group is not ours to use


@contextmanager
def distributed() -> Iterator[None]:
    """Under torchrun, all processes share each `train`, `evaluate` and `predict` in the block.

    Each must make the same calls. Only the first prints, and writes results.
    """
    if world_size() > 1 or not dist.is_available() or not dist.is_torchelastic_launched():
        yield
        return
    with ExitStack() as stack:
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend)
        stack.callback(dist.destroy_process_group)
        _patient_groups.append(dist.new_group(backend="gloo", timeout=_PATIENCE))
        stack.callback(_patient_groups.pop)
        if not is_main():
            nowhere = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
            stack.enter_context(redirect_stdout(nowhere))
            stack.enter_context(redirect_stderr(nowhere))
        yield


def world_size() -> int:
    return dist.get_world_size() if _patient_groups else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def is_main() -> bool:
    return rank() == 0


def all_sum(tensor: Tensor) -> Tensor:
    """The sum over all processes, which each of them must ask for."""
    if world_size() == 1:
        return tensor
    summed = tensor.detach().clone()
    dist.all_reduce(summed)
    return summed


def all_merged(own: dict[int, _Value]) -> dict[int, _Value]:
    """The entries of all processes, which each of them must ask for."""
    if world_size() == 1:
        return own
    parts = [own] * world_size()
    dist.all_gather_object(parts, own, _patient_groups[-1])
    return {key: value for part in parts for key, value in part.items()}


def barrier() -> None:
    all_sum(torch.zeros(1))


@contextmanager
def main_first() -> Iterator[None]:
    """The others then find its work in the cache. None goes on until all are through."""
    if world_size() == 1:
        yield
        return
    if not is_main():
        _wait_for_all(has_failed=False)
    try:
        yield
    except Exception:
        _wait_for_all(has_failed=True)
        raise
    if is_main():
        _wait_for_all(has_failed=False)
    _wait_for_all(has_failed=False)


def _wait_for_all(has_failed: bool) -> None:
    dist.all_reduce(failures := torch.tensor([int(has_failed)]), group=_patient_groups[-1])
    if failures and not has_failed:
        raise InputError("another process stopped, and says why")
