"""Writes templates for compositions that neither CLEVR nor CLOSURE has, from words that CLEVR has.

    python benchmarks/new_compositions.py CLEVR_TEMPLATES OUT

OUT then serves `smtvqa generate --templates OUT`.
"""

import itertools
import json
import shutil
import sys
from pathlib import Path

from smtvqa.files import new_folder
from smtvqa.schema import ATTRIBUTES


class Draft:
    """One template. Each method adds nodes, and returns the last one and its words."""

    def __init__(self):
        self.nodes, self.params, self.constraints = [], [], []

    def add(self, kind, *inputs, slots=()):
        self.nodes.append({"type": kind, "inputs": list(inputs), "side_inputs": list(slots)})
        return len(self.nodes) - 1

    def slot(self, kind):
        self.params.append({"type": kind.title(), "name": f"<X{len(self.params)}>"})
        return self.params[-1]["name"]

    def noun(self, kind, source=None, hide=(), relation=()):
        slots = {name: self.slot(name) for name in ATTRIBUTES}
        self.constraints += [{"type": "NULL", "params": [slots[name]]} for name in set(hide)]
        source = self.add("scene") if source is None else source
        node = self.add(kind, source, slots=[*relation, *slots.values()])
        return node, " ".join(slots.values()) + ("" if kind.endswith("unique") else "s")

    def the(self, *hide):
        return self.noun("filter_unique", hide=hide)

    def beside(self, kind, anchor, *hide):
        relation = self.slot("relation")
        node, words = self.noun(f"relate_{kind}", anchor[0], hide, [relation])
        verb = "is" if kind.endswith("unique") else "are"
        return node, f"{words} [that {verb}] {relation} the {anchor[1]}"

    def alike(self, kind, attribute, anchor, *hide):
        source, phrase = self.same(attribute, anchor)
        node, words = self.noun(kind, source, (attribute, *hide))
        return node, f"{words} that {'is' if kind.endswith('unique') else 'are'} {phrase}"

    def same(self, attribute, anchor):
        return self.add(f"same_{attribute}", anchor[0]), f"the same {attribute} as the {anchor[1]}"

    def side(self, anchor):
        relation = self.slot("relation")
        return self.add("relate", anchor[0], slots=[relation]), f"{relation} the {anchor[1]}"

    def both(self, kind, first, second, *hide):
        node, words = self.noun(kind, self.add("intersect", first[0], second[0]), hide)
        return node, words, f"both {first[1]} and {second[1]}"


def same_of_same(t, a, b):
    _, words = t.alike("filter_count", b, t.alike("filter_unique", a, t.the(a), b))
    return f"What number of {words.replace(' that are ', ' are ', 1)}?"


def query_beside_same(t, a, b):
    node, words = t.beside("filter_unique", t.alike("filter_unique", a, t.the(a)), b)
    t.add(f"query_{b}", node)
    return f"What {b} is the {words}?"


def both_same(t, a, b):
    _, words, both = t.both("filter_count", t.same(a, t.the(a)), t.same(b, t.the(b)), a, b)
    return f"How many {words} are {both}?"


def same_or_same(t, a, b):
    first, second = t.alike("filter", a, t.the(a)), t.alike("filter", b, t.the(b))
    t.add("count", t.add("union", first[0], second[0]))
    return f"How many objects are [either] {first[1]} or {second[1]}?"


def exist_or(t, a, b):
    first, second = t.beside("filter", t.the(), a), t.noun("filter", hide=[b])
    t.add("exist", t.add("union", first[0], second[0]))
    return f"Are there any things that are either {first[1]} or {second[1]}?"


def exist_both(t, a, b):
    _, words, both = t.both("filter_exist", t.side(t.the(a)), t.side(t.the(b)))
    return f"Are there any {words} that are {both}?"


def more_same(t, a, b):
    first, second = t.alike("filter_count", a, t.the(a)), t.noun("filter_count")
    function, word = ("greater_than", "more") if a < b else ("less_than", "fewer")
    t.add(function, first[0], second[0])
    return f"Are there {word} {first[1]} than {second[1]}?"


def compare_two_hops(t, a, b):
    first = t.beside("filter_unique", t.beside("filter_unique", t.the()), a)
    second = t.alike("filter_unique", b, t.the(b), a)
    t.constraints.append({"type": "OUT_NEQ", "params": [first[0], second[0]]})
    t.add(f"equal_{a}", t.add(f"query_{a}", first[0]), t.add(f"query_{a}", second[0]))
    return f"Do the {first[1]} and the {second[1]} have the same {a}?"


def it_same(t, a, b):
    anchor = t.beside("filter_unique", t.the(b), a)
    _, words = t.noun("filter_count", t.add(f"same_{a}", anchor[0]), [a])
    return f"There is a {anchor[1]}; how many {words} are the same {a} as it?"


def beside_both(t, a, b):
    node, words, both = t.both("filter_unique", t.side(t.the(b)), t.side(t.the()))
    node, words = t.beside("filter_unique", (node, f"{words} that is {both}"), a)
    t.add(f"query_{a}", node)
    return f"What is the {a} of the {words}?"


def four_hops(t, a, b):
    anchor = t.the(b)
    for _ in range(3):
        anchor = t.beside("filter_unique", anchor)
    node, words = t.beside("filter_unique", anchor, a)
    t.add(f"query_{a}", node)
    return f"What {a} is the {words}?"


COMPOSITIONS = (
    same_of_same,
    query_beside_same,
    both_same,
    same_or_same,
    exist_or,
    exist_both,
    more_same,
    compare_two_hops,
    it_same,
    beside_both,
    four_hops,
)


def write_templates(clevr_templates: Path, out: Path) -> None:
    with new_folder(out) as folder:
        shutil.copy(clevr_templates.resolve().parent / "synonyms.json", folder)
        for composition in COMPOSITIONS:
            templates = []
            for a, b in itertools.permutations(ATTRIBUTES, 2):
                draft = Draft()
                templates.append({"text": [composition(draft, a, b)], **vars(draft)})
            (folder / f"{composition.__name__}.json").write_text(json.dumps(templates))


if __name__ == "__main__":
    write_templates(*map(Path, sys.argv[1:]))
