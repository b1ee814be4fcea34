"""Muon (Jordan et al., 2024): momentum, with each matrix's update made nearly orthogonal.

PyTorch's own always works in bfloat16, which can cost a small model a quarter of a CPU step.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.95
ADAM_UPDATE_RMS = 0.2  # updates are scaled to this, so that one learning rate serves both
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            if matrix.grad is None:
                continue
            if not self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
            mean = self.state[matrix]["momentum"]
            ahead = matrix.grad.lerp(mean.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM)
            update = _orthogonal(ahead.flatten(1))  # a convolution has a row for each filter
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            pace = group["lr"] * ADAM_UPDATE_RMS * max(update.shape) ** 0.5
            matrix.sub_(update.reshape_as(matrix), alpha=pace)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Newton-Schulz steps, which bring every singular value near 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(
            gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix
