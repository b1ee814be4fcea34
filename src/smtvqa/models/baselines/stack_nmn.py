"""Stack-NMN (Hu et al., 2018): every module runs at every step, on a soft stack of attention maps.

Axes are those of batch.py, and D width, S stack depth. Maps are logits.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Batch, Output, Sizes
from smtvqa.core.settings import MOST_REPEATS, MOST_WIDTH, Settings, setting
from smtvqa.models.base import Model
from smtvqa.models.baselines.layers import PLACE_WIDTH, BiLSTM, Cells, attend

MODULES = (
    "no-op",
    "scene",
    "find",
    "transform",
    "filter",
    "and",
    "or",
    "describe one",
    "describe two",
)
_MAPS_READ = (0, 0, 0, 1, 1, 2, 2, 1, 2)  # by each module. Slot 0 holds none
_ENTROPY_FROM, _ENTROPY_FULL = 0.75, 0.8  # shares of the run
_SOFT_POINTER_TEMPERATURE = 0.2


@dataclass(frozen=True)
class StackSettings(Settings):
    width: int = setting(512, least=2, most=MOST_WIDTH)
    word_width: int = setting(300, least=1, most=MOST_WIDTH)
    layers: int = setting(9, least=1, most=MOST_REPEATS)  # reasoning steps
    depth: int = setting(8, least=2, most=MOST_REPEATS)
    snap_pointer: bool = True
    entropy: float = setting(0.1)
    map_scale: float = setting(1.0, least=1e-3)  # a narrow network needs more than 1 for sharp maps


class StackNMN(Model):
    settings_type = StackSettings
    module_names = MODULES
    can_run_SM: Tensor

    def __init__(self, settings: StackSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.settings, width, words = settings, settings.width, settings.word_width
        self.words, self.encoder = nn.Embedding(sizes.tokens, words), BiLSTM(words, width)
        self.stem = nn.Sequential(
            nn.Linear(sizes.features + PLACE_WIDTH, width), nn.ELU(), nn.Linear(width, width)
        )
        self.per_step, self.control = (
            nn.Linear(width, settings.layers * width),
            nn.Linear(width + words, width),
        )
        self.choice, self.word_score = (
            nn.Linear(width, len(MODULES)),
            nn.Linear(width, 1, bias=False),
        )
        self.texts = nn.Linear(words, 4 * width)  # for find, transform and the two describes
        self.scene, self.find, self.transform = (nn.Linear(width, 1) for _ in range(3))
        self.describe_one, self.describe_two = (
            nn.Linear(words + 2 * width, width) for _ in range(2)
        )
        self.head = nn.Sequential(
            nn.Linear(2 * width, width), nn.ELU(), nn.Linear(width, sizes.answers)
        )
        can_run_SM = torch.arange(settings.depth)[:, None] >= torch.tensor(_MAPS_READ)
        can_run_SM[-1, 1:3] = False  # a full stack takes no push
        self.register_buffer("can_run_SM", can_run_SM.float(), persistent=False)

    def forward(self, batch: Batch) -> Output:
        embedded_BWE = self.words(batch.tokens_BW)
        words_BWD, question_BD = self.encoder(embedded_BWE, batch)
        cells = Cells.of(batch)
        known_BND = self.stem(cells.features_BNF)

        settings, (B, N) = self.settings, cells.pad_BN.shape
        stack_BSN, memory_BD = (
            question_BD.new_zeros(B, settings.depth, N),
            torch.zeros_like(question_BD),
        )
        pointer_BS = F.one_hot(torch.zeros_like(batch.phrase_count_B), settings.depth).float()
        text_BE, logs = torch.zeros_like(embedded_BWE[:, 0]), []
        for step_BD in self.per_step(question_BD).chunk(settings.layers, dim=1):
            control_BD = self.control(torch.cat([step_BD, text_BE], dim=1))
            can_run_BM = pointer_BS.float() @ self.can_run_SM + 1e-6
            logs.append((self.choice(control_BD).float() + can_run_BM.log()).log_softmax(dim=1))
            text_BE = attend(
                self.word_score(control_BD[:, None] * words_BWD)[..., 0],
                embedded_BWE,
                batch.token_pad_BW,
            )
            stack_BSN, pointer_BS, memory_BD = self._step(
                stack_BSN, pointer_BS, memory_BD, logs[-1].exp(), text_BE, known_BND, cells.pad_BN
            )
        logs_BLM = torch.stack(logs, dim=1)
        phase = min(max((self.progress - _ENTROPY_FROM) / (_ENTROPY_FULL - _ENTROPY_FROM), 0), 1)
        entropy = -(logs_BLM.exp() * logs_BLM).sum(dim=2).mean()
        return Output(
            self.head(torch.cat([question_BD, memory_BD], dim=1)),
            {"entropy": phase * settings.entropy * entropy},
            module_weights_BLM=logs_BLM.exp(),
        )

    def _step(
        self,
        stack_BSN: Tensor,
        pointer_BS: Tensor,
        memory_BD: Tensor,
        weights_BM: Tensor,
        text_BE: Tensor,
        known_BND: Tensor,
        pad_BN: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The weighted mean of the stack, pointer and memory that each module would leave."""
        up_BS, down_BS = _moved_up(pointer_BS), _moved_up(pointer_BS.flip(1)).flip(1)
        top_BN, second_BN = (torch.stack([pointer_BS, down_BS], dim=1) @ stack_BSN).unbind(1)
        top_BD, second_BD = (attend(it, known_BND, pad_BN) for it in (top_BN, second_BN))
        find_BD, transform_BD, one_BD, two_BD = self.texts(text_BE).chunk(4, dim=1)

        def marked(layer: nn.Module, x_BND: Tensor) -> Tensor:
            return self.settings.map_scale * layer(F.normalize(x_BND, dim=2))[..., 0]

        found_BN = marked(self.find, known_BND * find_BD[:, None])
        writes = [  # in the order of MODULES[1:7]: the new map, and the slot that it goes to
            (marked(self.scene, known_BND), up_BS),
            (found_BN, up_BS),
            (marked(self.transform, known_BND * (transform_BD * top_BD)[:, None]), pointer_BS),
            (top_BN.minimum(found_BN), pointer_BS),
            (top_BN.minimum(second_BN), down_BS),
            (top_BN.maximum(second_BN), down_BS),
        ]
        maps_B6N, slots_B6S = (torch.stack(it, dim=1) for it in zip(*writes, strict=True))
        idle_B1, writing_B6, one_B1, two_B1 = weights_BM.split([1, len(writes), 1, 1], dim=1)
        written_BS6 = (slots_B6S * writing_B6[..., None]).mT
        stack_BSN = stack_BSN * (1 - written_BS6.sum(dim=2, keepdim=True)) + written_BS6 @ maps_B6N
        pointer_BS = written_BS6.sum(dim=2) + (idle_B1 + one_B1 + two_B1) * pointer_BS

        def described(layer: nn.Module, seen_BD: Tensor) -> Tensor:
            return layer(torch.cat([text_BE, memory_BD, F.normalize(seen_BD, dim=1)], dim=1))

        memory_BD = (
            idle_B1 * memory_BD
            + one_B1 * described(self.describe_one, one_BD * top_BD)
            + two_B1 * described(self.describe_two, two_BD * top_BD * second_BD)
        )
        if self.settings.snap_pointer:
            return (
                stack_BSN,
                F.one_hot(pointer_BS.argmax(dim=1), self.settings.depth).float(),
                memory_BD,
            )
        return stack_BSN, (pointer_BS / _SOFT_POINTER_TEMPERATURE).softmax(dim=1), memory_BD


def _moved_up(pointer_BS: Tensor) -> Tensor:
    """It stops at the end."""
    return F.pad(pointer_BS[:, :-1], (1, 0)) + F.pad(
        pointer_BS[:, -1:], (pointer_BS.shape[1] - 1, 0)
    )
