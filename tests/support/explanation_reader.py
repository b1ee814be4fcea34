"""Reads an explanation as a person would, and works out the answer from what it shows."""

import re
from collections import Counter
from operator import eq, ge, gt, le, lt

from smtvqa.core.schema import ATTRIBUTES

COMPARISONS = {"as many": eq, "fewer": lt, "more": gt}
AMOUNTS = {"": eq, "exactly": eq, "at least": ge, "at most": le, "more than": gt, "less than": lt}
AMOUNTS["fewer than"] = lt
LABELS = [it for values in ATTRIBUTES.values() for it in values]


def members(chances):
    return [place for place, chance in enumerate(chances) if chance >= 0.5]


def contradiction(it):
    """What is wrong with an Explanation of smt-sets, or None. It ignores `follows`."""
    end, chosen = it.ending, members(it.ending.objects)
    if not (end.merges or end.takes_closest) and chosen != members(it.steps[-1].objects):
        return "the ending has other objects than the last step"
    if end.statement == "count":
        return None if it.answer == str(len(chosen)) else f"{len(chosen)} are selected"
    if it.answer in ("yes", "no"):
        holds = _holds(it, chosen, members(end.other_objects or []))
        if holds is None or (it.answer == "yes") == (holds != end.is_negated):
            return None
        return f"the test is {holds}"
    if end.statement != "describes" or not chosen:
        return "it describes nothing"
    labels = {value for place in chosen for value in it.objects[place].attributes.values()}
    return None if it.answer in labels or not labels else f"the objects are {labels}"


def _holds(it, chosen, others):
    if it.ending.test == "exists":
        return bool(chosen)
    if it.ending.test in COMPARISONS:
        return COMPARISONS[it.ending.test](len(chosen), len(others))
    if len(chosen) == len(others) == 1:  # alike, in the one attribute that the question compares
        first, second = (it.objects[place].attributes for place in (*chosen, *others))
        names = [name for name in first if f"same {name}" in it.question]
        if len(names) == 1:
            return first[names[0]] == second[names[0]]
    return None


def contradiction_in_words(it):
    """The same for smt-words, from the sentences that it shows and the objects that it lights."""
    before, aside, others = [], [], []
    for step in it.steps:
        now = members(step.objects)
        if problem := _step_problem(it, step.action, before, now, aside):
            return f"{step.action} {problem}"
        if re.match("Adds|Joins|Keeps those that were also", step.action):
            aside = []
        if "to compare with" in step.action:
            others = now
        elif "puts that aside" in step.action:
            aside = [*aside, now]
        before = now
    if (before, others) != (members(it.ending.objects), members(it.ending.other_objects or [])):
        return "the ending has other objects than the steps"
    answers = _answers(
        it.ending.action, *([it.objects[n] for n in own] for own in (before, others))
    )
    if it.answer is None or answers is None or it.answer in answers:
        is_unsaid = it.answer and len(answers or ()) > 1 and "There is a tie" not in repr(it)
        return "it hides a tie" if is_unsaid else None
    return None if it.doubt and "do not lead to" in repr(it) else f"the steps lead to {answers}"


def _step_problem(it, action, before, now, aside):
    action = action.partition(" Then puts")[0]
    if found := re.fullmatch(r"(Selects|Keeps) what is ([\w, ]+)\.", action):
        terms = [own.split(" or ") for own in re.split(r", and |, | and ", found[2])]
        words = {word.split()[-1] for own in terms for word in own}
        if words <= set(LABELS) and "as before" not in action:
            among = before if found[1] == "Keeps" else range(len(it.objects))
            fit = [
                n for n in among if all(any(_is(it.objects[n], w) for w in own) for own in terms)
            ]
            return None if fit == now else f"That is {fit}."
    expected = {
        "Selects all objects.": range(len(it.objects)),
        "Selects all other objects instead.": set(range(len(it.objects))) - set(before),
    }
    if len(aside) == 1:
        expected["Adds those that were put aside."] = {*before, *aside[0]}
        expected["Keeps those that were also put aside."] = {*before} & {*aside[0]}
    if action in expected and sorted(expected[action]) != now:
        return f"That is {expected[action]}."
    if action.startswith("Keeps those that") and not {*now} <= {*before}:
        return "It adds objects."
    return None


def _is(thing, term):
    return (term.split()[-1] in thing.attributes.values()) != term.startswith("not ")


def _answers(action, chosen, others):
    """Those that the sentence allows, or None where that depends on positions."""
    both = [it for it in chosen if any(it is other for other in others)]

    def values(things):
        names = [it for it in ATTRIBUTES if it in action] or [*ATTRIBUTES]
        return Counter(" ".join(it.attributes[name] for name in names) for it in things)

    def amounts(*counts):
        claims = re.findall(
            r"(exactly|at least|at most|more than|less than|fewer than)? (\d+)[,?]", action
        )
        return all(AMOUNTS[how](n, int(to)) for (how, to), n in zip(claims, counts, strict=True))

    def extreme(choose):
        counts = values(chosen)
        return {it for it, count in counts.items() if count == choose(counts.values())}

    readings = {
        "Says": lambda: None,
        r"Names the (\w+ )?(label|appearance|\w+ and)": lambda: None,
        "Names the commonest": lambda: extreme(max),
        "Names the rarest": lambda: extreme(min),
        "Names the": lambda: set(values(chosen)) if len(values(chosen)) == 1 else set(),
        "Counts the selected": lambda: len(chosen),
        "Counts the kinds": lambda: len(values(chosen)),
        "Counts by how many": lambda: abs(len(chosen) - len(others)),
        "is any object selected": lambda: bool(chosen),
        "is nothing selected": lambda: not chosen,
        "is any selected object among": lambda: bool(both),
        "objects that were put aside": lambda: amounts(len(both)),
        "and of those put aside": lambda: amounts(len(chosen), len(others)),
        "is the number of selected": lambda: amounts(len(chosen)),
        "all have the same": lambda: len(values(chosen + others)) <= 1,
        "differ in": lambda: len(values(chosen + others)) > 1,
        "were all of them put aside": lambda: 0 < len(both) == len(chosen),
        "are all of them selected": lambda: 0 < len(both) == len(others),
        "more than half": lambda: 2 * len(both) > len(chosen),
        "are more": lambda: len(chosen) > len(others),
        "are fewer": lambda: len(chosen) < len(others),
        "are as many": lambda: len(chosen) == len(others),
    }
    result = next(read for pattern, read in readings.items() if re.search(pattern, action))()
    if isinstance(result, bool):
        return {"yes" if result else "no"}
    return {str(result)} if isinstance(result, int) else result
