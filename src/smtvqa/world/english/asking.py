"""Asks questions about many pictures, and keeps their answers from being guessable."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import accumulate, islice
from random import Random
from typing import NamedTuple

from smtvqa.core.errors import InputError, first_few
from smtvqa.core.schema import (
    NOT_UNDERSTOOD,
    NOTHING_FITS,
    SEVERAL_FIT,
    Attributes,
    Regions,
    answer_text,
)
from smtvqa.world.english.compositions import matching
from smtvqa.world.english.drawing import Drawer
from smtvqa.world.english.holders import about_containers
from smtvqa.world.english.kinds import KINDS, Kind
from smtvqa.world.english.kinds.parts import Question
from smtvqa.world.english.meanings import IllPosed, Reference, Things, Unfit
from smtvqa.world.english.noise import spoiled, written
from smtvqa.world.english.picture import Picture, pictures_of
from smtvqa.world.english.speech import Speaker, Unsayable
from smtvqa.world.english.wording import Lexicon, Wording

REFUSAL_SHARES = {NOTHING_FITS: 0.05, SEVERAL_FIT: 0.04, NOT_UNDERSTOOD: 0.02}
COUNT_SHARES = {0: 0.12, 1: 0.3}  # at most, since random descriptions fit few objects
_PAIRS_A_BATCH, _MOST_PICTURES_A_BATCH = 1 << 16, 256
_TRIES_A_REPEAT = 16
_TRIES_A_KIND, _PICTURES_A_REFUSAL = 40, 12
_MOST_FAILED_KINDS, _MOST_FAILED_REFUSALS = 50_000, 100  # in a row
_DRAWS_A_REWEIGHING, _PATIENCE = 500, 100


class Asked(NamedTuple):
    picture: int  # its place among the regions
    question: str
    answer: str
    kind: str
    compositions: frozenset[str]  # pairs of operators, as "outer(inner)"


def ask_about(
    regions: Sequence[Regions],
    attributes: Attributes,
    count: int,
    seed: int,
    *,
    wording: Wording | None = None,
    refusals: bool = False,
    typos: float = 0.0,
    hold_out: Collection[str] = (),
    only: Collection[str] = (),
    pictures_each: int = 1,
) -> Iterator[Asked]:
    """`count` questions, spread over the pictures and roughly in their order.

    Where scenes have containers, the sentences about those come first.

    The regions' leading features are the chances of the values of `attributes`. With `refusals`,
    some questions have no answer but the reason why. `typos` is the share of questions with one.
    No question has a composition in `hold_out`, and each has one in `only` if that is given.
    Both take patterns such as "superlative(not)" and "*(between)". Each question is put to up to
    `pictures_each` pictures in a row, and counts that many times.
    """
    asker = _Asker(
        attributes, Random(seed), wording, refusals, typos, matching(hold_out), matching(only)
    )
    places = [n for n, it in enumerate(regions) if len(it.boxes_N4)]
    if count > 0 and not (places and asker.drawer.values):
        raise InputError("there is nothing to ask about: no picture has an object with a label")
    if not (hold_out or only):  # statements about containers name no compositions
        own_rng, said = Random(f"containers {seed}"), None
        for it in about_containers(
            regions, attributes, count, wording or Wording(), own_rng, max(1, pictures_each // 2)
        ):
            count -= 1
            if it.text is not said:
                said, text = it.text, written(it.text, asker.rng, typos)
            yield Asked(it.picture, text, it.answer, f"containers: {it.kind}", frozenset())
    if count <= 0:
        return
    if count < len(places):
        places = sorted(
            asker.rng.sample(places, min(len(places), max(count, _MOST_PICTURES_A_BATCH)))
        )
    most = max((len(regions[it].boxes_N4) for it in places), default=1)
    batches = -(-len(places) // max(1, min(_PAIRS_A_BATCH // most**2, _MOST_PICTURES_A_BATCH)))
    for n in range(batches):
        batch = places[len(places) * n // batches : len(places) * (n + 1) // batches]
        pictures = pictures_of(
            [regions[it] for it in batch], attributes, (wording or Wording()).layout
        )
        quota = count * (n + 1) // batches - count * n // batches
        for asked in islice(asker.questions(pictures, pictures_each), quota):
            yield asked._replace(picture=batch[asked.picture])


class _Asker:
    def __init__(
        self,
        attributes: Attributes,
        rng: Random,
        wording: Wording | None,
        refusals: bool,
        typos: float,
        hold_out: set[str],
        only: set[str],
    ) -> None:
        self.rng, self.typos, self.hold_out, self.only = rng, typos, hold_out, only
        self.drawer = Drawer(attributes, rng)
        self.speaker = Speaker(Lexicon(attributes, wording), rng)
        self.weights = list(accumulate(it.weight for it in KINDS))
        shares = REFUSAL_SHARES if refusals else {}
        self.outcomes = ["", *shares]
        self.outcome_weights = list(accumulate([1 - sum(shares.values()), *shares.values()]))
        self.excess_of_yes: Counter[Hashable] = Counter()
        self.counts: Counter[Hashable] = Counter()
        self.turn = 0
        self.drawn: Counter[Kind] = Counter()
        self.wanted: Counter[Kind] = Counter()  # the draws with a composition of `only`

    def questions(self, pictures: Sequence[Picture], pictures_each: int) -> Iterator[Asked]:
        while True:
            question, asked = self._ask(pictures)
            if asked.answer == NOT_UNDERSTOOD or pictures_each == 1:
                yield asked
            elif asked.answer not in REFUSAL_SHARES:  # those come with its other answers
                yield from self._repeated(question, asked, pictures, pictures_each)

    def _repeated(
        self, question: Question, asked: Asked, pictures: Sequence[Picture], most: int
    ) -> Iterator[Asked]:
        """Put to further pictures, as far as they give it other answers."""
        yield asked
        answers, most_alike = [asked.answer], most / (2 if asked.answer in ("yes", "no") else 3)
        refusal = self.rng.choice([NOTHING_FITS, SEVERAL_FIT]) if len(self.outcomes) > 1 else ""
        for ahead in range(1, min(len(pictures), _TRIES_A_REPEAT * most)):
            place = (asked.picture + ahead) % len(pictures)
            try:
                answer = answer_text(question.answer(pictures[place]))
            except Unfit as unfit:
                if unfit.answer != refusal or _fault(question, pictures[place]) != refusal:
                    continue
                answer, refusal = refusal, ""
            except IllPosed:
                continue
            if answers.count(answer) < most_alike:
                answers.append(answer)
                yield asked._replace(picture=place, answer=answer)
                if len(answers) == most:
                    return

    def _ask(self, pictures: Sequence[Picture]) -> tuple[Question, Asked]:
        refusal = self.rng.choices(self.outcomes, cum_weights=self.outcome_weights)[0]
        for failures in range(_MOST_FAILED_KINDS):
            kind = self._kind()
            # A few small pictures may allow no such refusal.
            refusal = refusal if failures < _MOST_FAILED_REFUSALS else ""
            is_hard = refusal or self.only or failures > _MOST_FAILED_REFUSALS
            for _ in range(2 if is_hard else _TRIES_A_KIND):
                self.turn += 1
                try:
                    return self._asked(kind, pictures, self.turn % len(pictures), refusal)
                except (IllPosed, Unsayable):
                    continue
        wanted = f" with {first_few(sorted(self.only))}" if self.only else ""
        raise InputError(f"these scenes allow no question{wanted}")

    def _kind(self) -> Kind:
        """With `only`, most kinds never have what is wanted, and are drawn less as that shows."""
        if self.only and self.turn % _DRAWS_A_REWEIGHING < 2:
            self.weights = list(
                accumulate(
                    it.weight * min(1, _PATIENCE * (1 + self.wanted[it]) / (1 + self.drawn[it]))
                    for it in KINDS
                )
            )
        kind = self.rng.choices(KINDS, cum_weights=self.weights)[0]
        self.drawn[kind] += 1
        return kind

    def _asked(
        self, kind: Kind, pictures: Sequence[Picture], place: int, refusal: str
    ) -> tuple[Question, Asked]:
        self.drawer.picture = pictures[place]
        question = kind.draw(self.drawer)
        answer = question.answer(pictures[place])
        compositions: set[str] = set()
        operators = question.operators(compositions)
        if self.hold_out & compositions or (self.only and not self.only & compositions):
            raise IllPosed
        self.wanted[kind] += 1
        if refusal in (NOTHING_FITS, SEVERAL_FIT):
            place = self._unfit_place(question, pictures, refusal)
        elif isinstance(answer, bool) and not refusal:
            self._balance(kind.name, question, frozenset(operators), answer)
        elif isinstance(answer, int) and question.name == "count":
            self._spread(kind.name, len(operators) > 1, answer)

        self.speaker.picture = pictures[place]
        text = self.speaker.question(question.phrase, question.is_plural, question.slots)
        if refusal != NOT_UNDERSTOOD:
            text = self.speaker.say("framed", False, {"Q": text})
        elif self.rng.random() < 0.4:
            text = spoiled(text, self.rng)
        else:
            self.speaker.picture = self.drawer.picture
            slots: dict[str, object] = {
                "A": self.drawer.one(0, plain=0.9),
                "R": self.drawer.one(0, plain=0.9),
            }
            slots |= {"B": self.drawer.plain(1), "C": self.drawer.plain(1)}
            text = self.speaker.say("unanswerable", False, slots)
        text = written(text, self.rng, self.typos)
        return question, Asked(
            place, text, refusal or answer_text(answer), kind.name, frozenset(compositions)
        )

    def _unfit_place(self, question: Question, pictures: Sequence[Picture], refusal: str) -> int:
        """Another picture, for which just one description fails. So the words give nothing away."""
        for _ in range(_PICTURES_A_REFUSAL):
            if _fault(question, pictures[place := self.rng.randrange(len(pictures))]) == refusal:
                return place
        raise IllPosed

    def _balance(
        self, kind: str, question: Question, operators: frozenset[str], is_yes: bool
    ) -> None:
        """Yes and no are kept level for each phrase, and for each build of question in it."""
        form, picture = (kind, question.phrase), self.drawer.picture
        build: list[Hashable] = [form, operators]
        for part in question.slots.values():
            if isinstance(part, Reference):
                build.append(part.is_plural and part.members(picture).bit_count() == 2)
                build.append(part.is_plural and not part.things.parts)
            elif isinstance(part, Things):
                build += [
                    (getattr(it, "attribute", None) or it.phrases) for it in part.conditions[-1:]
                ]
                build.append(len(part.conditions))
            elif isinstance(part, Hashable):
                build.append(part)
        step = 1 if is_yes else -1
        slacks = {form: 6, (form, operators): 4, tuple(build): 2}
        if any(self.excess_of_yes[key] * step >= slack for key, slack in slacks.items()):
            raise IllPosed
        for key in slacks:
            self.excess_of_yes[key] += step

    def _spread(self, kind: str, has_operators: bool, answer: int) -> None:
        key = kind, has_operators
        if self.counts[key, answer] > COUNT_SHARES.get(answer, 1) * self.counts[key] + 2:
            raise IllPosed
        self.counts[key, answer] += 1
        self.counts[key] += 1


def _fault(question: Question, picture: Picture) -> str:
    """The refusal, if just one of its descriptions fails."""
    faults = set()
    for reference in question.walk():
        try:
            if isinstance(reference, Reference):
                reference.members(picture)
        except Unfit as unfit:
            faults.add((id(unfit.reference), unfit.answer))
        except IllPosed:
            return ""
    return faults.pop()[1] if len(faults) == 1 else ""
