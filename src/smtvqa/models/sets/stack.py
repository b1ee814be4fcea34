"""The sets that wait while another is built, each to be intersected or united with it."""

import torch
from torch import Tensor

# "and" and "or" first put the set aside and start anew, and "close" then merges the latest one in.
# Unlike the operators, they are the same in every run.
MOVES = ("none", "and", "or", "close")


class SetStack:
    """K stacks for each of B questions. Moves are masks of 0 and 1, never blends."""

    def __init__(self, everything_NKB: Tensor, depth: int) -> None:
        self._levels_SKB = torch.arange(depth, device=everything_NKB.device)[:, None, None]
        self._sets_SNKB = everything_NKB.expand(depth, -1, -1, -1)
        self.size_KB = torch.zeros_like(everything_NKB.sum(dim=0))
        self._is_union_SKB = self.size_KB.expand(depth, -1, -1)

    def push(self, set_NKB: Tensor, pushes_KB: Tensor, is_union_KB: Tensor) -> None:
        slot_SKB = (self._levels_SKB == self.size_KB) * pushes_KB
        self._sets_SNKB = self._sets_SNKB.lerp(set_NKB, slot_SKB[:, None])
        self._is_union_SKB = self._is_union_SKB.lerp(is_union_KB, slot_SKB)
        self.size_KB = self.size_KB + pushes_KB

    def top(self) -> Tensor:
        """The latest waiting set. An empty stack gives the empty set."""
        return (self._sets_SNKB * self._at_top()[:, None]).sum(dim=0)

    def close(self, set_NKB: Tensor, closes_KB: Tensor) -> Tensor:
        """Where `closes_KB` is 1, take the latest waiting set and merge it into this one."""
        closes_KB = closes_KB * (self.size_KB > 0)
        is_union_KB = (self._is_union_SKB * self._at_top()).sum(dim=0)
        merged_NKB = _merge(set_NKB, self.top(), is_union_KB, closes_KB)
        self.size_KB = self.size_KB - closes_KB
        return merged_NKB

    def merged_with_all(self, set_NKB: Tensor) -> Tensor:
        for level in reversed(range(int(self.size_KB.max()))):
            waits_KB = (self.size_KB > level).float()
            set_NKB = _merge(set_NKB, self._sets_SNKB[level], self._is_union_SKB[level], waits_KB)
        return set_NKB

    def clear(self, clears_B: Tensor) -> None:
        self.size_KB = self.size_KB * ~clears_B

    def _at_top(self) -> Tensor:
        return self._levels_SKB == self.size_KB - 1


def _merge(a_NKB: Tensor, b_NKB: Tensor, is_union_KB: Tensor, merges_KB: Tensor) -> Tensor:
    """Intersection is ab, and union is a + b - ab."""
    union_KB = is_union_KB * merges_KB
    own_NKB = torch.addcmul(1 - merges_KB + union_KB, merges_KB - 2 * union_KB, b_NKB)
    return torch.addcmul(union_KB * b_NKB, a_NKB, own_NKB)
