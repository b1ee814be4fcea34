"""The doubts that a pass gives rise to: the model's own, or those that its sets show."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from smtvqa.core.batch import Batch, Doubt, Output
from smtvqa.core.schema import NOT_UNDERSTOOD, NOTHING_FITS, SEVERAL_FIT, Floats
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.explain.answer import SeenObject

# Generated questions teach a model with these answers. They are no answers to give to a user.
REFUSALS = {
    NOTHING_FITS: Doubt("nothing fits"),
    SEVERAL_FIT: Doubt("several fit"),
    NOT_UNDERSTOOD: Doubt("not understood"),
}
_EMPTY, _FIRM = 0.1, 0.9  # a set's expected size, and an object's chance of being in it
_ARTICLES = ("a", "an", "the")


def doubts_in(
    vocabulary: Vocabulary,
    batch: Batch,
    output: Output,
    objects_of: Callable[[int], Sequence[SeenObject]],
) -> dict[int, Doubt]:
    """By place in the batch."""
    doubts = _from_sets(vocabulary, batch, output, objects_of)
    for n, column in enumerate(output.logits_BA.argmax(dim=1).tolist()):
        if doubt := REFUSALS.get(vocabulary.answer_at(column)):
            doubts.setdefault(n, doubt)
    return doubts | {n: it for n, it in enumerate(output.doubts or ()) if it}


def _from_sets(
    vocabulary: Vocabulary,
    batch: Batch,
    output: Output,
    objects_of: Callable[[int], Sequence[SeenObject]],
) -> dict[int, Doubt]:
    """Of answers that name an attribute of "the" object, where there is none or there are many."""
    if (
        (trace := output.set_trace) is None
        or output.doubts is not None
        or not vocabulary.attributes
    ):
        return {}
    columns = {answer.lower(): n for n, answer in enumerate(vocabulary.answers)}
    names = {
        columns[value.lower()]: name
        for name, values in vocabulary.attributes.items()
        for value in values
        if value.lower() in columns
    }
    merged_BN, doubts = trace.merged_BN.cpu().numpy(), {}
    for n, column in enumerate(output.logits_BA.argmax(dim=1).tolist()):
        if column not in names or trace.conclusions.statements[n] != "describes":
            continue
        if merged_BN[n].sum() < _EMPTY:
            doubts[n] = Doubt("nothing fits", _description(vocabulary, batch, output, n, True))
        elif len(members := np.flatnonzero(merged_BN[n] > _FIRM).tolist()) > 1:
            objects = objects_of(n)
            values = {objects[it].attributes.get(names[column], "").lower() for it in members}
            if len(rivals := sorted(columns[it] for it in values if it in columns)) > 1:
                tokens = _description(vocabulary, batch, output, n, False)
                is_crisp = round(merged_BN[n].sum()) == len(members)  # or there is no telling
                doubts[n] = Doubt(
                    "several fit", tokens, len(members) if is_crisp else 0, (*rivals,)
                )
    return doubts


def _description(
    vocabulary: Vocabulary, batch: Batch, output: Output, n: int, is_empty: bool
) -> tuple[int, ...]:
    """The tokens of the noun phrase that emptied the set, or that last changed it."""
    assert output.set_trace and output.sets_BLN is not None
    assert output.module_weights_BLM is not None
    steps = int(batch.phrase_count_B[n])
    phrases = [it.nonzero()[:, 0].tolist() for it in batch.phrases_BLW[n, :steps]]
    sets_LN, moves = _own(output.sets_BLN, n, steps), output.set_trace.moves[n]
    if is_empty:
        marked = np.flatnonzero(sets_LN.sum(axis=1) < _EMPTY)[:1]
    else:
        marked = 1 + np.flatnonzero(abs(np.diff(sets_LN, axis=0)).max(axis=1) > 0.5)[-1:]
    only_filters_L = _own(output.module_weights_BLM, n, steps).argmax(axis=1) == 0
    texts = [vocabulary.sizes.token_texts[it] for it in batch.tokens_BW[n].tolist()]

    # Phrases are read from right to left, so a description is whole at its article.
    starts = [0]
    for step, phrase in enumerate(phrases):
        if step and phrase[0] > phrases[step - 1][0]:  # the next clause
            starts = [step]
        elif moves[step] in ("and", "or"):
            starts.append(step + 1)
        elif moves[step] == "close":
            starts = starts[:-1] or starts
        if (
            step >= max(marked, default=0)
            and only_filters_L[step]
            and texts[phrase[0]] in _ARTICLES
        ):
            return tuple(sorted(it for own in phrases[starts[-1] : step + 1] for it in own))
    return ()


def _own(values_BLX: Tensor, n: int, steps: int) -> Floats:
    return values_BLX[n, :steps].cpu().numpy()
