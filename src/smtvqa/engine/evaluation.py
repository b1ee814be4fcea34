"""`evaluate`: a run's score on a source."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike

from smtvqa.data.sight import Sight
from smtvqa.data.submission import scores_on
from smtvqa.engine.answering import adjusted, answers_to, warn_before_answering
from smtvqa.engine.inference import BATCH_SIZE
from smtvqa.engine.matching import source_for
from smtvqa.engine.run import Run
from smtvqa.engine.split_choice import asked_split, default_split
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
    warn_before_answering(opened, found)
    name, data = (
        (split, asked_split(opened, found, split, "all")) if split else default_split(opened, found)
    )
    if seen := int(opened.seen.has_picture(data).sum()):
        say(f"warning: {seen:,} of {len(data):,} questions are about pictures that were trained on")
    answers = answers_to(opened, data, checkpoint, batch_size)
    scores = scores_on(found, name, data.questions, data.provenance.kind, answers["answer"])
    scored = data.questions.take(data.rule.scored(data.questions))
    return Evaluation(
        **vars(scores),
        coverage=data.rule.credits(scored, opened.vocabulary.answers).ceiling,
        with_unknown_words=100 * sum(map(bool, answers["unknown_words"])) / len(data),
        on_trained_pictures=seen,
        skipped=data.skipped,
        input=input_kind(data.provenance.extractor),
        extractor=data.provenance.extractor,
    )
