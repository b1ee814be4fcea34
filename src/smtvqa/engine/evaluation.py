"""`evaluate`: a run's score on a source."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike

import pyarrow as pa

from smtvqa import team
from smtvqa.data.sight import Sight
from smtvqa.data.source import Source
from smtvqa.data.split import Split
from smtvqa.data.submission import scores_on
from smtvqa.engine.answering import adjusted, answers_to, warn_before_answering
from smtvqa.engine.inference import BATCH_SIZE
from smtvqa.engine.matching import source_for
from smtvqa.engine.run import Run
from smtvqa.engine.split_choice import asked_split, default_split
from smtvqa.errors import InputError
from smtvqa.progress import say
from smtvqa.scoring import Scores
from smtvqa.vision.extractor import input_kind


@dataclass(frozen=True)
class Evaluation(Scores):
    coverage: float  # the best accuracy that the run's list of answers allows
    with_unknown_words: float  # the percentage of questions with a word that training never had
    on_trained_pictures: int  # questions about a picture that the run was trained on
    skipped: int  # left out of the total, with `skip_unusable`
    input: str
    extractor: str


@dataclass(frozen=True)
class Exam:
    """An evaluation, with the questions and the answers behind it."""

    run: Run
    source: Source
    data: Split
    answers: list[str | None]
    confidences: list[float]
    evaluation: Evaluation


def evaluate(
    run: str | PathLike[str],
    source: str | PathLike[str],
    *,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    features: str | PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    skip_unusable: bool = False,
    split: str | None = None,
    embeddings: str | PathLike[str] | None = None,
    guess: bool = False,
    checkpoint: str = "best",
    batch_size: int = BATCH_SIZE,
) -> Evaluation:
    """By the rule of the source's benchmark. For a CLOSURE folder, the mean of the tests."""
    opened = adjusted(Run.named(run), embeddings, guess)
    found = source_for(opened, source, Sight.of(features, scenes, images, skip_unusable), columns)
    return examine(opened, found, split, checkpoint, batch_size).evaluation


def examine(
    run: Run,
    source: Source,
    split: str | None,
    checkpoint: str = "best",
    batch_size: int = BATCH_SIZE,
) -> Exam:
    warn_before_answering(run, source)
    with team.leader_first():
        name, data = (
            (split, asked_split(run, source, split, "all")) if split else default_split(run, source)
        )
    if seen := int(run.seen.has_picture(data).sum()):
        say(f"warning: {seen:,} of {len(data):,} questions are about pictures that were trained on")
    answers = answers_to(run, data, checkpoint, batch_size)
    scores = scores_on(source, name, data.questions, data.provenance.kind, answers["answer"])
    scored = data.questions.take(data.rule.scored(data.questions))
    evaluation = Evaluation(
        **vars(scores),
        coverage=data.rule.credits(scored, run.vocabulary.answers).ceiling,
        with_unknown_words=100 * sum(map(bool, answers["unknown_words"])) / len(data),
        on_trained_pictures=seen,
        skipped=data.skipped,
        input=input_kind(data.provenance.extractor),
        extractor=data.provenance.extractor,
    )
    return Exam(run, source, data, answers["answer"], answers["confidence"], evaluation)


def require_same_questions(first: Exam, other: Exam) -> None:
    ids = (it.data.questions.select(["set", "id"]) for it in (first, other))
    if first.evaluation.split != other.evaluation.split or not pa.Table.equals(*ids):
        raise InputError(
            f"the runs were trained on different parts of {first.source.path}, so they would be "
            "scored on different questions. Compare them on pictures that none was trained on."
        )
