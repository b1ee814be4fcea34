"""A model's answers for a whole split, in passes that fit into memory."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from smtvqa.core import distributed
from smtvqa.core.batch import Batch, Output
from smtvqa.core.errors import InputError, is_out_of_memory
from smtvqa.core.hardware import autocast, forked_randomness
from smtvqa.core.schema import Floats, Ints
from smtvqa.data.dataset import EncodedSplit, PassLimit
from smtvqa.models import Model

BATCH_SIZE = 128
_FEW_REGIONS = 256  # in one pass. To measure what they take would cost more than the pass
Inspect = Callable[[Ints, Batch, Output], None]  # sees each pass, with the rows of its questions


def answer_chances(output: Output) -> torch.Tensor:
    chances_BA = output.logits_BA.softmax(dim=-1)  # a logit of -inf only rules its answer out
    if chances_BA.isnan().any():
        raise InputError("the model's output is not finite. Train with a lower learning_rate.")
    return chances_BA


@torch.no_grad()
def likeliest_answers(
    model: Model,
    data: EncodedSplit,
    batch_size: int = BATCH_SIZE,
    inspect: Inspect | None = None,
    is_shared: bool = True,
    limit: PassLimit | None = None,  # where one has been measured already
) -> tuple[Ints, Floats]:
    """Each question's answer as a column for `Vocabulary.answer_at`, and its probability.

    Always in float32, so that an answer does not depend on its batch or on the machine's formats.
    With `is_shared`, torchrun's processes divide the work, and so all of them must call it.
    """
    if batch_size < 1:
        raise InputError(f"batch_size must be at least 1, not {batch_size}")
    device = next(model.parameters()).device
    answers, confidences = np.zeros(len(data), np.int64), np.zeros(len(data), np.float32)
    was_training = model.training
    model.eval()
    try:
        if not limit and len(data) > 1 and len(data) * data.region_counts.max() > _FEW_REGIONS:
            limit = pass_limit(model, data, batch_size, "float32")
        waiting = (limit or PassLimit(most=batch_size)).cut(data, np.arange(len(data)))
        if is_shared:
            waiting = waiting[distributed.rank() :: distributed.world_size()]
        while waiting:
            rows = waiting.pop()
            try:
                output = model(batch := data.batch(rows).to(device))
                best = answer_chances(output).max(dim=-1)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error) or len(rows) == 1:
                    raise
                waiting += np.array_split(rows, 2)
                continue
            answers[rows], confidences[rows] = best.indices.cpu().numpy(), best.values.cpu().numpy()
            if inspect:
                inspect(rows, batch, output)
            del batch, output  # or they would take memory from the next pass
    finally:
        model.train(was_training)
    if is_shared:  # each question was one process's, and is 0 in the others
        answers, confidences = (
            distributed.all_sum(torch.from_numpy(it)).numpy() for it in (answers, confidences)
        )
    return answers, confidences


# How many questions fit into one pass, from what the model itself is seen to keep.

_PROBED_REGIONS = (4, 12, 20)  # in steps of 8, to which a GPU pads
_COPIES_OF_THE_WEIGHTS = 6  # with their gradients, Adam's two means, and casts
_GPU_SHARE = 0.85
_CPU_BYTES = 1 << 29  # more gains a CPU no speed, and its system kills where a GPU would raise


def pass_limit(model: Model, data: EncodedSplit, most: int, precision: str) -> PassLimit:
    """For the longest question, with any number of regions. Pairs of them make it quadratic."""
    longest = np.argmax(data.token_counts * data.phrase_counts)
    two, three = (data.batch(np.full(count, longest)) for count in (2, 3))  # batch norm fails on 1
    kept = [_kept_bytes(model, two, regions, precision) for regions in _PROBED_REGIONS]
    fixed = 3 * kept[0] - 2 * _kept_bytes(model, three, _PROBED_REGIONS[0], precision)
    polynomial = (
        np.polyfit(_PROBED_REGIONS, np.subtract(kept, fixed) / 2, 2).round().clip(min=(0, 0, 1))
    )
    polynomial[0] += model.bytes_a_pair * data.most_together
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
    if model.searches:
        batch = replace(batch, answers_B=torch.zeros_like(batch.phrase_count_B) - 1)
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
