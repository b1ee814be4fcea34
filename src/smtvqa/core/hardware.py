"""The device and the number format that suit this machine."""

import importlib.util
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor

from smtvqa.core.settings import Settings

# Below this width, casting costs a CPU more than bfloat16 products save.
LEAST_WIDTH_FOR_CPU_BFLOAT16 = 128
_LARGEST_REUSED_BYTES = 31 << 20


def warm_up_allocator() -> None:
    """glibc unmaps each freed block that is the largest yet, which costs small models a tenth."""
    torch.empty(_LARGEST_REUSED_BYTES, dtype=torch.uint8)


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


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


def forked_randomness() -> AbstractContextManager[None]:
    """What the block draws leaves the numbers after it as they were."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    return torch.random.fork_rng(gpus)


def random_state(device: torch.device) -> Tensor:
    return torch.cuda.get_rng_state() if device.type == "cuda" else torch.get_rng_state()


def restore_random_state(state: Tensor, device: torch.device) -> None:
    torch.cuda.set_rng_state(state) if device.type == "cuda" else torch.set_rng_state(state)


def has_triton() -> bool:
    """Whether torch.compile can build kernels for this GPU, which also takes a C compiler."""
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    is_recent = torch.cuda.get_device_capability() >= (8, 0)
    return has_compiler and is_recent and importlib.util.find_spec("triton") is not None


def choose_precision(asked: str, device: torch.device, model: Settings) -> str:
    if asked != "auto":
        return asked
    is_wide = device.type == "cuda" or getattr(model, "width", 0) >= LEAST_WIDTH_FOR_CPU_BFLOAT16
    return "bfloat16" if is_wide and has_fast_bfloat16(device) else "float32"


def fastest_dtype() -> torch.dtype:
    """For a large pretrained network on the best device."""
    return torch.bfloat16 if has_fast_bfloat16(best_device()) else torch.float32


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))
