"""Patterns that name a composition of program functions.

    spec    = [name "="] pattern
    pattern = term {"+" term} ["(" pattern ["," pattern] ")"]
    term    = word {"|" word}        a function, with * for any letters, or a value such as red

`f(g)`: g's result reaches f, over any number of steps. `f(g, h)`: through different inputs.
`a+b`: both filters describe one object.
"""

import fnmatch
import itertools
import re
from dataclasses import dataclass

from smtvqa.core.errors import InputError, unknown_name
from smtvqa.core.schema import ATTRIBUTES, RELATIONS, Program, Step
from smtvqa.world.programs import FUNCTIONS

_FUNCTION_OF_VALUE = {
    **{value: f"filter_{name}" for name, values in ATTRIBUTES.items() for value in values},
    **dict.fromkeys(RELATIONS, "relate"),
}
_WORD = re.compile(r"[\w*]+")
MAX_SPEC_CHARACTERS = 300


@dataclass(frozen=True)
class _Term:
    functions: frozenset[str]
    values: frozenset[str]

    def fits(self, step: Step) -> bool:
        if step.values == ("*",):  # a template's open slot fits each value that it could take
            return step.function in self.functions.union(map(_FUNCTION_OF_VALUE.get, self.values))
        return step.function in self.functions or not self.values.isdisjoint(step.values)


@dataclass(frozen=True)
class _Pattern:
    terms: tuple[_Term, ...]
    arguments: tuple["_Pattern", ...]

    def at(self, program: Program, place: int) -> bool:
        steps = [program[place]]
        if not any(term.fits(steps[0]) for term in self.terms):
            return False
        while len(self.terms) > 1 and _is_filter(program[steps[-1].inputs[0]]):
            steps.append(program[steps[-1].inputs[0]])
        if not all(any(map(term.fits, steps)) for term in self.terms):
            return False
        return any(
            all(a.at_or_below(program, i) for a, i in zip(self.arguments, inputs, strict=True))
            for inputs in itertools.permutations(steps[-1].inputs, len(self.arguments))
        )

    def at_or_below(self, program: Program, place: int) -> bool:
        return self.at(program, place) or any(
            self.at_or_below(program, earlier) for earlier in program[place].inputs
        )


def _is_filter(step: Step) -> bool:
    return step.function.startswith("filter_")


class HoldOut:
    def __init__(self, spec: str) -> None:
        name, _, text = spec.rpartition("=")
        self.spec, self.name = spec, name.strip() or "".join(text.split())
        try:
            if len(spec) > MAX_SPEC_CHARACTERS:
                raise InputError(f"longer than {MAX_SPEC_CHARACTERS} characters")
            tokens = re.findall(rf"{_WORD.pattern}|\S", text)[::-1]
            self._pattern = _parse_pattern(tokens)
            if tokens:
                raise InputError(f"unexpected {tokens[-1]!r}")
        except InputError as error:
            raise InputError(
                f"hold-out {spec!r} is not a pattern like 'union(same_*)' or 'red+cube': {error}"
            ) from error

    def matches(self, program: Program) -> bool:
        return any(self._pattern.at(program, place) for place in range(len(program)))


def _parse_pattern(tokens: list[str]) -> _Pattern:
    """Consume a pattern from `tokens`, which are in reverse order."""
    terms = [_parse_term(tokens)]
    while _take(tokens, "+"):
        terms.append(_parse_term(tokens))
    functions = {
        name
        for term in terms
        for name in (*term.functions, *map(_FUNCTION_OF_VALUE.get, term.values))
    }
    if len(terms) > 1 and not functions <= {f"filter_{name}" for name in ATTRIBUTES}:
        raise InputError("'+' joins only filters and their values")
    arguments = []
    if _take(tokens, "("):
        arguments.append(_parse_pattern(tokens))
        if _take(tokens, ","):
            arguments.append(_parse_pattern(tokens))
        if not _take(tokens, ")"):
            raise InputError("expected ')' after one or two arguments")
    return _Pattern(tuple(terms), tuple(arguments))


def _parse_term(tokens: list[str]) -> _Term:
    functions: set[str] = set()
    values: set[str] = set()
    while True:
        if not tokens or not _WORD.fullmatch(tokens[-1]):
            found = repr(tokens[-1]) if tokens else "the end"
            raise InputError(f"expected a function or a value, found {found}")
        word = tokens.pop()
        if word in _FUNCTION_OF_VALUE:
            values.add(word)
        elif named := fnmatch.filter(FUNCTIONS, word):
            functions.update(named)
        else:
            raise InputError(unknown_name("name", word, [*FUNCTIONS, *_FUNCTION_OF_VALUE]))
        if not _take(tokens, "|"):
            return _Term(frozenset(functions), frozenset(values))


def _take(tokens: list[str], token: str) -> bool:
    if tokens[-1:] == [token]:
        tokens.pop()
        return True
    return False
