"""Small operations along one axis."""

from torch import Tensor


def batch_last(tensor: Tensor) -> Tensor:
    return tensor.movedim(0, -1).contiguous()


def batch_first(tensor: Tensor) -> Tensor:
    return tensor.movedim(-1, 0)


def with_head_start(logits: Tensor, bias: float) -> Tensor:
    """Add `bias` to the first of the choices along axis 1."""
    head_start = logits.new_zeros(logits.shape[1], *[1] * (logits.dim() - 2))
    head_start[0] = bias
    return logits + head_start
