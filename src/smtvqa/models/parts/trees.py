"""Runs the programs of a batch together: nodes that can share a module call wait for each other."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from smtvqa.programs.tokens import Node


class Call(NamedTuple):
    rows: list[int]  # each node's question
    nodes: list[Node]
    children: list[list[Tensor]]  # each node's children's results


def run_trees(
    trees: Sequence[Sequence[Node]],
    kind: Callable[[Node], Hashable],
    module: Callable[[Call], Tensor],
) -> Tensor:
    """Each root's result. `module` gets nodes of one kind, and returns a row for each."""
    results: dict[tuple[int, int], Tensor] = {}
    for group in _groups(trees, kind):
        rows, nodes = [row for row, _ in group], [trees[row][place] for row, place in group]
        children = [
            [results.pop((row, it)) for it in node.children]
            for row, node in zip(rows, nodes, strict=True)
        ]
        results.update(zip(group, module(Call(rows, nodes, children)).unbind(), strict=True))
    return torch.stack([results[row, len(tree) - 1] for row, tree in enumerate(trees)])


def _groups(
    trees: Sequence[Sequence[Node]], kind: Callable[[Node], Hashable]
) -> Iterator[list[tuple[int, int]]]:
    """Of the kinds with nodes that are ready, the furthest from the roots goes first."""
    parents, depths, missing = {}, {}, {}
    ready = defaultdict(list)
    for row, tree in enumerate(trees):
        depths[row, len(tree) - 1] = 0
        for place in reversed(range(len(tree))):
            missing[row, place] = len(tree[place].children)
            for child in tree[place].children:
                parents[row, child], depths[row, child] = (row, place), depths[row, place] + 1
            if not tree[place].children:
                ready[kind(tree[place])].append((row, place))
    while ready:
        group = ready.pop(
            max(ready, key=lambda it: sum(map(depths.__getitem__, ready[it])) / len(ready[it]))
        )
        yield group
        for parent in (parents[it] for it in group if it in parents):
            missing[parent] -= 1
            if not missing[parent]:
                ready[kind(trees[parent[0]][parent[1]])].append(parent)
