"""The built-in questions: a small grammar over all of CLEVR's functions, unrolled to templates.

    things   = filters [hop | both]        hop = (a direction | a shared attribute) "the" things
    both     = hop "and" hop               either = things "or" things
    question = count, exist or query of things | count or exist of either | a comparison of two

A hop always describes the noun just before it.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TypeAlias

from smtvqa.core.errors import InputError
from smtvqa.core.schema import ATTRIBUTES
from smtvqa.world.templates import Node, Template, rules_for

MOST_HOPS = 3

Hop: TypeAlias = tuple[str, "Things"]  # "direction" or an attribute, and the object hopped from
Things: TypeAlias = tuple[Hop, ...]  # no hop, one, or the two of "both"

SYNONYMS = {
    "thing": ("thing", "object"),
    "small": ("small", "tiny"),
    "large": ("large", "big"),
    "rubber": ("rubber", "matte"),
    "metal": ("metal", "shiny"),
    "cube": ("cube", "block"),
    "sphere": ("sphere", "ball"),
    "left": ("left of", "to the left of"),
    "right": ("right of", "to the right of"),
    "front": ("in front of",),
}
_TEXTS = {
    "count": ("Count the {0}.", "Tell me the number of {0}."),
    "exist": ("Can you see any {0}?", "Does the image show any {0}?"),
    "query": ("Name the {attribute} of the {0}.", "Tell me the {attribute} of the {0}."),
    "equal": (
        "Compare the {0} and the {1}: do they match in {attribute}?",
        "Does the {0} share its {attribute} with the {1}?",
    ),
    "equal_integer": ("Does the picture show as many {0} as {1}?",),
    "less_than": ("Does the scene show fewer {0} than {1}?",),
    "greater_than": ("Does the picture show more {0} than {1}?",),
}
_KINDS = ("count", "exist", *ATTRIBUTES, "either", "compare_attributes", "compare_counts")


@cache
def grammar_templates(most_hops: int) -> list[Template]:
    if most_hops not in range(MOST_HOPS + 1):
        raise InputError(f"the built-in grammar has 0 to {MOST_HOPS} hops, not {most_hops}")
    return [
        draft.template(kind, hops)
        for hops in range(most_hops + 1)
        for kind in _KINDS
        for draft in _drafts(kind, hops)
    ]


def _drafts(kind: str, hops: int) -> Iterator["_Draft"]:
    if kind in ("count", "exist"):
        yield from (_Draft().size_up(kind, things) for things in _things(hops))
    elif kind in ATTRIBUTES:
        yield from (_Draft().query(kind, things) for things in _things(hops))
    for pair in _pairs(hops):
        if kind == "either":
            yield from (_Draft().either(function, pair) for function in ("count", "exist"))
        elif kind == "compare_attributes":
            yield from (_Draft().compare_attributes(name, pair) for name in ATTRIBUTES)
        elif kind == "compare_counts":
            functions = ("equal_integer", "less_than", "greater_than")
            yield from (_Draft().compare_counts(function, pair) for function in functions)


@cache
def _things(hops: int) -> list[Things]:
    """Every description with exactly this many hops."""
    if hops == 0:
        return [()]
    both = [(a, b) for first in range(1, hops) for a in _hops(first) for b in _hops(hops - first)]
    return [*((hop,) for hop in _hops(hops)), *both]


def _hops(hops: int) -> list[Hop]:
    return [(link, things) for link in ("direction", *ATTRIBUTES) for things in _things(hops - 1)]


def _pairs(hops: int) -> list[tuple[Things, Things]]:
    return [(a, b) for n in range(hops + 1) for a in _things(n) for b in _things(hops - n)]


class _Draft:
    """One template under construction. Methods that add nodes return the last, and its words."""

    def __init__(self) -> None:
        self.texts: Sequence[str] = ()
        self.nodes: list[Node] = []
        self.slot_kinds: dict[str, str] = {}
        self.unequal_nodes: list[tuple[int, int]] = []
        self.weight = 1.0

    def template(self, kind: str, hops: int) -> Template:
        return Template(
            file=f"query_{kind}" if kind in ATTRIBUTES else kind,
            family=hops,
            texts=self.texts,
            nodes=self.nodes,
            slot_kinds=self.slot_kinds,
            synonyms=SYNONYMS,
            unequal_nodes=self.unequal_nodes,
            rules=rules_for(kind, [node.type for node in self.nodes]),
            weight=self.weight,
        )

    def size_up(self, function: str, things: Things) -> "_Draft":
        return self._worded(function, self._things(things, function)[1])

    def query(self, attribute: str, things: Things) -> "_Draft":
        node, words = self._things(things, "unique", attribute)
        self._add(f"query_{attribute}", node)
        return self._worded("query", words, attribute=attribute)

    def either(self, function: str, pair: Sequence[Things]) -> "_Draft":
        (a, first), (b, second) = (self._things(things, None) for things in pair)
        self.unequal_nodes.append((a, b))
        self._add(function, self._add("union", a, b))
        return self._worded(function, f"things that are either {first} or {second}")

    def compare_attributes(self, attribute: str, pair: Sequence[Things]) -> "_Draft":
        (a, first), (b, second) = (self._things(things, "unique", attribute) for things in pair)
        self.unequal_nodes.append((a, b))
        queries = [self._add(f"query_{attribute}", node) for node in (a, b)]
        self._add(f"equal_{attribute}", *queries)
        return self._worded("equal", first, second, attribute=attribute)

    def compare_counts(self, function: str, pair: Sequence[Things]) -> "_Draft":
        (a, first), (b, second) = (self._things(things, "count") for things in pair)
        self._add(function, a, b)
        return self._worded(function, first, second)

    def _worded(self, text_key: str, *parts: str, attribute: str = "") -> "_Draft":
        self.texts = [text.format(*parts, attribute=attribute) for text in _TEXTS[text_key]]
        return self

    def _things(self, things: Things, then: str | None, asked: str = "") -> tuple[int, str]:
        """Attributes that are asked for or shared are never named: that would give them away."""
        hidden = {asked, *(link for link, _ in things)}
        slots = [self._slot(name) for name in ATTRIBUTES if name not in hidden]
        plural, verb = ("", "is") if then == "unique" else ("s", "are")
        noun = " ".join([*slots, "thing"] if "shape" in hidden else slots) + plural
        node_type = f"filter_{then}" if then else "filter"

        if not things:
            return self._add(node_type, self._add("scene"), slots=slots), noun
        if len(things) == 2:
            (a, first), (b, second) = map(self._hop, things)
            self.unequal_nodes.append((a, b))
            node = self._add(node_type, self._add("intersect", a, b), slots=slots)
            return node, f"{noun} that {verb} both {first} and {second}"
        source, words = self._hop(things[0])
        if self.nodes[source].type != "relate":
            return self._add(node_type, source, slots=slots), f"{noun} that {verb} {words}"
        # As one node, the relation and the filters are chosen together so that both matter.
        relate = self.nodes.pop()
        node = self._add(f"relate_{node_type}", *relate.inputs, slots=[*relate.slots, *slots])
        return node, f"{noun} [that {verb}] {words}"

    def _hop(self, hop: Hop) -> tuple[int, str]:
        link, things = hop
        source, words = self._things(things, "unique", asked=link)
        if link != "direction":
            self.weight /= len(ATTRIBUTES)  # all attributes together are as likely as a direction
            return self._add(f"same_{link}", source), f"identical in {link} to the {words}"
        slot = self._slot("relation")
        return self._add("relate", source, slots=[slot]), f"{slot} the {words}"

    def _slot(self, kind: str) -> str:
        slot = f"<{kind}{len(self.slot_kinds)}>"
        self.slot_kinds[slot] = kind
        return slot

    def _add(self, node_type: str, *inputs: int, slots: Sequence[str] = ()) -> int:
        self.nodes.append(Node(node_type, inputs, tuple(slots)))
        return len(self.nodes) - 1
