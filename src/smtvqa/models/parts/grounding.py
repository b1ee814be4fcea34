"""Which words of a question mention which objects, as its program and its scene tell."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from smtvqa.batch import Batch
from smtvqa.models.parts.symbols import scenes_of
from smtvqa.programs.executor import LENIENT, IllPosed, SceneIndex
from smtvqa.programs.tokens import Node, nodes_of
from smtvqa.schema import ATTRIBUTES

_ANY_THING = "thing"
_MEANINGS = {value: value for values in ATTRIBUTES.values() for value in values} | {
    "tiny": "small",
    "big": "large",
    "matte": "rubber",
    "metallic": "metal",
    "shiny": "metal",
    "block": "cube",
    "ball": "sphere",
    **dict.fromkeys(("thing", "object", "anything"), _ANY_THING),
}


def mentions(batch: Batch, words: Sequence[str]) -> Tensor:
    """For each region, the tokens of the phrases that describe it, as (B, N, W).

    A run of filters belongs to the first free phrase that names exactly its values.
    """
    assert batch.programs
    meanings = [
        [_MEANINGS.get(words[it].removesuffix("s")) for it in row]
        for row in batch.tokens_BW.tolist()
    ]
    phrases: list[dict[int, set[str]]] = [{} for _ in meanings]
    for row, phrase, place in batch.phrases_BLW.nonzero().tolist():
        if meaning := meanings[row][place]:
            phrases[row].setdefault(phrase, set()).add(meaning)
    regions = batch.region_pad_BN.shape[1]
    links = []
    for row, (scene, program) in enumerate(zip(scenes_of(batch), batch.programs, strict=True)):
        for values, things in _descriptions(nodes_of(program), scene):
            fitting = (n for n, named in phrases[row].items() if named - {_ANY_THING} == values)
            if (phrase := next(fitting, None)) is not None:
                del phrases[row][phrase]
                links += [(row, thing, phrase) for thing in range(regions) if things >> thing & 1]
    is_linked_BNL = batch.features_BNF.new_zeros(len(meanings), regions, batch.phrases_BLW.shape[1])
    is_linked_BNL[batch.tokens_BW.new_tensor(links).view(-1, 3).unbind(1)] = 1
    return torch.bmm(is_linked_BNL, batch.phrases_BLW.float()) > 0


def _descriptions(nodes: Sequence[Node], scene: SceneIndex) -> Iterator[tuple[set[str], int]]:
    """The values of each whole run of filters, and the set that passes them."""
    results: list[Any] = []
    values: list[set[str]] = []
    for node in nodes:
        is_filter, arguments = (
            node.function.startswith("filter_"),
            [node.argument] * bool(node.argument),
        )
        for child in () if is_filter else node.children:
            if LENIENT[nodes[child].function].output == "set":
                yield values[child], results[child]
        try:
            results.append(
                LENIENT[node.function].run(
                    scene, *(results[it] for it in node.children), *arguments
                )
            )
        except (
            IllPosed,
            IndexError,
            TypeError,
        ):  # a detector missed the object, or the program is ill typed
            return
        values.append(values[node.children[0]] | {node.argument} if is_filter else set())
