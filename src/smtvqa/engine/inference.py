"""A model's answers for a whole split."""

from collections.abc import Callable

import numpy as np
import torch

from smtvqa import team
from smtvqa.batch import Output
from smtvqa.data.batches import PassLimit
from smtvqa.data.encoded import EncodedSplit
from smtvqa.engine.memory import pass_limit
from smtvqa.errors import InputError, is_out_of_memory
from smtvqa.models import Model
from smtvqa.schema import Floats, Ints

BATCH_SIZE = 128


def answer_chances(output: Output) -> torch.Tensor:
    if not output.logits_BA.isfinite().all():
        raise InputError("the model's output is not finite. Train with a lower learning_rate.")
    return output.logits_BA.softmax(dim=-1)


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
    if batch_size < 1:
        raise InputError(f"batch_size must be at least 1, not {batch_size}")
    device = next(model.parameters()).device
    answers, confidences = np.zeros(len(data), np.int64), np.zeros(len(data), np.float32)
    was_training = model.training
    model.eval()
    try:
        limit = pass_limit(model, data, batch_size, "float32") if len(data) > 1 else PassLimit()
        waiting = limit.cut(data, np.arange(len(data)))[team.rank() :: team.size()]
        while waiting:
            rows = waiting.pop()
            try:
                best = answer_chances(model(data.batch(rows).to(device))).max(dim=-1)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error) or len(rows) == 1:
                    raise
                waiting += np.array_split(rows, 2)
                continue
            answers[rows], confidences[rows] = best.indices.cpu().numpy(), best.values.cpu().numpy()
            advance(len(rows) * team.size())
    finally:
        model.train(was_training)
    # Each question was one process's, and is 0 in the others.
    answers, confidences = (
        team.total(torch.from_numpy(it)).numpy() for it in (answers, confidences)
    )
    return answers, confidences
