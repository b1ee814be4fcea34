"""The model: read the words, choose, run the phrases in turn, and answer."""

import torch
from torch import Tensor

from smtvqa.core.batch import Batch, Output, SetTrace, Sizes
from smtvqa.models.base import Model
from smtvqa.models.sets.axes import batch_first, batch_last
from smtvqa.models.sets.controller import Choices, choice_costs, choose
from smtvqa.models.sets.learned import LearnedModules
from smtvqa.models.sets.lexicon import Lexicon, Reading
from smtvqa.models.sets.perception import GenericPerception, NamedPerception
from smtvqa.models.sets.readout import FinalSets, Readout, measure
from smtvqa.models.sets.relations import alike, follow, on_side
from smtvqa.models.sets.settings import FEWEST_PROGRAMS, SetsSettings
from smtvqa.models.sets.stack import SetStack

OPERATORS = ("skip", "relate", "match")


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
        self.encoder = (GenericPerception if sizes.generic else NamedPerception)(
            sizes.features, width
        )
        job_width = settings.learned_width if learned else 0
        self.lexicon = Lexicon(sizes.tokens, width, len(self.module_names), job_width)
        self.learned = LearnedModules(learned, width, job_width) if learned else None
        self.readout = Readout(width, sizes)

    def forward(self, batch: Batch) -> Output:
        # Chances near 0 and 1 need float32, and the tensors are too small to gain from less.
        with torch.autocast(batch.tokens_BW.device.type, enabled=False):
            return self._answer(batch)

    def _answer(self, batch: Batch) -> Output:
        objects_BND, presence_BN = self.encoder(batch)
        reading = self.lexicon(batch, objects_BND)
        exploring = self.progress < self.settings.exploring
        draws = self.settings.programs if exploring else FEWEST_PROGRAMS
        choices = choose(reading, draws if self.training else None)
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
        final, sets_LNKB, waiting_LKB, tops_NKB = self._run(
            batch,
            objects_BND,
            reading,
            choices,
            presence_N1B=batch_last(presence_BN)[:, None],
            hops_LNNB=hops_LNNB * others_NN1,
            hop_weights_L1B=relate_L1B + match_L1B,
            filters_LNB=reading.filter_LNB + skip_L1B * (1 - reading.filter_LNB),
        )

        measures = measure(final, asked_alike_1NNB[0], lenient=exploring or not self.training)
        shares_KB = choices.shares()
        counts_BC, tests_BT, chosen_BN = ((each * shares_KB).sum(dim=1).T for each in measures)
        logits_BA = self.readout(
            prior_B1A[:, 0],
            counts_BC,
            holds_B=(test_logs_BT.exp() * tests_BT).sum(dim=1),
            described_BA=(chosen_BN[..., None] * fits_BNA).sum(dim=1),
        )
        costs = choice_costs(reading, choices, test_logs_BT, waiting_LKB, self.settings, exploring)
        trace, weights_LMB = None, choices.weights_LMB
        if self.settings.operators and not self.training:  # a match that is left out only filters
            left_out_L1B = weights_LMB[:, 3:4] - match_L1B
            others_LMB = (weights_LMB[:, 1:3], match_L1B, weights_LMB[:, 4:])
            weights_LMB = torch.cat([weights_LMB[:, :1] + left_out_L1B, *others_LMB], dim=1)
        if not self.training:
            trace = SetTrace(
                presence_BN,
                reading.word_filter_logs_BWN.exp(),
                batch_first(torch.stack(tops_NKB)[:, :, 0]) * presence_BN[:, None],
                final.has_second_KB[0] > 0,
                final.whole_NKB[:, 0].T,
                test_logs_BT.exp(),
                self.readout.answer_meanings()[: logits_BA.shape[1]],
            )
        return Output(
            logits_BA,
            losses=costs | {"lasso": self._lasso(exploring)},
            phrases_BLW=batch.phrases_BLW,
            module_weights_BLM=batch_first(weights_LMB),
            moves_BL4=batch_first(choices.moves_L4KB[:, :, 0]),
            sets_BLN=batch_first(sets_LNKB[:, :, 0] * reading.is_phrase_L1B),
            set_trace=trace,
        )

    def _operator_weights(self, choices: Choices, reading: Reading) -> tuple[Tensor, ...]:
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
        choices: Choices,
        *,
        presence_N1B: Tensor,
        hops_LNNB: Tensor,
        hop_weights_L1B: Tensor,
        filters_LNB: Tensor,
    ) -> tuple[FinalSets, Tensor, Tensor, list[Tensor]]:
        """The final sets. For each phrase: its set, whether one waited, and which waits after it.

        A region's presence weighs in where a set is read. As a filter it would fade at every step.
        """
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
        sets, waiting, tops = [], [], []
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

            reached_NKB = follow(set_NKB * presence_N1B, hops[step])
            mixed_NKB = torch.addcmul(reached_NKB, stays[step], set_NKB)
            if self.learned:
                new_MNKB = self.learned(tokens_BND, reading.job_BLD[:, step], set_NKB, real_NKB)
                mixed_NKB = mixed_NKB + (learned_weights_LMB[step, :, None, None] * new_MNKB).sum(0)
            set_NKB = stack.close(mixed_NKB * filters[step], closes_LKB[step])
            sets.append(set_NKB.detach())
            if not self.training:
                tops.append(stack.top())

        read = (stack.merged_with_all(set_NKB), set_NKB, stack.top(), real_NKB)
        whole_NKB, first_NKB, second_NKB, all_NKB = (each * presence_N1B for each in read)
        final = FinalSets(whole_NKB, first_NKB, second_NKB, (stack.size_KB > 0).float(), all_NKB)
        return final, torch.stack(sets) * presence_N1B.detach(), torch.stack(waiting), tops

    def _lasso(self, exploring: bool) -> Tensor:
        # At full strength from the start, it would outweigh the first hints of a rare word.
        votes = self.lexicon.choice_size() * (0.1 if exploring else 1)
        return self.settings.lasso * (votes + 2 * self.lexicon.subject_size())
