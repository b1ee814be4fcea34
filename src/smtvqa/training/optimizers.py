"""The optimisers of a run, and their state as named tensors."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from smtvqa.core.muon import Muon
from smtvqa.runs.config import TrainSettings
from smtvqa.training.anchor import Anchor

_ANCHOR = "anchor/"
_STATE = {"adam": ("exp_avg", "exp_avg_sq"), "muon": ("momentum",)}


class Optimizers:
    """Adam for all weights, or Muon for the matrices of linear layers and Adam for the rest."""

    def __init__(self, model: nn.Module, settings: TrainSettings, questions: int = 1) -> None:
        # Like a prior, the anchor counts for less with more questions.
        self.anchor = Anchor(model, settings.anchor / questions, settings.total_steps(questions))
        matrices = _matrices(model) if settings.optimizer == "muon" else []
        taken = set(matrices)
        self._parts: dict[str, torch.optim.Optimizer] = {
            "adam": torch.optim.AdamW(
                [weight for weight in model.parameters() if weight not in taken],
                betas=(0.9, settings.adam_beta2),
                weight_decay=settings.weight_decay,
                fused=True,
            )
        }
        if matrices:
            self._parts["muon"] = Muon(matrices, settings.weight_decay)

    def step(self, learning_rate: float, answer_loss: float = 0.0) -> None:
        with self.anchor.holding(answer_loss):
            for part in self._parts.values():
                part.param_groups[0]["lr"] = learning_rate
                part.step()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{kind}/{number}/{name}": tensor
            for kind, part in self._parts.items()
            for number, state in part.state_dict()["state"].items()
            for name, tensor in state.items()
        } | {_ANCHOR + name: it for name, it in self.anchor.tensors().items()}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        states: dict[str, dict[int, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
        anchored = {key: it for key, it in tensors.items() if key.startswith(_ANCHOR)}
        self.anchor.restore({key.removeprefix(_ANCHOR): it for key, it in anchored.items()})
        for key in sorted(tensors.keys() - anchored.keys()):
            kind, number, name = key.split("/")
            states[kind][int(number)][name] = tensors[key]
        for kind, part in self._parts.items():
            weights = part.param_groups[0]["params"]
            for place, state in states[kind].items():
                wanted = dict.fromkeys(_STATE[kind], weights[place].shape)
                shapes = {name: it.shape for name, it in state.items() if name != "step"}
                if shapes != wanted or ("step" in state) != (kind == "adam"):
                    raise ValueError(f"the state of {kind} for weight {place} does not fit it")
            part.load_state_dict({**part.state_dict(), "state": states[kind]})


def _matrices(model: nn.Module) -> list[Tensor]:
    return [
        weight
        for layer in model.modules()
        if not isinstance(layer, nn.Embedding)
        for name, weight in layer.named_parameters(recurse=False)
        if name == "weight" and weight.dim() == 2 and min(weight.shape) > 1
    ]
