"""The controller, the loop over phrases, and the costs that shape what the controller learns."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.batch import MOVES, Batch, Output, Sizes
from smtvqa.errors import InputError
from smtvqa.models.base import Model
from smtvqa.models.sets.axes import batch_first, batch_last
from smtvqa.models.sets.learned import LearnedModules
from smtvqa.models.sets.lexicon import Lexicon, Reading
from smtvqa.models.sets.readout import FinalSets, Readout, measure
from smtvqa.models.sets.relations import alike, follow, on_side
from smtvqa.models.sets.stack import SetStack
from smtvqa.settings import Settings, setting

OPERATORS = ("skip", "relate", "match")
FILTER_BIAS, NO_MOVE_BIAS = 3.0, 3.5  # head starts, in logits
FEWEST_PROGRAMS = 2  # moves are learned from how programs differ


@dataclass(frozen=True)
class SetsSettings(Settings):
    width: int = setting(32, least=2)
    operators: bool = True
    learned_modules: int = setting(0)
    learned_width: int = setting(16, least=2)
    programs: int = setting(8, least=FEWEST_PROGRAMS)  # tried for each question while exploring
    exploring: float = setting(0.6, most=1)  # the share of the run in which choices stay open
    module_cost: float = setting(0.02)
    move_cost: float = setting(0.03)
    closing_bonus: float = setting(0.05)
    openness: float = setting(0.001)
    decisiveness: float = setting(0.003)
    lasso: float = setting(3e-4)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.operators or self.learned_modules):
            raise InputError("with operators=false, learned_modules must be at least 1")

    def unused(self) -> dict[str, str]:
        return {} if self.learned_modules else {"learned_width": "learned_modules is 0"}


@dataclass(frozen=True)
class _Choices:
    """The controller's decisions. Modules are blended. Moves are drawn, K times in training."""

    module_logs_LMB: Tensor
    weights_LMB: Tensor
    move_logs_L4B: Tensor
    moves_L4KB: Tensor


class SMTSets(Model):
    settings_type = SetsSettings
    cutter = "chunks"

    def __init__(self, settings: SetsSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.settings, width, learned = settings, settings.width, settings.learned_modules
        self.module_names = (
            "filter",
            *(OPERATORS if settings.operators else ()),
            *(f"learned {number + 1}" for number in range(learned)),
        )
        self.encoder = nn.Sequential(
            nn.Linear(sizes.features, width), nn.LayerNorm(width, elementwise_affine=False)
        )
        job_width = settings.learned_width if learned else 0
        self.lexicon = Lexicon(sizes.tokens, width, len(self.module_names), job_width)
        self.learned = LearnedModules(learned, width, job_width) if learned else None
        self.readout = Readout(width, sizes)

    @property
    def _exploring(self) -> bool:
        return self.progress < self.settings.exploring

    def forward(self, batch: Batch) -> Output:
        # Chances near 0 and 1 need float32, and the tensors are too small to gain from less.
        with torch.autocast(batch.tokens_BW.device.type, enabled=False):
            return self._answer(batch)

    def _answer(self, batch: Batch) -> Output:
        objects_BND = self.encoder(batch.features_BNF)
        reading = self.lexicon(batch, objects_BND)
        choices = self._choose(reading)
        skip_L1B, relate_L1B, match_L1B = self._operator_weights(choices, reading)

        # A phrase that matched has spent its subject. The others say what is being asked.
        asks_BL1 = batch_first(reading.is_phrase_L1B - match_L1B).detach()
        subject_BLA = self.readout.subject_logits(reading.subject_BLD)
        prior_B1A = (asks_BL1 * subject_BLA).sum(dim=1, keepdim=True)
        test_logs_BT = self.readout.test_log_weights((asks_BL1 * reading.test_logits_BLT).sum(1))

        fits_BNA = self.readout.fit(objects_BND)
        subjects_BLA = self.readout.among_descriptions(torch.cat([subject_BLA, prior_B1A], dim=1))
        alike_LNNB, asked_alike_1NNB = alike(subjects_BLA, fits_BNA).split([len(match_L1B), 1])
        beside_LNNB = on_side(reading.side_L2B, batch.positions_BN2)
        others_NN1 = 1 - torch.eye(fits_BNA.shape[1], device=fits_BNA.device)[..., None]
        hops_LNNB = torch.addcmul(relate_L1B[:, None] * beside_LNNB, match_L1B[:, None], alike_LNNB)
        final, sets_LNKB, waiting_LKB = self._run(
            batch,
            objects_BND,
            reading,
            choices,
            hops_LNNB=hops_LNNB * others_NN1,
            hop_weights_L1B=relate_L1B + match_L1B,
            filters_LNB=reading.filter_LNB + skip_L1B * (1 - reading.filter_LNB),
        )

        measures = measure(final, asked_alike_1NNB[0], lenient=self._exploring or not self.training)
        shares_KB = _shares(choices)
        counts_BC, tests_BT, chosen_BN = ((each * shares_KB).sum(dim=1).T for each in measures)
        logits_BA = self.readout(
            prior_B1A[:, 0],
            counts_BC,
            holds_B=(test_logs_BT.exp() * tests_BT).sum(dim=1),
            described_BA=(chosen_BN[..., None] * fits_BNA).sum(dim=1),
        )
        return Output(
            logits_BA,
            losses=self._costs(reading, choices, test_logs_BT, waiting_LKB),
            phrases_BLW=batch.phrases_BLW,
            module_weights_BLM=batch_first(choices.weights_LMB),
            moves_BL4=batch_first(choices.moves_L4KB[:, :, 0]),
            sets_BLN=batch_first(sets_LNKB[:, :, 0] * reading.is_phrase_L1B),
        )

    def _choose(self, reading: Reading) -> _Choices:
        logits_LMB = _with_head_start(reading.module_logits_LMB, FILTER_BIAS)
        move_logs_L4B = _with_head_start(reading.move_logits_L4B, NO_MOVE_BIAS).log_softmax(dim=1)
        module_logs_LMB = logits_LMB.log_softmax(dim=1)
        L, _, B = logits_LMB.shape
        if self.training:
            K = self.settings.programs if self._exploring else FEWEST_PROGRAMS
            draws_L1KB = torch.rand(L, 1, K, B, device=logits_LMB.device)
            below_L31B = move_logs_L4B.detach().exp().cumsum(dim=1)[:, :-1, None]
            move_L1KB = (below_L31B < draws_L1KB).sum(dim=1, keepdim=True)
        else:
            move_L1KB = move_logs_L4B.argmax(dim=1)[:, None, None]
        kinds_411 = torch.arange(len(MOVES), device=logits_LMB.device)[:, None, None]
        return _Choices(
            module_logs_LMB,
            module_logs_LMB.exp() * reading.is_phrase_L1B,
            move_logs_L4B,
            (move_L1KB == kinds_411) * reading.is_phrase_L1B[:, None],
        )

    def _operator_weights(self, choices: _Choices, reading: Reading) -> tuple[Tensor, ...]:
        if not self.settings.operators:
            return (torch.zeros_like(reading.is_phrase_L1B),) * len(OPERATORS)
        skip_L1B, relate_L1B, match_L1B = choices.weights_LMB[:, 1:4, None].unbind(1)
        # "Do A and B have the same size" ends with nothing to match yet, so there it only asks.
        return skip_L1B, relate_L1B, match_L1B * ~reading.opens_clause_LB[:, None]

    def _run(
        self,
        batch: Batch,
        objects_BND: Tensor,
        reading: Reading,
        choices: _Choices,
        *,
        hops_LNNB: Tensor,
        hop_weights_L1B: Tensor,
        filters_LNB: Tensor,
    ) -> tuple[FinalSets, Tensor, Tensor]:
        """The final sets, the set after each phrase, and where a set was waiting at that phrase."""
        _, ands_LKB, ors_LKB, closes_LKB = choices.moves_L4KB.unbind(1)
        pushes_LKB = ands_LKB + ors_LKB
        real_N1B = batch_last(~batch.region_pad_BN)[:, None].float()
        real_NKB = real_N1B.expand(-1, pushes_LKB.shape[1], -1)
        stack = SetStack(real_NKB, depth=max(1, int(pushes_LKB.sum(dim=0).max())))

        first_learned = len(self.module_names) - self.settings.learned_modules
        learned_weights_LMB = choices.weights_LMB[:, first_learned:]
        stays_L1B = 1 - hop_weights_L1B - learned_weights_LMB.sum(dim=1, keepdim=True)
        tokens_BND = self.learned.tokens(objects_BND, batch) if self.learned else None
        # One unbind is far cheaper to differentiate than L selections.
        hops, stays, refers = hops_LNNB.unbind(), stays_L1B.unbind(), reading.refers_L1B.unbind()
        filters = (filters_LNB[:, :, None] * real_N1B).unbind()

        set_NKB, earlier_NKB = real_NKB, None
        sets, waiting = [], []
        for step, any_opens in enumerate(reading.opens_clause_LB.any(dim=1).tolist()):
            if step and any_opens:
                opens_B = reading.opens_clause_LB[step]
                kept_NKB = real_NKB if earlier_NKB is None else earlier_NKB
                earlier_NKB = kept_NKB.lerp(stack.merged_with_all(set_NKB), opens_B.float())
                set_NKB = set_NKB.lerp(real_NKB, opens_B.float())
                stack.clear(opens_B)
            waiting.append(stack.size_KB > 0)
            stack.push(set_NKB, pushes_LKB[step], ors_LKB[step])
            set_NKB = set_NKB.lerp(real_NKB, pushes_LKB[step])
            if earlier_NKB is not None:
                set_NKB = set_NKB.lerp(set_NKB * earlier_NKB, refers[step])

            mixed_NKB = torch.addcmul(follow(set_NKB, hops[step]), stays[step], set_NKB)
            if self.learned:
                new_MNKB = self.learned(tokens_BND, reading.job_BLD[:, step], set_NKB, real_NKB)
                mixed_NKB = mixed_NKB + (learned_weights_LMB[step, :, None, None] * new_MNKB).sum(0)
            set_NKB = stack.close(mixed_NKB * filters[step], closes_LKB[step])
            sets.append(set_NKB.detach())

        whole_NKB, has_second_KB = stack.merged_with_all(set_NKB), (stack.size_KB > 0).float()
        final = FinalSets(whole_NKB, set_NKB, stack.top(), has_second_KB, real_NKB)
        return final, torch.stack(sets), torch.stack(waiting)

    def _costs(
        self,
        reading: Reading,
        choices: _Choices,
        test_logs_BT: Tensor,
        waiting_LKB: Tensor,
    ) -> dict[str, Tensor]:
        settings, real_L1B = self.settings, reading.is_phrase_L1B
        module_logs_LMB, move_logs_L4B = choices.module_logs_LMB, choices.move_logs_L4B
        moves_L4B = move_logs_L4B.exp() * real_L1B
        # Closing early is rewarded, so that "both A and B" also ends inside a longer description.
        useful_closes = (moves_L4B[:, -1] * waiting_LKB.float().mean(dim=1)).sum()
        effort = (
            settings.module_cost * (choices.weights_LMB[:, 1:].sum() + reading.refers_L1B.sum())
            + settings.move_cost * (moves_L4B[:, 1:].sum() - useful_closes)
            - settings.closing_bonus * useful_closes
        )
        if self._exploring:
            # Unlike an entropy bonus, this still pulls on a choice whose chance is nearly 0.
            # Against `effort` it holds each unproven choice at a few percent.
            logs = (module_logs_LMB * real_L1B).sum() / 2 + (move_logs_L4B * real_L1B).sum()
            doubt = -settings.openness * (logs + 2 * test_logs_BT.sum())
        else:
            entropy = -(choices.weights_LMB * module_logs_LMB).sum()
            entropy = entropy - (moves_L4B * move_logs_L4B).sum()
            doubt = settings.decisiveness * entropy
        # At full strength from the start, the lasso would outweigh the first hints of a rare word.
        size = (
            self.lexicon.choice_size() * (0.1 if self._exploring else 1)
            + 2 * self.lexicon.subject_size()
        )
        questions = real_L1B.shape[-1]
        return {
            "effort": effort / questions,
            "doubt": doubt / questions,
            "lasso": settings.lasso * size,
        }


def _with_head_start(logits_LXB: Tensor, bias: float) -> Tensor:
    return logits_LXB + F.pad(logits_LXB.new_full((1, 1), bias), (0, 0, 0, logits_LXB.shape[1] - 1))


def _shares(choices: _Choices) -> Tensor:
    """Each program's share of the answer, which is 1/K.

    Its gradient raises the chance of the programs that explain the answer better than the rest.
    """
    log_chance_KB = (choices.moves_L4KB * choices.move_logs_L4B[:, :, None]).sum(dim=(0, 1))
    return (log_chance_KB - log_chance_KB.detach()).softmax(dim=0)
