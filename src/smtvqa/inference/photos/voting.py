"""Runs a question in every world, and takes the answer with the most weight."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from smtvqa.inference.photos.binding import Read
from smtvqa.inference.photos.naming import KIND, NAME
from smtvqa.inference.photos.worlds import Worlds
from smtvqa.models.words.answering import Verdict, verdicts
from smtvqa.models.words.machine import Machine
from smtvqa.models.words.objects import packed, size, unpacked
from smtvqa.models.words.program import OPERATORS, Programs
from smtvqa.models.words.statements import FIXED_OUTCOMES, UNDECIDED, winning_labels
from smtvqa.vision.extractor import columns_of
from smtvqa.world.layout import RELATIONS

LEAST_CONFIDENCE, _LEAST_AGREEMENT = 0.6, 0.7  # in all, and among readings
_FALSE_PREMISE = 0.1  # the weight of a world, or a reading, in which "the" fails
_DIRECTIONS = ("left of", "right of", "in front of", "behind", "above", "below")
_PLURALS = ("are", "things", "objects", "items", "everything")
_MOST_NEIGHBOURS = 3.2  # on average. Among more, the nearest is seldom found and rightly named
_MOST_LISTED, _GUESSED = 4, 0.01


@dataclass(frozen=True)
class Vote:
    answer: str | None
    shares: dict[str, float]
    doubt: str | None  # one of a verdict's, or "unsure"
    shown: int  # the world that gives the answer
    doubted: int  # the world that shows the doubt


def run_in(read: Read, worlds: Worlds) -> tuple[Programs, list[Verdict]]:
    count = len(worlds.weights_W)
    logs = {name: it.repeat(count, axis=0) for name, it in read.bound(worlds.attributes).items()}
    number_WL = read.number_1L.repeat(count, axis=0)
    return verdicts(logs, number_WL, worlds.objects, _LEAST_AGREEMENT, _FALSE_PREMISE)


def listed_in(read: Read, worlds: Worlds, programs: Programs) -> list[list[str] | None]:
    """ "What is on the table?" has a list for an answer. It is None where a premise fails."""
    rows = np.arange(len(programs.question_R))
    if read.statement != "describe" or read.subject != (KIND,):
        return [None] * len(rows)
    machine = Machine(programs, worlds.objects, rows).run()
    is_sound_W = (machine.broken_at_R < 0) | (machine.unfit_R == machine.set_R).all(axis=1)
    if asks_for_neighbour(read, programs):
        # A pillow on the left of a bed is not left of the bed.
        inside_WN = worlds.objects.related_BXN[:, RELATIONS.index("inside")]
        machine.set_R &= packed(size(inside_WN & machine.anchor_R[:, None]) == 0)
        members_WN = unpacked(machine.set_R, worlds.objects.count)
        distances_WN = np.where(members_WN, machine.distances_from_anchor(rows), np.inf)
        machine.set_R &= packed(
            distances_WN == distances_WN.min(axis=1, keepdims=True, initial=np.inf)
        )
    values = [it for _, it in columns_of(worlds.attributes)]
    return [
        [values[it] for it in np.flatnonzero(has_V)] if is_sound and has_V.any() else None
        for has_V, is_sound in zip(
            winning_labels("describe", machine, rows), is_sound_W, strict=True
        )
    ]


def asks_for_neighbour(read: Read, programs: Programs) -> bool:
    """Half of a room is left of the sofa, but "What is left of the sofa?" means the next thing."""
    followed = [OPERATORS[it] for it in programs.operator_LR[:, 0] if it]
    return bool(followed) and followed[-1] in _DIRECTIONS and not read.question.has(_PLURALS)


def outcome_texts(read: Read, worlds: Worlds) -> list[str]:
    is_flat = read.statement == "where" or (
        read.statement == "front or back" and read.question.has(("top", "bottom"))
    )
    places = {"front": "bottom", "back": "top"} if is_flat else {}
    if read.statement == "in front of or behind" and read.question.is_upright:
        places = {"front": "below", "back": "above"}
    return [
        *(places.get(it, it) for it in FIXED_OUTCOMES),
        *(it for _, it in columns_of(worlds.attributes)),
        *map(str, range(worlds.objects.count + 1)),
    ]


def voted(read: Read, worlds: Worlds) -> Vote:
    programs, found = run_in(read, worlds)
    texts = outcome_texts(read, worlds)
    lists = listed_in(read, worlds, programs)
    doubts = [
        None if own and it.doubt == "several fit" else it.doubt
        for it, own in zip(found, lists, strict=True)
    ]
    is_false_W = np.array([it in ("nothing fits", "several fit") for it in doubts])
    weights_W = worlds.weights_W * np.where(is_false_W, _FALSE_PREMISE, 1)
    weights_W /= weights_W.sum()
    given = [own or [texts[it.outcome]] for it, own in zip(found, lists, strict=True)]
    shares: dict[str, float] = defaultdict(float)
    doubt_shares: dict[str, float] = defaultdict(float)
    for weight, verdict, doubt, answers, own in zip(
        weights_W, found, doubts, given, lists, strict=True
    ):
        if doubt:
            doubt_shares[doubt] += weight
        sureness = 1 if own else verdict.votes.get(verdict.outcome, 0)
        for it in set(answers) - {UNDECIDED}:
            shares[it] += float(weight * (_GUESSED if doubt == "nothing fits" else sureness))

    ranked = sorted(shares, key=lambda it: (-round(shares[it], 4), it))
    chosen = ranked[:1]
    if any(lists):
        chosen += [it for it in ranked[1:_MOST_LISTED] if shares[it] >= LEAST_CONFIDENCE]
    answer = ", ".join(chosen) or None
    if answer and len(chosen) > 1:
        shares = {answer: float(np.mean([shares[it] for it in chosen]))}

    def most_typical(is_fit: Sequence[bool]) -> int:
        return int(np.where(is_fit, worlds.typical_W, worlds.typical_W - 1e6).argmax())

    gives = [set(chosen) <= set(it) for it in given]
    exactly = [
        set(chosen) == set(it) and not doubt for it, doubt in zip(given, doubts, strict=True)
    ]
    shown = most_typical(exactly if any(exactly) else gives)
    reason: str | None = None
    if sum(doubt_shares.values()) > 0.5 or answer is None:
        reason = max(doubt_shares, key=doubt_shares.__getitem__, default="not understood")
        return Vote(answer, shares, reason, shown, most_typical([it == reason for it in doubts]))
    if not _uses_every_name(read, programs.take(np.array([shown]))):
        reason = "not understood"
    elif any(lists) and (NAME, answer) in read.question.labels:
        reason = "no other name"
    elif any(lists) and asks_for_neighbour(read, programs) and _is_crowded(worlds, programs):
        reason = "cluttered"
    elif shares[answer] < LEAST_CONFIDENCE:
        reason = "unsure"
    return Vote(answer, shares, reason, shown, shown)


def _is_crowded(worlds: Worlds, programs: Programs) -> bool:
    machine = Machine(programs, worlds.objects, np.arange(len(worlds.weights_W))).run()
    return bool(worlds.weights_W @ size(machine.set_R) > _MOST_NEIGHBOURS)


def _uses_every_name(read: Read, program: Programs) -> bool:
    """A name or a relation that the reader passed over would silently be ignored."""
    terms, relations = read.question.terms, read.question.relations
    # "Is the cat red or black?" rightly reads as "What color is the cat?".
    asked = set(read.subject) - {KIND} if read.statement == "describe" else set()
    labels = [terms[it].label for it in read.order_L]
    is_named_L = np.array([bool(it and it.attribute not in asked) for it in labels])
    followed = {OPERATORS[it] for it in program.operator_LR[:, 0]}
    pairs = zip(*[iter(relations.values())] * 2, strict=True)
    return bool(program.label_LR[is_named_L].all()) and all(followed & set(it) for it in pairs)
