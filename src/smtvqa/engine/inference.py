"""A model's answers for a whole split."""

from collections.abc import Callable

import numpy as np
import torch

from smtvqa.data.encoded import EncodedSplit
from smtvqa.models import Model
from smtvqa.schema import Floats, Ints

BATCH_SIZE = 128


@torch.no_grad()
def likeliest_answers(
    model: Model,
    data: EncodedSplit,
    batch_size: int = BATCH_SIZE,
    advance: Callable[[int], None] = lambda _: None,
) -> tuple[Ints, Floats]:
    """Each question's answer as a place in the answer list, and its probability.

    Always in float32, so that an answer does not depend on its batch or on the machine's formats.
    """
    device = next(model.parameters()).device
    answers, confidences = np.zeros(len(data), np.int64), np.zeros(len(data), np.float32)
    order = data.by_size(np.arange(len(data)))
    was_training = model.training
    model.eval()
    try:
        for start in range(0, len(order), batch_size):
            rows = order[start : start + batch_size]
            best = model(data.batch(rows).to(device)).logits_BA.softmax(dim=-1).max(dim=-1)
            answers[rows], confidences[rows] = best.indices.cpu().numpy(), best.values.cpu().numpy()
            advance(len(rows))
    finally:
        model.train(was_training)
    return answers, confidences
