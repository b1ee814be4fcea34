"""What a run learned, seen from what it does: words to objects, and phrases to modules."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from smtvqa.batch import Batch, SetTrace
from smtvqa.engine.evaluation import Exam
from smtvqa.engine.inference import BATCH_SIZE
from smtvqa.explaining.answer import AnswerStep, SeenObject, seen_objects, steps_of
from smtvqa.explaining.drawing import embedded_part
from smtvqa.models import Model
from smtvqa.reports.mistakes import pictures_of
from smtvqa.schema import Floats

MOST_QUESTIONS, MOST_WORDS, PHRASES, CROPS = 2000, 40, 12, 6
SELECTIVE_BELOW, FEWEST_USES = 0.9, 3
_CROP_SIDE = 112
Attribute = tuple[str, str]


@dataclass(frozen=True)
class LearnedWord:
    text: str
    share: float  # of all objects, those that it lets through
    by_attribute: dict[Attribute, float]  # for the values of the attribute that it heeds most
    crops: list[str]  # where objects have no attributes


@dataclass(frozen=True)
class Choice:
    name: str
    share: float  # of all steps
    weight: float | None  # its mean in those steps. A move has none
    phrases: list[tuple[str, int]]


@dataclass(frozen=True)
class Learned:
    questions: int
    attributes: list[Attribute]
    words: list[LearnedWord]
    choices: list[Choice]


class _Use(NamedTuple):
    """One word in one question."""

    row: int
    passes_N: Floats
    presence_N: Floats


@torch.no_grad()
def learned_by(exam: Exam, model: Model) -> Learned:
    """From a fixed sample of the questions."""
    run, data = exam.run, exam.data
    rows = np.sort(np.random.default_rng(0).permutation(len(data))[:MOST_QUESTIONS])
    sample = run.with_stand_ins(data.take(rows))
    encoded, words = run.encode(sample), sample.column("words")
    steps: list[AnswerStep] = []
    uses: dict[str, list[_Use]] = defaultdict(list)
    for start in range(0, len(rows) if model.module_names else 0, BATCH_SIZE):
        places = np.arange(len(rows))[start : start + BATCH_SIZE]
        batch = encoded.batch(places).to(next(model.parameters()).device)
        output = model(batch)
        for n, place in enumerate(places):
            steps += steps_of(run, model, batch, output, n)
            if output.set_trace:
                read = [sample.read_as.get(word, word) for word in words[place]]
                sizes = list(map(len, run.vocabulary.tokenizer.encode(read)))
                for word, use in _uses(read, sizes, batch, output.set_trace, n, rows[place]):
                    uses[word].append(use)

    names = run.attributes_from(data.provenance.extractor)
    selective = _selective(uses)
    objects = {
        row: seen_objects(data.regions.of_picture(data.image_rows[row]), names)
        for row in {use.row for own in selective.values() for use in own}
    }
    attributes = [(name, value) for name, values in names.items() for value in values]
    found = [_learned_word(exam, *it, objects) for it in selective.items()]
    found.sort(key=lambda it: (_best_attribute(it, attributes), it.text))
    return Learned(len(rows), attributes, found, _choices(steps, model.module_names))


def _uses(
    words: Sequence[str], sizes: Sequence[int], batch: Batch, trace: SetTrace, n: int, row: int
) -> list[tuple[str, _Use]]:
    """Of the words that stand in a phrase."""
    real_N, starts = ~batch.region_pad_BN[n], np.cumsum([0, *sizes[:-1]])
    passes_WN = trace.word_filters_BWN[n, : sum(sizes)][:, real_N].cpu().numpy()
    presence_N, is_read_W = (
        trace.presence_BN[n, real_N].cpu().numpy(),
        batch.phrases_BLW[n].any(0).tolist(),
    )
    return [
        (word, _Use(row, passes_N, presence_N))
        for word, start, passes_N in zip(
            words, starts, np.multiply.reduceat(passes_WN, starts), strict=True
        )
        if is_read_W[start] and len(presence_N)
    ]


def _share(uses: Sequence[_Use]) -> float:
    return float(
        sum(it.passes_N @ it.presence_N for it in uses)
        / (sum(it.presence_N.sum() for it in uses) + 1e-9)
    )


def _selective(uses: dict[str, list[_Use]]) -> dict[str, list[_Use]]:
    words = [
        word
        for word, own in uses.items()
        if len(own) >= FEWEST_USES and _share(own) < SELECTIVE_BELOW
    ]
    return {word: uses[word] for word in sorted(words, key=lambda it: -len(uses[it]))[:MOST_WORDS]}


def _learned_word(
    exam: Exam, word: str, uses: Sequence[_Use], objects: dict[int, list[SeenObject]]
) -> LearnedWord:
    chances: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for use in uses:
        for thing, chance in zip(objects[use.row], use.passes_N, strict=True):
            for name, value in thing.attributes.items():
                chances[name][value].append(chance)
    if not chances:
        return LearnedWord(word, _share(uses), {}, _crops(exam, uses, objects))
    # The attribute that leaves the least unexplained. The others would only show what goes with it.
    name = min(chances, key=lambda it: sum(len(x) * np.var(x) for x in chances[it].values()))
    by_attribute = {(name, value): float(np.mean(own)) for value, own in chances[name].items()}
    return LearnedWord(word, _share(uses), by_attribute, [])


def _crops(exam: Exam, uses: Sequence[_Use], objects: dict[int, list[SeenObject]]) -> list[str]:
    """The firmest choice in each of a few pictures."""
    by_picture = {exam.data.image_rows[use.row]: use for use in uses}
    best = sorted(by_picture.values(), key=lambda it: -(it.passes_N * it.presence_N).max())[:CROPS]
    pictures = pictures_of(exam, [use.row for use in best])
    return [
        embedded_part(pictures[row], objects[row][(passes_N * presence_N).argmax()].box, _CROP_SIDE)
        for row, passes_N, presence_N in best
        if row in pictures
    ]


def _best_attribute(word: LearnedWord, attributes: Sequence[Attribute]) -> int:
    """For the order of the rows, which puts synonyms together."""
    return int(np.argmax([word.by_attribute.get(it, 0) for it in attributes] or [0]))


def _choices(steps: Sequence[AnswerStep], modules: Sequence[str]) -> list[Choice]:
    taken: dict[str, list[AnswerStep]] = {name: [] for name in modules}
    for step in steps:
        taken[max(modules, key=step.modules.__getitem__)].append(step)
        if step.move not in (None, "none"):
            taken.setdefault(f"move: {step.move}", []).append(step)
    return [
        Choice(
            name,
            len(own) / len(steps),
            float(np.mean([it.modules[name] for it in own])) if own and name in modules else None,
            Counter(it.phrase for it in own).most_common(PHRASES),
        )
        for name, own in taken.items()
    ]
