"""An explanation as a few lines of text."""

from typing import TYPE_CHECKING

from smtvqa.explaining import wording

if TYPE_CHECKING:
    from smtvqa.explaining.explanation import Explanation


def as_text(it: "Explanation") -> str:
    if it.answer is None:
        return f"No answer. {it.reason}"
    rows = [_step_cells(it, number) for number in range(len(it.steps))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if it.ending:
        sets = [it.ending.objects, *filter(None, [it.ending.other_objects])]
        selected = " against ".join(wording.selection(it, chances) for chances in sets)
        lines.append(f"{wording.ending_of(it.ending)} -> {selected}")
    others = ", ".join(
        f"{name} {p:.2f}" for name, p in list(it.likeliest.items())[1:3] if p >= 0.005
    )
    answer = (
        f"{it.answer} (confidence {it.confidence:.2f}" + f"; then {others}" * bool(others) + ")"
    )
    return "\n".join([*lines, *wording.notes_on(it), answer])


def _step_cells(it: "Explanation", number: int) -> list[str]:
    step = it.steps[number]
    choices = [f"{name} {p:.2f}" for name, p in wording.chosen_modules(step.modules).items()]
    move = [f"move: {step.move}"] * (step.move in wording.MOVES)
    return [
        f"{number + 1}.",
        wording.phrase_of(it, number),
        ", ".join(choices + move),
        "" if step.objects is None else f"-> {wording.selection(it, step.objects)}",
    ]
