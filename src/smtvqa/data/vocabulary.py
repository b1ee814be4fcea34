"""What a run learns from its training split before the first step."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from smtvqa.core.batch import Sizes
from smtvqa.core.errors import InputError
from smtvqa.core.files import read_json, write_file, write_json
from smtvqa.core.schema import Attributes
from smtvqa.data.prepared import Split
from smtvqa.datasets.scoring import Rule, answer_key, plain_spelling
from smtvqa.text.phrases import usual_roles
from smtvqa.text.tokenizer import WordTokenizer
from smtvqa.vision.extractor import columns_of, is_generic

UNKNOWN_TAG = "<unknown>"
VOCABULARY_FILES = _TOKENIZER, _LISTS = "tokenizer.json", "vocabulary.json"
REGIONS_FOR_MEAN, SPREAD_FLOOR = 100_000, 0.1
_NEGATORS = ("no", "not", "n't", "none", "nothing", "neither", "never", "without")
_ASKS_FOR_A_COUNT, _STRAY_SHARE = r"\b(many|count|(number|amount|quantity) of)\b", 0.05


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: WordTokenizer
    tags: list[str]  # UNKNOWN_TAG first
    roles: dict[str, str]  # each word's usual role in a phrase
    answers: list[str]
    feature_mean: list[float]
    feature_scale: list[float] | None  # only for generic features
    counts: list[str]  # the answers that can be counts
    numerals_may_name: bool
    attributes: Attributes | None  # of true scenes or a detector: what the features indicate
    # Of a run from boxes: the word that each spelling of a label's name stands for.
    names: dict[str, str] | None = None

    @classmethod
    def learn(cls, train: Split, most_tokens: int, most_answers: int | None = None) -> Self:
        train = train.with_attributes(train.learned_attributes)
        mean_F, spread_F = train.regions.mean_and_spread(train.pictures, REGIONS_FOR_MEAN)
        # The floor keeps a feature that hardly varies from being blown up into noise.
        scale_F = 1 / (spread_F + SPREAD_FLOOR * spread_F.mean() + 1e-6)
        answers = answer_list(train.rule.answers_in(train.questions), train.rule, most_answers)
        counts = _counts_among(answers, train)
        return cls(
            WordTokenizer.learn(_word_counts(train), most_tokens),
            [UNKNOWN_TAG, *sorted(train.parses.tag_list)],
            usual_roles(train.parses),
            answers,
            mean_F.tolist(),
            scale_F.tolist() if is_generic(train.provenance.extractor) else None,
            counts,
            numerals_may_name=_has_named_numbers(train, counts),
            attributes=train.regions.attributes or train.detected_attributes,
        )

    def grown(self, train: Split, most_tokens: int, most_answers: int) -> Self:
        """With the split's new words, tags and answers after the old ones."""
        new_words = {word: n for word, n in _word_counts(train).items() if word not in self.roles}
        key = train.rule.key
        answers = answer_list(train.rule.answers_in(train.questions), train.rule, most_answers)
        known, used = set(map(key, self.answers)), set(map(key, answers))
        every = self.answers + [answer for answer in answers if key(answer) not in known]
        counts = [
            it for it, n in zip(self.answers, self.sizes.numerals, strict=True) if n is not None
        ]
        return replace(
            self,
            tokenizer=self.tokenizer.with_words(new_words, most_tokens),
            tags=[*self.tags, *sorted(set(train.parses.tag_list) - set(self.tags))],
            roles=usual_roles(train.parses) | self.roles,
            answers=every,
            counts=counts
            + _counts_among([it for it in every if key(it) in used and it not in counts], train),
        )

    @cached_property
    def sizes(self) -> Sizes:
        counts = set(self.counts)
        texts = tuple(self.tokenizer.decode([it]) for it in range(len(self.tokenizer)))
        negators = self.tokenizer.encode([it for it in _NEGATORS if it in self.roles])
        return Sizes(
            tokens=len(self.tokenizer),
            tags=len(self.tags),
            answers=len(self.answers),
            features=len(self.feature_mean),
            numerals=tuple(_number(it) if it in counts else None for it in self.answers),
            generic=self.feature_scale is not None,
            numerals_may_name=self.numerals_may_name,
            token_texts=texts,
            answer_texts=tuple(self.answers),
            negators=tuple(it[-1] for it in negators if len(it) == 1 or texts[it[-1]] == "'t"),
            attributes=self.attributes and {n: tuple(it) for n, it in self.attributes.items()},
            feature_mean=tuple(self.feature_mean),
        )

    def answer_at(self, column: int) -> str:
        """What a column of a model's logits stands for. After the answers come the counts."""
        count = column - len(self.answers)
        return self.answers[column] if count < 0 else str(count)

    def answers_about(self, split: Split) -> list[str]:
        """By column, all that a model which counts could answer about the split's pictures."""
        columns = len(self.answers) + split.region_counts.max(initial=0) + 1
        return list(map(self.answer_at, range(columns)))

    def save(self, folder: Path) -> None:
        write_file(folder / _TOKENIZER, self.tokenizer.to_json().encode())
        lists = {it.name: getattr(self, it.name) for it in fields(self) if it.name != "tokenizer"}
        write_json(folder / _LISTS, lists)

    @classmethod
    def load(cls, folder: Path, migrated: Callable[[Any], Mapping[str, Any]] = dict) -> Self:
        lists = read_json(folder / _LISTS)
        try:
            tokenizer = WordTokenizer.from_json((folder / _TOKENIZER).read_text("utf-8"))
            vocabulary = cls(tokenizer, **migrated(lists))
            _ = vocabulary.sizes, dict(vocabulary.roles)  # fails on values of the wrong kind
            _ = [key + word for key, word in (vocabulary.names or {}).items()]
            if (named := vocabulary.attributes) is not None and (
                len(columns_of(named)) + 2 != len(vocabulary.feature_mean)
            ):
                raise ValueError("its attributes do not fit its features")
            return vocabulary
        except Exception as error:  # tokenizers raises nothing narrower
            raise InputError(f"{folder}: the run's vocabulary is damaged ({error})") from error


def _word_counts(split: Split) -> dict[str, int]:
    parses = split.parses
    return dict(zip(parses.word_list, np.bincount(parses.words_W).tolist(), strict=True))


def _number(answer: str) -> int | None:
    return int(key) if (key := answer_key(answer)).isdecimal() and len(key) < 9 else None


def _counts_among(answers: list[str], train: Split) -> list[str]:
    """Not a code such as 007, nor a number such as 1999, which is more than a picture's regions."""
    possible = set(map(str, range(train.region_counts.max() + 1)))
    return [answer for answer in answers if answer_key(answer) in possible]


def _has_named_numbers(train: Split, counts: list[str]) -> bool:
    """Whether questions that ask for no count have such answers."""
    answers, keys = train.questions["answer"], set(map(answer_key, counts))
    numerals = [it for it in pc.unique(answers).to_pylist() if answer_key(it) in keys]
    is_numeral = pc.is_in(answers, pa.array(numerals, pa.string()))
    asked = train.questions["question"].filter(is_numeral)
    counting = pc.match_substring_regex(asked, _ASKS_FOR_A_COUNT, ignore_case=True)
    return len(asked.filter(counting)) < (1 - _STRAY_SHARE) * len(asked)


def answer_list(answers: pa.ChunkedArray, rule: Rule, most: int | None = None) -> list[str]:
    """The answers that a run can give: the commonest, in order."""
    counts: Counter[str] = Counter()
    spellings = defaultdict(list)
    for entry in pc.value_counts(answers).to_pylist():
        counts[key := rule.key(entry["values"])] += entry["counts"]
        spellings[key].append(entry["values"])
    commonest = sorted(counts, key=lambda key: (-counts[key], key))[:most]
    return [_spelling(key, spellings[key]) for key in sorted(commonest)]


def _spelling(key: str, spellings: Sequence[str]) -> str:
    """A whole number is in digits. Any other answer keeps its spelling, unless it has several."""
    if key.isdecimal():
        return key
    plain = set(map(plain_spelling, spellings))
    return spellings[0] if len(spellings) == 1 else key if key in plain else min(plain)
