"""CLEVR's programs: running them on scenes, and spelling them as tokens."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from smtvqa.core.errors import InputError, unknown_name
from smtvqa.core.schema import ATTRIBUTES, RELATIONS, Program, Scene, Step

# Runs CLEVR's programs on scenes.
# A set of objects is an integer with one bit an object. One object is a set of one.


class IllPosed(InputError):
    """The question speaks of "the" object where the scene has none, or several."""


class SceneIndex:
    """A scene as the sets that programs ask for."""

    def __init__(self, scene: Scene) -> None:
        self.attributes = [thing.attributes for thing in scene.objects]
        self.everything = (1 << len(scene.objects)) - 1
        self.having = {value: 0 for values in ATTRIBUTES.values() for value in values}
        for place, attributes in enumerate(self.attributes):
            for value in attributes.values():
                self.having[value] |= 1 << place
        self._related = {
            relation: [sum(1 << other for other in others) for others in lists]
            for relation, lists in scene.relationships.items()
        }

    def related(self, thing: int, relation: str) -> int:
        return self._related[relation][thing.bit_length() - 1]

    def query(self, thing: int, attribute: str) -> str:
        return self.attributes[thing.bit_length() - 1][attribute]


@dataclass(frozen=True)
class Function:
    """`run` takes the scene, then the inputs, then the value if `value` names its kind."""

    inputs: tuple[str, ...]
    output: str
    run: Callable[..., Any]
    value: str | None = None


def _unique(_: SceneIndex, things: int) -> int:
    if things.bit_count() != 1:
        raise IllPosed(f"the question speaks of one object, but {things.bit_count()} fit")
    return things


def _binary(kind: str, output: str, operation: Callable[[Any, Any], Any]) -> Function:
    return Function((kind, kind), output, lambda _, a, b: operation(a, b))


def _attribute_functions(name: str) -> dict[str, Function]:
    return {
        f"filter_{name}": Function(
            ("set",), "set", lambda scene, things, value: things & scene.having[value], name
        ),
        f"query_{name}": Function(("object",), name, lambda scene, it: scene.query(it, name)),
        f"same_{name}": Function(
            ("object",), "set", lambda scene, it: scene.having[scene.query(it, name)] & ~it
        ),
        f"equal_{name}": _binary(name, "truth", operator.eq),
    }


FUNCTIONS = {
    "scene": Function((), "set", lambda scene: scene.everything),
    "unique": Function(("set",), "object", _unique),
    "relate": Function(("object",), "set", SceneIndex.related, "relation"),
    "union": _binary("set", "set", operator.or_),
    "intersect": _binary("set", "set", operator.and_),
    "count": Function(("set",), "number", lambda _, things: things.bit_count()),
    "exist": Function(("set",), "truth", lambda _, things: things != 0),
    "equal_integer": _binary("number", "truth", operator.eq),
    "less_than": _binary("number", "truth", operator.lt),
    "greater_than": _binary("number", "truth", operator.gt),
    "equal_object": _binary("object", "truth", operator.eq),
    **{name: call for each in ATTRIBUTES for name, call in _attribute_functions(each).items()},
}


def _first(_: SceneIndex, things: int) -> int:
    if not things:
        raise IllPosed("the question speaks of one object, but none fits")
    return things & -things


# For programs and objects that a model made, where "the" object may be one of several.
LENIENT = FUNCTIONS | {"unique": Function(("set",), "object", _first)}


def check_types(program: Program) -> str:
    """Return the kind of the program's result, or say which step cannot run."""
    kinds: list[str] = []
    for place, step in enumerate(program):
        if step.function not in FUNCTIONS:
            raise InputError(unknown_name("function", step.function, FUNCTIONS))
        function = FUNCTIONS[step.function]
        given = tuple(kinds[i] if 0 <= i < place else "no earlier step" for i in step.inputs)
        if given != function.inputs:
            raise InputError(
                f"{step.function} takes ({', '.join(function.inputs)}), not ({', '.join(given)})"
            )
        if len(step.values) != (function.value is not None):
            raise InputError(f"{step.function} cannot take {len(step.values)} values")
        kinds.append(function.output)
    if not kinds or kinds[-1] in ("set", "object"):
        raise InputError("the program does not end in an answer")
    return kinds[-1]


def run(
    program: Program,
    scene: SceneIndex,
    functions: Mapping[str, Function] = FUNCTIONS,
) -> Any:
    """The result of a program that is known to be well typed."""
    results: list[Any] = []
    for function, inputs, values in program:
        results.append(functions[function].run(scene, *[results[i] for i in inputs], *values))
    return results[-1]


# A program as tokens in prefix order, one byte each. A token is a function with its argument.
# Prepared data and runs store these numbers, so the order of TOKENS never changes.

LONGEST_PROGRAM = 64
VALUES = {**ATTRIBUTES, "relation": RELATIONS}  # by the kind of argument
ARGUMENTS = ("", *(value for values in VALUES.values() for value in values))
FUNCTION_NAMES = tuple(sorted(FUNCTIONS.keys() - {"equal_object"}))  # CLEVR's 26
TOKENS = tuple(
    (name, value)
    for name in FUNCTION_NAMES
    for value in VALUES.get(FUNCTIONS[name].value or "", ("",))
)
ARITIES = tuple(len(FUNCTIONS[name].inputs) for name, _ in TOKENS)
_NUMBERS: dict[tuple[str, tuple[str, ...]], int] = {
    (name, (value,) if value else ()): n for n, (name, value) in enumerate(TOKENS)
}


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
        Step(it.function, it.children, (it.argument,) if it.argument else ())
        for it in nodes_of(tokens)
    )
