"""`evaluate`: a run's score on a source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike

import numpy as np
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
from smtvqa.engine.split_choice import Asked, asked_split
from smtvqa.errors import InputError, counted
from smtvqa.progress import say
from smtvqa.scoring import Scores
from smtvqa.scoring.figures import Score
from smtvqa.vision.extractor import input_kind


@dataclass(frozen=True)
class Evaluation(Scores):
    coverage: float  # the best accuracy that the run's list of answers allows
    with_unknown_words: float  # the percentage of questions with a word that training never had
    on_trained_pictures: int  # questions about a picture that the run was trained on
    unseen_pictures: Score | None  # the other questions alone, where there are both kinds
    chose_checkpoint: int | None  # questions about a picture that did. None if the run cannot tell
    skipped: int  # left out of the total, with `skip_unusable`
    input: str
    extractor: str

    @property
    def caveats(self) -> list[str]:
        """What has to stand beside the figure, wherever that is printed."""
        notes = []
        if self.on_trained_pictures:
            notes.append(f"About pictures that it was trained on: {self.on_trained_pictures:,}.")
        if unseen := self.unseen_pictures:
            notes.append(
                f"On unseen pictures alone: {unseen.accuracy:.1f}% of "
                f"{counted(unseen.total, 'question')}."
            )
        if self.chose_checkpoint is None:
            notes.append("Some of these pictures may have chosen the checkpoint.")
        elif self.chose_checkpoint:
            notes.append(
                f"About validation pictures, which chose the checkpoint: {self.chose_checkpoint:,}."
                " That flatters the figure."
            )
        return notes


@dataclass(frozen=True)
class Exam:
    """An evaluation, with the questions and the answers behind it."""

    run: Run
    source: Source
    within: str  # the source's split that `data` is, or is part of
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
        asked = asked_split(run, source, split)
    name, data = asked.name, asked.data
    if seen := int(asked.is_trained.sum()):
        say(f"warning: {seen:,} of {len(data):,} questions are about pictures that were trained on")
    answers = answers_to(run, data, checkpoint, batch_size)
    scores = scores_on(source, name, data.questions, data.provenance.kind, answers["answer"])
    scored = data.questions.take(data.rule.scored(data.questions))
    evaluation = Evaluation(
        **vars(scores),
        coverage=data.rule.credits(scored, run.vocabulary.answers).ceiling,
        with_unknown_words=100 * sum(map(bool, answers["unknown_words"])) / len(data),
        on_trained_pictures=seen,
        unseen_pictures=unseen_score(asked, answers["answer"], source.is_closure),
        chose_checkpoint=asked.validated_questions if checkpoint == "best" else 0,
        skipped=data.skipped,
        input=input_kind(data.provenance.extractor),
        extractor=data.provenance.extractor,
    )
    given, confidences = answers["answer"], answers["confidence"]
    return Exam(run, source, asked.within, data, given, confidences, evaluation)


def unseen_score(asked: Asked, given: Sequence[str | None], is_mean_of_sets: bool) -> Score | None:
    rows, rule = np.flatnonzero(~asked.is_trained), asked.data.rule
    if not asked.is_trained.any() or not len(
        rule.scored(unseen := asked.data.questions.take(rows))
    ):
        return None
    scores = Scores.of_answers(
        rule,
        unseen,
        [given[n] for n in rows.tolist()],
        label="",
        split="",
        is_mean_of_sets=is_mean_of_sets,
    )
    return Score(scores.accuracy, scores.correct, scores.total, scores.interval)


def require_same_questions(first: Exam, other: Exam) -> None:
    ids = (it.data.questions.select(["set", "id"]) for it in (first, other))
    if first.evaluation.split != other.evaluation.split or not pa.Table.equals(*ids):
        raise InputError(
            f"the runs were trained on different parts of {first.source.path}, so they would be "
            "scored on different questions. Compare them on pictures that none was trained on."
        )
    for role in ("image", "question", "answer"):
        if first.data.questions[role] != other.data.questions[role]:
            raise InputError(
                f"the runs read the {role} from different columns of {first.source.path}. "
                f"Choose one with --column {role}=NAME."
            )
