"""A run's answer to each question of a split, or its reason for giving none."""

from collections import Counter
from dataclasses import replace
from os import PathLike, fspath
from typing import Any

from smtvqa.data.source import Source
from smtvqa.data.split import Split
from smtvqa.engine.declining import reasons_to_decline
from smtvqa.engine.inference import BATCH_SIZE, likeliest_answers
from smtvqa.engine.run import Run
from smtvqa.errors import first_few
from smtvqa.hardware import best_device
from smtvqa.progress import Progress, say
from smtvqa.text.neighbours import named_by_user
from smtvqa.text.parser_model import parser_identity


def adjusted(run: Run, embeddings: str | PathLike[str] | None, guess: bool) -> Run:
    """The run as one command's options change it. Nothing is stored."""
    changes: dict[str, Any] = {"decline": False} if guess else {}
    if embeddings is not None:
        changes["embeddings"] = named_by_user(fspath(embeddings))
    changed = replace(run, recipe=run.recipe.overridden(changes))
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
