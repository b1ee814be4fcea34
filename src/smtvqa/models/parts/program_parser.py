"""From a question to a program: NS-VQA's parser, which the module networks share.

Axes are those of batch.py, and P places in a program, T its tokens, D width.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.batch import Batch, Sizes
from smtvqa.models.parts.recurrent import BiLSTM
from smtvqa.programs.tokens import ARITIES, LONGEST_PROGRAM, TOKENS
from smtvqa.settings import MOST_REPEATS, MOST_WIDTH, Settings, setting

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
