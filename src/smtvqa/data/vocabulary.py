"""What a run learns from its training split before the first step."""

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

UNKNOWN_TAG = "<unknown>"
REGIONS_FOR_MEAN = 100_000


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: WordTokenizer
    tags: list[str]  # UNKNOWN_TAG first
    roles: dict[str, str]  # each word's usual role in a phrase
    answers: list[str]
    feature_mean: list[float]

    @classmethod
    def learn(cls, train: Split, most_tokens: int) -> Self:
        parses = train.parses
        word_counts = dict(zip(parses.word_list, np.bincount(parses.words_W).tolist(), strict=True))
        images = np.zeros(len(train.region_starts) - 1, bool)
        images[train.image_rows] = True
        regions = np.flatnonzero(np.repeat(images, np.diff(train.region_starts)))
        sample_NF = train.features[regions[:: 1 + len(regions) // REGIONS_FOR_MEAN]]
        return cls(
            WordTokenizer.learn(word_counts, most_tokens),
            [UNKNOWN_TAG, *sorted(parses.tag_list)],
            usual_roles(parses),
            sorted(set(train.column("answer"))),
            (sample_NF.sum(axis=0, dtype=np.float64) / max(len(sample_NF), 1)).tolist(),
        )

    @property
    def sizes(self) -> Sizes:
        return Sizes(
            tokens=len(self.tokenizer),
            tags=len(self.tags),
            answers=len(self.answers),
            features=len(self.feature_mean),
            numerals=tuple(int(a) if a.isdecimal() and len(a) < 9 else None for a in self.answers),
        )

    def unknown_words(self, split: Split) -> list[list[str]]:
        """For each question, its words that training never had."""
        new = {
            w for w in split.parses.word_list if w not in self.roles and any(map(str.isalnum, w))
        }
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
