"""What each word means, and the operator and the move that the words choose for each phrase.

A phrase is the sum of its words, wherever it stands. Every entry starts at zero, which means
nothing, so a word that training never saw has no effect.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Batch
from smtvqa.models.sets.stack import MOVES

# Adam moves every weight at one pace. These factors set the pace of each kind of meaning.
CHOICE_PACE, CONCEPT_PACE, BIAS_PACE = 3.0, 2.0, 5.0
# Head starts, in logits: a word lets every object through, does not refer back, only filters, and
# makes no move.
PASS_BIAS, REFER_BIAS, FILTER_BIAS, NO_MOVE_BIAS = 3.0, -3.0, 3.0, 3.5
# When answering, a chance below this is 0, or the leaks of many words would add up to a miscount.
FAINT = 0.07


@dataclass(frozen=True)
class Reading:
    """All that the words of a batch say, phrase by phrase."""

    is_phrase_L1B: Tensor
    opens_clause_LB: Tensor
    filter_LNB: Tensor
    word_filter_logs_BWN: Tensor
    module_logits_LMB: Tensor
    move_logits_L4B: Tensor
    refers_L1B: Tensor  # to the result of the clause before
    entries_BLX: Mapping[str, Tensor]  # by name, each summed over the phrase's words


class Lexicon(nn.Module):
    def __init__(
        self, tokens: int, width: int, modules: int, declared: Iterable[Mapping[str, int]]
    ) -> None:
        """`declared` has the widths of further entries. Those of one name are one entry."""
        super().__init__()
        widths = {
            "concept": width,
            "threshold": 1,
            "module": modules,
            "move": len(MOVES),
            "refer": 1,
        }
        own = set(widths)
        for name, size in (it for entries in declared for it in entries.items()):
            if name in own or widths.setdefault(name, size) != size:
                raise ValueError(f"the lexicon already has another entry named {name!r}")
        # Pairs keep their order, where a dictionary would be sorted.
        self.entries = nn.ParameterDict(
            [(name, nn.Parameter(torch.zeros(tokens, size))) for name, size in widths.items()]
        )
        # A push comes at a phrase's right edge and a close at its left. Only the word across that
        # edge has a say. The last row stands for the question's end.
        self.push_from_right = nn.Parameter(torch.zeros(tokens + 1, 2))
        self.close_from_left = nn.Parameter(torch.zeros(tokens + 1, 1))
        self.threshold = nn.Parameter(torch.zeros(1))

    def forward(self, batch: Batch, objects_BND: Tensor) -> Reading:
        entries = list(self.entries.values())
        concept_size, _, *sizes = (entry.shape[1] for entry in entries)
        rows_BWX = F.embedding(batch.tokens_BW, torch.cat(entries, dim=1))
        concept_BWD, threshold_BW1, rest_BWX = rows_BWX.split([concept_size, 1, sum(sizes)], dim=-1)
        phrases_BLW = batch.phrases_BLW.float()
        _, _, *names = self.entries
        summed = dict(zip(names, (phrases_BLW @ rest_BWX).split(sizes, -1), strict=True))

        bias_BW1 = BIAS_PACE * (threshold_BW1 + self.threshold) + PASS_BIAS
        passes_BWN = F.logsigmoid(CONCEPT_PACE * concept_BWD @ objects_BND.mT + bias_BW1)
        refers_L1B = batch_last(CHOICE_PACE * summed["refer"] + REFER_BIAS).sigmoid()
        if not self.training:
            passes_BWN = passes_BWN * (passes_BWN.exp() < 1 - FAINT)
            refers_L1B = refers_L1B * (refers_L1B > FAINT)
        first_BL = phrases_BLW.argmax(dim=-1)
        is_phrase_L1B = batch_last(phrases_BLW.amax(dim=-1, keepdim=True))
        # A clause is read right to left, so a step to the right opens the next one.
        opens_clause_BL = F.pad(first_BL[:, 1:] > first_BL[:, :-1], (1, 0), value=True)
        neighbours_BL4 = self._neighbours(batch, first_BL)
        return Reading(
            is_phrase_L1B=is_phrase_L1B,
            opens_clause_LB=batch_last(opens_clause_BL),
            filter_LNB=batch_last((phrases_BLW @ passes_BWN).exp()),
            word_filter_logs_BWN=passes_BWN,
            module_logits_LMB=batch_last(CHOICE_PACE * summed["module"]),
            move_logits_L4B=batch_last(CHOICE_PACE * (summed["move"] + neighbours_BL4)),
            refers_L1B=refers_L1B * is_phrase_L1B,
            entries_BLX=summed,
        )

    def choice_size(self) -> Tensor:
        """The L1 norm of all votes. A small one leaves each choice to the words that cue it."""
        votes = [self.entries[name] for name in ("module", "move", "refer", "test")]
        return (
            torch.cat(
                [vote.flatten() for vote in (*votes, self.push_from_right, self.close_from_left)]
            )
            .abs()
            .sum()
        )

    def subject_size(self) -> Tensor:
        return self.entries["subject"].norm(dim=1).sum()

    def _neighbours(self, batch: Batch, first_BL: Tensor) -> Tensor:
        end = len(self.push_from_right) - 1
        tokens_BW = F.pad(batch.tokens_BW.masked_fill(batch.token_pad_BW, end), (1, 1), value=end)
        left_BL = tokens_BW.gather(1, first_BL)
        right_BL = tokens_BW.gather(1, first_BL + batch.phrases_BLW.sum(dim=-1) + 1)
        pushes_BL2 = F.embedding(right_BL, self.push_from_right)
        closes_BL1 = F.embedding(left_BL, self.close_from_left)
        return F.pad(torch.cat([pushes_BL2, closes_BL1], dim=-1), (1, 0))


@dataclass(frozen=True)
class Choices:
    """Modules are blended. Moves are not: a blend of "and" and nothing can mimic half an "or"."""

    module_logs_LMB: Tensor
    weights_LMB: Tensor
    move_logs_L4B: Tensor
    moves_L4KB: Tensor

    def shares(self) -> Tensor:
        """Each program's share of the answer, which is 1/K.

        Its gradient raises the chance of the programs that explain the answer better than the rest.
        """
        log_chance_KB = (self.moves_L4KB * self.move_logs_L4B[:, :, None]).sum(dim=(0, 1))
        return (log_chance_KB - log_chance_KB.detach()).softmax(dim=0)


def choose(reading: Reading, draws: int | None) -> Choices:
    """Draw that many programs for each question, or with None take the likeliest."""
    module_logs_LMB = with_head_start(reading.module_logits_LMB, FILTER_BIAS).log_softmax(dim=1)
    move_logs_L4B = with_head_start(reading.move_logits_L4B, NO_MOVE_BIAS).log_softmax(dim=1)
    (L, _, B), device = move_logs_L4B.shape, move_logs_L4B.device
    if draws is None:
        move_L1KB = move_logs_L4B.argmax(dim=1)[:, None, None]
    else:
        below_L31B = move_logs_L4B.detach().exp().cumsum(dim=1)[:, :-1, None]
        move_L1KB = (below_L31B < torch.rand(L, 1, draws, B, device=device)).sum(1, keepdim=True)
    kinds_411 = torch.arange(len(MOVES), device=device)[:, None, None]
    return Choices(
        module_logs_LMB,
        module_logs_LMB.exp() * reading.is_phrase_L1B,
        move_logs_L4B,
        (move_L1KB == kinds_411) * reading.is_phrase_L1B[:, None],
    )


def batch_last(tensor: Tensor) -> Tensor:
    return tensor.movedim(0, -1).contiguous()


def batch_first(tensor: Tensor) -> Tensor:
    return tensor.movedim(-1, 0)


def with_head_start(logits: Tensor, bias: float) -> Tensor:
    """Add `bias` to the first of the choices along axis 1."""
    head_start = logits.new_zeros(logits.shape[1], *[1] * (logits.dim() - 2))
    head_start[0] = bias
    return logits + head_start
