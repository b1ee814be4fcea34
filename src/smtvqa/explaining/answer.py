"""A run's answer to one question, read off the model's output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from smtvqa.batch import MOVES, Batch, Output
from smtvqa.data.split import Split
from smtvqa.engine.declining import reasons_to_decline
from smtvqa.engine.inference import answer_chances
from smtvqa.engine.run import Run
from smtvqa.models import Model
from smtvqa.schema import Regions


@dataclass(frozen=True)
class SeenObject:
    box: tuple[float, ...]  # x1, y1, x2, y2 as shares of the upright picture
    attributes: dict[str, str]  # none from generic features


@dataclass(frozen=True)
class AnswerStep:
    phrase: str
    modules: dict[str, float]  # each module's weight
    move: str | None  # these two only from smt-sets
    objects: list[float] | None  # each object's chance of being in the set after the step


@dataclass(frozen=True)
class Answer:
    answer: str | None  # None when the run declines
    confidence: float  # the model's probability for it
    unknown_words: list[str]  # training never had them, so the answer may ignore them
    steps: list[AnswerStep]  # empty for a model without modules
    objects: list[SeenObject]
    reason: str | None = None  # why it declined
    read_as: dict[str, str] = field(default_factory=dict)  # with embeddings, new words' stand-ins


@torch.no_grad()
def answer_to(
    run: Run, model: Model, asked: Split, regions: Regions
) -> tuple[Answer, Output | None]:
    """`asked` has one question. A run that declines computes nothing."""
    asked = run.with_stand_ins(asked)
    batch = run.encode(asked).batch(np.arange(1)).to(next(model.parameters()).device)
    objects = seen_objects(regions, run.attributes_from(asked.provenance.extractor))
    (unknown,), (stood_in,) = run.vocabulary.unknown_words(asked), asked.words_among(asked.read_as)
    read_as = {word: asked.read_as[word] for word in stood_in}
    (reason,) = reasons_to_decline(run, asked, [unknown])
    if reason:
        return Answer(None, 0.0, unknown, [], objects, reason, read_as), None
    output = model(batch)
    confidence, number = answer_chances(output)[0].max(dim=0)
    answer, steps = run.vocabulary.answers[number], steps_of(run, model, batch, output, 0)
    return Answer(answer, float(confidence), unknown, steps, objects, None, read_as), output


def seen_objects(regions: Regions, attributes: Mapping[str, Sequence[str]]) -> list[SeenObject]:
    ends = np.cumsum([len(values) for values in attributes.values()], dtype=int)
    return [
        SeenObject(
            tuple(box_4.tolist()),
            {
                name: values[features_F[end - len(values) : end].argmax()]
                for (name, values), end in zip(attributes.items(), ends, strict=True)
            },
        )
        for box_4, features_F in zip(regions.boxes_N4, regions.features_NF, strict=True)
    ]


def steps_of(run: Run, model: Model, batch: Batch, output: Output, row: int) -> list[AnswerStep]:
    """Those that the batch's question ran."""
    if output.module_weights_BLM is None:
        return []
    shown_BLW, moves_BL4, sets_BLN = output.phrases_BLW, output.moves_BL4, output.sets_BLN
    decode, tokens_W = run.vocabulary.tokenizer.decode, batch.tokens_BW[row]
    return [
        AnswerStep(
            "" if shown_BLW is None else decode(tokens_W[shown_BLW[row, step]].tolist()),
            dict(zip(model.module_names, weights, strict=True)),
            None if moves_BL4 is None else MOVES[moves_BL4[row, step].argmax()],
            None if sets_BLN is None else sets_BLN[row, step].tolist(),
        )
        for step, weights in enumerate(output.module_weights_BLM[row].tolist())
        if any(weights)
    ]
