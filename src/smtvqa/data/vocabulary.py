"""What a run learns from its training split before the first step."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from smtvqa.batch import Sizes
from smtvqa.data.split import Split
from smtvqa.errors import InputError
from smtvqa.files import read_json, write_file, write_json
from smtvqa.text.phrases import usual_roles
from smtvqa.text.tokenizer import WordTokenizer
from smtvqa.vision.extractor import is_generic

UNKNOWN_TAG = "<unknown>"
REGIONS_FOR_MEAN, SPREAD_FLOOR = 100_000, 0.1


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: WordTokenizer
    tags: list[str]  # UNKNOWN_TAG first
    roles: dict[str, str]  # each word's usual role in a phrase
    answers: list[str]
    feature_mean: list[float]
    feature_scale: list[float] | None = None  # only for generic features

    @classmethod
    def learn(cls, train: Split, most_tokens: int) -> Self:
        parses = train.parses
        word_counts = dict(zip(parses.word_list, np.bincount(parses.words_W).tolist(), strict=True))
        mean_F, spread_F = train.regions.mean_and_spread(train.pictures, REGIONS_FOR_MEAN)
        # The floor keeps a feature that hardly varies from being blown up into noise.
        scale_F = 1 / (spread_F + SPREAD_FLOOR * spread_F.mean() + 1e-6)
        return cls(
            WordTokenizer.learn(word_counts, most_tokens),
            [UNKNOWN_TAG, *sorted(parses.tag_list)],
            usual_roles(parses),
            sorted(set(train.column("answer"))),
            mean_F.tolist(),
            scale_F.tolist() if is_generic(train.provenance.extractor) else None,
        )

    @property
    def sizes(self) -> Sizes:
        return Sizes(
            tokens=len(self.tokenizer),
            tags=len(self.tags),
            answers=len(self.answers),
            features=len(self.feature_mean),
            numerals=tuple(int(a) if a.isdecimal() and len(a) < 9 else None for a in self.answers),
            generic=self.feature_scale is not None,
        )

    def unknown_words(self, split: Split) -> list[list[str]]:
        """For each question, its words that training never had."""
        new = {w for w in split.parses.word_list if w not in self.roles and not _is_mark(w)}
        if not new:
            return [[] for _ in range(len(split))]
        return [[word for word in words if word in new] for words in split.column("words")]

    def save(self, folder: Path) -> None:
        write_file(folder / "tokenizer.json", self.tokenizer.to_json().encode())
        lists = {name: value for name, value in vars(self).items() if name != "tokenizer"}
        write_json(folder / "vocabulary.json", lists)

    @classmethod
    def load(cls, folder: Path) -> Self:
        lists = read_json(folder / "vocabulary.json")
        try:
            tokenizer = WordTokenizer.from_json((folder / "tokenizer.json").read_text("utf-8"))
            vocabulary = cls(tokenizer, **lists)
            _ = vocabulary.sizes, dict(vocabulary.roles)  # fails on values of the wrong kind
            return vocabulary
        except Exception as error:  # tokenizers raises nothing narrower
            raise InputError(f"{folder}: the run's vocabulary is damaged ({error})") from error


def _is_mark(word: str) -> bool:
    """Punctuation can be ignored. A symbol, such as an emoji or >, stands for a word."""
    return all(unicodedata.category(letter).startswith("P") for letter in word)
