"""Carries the reader's chances over from CLEVR's options to those of a photograph's worlds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from smtvqa.core.schema import Attributes, Floats, Ints
from smtvqa.inference.photos.naming import KIND, SIZE, Named
from smtvqa.models.words.program import HALVES, OPERATORS, STATEMENTS, aspects
from smtvqa.models.words.reader import IMPOSSIBLE, Reader
from smtvqa.models.words.search import Logs
from smtvqa.models.words.stretches import Word
from smtvqa.text.tokenizer import WordTokenizer
from smtvqa.vision.extractor import columns_of
from smtvqa.world.english.wording import noun_attribute


@dataclass(frozen=True)
class Read:
    """One question. Its logs have a batch of one."""

    question: Named
    logs: Logs
    number_1L: Ints
    order_L: list[int]  # the terms, as they run
    attributes: Attributes  # the reader's

    @classmethod
    @torch.no_grad()
    def by(
        cls, reader: Reader, tokenizer: WordTokenizer, attributes: Attributes, question: Named
    ) -> Self:
        pieces = tokenizer.encode([it.text for it in question.terms])
        device = reader.embeddings.device
        tokens_1W = torch.tensor([[token for it in pieces for token in it]], device=device)
        owner_W = torch.tensor([n for n, it in enumerate(pieces) for _ in it], device=device)
        it = reader(tokens_1W, torch.arange(len(pieces), device=device)[None, :, None] == owner_W)
        logs, number_1L = it.as_arrays()
        return cls(question, logs, number_1L, it.place_BL[0].tolist(), attributes)

    @property
    def words(self) -> list[Word]:
        """A word's one token is its place among the terms."""
        return [Word(self.question.terms[it].text, (it,), it) for it in self.order_L]

    @property
    def statement(self) -> str:
        return STATEMENTS[self.logs["statement"].argmax()]

    @property
    def subject(self) -> tuple[str, ...]:
        """The attributes that it asks for. There are none if the question offers its answers."""
        return [*self._aspects, ()][self.logs["subject"].argmax()]

    @property
    def picks(self) -> bool:
        """As "largest" and "closest to" do."""
        is_ranked = bool(self.logs["pick"].argmax(axis=-1).any())
        return is_ranked or bool(self._operators & {"nearest to", "farthest from"})

    @property
    def relates(self) -> bool:
        return bool(self._operators - {"filter", "negate"})

    @property
    def _operators(self) -> set[str]:
        return {OPERATORS[it] for it in self.logs["operator"][0].argmax(axis=-1)}

    @property
    def _aspects(self) -> list[tuple[str, ...]]:
        noun = noun_attribute(self.attributes)
        return [tuple(KIND if it == noun else it for it in own) for own in aspects(self.attributes)]

    def bound(self, attributes: Attributes) -> Logs:
        old, new = self._aspects, aspects(attributes)
        sets = [*map(set, new)]
        moved = {n: sets.index(set(it)) for n, it in enumerate(old) if set(it) in sets}
        moved[len(old) - 1] = sets.index({KIND})  # two things of one kind pass for the same
        relations = self.question.relations
        operators = {n: OPERATORS.index(relations.get(it, it)) for n, it in enumerate(OPERATORS)}
        return {
            **self.logs,
            "label": self._labels(columns_of(attributes)),
            "operator": _moved(self.logs["operator"], operators, len(OPERATORS)),
            "attribute": _moved(self.logs["attribute"], moved, len(new)),
            "subject": _moved(self.logs["subject"], moved | {len(old): len(new)}, len(new) + 1),
        }

    def _labels(self, columns: Sequence[tuple[str, str]]) -> Floats:
        """Whichever of CLEVR's labels a stand-in chooses, it chooses the one that it stands for."""
        own, count = columns_of(self.attributes), 1 + len(columns) + len(HALVES)
        kept = {0: 0} | {-1 - n: count - 1 - n for n in range(len(HALVES))}
        sizes = {1 + n: 1 + columns.index(it) for n, it in enumerate(own) if it[0] == SIZE}
        steps = []
        for place, logs_X in zip(self.order_L, self.logs["label"][0], strict=True):
            label = self.question.terms[place].label
            moved = (
                dict.fromkeys(range(1, 1 + len(own)), 1 + columns.index(label)) if label else sizes
            )
            steps.append(_moved(logs_X, kept | moved, count))
        return np.stack(steps)[None]


def _moved(logs_X: Floats, places: Mapping[int, int], count: int) -> Floats:
    """Options that meet in one place add up, and those that have none are dropped."""
    moved_Y = np.full((*logs_X.shape[:-1], count), IMPOSSIBLE, np.float32)
    for old, new in places.items():
        moved_Y[..., new] = np.logaddexp(moved_Y[..., new], logs_X[..., old])
    return moved_Y
