"""`score`: a file of answers from any model, against a source's own. It needs no pictures."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import pyarrow as pa

from smtvqa.core.errors import InputError, counted, first_few, refuse
from smtvqa.core.progress import say
from smtvqa.core.schema import clean_question
from smtvqa.data.source import Source, SourceLike
from smtvqa.data.spec import InputSpec
from smtvqa.data.splits import split_to_evaluate
from smtvqa.datasets.base import Benchmark
from smtvqa.datasets.predictions import DECLINED, Prediction, read_predictions
from smtvqa.datasets.scoring import Rule, Scores, column

_USUAL_STRANGE_SHARE = 0.25


def score(
    predictions: str | PathLike[str],
    source: SourceLike,
    *,
    columns: Mapping[str, str] | None = None,
    split: str | None = None,
) -> Scores:
    """By the rule of the source's benchmark. A missing or repeated id is refused."""
    path, opened = Path(predictions), Source(source, InputSpec.of(columns=columns))
    listed = read_predictions(path)
    name = split or split_to_evaluate(opened)
    questions, benchmark = opened.table(name)
    label = f"{opened.path} ({name})" if len(opened.split_names) > 1 else str(opened.path)
    if questions["answer"].null_count:
        blank = questions.filter(questions["answer"].is_null())["id"].to_pylist()
        raise InputError(f"{label} has no answer to score against for question {first_few(blank)}")
    rule = benchmark.rule(questions)
    # `predict` answers all of a table's splits.
    if opened.is_table and len(questions) < len(listed) == len(whole := opened.all_rows()):
        answers = _in_order(listed, path, whole, benchmark, rule, str(opened.path))
        given = [it for it, own in zip(answers, column(whole, "split"), strict=True) if own == name]
    else:
        given = _in_order(listed, path, questions, benchmark, rule, label)
    key = rule.loosest_key
    possible = set(map(key, rule.answers_in(questions).to_pylist()))
    strange = [it for it in given if it not in (None, DECLINED) and key(str(it)) not in possible]
    if len(strange) > _USUAL_STRANGE_SHARE * len(given):
        examples = first_few([repr(it) for it in dict.fromkeys(strange)])
        say(
            f"warning: {counted(len(strange), 'answer')} would fit no question of {label}: "
            + examples
        )
    return scores_on(opened, name, questions, rule, given)


def scores_on(
    source: Source, name: str, questions: pa.Table, rule: Rule, given: Sequence[str | None]
) -> Scores:
    is_suite = source.benchmark.is_suite
    scores = Scores.of_answers(rule, questions, given, is_suite, str(source.path), name)
    return source.benchmark.completed(scores, questions, given, source.files.get(name))


def _in_order(
    listed: Sequence[Prediction],
    path: Path,
    questions: pa.Table,
    benchmark: Benchmark,
    rule: Rule,
    label: str,
) -> list[str | None]:
    if not listed or listed[0].id is None:
        if len(listed) != len(questions):
            raise InputError(
                f"{path} has {len(listed):,} answers, and {label} {len(questions):,} questions"
            )
        return [it.answer for it in listed]
    ids, texts = column(questions, "id"), column(questions, "question")
    needs_sets = len(set(ids)) < len(ids)  # as in CLOSURE, where ids restart in each test
    sets = column(questions, "set") if needs_sets else [None] * len(ids)
    rows = {key: row for row, key in enumerate(zip(sets, ids, strict=True))}
    found: dict[tuple[str | None, str | None], Prediction] = {}
    problems, foreign = [], []
    for it in listed:
        key = (it.set_name if needs_sets else None, it.id)
        if (first := found.setdefault(key, it)) is not it:
            problems.append(f"{path}, {it.place}: the id {it.id} is also at {first.place}")
        elif key not in rows:
            foreign.append(f"{it.id} ({it.place})")
        elif it.question is not None and clean_question(it.question) != texts[rows[key]]:
            problems.append(f"{path}, {it.place}: in {label}, the id {it.id} is another question's")
    keys = list(rows)
    if missing := [keys[row][1] for row in rule.scored(questions) if keys[row] not in found]:
        problems.insert(
            0,
            f"{path}: no answer to {counted(len(missing), 'question')} of {label}: "
            + first_few(missing),
        )
    if foreign and benchmark.takes_other_ids:
        say(f"{path}: ignoring {len(foreign):,} ids that {label} does not have")
    elif foreign:
        problems.insert(
            0, f"{path}: {label} lacks {counted(len(foreign), 'id')}: {first_few(foreign)}"
        )
    refuse(problems)
    return [found[key].answer if key in found else None for key in keys]
