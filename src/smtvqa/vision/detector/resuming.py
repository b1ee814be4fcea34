"""What an unfinished training keeps beside its file, so that the same command can resume."""

import json
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import nn

from smtvqa.core.errors import InputError
from smtvqa.core.files import remove_partial_files, replacing, write_file

_KEY, _MAPS = "key.txt", "features.bin"


class Unfinished:
    def __init__(self, out: Path, key: str) -> None:
        """`key` stands for the data and the settings."""
        self.folder, self._key = out.with_name(f"{out.name}.unfinished"), key
        key_file = self.folder / _KEY
        self.is_resumed = key_file.is_file()
        is_empty = not self.folder.exists() or not any(self.folder.glob("[!.]*"))
        if not (is_empty or (self.is_resumed and key_file.read_bytes() == key.encode())):
            raise InputError(
                f"{self.folder} holds a training with other boxes or settings. Repeat its command "
                "to finish it, or delete that folder to start anew."
            )

    def open(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        remove_partial_files(self.folder)
        write_file(self.folder / _KEY, self._key.encode())

    def remove(self) -> None:
        shutil.rmtree(self.folder)

    def maps(self, shape: tuple[int, ...], each: Iterable[torch.Tensor]) -> NDArray[np.float16]:
        """The backbone's features, on disk. `each` is read only if they are not there yet."""
        path = self.folder / _MAPS
        if not path.is_file() or path.stat().st_size != 2 * np.prod(shape):
            with replacing(path) as file:
                for map_HWC in each:
                    file.write(map_HWC.half().cpu().numpy().tobytes())
        return np.asarray(np.memmap(path, np.float16, "c", shape=shape))

    def save(
        self,
        name: str,
        step: int,
        network: nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
        rng: np.random.Generator,
    ) -> None:
        tensors = dict(network.state_dict())
        for number, optimizer in enumerate(optimizers):
            for place, state in optimizer.state_dict()["state"].items():
                tensors |= {f"{number}/{place}/{key}": it for key, it in state.items()}
        tensors = {key: it.cpu().contiguous() for key, it in tensors.items()}
        notes = {"step": str(step), "rng": json.dumps(rng.bit_generator.state)}
        write_file(self.folder / f"{name}.safetensors", safetensors.torch.save(tensors, notes))

    def restore(
        self,
        name: str,
        network: nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
        rng: np.random.Generator,
    ) -> int:
        """Returns the number of steps that are done."""
        if not (path := self.folder / f"{name}.safetensors").is_file():
            return 0
        try:
            with safetensors.safe_open(path, "pt") as file:
                notes = file.metadata()
            tensors = safetensors.torch.load_file(path)
            network.load_state_dict({key: it for key, it in tensors.items() if "/" not in key})
            for key in filter(lambda it: "/" in it, tensors):
                number, place, part = key.split("/")
                optimizer, tensor = optimizers[int(number)], tensors[key]
                weight = optimizer.param_groups[0]["params"][int(place)]
                # In the weight's own layout, so that sums keep their order.
                own = torch.empty_like(weight).copy_(tensor) if tensor.dim() else tensor.clone()
                optimizer.state[weight][part] = own
            rng.bit_generator.state = json.loads(notes["rng"])
            return int(notes["step"])
        except (LookupError, RuntimeError, ValueError, safetensors.SafetensorError) as error:
            raise InputError(f"{path} is damaged ({error}). Delete {self.folder}.") from error
