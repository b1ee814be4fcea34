"""The gradient of one step's questions: in one pass or several, in one process or several."""

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from smtvqa.core import distributed, hardware
from smtvqa.core.batch import Batch
from smtvqa.core.errors import counted, is_out_of_memory
from smtvqa.core.progress import say
from smtvqa.data.dataset import EncodedSplit, Part, Sampler, batches, pinned_ahead
from smtvqa.datasets.scoring import SoftTargets
from smtvqa.inference.forward import pass_limit
from smtvqa.models import Model
from smtvqa.runs.config import RunConfig

Named = dict[str, Tensor]


class _Losses(nn.Module):
    """A wrapper, so that DDP leaves the names of the model's weights as they are."""

    def __init__(self, model: Model, precision: str, feature_dropout: float) -> None:
        super().__init__()
        self.model, self._precision, self._feature_dropout = model, precision, feature_dropout

    def forward(self, batch: Batch, answers_BK: Tensor, marks_BK: Tensor) -> Named:
        if self.model.searches:
            best_B = answers_BK.gather(1, marks_BK.argmax(dim=1, keepdim=True))[:, 0]
            batch = replace(batch, answers_B=best_B)
        with hardware.autocast(answers_BK.device, self._precision):
            output = self.model(self._with_dropout(batch))
        self.excesses = output.excesses  # not returned, or DDP would join them to the pass's graph
        return {"answer": answer_loss(output.logits_BA, answers_BK, marks_BK), **output.losses}

    def take_excesses(self) -> Named:
        excesses, self.excesses = self.excesses, {}
        return excesses

    def _with_dropout(self, batch: Batch) -> Batch:
        """The same channels go throughout a picture, or its other regions would stand in."""
        if not self._feature_dropout:
            return batch
        features_BNF = batch.features_BNF
        kept_B1F = features_BNF.new_ones(len(features_BNF), 1, features_BNF.shape[2])
        kept_B1F = torch.nn.functional.dropout(kept_B1F, self._feature_dropout)
        return replace(batch, features_BNF=features_BNF.mul_(kept_B1F))


class Gradients:
    def __init__(
        self, model: Model, soft_targets: SoftTargets, precision: str, feature_dropout: float
    ) -> None:
        self.model, self.precision, self._soft_targets = model, precision, soft_targets
        self.device = next(model.parameters()).device
        self._own = _Losses(model, precision, feature_dropout)
        self._losses: nn.Module = self._own
        # A module network uses only the weights that its programs call.
        if distributed.world_size() > 1:
            self._losses = DistributedDataParallel(self._losses, find_unused_parameters=True)
        self._graphs: CudaGraphs | None = None

    def use_cuda_graphs(self, is_wanted: bool) -> None:
        """Each step must then be one pass of one process."""
        self.model.keeps_shapes = is_wanted
        self._graphs = CudaGraphs(self._whole_step) if is_wanted else None

    def compute(self, parts: Sequence[Part]) -> Named:
        """Leaves the gradient of all processes in the weights, and returns its losses."""
        if self._graphs:
            (part,) = parts
            return self._graphs(part.batch, *self._targets(part))
        self.model.zero_grad()
        sums: Named = {}
        excesses: Named = {}
        for part in parts:
            # The processes exchange gradients only in the last pass.
            is_last = part is parts[-1]
            is_held = isinstance(self._losses, DistributedDataParallel) and not is_last
            with self._losses.no_sync() if is_held else nullcontext():  # type: ignore[operator]
                targets = (it.to(self.device) for it in self._targets(part))
                losses = self._losses(part.batch.to(self.device), *targets)
                losses = {name: part.share * it for name, it in losses.items()}
                for name, excess in self._own.take_excesses().items():
                    excesses[name] = excesses.get(name, 0) + part.share * excess
                pooled = _pooled_losses(excesses) if is_last else {}
                _backward(losses | pooled)
            sums = {name: sums.get(name, 0) + it.detach() for name, it in losses.items()}
        totals = distributed.all_sum(torch.stack([*sums.values()]))
        return dict(zip(sums, totals, strict=True)) | _detached(pooled)

    def _whole_step(self, batch: Batch, answers_BK: Tensor, marks_BK: Tensor) -> Named:
        self.model.zero_grad(set_to_none=False)
        losses = self._own(batch, answers_BK, marks_BK) | _pooled_losses(self._own.take_excesses())
        _backward(losses)
        return _detached(losses)

    def _targets(self, part: Part) -> tuple[Tensor, Tensor]:
        answers_BK, marks_BK = self._soft_targets.answers_QK, self._soft_targets.marks_QK
        return torch.from_numpy(answers_BK[part.rows]), torch.from_numpy(marks_BK[part.rows])


def _backward(losses: Named) -> None:
    """Eq. 9. DDP takes a mean over the processes, and we want a sum."""
    (distributed.world_size() * torch.stack([*losses.values()]).sum()).backward()


def _pooled_losses(excesses: Named) -> Named:
    """Each has the value of all processes, and this process's part of the gradient."""
    return {
        name: (own - own.detach() + distributed.all_sum(own.detach())).abs().sum()
        for name, own in excesses.items()
    }


def _detached(losses: Named) -> Named:
    return {name: it.detach() for name, it in losses.items()}


def answer_loss(logits_BA: Tensor, answers_BK: Tensor, marks_BK: Tensor) -> Tensor:
    """Cross-entropy with each answer's share of the marks. Without any, a question adds 0."""
    shares_BK = marks_BK.float() / marks_BK.float().sum(dim=1, keepdim=True).clamp(min=1e-6)
    logs_BK = logits_BA.float().log_softmax(dim=1).gather(1, answers_BK.long().clamp(min=0))
    return -(shares_BK * logs_BK).sum() / len(logits_BA)


# How a step's questions go through the model: in how many passes, compiled, replayed or not.

# Weights times questions. Less is over before a GPU has made up for a minute of compiling.
_WORK_TO_COMPILE = 1e12


class Passes:
    def __init__(
        self,
        gradients: Gradients,
        data: EncodedSplit,
        config: RunConfig,
        generated: int,  # the number of such questions, which come last
    ) -> None:
        self._gradients, self._data = gradients, data
        model, settings = gradients.model, config.training
        self._total_steps = settings.total_steps(len(data) - generated)
        self._workers = settings.workers
        self._sampler = Sampler(
            data,
            steps=self._total_steps,
            batch_size=settings.batch_size,
            seed=settings.seed,
            curriculum=settings.curriculum,
            sort_window=settings.sort_window,
            generated=generated,
            generated_share=settings.generated_share,
        )
        self._batches: Generator[list[Part], None, None] | None = None

        own = math.ceil(settings.batch_size / distributed.world_size())
        most = math.ceil(own / settings.accumulate)
        model.speed_up(False, settings.recompute)  # a compiler would tune to the tiny probes
        self.limit = pass_limit(model, data, most, gradients.precision)

        suits_gpu = gradients.device.type == "cuda" and model.can_keep_shapes
        work = sum(it.numel() for it in model.parameters()) * own * self._total_steps
        pays = suits_gpu and work > _WORK_TO_COMPILE and hardware.has_triton()
        self._compiles = pays if settings.compile == "auto" else bool(settings.compile)
        model.speed_up(self._compiles, settings.recompute)

        is_narrow = getattr(config.model, "width", math.inf) <= MOST_GRAPH_WIDTH
        largest = float(np.polyval(self.limit.bytes_by_regions, data.region_counts.max()))
        # With room for the padding that graphs need.
        is_one_pass = most == settings.batch_size and 1.5 * most * largest < self.limit.budget
        gradients.use_cuda_graphs(
            suits_gpu and is_narrow and is_one_pass and not settings.recompute
        )

    def compute(self, step: int) -> dict[str, Tensor]:
        """As `Gradients.compute`. If memory runs out it starts again, with the same numbers."""
        device = self._gradients.device
        while True:
            if self._batches is None:
                steps = range(step, self._total_steps)
                self._batches = batches(
                    self._data, self._sampler, steps, self._workers, limit=self.limit
                )
                if device.type == "cuda":
                    self._batches = pinned_ahead(self._batches)
            parts, state = next(self._batches), hardware.random_state(device)
            try:
                return self._gradients.compute(parts)
            except (MemoryError, RuntimeError) as error:
                # The other processes would wait for an exchange that never comes.
                if (
                    not is_out_of_memory(error)
                    or distributed.world_size() > 1
                    or not self._economise(parts)
                ):
                    raise
            self.close()
            hardware.restore_random_state(state, device)

    def close(self) -> None:
        """Stops the processes that cut batches. The next step may then be any."""
        if self._batches:
            self._batches.close()
        self._batches = None

    def _economise(self, parts: list[Part]) -> bool:
        """Recomputing comes first, for smaller passes would draw other dropout masks."""
        model = self._gradients.model
        self._gradients.use_cuda_graphs(False)
        if any(not it.recompute for it in model.transformer_blocks):
            say("memory ran out, so activations are now computed again in the backward pass")
            model.speed_up(self._compiles, recompute=True)
        elif most := min(self.limit.most, max(len(it.rows) for it in parts)) // 2:
            say(f"memory ran out, so a pass now has at most {counted(most, 'question')}")
            self.limit = replace(self.limit, most=most)
        else:
            return False
        return True


# A narrow model's pass as CUDA graphs. Launched one by one, its kernels would leave a GPU idle.

MOST_GRAPH_WIDTH = 256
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
        with hardware.forked_randomness():
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):  # compiles and tunes, which a recording cannot
                self._backward(*arguments)
            with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                losses = self._backward(*arguments)
        return _Recording(graph, [*arguments[0].tensors.values(), *arguments[1:]], losses)


def in_few_shapes(batch: Batch) -> Batch:
    tokens, regions = batch.tokens_BW.shape[1], batch.region_pad_BN.shape[1]
    return batch.padded(tokens + -tokens % _TOKEN_STEP, regions + -regions % _REGION_STEP)
