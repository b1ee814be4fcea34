"""What the programs that answered did: their acts, each with the objects that it left selected."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from smtvqa.core.batch import Narrative, Passage
from smtvqa.core.schema import Attributes
from smtvqa.models.words import wording
from smtvqa.models.words.acts import Acts, Moment
from smtvqa.models.words.answering import Verdict
from smtvqa.models.words.machine import Machine
from smtvqa.models.words.objects import Bits, Objects, packed, unpacked
from smtvqa.models.words.program import OF_TWO_SETS, Programs, question_options, word_options
from smtvqa.models.words.statements import FIXED_OUTCOMES, UNDECIDED, offered_labels, outcomes
from smtvqa.models.words.stretches import Word
from smtvqa.models.words.wording import Choices

KINDS = ("filter", "pick", "negate", "relate", "match", "twins", "merge")
# The machine runs a program twice: as it is, and with one object taken where several fit.
_AS_IT_IS, _AS_MEANT = 0, 1


@dataclass(frozen=True)
class Narrator(Sequence[Narrative]):
    """A question's narrative is made when it is asked for, which `evaluate` never does."""

    programs: Programs
    verdicts: Sequence[Verdict]
    objects: Objects
    attributes: Attributes
    sentences: Sequence[list[Word]]

    def __len__(self) -> int:
        return len(self.verdicts)

    def __getitem__(self, n: int) -> Narrative:  # type: ignore[override]
        acts, meant = self._acts(n), self.verdicts[n].meant
        machine, sets, waiting = self._run(n)
        passages: list[Passage] = []
        for act in acts.all:
            is_about_one = act.moment[1] == "operated" and sum(passages[-1].objects) == 1
            if act.moved_at is not None:
                aside = waiting[act.moved_at, "moved"]
            else:
                aside = waiting[act.moment]
            passages.append(
                Passage(
                    acts.stretches.tokens(act.steps),
                    act.kind,
                    act.operation,
                    wording.about_one(act.action) if is_about_one else act.action,
                    act.move,
                    self._members(sets[act.moment]),
                    self._members(aside),
                )
            )
        name, subject = (self._option(it, n, 0) for it in ("statement", "subject"))
        offered_V = offered_labels(self.programs.label_LR[:, [n]], self.objects.owner_V)[0]
        labels = [it for values in self.attributes.values() for it in values]
        offered = [it for it, is_offered in zip(labels, offered_V, strict=True) if is_offered]
        action = wording.stating(name, subject, offered, acts.amount, acts.second_amount)
        if name == "uniform" and not any(passages[-1].objects):
            action = f"{action} {wording.NONE_DIFFER}"
        return Narrative(
            passages,
            name,
            wording.STATEMENTS[name][0],
            action,
            self._members(machine.set_R[_AS_MEANT]),
            self._members(machine.second_R[_AS_MEANT]) if name in OF_TWO_SETS else None,
            self._answers(n, machine),
            meant[1] if meant else None,
            self._word_filters(n),
        )

    def description(self, n: int, step: int) -> tuple[tuple[int, ...], bool]:
        """If "the cube left of the ball" fits nothing for want of a ball, it is "the ball"."""
        acts = self._acts(n)
        if self.verdicts[n].doubt == "nothing fits":
            _, sets, _ = self._run(n)
            done = [
                it
                for it in acts.all
                if (it.moment[0], it.moment[1] != "described") <= (step, False)
            ]
            for before, act in reversed([*pairwise(done)]):
                if act.kind == "merge" or before.moved_at is not None or sets[before.moment].any():
                    break
                step = act.moment[0] if act.kind in ("relate", "match") else step
        return acts.description(step)

    def _acts(self, n: int) -> Acts:
        verdict, words = self.verdicts[n], self.sentences[n]
        cut = (
            int(self.programs.cut_R[n]) if self._option("statement", n, 0) in OF_TWO_SETS else None
        )
        taken = verdict.meant and (min(verdict.meant[0], len(words)), verdict.count)
        return Acts(words, self._choices(n), self.attributes, cut, taken)

    def _run(self, n: int) -> tuple[Machine, dict[Moment, Bits], dict[Moment, Bits]]:
        """With the set at each moment, and the one that then waited."""
        both, end = np.array([n, n]), len(self.sentences[n])
        machine = Machine(self.programs.take(both), self.objects, both)
        meant_at, member = self.verdicts[n].meant or (-1, 0)
        meaning = (
            np.array([-1, meant_at]),
            packed(np.arange(self.objects.count) == np.full((2, 1), member)),
        )
        sets: dict[Moment, Bits] = {}
        waiting: dict[Moment, Bits] = {}

        def note(moment: Moment, sets_R: Bits, row: int = _AS_MEANT) -> None:
            sets[moment], waiting[moment] = sets_R[row].copy(), machine.waiting()[row]

        for step in range(end + 1):
            note((step, "start"), machine.everything_R)
            if step < end:
                machine.describe(step, meaning)
            else:
                machine.finish(meaning)
            is_meant = step == min(meant_at, end)
            note((step, "described"), machine.set_R, _AS_IT_IS if is_meant else _AS_MEANT)
            note((step, "narrowed"), machine.set_R)
            if step < end:
                machine.operate(step)
                note((step, "operated"), machine.set_R)
                machine.move(step)
                note((step, "moved"), machine.set_R)
                note((step, "put aside"), machine.second_R)
        # `finish` merges in what waited, but does not forget it.
        compared = machine.second_R[_AS_MEANT]
        is_cut = self._option("statement", n, 0) in OF_TWO_SETS
        waiting[end, "described"] = waiting[end, "narrowed"] = compared * is_cut
        return machine, sets, waiting

    def _answers(self, n: int, machine: Machine) -> tuple[str, ...]:
        verdict, outcome = self.verdicts[n], int(outcomes(machine)[_AS_MEANT])
        labels = (it for values in self.attributes.values() for it in values)
        texts = [*FIXED_OUTCOMES, *labels, *map(str, range(self.objects.count + 1))]
        if texts[outcome] != UNDECIDED:
            return (texts[outcome],)
        return () if verdict.meant else tuple(texts[it] for it in verdict.rivals)

    def _word_filters(self, n: int) -> list[tuple[tuple[int, ...], list[float]]]:
        """A word that drops its label, as "cubes" does in "not cubes", still means that label."""
        labelled_V = self.objects.labelled_BV[n]
        return [
            (word.tokens, self._members(labelled_V[label]))
            for word, label in zip(self.sentences[n], self.programs.label_LR[:, n], strict=False)
        ]

    @cached_property
    def _options(self) -> Mapping[str, Sequence[str]]:
        return word_options(self.attributes) | question_options(self.attributes)

    def _option(self, name: str, n: int, step: int) -> str:
        return self._options[name][self.programs.choices[name][step, n]]

    def _choices(self, n: int) -> list[Choices]:
        options = {name: it[:, n].tolist() for name, it in self.programs.choices.items()}
        names = word_options(self.attributes)
        return [
            Choices(
                **{name: own[options[name][step]] for name, own in names.items()},
                number=int(self.programs.number_LR[step, n]),
            )
            for step in range(len(self.sentences[n]))
        ]

    def _members(self, objects: Bits) -> list[float]:
        members: list[float] = unpacked(objects, self.objects.count).astype(float).tolist()
        return members
