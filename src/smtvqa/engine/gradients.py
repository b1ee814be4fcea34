"""The gradient of one step's questions, whether they go in one pass, in several, or to a team."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from smtvqa import team
from smtvqa.batch import Batch
from smtvqa.data.batches import Part
from smtvqa.engine.cuda_graphs import CudaGraphs
from smtvqa.hardware import autocast
from smtvqa.models import Model
from smtvqa.scoring.rule import Credits

Named = dict[str, Tensor]


class _Losses(nn.Module):
    """A wrapper, so that DDP leaves the names of the model's weights as they are."""

    def __init__(self, model: Model, precision: str, feature_dropout: float) -> None:
        super().__init__()
        self.model, self._precision, self._feature_dropout = model, precision, feature_dropout

    def forward(self, batch: Batch, answers_BK: Tensor, marks_BK: Tensor) -> Named:
        with autocast(answers_BK.device, self._precision):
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
        self, model: Model, credits: Credits, precision: str, feature_dropout: float
    ) -> None:
        self.model, self.precision, self._credits = model, precision, credits
        self.device = next(model.parameters()).device
        self._own = _Losses(model, precision, feature_dropout)
        self._losses: nn.Module = self._own
        if team.size() > 1:  # a module network uses only the weights that its programs call
            self._losses = DistributedDataParallel(self._losses, find_unused_parameters=True)
        self._graphs: CudaGraphs | None = None

    def use_cuda_graphs(self, is_wanted: bool) -> None:
        """Each step must then be one pass of one process."""
        self.model.keeps_shapes = is_wanted
        self._graphs = CudaGraphs(self._whole_step) if is_wanted else None

    def compute(self, parts: Sequence[Part]) -> Named:
        """Leaves the whole team's gradient in the weights, and returns its losses."""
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
        totals = team.total(torch.stack([*sums.values()]))
        return dict(zip(sums, totals, strict=True)) | _detached(pooled)

    def _whole_step(self, batch: Batch, answers_BK: Tensor, marks_BK: Tensor) -> Named:
        self.model.zero_grad(set_to_none=False)
        losses = self._own(batch, answers_BK, marks_BK) | _pooled_losses(self._own.take_excesses())
        _backward(losses)
        return _detached(losses)

    def _targets(self, part: Part) -> tuple[Tensor, Tensor]:
        answers_BK, marks_BK = self._credits.answers_QK, self._credits.marks_QK
        return torch.from_numpy(answers_BK[part.rows]), torch.from_numpy(marks_BK[part.rows])


def _backward(losses: Named) -> None:
    """Eq. 9. DDP takes a mean over the processes, and we want a sum."""
    (team.size() * torch.stack([*losses.values()]).sum()).backward()


def _pooled_losses(excesses: Named) -> Named:
    """Each has the team's value, and this process's part of the gradient."""
    return {
        name: (own - own.detach() + team.total(own.detach())).abs().sum()
        for name, own in excesses.items()
    }


def _detached(losses: Named) -> Named:
    return {name: it.detach() for name, it in losses.items()}


def answer_loss(logits_BA: Tensor, answers_BK: Tensor, marks_BK: Tensor) -> Tensor:
    """Cross-entropy with each answer's share of the marks. Without any, a question adds 0."""
    shares_BK = marks_BK.float() / marks_BK.float().sum(dim=1, keepdim=True).clamp(min=1e-6)
    logs_BK = logits_BA.float().log_softmax(dim=1).gather(1, answers_BK.long().clamp(min=0))
    return -(shares_BK * logs_BK).sum() / len(logits_BA)
