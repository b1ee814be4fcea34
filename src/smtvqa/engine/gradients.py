"""The gradient of one step's questions, whether they go in one pass, in several, or to a team."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from smtvqa import team
from smtvqa.batch import Batch
from smtvqa.data.batches import Part
from smtvqa.models import Model
from smtvqa.scoring.rule import Credits


class _Losses(nn.Module):
    """A wrapper, so that DDP leaves the names of the model's weights as they are."""

    def __init__(self, model: Model, precision: str) -> None:
        super().__init__()
        self.model, self._is_narrow = model, precision == "bfloat16"

    def forward(self, batch: Batch, answers_BK: Tensor, marks_BK: Tensor) -> dict[str, Tensor]:
        with torch.autocast(answers_BK.device.type, torch.bfloat16, enabled=self._is_narrow):
            output = self.model(batch)
        return {"answer": answer_loss(output.logits_BA, answers_BK, marks_BK), **output.losses}


class Gradients:
    def __init__(
        self, model: Model, credits: Credits, precision: str, feature_dropout: float
    ) -> None:
        self._model, self._credits, self._feature_dropout = model, credits, feature_dropout
        self._device = next(model.parameters()).device
        self._losses: nn.Module = _Losses(model, precision)
        if team.size() > 1:  # a module network uses only the weights that its programs call
            self._losses = DistributedDataParallel(self._losses, find_unused_parameters=True)

    def compute(self, parts: Sequence[Part]) -> dict[str, Tensor]:
        """Leaves the whole team's gradient in the weights, and returns its losses."""
        self._model.zero_grad()
        sums = torch.zeros((), device=self._device)
        for part in parts:
            # The processes exchange gradients only in the last pass.
            is_held = isinstance(self._losses, DistributedDataParallel) and part is not parts[-1]
            with self._losses.no_sync() if is_held else nullcontext():  # type: ignore[operator]
                losses = self._losses_of(part)
                stacked = part.share * torch.stack(list(losses.values()))
                # Eq. 9. DDP takes a mean over the processes, and we want a sum.
                (team.size() * stacked.sum()).backward()
            sums = sums + stacked.detach()
        return dict(zip(losses, team.total(sums), strict=True))

    def _losses_of(self, part: Part) -> dict[str, Tensor]:
        answers_BK, marks_BK = (
            torch.from_numpy(it[part.rows]).to(self._device)
            for it in (self._credits.answers_QK, self._credits.marks_QK)
        )
        if team.size() > 1:
            self._model.pooled = partial(_team_mean, part.share)
        return self._losses(self._with_dropout(part.batch.to(self._device)), answers_BK, marks_BK)

    def _with_dropout(self, batch: Batch) -> Batch:
        """The same channels go throughout a picture, or its other regions would stand in."""
        if not self._feature_dropout:
            return batch
        features_BNF = batch.features_BNF
        kept_B1F = features_BNF.new_ones(len(features_BNF), 1, features_BNF.shape[2])
        kept_B1F = torch.nn.functional.dropout(kept_B1F, self._feature_dropout)
        return replace(batch, features_BNF=features_BNF.mul_(kept_B1F))


def _team_mean(share: float, mean: Tensor) -> Tensor:
    """The team's value with this process's gradient. Weighted by the shares, those add up."""
    sums = team.total(share * torch.cat([mean.detach().flatten(), mean.new_ones(1)]))
    return mean - mean.detach() + (sums[:-1] / sums[-1].clamp(min=1e-12)).view_as(mean)


def answer_loss(logits_BA: Tensor, answers_BK: Tensor, marks_BK: Tensor) -> Tensor:
    """Cross-entropy with each answer's share of the marks. Without any, a question adds 0."""
    shares_BK = marks_BK.float() / marks_BK.float().sum(dim=1, keepdim=True).clamp(min=1e-6)
    logs_BK = logits_BA.float().log_softmax(dim=1).gather(1, answers_BK.long().clamp(min=0))
    return -(shares_BK * logs_BK).sum() / len(logits_BA)
