"""A program as tokens in prefix order, one byte each. A token is a function with its argument.

Prepared data and runs store these numbers, so the order of TOKENS never changes.
"""

from typing import NamedTuple

from smtvqa.programs.executor import FUNCTIONS
from smtvqa.schema import ATTRIBUTES, RELATIONS, Program, Step

LONGEST_PROGRAM = 64
_VALUES = {**ATTRIBUTES, "relation": RELATIONS}
ARGUMENTS = ("", *(value for values in _VALUES.values() for value in values))
FUNCTION_NAMES = tuple(sorted(FUNCTIONS.keys() - {"equal_object"}))  # CLEVR's 26
TOKENS = tuple(
    (name, value)
    for name in FUNCTION_NAMES
    for value in _VALUES.get(FUNCTIONS[name].value or "", ("",))
)
ARITIES = tuple(len(FUNCTIONS[name].inputs) for name, _ in TOKENS)
_NUMBERS = {(name, (value,) * bool(value)): n for n, (name, value) in enumerate(TOKENS)}


class Node(NamedTuple):
    token: int
    children: tuple[int, ...]  # places of earlier nodes

    @property
    def function(self) -> str:
        return TOKENS[self.token][0]

    @property
    def argument(self) -> str:
        return TOKENS[self.token][1]


def spelt(program: Program) -> bytes | None:
    """None unless it is a tree of CLEVR's functions."""
    tokens, waiting = bytearray(), [len(program) - 1]
    while waiting:
        function, inputs, values = program[place := waiting.pop()]
        token = _NUMBERS.get((function, values))
        if token is None or len(inputs) != ARITIES[token] or len(tokens) == LONGEST_PROGRAM:
            return None
        tokens.append(token)
        for earlier in reversed(inputs):
            if type(earlier) is not int or not 0 <= earlier < place:
                return None
            waiting.append(earlier)
    return bytes(tokens)


def nodes_of(tokens: bytes) -> list[Node]:
    """In CLEVR's order: children first, from left to right. The last is the root."""
    nodes: list[Node] = []
    rest = iter(tokens)

    def add() -> int:
        token = next(rest)
        nodes.append(Node(token, tuple([add() for _ in range(ARITIES[token])])))
        return len(nodes) - 1

    add()
    return nodes


def program_of(tokens: bytes) -> Program:
    return tuple(
        Step(it.function, it.children, (it.argument,) * bool(it.argument))
        for it in nodes_of(tokens)
    )
