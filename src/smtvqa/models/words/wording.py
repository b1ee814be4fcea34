"""Every option of a program in plain words. A test fails for one that has none here."""

from collections.abc import Sequence
from typing import NamedTuple

import inflection

from smtvqa.core.schema import CONTAINER, Attributes
from smtvqa.models.words.program import HALVES, IMPLIED
from smtvqa.world.english.wording import noun_attribute


class Choices(NamedTuple):
    """Those of one word, by the names of their options."""

    label: str
    use: str
    pick: str
    rank: str
    quantifier: str
    premise: str
    operator: str
    move: str
    attribute: str
    number: int


START = "Selects all objects."
NONE_DIFFER = "Nothing is selected, so no two differ."
USES = {"keep": "{}", "drop": "not {}", "add": "or {}"}
# What an order counts from.
_FIRSTS = {
    "leftmost": "the leftmost",
    "rightmost": "the rightmost",
    "frontmost": "the frontmost",
    "backmost": "the one farthest back",
    "highest": "the highest",
    "lowest": "the lowest",
    "front left": "the one farthest to the front left",
    "front right": "the one farthest to the front right",
    "back left": "the one farthest to the back left",
    "back right": "the one farthest to the back right",
    "most central": "the one nearest to the middle",
    "largest": "the largest",
    "smallest": "the smallest",
    "nearest": "the one nearest to the earlier selection",
    "farthest": "the one farthest from the earlier selection",
}
PICKS = {
    pick: {
        "first": f"Picks {first}.",
        "nth": f"Picks number {{n}}, counting from {first}.",
        "first n": f"Picks the first {{n}}, counting from {first}.",
    }
    for pick, first in _FIRSTS.items()
} | {
    "odd": {
        "first": "Keeps those whose {attribute} no other of them has.",
        "nth": "Keeps those whose {attribute} exactly {n} of them have.",
        "first n": "Keeps those whose {attribute} at most {n} of them have.",
    },
    "one of each": {
        "first": "Keeps one of each {attribute}.",
        "nth": "Keeps number {n} of each {attribute}.",
        "first n": "Keeps up to {n} of each {attribute}.",
    },
}
# As a number, and as the objects to which a relation must hold.
QUANTIFIERS = {
    "some": ("at least 1", "any of these"),
    "no": ("0", "none of these"),
    "several": ("at least 2", "at least 2 of these"),
    "all": ("at least 1", "all of these"),
    "only": ("at least 1", "some of these and nothing else"),
    "exactly n": ("exactly {n}", "exactly {n} of these"),
    "at least n": ("at least {n}", "at least {n} of these"),
    "at most n": ("at most {n}", "at most {n} of these"),
    "more than n": ("more than {n}", "more than {n} of these"),
    "fewer than n": ("less than {n}", "fewer than {n} of these"),
} | {it: (it, f"{it} of these") for it in IMPLIED}
# The kind of step, and what it does.
OPERATORS = {
    "negate": ("negate", "Selects all other objects instead."),
    "nearest to": ("relate", "Selects all other objects, to pick the nearest later."),
    "farthest from": ("relate", "Selects all other objects, to pick the farthest later."),
    "between": ("relate", "Selects what is between these."),
    "twins": ("twins", "Keeps those that have the same {attribute} as another of them."),
    "together": ("twins", "Keeps those that touch another of them."),
    "left of": ("relate", "Selects what is left of {these}."),
    "right of": ("relate", "Selects what is right of {these}."),
    "in front of": ("relate", "Selects what is in front of {these}."),
    "behind": ("relate", "Selects what is behind {these}."),
    "above": ("relate", "Selects what is above {these}."),
    "below": ("relate", "Selects what is below {these}."),
    "on": ("relate", "Selects what rests on {these}."),
    "under": ("relate", "Selects what is directly under {these}."),
    "near": ("relate", "Selects what is near {these}."),
    "touching": ("relate", "Selects what touches {these}."),
    "hidden by": ("relate", "Selects what is partly hidden by {these}."),
    "hiding": ("relate", "Selects what partly hides {these}."),
    "larger than": ("relate", "Selects what is larger than {these}."),
    "smaller than": ("relate", "Selects what is smaller than {these}."),
    "holding": ("relate", "Selects what holds {these}."),
    "inside": ("relate", "Selects what is inside {these}."),
    "same": ("match", "Selects what else has the same {attribute} as {these}."),
    "different": ("match", "Selects what differs in {attribute} from {these}."),
}
# As it puts a set aside, and as it takes that up again.
MOVES = {
    "and": ("Then puts that aside.", "Keeps those that were also put aside."),
    "or": ("Then puts that aside.", "Adds those that were put aside."),
    "aside": ("Then puts that aside to compare with.", ""),
}
_MIXED_MERGE = 'Joins these with the sets that were put aside, by "and" and "or".'
# What the answer then is, and how it is found.
STATEMENTS = {
    "claim": ("test", "Tests: is the number of selected objects {claim}?"),
    "uniform": ("test", "Tests: do the selected objects all have the same {subject}?"),
    "varied": ("test", "Tests: do any of the selected objects differ in {subject}?"),
    "count": ("count", "Counts the selected objects."),
    "kinds": ("count", "Counts the kinds of {subject} among the selected objects."),
    "describe": ("describes", "Names the {subject} of the selected object."),
    "commonest": ("describes", "Names the commonest {subject} among the selected objects."),
    "rarest": ("describes", "Names the rarest {subject} among the selected objects."),
    "where": ("describes", "Says where in the picture the selected object is."),
    "left or right": ("describes", "Says whether the selected object is on the left or right."),
    "front or back": ("describes", "Says whether the selected object is at the front or back."),
    "overlap": ("test", "Tests: is the number of selected objects that were put aside {claim}?"),
    "both claims": (
        "test",
        "Tests: is the number of selected objects {claim}, and of those put aside {second_claim}?",
    ),
    "all": ("test", "Tests: are there selected objects, and were all of them put aside?"),
    "covers": ("test", "Tests: were objects put aside, and are all of them selected?"),
    "most": ("test", "Tests: were more than half of the selected objects put aside?"),
    "more": ("test", "Tests: are more objects selected than were put aside?"),
    "fewer": ("test", "Tests: are fewer objects selected than were put aside?"),
    "as many": ("test", "Tests: are as many objects selected as were put aside?"),
    "alike": ("test", "Tests: do the selected and those put aside all have the same {subject}?"),
    "unlike": ("test", "Tests: do any of the selected and those put aside differ in {subject}?"),
    "difference": ("count", "Counts by how many the selected and those put aside differ."),
    "left or right of": (
        "describes",
        "Says whether the selected object is left or right of what was put aside.",
    ),
    "in front of or behind": (
        "describes",
        "Says whether the selected object is in front of or behind what was put aside.",
    ),
}
_PLAIN_CLAIMS = {
    ("claim", "at least 1"): "Tests: is any object selected?",
    ("claim", "0"): "Tests: is nothing selected?",
    ("overlap", "at least 1"): "Tests: is any selected object among those put aside?",
}


def filtering(words: Sequence[Choices], attributes: Attributes, is_first: bool) -> str:
    """Of words in the order in which they ran. One that adds widens the one before it."""
    terms: list[list[str]] = []
    for it in words:
        term = USES[it.use].format(_label(it.label, attributes))
        if it.use != "add":
            terms.append([term])
        elif terms:
            terms[-1].append(term)
        else:
            terms.append([f"as before {term}"])
    *others, last = dict.fromkeys(" ".join(it) for it in reversed(terms))
    comma = "," if any(len(it) > 1 for it in terms) else ""
    listed = f"{', '.join(others)}{comma} and {last}" if others else last
    return f"{'Selects' if is_first else 'Keeps'} what is {listed}."


def picking(pick: str, attribute: str, rank: Choices | None) -> str:
    text = PICKS[pick][rank.rank if rank else "first"]
    return text.format(attribute=_aspect(attribute), n=rank and rank.number)


def operating(word: Choices, amount: Choices | None) -> tuple[str, str]:
    """The kind of step, and what it does."""
    kind, text = OPERATORS[word.operator]
    return kind, text.format(attribute=_aspect(word.attribute), these=_amount(amount)[1])


def about_one(action: str) -> str:
    """Where just one object was selected before."""
    return action.replace(QUANTIFIERS["some"][1], "it")


def merging(moves: Sequence[str]) -> str:
    return MOVES[moves[0]][1] if len(set(moves)) == 1 else _MIXED_MERGE


def taking(count: int) -> str:
    return f"{count} objects fit, so it tries one of them."


def stating(
    statement: str,
    subject: str,
    offered: Sequence[str],
    amount: Choices | None,
    second_amount: Choices | None,
) -> str:
    claim, second_claim = _amount(amount)[0], _amount(second_amount)[0]
    if subject == "offered":
        is_described = STATEMENTS[statement][0] == "describes"
        subject = f"label ({' or '.join(offered)})" if is_described else "everything"
    text = _PLAIN_CLAIMS.get((statement, claim), STATEMENTS[statement][1])
    return text.format(subject=_aspect(subject), claim=claim, second_claim=second_claim)


def _amount(word: Choices | None) -> list[str]:
    texts = QUANTIFIERS[word.quantifier if word else "some"]
    return [it.format(n=word and word.number) for it in texts]


def _aspect(name: str) -> str:
    return "appearance" if name == "everything" else name


def _label(label: str, attributes: Attributes) -> str:
    if label in HALVES:
        return f"in the {label}"
    if label == CONTAINER or label in attributes.get(noun_attribute(attributes), ()):
        if label.endswith("s") and inflection.singularize(label) != label:  # as tools export some
            return f"one of the {label}"
        return f"{'an' if label.lower().startswith(tuple('aeiou')) else 'a'} {label}"
    return label
