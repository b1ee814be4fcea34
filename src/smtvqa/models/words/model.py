"""The model: read the words as a program, run it, and answer."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from smtvqa.core.batch import Batch, Doubt, Output, Sizes
from smtvqa.core.errors import InputError
from smtvqa.core.schema import MOST_REGIONS, Flags, Floats, Ints
from smtvqa.core.settings import MOST_REPEATS, MOST_WIDTH, Settings, setting
from smtvqa.datasets.scoring import answer_key
from smtvqa.models.base import Model, Need
from smtvqa.models.words.answering import Verdict, verdicts
from smtvqa.models.words.loss import program_loss, telling
from smtvqa.models.words.machine import Machine
from smtvqa.models.words.misreadings import is_misread
from smtvqa.models.words.narration import KINDS, Narrator
from smtvqa.models.words.objects import Objects
from smtvqa.models.words.program import Programs
from smtvqa.models.words.reader import Reader
from smtvqa.models.words.search import Search
from smtvqa.models.words.statements import FIXED_OUTCOMES, REFUSED, outcomes_with_refusals
from smtvqa.models.words.stretches import Sentences
from smtvqa.world.layout import GROUND, LAYOUTS, Layout, layout_named

# The chance that a question means none of the programs found, and that a wrong one is right on a
# row by luck.
_UNEXPLAINED, _LUCK_IN_TESTS, _LUCK = 0.002, 0.5, 0.2
_MISSED = 0.01  # the chance that training reports for a right answer that was not given
_SLIGHT = 1e-6
# Of one question, by turns. Many rule out luck, but one wrong answer among them spoils them all.
_MOST_ROWS = (12, 48)


@dataclass(frozen=True)
class WordsSettings(Settings):
    width: int = setting(64, least=2, most=MOST_WIDTH)
    word_dropout: float = setting(0.02, most=0.9)
    programs: int = setting(8, least=2, most=MOST_REPEATS)  # likely ones, tried for each question
    search: int = setting(300, most=10_000)  # unlikely ones, shared among the questions that fail
    least_agreement: float = setting(0.7, most=1)  # of likely programs. With less, it has a doubt
    false_premise: float = setting(1.0, least=1e-6, most=1)  # weighs readings by which "the" fails
    layout: str = setting(GROUND, choices=LAYOUTS)  # what the relations mean

    def unused(self) -> dict[str, str]:
        return {"precision": "smt-words always computes in float32"}


class SMTWords(Model):
    settings_type = WordsSettings
    cutter = "words"
    module_names = KINDS
    reads_parses = False
    counts_freely = True
    searches = True
    bytes_a_pair = 100  # while the layout works out its relations

    @classmethod
    def needs(cls, settings: Any) -> set[Need]:
        return {Need.LABELS}

    def __init__(self, settings: WordsSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        if not sizes.attributes:
            raise InputError("smt-words needs objects with labels, from scenes or a detector")
        self.settings, self.attributes, self.answers = settings, sizes.attributes, sizes.answers
        self.reader = Reader(sizes, self.attributes, settings.width, settings.word_dropout)
        self._token_texts = sizes.token_texts
        labels = [value for values in self.attributes.values() for value in values]
        self._mean_V = sizes.feature_mean[: len(labels)]
        # Each outcome's column of the logits, or -1 where no answer says it.
        columns = {answer_key(it): n for n, it in enumerate(sizes.answer_texts)}
        # "Yes" and "yes" are one answer. The last entry is for one that the run cannot give.
        self._alias_A = np.array([*(columns[answer_key(it)] for it in sizes.answer_texts), -1])
        self._column_O = np.array(
            [columns.get(answer_key(it), -1) for it in (*FIXED_OUTCOMES, *labels)]
            + [columns.get(str(n), sizes.answers + n) for n in range(MOST_REGIONS + 1)]
        )

    def forward(self, batch: Batch) -> Output:
        with torch.autocast(batch.tokens_BW.device.type, enabled=False):
            objects = Objects.of(self._layout(batch.to("cpu")))
            return self._learn(batch, objects) if self.training else self._answer(batch, objects)

    def _layout(self, batch: Batch) -> Layout:
        real_BN, mean_V = ~batch.region_pad_BN, torch.tensor(self._mean_V)
        chances_BNV = batch.features_BNF[..., : len(mean_V)] + mean_V
        likeliest = [
            torch.zeros_like(it).scatter(-1, it.argmax(dim=-1, keepdim=True), 1)
            * (it.sum(dim=-1, keepdim=True) > 0.5)
            for it in chances_BNV.split([*map(len, self.attributes.values())], dim=-1)
        ]
        labels_BNV = torch.cat(likeliest, dim=-1) * real_BN[..., None]
        return layout_named(
            self.settings.layout,
            labels_BNV,
            batch.boxes_BN4,
            batch.positions_BN2,
            real_BN,
            self.attributes,
        )

    def _learn(self, batch: Batch, objects: Objects) -> Output:
        if batch.answers_B is None:
            raise InputError(
                "smt-words learns by searching for programs, and not from the loss of its logits. "
                "Train it with smtvqa.train, since the batches of smtvqa.dataset do not suit it."
            )
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        question_B, rows_QS = _questions(batch, rng.choice(_MOST_ROWS))
        reading = self.reader(batch.tokens_BW[rows_QS[:, 0]], batch.phrases_BLW[rows_QS[:, 0]])
        logs, number_QL = reading.as_arrays()

        def columns(programs: Programs, row_R: Ints) -> Ints:
            return self._column_O[outcomes_with_refusals(Machine(programs, objects, row_R).run())]

        logits_BA = torch.full((len(question_B), self.answers), _MISSED / self.answers)
        given_B = columns(
            Programs.likeliest(logs, number_QL).take(question_B), np.arange(len(question_B))
        )
        rows = np.flatnonzero((given_B >= 0) & (given_B < self.answers))
        logits_BA[rows, given_B[rows]] = 1
        logits_BA = logits_BA.log().to(batch.tokens_BW.device)

        truth_B = self._alias_A[batch.answers_B.clamp(min=-1).cpu().numpy()]

        def is_right(programs: Programs, row_R: Ints) -> Flags:
            return (columns(programs, row_R) == truth_B[row_R]) | (truth_B[row_R] < 0)

        is_refusal_B = np.isin(truth_B, self._column_O[REFUSED[:2]])
        search = Search(logs, number_QL, rows_QS, is_refusal_B, is_right, rng)
        found = search.run(self.settings.programs, self.settings.search)
        yes_or_no = self._column_O[:2]
        luck_B = np.where(np.isin(truth_B, yes_or_no), _LUCK_IN_TESTS, _LUCK)
        luck_Q = _UNEXPLAINED * np.exp(np.bincount(question_B, np.log(luck_B))) + 1e-30
        # An answer that the run cannot give teaches nothing.
        luck_Q[question_B[truth_B < 0]] = np.inf
        is_telling_R = telling(found.programs, columns, truth_B, rows_QS, yes_or_no, rng)
        loss = program_loss(reading, logs, found, is_telling_R, luck_Q)
        return Output(logits_BA, losses={"program": loss})

    def _answer(self, batch: Batch, objects: Objects) -> Output:
        reading = self.reader(batch.tokens_BW, batch.phrases_BLW)
        logs, number_BL = reading.as_arrays()
        least, false_premise = self.settings.least_agreement, self.settings.false_premise
        programs, found = verdicts(logs, number_BL, objects, least, false_premise)
        sentences = Sentences(batch, reading.place_BL.cpu().numpy(), self._token_texts)
        if self.settings.layout != GROUND:
            found = [
                replace(it, doubt="not understood", step=None)
                if is_misread(programs, n, sentences[n], self.attributes)
                else it
                for n, it in enumerate(found)
            ]
        narrator = Narrator(programs, found, objects, self.attributes, sentences)
        chances_BA = np.zeros((len(found), self.answers + objects.count + 1), np.float32)
        for n, verdict in enumerate(found):
            self._fill(chances_BA[n], verdict)
        return Output(
            torch.from_numpy(chances_BA).log().to(batch.tokens_BW.device),
            narratives=narrator,
            doubts=[self._doubt(narrator, n) for n in range(len(found))],
        )

    def _fill(self, chances_A: Floats, verdict: Verdict) -> None:
        """The answer leads. What no program gives is spread over the answers that can be given."""
        for outcome, share in verdict.votes.items():
            if self._is_sayable(outcome):
                chances_A[self._column_O[outcome]] += share
        others = np.setdiff1d(np.arange(self.answers), self._column_O[REFUSED])
        chances_A[others] += max(1 - chances_A.sum(), _SLIGHT) / max(len(others), 1)
        if self._is_sayable(verdict.outcome):
            chances_A[self._column_O[verdict.outcome]] = chances_A.max() * (1 + 1e-3)

    def _is_sayable(self, outcome: int) -> bool:
        return self._column_O[outcome] >= 0 and outcome not in REFUSED

    def _doubt(self, narrator: Narrator, n: int) -> Doubt | None:
        verdict = narrator.verdicts[n]
        if verdict.doubt is None:
            return None if self._is_sayable(verdict.outcome) else Doubt("not understood")
        tokens, has_noun = (
            ((), True) if verdict.step is None else narrator.description(n, verdict.step)
        )
        rivals = [int(self._column_O[it]) for it in verdict.rivals if self._is_sayable(it)]
        return Doubt(verdict.doubt, tokens, verdict.count, tuple(rivals), has_noun)


def _questions(batch: Batch, most_rows: int) -> tuple[Ints, Ints]:
    """Each row's question, and each question's rows."""
    words_BW = batch.tokens_BW.masked_fill(batch.token_pad_BW, -1).cpu().numpy()
    seen: Counter[bytes] = Counter()
    questions: dict[tuple[bytes, int], int] = {}
    question_B = np.zeros(len(words_BW), int)
    for row, words in enumerate(map(np.ndarray.tobytes, words_BW)):
        question_B[row] = questions.setdefault((words, seen[words] // most_rows), len(questions))
        seen[words] += 1
    sizes_Q = np.bincount(question_B)
    rows_QS = np.full((len(sizes_Q), sizes_Q.max()), -1)
    rows_QS[np.arange(sizes_Q.max()) < sizes_Q[:, None]] = question_B.argsort(kind="stable")
    return question_B, rows_QS
