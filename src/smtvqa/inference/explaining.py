"""Reads an answer's objects, steps and explanation off a model's input and output."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from PIL import Image

from smtvqa.core.batch import Batch, Output, SetTrace
from smtvqa.core.schema import ABSENT, Ints, Regions
from smtvqa.explain.answer import Answer, AnswerStep, Ending, SeenObject, Word
from smtvqa.explain.explanation import Explanation
from smtvqa.inference.doubts import REFUSALS
from smtvqa.inference.forward import answer_chances
from smtvqa.models import Model
from smtvqa.runs.rewording import Reworded
from smtvqa.runs.run import Run
from smtvqa.vision.extractor import input_kind

LIKELIEST = 5


def seen_objects(regions: Regions, attributes: Mapping[str, Sequence[str]]) -> list[SeenObject]:
    """A true scene has attributes of its own, which the run need not know."""
    attributes = regions.attributes or attributes
    ends = np.cumsum([len(values) for values in attributes.values()], dtype=int)
    return [
        SeenObject(
            tuple(box_4.tolist()),
            {
                name: value
                for (name, values), end in zip(attributes.items(), ends, strict=True)
                if (value := values[features_F[end - len(values) : end].argmax()]) != ABSENT
            },
        )
        for box_4, features_F in zip(regions.boxes_N4, regions.features_NF, strict=True)
    ]


def steps_of(run: Run, model: Model, batch: Batch, output: Output, row: int) -> list[AnswerStep]:
    """Those that the batch's question ran."""
    if output.module_weights_BLM is None:
        return []
    shown_BLW, trace, sets_BLN = output.phrases_BLW, output.set_trace, output.sets_BLN
    decode, tokens_W = run.vocabulary.tokenizer.decode, batch.tokens_BW[row]
    names = model.module_names or [f"module {n}" for n in range(output.module_weights_BLM.shape[2])]
    return [
        AnswerStep(
            "" if shown_BLW is None else decode(tokens_W[shown_BLW[row, step]].tolist()),
            dict(zip(names, weights, strict=True)),
            None if trace is None else trace.moves[row][step],
            None if sets_BLN is None else sets_BLN[row, step].tolist(),
        )
        for step, weights in enumerate(output.module_weights_BLM[row].tolist())
        if any(weights)
    ]


def explanation_of(
    run: Run, reworded: Reworded, answer: Answer, output: Output | None, picture: Image.Image | None
) -> Explanation:
    """Of one question. One that the run could not read has no output to show."""
    asked, word_W = reworded.typed, reworded.wording(0).places_of_tokens(run.vocabulary)
    (question,), (words,), (tags,), (heads,) = map(
        asked.column, ("question", "words", "tags", "heads")
    )
    steps = len(answer.steps)
    trace = output.set_trace if output else None
    return Explanation(
        **vars(answer),
        question=question,
        model=run.config.model_name,
        input=input_kind(asked.provenance.extractor),
        words=list(map(Word, as_typed(words, question), tags, heads)),
        is_parse_read=getattr(run.config.model, "parsing", False),
        likeliest=_likeliest(run, output) if output and not answer.reason else {},
        step_words=_step_words(word_W, output, steps),
        waiting=trace.waiting_BLN[0, :steps].tolist() if trace else [],
        ending=_ending(trace) if trace else None,
        picture=picture,
    )


def as_typed(words: Sequence[str], question: str) -> Iterator[str]:
    """The parser's words are the question's letters, lowered and cut up."""
    letters = iter(question)
    for word in words:
        typed = ""
        while len(typed.strip().lower()) < len(word) and (letter := next(letters, "")):
            typed += letter
        yield typed


def _likeliest(run: Run, output: Output) -> dict[str, float]:
    chances_A = answer_chances(output)[0]
    chances, numbers = (
        it[:LIKELIEST].tolist() for it in chances_A.sort(descending=True, stable=True)
    )
    likeliest: dict[str, float] = {}
    for number, chance in zip(numbers, chances, strict=True):
        if output.logits_BA[0, number].isfinite():
            likeliest.setdefault(run.vocabulary.answer_at(number), chance)
    return {answer: chance for answer, chance in likeliest.items() if answer not in REFUSALS}


def _step_words(word_W: Ints, output: Output | None, steps: int) -> list[list[int]]:
    if output is None or output.phrases_BLW is None:
        return [[] for _ in range(steps)]
    return [np.unique(word_W[it]).tolist() for it in output.phrases_BLW[0, :steps].cpu().numpy()]


def _ending(trace: SetTrace) -> Ending:
    it, compares = trace.conclusions, bool(trace.conclusions.compares_B[0])
    return Ending(
        it.statements[0],
        trace.tests[0],
        it.objects_BN[0].tolist(),
        it.others_BN[0].tolist() if compares else None,
        merges=bool(trace.has_waiting_B[0]) and not compares,
        is_negated=bool(it.is_negated_B[0]),
        takes_closest=bool(it.takes_closest_B[0]),
        follows=bool(it.follows_B[0]),
    )
