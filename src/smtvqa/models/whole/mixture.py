"""A run's model and its whole-picture path as one model, for answering."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from smtvqa.core.batch import Batch, Output, Sizes, WholeTrace
from smtvqa.datasets.scoring import answer_key
from smtvqa.models.base import Model
from smtvqa.models.whole.path import GROUNDING, WholePath

_LEAST_SHOWN = 0.25  # a model that counts for less, and only agrees, is not why the answer came


def kinds_of(sizes: Sizes) -> Tensor:
    """Each answer's place in KINDS."""
    keys = map(answer_key, sizes.answer_texts)
    return torch.tensor([0 if it in ("yes", "no") else 1 if it.isdecimal() else 2 for it in keys])


class Mixture(Model):
    """The mean of their probabilities, weighted by the kind of answer that the path gives."""

    kind_A: Tensor

    def __init__(self, model: Model | None, path: WholePath, sizes: Sizes) -> None:
        super().__init__()
        self.path, self.model = path, model if (path.shares_K < 1).any() else None
        if self.model:
            self.module_names = self.model.module_names
            self.counts_freely = self.model.counts_freely
        self.register_buffer("kind_A", kinds_of(sizes), persistent=False)

    def forward(self, batch: Batch) -> Output:
        terms, cells_BNA = self.path(batch)
        whole_BA = torch.stack([*terms.values()]).sum(dim=0).log_softmax(dim=1)
        share_B1 = self.path.shares_K[self.kind_A[whole_BA.argmax(dim=1, keepdim=True)]]
        output = self.model(batch) if self.model else Output(whole_BA)
        own_BA = output.logits_BA.log_softmax(dim=1)
        # The model may have further columns, for counts that no answer states.
        wide_BA = F.pad(whole_BA, (0, own_BA.shape[1] - whole_BA.shape[1]), value=-torch.inf)
        logits_BA = torch.logaddexp(wide_BA + share_B1.log(), own_BA + (1 - share_B1).log())

        answer_B = logits_BA.argmax(dim=1)
        has_say_B = (1 - share_B1[:, 0] >= _LEAST_SHOWN) | (whole_BA.argmax(dim=1) != answer_B)
        is_models_B = (own_BA.argmax(dim=1) == answer_B) & has_say_B
        answer_B1 = answer_B[:, None].clamp(max=whole_BA.shape[1] - 1)
        rival_B1 = whole_BA.scatter(1, answer_B1, -torch.inf).argmax(dim=1, keepdim=True)
        leads = {
            name: (it.gather(1, answer_B1) - it.gather(1, rival_B1))[:, 0]
            for name, it in terms.items()
        }
        cells_BN = None
        if cells_BNA is not None:
            cells_BN = cells_BNA.take_along_dim(answer_B1[:, None], dim=2)[..., 0]
            # Only where finding the name there spoke for the answer. No cell looks like "yes".
            is_found_B1 = (leads[GROUNDING][:, None] > 0) & (self.kind_A[answer_B1] == 2)
            is_found_B1 &= terms[GROUNDING].gather(1, answer_B1) > 0
            cells_BN = is_found_B1 * cells_BN / cells_BN.amax(dim=1, keepdim=True)
        trace = WholeTrace(share_B1[:, 0], ~is_models_B, rival_B1[:, 0], leads, cells_BN)
        return replace(output, logits_BA=logits_BA, whole=trace)
