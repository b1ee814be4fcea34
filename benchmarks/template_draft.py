"""Builds one question template in CLEVR's format."""

from smtvqa.core.schema import ATTRIBUTES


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

    def side(self, anchor, must_matter=True):
        """A yes-or-no question cannot be balanced if each relation must change its answer."""
        relation, kind = self.slot("relation"), "relate" if must_matter else "relate_filter"
        return self.add(kind, anchor[0], slots=[relation]), f"{relation} the {anchor[1]}"

    def compare(self, attribute, first, second):
        self.constraints.append({"type": "OUT_NEQ", "params": [first[0], second[0]]})
        queries = [self.add(f"query_{attribute}", node) for node, _ in (first, second)]
        self.add(f"equal_{attribute}", *queries)

    def both(self, kind, first, second, *hide):
        node, words = self.noun(kind, self.add("intersect", first[0], second[0]), hide)
        return node, words, f"both {first[1]} and {second[1]}"
