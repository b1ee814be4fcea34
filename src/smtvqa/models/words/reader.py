"""From words to the chance of each option. It never sees the picture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Sizes
from smtvqa.core.schema import Attributes, Floats, Ints
from smtvqa.models.words.program import (
    IS_IMPLIED,
    OF_NUMERALS,
    aspects,
    question_options,
    word_options,
)
from smtvqa.text.phrases import CLAUSE_ENDS

# Adam moves every weight at one pace. These factors set the pace of each kind.
EMBEDDING_PACE, VOTE_PACE, MENTION_PACE, QUESTION_PACE = 8.0, 15.0, 10.0, 0.5
# In logits, of each choice's usual option.
HEAD_STARTS = {"label": 6, "use": 4, "pick": 6, "rank": 2, "quantifier": 5, "premise": 4}
HEAD_STARTS |= {"operator": 6, "move": 5}
LABEL_BIAS, NUMERAL_BIAS, IMPLIED_BIAS, IMPOSSIBLE = 10.0, 3.0, -3.0, -1000.0
CLAUSE_BIAS = 6.0
_NEIGHBOURS, _KEY_WIDTH, _REACH = 2, 16, 8
_UNNAMED_BIAS = -2.0  # of each attribute in an aspect, so that a pair needs both named
_CARDINALS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
NUMERALS = {word: n for n, word in enumerate(_CARDINALS.split())} | {"single": 1}
NUMERALS |= {word: n for n, word in enumerate(_ORDINALS.split(), 1)}


@dataclass(frozen=True)
class Reading:
    """The L words of each question, in the order in which they are run."""

    logs: dict[str, Tensor]  # of each choice's options, as (B, L, X). A question's own has L = 1
    number_BL: Tensor  # of a numeral, and otherwise -1
    place_BL: Tensor  # in the sentence

    def as_arrays(self) -> tuple[dict[str, Floats], Ints]:
        """The logs and the numbers."""
        logs = {name: it.detach().cpu().numpy() for name, it in self.logs.items()}
        return logs, self.number_BL.cpu().numpy()


class Reader(nn.Module):
    facts_TX: Tensor
    biases_TX: Tensor
    number_T: Tensor
    names_TA: Tensor
    members_AY: Tensor
    ends_clause_T: Tensor

    def __init__(self, sizes: Sizes, attributes: Attributes, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self._word_sizes = _sizes(word_options(attributes)) | {"cut": 1}
        self._question_sizes = _sizes(question_options(attributes))
        texts = [*sizes.token_texts, *[""] * (sizes.tokens - len(sizes.token_texts))]
        for name, tensor in _known_before_training(texts, attributes).items():
            self.register_buffer(name, tensor, persistent=False)
        choices = sum(self._word_sizes.values())
        # From 0, a word means nothing until training has had it.
        self.embeddings = nn.Parameter(torch.zeros(sizes.tokens, width))
        self.votes = nn.Parameter(torch.zeros(sizes.tokens, choices))
        self.facts = nn.Linear(len(attributes) + 1, width, bias=False)
        self.nearby = nn.Linear((2 * _NEIGHBOURS + 1) * width, width)
        self.rightwards = nn.LSTM(width, width, batch_first=True)
        self.leftwards = nn.LSTM(width, width, batch_first=True)
        self.joined = nn.Linear(3 * width, 2 * width)
        self.word_head = nn.Linear(4 * width, choices)
        self.question_head = nn.Linear(4 * width, sum(self._question_sizes.values()))
        self.mentions = nn.Parameter(torch.zeros(sizes.tokens, len(attributes)))
        self.asking = nn.Linear(4 * width, 2 * _KEY_WIDTH + 1)
        # From a list: arithmetic without a device would import torch's compiler, for a second.
        reach = [-abs(it) / _REACH / 4 for it in range(-_REACH, _REACH + 1)]
        self.reach = nn.Parameter(torch.tensor(reach))
        for head in (self.word_head, self.question_head):
            nn.init.zeros_(head.weight)
            nn.init.zeros_(head.bias)

    def forward(self, tokens_BW: Tensor, words_BLW: Tensor) -> Reading:
        real_BL, pieces_BLW = words_BLW.any(dim=-1), words_BLW.float()
        first_BL = tokens_BW.gather(1, pieces_BLW.argmax(dim=-1))
        words_BLD = EMBEDDING_PACE * pieces_BLW @ F.embedding(tokens_BW, self.embeddings)
        if self.training:  # so that no one word has to be just so
            words_BLD = words_BLD * (torch.rand_like(words_BLD[..., :1]) > self.dropout)
        words_BLD = words_BLD + self.facts(self.facts_TX[first_BL] * real_BL[..., None])
        states_BLX = self._in_context(words_BLD, real_BL)

        votes_BLX = VOTE_PACE * pieces_BLW @ F.embedding(tokens_BW, self.votes)
        logits_BLX = self.word_head(states_BLX) + votes_BLX + self.biases_TX[first_BL]
        mentions_BLA = MENTION_PACE * pieces_BLW @ F.embedding(tokens_BW, self.mentions)
        named_BLX, asked_B1X = self._named_aspects(
            states_BLX, (mentions_BLA + self.names_TA[first_BL]) * real_BL[..., None]
        )
        logits_BLX = logits_BLX + F.pad(
            named_BLX, (logits_BLX.shape[-1] - named_BLX.shape[-1] - 1, 1)
        )
        idle = [[0.0] + [IMPOSSIBLE] * (size - 1) for size in self._word_sizes.values()]
        idle_X = logits_BLX.new_tensor([it for own in idle[:-1] for it in own] + [IMPOSSIBLE])
        place_BL = _running_order(self.ends_clause_T[first_BL], real_BL)
        logits_BLX = _in_order(logits_BLX.where(real_BL[..., None], idle_X), place_BL)
        logits = _named(logits_BLX, self._word_sizes)
        # A step to the right opens the next clause, and that is the likeliest place for a cut.
        ends_BL = F.pad((place_BL.diff(dim=1) > 0) & real_BL[:, 1:], (0, 1))
        logits["cut"] = logits["cut"].mT + CLAUSE_BIAS * ends_BL[:, None]
        whole_B1X = states_BLX.masked_fill(~real_BL[..., None], -1e4).amax(dim=1, keepdim=True)
        logits |= _named(QUESTION_PACE * self.question_head(whole_B1X), self._question_sizes)
        logits["subject"] = logits["subject"] + F.pad(asked_B1X, (0, 1))
        logs = {name: it.log_softmax(dim=-1) for name, it in logits.items()}
        return Reading(logs, self.number_T[first_BL.gather(1, place_BL)], place_BL)

    def _named_aspects(self, states_BLX: Tensor, mentions_BLA: Tensor) -> tuple[Tensor, Tensor]:
        """What each word compares by, and what the question asks for, from the words that name it.

        In "is the colour of the cube the same as the ball's" the two lie far apart.
        """
        query_BLK, key_BLK, asks_BL1 = self.asking(states_BLX).split(_KEY_WIDTH, dim=-1)
        places_L = torch.arange(states_BLX.shape[1], device=states_BLX.device)
        offsets_LL = (places_L - places_L[:, None]).clamp(-_REACH, _REACH) + _REACH
        heeds_BLL = query_BLK @ key_BLK.mT / _KEY_WIDTH + MENTION_PACE * self.reach[offsets_LL]
        heeds_BXL = torch.cat([heeds_BLL, asks_BL1.mT], dim=1).sigmoid()
        logits_BXY = (MENTION_PACE * heeds_BXL @ mentions_BLA + _UNNAMED_BIAS) @ self.members_AY
        return logits_BXY[:, :-1], logits_BXY[:, -1:]

    def _in_context(self, words_BLD: Tensor, real_BL: Tensor) -> Tensor:
        """Each word, what its neighbours add, and what the whole question adds."""
        around = (0, 0, _NEIGHBOURS, _NEIGHBOURS)
        window_BLX = F.pad(words_BLD, around).unfold(1, 2 * _NEIGHBOURS + 1, 1).flatten(2)
        nearby_BLD = F.gelu(self.nearby(window_BLX))
        local_BLD = F.layer_norm(words_BLD + nearby_BLD, words_BLD.shape[-1:], eps=0.1)
        mirror_BL = _running_order(torch.zeros_like(real_BL), real_BL)
        before_BLD = self.rightwards(local_BLD)[0]
        after_BLD = _in_order(self.leftwards(_in_order(local_BLD, mirror_BL))[0], mirror_BL)
        context_BLX = F.gelu(self.joined(torch.cat([local_BLD, before_BLD, after_BLD], dim=-1)))
        return torch.cat([words_BLD, nearby_BLD, context_BLX], dim=-1)


def _known_before_training(texts: Sequence[str], attributes: Attributes) -> dict[str, Tensor]:
    """Of each token: the numeral or the label that it spells, and whether it ends a clause."""
    with torch.device("cpu"):  # also where only a model's shapes are wanted
        owner_V = torch.tensor([n for n, values in enumerate(attributes.values()) for _ in values])
        labels = [value.lower() for values in attributes.values() for value in values]
        spellings = [{it, f"{it}s", f"{it}es"} if it else set() for it in labels]
        spells_TV = torch.tensor([[text in it for it in spellings] for text in texts]).float()
        number_T = torch.tensor(
            [int(it) if it.isdecimal() and len(it) < 5 else NUMERALS.get(it, -1) for it in texts]
        )
        is_numeral_T1, biases = (number_T >= 0)[:, None], {}
        for name, options in word_options(attributes).items():
            of_numerals_X = torch.tensor([it in OF_NUMERALS.get(name, ()) for it in options])
            bias = NUMERAL_BIAS * (name == "quantifier")
            biases[name] = of_numerals_X * torch.where(is_numeral_T1, bias, IMPOSSIBLE)
            biases[name][:, 0] = HEAD_STARTS.get(name, 0)
        biases["quantifier"] += IMPLIED_BIAS * torch.from_numpy(IS_IMPLIED)
        is_absent_V = torch.tensor([not it for it in labels])
        biases["label"][:, 1 : 1 + len(labels)] = LABEL_BIAS * spells_TV + IMPOSSIBLE * is_absent_V
        return {
            "biases_TX": F.pad(torch.cat([*biases.values()], dim=1), (0, 1)),
            "facts_TX": torch.cat([spells_TV @ F.one_hot(owner_V).float(), is_numeral_T1], dim=1),
            "number_T": number_T,
            "names_TA": torch.tensor(
                [[text in (it, f"{it}s") for it in attributes] for text in texts]
            ).float(),
            "members_AY": F.pad(
                torch.tensor(
                    [[name in it for it in aspects(attributes)[:-1]] for name in attributes]
                ).float(),
                (0, 1),
            ),
            "ends_clause_T": torch.tensor([it in CLAUSE_ENDS for it in texts]),
        }


def _sizes(options: Mapping[str, Sequence[str]]) -> dict[str, int]:
    return {name: len(it) for name, it in options.items()}


def _named(logits: Tensor, sizes: Mapping[str, int]) -> dict[str, Tensor]:
    return dict(zip(sizes, logits.split([*sizes.values()], dim=-1), strict=True))


def _in_order(values_BLX: Tensor, place_BL: Tensor) -> Tensor:
    B, L, _ = values_BLX.shape
    flat_X = (place_BL + L * torch.arange(B, device=place_BL.device)[:, None]).flatten()
    return values_BLX.flatten(0, 1).index_select(0, flat_X).view_as(values_BLX)


def _running_order(ends_clause_BL: Tensor, real_BL: Tensor) -> Tensor:
    """Clauses in their order, each from its end. Padding comes last."""
    L = real_BL.shape[1]
    clause_BL = (ends_clause_BL.cumsum(dim=1) - ends_clause_BL.long()).masked_fill(~real_BL, L)
    return (clause_BL * L - torch.arange(L, device=real_BL.device)).argsort(dim=1)
