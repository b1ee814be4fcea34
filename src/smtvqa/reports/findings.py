"""What a report finds in a run's answers: its accuracy, its mistakes and what it learned."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from smtvqa.core.batch import Batch, Narrative, Output, SetTrace
from smtvqa.core.errors import InputError
from smtvqa.core.schema import Floats, Ints
from smtvqa.datasets.scoring import Score, scores_by
from smtvqa.explain.answer import AnswerStep, SeenObject
from smtvqa.explain.drawing import LONGEST_SIDE, embedded_part
from smtvqa.explain.explanation import Explanation
from smtvqa.inference.evaluation import ScoredRun
from smtvqa.inference.explaining import seen_objects, steps_of
from smtvqa.vision.images import load_image

# The runs' scores side by side, for each way to group the questions.

WORDS_PER_GROUP, MOST_GROUPS = 5, 40


def accuracy_tables(scored_runs: Sequence[ScoredRun]) -> dict[str, dict[str, list[Score]]]:
    """By heading and then by row, a score for each run."""
    first, *_ = groups = list(map(_groups, scored_runs))
    return {
        heading: {label: [own[heading][label] for own in groups] for label in rows}
        for heading, rows in first.items()
        if heading == "Overall" or 1 < len(rows) <= MOST_GROUPS
    }


def marks_of(scored_run: ScoredRun) -> dict[int, float]:
    """For each row that counts by the benchmark's rule."""
    rule, questions = scored_run.data.rule, scored_run.data.questions
    rows = rule.scored(questions).tolist()
    marks = rule.marks(questions.take(rows), [scored_run.answers.answer[row] for row in rows])
    return dict(zip(rows, marks, strict=True))


def _groups(scored_run: ScoredRun) -> dict[str, dict[str, Score]]:
    result = scored_run.evaluation
    return {
        "Overall": {result.scope: result},
        "Test": result.sets,
        "Question type": result.types,
        "Length": _by_length(scored_run),
        "Template": {} if result.templates == result.sets else result.templates,
    }


def _by_length(scored_run: ScoredRun) -> dict[str, Score]:
    marks, questions = marks_of(scored_run), scored_run.data.column("question")
    groups = (str((len(questions[row].split()) - 1) // WORDS_PER_GROUP) for row in marks)
    return {
        f"{int(n) * WORDS_PER_GROUP + 1} to {(int(n) + 1) * WORDS_PER_GROUP} words": score
        for n, score in scores_by(groups, list(marks.values())).items()
    }


# What a run got wrong: the commonest confusions, and a few cases with their explanations.

CONFUSIONS, GALLERY = 10, 8
Confusion = tuple[str, str | None]  # the true answer, and the given one


@dataclass(frozen=True)
class Mistakes:
    count: int
    confusions: list[tuple[Confusion, int]]
    gallery: list[tuple[str, Explanation]]  # each after its true answer


def mistakes_in(scored_run: ScoredRun) -> Mistakes:
    data, truths = scored_run.data, scored_run.data.column("answer")
    wrong = [row for row, mark in marks_of(scored_run).items() if not mark]
    confusions = Counter(
        (data.rule.key(truths[row]), scored_run.answers.answer[row]) for row in wrong
    )
    shown = _most_telling(scored_run, wrong)
    pictures = pictures_of(scored_run, shown)
    gallery = [
        scored_run.predictor.explanation(
            data.take(np.array([row])),
            data.regions.of_picture(data.image_rows[row]),
            pictures.get(row),
            scored_run.predictor.declines_in_bulk,
        )
        for row in shown
    ]
    cases = [(truths[row], it) for row, it in zip(shown, gallery, strict=True)]
    return Mistakes(len(wrong), confusions.most_common(CONFUSIONS), cases)


def pictures_of(scored_run: ScoredRun, rows: Iterable[int]) -> dict[int, Image.Image]:
    """Reduced, and only those that the source has in good order."""
    images = {row: scored_run.data.questions["image"][row].as_py() for row in rows}
    files = scored_run.source.picture_files(sorted(set(images.values())), scored_run.within)
    pictures = {}
    for image, path in files.items():
        try:
            pictures[image] = load_image(path)
        except InputError:  # the run read scenes or features, so its score does not rest on this
            continue
        pictures[image].thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return {row: pictures[image] for row, image in images.items() if image in pictures}


def _most_telling(scored_run: ScoredRun, wrong: list[int]) -> list[int]:
    """The most confident of each type, then the second of each, and so on."""
    if not wrong:
        return []
    ordered = sorted(wrong, key=lambda row: -scored_run.answers.confidence[row])
    types = scored_run.data.rule.breakdown(scored_run.data.questions.take(ordered)).types
    by_type = defaultdict(list)
    for row, kind in zip(ordered, types, strict=True):
        by_type[kind].append(row)
    ranks = {row: rank for rows in by_type.values() for rank, row in enumerate(rows)}
    return sorted(ordered, key=ranks.__getitem__)[:GALLERY]


# What a run learned, seen from what it does: words to objects, and phrases to modules.

MOST_QUESTIONS, MOST_WORDS, PHRASES, EXACT_PHRASES, CROPS = 2000, 40, 12, 6, 6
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
    weight: float | None  # its mean in those steps. A move has none, nor has an exact step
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


def learned_by(scored_run: ScoredRun) -> Learned:
    """From a fixed sample of the questions."""
    predictor, data = scored_run.predictor, scored_run.data
    run, model = predictor.run, predictor.model
    rows = np.sort(np.random.default_rng(0).permutation(len(data))[:MOST_QUESTIONS])
    sample = data.take(rows)
    words = predictor.encoder.read(sample).split.column("words")
    steps: list[AnswerStep] = []
    passages: list[tuple[str, str]] = []  # of exact programs: what was done, and for which phrase
    uses: dict[str, list[_Use]] = defaultdict(list)

    def note(places: Ints, batch: Batch, output: Output) -> None:
        for n, place in enumerate(places):
            if output.narratives is not None:
                narrative, tokens_W = output.narratives[n], batch.tokens_BW[n].tolist()
                phrase_of = partial(_phrase_of, run.vocabulary.tokenizer.decode, tokens_W)
                passages.extend(_operations(narrative, phrase_of))
                real_N = ~batch.region_pad_BN[n].cpu().numpy()
                for tokens, passes in narrative.word_filters if real_N.any() else ():
                    use = _Use(rows[place], np.array(passes)[real_N], np.ones(real_N.sum()))
                    uses[phrase_of(tokens)].append(use)
                continue
            steps.extend(steps_of(run, model, batch, output, n))
            if output.set_trace:
                read = words[place]
                sizes = list(map(len, run.vocabulary.tokenizer.encode(read)))
                for word, use in _uses(read, sizes, batch, output.set_trace, n, rows[place]):
                    uses[word].append(use)

    if model.module_names:
        predictor.answers(sample, note)
    names = data.used_attributes or predictor.encoder.attributes_from(data.provenance.extractor)
    selective = _selective(uses)
    objects = {
        row: seen_objects(data.regions.of_picture(data.image_rows[row]), names)
        for row in {use.row for own in selective.values() for use in own}
    }
    attributes = [(name, value) for name, values in names.items() for value in values if value]
    found = [_learned_word(scored_run, *it, objects) for it in selective.items()]
    found.sort(key=lambda it: (_best_attribute(it, attributes), it.text))
    modules = model.module_names
    choices = _exact_choices(passages, modules) if passages else _choices(steps, modules)
    return Learned(len(rows), attributes, found, choices)


def _phrase_of(
    decode: Callable[[list[int]], str], tokens_W: list[int], places: Sequence[int]
) -> str:
    return decode([tokens_W[it] for it in places])


def _operations(
    narrative: Narrative, phrase_of: Callable[[Sequence[int]], str]
) -> Iterator[tuple[str, str]]:
    for it in narrative.passages:
        yield f"{it.kind}: {it.operation}" if it.operation else it.kind, phrase_of(it.tokens)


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
    scored_run: ScoredRun, word: str, uses: Sequence[_Use], objects: dict[int, list[SeenObject]]
) -> LearnedWord:
    chances: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for use in uses:
        for thing, chance in zip(objects[use.row], use.passes_N, strict=True):
            for name, value in thing.attributes.items():
                chances[name][value].append(chance)
    if not chances:
        return LearnedWord(word, _share(uses), {}, _crops(scored_run, uses, objects))
    # The attribute that leaves the least unexplained. The others would only show what goes with it.
    name = min(chances, key=lambda it: sum(len(x) * np.var(x) for x in chances[it].values()))
    by_attribute = {(name, value): float(np.mean(own)) for value, own in chances[name].items()}
    return LearnedWord(word, _share(uses), by_attribute, [])


def _crops(
    scored_run: ScoredRun, uses: Sequence[_Use], objects: dict[int, list[SeenObject]]
) -> list[str]:
    """The firmest choice in each of a few pictures."""
    by_picture = {scored_run.data.image_rows[use.row]: use for use in uses}
    best = sorted(by_picture.values(), key=lambda it: -(it.passes_N * it.presence_N).max())[:CROPS]
    pictures = pictures_of(scored_run, [use.row for use in best])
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


def _exact_choices(passages: Sequence[tuple[str, str]], kinds: Sequence[str]) -> list[Choice]:
    """By kind, and within one the commonest first."""
    phrases: dict[str, Counter[str]] = defaultdict(Counter)
    for name, phrase in passages:
        phrases[name][phrase] += 1
    found = [
        Choice(name, own.total() / len(passages), None, own.most_common(EXACT_PHRASES))
        for name, own in phrases.items()
    ]
    return sorted(found, key=lambda it: (kinds.index(it.name.partition(":")[0]), -it.share))
