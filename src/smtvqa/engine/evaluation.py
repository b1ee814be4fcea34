"""`evaluate`: a run's score on a source."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike

from smtvqa.data.holding_back import parted
from smtvqa.data.sight import Sight
from smtvqa.data.source import Source
from smtvqa.data.split import Split
from smtvqa.data.submission import scores_on
from smtvqa.engine.answering import adjusted, answers_to, warn_before_answering
from smtvqa.engine.inference import BATCH_SIZE
from smtvqa.engine.matching import source_for
from smtvqa.engine.run import Run
from smtvqa.progress import say
from smtvqa.readers.layouts import WHOLE_FILE
from smtvqa.schema import TABLE
from smtvqa.scoring import Scores
from smtvqa.vision.extractor import input_kind


@dataclass(frozen=True)
class Evaluation(Scores):
    coverage: float  # the best accuracy that the run's list of answers allows
    with_unknown_words: float  # the percentage of questions with a word that training never had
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
    name, data = _chosen_split(opened, found, split)
    answers = answers_to(opened, data, checkpoint, batch_size)
    scores = scores_on(found, name, data.questions, data.provenance.kind, answers["answer"])
    scored = data.questions.take(data.rule.scored(data.questions))
    return Evaluation(
        **vars(scores),
        coverage=data.rule.credits(scored, opened.vocabulary.answers).ceiling,
        with_unknown_words=100 * sum(map(bool, answers["unknown_words"])) / len(data),
        skipped=data.skipped,
        input=input_kind(data.provenance.extractor),
        extractor=data.provenance.extractor,
    )


def _chosen_split(run: Run, source: Source, asked: str | None) -> tuple[str, Split]:
    """Where a source has no val split, the pictures that `train` holds back from it are that."""
    whole = None if source.split_to_validate() or source.is_closure else source.split_to_train()
    trained, validated = (run.data[name] for name in ("train", "val"))
    data = None
    if whole and (
        asked == "val" or (not asked and trained["fingerprint"] == validated["fingerprint"])
    ):
        data = source.split(whole, answers="all")
        is_own = data.provenance.fingerprint == trained["fingerprint"]
        is_benchmark_file = whole == WHOLE_FILE and data.provenance.kind != TABLE  # scored whole
        if (asked or (is_own and not is_benchmark_file)) and len(data.pictures) > 1:
            say(f"scoring the pictures that train holds back. --split {whole} adds the others")
            return "val", parted(data)[1]
    name = asked or source.split_to_evaluate()
    if data is None or name != whole:
        data = source.split(name, answers="all")
    if data.provenance.fingerprint == trained["fingerprint"]:
        count = f"{trained['questions']:,} of these {len(data):,} questions"
        say(f"warning: {run.name} was trained on {count}")
    return name, data
