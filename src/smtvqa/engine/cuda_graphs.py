"""A narrow model's pass as CUDA graphs. Launched one by one, its kernels would leave a GPU idle."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from smtvqa.batch import Batch
from smtvqa.hardware import forked_randomness

MOST_WIDTH = 256
_TOKEN_STEP, _REGION_STEP = 8, 4

# From a batch and its targets to the losses. It leaves the gradients in tensors that stay.
Backward = Callable[[Batch, Tensor, Tensor], dict[str, Tensor]]


@dataclass(frozen=True)
class _Recording:
    graph: "torch.cuda.CUDAGraph"
    inputs: list[Tensor]
    losses: dict[str, Tensor]


class CudaGraphs:
    """One for each of a few shapes, to which batches are padded. They share their memory."""

    def __init__(self, backward: Backward) -> None:
        self._backward = backward
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self._recordings: dict[tuple[torch.Size, ...], _Recording] = {}

    def __call__(self, batch: Batch, answers_BK: Tensor, marks_BK: Tensor) -> dict[str, Tensor]:
        batch = in_few_shapes(batch)
        inputs = [*batch.tensors.values(), answers_BK, marks_BK]
        if (shapes := tuple(it.shape for it in inputs)) not in self._recordings:
            self._recordings[shapes] = self._record(batch, answers_BK, marks_BK)
        recording = self._recordings[shapes]
        for place, tensor in zip(recording.inputs, inputs, strict=True):
            place.copy_(tensor, non_blocking=True)
        recording.graph.replay()
        return recording.losses

    def _record(self, batch: Batch, answers_BK: Tensor, marks_BK: Tensor) -> _Recording:
        arguments = batch.to(torch.device("cuda")), answers_BK.cuda(), marks_BK.cuda()
        graph = torch.cuda.CUDAGraph()
        # A resumed run records at other steps, and has to draw the same numbers.
        with forked_randomness():
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):  # compiles and tunes, which a recording cannot
                self._backward(*arguments)
            with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                losses = self._backward(*arguments)
        return _Recording(graph, [*arguments[0].tensors.values(), *arguments[1:]], losses)


def in_few_shapes(batch: Batch) -> Batch:
    tokens, regions = batch.tokens_BW.shape[1], batch.region_pad_BN.shape[1]
    return batch.padded(tokens + -tokens % _TOKEN_STEP, regions + -regions % _REGION_STEP)
