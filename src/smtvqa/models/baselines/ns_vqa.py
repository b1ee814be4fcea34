"""NS-VQA, and its parser of programs, which the module networks share."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Batch, Output, Sizes
from smtvqa.core.errors import InputError
from smtvqa.core.schema import ATTRIBUTES, Scene, SceneObject, answer_text
from smtvqa.core.settings import MOST_REPEATS, MOST_WIDTH, Settings, setting
from smtvqa.models.base import Model, Need
from smtvqa.models.baselines.layers import BiLSTM
from smtvqa.world.programs import (
    ARITIES,
    LENIENT,
    LONGEST_PROGRAM,
    TOKENS,
    SceneIndex,
    check_types,
    program_of,
    run,
)

# From a question to a program.
# Axes are those of batch.py, and P places in a program, T its tokens, D width.

_START, _PAD = len(TOKENS), -100


@dataclass(frozen=True)
class ParserSettings(Settings):
    word_width: int = setting(300, least=1, most=MOST_WIDTH)
    parser_width: int = setting(512, least=2, most=MOST_WIDTH)
    parser_layers: int = setting(2, least=1, most=MOST_REPEATS)


class ProgramParser(nn.Module):
    arities_T: Tensor

    def __init__(self, settings: ParserSettings, sizes: Sizes) -> None:
        super().__init__()
        words, width, layers = settings.word_width, settings.parser_width, settings.parser_layers
        self.words, self.steps = nn.Embedding(sizes.tokens, words), nn.Embedding(_START + 1, words)
        self.encoder = BiLSTM(words, width, layers)
        self.decoder = nn.LSTM(words, width, layers, batch_first=True)
        self.head = nn.Sequential(
            nn.Linear(2 * width, width), nn.Tanh(), nn.Linear(width, len(TOKENS))
        )
        self.register_buffer("arities_T", torch.tensor(ARITIES), persistent=False)

    def loss(self, batch: Batch, programs: Sequence[bytes]) -> Tensor:
        longest = max(map(len, programs))
        wanted_BP = batch.tokens_BW.new_tensor(
            [[*it, *[_PAD] * (longest - len(it))] for it in programs]
        )
        before_BP = F.pad(wanted_BP.clamp(min=0), (1, -1), value=_START)
        logits_BPT, _ = self._next(before_BP, *self._read(batch), batch)
        return F.cross_entropy(logits_BPT.flatten(0, 1), wanted_BP.flatten())

    @torch.no_grad()
    def parse(self, batch: Batch) -> list[bytes]:
        """The likeliest token at each place, among those that leave room to finish the tree."""
        states_BWD, memory = self._read(batch)
        token_B, open_B = (torch.full_like(batch.phrase_count_B, it) for it in (_START, 1))
        length_B, tokens = torch.zeros_like(open_B), []
        for room in reversed(range(LONGEST_PROGRAM)):
            logits_B1T, memory = self._next(token_B[:, None], states_BWD, memory, batch)
            is_too_wide_BT = open_B[:, None] - 1 + self.arities_T > room
            tokens.append(
                token_B := logits_B1T[:, 0].masked_fill(is_too_wide_BT, -torch.inf).argmax(1)
            )
            length_B += open_B > 0
            open_B += (open_B > 0) * (self.arities_T[token_B] - 1)
            if not open_B.any():
                break
        rows = zip(torch.stack(tokens, dim=1).tolist(), length_B.tolist(), strict=True)
        return [bytes(row[:length]) for row, length in rows]

    def _read(self, batch: Batch) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        states_BWD, summary_BD = self.encoder(self.words(batch.tokens_BW), batch)
        start_LBD = summary_BD.repeat(self.decoder.num_layers, 1, 1)
        return states_BWD, (start_LBD, torch.zeros_like(start_LBD))

    def _next(
        self, before_BP: Tensor, states_BWD: Tensor, memory: tuple[Tensor, Tensor], batch: Batch
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        with torch.autocast(before_BP.device.type, enabled=False):
            own_BPD, memory = self.decoder(self.steps(before_BP), memory)
            scores_BPW = (own_BPD @ states_BWD.mT).masked_fill(
                batch.token_pad_BW[:, None], -torch.inf
            )
            return self.head(
                torch.cat([scores_BPW.softmax(dim=2) @ states_BWD, own_BPD], dim=2)
            ), memory


# Regions as CLEVR's objects, where their features are its attributes.


def scenes_of(batch: Batch) -> list[SceneIndex]:
    """Each object has its likeliest value of each attribute."""
    sizes = [len(values) for values in ATTRIBUTES.values()]
    groups = batch.features_BNF[..., : sum(sizes)].split(sizes, dim=2)
    chosen = zip(*(group.argmax(dim=2).tolist() for group in groups), strict=True)
    counts = (~batch.region_pad_BN).sum(dim=1).tolist()
    scenes = []
    for count, numbers, positions in zip(counts, chosen, batch.positions_BN2.tolist(), strict=True):
        objects = [
            SceneObject(
                {
                    name: values[n]
                    for (name, values), n in zip(ATTRIBUTES.items(), own, strict=True)
                },
                (),
                (),
            )
            for own in itertools.islice(zip(*numbers, strict=True), count)
        ]
        relationships = {
            name: [
                [j for j in range(count) if sign * (positions[j][axis] - own[axis]) > 0]
                for own in positions[:count]
            ]
            for name, axis, sign in (
                ("left", 0, -1),
                ("right", 0, 1),
                ("front", 1, -1),
                ("behind", 1, 1),
            )
        }
        scenes.append(SceneIndex(Scene("", objects, {}, relationships)))
    return scenes


# NS-VQA (Yi et al., 2018): a learned parser writes a program, and an executor runs it.

_CERTAIN = 10.0  # the logit of the executor's answer, against 0


class NSVQA(Model):
    settings_type = ParserSettings

    @classmethod
    def needs(cls, settings: ParserSettings) -> set[Need]:
        return {Need.TRAINING_PROGRAMS, Need.ATTRIBUTES}

    def __init__(self, settings: ParserSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.parser = ProgramParser(settings, sizes)
        self._numbers = {answer: number for number, answer in enumerate(sizes.answer_texts)}
        self._of_kind = {
            "truth": ("yes", "no"),
            "number": tuple(filter(str.isdecimal, self._numbers)),
            **ATTRIBUTES,
        }

    def forward(self, batch: Batch) -> Output:
        logits_BA = torch.zeros(
            len(batch.tokens_BW), len(self._numbers), device=batch.tokens_BW.device
        )
        if self.training:  # no gradient passes through the executor, so it need not run
            assert batch.programs
            return Output(logits_BA, {"program": self.parser.loss(batch, batch.programs)})
        for row, (tokens, scene) in enumerate(
            zip(self.parser.parse(batch), scenes_of(batch), strict=True)
        ):
            logits_BA[
                row,
                [self._numbers[it] for it in self._answers(tokens, scene) if it in self._numbers],
            ] = _CERTAIN
        return Output(logits_BA)

    def _answers(self, tokens: bytes, scene: SceneIndex) -> tuple[str, ...]:
        """A program that fails leaves every answer of its root's type equally likely."""
        program = program_of(tokens)
        try:
            check_types(program)
            return (answer_text(run(program, scene, LENIENT)),)
        except InputError:
            return self._of_kind.get(LENIENT[program[-1].function].output, ())
