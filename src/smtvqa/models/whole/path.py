"""The sum of four terms for each answer: a classifier, grounding, mentions and a memory."""

from collections.abc import Mapping
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Batch, Sizes
from smtvqa.models.whole.grounding import Grounding, Likeness
from smtvqa.models.whole.memory import NO_TOKEN, Memory
from smtvqa.models.whole.summary import Summary, statistics_of

# Each term, as an explanation names it.
CLASSIFIER = "the question's words with the look of the picture"
GROUNDING = "how much the parts that it looked at resemble the answer's name"
MENTION = "whether the question names the answer"
MEMORY = "like questions about like pictures in training"

KINDS = ("yes or no", "a number", "a word")  # of answers
ANSWER_TOKENS = 6  # of an answer, that are looked for in the question
_WIDTH, _DROPOUT, _WORD_DROPOUT = 256, 0.5, 0.1
_MENTION_PACE, _MEMORY_WEIGHT = 5.0, 8.0


def tokens_of(batch: Batch) -> Tensor:
    return batch.tokens_BW.masked_fill(batch.token_pad_BW, NO_TOKEN)


class WholePath(nn.Module):
    answer_tokens_AK: Tensor
    temperature: Tensor
    shares_K: Tensor  # how much it counts beside the run's model, for each of KINDS

    def __init__(self, sizes: Sizes, aligned_width: int) -> None:
        """With an `aligned_width`, that many of the last features can be compared with names."""
        super().__init__()
        tokens, answers = sizes.tokens, sizes.answers
        self.summary = Summary(sizes.features)
        self.memory = Memory(self.summary.width, answers)
        self.grounding = Grounding(tokens, answers, aligned_width) if aligned_width else None
        self.words_TD = nn.Parameter(torch.zeros(tokens, _WIDTH))  # 0 for pieces of new words
        self.looks = nn.Linear(self.summary.width, _WIDTH)
        self.found_D = nn.Parameter(torch.zeros(_WIDTH))
        self.answers = nn.Linear(_WIDTH, answers)
        self.mentions_T2 = nn.Parameter(torch.zeros(tokens, 2))
        self.register_buffer("answer_tokens_AK", torch.full((answers, ANSWER_TOKENS), NO_TOKEN))
        self.register_buffer("temperature", torch.ones(()))
        self.register_buffer("shares_K", torch.ones(len(KINDS)))

    @classmethod
    def stored(cls, sizes: Sizes, tensors: Mapping[str, Tensor]) -> Self:
        path = cls._shaped_for(sizes, tensors)
        path.load_state_dict(tensors)
        return path

    def grown(self, sizes: Sizes) -> Self:
        """With further tokens and answers after its own. Those start afresh."""
        path = self._shaped_for(sizes, tensors := self.state_dict())
        for name, own in path.state_dict().items():
            own[tuple(map(slice, tensors[name].shape))] = tensors[name]
        return path

    @classmethod
    def _shaped_for(cls, sizes: Sizes, tensors: Mapping[str, Tensor]) -> Self:
        words_TE = tensors.get("grounding.words_TE")
        path = cls(sizes, 0 if words_TE is None else words_TE.shape[1])
        path.memory = Memory(path.summary.width, sizes.answers, *tensors["memory.tokens_MW"].shape)
        return path

    def learned_terms(
        self, tokens_BW: Tensor, summaries_BS: Tensor, likeness: Likeness | None
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        """All but the memory's, each as (B, A). With grounding, also its attention."""
        real_BW, known_BW = tokens_BW != NO_TOKEN, tokens_BW.clamp(min=0)
        terms = {MENTION: self._mentions(known_BW, real_BW)}
        scaled_BS = summaries_BS * (2 * self.summary.width) ** 0.5
        looks_BD, attention_BN = self.looks(F.dropout(scaled_BS, _DROPOUT, self.training)), None
        if self.grounding and likeness:
            terms[GROUNDING], attention_BN, found_B1 = self.grounding(known_BW, real_BW, likeness)
            looks_BD = looks_BD + (found_B1 - 2) * self.found_D
        kept_BW = F.dropout(real_BW.float(), _WORD_DROPOUT, self.training)
        words_BD = F.embedding_bag(known_BW, self.words_TD, per_sample_weights=kept_BW, mode="sum")
        hidden_BD = F.gelu(3 * words_BD) * (1 + looks_BD.tanh())
        terms[CLASSIFIER] = self.answers(F.dropout(hidden_BD, _DROPOUT, self.training))
        return terms, attention_BN

    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor | None]:
        """The terms of the logits. With grounding, also each cell's part in each answer's term."""
        tokens_BW, summaries_BS = tokens_of(batch), self.summary(statistics_of(batch))
        likeness = None
        if self.grounding:
            cells_BNE = self.grounding.cells_of(batch.features_BNF)
            likeness = Likeness(
                self.grounding.answer_likeness(cells_BNE),
                torch.arange(len(tokens_BW), device=tokens_BW.device),
                self.grounding.word_likeness(cells_BNE, batch.tokens_BW),
                batch.boxes_BN4[0],
            )
        terms, attention_BN = self.learned_terms(tokens_BW, summaries_BS, likeness)
        terms[MEMORY] = _MEMORY_WEIGHT * self.memory(tokens_BW, summaries_BS)
        terms = {name: it / self.temperature for name, it in terms.items()}
        if likeness is None or attention_BN is None:
            return terms, None
        return terms, attention_BN[..., None] * likeness.answers_PNA

    def _mentions(self, tokens_BW: Tensor, real_BW: Tensor) -> Tensor:
        """A word such as "or" raises the answers that the question names. "Beside" lowers them."""
        is_asked_TB = real_BW.new_zeros(len(self.words_TD), len(tokens_BW), dtype=torch.float)
        is_asked_TB.scatter_reduce_(0, tokens_BW.T, real_BW.T.float(), "amax")
        weights_AK = F.normalize((self.answer_tokens_AK != NO_TOKEN).float(), p=1)
        named_BA = F.embedding_bag(
            self.answer_tokens_AK.clamp(min=0),
            is_asked_TB,
            per_sample_weights=weights_AK,
            mode="sum",
        ).T
        votes_B2 = (F.embedding(tokens_BW, self.mentions_T2) * real_BW[..., None]).sum(dim=1)
        return _MENTION_PACE * (votes_B2[:, :1] * named_BA + votes_B2[:, 1:] * (named_BA > 0.99))
