"""Moving the batch axis."""

from torch import Tensor


def batch_last(tensor: Tensor) -> Tensor:
    return tensor.movedim(0, -1).contiguous()


def batch_first(tensor: Tensor) -> Tensor:
    return tensor.movedim(-1, 0)
