"""What SMT's oracles are told (Sec. 4.5): a function and an argument for each layer."""

from torch import Tensor

from smtvqa.batch import Batch
from smtvqa.programs import tokens
from smtvqa.programs.tokens import FUNCTION_NAMES, Node, nodes_of
from smtvqa.schema import ATTRIBUTES

ARGUMENTS = (*tokens.ARGUMENTS, *ATTRIBUTES)
_PAD = (len(FUNCTION_NAMES), len(ARGUMENTS))


def told(batch: Batch, *, closing: int, fewest: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each layer's function and argument, as (B, L), and each question's number of layers."""
    assert batch.programs
    steps = [list(map(_numbers, nodes_of(it))) for it in batch.programs]
    depths = [max(len(it) + closing, fewest) for it in steps]
    padded = [it + [_PAD] * (max(depths) - len(it)) for it in steps]
    functions_BL, arguments_BL = batch.tokens_BW.new_tensor(padded).unbind(2)
    return functions_BL, arguments_BL, batch.tokens_BW.new_tensor(depths)


def _numbers(node: Node) -> tuple[int, int]:
    """The paper's functions are coarse, such as FILTER, so query_color's argument is color."""
    attribute = node.function.partition("_")[2]
    argument = node.argument or (attribute if attribute in ATTRIBUTES else "")
    return FUNCTION_NAMES.index(node.function), ARGUMENTS.index(argument)
