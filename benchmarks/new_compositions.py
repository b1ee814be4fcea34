"""Writes templates for compositions that neither CLEVR nor CLOSURE has, from words that CLEVR has.

    python benchmarks/new_compositions.py CLEVR_TEMPLATES OUT

OUT/tuned and OUT/untouched then serve `smtvqa generate --templates`. The design of smt-sets was
tuned with the first group in view. The second was written once that design was fixed.

Each function fills the draft `t` and returns its wording. `a` and `b` are two attributes.
"""

import itertools
import json
import shutil
import sys
from pathlib import Path

from template_draft import Draft

from smtvqa.core.files import new_folder
from smtvqa.core.schema import ATTRIBUTES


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
    first, second = t.noun("filter", hide=[a]), t.noun("filter", hide=[b])
    t.add("exist", t.add("union", first[0], second[0]))
    return f"Are there any things that are either {first[1]} or {second[1]}?"


def exist_both(t, a, b):
    _, words, both = t.both("filter_exist", t.side(t.the(a), False), t.side(t.the(b), False))
    return f"Are there any {words} that are {both}?"


def more_same(t, a, b):
    first, second = t.alike("filter_count", a, t.the(a)), t.noun("filter_count")
    function, word = ("greater_than", "more") if a < b else ("less_than", "fewer")
    t.add(function, first[0], second[0])
    return f"Are there {word} {first[1]} than {second[1]}?"


def compare_two_hops(t, a, b):
    first = t.beside("filter_unique", t.beside("filter_unique", t.the()), a)
    second = t.alike("filter_unique", b, t.the(b), a)
    t.compare(a, first, second)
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


def exist_side_and_same(t, a, b):
    first, second = t.side(t.the(b), False), t.same(a, t.the(a))
    _, words, _ = t.both("filter_exist", first, second, a)
    return f"Is there a {words[:-1]} that is {first[1]} and [is] {second[1]}?"


def count_same_and_side(t, a, b):
    first, second = t.same(a, t.the(a)), t.side(t.the(b))
    _, words, _ = t.both("filter_count", first, second, a)
    return f"What number of {words} are {first[1]} and {second[1]}?"


def as_many_same(t, a, b):
    first, second = t.alike("filter_count", a, t.the(a)), t.noun("filter_count", hide=[b])
    t.add("equal_integer", first[0], second[0])
    return [
        f"Is the number of {first[1]} the same as the number of {second[1]}?",
        f"Are there an equal number of {second[1]} and {first[1]}?",
        f"Are there the same number of {first[1]} and {second[1]}?",
    ]


def compare_same(t, a, b):
    first, second = t.alike("filter_unique", b, t.the(b), a), t.the(a)
    t.compare(a, first, second)
    return [
        f"Is the {a} of the {first[1]} the same as the {second[1]}?",
        f"Does the {first[1]} have the same {a} as the {second[1]}?",
        f"Is the {second[1]} the same {a} as the {first[1]}?",
        f"There is a {first[1]}; is its {a} the same as the {second[1]}?",
    ]


def has_the_same(t, a, b):
    node, words = t.alike("filter_unique", a, t.beside("filter_unique", t.the(b), a))
    _, words = t.beside(
        "filter_count", (node, words.replace("that is the same", "that has the same"))
    )
    return f"How many {words.replace('[that are]', 'are')}?"


def filtered_or_same(t, a, b):
    first, second = t.alike("filter", a, t.the(a), b), t.noun("filter", hide=[b])
    others = [name for name in ATTRIBUTES if name != b]
    _, words = t.noun("filter_count", t.add("union", first[0], second[0]), others)
    return (
        f"How many {words} are [either] {first[1].replace('that are', 'that have')} or {second[1]}?"
    )


def three_way_or(t, a, b):
    first, second, third = t.noun("filter", hide=[a]), t.noun("filter", hide=[b]), t.noun("filter")
    t.add("count", t.add("union", t.add("union", first[0], second[0]), third[0]))
    return f"How many things are [either] {first[1]} or {second[1]} or {third[1]}?"


def more_or(t, a, b):
    first, second = t.noun("filter", hide=[a]), t.noun("filter", hide=[b])
    either, third = t.add("count", t.add("union", first[0], second[0])), t.noun("filter_count")
    t.add("greater_than", either, third[0])
    return f"Are there more things that are either {first[1]} or {second[1]} than {third[1]}?"


def beside_it_same(t, a, b):
    anchor = t.alike("filter_unique", a, t.the(a, b))
    _, words = t.beside("filter_exist", (anchor[0], "IT"))
    return f"There is another {anchor[1]}; are there any {words.replace('the IT', 'it')}?"


def same_at_depth_three(t, a, b):
    anchor = t.beside("filter_unique", t.alike("filter_unique", b, t.the(b)))
    node, words = t.beside("filter_unique", anchor, a)
    t.add(f"query_{a}", node)
    return [f"What is the {a} of the {words}?", f"There is a {words}; what {a} is it?"]


def both_inside_or(t, a, b):
    node, words, both = t.both("filter", t.side(t.the(a)), t.side(t.the(b)))
    other = t.noun("filter")
    t.add("count", t.add("union", node, other[0]))
    sides = [f"{words} that are {both}", other[1]]
    return [f"How many things are either {x} or {y}?" for x, y in itertools.permutations(sides)]


def fewer_both(t, a, b):
    node, words, both = t.both("filter_count", t.side(t.the(a), False), t.side(t.the(b), False))
    other = t.noun("filter_count")
    t.add("less_than", node, other[0])
    return f"Are there fewer {words} that are {both} than {other[1]}?"


def compare_both(t, a, b):
    node, words, both = t.both("filter_unique", t.side(t.the(b)), t.side(t.the()), a)
    other = t.the(a)
    t.compare(a, (node, words), other)
    return f"Does the {words} that is {both} have the same {a} as the {other[1]}?"


def same_as_both(t, a, b):
    node, words, both = t.both("filter_unique", t.side(t.the(b)), t.side(t.the()), a)
    _, words = t.alike("filter_count", a, (node, f"{words} that is {both}"))
    return f"How many {words.replace(' that are ', ' are ', 1)}?"


def or_two_hops(t, a, b):
    first, second = (
        t.beside("filter", t.beside("filter_unique", t.the(a))),
        t.noun("filter", hide=[b]),
    )
    t.add("count", t.add("union", first[0], second[0]))
    return f"What number of things are [either] {first[1]} or {second[1]}?"


def greater_same_same(t, a, b):
    first, second = t.alike("filter_count", a, t.the(a)), t.alike("filter_count", b, t.the(b))
    t.add("greater_than", first[0], second[0])
    return f"Is the number of {first[1]} greater than the number of {second[1]}?"


def it_inside_or(t, a, b):
    anchor = t.the(a)
    first, second = t.beside("filter", (anchor[0], "IT")), t.noun("filter", hide=[b])
    t.add("count", t.add("union", first[0], second[0]))
    either = f"{first[1].replace('the IT', 'it')} or {second[1]}"
    return f"There is a {anchor[1]}; how many things are [either] {either}?"


GROUPS = {
    "tuned": [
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
        exist_side_and_same,
        count_same_and_side,
        as_many_same,
        compare_same,
        has_the_same,
        filtered_or_same,
        three_way_or,
        more_or,
        beside_it_same,
    ],
    "untouched": [
        same_at_depth_three,
        both_inside_or,
        fewer_both,
        compare_both,
        same_as_both,
        or_two_hops,
        greater_same_same,
        it_inside_or,
    ],
}


def templates_of(composition):
    for a, b in itertools.permutations(ATTRIBUTES, 2):
        draft = Draft()
        text = composition(draft, a, b)
        yield {"text": [text] if isinstance(text, str) else text, **vars(draft)}


def write_templates(clevr_templates: Path, out: Path) -> None:
    with new_folder(out) as folder:
        shutil.copy(clevr_templates.resolve().parent / "synonyms.json", folder)
        for group, compositions in GROUPS.items():
            (folder / group).mkdir()
            for composition in compositions:
                path = folder / group / f"{composition.__name__}.json"
                path.write_text(json.dumps(list(templates_of(composition))))


if __name__ == "__main__":
    write_templates(*map(Path, sys.argv[1:]))
