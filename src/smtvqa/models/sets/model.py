"""The model: read the words, choose, run the phrases in turn, and answer."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from smtvqa.core.batch import Batch, Output, SetTrace, Sizes
from smtvqa.core.errors import InputError, unknown_name
from smtvqa.core.settings import MOST_REPEATS, MOST_WIDTH, Settings, setting
from smtvqa.models.base import Model
from smtvqa.models.sets.conclusion import Weighed, conclude, selected
from smtvqa.models.sets.lexicon import (
    CHOICE_PACE,
    Choices,
    Lexicon,
    Reading,
    batch_first,
    batch_last,
    choose,
)
from smtvqa.models.sets.operators import (
    OPERATORS,
    Blend,
    Context,
    Filter,
    Learned,
    Operator,
    alike,
)
from smtvqa.models.sets.perception import GenericPerception, NamedPerception
from smtvqa.models.sets.readout import TESTS, Exists, FinalSets, Readout, SetTest, measure
from smtvqa.models.sets.stack import MOVES, SetStack

FEWEST_PROGRAMS = 2  # moves are learned from how programs differ
NEGATES_BIAS = 3.0
# On generic regions, words learn slowly. Comparisons teach them only after this share of the run,
# or "is there a cube" may be learned as "are there as many other things as none".
COMPARISONS_TEACH_AFTER = 0.3


@dataclass(frozen=True)
class SetsSettings(Settings):
    fixed_by_weights = ("bank", "tests", "faithful")

    width: int = setting(32, least=2, most=MOST_WIDTH)
    # A run stores these names, so it keeps its meaning when the defaults grow.
    bank: tuple[str, ...] = tuple(OPERATORS)
    tests: tuple[str, ...] = tuple(TESTS)
    faithful: bool = True  # each answer follows from the selected objects
    operators: bool = True  # without them, the bank is `filter` and the learned modules
    learned_modules: int = setting(0, most=MOST_REPEATS)
    learned_width: int = setting(16, least=2, most=MOST_WIDTH)
    programs: int = setting(
        8, least=FEWEST_PROGRAMS, most=MOST_REPEATS
    )  # tried for each question while exploring
    exploring: float = setting(0.6, most=1)  # the share of the run in which choices stay open
    module_cost: float = setting(0.02)
    move_cost: float = setting(0.03)
    closing_bonus: float = setting(0.05)
    openness: float = setting(0.001)
    decisiveness: float = setting(0.003)
    lasso: float = setting(3e-4)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_names("bank", self.bank, "operator", OPERATORS, first=Filter.name)
        _check_names("tests", self.tests, "test", TESTS, first=Exists.name)
        if not (self.operators or self.learned_modules):
            raise InputError("with operators=false, learned_modules must be at least 1")

    def unused(self) -> dict[str, str]:
        idle = {"precision": "smt-sets always computes in float32"}
        if not self.operators:
            idle["bank"] = "operators is false"
        if not self.learned_modules:
            idle["learned_width"] = "learned_modules is 0"
        if self.exploring == 0:
            idle |= dict.fromkeys(("programs", "openness"), "exploring is 0")
        if self.exploring == 1:
            idle["decisiveness"] = "exploring is 1"
        return idle


def _check_names(
    key: str, names: Sequence[object], kind: str, known: Collection[str], first: str
) -> None:
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise InputError(f"the setting {key}: {unknown_name(kind, str(name), known)}")
    # The first has the head start, and stands in where another cannot apply.
    if not names or names[0] != first or len(set(names)) < len(names):
        raise InputError(f"the setting {key} must start with {first!r}, and name each {kind} once")


class SMTSets(Model):
    settings_type = SetsSettings
    cutter = "chunks"
    reads_only_roles = True
    negators_X: Tensor

    def __init__(self, settings: SetsSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.settings, width, count = settings, settings.width, settings.learned_modules
        self.encoder = (
            GenericPerception(sizes.features, width, uses_salience=settings.faithful)
            if sizes.generic
            else NamedPerception(sizes.features, width)
        )
        named = [OPERATORS[name](width) for name in settings.bank]
        used = named if settings.operators else named[:1]
        learned = Learned(width, settings.learned_width, count) if count else None
        self.bank = [*used, learned] if learned else used
        self.tests = [TESTS[name](width) for name in settings.tests]
        self.module_names = tuple(name for it in self.bank for name in it.names)
        # A stored optimiser state knows the weights by their order, so idle entries keep a place.
        entries = [
            *(it.entries() for it in named),
            {"subject": width, "test": len(self.tests)},
            *(it.entries() for it in self.tests),
            learned.entries() if learned else {"job": 0},
            {"negates": 1} if settings.faithful else {},
        ]
        self.lexicon = Lexicon(sizes.tokens, width, len(self.module_names), entries)
        self.learned = learned
        self.is_guarded = settings.faithful and sizes.generic  # from two short cuts, named below
        self.readout = Readout(width, sizes, settings.faithful)
        self.register_buffer("negators_X", torch.tensor(sizes.negators).long(), persistent=False)
        # Only a faithful run pays for a count above its answers. Another may have learned to rely
        # on that: to overshoot on generic regions, or to rule out counts where numerals are names.
        may_rely = sizes.generic or sizes.numerals_may_name
        has_counts = any(it is not None for it in sizes.numerals)
        self.counts_freely = has_counts and (settings.faithful or not may_rely)
        for kind, parts in (("operator", used), ("test", self.tests)):
            for part in parts:  # for any weights of its own
                self.add_module(f"{kind} {part.name}", part)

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
        weights = self._weights(choices, reading)

        spent_L1B = sum(weight for it, weight in weights.items() if it.spends_subject)
        asks_BL1 = batch_first(reading.is_phrase_L1B - spent_L1B).detach()
        subject_BLA = self.readout.subject_logits(reading.entries_BLX["subject"])
        prior_B1A = (asks_BL1 * subject_BLA).sum(dim=1, keepdim=True)
        fits_BNA = self.readout.fit(objects_BND)
        subjects_BLA = self.readout.among_descriptions(torch.cat([subject_BLA, prior_B1A], dim=1))
        alike_LNNB, asked_alike_1NNB = alike(subjects_BLA, fits_BNA).split([asks_BL1.shape[1], 1])
        context = Context(
            batch,
            reading,
            objects_BND,
            real_N1B=batch_last(~batch.region_pad_BN)[:, None].float(),
            presence_N1B=batch_last(presence_BN)[:, None],
            fits_BNA=fits_BNA,
            alike_LNNB=alike_LNNB,
            asked_alike_NNB=asked_alike_1NNB[0],
            asks_BL1=asks_BL1,
        )
        test_logs_BT = self.readout.test_log_weights(context)
        final, sets_LNKB, waiting_LKB, tops_NKB = self._run(context, weights, choices.moves_L4KB)

        teaches = not self.is_guarded or self.progress >= COMPARISONS_TEACH_AFTER
        measures = measure(final, self.tests, context, exploring or not self.training, teaches)
        shares_KB = choices.shares()
        counts_BC, tests_BT, chosen_BN = ((each * shares_KB).sum(dim=1).T for each in measures)
        exists_B1 = torch.ones_like(tests_BT[:, :1])
        if self.is_guarded:  # or in a picture of one object, an empty set would describe it as well
            exists_B1 = tests_BT[:, :1]
            chosen_BN = chosen_BN * exists_B1
        holds_B = (test_logs_BT.exp() * tests_BT).sum(dim=1)
        negation_B = self._negation(batch)
        stated_BA = self.readout.stated(holds_B.lerp(1 - holds_B, negation_B), chosen_BN, context)
        priors_BA = self.readout.priors(prior_B1A[:, 0])
        scores_BA = self.readout(priors_BA, counts_BC, stated_BA)
        logits_BA = widened_BA = self.readout.with_twins_merged(scores_BA)
        losses = self._costs(reading, choices, test_logs_BT, waiting_LKB, exploring)
        if self.counts_freely:
            further_BC = self.readout.further_counts(priors_BA, counts_BC)
            widened_BA = torch.cat([logits_BA, further_BC], dim=1)
            if self.settings.faithful:
                # The further counts are wrong answers too. Or 21 objects would do to say 13, if
                # that is the largest answer.
                losses["overflow"] = (widened_BA.logsumexp(1) - logits_BA.logsumexp(1)).mean()

        trace, weights_LMB = None, choices.weights_LMB
        sets_NLB = (sets_LNKB[:, :, 0] * reading.is_phrase_L1B).transpose(0, 1)
        if not self.training:
            applied_LMB = torch.cat([*weights.values()], dim=1)
            left_out_L1B = (weights_LMB - applied_LMB).sum(dim=1, keepdim=True)  # it only filters
            weights_LMB = torch.cat([applied_LMB[:, :1] + left_out_L1B, applied_LMB[:, 1:]], dim=1)
            has_second_B = final.has_second_KB[0] > 0
            made_BL = choices.moves_L4KB[:, :, 0].argmax(dim=1).T
            tests = self._tests_made(test_logs_BT, has_second_B)
            weighed = Weighed(tests, negation_B > 0.5, priors_BA, scores_BA, widened_BA, exists_B1)
            logits_BA, conclusions = conclude(self.readout, context, final, weighed)
            waiting_NLB = torch.cat(tops_NKB, dim=1) * context.presence_N1B
            if self.settings.faithful:
                sets_NLB, waiting_NLB = selected(sets_NLB), selected(waiting_NLB)
            trace = SetTrace(
                presence_BN,
                reading.word_filter_logs_BWN.exp(),
                [[MOVES[number] for number in made_L] for made_L in made_BL.tolist()],
                waiting_NLB.transpose(0, 2),
                has_second_B,
                final.whole_NKB[:, 0].T,
                [it.name for it in tests],
                conclusions,
            )
        return Output(
            logits_BA,
            losses=losses,
            phrases_BLW=batch.phrases_BLW,
            module_weights_BLM=batch_first(weights_LMB),
            sets_BLN=sets_NLB.transpose(0, 2),
            set_trace=trace,
        )

    def _negation(self, batch: Batch) -> Tensor:
        """The chance that each question asks for the opposite of its test.

        Only words such as "not" have a say. If all had, every filter could be learned inverted.
        """
        if not self.settings.faithful:
            return torch.zeros(len(batch.tokens_BW), device=batch.tokens_BW.device)
        has_say_BW = torch.isin(batch.tokens_BW, self.negators_X) & batch.phrases_BLW.any(dim=1)
        votes_BW = F.embedding(batch.tokens_BW, self.lexicon.entries["negates"])[..., 0]
        signs_BW = 1 - 2 * (CHOICE_PACE * votes_BW + NEGATES_BIAS).sigmoid() * has_say_BW
        return (1 - signs_BW.prod(dim=1)) / 2

    def _weights(self, choices: Choices, reading: Reading) -> dict[Operator, Tensor]:
        """Each operator's, as (L, M, B) over its own modules, and 0 where it cannot apply."""
        chosen = choices.weights_LMB.split([len(it.names) for it in self.bank], dim=1)
        return {
            it: weight_LMB if it.opens_clauses else weight_LMB * ~reading.opens_clause_LB[:, None]
            for it, weight_LMB in zip(self.bank, chosen, strict=True)
        }

    def _run(
        self, context: Context, weights: dict[Operator, Tensor], moves_L4KB: Tensor
    ) -> tuple[FinalSets, Tensor, Tensor, list[Tensor]]:
        """The final sets. For each phrase: its set, whether one waited, and which waits after it.

        A region's presence weighs in where a set is read. As a filter it would fade at every step.
        """
        reading, presence_N1B, bank = context.reading, context.presence_N1B, Blend(context, weights)
        _, ands_LKB, ors_LKB, closes_LKB = moves_L4KB.unbind(1)
        pushes_LKB = ands_LKB + ors_LKB
        real_NKB = context.real_N1B.expand(-1, pushes_LKB.shape[1], -1)
        stack = SetStack(real_NKB, depth=max(1, int(pushes_LKB.sum(dim=0).max())))
        refers = reading.refers_L1B.unbind()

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
            set_NKB = stack.close(bank(step, set_NKB, stack), closes_LKB[step])
            sets.append(set_NKB.detach())
            if not self.training:
                tops.append(stack.top())

        read = (stack.merged_with_all(set_NKB), set_NKB, stack.top(), real_NKB)
        whole_NKB, first_NKB, second_NKB, all_NKB = (each * presence_N1B for each in read)
        final = FinalSets(whole_NKB, first_NKB, second_NKB, (stack.size_KB > 0).float(), all_NKB)
        return final, torch.stack(sets) * presence_N1B.detach(), torch.stack(waiting), tops

    def _tests_made(self, test_logs_BT: Tensor, has_second_B: Tensor) -> list[SetTest]:
        """A comparison with nothing to compare to is computed as "exists"."""
        chosen = (self.tests[number] for number in test_logs_BT.argmax(dim=1).tolist())
        return [
            it if has_second or not it.compares else self.tests[0]
            for it, has_second in zip(chosen, has_second_B.tolist(), strict=True)
        ]

    def _costs(
        self,
        reading: Reading,
        choices: Choices,
        test_logs_BT: Tensor,
        waiting_LKB: Tensor,
        exploring: bool,
    ) -> dict[str, Tensor]:
        """`waiting_LKB` marks the phrases at which the stack held a set."""
        real_L1B, settings = reading.is_phrase_L1B, self.settings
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
            entropy = (
                -(choices.weights_LMB * module_logs_LMB).sum() - (moves_L4B * move_logs_L4B).sum()
            )
            doubt = settings.decisiveness * entropy
        questions = real_L1B.shape[-1]
        # At full strength from the start, the lasso would outweigh the first hints of a rare word.
        votes = self.lexicon.choice_size() * (0.1 if exploring else 1)
        lasso = settings.lasso * (votes + 2 * self.lexicon.subject_size())
        return {"effort": effort / questions, "doubt": doubt / questions, "lasso": lasso}
