"""Finds, by pretrained embeddings, the known word that is nearest to a new one."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from smtvqa.core import hub
from smtvqa.core.errors import InputError
from smtvqa.core.files import open_text
from smtvqa.core.schema import Floats
from smtvqa.core.trust import trust

# With MiniLM, words this near are variants of one word. Further off come synonyms and opposites
# alike, which beats ignoring the word, but not saying that it is unknown.
NEARLY_THE_SAME, RELATED = 0.8, 0.5
_TOKENIZER = "tokenizer.json"
_WORDS_PER_PASS, _MOST_PIECES = 256, 16


class Neighbours:
    """`embeddings` is hf:MODEL, a text encoder, or a text file in GloVe's or fastText's format."""

    def __init__(self, embeddings: str, known: Iterable[str]) -> None:
        self._known = sorted(word for word in known if word.isalpha())
        self._vectors: dict[str, Floats | None] = {}
        if embeddings.startswith(hub.HF_PREFIX):
            self._embed = _Encoder(embeddings.removeprefix(hub.HF_PREFIX)).vectors
        elif Path(embeddings).is_file():
            self._embed = _VectorFile(Path(embeddings)).vectors
        else:
            raise InputError(
                f"the embeddings {embeddings} are no file. Give --embeddings hf:MODEL, word "
                "vectors as text, or '' for none."
            )

    def of(self, words: Iterable[str], least_cosine: float = RELATED) -> dict[str, str]:
        """Without those that are near no known word. Numbers and symbols are near none."""
        asked = sorted({word for word in words if word.isalpha()}.difference(self._known))
        if not asked:
            return {}
        if new := [word for word in (*self._known, *asked) if word not in self._vectors]:
            self._vectors |= dict.fromkeys(new) | self._embed(new)
        (known, known_KD), (asked, asked_AD) = map(self._directions, (self._known, asked))
        found = {}
        for word, asked_D in zip(asked, asked_AD, strict=True) if known else ():
            if (cosines_K := known_KD @ asked_D).max() >= least_cosine:
                found[word] = known[cosines_K.argmax()]
        return found

    def _directions(self, words: Sequence[str]) -> tuple[list[str], Floats]:
        vectors = {word: it for word in words if (it := self._vectors[word]) is not None}
        return list(vectors), np.array(
            [it / (np.linalg.norm(it) + 1e-12) for it in vectors.values()]
        )


def named_by_user(embeddings: str) -> str:
    """As a run stores it. A local model or file is found from any folder, and may be read."""
    prefix = hub.HF_PREFIX if embeddings.startswith(hub.HF_PREFIX) else ""
    name = embeddings.removeprefix(prefix)
    if not (name and Path(name).exists()):
        return embeddings
    trust(name)
    return f"{prefix}{Path(name).resolve()}"


class _Encoder:
    def __init__(self, model: str) -> None:
        self._folder = hub.model_folder(model, (hub.CONFIG, hub.WEIGHTS, _TOKENIZER), "text")

    @cached_property
    def _loaded(self) -> tuple[Tokenizer, Any]:
        tokenizer = Tokenizer.from_file(str(self._folder / _TOKENIZER))
        tokenizer.enable_padding()
        tokenizer.enable_truncation(_MOST_PIECES)
        network = hub.load_network(self._folder)
        return tokenizer, network.get_encoder() if network.config.is_encoder_decoder else network

    @torch.inference_mode()
    def vectors(self, words: Sequence[str]) -> dict[str, Floats]:
        tokenizer, network = self._loaded
        vectors: list[Floats] = []
        for start in range(0, len(words), _WORDS_PER_PASS):
            encoded = tokenizer.encode_batch(list(words[start : start + _WORDS_PER_PASS]))
            real_BT = torch.tensor([it.attention_mask for it in encoded])
            tokens_BT = torch.tensor([it.ids for it in encoded])
            states_BTD = network(tokens_BT, attention_mask=real_BT)[0]
            vectors += list((states_BTD * real_BT[..., None]).sum(dim=1).numpy())
        return dict(zip(words, vectors, strict=True))


class _VectorFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    def vectors(self, words: Sequence[str]) -> dict[str, Floats]:
        wanted, width = set(words), 0
        found: dict[str, Floats] = {}
        with open_text(self._path) as file:
            for number, line in enumerate(file, 1):
                word, *rest = line.split(maxsplit=1) or [""]
                is_heading = number == 1 and word.isdecimal()  # fastText's count and width
                if not word or is_heading or (width and word not in wanted):
                    continue
                fields = "".join(rest).split()
                if width and len(fields) > width:  # GloVe has a few entries of several words
                    continue
                width = width or max(len(fields), 2)
                try:
                    vector_D = np.asarray_chkfinite(fields, np.float32).reshape(width)
                except ValueError as error:
                    raise InputError(
                        f"{self._path}, line {number}: expected a word and then {width} numbers"
                    ) from error
                if word in wanted:
                    found.setdefault(word, vector_D)
        if not width:
            raise InputError(f"{self._path} holds no word vectors")
        return found
