"""An answer with all that can be shown of it. Every number in it comes from the model."""

from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path

from PIL import Image

from smtvqa.core.api import public
from smtvqa.explain import pages, wording
from smtvqa.explain.answer import Answer, Ending, WholePicture, Word
from smtvqa.explain.outline import Outline, ShownStep, outline_of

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

    @property
    def outline(self) -> Outline:
        """What is shown of `steps`."""
        return outline_of(self.steps, self.words, self.step_words, self.waiting, self.ending)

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
    outline = it.outline
    rows = [_step_cells(it, *numbered) for numbered in enumerate(outline.steps, 1)]
    # One long cell would otherwise make every line wrap.
    widths = [
        max((len(it) for it in column if len(it) <= _WIDEST_COLUMN), default=0)
        for column in zip(*rows, strict=True)
    ]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if it.ending:
        selected = wording.selection(it, it.ending.objects)
        if aside := it.ending.other_objects:
            selected = f"selected: {selected}; put aside: {wording.selection(it, aside)}"
        lines.append(f"{it.ending.action} -> {selected}")
        lines.append(f"In one line: {outline.program.replace('→', '->')}")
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


def _step_cells(it: Explanation, number: int, step: ShownStep) -> list[str]:
    weights = ", ".join(f"{name} {p:.2f}" for name, p in step.modules.items())
    is_blend = len(step.modules) > 1
    return [
        f"{number}.",
        wording.phrase_of(it.words, step.places),
        f"{step.action} ({weights})" if step.action and is_blend else step.action or weights,
        "" if step.objects is None else f"-> {wording.selection(it, step.objects)}",
    ]
