"""Results as tables on standard output."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from smtvqa.demo import DemoScores
    from smtvqa.engine.detection.scoring import DetectorScore
    from smtvqa.engine.evaluation import Comparison, Evaluation
    from smtvqa.engine.scoring import Score, Spread
    from smtvqa.predictor import Answer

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


def print_evaluation(result: "Evaluation") -> None:
    whole = f"mean of {len(result.sets)} tests" if result.is_mean_of_sets else "all questions"
    sections = [
        [_score_row(f"{label}: {name}", score) for name, score in scores.items()]
        for label, scores in [("set", result.sets), ("type", result.types)]
        if len(scores) > 1 or label == "type" or result.is_mean_of_sets
    ]
    if len(result.templates) > 1 and result.templates != result.sets:
        sections.append([_score_row(f"template: {n}", s) for n, s in result.templates.items()])
    header = ("", "accuracy", "95% interval", "correct", "total")
    print_table(header, [_score_row(whole, result)], *sections)
    print(f"\nExact match on the {result.split!r} split. {_INPUT_NOTES[result.input]}")
    print(
        f"Coverage: {result.coverage:.1f}% of the questions have an answer that the run can give."
    )
    if result.input != "scene":
        print(f"Features: {result.extractor}")
    if result.declined:
        print(f"Declined, and counted as wrong: {result.declined:,}.")
    if result.skipped:
        print(f"Left out as unusable, and not in the total: {result.skipped:,}.")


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


def print_demo(results: Mapping[str, "DemoScores"], held_out: str) -> None:
    rows = [
        [name, *(cell for r in (s.seen, s.unseen) for cell in (f"{r.accuracy:.1f}", _interval(r)))]
        for name, s in results.items()
    ]
    print_table(["accuracy", "seen", "95% interval", "unseen", "95% interval"], rows)
    first = next(iter(results.values()))
    print(f"\nSeen: {first.seen.total:,} questions like those of training, about new scenes.")
    print(f"Unseen: {first.unseen.total:,} questions with {held_out}, which training never had.")
    print(f"{_INPUT_NOTES[first.seen.input]} Trained on answers alone, seed 0.")


def print_comparisons(comparisons: Sequence["Comparison"]) -> None:
    # A file with one set is broken down by template.
    parts = [each.sets if len(each.sets) > 1 else each.templates for each in comparisons]
    rows = [
        ["runs", *(str(len(each.seeds)) for each in comparisons)],
        ["seeds", *(",".join(map(str, each.seeds)) for each in comparisons)],
        ["input", *(each.input for each in comparisons)],
        ["accuracy", *(_spread(each.accuracy) for each in comparisons)],
        ["worst run", *(f"{min(each.accuracy.values):.1f}" for each in comparisons)],
    ]
    by_part = [[name, *(_spread(each[name]) for each in parts)] for name in parts[0]]
    print_table(["", *(each.name for each in comparisons)], rows, by_part)
    print("\nMean ± standard deviation over runs.")


def _interval(score: "Score") -> str:
    return "{:.1f} to {:.1f}".format(*score.interval)


def _score_row(name: str, score: "Score") -> list[str]:
    return [
        name,
        f"{score.accuracy:.1f}",
        _interval(score),
        f"{score.correct:,}",
        f"{score.total:,}",
    ]


def _spread(spread: "Spread") -> str:
    return f"{spread.mean:.1f}" + ("" if spread.std is None else f" ± {spread.std:.1f}")
