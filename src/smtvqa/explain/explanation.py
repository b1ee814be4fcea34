"""An answer with all that can be shown of it. Every number in it comes from the model."""

from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path

from PIL import Image

from smtvqa.core.api import public
from smtvqa.explain import pages, wording
from smtvqa.explain.answer import Answer, Ending, WholePicture, Word

_WIDEST_COLUMN = 36


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation(Answer):
    question: str
    model: str
    input: str  # scene, pixels or features
    words: list[Word]
    is_parse_read: bool
    likeliest: dict[str, float] = field(default_factory=dict)
    step_words: list[list[int]] = field(default_factory=list)  # places in `words`
    waiting: list[list[float]] = field(default_factory=list)  # on the stack after each step
    ending: Ending | None = None
    whole: WholePicture | None = None
    picture: Image.Image | None = None

    def plain(self) -> Answer:
        return Answer(**{it.name: getattr(self, it.name) for it in fields(Answer)})

    @public
    def save(self, path: str | PathLike[str]) -> None:
        """As one HTML file that needs nothing else. It replaces only an earlier such page."""
        pages.save(Path(path), self.question, pages.render("explanation_page", it=self))

    def _repr_html_(self) -> str:
        return pages.styled(pages.render("explanation_page", it=self))

    def __repr__(self) -> str:
        return _as_text(self)


def _as_text(it: Explanation) -> str:
    rows = [_step_cells(it, number) for number in range(len(it.steps))]
    # One long cell would otherwise make every line wrap.
    widths = [
        max((len(it) for it in column if len(it) <= _WIDEST_COLUMN), default=0)
        for column in zip(*rows, strict=True)
    ]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if it.ending:
        sets = [it.ending.objects, *filter(None, [it.ending.other_objects])]
        selected = " against ".join(wording.selection(it, chances) for chances in sets)
        lines.append(f"{it.ending.action} -> {selected}")
        lines += wording.remarks_on(it, it.ending)
    if it.whole:
        lines.append(wording.part_of(it.whole))
        lines += [f"  {line}" for line in wording.leads_of(it, it.whole)]
    if it.answer is None:
        return "\n".join([*lines, *wording.notes_on(it), f"No answer. {it.reason}"])
    others = ", ".join(
        f"{name} {p:.2f}" for name, p in list(it.likeliest.items())[1:3] if p >= 0.005
    )
    then = f"; then {others}" if others else ""
    answer = f"{it.answer} (confidence {it.confidence:.2f}{then})"
    return "\n".join([*lines, *wording.notes_on(it), answer])


def _step_cells(it: Explanation, number: int) -> list[str]:
    step = it.steps[number]
    choices = [f"{name} {p:.2f}" for name, p in wording.chosen_modules(step.modules).items()]
    move = [f"move: {step.move}"] if step.move in wording.MOVES else []
    return [
        f"{number + 1}.",
        wording.phrase_of(it.words, it.step_words[number]),
        step.action or ", ".join(choices + move),
        "" if step.objects is None else f"-> {wording.selection(it, step.objects)}",
    ]
