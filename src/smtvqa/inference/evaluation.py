"""`evaluate` and `compare`: the scores of one run or several on a source."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import InitVar, dataclass
from functools import cached_property, partial
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa

from smtvqa.core import distributed
from smtvqa.core.errors import InputError, counted
from smtvqa.core.progress import say
from smtvqa.data.prepared import Split
from smtvqa.data.rows import repeatable
from smtvqa.data.source import Source, SourceLike
from smtvqa.data.spec import Features, InputSpec
from smtvqa.data.splits import Mask
from smtvqa.datasets.scoring import Rule, Score, Scores, Spread, column, scores_by
from smtvqa.inference.forward import BATCH_SIZE
from smtvqa.inference.predictor import Answers, Predictor, RunOrPredictor, predictor_of
from smtvqa.inference.submission import scores_on
from smtvqa.runs.compatibility import Asked, asked_split, split_for_refitted
from smtvqa.runs.run import Run
from smtvqa.vision.extractor import digest, input_kind


@dataclass(frozen=True)
class Evaluation(Scores):
    coverage: float  # the best accuracy that the run's list of answers allows
    with_unknown_words: float  # the percentage of questions with a word that training never had
    # Both ways to answer, whichever of them `accuracy` is for.
    guessing: Score  # with an answer to every question
    answered: float  # the percentage of questions that `ask` would not decline
    among_answered: Score | None  # those alone, pooled over the sets
    on_trained_pictures: int  # questions about a picture that the run was trained on
    unseen_pictures: Score | None  # the other questions alone, where there are both kinds
    chose_checkpoint: int | None  # questions about a picture that did. None if the run cannot tell
    skipped: int  # left out of the total, with `skip_unusable`
    input: str
    extractor: str
    # No field, so that results print, compare and turn into JSON by their figures alone.
    make_rows: InitVar[Callable[[], list[dict[str, Any]]]] = list

    def __post_init__(self, make_rows: Callable[[], list[dict[str, Any]]]) -> None:
        vars(self)["make_rows"] = make_rows

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """A dict for each question in `total`, in the source's order."""
        return list(vars(self)["make_rows"]())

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
class ScoredRun:
    """An evaluation, with the questions and the answers behind it."""

    predictor: Predictor
    source: Source
    within: str  # the source's split that `data` is, or is part of
    data: Split
    answers: Answers
    evaluation: Evaluation


def evaluate(
    run: RunOrPredictor,
    source: SourceLike,
    *,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    features: Features | None = None,
    columns: Mapping[str, str] | None = None,
    skip_unusable: bool = False,
    split: str | None = None,
    embeddings: str | PathLike[str] | None = None,
    guess: bool = False,
    checkpoint: str = "best",
    batch_size: int = BATCH_SIZE,
) -> Evaluation:
    """By the rule of the source's benchmark. For a CLOSURE folder, the mean of the tests."""
    predictor = predictor_of(run, embeddings, guess, checkpoint)
    found = predictor.open(source, InputSpec.of(features, scenes, images, columns, skip_unusable))
    return score_run(predictor, found, split, batch_size).evaluation


def score_run(
    predictor: Predictor, source: Source, split: str | None, batch_size: int = BATCH_SIZE
) -> ScoredRun:
    with distributed.main_first():
        asked = asked_split(predictor.run, source, split)
    name, data = asked.name, asked.data
    if seen := int(asked.is_trained.sum()):
        say(f"warning: {seen:,} of {len(data):,} questions are about pictures that were trained on")
    answers = predictor.answer_split(data, batch_size)
    given = answers.answer
    scores = scores_on(source, name, data.questions, data.rule, given)
    scored = data.questions.take(data.rule.scored(data.questions))
    evaluation = Evaluation(
        **vars(scores),
        coverage=data.rule.soft_targets(scored, predictor.possible_answers(data)).ceiling,
        with_unknown_words=100 * sum(map(bool, answers.unknown_words)) / len(data),
        **_both_ways(data, answers, source.benchmark.is_suite),
        on_trained_pictures=seen,
        unseen_pictures=unseen_score(asked, given, source.benchmark.is_suite),
        chose_checkpoint=asked.validated_questions if predictor.checkpoint == "best" else 0,
        skipped=data.skipped,
        input=input_kind(data.provenance.extractor),
        extractor=data.provenance.extractor,
        make_rows=partial(_rows, data.rule, data.questions, answers, asked.is_trained),
    )
    return ScoredRun(predictor, source, asked.within, data, answers, evaluation)


def _both_ways(data: Split, answers: Answers, is_mean_of_sets: bool) -> dict[str, Any]:
    scored = data.questions.take(places := data.rule.scored(data.questions))
    marks = data.rule.marks(scored, [answers.guess[it] for it in places])
    sure = [mark for mark, row in zip(marks, places, strict=True) if not answers.doubt[row]]
    sets = list(scores_by(column(scored, "set"), marks).values())
    return {
        "guessing": Score.mean_of(sets) if is_mean_of_sets else Score.of(marks),
        "answered": 100 * len(sure) / len(marks),
        "among_answered": Score.of(sure) if sure else None,
    }


def _rows(
    rule: Rule, questions: pa.Table, answers: Answers, is_trained: Mask
) -> list[dict[str, Any]]:
    scored = questions.take(places := rule.scored(questions))
    given = [answers.record(it) | {"guess": answers.guess[it]} for it in places]
    marks, guess_marks = (
        rule.marks(scored, [it[key] for it in given]) for key in ("answer", "guess")
    )
    as_mark = bool if {*marks, *guess_marks} <= {0, 1} else float
    records = scored.select(["set", "id", "image", "question", "answer", "template"]).to_pylist()
    return [
        record
        | answer
        | {
            "truth": record["answer"],
            "correct": as_mark(mark),
            "guess_correct": as_mark(guess_mark),
        }
        | {"type": kind, "on_trained_picture": trained}
        for record, answer, mark, guess_mark, kind, trained in zip(
            records,
            given,
            marks,
            guess_marks,
            rule.breakdown(scored).types,
            is_trained[places].tolist(),
            strict=True,
        )
    ]


def unseen_score(asked: Asked, given: Sequence[str | None], is_mean_of_sets: bool) -> Score | None:
    rows, rule = np.flatnonzero(~asked.is_trained), asked.data.rule
    if not asked.is_trained.any():
        return None
    if not len(rule.scored(unseen := asked.data.questions.take(rows))):
        return None
    scores = Scores.of_answers(rule, unseen, [given[n] for n in rows.tolist()], is_mean_of_sets)
    return Score(scores.accuracy, scores.correct, scores.total, scores.interval)


def require_same_questions(first: ScoredRun, other: ScoredRun) -> None:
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


@dataclass(frozen=True)
class Comparison:
    """Runs that differ in nothing but their seed."""

    name: str
    seeds: list[int]
    accuracy: Spread
    sets: dict[str, Spread]
    templates: dict[str, Spread]
    input: str
    skipped: int
    on_trained_pictures: int
    unseen_pictures: Spread | None
    chose_checkpoint: int | None
    split: str
    scoring: str


def compare(
    source: SourceLike,
    runs: Sequence[RunOrPredictor],
    *,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    features: Features | None = None,
    columns: Mapping[str, str] | None = None,
    skip_unusable: bool = False,
    split: str | None = None,
) -> list[Comparison]:
    """Evaluate each run, and give the mean and spread over runs that differ only in their seed."""
    groups: dict[str, dict[int, Predictor]] = defaultdict(dict)
    for predictor in map(predictor_of, runs):
        run = predictor.run
        if shortfall := run.shortfall():
            raise InputError(f"{shortfall}. Finish it with `train --resume`, or leave it out.")
        seed = run.config.training.seed
        fingerprints = [split["fingerprint"] for split in run.data.values()]
        values = run.config.decisive_values | {"seed": 0}
        start = (run.started_from or {}).get("weights")
        group = groups[
            repr((run.config.model_name, values, fingerprints, digest(run.extractor), start))
        ]
        if seed in group:
            raise InputError(
                f"{run.folder} repeats {group[seed].run.folder}: same settings and seed"
            )
        group[seed] = predictor

    inputs = InputSpec.of(features, scenes, images, columns, skip_unusable)
    comparisons, first_exam, source = [], None, repeatable(source)
    firsts = [next(iter(group.values())).run for group in groups.values()]
    for first, group in zip(firsts, groups.values(), strict=True):
        results = []
        for predictor in map(predictor_of, group.values()):  # copies, which drop what they load
            found = predictor.open(source, inputs)
            scored_run = score_run(predictor, found, split or split_for_refitted(firsts, found))
            require_same_questions(first_exam := first_exam or scored_run, scored_run)
            results.append(scored_run.evaluation)
        unseen = [it.unseen_pictures.accuracy for it in results if it.unseen_pictures]
        comparisons.append(
            Comparison(
                name=_label(first, firsts),
                seeds=list(group),
                accuracy=Spread.of([result.accuracy for result in results]),
                sets=_spreads([result.sets for result in results]),
                templates=_spreads([result.templates for result in results]),
                input=results[0].input,
                skipped=results[0].skipped,
                on_trained_pictures=results[0].on_trained_pictures,
                unseen_pictures=Spread.of(unseen) if unseen else None,
                chose_checkpoint=results[0].chose_checkpoint,
                split=results[0].split,
                scoring=results[0].scoring,
            )
        )
    return comparisons


def _spreads(runs: Sequence[dict[str, Score]]) -> dict[str, Spread]:
    return {name: Spread.of([scores[name].accuracy for scores in runs]) for name in runs[0]}


def _label(run: Run, others: Sequence[Run]) -> str:
    """The preset, and what tells the run from others of that preset."""
    peers = [other for other in others if other.config.preset == run.config.preset]
    differences = [
        f"{name}={value}"
        for name, value in run.config.decisive_values.items()
        if name != "seed" and any(peer.config.values.get(name) != value for peer in peers)
    ]
    if len({peer.config.model_name for peer in peers}) > 1:  # two preset files of one name
        differences = [f"model={run.config.model_name}"]
    if len({digest(peer.extractor) for peer in peers}) > 1:
        differences.append(f"features={run.extractor}")
    elif len({peer.data["train"]["fingerprint"] for peer in peers}) > 1:
        differences.append(f"data={run.data['train']['fingerprint'][:6]}")
    if run.started_from and any(peer.started_from != run.started_from for peer in peers):
        differences.append(f"from={run.started_from.get('run')}")
    return " ".join([run.config.preset, *differences])
