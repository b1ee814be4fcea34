"""Reads an explanation as a person would, and works out the answer from what it shows."""

from operator import eq, gt, lt

COMPARISONS = {"as many": eq, "fewer": lt, "more": gt}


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
