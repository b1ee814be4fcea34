"""From the words' votes to a module and a move for each phrase, and what those choices cost."""

from dataclasses import dataclass

import torch
from torch import Tensor

from smtvqa.core.batch import MOVES
from smtvqa.models.sets.axes import with_head_start
from smtvqa.models.sets.lexicon import Reading
from smtvqa.models.sets.settings import SetsSettings

FILTER_BIAS, NO_MOVE_BIAS = 3.0, 3.5  # head starts, in logits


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


def choice_costs(
    reading: Reading,
    choices: Choices,
    test_logs_BT: Tensor,
    waiting_LKB: Tensor,
    settings: SetsSettings,
    exploring: bool,
) -> dict[str, Tensor]:
    """`waiting_LKB` marks the phrases at which the stack held a set."""
    real_L1B = reading.is_phrase_L1B
    module_logs_LMB, move_logs_L4B = choices.module_logs_LMB, choices.move_logs_L4B
    moves_L4B = move_logs_L4B.exp() * real_L1B
    # Closing early is rewarded, so that "both A and B" also ends inside a longer description.
    useful_closes = (moves_L4B[:, -1] * waiting_LKB.float().mean(dim=1)).sum()
    effort = (
        settings.module_cost * (choices.weights_LMB[:, 1:].sum() + reading.refers_L1B.sum())
        + settings.move_cost * (moves_L4B[:, 1:].sum() - useful_closes)
        - settings.closing_bonus * useful_closes
    )
    if exploring:
        # Unlike an entropy bonus, this still pulls on a choice whose chance is nearly 0.
        # Against `effort` it holds each unproven choice at a few percent.
        logs = (module_logs_LMB * real_L1B).sum() / 2 + (move_logs_L4B * real_L1B).sum()
        doubt = -settings.openness * (logs + 2 * test_logs_BT.sum())
    else:
        entropy = -(choices.weights_LMB * module_logs_LMB).sum() - (moves_L4B * move_logs_L4B).sum()
        doubt = settings.decisiveness * entropy
    questions = real_L1B.shape[-1]
    return {"effort": effort / questions, "doubt": doubt / questions}
