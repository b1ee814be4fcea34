"""Keeps fine-tuning from forgetting, with no need for the old data.

Each inherited weight pays for its distance from where it started, in the L1 norm. So it stays
exactly there unless the new questions pull harder than that, and it returns once they stop.
The steps are orthant-wise, as in OWL-QN (Andrew and Gao, 2007).
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

# The anchor gives way while the answer loss is above this, and tightens again below it. Nearly all
# answers are right by then, and more confidence is not worth any old skill.
LEARNED_LOSS = 0.3
_WEAKEST, _SHARE_TO_GIVE_WAY = 0.01, 0.5  # of its strength, and of the run


class Anchor:
    def __init__(self, model: nn.Module, strength: float, steps: int) -> None:
        self._weights, self._strength = dict(model.named_parameters()), strength
        self._pace = 1 / (_SHARE_TO_GIVE_WAY * steps)
        self._starts: dict[str, Tensor] = {}
        self._slack = 0.0  # from 0 to 1

    def set_at(self, starts: Mapping[str, Tensor]) -> None:
        """By the names of the weights. NaN marks one that is free."""
        if self._strength:
            self._starts = {name: starts[name].to(it) for name, it in self._weights.items()}

    @contextmanager
    def holding(self, answer_loss: float) -> Iterator[None]:
        """Around the optimiser's step."""
        change = self._pace if answer_loss > LEARNED_LOSS else -self._pace
        self._slack = min(max(self._slack + change, 0.0), 1.0)
        pull, sides = self._strength * _WEAKEST**self._slack, {}
        for name, start in self._starts.items():
            if (gradient := (weight := self._weights[name]).grad) is None:
                continue
            away = (weight.detach() - start).nan_to_num().sign()
            resisted = torch.where(away == 0, -gradient.clamp(-pull, pull), pull * away)
            gradient += resisted * ~start.isnan()
            sides[name] = torch.where(away == 0, -gradient.sign(), away)
        yield
        for name, side in sides.items():  # none may cross its start, nor leave it unless pulled
            moved, start = self._weights[name].detach(), self._starts[name]
            moved.copy_(torch.where((moved - start) * side <= 0, start, moved))

    def tensors(self) -> dict[str, Tensor]:
        slack = torch.tensor(self._slack, dtype=torch.float64)
        return {"": slack, **self._starts} if self._starts else {}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        if self._strength:
            if any(tensors[name].shape != it.shape for name, it in self._weights.items()):
                raise ValueError("its anchor does not fit the weights")
            self.set_at(tensors)
            self._slack = float(tensors[""])
