"""Statements and questions about containers and what they hold.

Each is put to two scenes that give it different answers, so its words give nothing away.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from smtvqa.core.schema import Attributes, Regions, answer_text
from smtvqa.world.english.contents import (
    CONTAINERS,
    HELD,
    THINGS,
    Amount,
    Clause,
    Describer,
    Group,
    Voice,
)
from smtvqa.world.english.meanings import LEAD
from smtvqa.world.english.pools import Label, Members, Pool, groups_of
from smtvqa.world.english.speech import Unsayable
from smtvqa.world.english.wording import Wording, plural

NEAR_MISS_SHARE = 0.7
_NONE = Amount("no", 0, 0, 0, False)
_LEAST_FOR_A_POOL, _MOST_FAILURES = 100, 300  # sentences; failures in a row


class Sentence(NamedTuple):
    phrase: str
    is_plural: bool
    slots: dict[str, Any]
    answers_SR1: Members  # whether it holds, a count, or a place in `words`
    subject: Members | None = None  # of a "the", which must fit exactly one object
    words: Sequence[str] = ()


class Said(NamedTuple):
    picture: int
    text: str
    answer: str
    kind: str


def about_containers(
    regions: Sequence[Regions],
    attributes: Attributes,
    count: int,
    wording: Wording,
    rng: Random,
    pairs: int = 1,
) -> Iterator[Said]:
    """Their share of `count`, or fewer where the scenes differ too little."""
    if not (groups := list(groups_of(regions, attributes, rng))):
        return
    count = round(count * wording.container_share * sum(map(len, groups)) / len(regions))
    groups = rng.sample(groups, min(len(groups), math.ceil(count / _LEAST_FOR_A_POOL)))
    usual = Voice(attributes, wording, rng)
    own = {it: Voice(attributes, wording.inside(it), rng) for it in wording.within}

    def voice_for(labels: Sequence[Label]) -> Voice:
        return next((own[value] for _, value in labels if value in own), usual)

    done = 0
    for n, places in enumerate(groups, 1):
        describer = Describer(Pool.of(regions, places, attributes), rng)
        sentences = _about_pool(describer, voice_for, wording.statement_share, pairs)
        for said in islice(sentences, 2 * math.ceil(count * n / len(groups) / 2) - done):
            if (done := done + 1) <= count:
                yield said


def _about_pool(
    d: Describer, voice_for: Callable[[Sequence[Label]], Voice], statement_share: float, pairs: int
) -> Iterator[Said]:
    failures = 0
    while d.pool.filled and (failures := failures + 1) < _MOST_FAILURES:
        d.start(voice_for)
        kind = d.weighted(KINDS)
        try:
            it = kind(d)
            is_claim = kind not in _QUESTIONS
            scenes = {each: None for _ in range(pairs) for each in _unlike_scenes(d, it, is_claim)}
            mood = "state" if is_claim and d.random() < statement_share else "ask"
            text = d.say(f"{mood}.{it.phrase}", it.is_plural, **it.slots)
        except Unsayable:
            continue
        failures = 0
        for scene, number in scenes:
            answer = it.words[number] if it.words else bool(number) if is_claim else number
            yield Said(d.pool.places[scene], text, answer_text(answer), kind.__name__)


def _unlike_scenes(d: Describer, it: Sentence, is_claim: bool) -> list[tuple[int, int]]:
    """Two scenes, each with its answer."""
    answers_SR = it.answers_SR1[..., 0]
    answers_S = answers_SR[:, 0]
    if it.subject is not None:
        answers_S = np.where(it.subject[:, 0].sum(axis=1) == 1, answers_S, -1)
    if len(possible := sorted(set(answers_S.tolist()) - {-1})) < 2:
        raise Unsayable
    is_misread_SR = answers_SR != answers_SR[:, :1]
    pair = []
    for answer in d.rng.sample(possible, 2):
        fits_S: NDArray[np.bool_] = answers_S == answer
        if is_claim and d.random() < NEAR_MISS_SHARE:
            near_SR = is_misread_SR & fits_S[:, None]
            if readings := near_SR.any(axis=0).nonzero()[0].tolist():
                fits_S = near_SR[:, d.any(readings)]
        pair.append((int(d.any(fits_S.nonzero()[0].tolist())), int(answer)))
    return pair


def _claim(d: Describer, members: Members, weights: dict[str, float]) -> tuple[Amount, Members]:
    counts = d.pool.total(members)
    amount = d.amount(counts[d.scene, 0, 0], weights)
    return amount, d.meets(counts, amount)


def _there_are(d: Describer, group: Group, weights: dict[str, float]) -> Sentence:
    amount, holds = _claim(d, group.members, weights)
    return Sentence("there", amount.is_plural, {"X": d.counted(amount, group)}, holds)


def _within(d: Describer, members: Members, holder: Group) -> Members:
    return d.narrowed(members, np.minimum(d.pool.count(holder.members, "inside"), 1))


# Statements about things.


def things_exist(d: Describer) -> Sentence:
    return _there_are(d, d.plain(noun=0.65), THINGS)


def placed_things_exist(d: Describer) -> Sentence:
    if not (group := d.thing(placed=0.85, stacked=0.9)).clauses:
        raise Unsayable
    return _there_are(d, group, THINGS)


def things_are(d: Describer) -> Sentence:
    group = d.plain(place := d.any(d.contents))
    clause = d.whereabouts(place) or d.stacking(place) or d.quality(place, group)
    those = d.narrowed(group.members, clause.members)
    if (draw := d.random()) < 0.2:
        slots = {"X": d.bare(group, False), "P": d.clause(clause, "be")}
        return Sentence("the", False, slots, np.minimum(d.pool.total(those), 1), group.members)
    if draw < 0.35:
        holds = d.meets(d.pool.total(np.maximum(group.members - those, 0)), _NONE)
        # People disagree on whether all of nothing are so.
        holds[d.pool.total(group.members)[:, 0, 0] == 0] = -1
        slots = {"X": d.bare(group, True), "P": d.clause(clause, "be", True)}
        return Sentence("all", True, slots, holds)
    amount, holds = _claim(d, those, THINGS | {"no": 40})
    many = amount.is_plural
    subject = _subject(d, amount, group)
    return Sentence("are", many, {"X": subject, "P": d.clause(clause, "be", many)}, holds)


def _subject(d: Describer, amount: Amount, group: Group) -> str:
    """Often as in "two of the boxes". Then "one of" means at least one."""
    if amount.name in ("a", "no", "exactly", "at least") and d.random() < 0.6:
        name = "one" if amount.most == 1 else amount.name
        return d.say(f"of the.{name}", N=amount.number, X=d.bare(group, True))
    return d.counted(amount, group)


def two_claims(d: Describer) -> Sentence:
    first, second = d.plain(), d.plain()
    if first.members[d.scene, 0] @ second.members[d.scene, 0]:
        raise Unsayable
    one, other = (_there_are(d, it, THINGS) for it in (first, second))
    slots = {"X": f"{one.slots['X']} and {other.slots['X']}"}
    return Sentence("there", one.is_plural, slots, one.answers_SR1 * other.answers_SR1)


def things_in(d: Describer) -> Sentence:
    """The things of "two cups in a box" are in one box, so it is a box that exists."""
    is_sized = d.random() < 0.3
    group, holder = d.plain(), d.sized_holder() if is_sized else d.holder()
    amount, having = d.held(group.members, HELD | {"no": 0})
    if not is_sized and d.random() < 0.6:
        phrase, holds = "in each", _each(d, holder, having)
    else:
        phrase, holds = "in a", np.minimum(d.pool.total(holder.members * having), 1)
    slots = {"X": d.counted(amount, group), "C": d.bare(holder, False)}
    return Sentence(phrase, amount.is_plural, slots, holds)


def parts_exist(d: Describer) -> Sentence:
    place, part = d.part()
    group, holder = d.plain(place, 1.25), d.holder() if d.random() < 0.4 else d.sized_holder()
    members = _within(d, group.members * part.members, holder)
    amount, holds = _claim(d, members, THINGS | {"a": 110})
    slots = {"X": d.counted(amount, group), "P": part.noun, "C": f"a {d.bare(holder, False)}"}
    return Sentence("as part", amount.is_plural, slots, holds)


def part_of_so_many(d: Describer) -> Sentence:
    place, part = d.part()
    group, holder = d.plain(place, 1.25), d.holder()
    having = np.minimum(d.pool.count(group.members * part.members), 1)
    amount, holds = _claim(d, holder.members * having, {"exactly": 1, "at least": 1})
    slots = {"X": f"a {d.bare(group, False)}", "P": part.noun, "C": d.counted(amount, holder)}
    return Sentence("as part", False, slots, holds)


def part_is(d: Describer) -> Sentence:
    place, part = d.part()
    holder = d.holder() if d.random() < 0.5 else d.sized_holder()
    label, word = d.adjective(place)
    members = _within(d, d.narrowed(part.members, d.pool.labelled[label]), holder)
    slots = {"P": part.noun, "C": d.bare(holder, False), "A": word}
    return Sentence("part is", False, slots, np.minimum(d.pool.total(members), 1))


# Statements about containers.


def containers_exist(d: Describer) -> Sentence:
    return _there_are(d, d.holder(described=True), CONTAINERS)


def uniform_containers_exist(d: Describer) -> Sentence:
    group = d.uniform_holder()
    group = d.with_clauses(group, d.has_so_many()) if d.random() < 0.35 else group
    return _there_are(d, group, CONTAINERS)


def containers_have(d: Describer) -> Sentence:
    holder, clause = d.holder(), d.has_so_many() if d.random() < 0.25 else d.holding()
    amount, holds = _claim(d, holder.members * clause.members, CONTAINERS)
    slots = {"X": _subject(d, amount, holder), "P": d.clause(clause, "verb", amount.is_plural)}
    return Sentence("have", amount.is_plural, slots | _for_questions(d, clause), holds)


def the_container_has(d: Describer) -> Sentence:
    holder, clause = _the_holder(d), d.has_placed() if d.random() < 0.5 else d.holding()
    slots = {"X": f"the {d.bare(holder, False)}", "P": d.clause(clause, "verb")}
    holds = np.minimum(d.pool.total(holder.members * clause.members), 1)
    return Sentence("have", False, slots | _for_questions(d, clause), holds, holder.members)


def each_container_has(d: Describer) -> Sentence:
    holder, many = d.holder(), d.random() < 0.3
    clause = d.has_things() if d.random() < 0.8 else d.holding()
    slots = {"X": d.say("all" if many else "each", X=d.bare(holder, many))}
    slots |= {"P": d.clause(clause, "verb", many)} | _for_questions(d, clause)
    return Sentence("have", many, slots, _each(d, holder, clause.members))


def _for_questions(d: Describer, clause: Clause) -> dict[str, str]:
    """After "does", a verb is as in the plural."""
    return {"V": d.clause(clause, "verb", True)}


def _each(d: Describer, holder: Group, having: Members) -> Members:
    holds = d.meets(d.pool.total(holder.members * (1 - having)), _NONE)
    holds[d.pool.total(holder.members)[:, 0, 0] == 0] = -1
    return holds


def _the_holder(d: Describer) -> Group:
    """A description that fits just one container in some scenes."""
    if (draw := d.random()) < 0.45:
        return d.sized_holder()
    if draw < 0.6:
        return d.with_clauses(d.holder(), d.has_things())
    if draw < 0.7:
        return d.holder()
    side, sign = d.any([("left", -1), ("right", 1)])
    holder, scores_S1N = d.holder(), sign * d.pool.across_SN[:, None]
    best_SR1 = np.where(holder.members > 0, scores_S1N, -np.inf).max(axis=2, keepdims=True)
    members = holder.members * (scores_S1N > best_SR1 - LEAD)
    return Group(f"{d.say(side)} {holder.adjectives}", holder.noun, members)


# Questions.


def count_things(d: Describer) -> Sentence:
    group = d.thing()
    return Sentence("how many", True, {"X": d.bare(group, True)}, d.pool.total(group.members))


def count_containers(d: Describer) -> Sentence:
    holder, clause = d.holder(), d.has_things() if d.random() < 0.4 else d.holding()
    slots = {
        "X": d.bare(holder, True),
        "P": d.clause(clause, "verb", True),
        "W": d.clause(clause, "after", True),
    }
    return Sentence("how many have", True, slots, d.pool.total(holder.members * clause.members))


def count_contents(d: Describer) -> Sentence:
    group, holder = d.plain(adjectives=0.6, noun=0.4), _the_holder(d)
    slots = {"X": d.bare(group, True), "C": d.bare(holder, False)}
    counts = d.pool.total(_within(d, group.members, holder))
    return Sentence("how many in", True, slots, counts, holder.members)


def count_kinds(d: Describer) -> Sentence:
    (name, counts), holder = d.kinds_held(), _the_holder(d)
    slots = {"T": plural(d.attribute(name)), "C": d.bare(holder, False)}
    counts = d.pool.total(counts * holder.members)
    return Sentence("how many kinds", True, slots, counts, holder.members)


def name_contents(d: Describer) -> Sentence:
    holder = _the_holder(d)
    slots = {"C": d.bare(holder, False)}
    if d.random() < 0.5:
        phrase, name, group = "what is in", d.voice.lexicon.noun, d.anything()
    else:
        phrase, name = "which value", d.adjective(place := d.any(d.contents))[0][0]
        group = d.plain(place, 0, 0.8)
        slots |= {"T": d.attribute(name), "X": d.bare(group, False)}
    it = _value(d, Sentence(phrase, False, slots, _within(d, group.members, holder)), name)
    it.answers_SR1[d.pool.total(holder.members)[:, 0, 0] != 1] = -1
    return it


def name_container(d: Describer) -> Sentence:
    name, clause = d.any(d.labels(d.container))[0], d.has_things()
    holder = d.with_clauses(Group("", d.say("container"), d.pool.containers), clause)
    slots = {"T": d.attribute(name), "C": d.bare(holder, False)}
    return _value(d, Sentence("value of", False, slots, holder.members), name)


def _value(d: Describer, it: Sentence, name: str) -> Sentence:
    """From one whose answers are the object that is asked about."""
    members, labels = it.answers_SR1, [it for it in d.pool.labelled if it[0] == name]
    places = np.full_like(members[..., :1], -1)
    for n, label in enumerate(labels):
        places[d.pool.total(members * d.pool.labelled[label]) > 0] = n
    return it._replace(answers_SR1=places, subject=members, words=[value for _, value in labels])


_QUESTIONS: dict[Callable[[Describer], Sentence], float] = {
    count_things: 3,
    count_containers: 12,
    count_contents: 3,
    count_kinds: 0.7,
    name_contents: 4,
    name_container: 1,
}
KINDS = _QUESTIONS | {
    things_exist: 12,
    placed_things_exist: 40,
    things_are: 6,
    two_claims: 1.5,
    things_in: 2,
    parts_exist: 20,
    part_of_so_many: 1.5,
    part_is: 4,
    containers_exist: 85,
    uniform_containers_exist: 4,
    containers_have: 13,
    the_container_has: 9,
    each_container_has: 3,
}
