"""Reads a question with a recurrent network. Axes are those of batch.py, and D width."""

import torch
from torch import Tensor, nn

from smtvqa.batch import Batch


class BiLSTM(nn.Module):
    """Two plain LSTMs a layer, because packed sequences are slow on a CPU."""

    def __init__(self, inputs: int, width: int, layers: int = 1) -> None:
        super().__init__()
        self.onward, self.back = (
            nn.ModuleList(
                nn.LSTM(width if n else inputs, half, batch_first=True) for n in range(layers)
            )
            for half in (width // 2, width - width // 2)
        )

    def forward(self, words_BWE: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each word's state, and the two directions' last ones."""
        last_B1 = (~batch.token_pad_BW).sum(dim=1, keepdim=True) - 1
        places_W = torch.arange(words_BWE.shape[1], device=last_B1.device)
        mirror_BW1 = ((last_B1 - places_W) % len(places_W))[..., None]
        states_BWD = words_BWE
        for onward, back in zip(self.onward, self.back, strict=True):
            onward_BWH = recur(onward, states_BWD)
            back_BWH = recur(back, states_BWD.take_along_dim(mirror_BW1, 1)).take_along_dim(
                mirror_BW1, 1
            )
            states_BWD = torch.cat([onward_BWH, back_BWH], dim=2)
        return states_BWD, torch.cat([at_last_word(onward_BWH, batch), back_BWH[:, 0]], dim=1)


def recur(network: nn.Module, inputs_BWE: Tensor) -> Tensor:
    with torch.autocast(inputs_BWE.device.type, enabled=False):  # few CPUs have it in bfloat16
        return network(inputs_BWE.float())[0]


def at_last_word(states_BWD: Tensor, batch: Batch) -> Tensor:
    last_B11 = (~batch.token_pad_BW).sum(dim=1)[:, None, None] - 1
    return states_BWD.take_along_dim(last_B11, 1)[:, 0]


def attend(scores_BX: Tensor, values_BXD: Tensor, pad_BX: Tensor) -> Tensor:
    weights_BX = scores_BX.masked_fill(pad_BX, -torch.inf).softmax(dim=1)
    return (weights_BX[..., None] * values_BXD).sum(dim=1)
