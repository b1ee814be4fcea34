"""What a program of smt-words means, one at a time and with Python's sets."""

import math
from collections import Counter

from smtvqa.models.words.statements import UNDECIDED
from smtvqa.world.layout import MIDDLE, ORDERS, RELATIONS
from tests.support.words import ATTRIBUTES, LABELS, layout_of

HALVES = {"left half": (0, -1), "right half": (0, 1), "front half": (1, -1), "back half": (1, 1)}
QUANTIFIERS = {
    "some": lambda count, n: count > 0,
    "no": lambda count, n: count == 0,
    "several": lambda count, n: count > 1,
    "exactly 2": lambda count, n: count == 2,
    "at least 3": lambda count, n: count >= 3,
    "at most 2": lambda count, n: count <= 2,
    "all": lambda count, n: count > 0,
    "only": lambda count, n: count > 0,
    "exactly n": lambda count, n: count == n,
    "at least n": lambda count, n: count >= n,
    "at most n": lambda count, n: count <= n,
    "more than n": lambda count, n: count > n,
    "fewer than n": lambda count, n: count < n,
}
RANKS = {
    "first": lambda ahead, n: ahead == 0,
    "nth": lambda ahead, n: ahead == n - 1,
    "first n": lambda ahead, n: ahead < n,
}
ASPECTS = {"size": ["size"], "color": ["color"], "shape": ["shape"], "everything": [*ATTRIBUTES]}
ASPECTS["color and shape"] = ["color", "shape"]
PICKS = (*ORDERS, "odd", "one of each", "nearest", "farthest")
OPERATORS = ("negate", "nearest to", "farthest from", "between", "twins", "together")
OPERATORS += ("same", "different", *(it for it in RELATIONS if it != "other than"))
OF_ONE_SET = ("claim", "uniform", "varied", "count", "kinds", "describe", "commonest", "rarest")
OF_ONE_SET += ("where", "left or right", "front or back")
OF_TWO_SETS = ("overlap", "both claims", "all", "covers", "most", "more", "fewer", "as many")
OF_TWO_SETS += ("alike", "unlike", "difference", "left or right of", "in front of or behind")


class World:
    """It takes relations and orders from `world.layout`, which defines them."""

    def __init__(self, scene):
        layout, self.scene, self.all = layout_of(scene), scene, set(range(len(scene)))
        self.scores = dict(zip(ORDERS, layout.scores_BON[0].tolist(), strict=True))
        # Under a relation's name, the j to which i is so related.
        self.related = {
            name: [{j for j, holds in enumerate(row) if holds} for row in matrix]
            for name, matrix in zip(RELATIONS, layout.relations_BRNN[0].mT.tolist(), strict=True)
        }
        self.peers = self.related["other than"]
        self.kinds = {
            aspect: [
                frozenset(it["labels"]) & {value for name in names for value in ATTRIBUTES[name]}
                for it in scene
            ]
            for aspect, names in ASPECTS.items()
        }

    def labelled(self, label):
        if label in HALVES:
            axis, sign = HALVES[label]
            return {i for i in self.all if self.scene[i]["at"][axis] * sign > 0}
        return {i for i in self.all if label in self.scene[i]["labels"]}

    def alike(self, i, aspect):
        return {j for j in self.peers[i] if self.kinds[aspect][j] == self.kinds[aspect][i]}

    def distance(self, i, point):
        return math.dist(self.scene[i]["at"], point)

    def centre(self, some):
        return [sum(self.scene[i]["at"][axis] for i in some) / (len(some) or 1) for axis in (0, 1)]


class Reference:
    def __init__(self, program, world):
        self.world, everything = world, world.all
        self.set = self.second = self.wider = everything
        self.waiting, self.anchor, self.added = [], set(), None
        self.pick, self.aspect, self.rank = None, "size", ("first", 0)
        self.claim = self.second_claim = ("some", 0)
        self.broken_at = -1
        for place, step in enumerate(program["steps"]):
            is_cut = program["statement"] in OF_TWO_SETS and place == program["cut"]
            self._describe(step)
            leaves = step.get("operator", "negate") != "negate"
            if is_cut or leaves or step.keys() & {"premise", "move"}:
                self._settle()
            most = {"some": math.inf, "one": 1}.get(step.get("premise"))
            if most and not 0 < len(self.set) <= most and self.broken_at < 0:
                self.broken_at = place
            if "operator" in step:
                result = self._operated(step["operator"], step["attribute"])
                if not (step["operator"] == "negate" and self.pick):
                    self.anchor = self.set
                self.set = self.wider = result
            if step.get("move") == "close":
                self._close()
            elif "move" in step:
                self.waiting.append((step["move"], self.set))
                self.set = self.wider = everything
            if is_cut:
                self._close()
                self.second, self.set, self.wider = self.set, everything, everything
                self.second_claim, self.claim = self.claim, ("some", 0)
        self._close()
        self._settle()
        self.answer = self._stated(program)

    def _describe(self, step):
        if "label" in step:
            labelled = self.world.labelled(step["label"])
            if step["use"] == "add":
                self.added = self.wider & labelled
                self.set = self.set | self.added
            else:
                self.wider, self.added = self.set, None
                self.set = self.set & labelled if step["use"] == "keep" else self.set - labelled
        if "pick" in step:
            self.pick, self.aspect = step["pick"], step["attribute"]
        if "rank" in step:
            self.rank = step["rank"], step["n"]
        if "quantifier" in step:
            self.claim = step["quantifier"], step["n"]

    def _close(self):
        while self.waiting:
            move, other = self.waiting.pop()
            self.set = self.set & other if move == "and" else self.set | other

    def _settle(self):
        if self.pick:
            ahead, (rank, n) = self._ahead(), self.rank
            self.set = {i for i in self.set if RANKS[rank](len(ahead(i) & self.set), n)}
        self.pick, self.rank = None, ("first", 0)

    def _ahead(self):
        world = self.world
        if self.pick == "odd":
            return lambda i: world.alike(i, self.aspect)
        if self.pick == "one of each":
            return lambda i: {j for j in world.alike(i, self.aspect) if j < i}
        if (scores := world.scores.get(self.pick)) is None:
            sign, anchors = -1 if self.pick == "nearest" else 1, sorted(self.anchor)
            scores = {
                i: sign * sum(world.distance(i, world.scene[j]["at"]) for j in anchors)
                for i in self.set
            }
        return lambda i: {j for j in self.set if scores[j] > scores[i]}

    def _operated(self, name, aspect):
        world, others = self.world, self.world.all - self.set
        match name:
            case "negate":
                return others
            case "nearest to" | "farthest from":
                self.pick = name.split()[0]
                return others
            case "between":
                centre = world.centre(self.set)
                spread = sum(world.distance(i, centre) ** 2 for i in self.set)
                return {
                    i for i in others if world.distance(i, centre) ** 2 * len(self.set) < spread
                }
            case "twins":
                return {i for i in self.set if world.alike(i, aspect) & self.set}
            case "together":
                contacts = [world.related[it] for it in ("touching", "on", "under")]
                return {i for i in self.set if any(it[i] & self.set for it in contacts)}
            case "same":
                related = [world.alike(i, aspect) for i in range(len(world.all))]
            case "different":
                related = [it - world.alike(i, aspect) for i, it in enumerate(world.peers)]
            case _:
                related = world.related[name]
        result = {i for i in world.all if self._is_linked(related[i])}
        self.claim = ("some", 0)
        return result

    def _is_linked(self, related):
        if self.claim[0] == "all" and not self.set <= related:
            return False
        if self.claim[0] == "only":
            has_both = self.added is None or 0 < len(related & self.added) < len(related)
            return bool(related) and related <= self.set and has_both
        return _holds(self.claim, related & self.set)

    def _stated(self, program):
        name, subject, first, second = (
            program["statement"],
            program["subject"],
            self.set,
            self.second,
        )

        def kinds(some):
            aspect = "everything" if subject == "offered" else subject
            return len({self.world.kinds[aspect][i] for i in some})

        tests = {
            "claim": _holds(self.claim, first),
            "overlap": _holds(self.claim, first & second),
            "both claims": _holds(self.claim, first) and _holds(self.second_claim, second),
            "all": bool(first) and first <= second,
            "covers": bool(second) and second <= first,
            "most": 2 * len(first & second) > len(first),
            "more": len(first) > len(second),
            "fewer": len(first) < len(second),
            "as many": len(first) == len(second),
            "uniform": kinds(first) < 2,
            "varied": kinds(first) > 1,
            "alike": kinds(first | second) < 2,
            "unlike": kinds(first | second) > 1,
        }
        counts = {"count": len(first), "kinds": kinds(first)}
        counts["difference"] = abs(len(first) - len(second))
        if name in tests:
            return "yes" if tests[name] else "no"
        if name in counts:
            return counts[name]
        describes = name in ("describe", "commonest", "rarest")
        winners = self._labels(program) if describes else self._directions(name)
        return winners.pop() if len(winners) == 1 else UNDECIDED

    def _labels(self, program):
        name, subject = program["statement"], program["subject"]
        votes = Counter(label for i in self.set for label in self.world.scene[i]["labels"])
        asked = set(ATTRIBUTES.get(subject, ()))
        if subject == "offered":
            named = {it.get("label") for it in program["steps"]} & set(LABELS)
            contested = [own for it in ATTRIBUTES.values() if len(own := named & set(it)) > 1]
            asked = contested[-1] if contested else named
        if (name, subject) != ("rarest", "offered"):
            asked &= votes.keys()
        best = (max if name == "commonest" else min)((votes[it] for it in asked), default=0)
        return {it for it in asked if name == "describe" or votes[it] == best}

    def _directions(self, name):
        centre = self.world.centre(self.second if name in OF_TWO_SETS else ())
        found = set()
        for i in self.set:
            x, y = (a - b for a, b in zip(self.world.scene[i]["at"], centre, strict=True))
            across, along = {"left": -x, "right": x}, {"front": -y, "back": y}
            scores = across if name.startswith("left") else along
            scores = across | along | {"middle": MIDDLE} if name == "where" else scores
            found.add(max(scores, key=scores.get))
        return found


def _holds(claim, some):
    return QUANTIFIERS[claim[0]](len(some), claim[1])
