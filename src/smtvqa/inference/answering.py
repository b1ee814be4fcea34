"""A run's answer to one question or to a split, or its reason for giving none."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from typing import Any

import numpy as np
import torch

from smtvqa.core.batch import Batch, Output
from smtvqa.core.errors import first_few, meant_by
from smtvqa.core.hardware import best_device
from smtvqa.core.progress import Progress, say
from smtvqa.core.schema import Regions
from smtvqa.data.prepared import Split
from smtvqa.data.source import Source
from smtvqa.explain.answer import Answer, AnswerStep, SeenObject
from smtvqa.inference.forward import BATCH_SIZE, answer_chances, likeliest_answers
from smtvqa.models import Model
from smtvqa.runs.run import Run
from smtvqa.text.neighbours import named_by_user
from smtvqa.text.parser import parser_identity
from smtvqa.vision.extractor import SCENE


def adjusted(run: Run, embeddings: str | PathLike[str] | None, guess: bool) -> Run:
    """The run as one command's options change it. Nothing is stored."""
    changes: dict[str, Any] = {"decline": False} if guess else {}
    if embeddings is not None:
        changes["embeddings"] = named_by_user(fspath(embeddings))
    changed = replace(run, config=run.config.overridden(changes))
    if embeddings:
        _ = changed.neighbours  # a wrong name is refused before any long work
    return changed


def warn_before_answering(run: Run, source: Source) -> None:
    if not source.is_prepared:  # `run.encode` checks too, but only after the time spent parsing
        run.require_parser(parser_identity())
    if shortfall := run.shortfall():
        say(f"warning: {shortfall}")


def answers_to(
    run: Run, data: Split, checkpoint: str = "best", batch_size: int = BATCH_SIZE
) -> dict[str, list[Any]]:
    """The columns answer, confidence, unknown_words, read_as and reason."""
    data = run.with_stand_ins(data)
    if data.read_as:
        say(
            f"reading {first_few([f'{new!r} as {known!r}' for new, known in data.read_as.items()])}"
        )
    model = run.load_model(checkpoint).to(best_device())
    with Progress("answering", len(data)) as progress:
        numbers, confidences = likeliest_answers(
            model, run.encode(data), batch_size, progress.advance
        )
    unknown_words = _unknown_words(run, data)
    reasons = reasons_to_decline(run, data, unknown_words)
    given = [
        (None, 0.0) if reason else (run.vocabulary.answers[number], confidence)
        for number, confidence, reason in zip(numbers, confidences.tolist(), reasons, strict=True)
    ]
    return {
        "answer": [answer for answer, _ in given],
        "confidence": [confidence for _, confidence in given],
        "unknown_words": unknown_words,
        "read_as": [
            {w: data.read_as[w] for w in words} for words in data.words_among(data.read_as)
        ],
        "reason": reasons,
    }


def _unknown_words(run: Run, data: Split) -> list[list[str]]:
    found = run.vocabulary.unknown_words(data)
    if counts := Counter(word for words in found for word in words):
        commonest = first_few([repr(word) for word, _ in counts.most_common()])
        say(
            f"warning: {sum(map(bool, found)):,} of {len(found):,} questions have words that "
            f"{run.name} was not trained on: {commonest}"
        )
    return found


# When a run with `decline=true` says that it cannot answer, where another would guess.


def reasons_to_decline(run: Run, data: Split, unknown_words: list[list[str]]) -> list[str | None]:
    if not run.config.training.decline:
        return [None] * len(data)
    # An empty true scene is known to be empty. An empty result may be a picture of anything.
    sees_nothing = (data.region_counts == 0) & (data.provenance.extractor != SCENE)
    return [_reason(run, *each) for each in zip(unknown_words, sees_nothing, strict=True)]


def _reason(run: Run, unknown_words: list[str], sees_nothing: bool) -> str | None:
    reasons = ["It finds no object that it knows in the picture."] if sees_nothing else []
    if unknown_words:
        words = [_with_hint(word, run) for word in dict.fromkeys(unknown_words)]
        reasons.append(
            f"It never learned the word{'s' if len(words) > 1 else ''} {first_few(words)}."
        )
    return " ".join(reasons) or None


def _with_hint(word: str, run: Run) -> str:
    alike = [known for known in run.vocabulary.roles if known[0] == word[0] and len(known) > 3]
    return f"{word!r} (it knows {meant!r})" if (meant := meant_by(word, alike)) else repr(word)


# The answer to one question, read off the model's output.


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
    shown_BLW, trace, sets_BLN = output.phrases_BLW, output.set_trace, output.sets_BLN
    decode, tokens_W = run.vocabulary.tokenizer.decode, batch.tokens_BW[row]
    return [
        AnswerStep(
            "" if shown_BLW is None else decode(tokens_W[shown_BLW[row, step]].tolist()),
            dict(zip(model.module_names, weights, strict=True)),
            None if trace is None else trace.moves[row][step],
            None if sets_BLN is None else sets_BLN[row, step].tolist(),
        )
        for step, weights in enumerate(output.module_weights_BLM[row].tolist())
        if any(weights)
    ]
