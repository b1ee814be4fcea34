"""The device and the number format that suit this machine."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from smtvqa.settings import Settings

# Below this width, casting costs a CPU more than bfloat16 products save.
LEAST_WIDTH_FOR_CPU_BFLOAT16 = 128


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def reuse_freed_memory() -> None:
    """Stop glibc from handing each freed tensor back, which costs a small model a quarter."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    """0 keeps PyTorch's number."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def choose_precision(asked: str, device: torch.device, model: Settings) -> str:
    if asked != "auto":
        return asked
    if device.type == "cuda":
        pays = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        wide = getattr(model, "width", 0) >= LEAST_WIDTH_FOR_CPU_BFLOAT16
        pays = wide and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if pays else "float32"
