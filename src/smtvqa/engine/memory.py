"""How many questions fit into one pass, from what the model itself is seen to keep."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from smtvqa.batch import Batch
from smtvqa.data.batches import PassLimit
from smtvqa.data.encoded import EncodedSplit
from smtvqa.hardware import autocast, forked_randomness
from smtvqa.models import Model

_PROBED_REGIONS = (4, 12, 20)  # in steps of 8, to which a GPU pads
_COPIES_OF_THE_WEIGHTS = 6  # with their gradients, Adam's two means, and casts
_GPU_SHARE = 0.85
_CPU_BYTES = 1 << 30  # more gains a CPU no speed, and its system kills where a GPU would raise


def pass_limit(model: Model, data: EncodedSplit, most: int, precision: str) -> PassLimit:
    """For the longest question, with any number of regions. Pairs of them make it quadratic."""
    longest = np.argmax(data.token_counts * data.phrase_counts)
    one, two = (data.batch(np.full(count, longest)) for count in (1, 2))
    kept = [_kept_bytes(model, one, regions, precision) for regions in _PROBED_REGIONS]
    fixed = 2 * kept[0] - _kept_bytes(model, two, _PROBED_REGIONS[0], precision)
    polynomial = (
        np.polyfit(_PROBED_REGIONS, np.subtract(kept, fixed), 2).round().clip(min=(0, 0, 1))
    )
    return PassLimit(tuple(polynomial.tolist()), _budget(model), most)


def _budget(model: Model) -> float:
    """From the device's whole memory and not what is free, so that a run repeats."""
    device = next(model.parameters()).device
    state = _COPIES_OF_THE_WEIGHTS * sum(it.nbytes for it in model.parameters())
    if device.type == "cuda":
        return max(1, _GPU_SHARE * torch.cuda.get_device_properties(device).total_memory - state)
    return _CPU_BYTES + state


def _kept_bytes(model: Model, batch: Batch, regions: int, precision: str) -> int:
    """The batch, and what a forward pass keeps for the backward pass. The model stays as it was."""
    device = next(model.parameters()).device
    batch = batch.padded(batch.tokens_BW.shape[1], regions).to(device)
    batch = replace(batch, region_pad_BN=torch.zeros_like(batch.region_pad_BN))
    kept = {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    keep(batch.features_BNF)
    buffers = [it.clone() for it in model.buffers()]
    with (
        forked_randomness(),
        torch.enable_grad(),
        autocast(device, precision),
        torch.autograd.graph.saved_tensors_hooks(keep, lambda it: it),
    ):
        model(batch)
    for buffer, before in zip(model.buffers(), buffers, strict=True):
        buffer.copy_(before)
    return sum(it.nbytes() for it in kept.values())
