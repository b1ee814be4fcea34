"""Scenes and programs for smt-words, written by hand. Options go by their names."""

import numpy as np
import torch

from smtvqa.models.words.machine import Machine
from smtvqa.models.words.objects import Objects, unpacked
from smtvqa.models.words.program import Programs, question_options, word_options
from smtvqa.models.words.reader import IMPOSSIBLE
from smtvqa.models.words.statements import FIXED_OUTCOMES, outcomes
from smtvqa.world.layout import Layout

ATTRIBUTES = {
    "size": ("small", "large"),
    "color": ("red", "blue", "green"),
    "shape": ("cube", "ball"),
    "container": ("", "container"),
}
LABELS = [it for values in ATTRIBUTES.values() for it in values]
OPTIONS = word_options(ATTRIBUTES) | question_options(ATTRIBUTES)
_OF_A_QUESTION = ("statement", "subject", "cut")


def thing(labels, x, y, side=0.04):
    """The picture spans -1 to 1, with y from front to back. `side` is a share of it."""
    centre = np.array([1 + x, 1 - y]) / 2
    words = labels.split() + [""] * ("container" not in labels)
    return {"labels": words, "at": (x, y), "box": [*centre - side / 2, *centre + side / 2]}


def layout_of(*scenes):
    B, N = len(scenes), max(map(len, scenes))
    labels, boxes, positions = (np.zeros((B, N, it), np.float32) for it in (len(LABELS), 4, 2))
    for b, scene in enumerate(scenes):
        for n, it in enumerate(scene):
            labels[b, n] = [label in it["labels"] for label in LABELS]
            boxes[b, n], positions[b, n] = it["box"], it["at"]
    real = np.arange(N) < np.array([[len(it)] for it in scenes])
    return Layout(*map(torch.from_numpy, (labels, boxes, positions, real)), ATTRIBUTES)


def objects_of(*scenes):
    return Objects.of(layout_of(*scenes))


def program(*steps, **own):
    """A step is a dict of options, or else the name of a label. They come in running order."""
    return {"steps": [{"label": it} if isinstance(it, str) else it for it in steps], **own}


def certain_of(*programs, padding=0):
    """The logs and the numerals of a reader that means these programs and no others."""
    Q, L = len(programs), max(len(it["steps"]) for it in programs) + padding
    logs = {}
    for name, options in (OPTIONS | {"cut": range(L)}).items():
        is_own = name in _OF_A_QUESTION
        logs[name] = np.full((Q, 1 if is_own else L, len(options)), IMPOSSIBLE, np.float32)
        for q, it in enumerate(programs):
            for step, chosen in enumerate([it] if is_own else (it["steps"] + [{}] * L)[:L]):
                logs[name][q, step, options.index(chosen.get(name, options[0]))] = 0
    numbers = [[step.get("n", -1) for step in (it["steps"] + [{}] * L)[:L]] for it in programs]
    return logs, np.array(numbers)


def run(programs, objects, pictures=0, padding=0):
    compiled = Programs.likeliest(*certain_of(*programs, padding=padding))
    return Machine(compiled, objects, np.broadcast_to(pictures, len(programs))).run()


def members(machine, sets):
    return [set(np.flatnonzero(it).tolist()) for it in unpacked(sets, machine.objects.count)]


def said(outcome):
    """A word, or a count."""
    words = [*FIXED_OUTCOMES, *LABELS]
    return words[outcome] if outcome < len(words) else int(outcome) - len(words)


def answers(machine):
    return [said(it) for it in outcomes(machine)]
