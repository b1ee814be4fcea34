"""Results as tables on standard output."""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from smtvqa.data.preparation import SplitCheck
    from smtvqa.datasets.scoring import Score, Scores
    from smtvqa.explain.answer import Answer
    from smtvqa.inference.evaluation import Comparison, Evaluation
    from smtvqa.studies.demo import DemoScores
    from smtvqa.training.from_boxes import BoxScores
    from smtvqa.vision.detector.scoring import DetectorScore

_INPUT_NOTES = {
    "scene": "Input: true scenes, not pixels.",
    "pixels": "Input: pixels.",
    "features": "Input: feature files.",
}


def print_table(
    header: Sequence[str], *sections: Iterable[Sequence[str]], numbers: bool = True
) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, title in enumerate(header):
        table.add_column(
            Text(title), justify="right" if place and numbers else "left", overflow="fold"
        )
    for section in sections:
        for row in section:
            table.add_row(*map(Text, row))  # names from users' files are never markup
        table.add_section()
    console = Console()
    console.print(table) if console.is_terminal else Console(width=250).print(table)


def print_scores(result: "Scores") -> None:
    groups = {"set": result.sets, "type": result.types, **result.breakdowns}
    if len(result.sets) == 1 and not result.is_mean_of_sets:
        del groups["set"]
    if len(result.templates) > 1 and result.templates != result.sets:
        groups["template"] = result.templates
    sections = [
        [_score_row(f"{label}: {name}", score) for name, score in scores.items()]
        for label, scores in groups.items()
    ]
    header = ("", "accuracy", "95% interval", "correct", "total")
    print_table(header, [_score_row(result.scope, result)], *sections)
    print(f"\nThe {result.split!r} split, scored by {result.scoring}.")
    for name, value in result.measures.items():
        print(
            f"{name.capitalize()}: {value:.2f}"
            + (", where less is better" if name == "distribution" else "%")
        )
    if result.declined:
        print(f"Declined, and counted as wrong: {result.declined:,}.")


def print_evaluation(result: "Evaluation") -> None:
    print_scores(result)
    right = result.among_answered
    print(
        f"Guessing, it has {result.guessing.accuracy:.1f}%. Declining, as ask does, it answers "
        f"{result.answered:.1f}%"
        + (f", and has {right.accuracy:.1f}% of those right." if right else ".")
    )
    print(_INPUT_NOTES[result.input])
    if result.input != "scene":
        print(f"Features: {result.extractor}")
    print(f"Coverage: the run's list of answers allows at most {result.coverage:.1f}%.")
    for caveat in result.caveats:
        print(caveat)
    if result.skipped:
        print(f"Left out as unusable, and not in the total: {result.skipped:,}.")


def print_check(checks: Mapping[str, "SplitCheck"]) -> None:
    columns = [_check_cells(check) for check in checks.values()]
    print_table(["", *checks], [[label, *(it[label] for it in columns)] for label in columns[0]])
    print(flush=True)


def _check_cells(check: "SplitCheck") -> dict[str, str]:
    shared = ", ".join(f"{count:,} with {name}" for name, count in check.shared_pictures.items())
    majority = shorten(repr(check.majority_answer), 24, placeholder="...")
    return {
        "questions": f"{check.questions:,}",
        "longest question, words": f"{check.longest_question:,}",
        "without an answer": f"{check.unanswered:,}",
        "repeated with another answer": f"{check.contradicted:,}",
        "different answers": f"{check.answers:,}",
        "coverage by training answers": "" if check.coverage is None else f"{check.coverage:.1f}%",
        "majority baseline": ""
        if check.majority_accuracy is None
        else f"{check.majority_accuracy:.1f}% {majority}",
        "images": f"{check.pictures:,}",
        "missing images": f"{check.missing_pictures:,}",
        "images shared between splits": shared or "0",
    }


def answer_line(answer: "Answer") -> str:
    if answer.answer is None:
        return f"No answer. {answer.reason}"
    return f"{answer.answer} (confidence {answer.confidence:.2f})"


def print_detector_scores(scores: Mapping[str, "DetectorScore"]) -> None:
    if not scores:
        print("No score: fewer than ten pictures are too few to hold any back.")
        return
    counts = ("pictures", "objects", "found", "wholly_right", "spurious")
    rows = [[name, *(f"{getattr(it, count):,}" for count in counts)] for name, it in scores.items()]
    print_table(["held back from", *(count.replace("_", " ") for count in counts)], rows)

    def percent(part: float | None, whole: int = 1) -> str:
        return f"{100 * part / whole:.1f}" if whole and part is not None else "-"

    for source, score in scores.items():
        rows = [
            [
                name,
                f"{it.objects:,}",
                percent(it.hits, it.boxes),
                percent(it.hits, it.objects),
                percent(it.average_precision),
                percent(it.counted_right, score.pictures),
            ]
            for name, it in score.classes.items()
        ]
        overall = (score.precision, score.recall, score.mean_average_precision)
        total = ["all (mAP)", f"{score.objects:,}", *map(percent, overall), ""]
        print(f"\n{source}, in percent, at an overlap of 0.5:")
        print_table(["class", "objects", "precision", "recall", "AP", "count right"], rows, [total])


def print_box_scores(run: Path, scores: "BoxScores") -> None:
    print_detector_scores(scores.detector)
    if it := scores.from_pixels:
        print(
            f"From pixels, the run answers {it.percent:.1f}% of {it.questions:,} generated "
            "questions about held-back pictures."
        )
    if it := scores.own_questions:
        print(f"It answers {it.percent:.1f}% of your {it.questions:,}, which it was trained on.")
    print(f"Ask it: smtvqa ask PICTURE {shlex.quote(scores.example)} --run {shlex.quote(str(run))}")


def print_demo(results: Mapping[str, "DemoScores"], held_out: str) -> None:
    rows = [
        [name, *(cell for r in (s.seen, s.unseen) for cell in (f"{r.accuracy:.1f}", _interval(r)))]
        for name, s in results.items()
    ]
    print_table(["accuracy", "seen", "95% interval", "unseen", "95% interval"], rows)
    first = next(iter(results.values()))
    print(
        f"\nSeen: {first.seen.total:,} questions like those of training, about the validation "
        "scenes, which chose the checkpoints."
    )
    print(f"Unseen: {first.unseen.total:,} questions with {held_out}, which training never had.")
    print(f"{_INPUT_NOTES[first.seen.input]} Trained on answers alone, seed 0.")


def print_comparisons(comparisons: Sequence["Comparison"]) -> None:
    # A file with one set is broken down by template.
    parts = [each.sets if len(each.sets) > 1 else each.templates for each in comparisons]
    rows = [
        ["runs", *(str(len(each.seeds)) for each in comparisons)],
        ["seeds", *(",".join(map(str, each.seeds)) for each in comparisons)],
        ["input", *(each.input for each in comparisons)],
        ["accuracy", *(each.accuracy.text for each in comparisons)],
        ["worst run", *(f"{min(each.accuracy.values):.1f}" for each in comparisons)],
    ]
    caveats = {
        "questions on trained pictures": [f"{it.on_trained_pictures:,}" for it in comparisons],
        "accuracy on unseen pictures": [
            it.unseen_pictures.text if it.unseen_pictures else "" for it in comparisons
        ],
        "questions on pictures that chose the checkpoint": [
            "unknown" if it.chose_checkpoint is None else f"{it.chose_checkpoint:,}"
            for it in comparisons
        ],
    }
    rows += [[label, *cells] for label, cells in caveats.items() if set(cells) - {"", "0"}]
    by_part = [[name, *(each[name].text for each in parts)] for name in parts[0]]
    print_table(["", *(each.name for each in comparisons)], rows, by_part)
    first = comparisons[0]
    print(
        f"\nThe {first.split!r} split, scored by {first.scoring}.\n"
        "Mean ± standard deviation over runs."
    )


def _interval(score: "Score") -> str:
    return "{:.1f} to {:.1f}".format(*score.interval)


def _score_row(name: str, score: "Score") -> list[str]:
    return [
        name,
        # VQA gives part marks, and reports two decimals.
        f"{score.accuracy:.{2 if isinstance(score.correct, float) else 1}f}",
        _interval(score),
        f"{round(score.correct, 1):,}",
        f"{score.total:,}",
    ]


def print_sizes(sizes: dict[str, int]) -> None:
    for split, size in sizes.items():
        print(f"{split}: {size:,} questions")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))
