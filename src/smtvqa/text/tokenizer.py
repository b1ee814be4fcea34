"""Byte-level BPE over the parser's words, so that each token belongs to exactly one word."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers


class WordTokenizer:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    @classmethod
    def learn(cls, word_counts: Mapping[str, int], most_tokens: int) -> Self:
        tokenizer = _over_bytes(models.BPE())
        trainer = trainers.BpeTrainer(
            vocab_size=most_tokens,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator(_running_text(word_counts), trainer)
        return cls(tokenizer)

    def with_words(self, word_counts: Mapping[str, int], most_tokens: int) -> Self:
        """Each of the commonest new words becomes a token. Old tokens keep their numbers."""
        stored = json.loads(self.to_json())
        stored["model"]["ignore_merges"] = True  # a whole word in the vocabulary needs no merges
        tokens = stored["model"]["vocab"]
        for word in sorted(word_counts, key=lambda word: (-word_counts[word], word)):
            for piece in self._pieces(word):
                if len(tokens) < most_tokens:
                    tokens.setdefault(piece, len(tokens))
        return self.from_json(json.dumps(stored))

    def with_whole_words(self, words: Iterable[str]) -> Self:
        """Each becomes one token, even if it mixes letters, digits and underscores."""
        stored = json.loads(self.to_json())
        stored["model"]["ignore_merges"] = True
        tokens = stored["model"]["vocab"]
        for word in words:
            tokens.setdefault("".join(self._pieces(word)), len(tokens))
        return self.from_json(json.dumps(stored))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Only the tokens and merges. Padding and the like could make a word of any length."""
        stored = json.loads(Tokenizer.from_str(text).to_str())["model"]
        merges = list(map(tuple, stored["merges"]))
        return cls(
            _over_bytes(models.BPE(stored["vocab"], merges, ignore_merges=stored["ignore_merges"]))
        )

    def to_json(self) -> str:
        return self._tokenizer.to_str()

    def __len__(self) -> int:
        return self._tokenizer.get_vocab_size()

    def encode(self, words: Sequence[str]) -> list[list[int]]:
        return [self._whole(word) or self._tokenizer.encode(word).ids for word in words]

    def decode(self, tokens: Sequence[int]) -> str:
        return decoders.ByteLevel().decode(self._tokenizer.decode(list(tokens)).split()).strip()

    def _whole(self, word: str) -> list[int]:
        """The token of a word that BPE would cut up whatever its vocabulary, if there is one."""
        if len(pieces := self._pieces(word)) < 2:
            return []
        return [] if (it := self._tokenizer.token_to_id("".join(pieces))) is None else [it]

    def _pieces(self, word: str) -> list[str]:
        return [piece for piece, _ in self._tokenizer.pre_tokenizer.pre_tokenize_str(word)]


def _over_bytes(model: models.BPE) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    return tokenizer


def _running_text(word_counts: Mapping[str, int]) -> Iterator[str]:
    # Counts only rank the merges. Scaling them down spares reading millions of repeats.
    scale = min(1.0, 200_000 / sum(word_counts.values()))
    for word, count in sorted(word_counts.items()):
        yield f" {word}" * max(1, round(count * scale))
