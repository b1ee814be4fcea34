"""The runs' scores side by side, for each way to group the questions."""

from collections.abc import Sequence

from smtvqa.engine.evaluation import Exam
from smtvqa.scoring.figures import Score, scores_by

WORDS_PER_GROUP, MOST_GROUPS = 5, 40


def accuracy_tables(exams: Sequence[Exam]) -> dict[str, dict[str, list[Score]]]:
    """By heading and then by row, a score for each run."""
    first, *_ = groups = list(map(_groups, exams))
    return {
        heading: {label: [own[heading][label] for own in groups] for label in rows}
        for heading, rows in first.items()
        if heading == "Overall" or 1 < len(rows) <= MOST_GROUPS
    }


def marks_of(exam: Exam) -> dict[int, float]:
    """For each row that counts by the benchmark's rule."""
    rule, questions = exam.data.rule, exam.data.questions
    rows = rule.scored(questions).tolist()
    marks = rule.marks(questions.take(rows), [exam.answers[row] for row in rows])
    return dict(zip(rows, marks, strict=True))


def _groups(exam: Exam) -> dict[str, dict[str, Score]]:
    result = exam.evaluation
    return {
        "Overall": {result.scope: result},
        "Test": result.sets,
        "Question type": result.types,
        "Length": _by_length(exam),
        "Template": {} if result.templates == result.sets else result.templates,
    }


def _by_length(exam: Exam) -> dict[str, Score]:
    marks, questions = marks_of(exam), exam.data.column("question")
    groups = (str((len(questions[row].split()) - 1) // WORDS_PER_GROUP) for row in marks)
    return {
        f"{int(n) * WORDS_PER_GROUP + 1} to {(int(n) + 1) * WORDS_PER_GROUP} words": score
        for n, score in scores_by(groups, list(marks.values())).items()
    }
