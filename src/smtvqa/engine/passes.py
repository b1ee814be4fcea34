"""How a step's questions go through the model: in how many passes, compiled, replayed or not."""

import math
from collections.abc import Generator
from dataclasses import replace

import numpy as np
from torch import Tensor

from smtvqa import hardware, team
from smtvqa.data.batches import Part, batches, pinned_ahead
from smtvqa.data.encoded import EncodedSplit
from smtvqa.data.sampler import Sampler
from smtvqa.engine import cuda_graphs
from smtvqa.engine.gradients import Gradients
from smtvqa.engine.memory import pass_limit
from smtvqa.engine.recipe import Recipe
from smtvqa.errors import counted, is_out_of_memory
from smtvqa.progress import say

# Weights times questions. Less is over before a GPU has made up for a minute of compiling.
_WORK_TO_COMPILE = 1e12


class Passes:
    def __init__(self, gradients: Gradients, data: EncodedSplit, recipe: Recipe) -> None:
        self._gradients, self._data = gradients, data
        model, settings = gradients.model, recipe.training
        self._total_steps, self._workers = settings.total_steps(len(data)), settings.workers
        self._sampler = Sampler(
            data,
            steps=self._total_steps,
            batch_size=settings.batch_size,
            seed=settings.seed,
            curriculum=settings.curriculum,
            sort_window=settings.sort_window,
        )
        self._batches: Generator[list[Part], None, None] | None = None

        own = math.ceil(settings.batch_size / team.size())
        most = math.ceil(own / settings.accumulate)
        model.speed_up(False, settings.recompute)  # a compiler would tune to the tiny probes
        self.limit = pass_limit(model, data, most, gradients.precision)

        suits_gpu = gradients.device.type == "cuda" and model.can_keep_shapes
        work = sum(it.numel() for it in model.parameters()) * own * self._total_steps
        pays = suits_gpu and work > _WORK_TO_COMPILE and hardware.has_triton()
        self._compiles = pays if settings.compile == "auto" else bool(settings.compile)
        model.speed_up(self._compiles, settings.recompute)

        is_narrow = getattr(recipe.model, "width", math.inf) <= cuda_graphs.MOST_WIDTH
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
                # The other processes of a team would wait for an exchange that never comes.
                if not is_out_of_memory(error) or team.size() > 1 or not self._economise(parts):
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
        elif most := max(len(it.rows) for it in parts) // 2:
            say(f"memory ran out, so a pass now has at most {counted(most, 'question')}")
            self.limit = replace(self.limit, most=most)
        else:
            return False
        return True
