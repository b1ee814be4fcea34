"""The steps as they are shown: those that did something, in plain words, and all in one line."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from smtvqa.explain.answer import AnswerStep, Ending, Word
from smtvqa.explain.wording import IN_A_SET, NOTABLE_WEIGHT, chosen_modules, job_of, phrase_of
from smtvqa.models.words.wording import MOVES, NONE_DIFFER, OPERATORS, merging

_JOINS = {"and": ("both", "and"), "or": ("either", "or")}
_COMPARISONS = {"more": "more than", "fewer": "fewer than", "as many": "as many as"}
_MERGES = {merging(it) for it in (["and"], ["or"], ["and", "or"])}
_PUSHES = {push for push, _ in MOVES.values()}
_EVERYTHING, _STARTS_ANEW = "all objects", "Puts the selection aside, and starts anew."
# They do nothing themselves, but "front" reads better as "in front of".
_LINKING_WORDS = {"of", "in", "to", "as", "on", "the", "side", "same", "identical"}
_SENTENCE_END = re.compile(r"(?<=[.?]) (?=[A-Z0-9])")
# What the order of one line says without words.
_UNSAID = re.compile(
    r"^((selects|keeps) (what (is |else )?|those (that )?)?|picks |tests: |.*, so it tries )"
    r"|( it| any of these|( of| among)? the selected objects?)?\.$",
    re.IGNORECASE,
)
_BRIEFS = {
    OPERATORS["negate"][1]: "all others",
    "Counts the selected objects.": "count",
    "Describes the selected object.": "describe",
}


@dataclass
class ShownStep:
    places: list[int]  # of its words
    operation: str
    action: str
    objects: list[float] | None
    waiting: list[float]
    modules: dict[str, float]  # the weights of those of note


@dataclass(frozen=True)
class Outline:
    steps: list[ShownStep]
    idle: list[str]  # the phrases of the other steps
    program: str  # empty for a model that selects no objects
    comparison: str | None = None


def outline_of(
    steps: Sequence[AnswerStep],
    words: Sequence[Word],
    step_words: Sequence[Sequence[int]],
    waiting: Sequence[list[float]],
    ending: Ending | None,
) -> Outline:
    rows = zip(steps, step_words, waiting or [[]] * len(steps), strict=True)
    raw = [
        ShownStep([*places], "", it.action or "", it.objects, aside, chosen_modules(it.modules))
        for it, places, aside in rows
    ]
    if ending is None:  # nothing tells whether one of its layers was idle
        return Outline(raw, [], "")
    line, moves = _Line(), [it.move for it in steps]
    if all(it.action for it in steps):
        shown, idle = [_exact(*it, line) for it in zip(raw, moves, strict=True)], []
    else:
        shown = list(_effective(raw, moves, words, line))
        places = sorted(
            {n for it in raw for n in it.places} - {n for it in shown for n in it.places}
        )
        idle = [phrase_of(words, it) for it in _runs(places)]
    comparison = _COMPARISONS.get(ending.test) if ending.other_objects is not None else None
    return Outline(shown, idle, line.ended(ending, comparison), comparison)


class _Line:
    """Writes the program while it follows the steps, with a stack like the model's."""

    def __init__(self) -> None:
        self.chain: list[str] = []
        self.waiting: list[tuple[str, str]] = []  # each move, and the chain that it put aside
        self._clauses: list[str] = []

    def push(self, move: str) -> None:
        self.waiting.append((move, self._taken()))

    def merge(self, all_waiting: bool = False) -> str:
        """Returns the operation's name."""
        names: list[str] = []
        while self.waiting and self.waiting[-1][0] in _JOINS and (all_waiting or not names):
            move, other = self.waiting.pop()
            name, word = _JOINS[move]
            self.chain = [f"{name} ({self._taken()}) {word} ({other})"]
            names.append(name)
        return ", ".join(dict.fromkeys(names))

    def end_clause(self) -> None:
        self.merge(all_waiting=True)
        if self.chain:
            self._clauses.append(self._taken())

    def ended(self, ending: Ending, comparison: str | None) -> str:
        *_, statement = _SENTENCE_END.split(ending.action.removesuffix(NONE_DIFFER).strip())
        statement = _brief(statement).replace("the selected and those put aside", "they")
        if ending.other_objects is None or not self.waiting:
            self.merge(all_waiting=True)
            last = f"{self._taken()} → {statement}"
        elif comparison:
            opposite = "not " if ending.is_negated else ""
            last = f"({self._taken()}) {opposite}{comparison} ({self.waiting[-1][1]})?"
        else:
            last = f"select ({self._taken()}), with ({self.waiting[-1][1]}) put aside → {statement}"
        return "; ".join([*self._clauses, last])

    def _taken(self) -> str:
        text, self.chain = " → ".join(self.chain) or _EVERYTHING, []
        return text


def _exact(step: ShownStep, move: str | None, line: _Line) -> ShownStep:
    """smt-words has already left out what is idle, and has a sentence for the rest."""
    step.operation = next(iter(step.modules))
    for sentence in _SENTENCE_END.split(step.action):
        if sentence in _PUSHES:
            line.push(move or "aside")
        elif sentence in _MERGES:
            step.operation = line.merge(all_waiting=True) or step.operation
        else:
            line.chain.append(_brief(sentence))
    return step


def _effective(
    steps: Sequence[ShownStep],
    moves: Sequence[str | None],
    words: Sequence[Word],
    line: _Line,
) -> Iterator[ShownStep]:
    """smt-sets runs a step for every phrase, even for "is there"."""
    before = everything = [1.0] * len(steps[0].objects or ())
    start, last = len(words), None
    linking = {n for it in steps if _only_links(it, words) for n in it.places}
    for step, move in zip(steps, moves, strict=True):
        module, sentences = next(iter(step.modules)), []
        if step.places and step.places[0] > start:  # a clause runs from its end
            line.end_clause()
        start = min(step.places, default=start)
        if move in _JOINS:
            if last and line.chain:  # as in smt-words, the step that made a set puts it aside
                last.action, last.waiting = f"{last.action} {MOVES[move][0]}", step.waiting
                last.places = sorted({*last.places, *step.places})
            else:
                step.operation, sentences = "put aside", [_STARTS_ANEW]
            line.push(move)
            before = everything
        closes = move == "close" and bool(line.waiting)
        if goes_elsewhere := module not in ("filter", "skip"):
            near = _runs(sorted({*step.places, *linking}))
            step.places = [n for it in near if {*it} & {*step.places} for n in it]
            line.chain = line.chain or [_EVERYTHING]
        if goes_elsewhere or closes or _differ(before, step.objects or []):
            job = job_of(module) or f"applies the module {module!r}"
            step.operation = module
            sentences.append(f"{job[0].upper()}{job[1:]}.")
            line.chain.append(phrase_of(words, step.places) or module)
        if closes:
            sentences.append(MOVES[line.waiting[-1][0]][1])
            step.operation = line.merge()
        if sentences:
            step.action, last, before = " ".join(sentences), step, step.objects or []
            yield step


def _only_links(step: ShownStep, words: Sequence[Word]) -> bool:
    return {words[n].text.strip().lower() for n in step.places} - {"is", "are"} <= _LINKING_WORDS


def _differ(before: Sequence[float], after: Sequence[float]) -> bool:
    return any(
        abs(a - b) >= NOTABLE_WEIGHT or (a >= IN_A_SET) != (b >= IN_A_SET)
        for a, b in zip(before, after, strict=True)
    )


def _runs(places: Sequence[int]) -> list[list[int]]:
    """Of neighbouring words."""
    runs: list[list[int]] = []
    for place in places:
        if not runs or runs[-1][-1] != place - 1:
            runs.append([])
        runs[-1].append(place)
    return runs


def _brief(sentence: str) -> str:
    text = _BRIEFS.get(sentence) or _UNSAID.sub("", sentence)
    return re.sub(r"^(Name|Count|Say)s\b", lambda it: it[1].lower(), text)
