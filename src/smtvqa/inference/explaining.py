"""Reads an answer's objects, steps and explanation off a model's input and output."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from PIL import Image

from smtvqa.core.batch import Batch, Narrative, Output, SetTrace, WholeTrace
from smtvqa.core.schema import ABSENT, Regions
from smtvqa.datasets.scoring import answer_key
from smtvqa.explain.answer import Answer, AnswerStep, Ending, SeenObject, WholePicture, Word
from smtvqa.explain.explanation import Explanation
from smtvqa.inference.doubts import REFUSALS
from smtvqa.inference.forward import answer_chances
from smtvqa.models import Model, sets
from smtvqa.runs.rewording import Reworded
from smtvqa.runs.run import Run
from smtvqa.vision.extractor import input_kind

LIKELIEST = 5
_STATEMENTS = {
    "count": "Counts the selected objects.",
    "describes": "Describes the selected object.",
}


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
    decode, tokens_W = run.vocabulary.tokenizer.decode, batch.tokens_BW[row]
    if output.whole and output.whole.decides_B[row]:
        return []
    if output.narratives is not None:
        return [
            AnswerStep(
                decode(tokens_W[list(it.tokens)].tolist()),
                {kind: float(kind == it.kind) for kind in model.module_names},
                it.move,
                it.objects,
                it.action,
            )
            for it in output.narratives[row].passages
        ]
    if output.module_weights_BLM is None:
        return []
    shown_BLW, trace, sets_BLN = output.phrases_BLW, output.set_trace, output.sets_BLN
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
    step_tokens: Sequence[Sequence[int]] = [()] * steps
    waiting, ending = [], None
    whole = _whole_picture(run, output.whole) if output and output.whole else None
    if whole and whole.decides:
        pass  # the model's steps led elsewhere, or counted for little
    elif output and output.narratives is not None:
        narrative = output.narratives[0]
        step_tokens = [it.tokens for it in narrative.passages]
        waiting = [it.waiting for it in narrative.passages]
        ending = ending_of_program(narrative, answer.answer)
    elif output:
        if output.phrases_BLW is not None:
            step_tokens = [it.nonzero()[:, 0].tolist() for it in output.phrases_BLW[0, :steps]]
        if trace := output.set_trace:
            waiting, ending = trace.waiting_BLN[0, :steps].tolist(), _ending_of_sets(trace)
    return Explanation(
        **vars(answer),
        question=question,
        model=run.config.model_name,
        input=input_kind(asked.provenance.extractor),
        words=list(map(Word, as_typed(words, question), tags, heads)),
        is_parse_read=getattr(run.config.model, "parsing", False),
        likeliest=_likeliest(run, output) if output and not answer.reason else {},
        step_words=[np.unique(word_W[list(it)]).tolist() for it in step_tokens],
        waiting=waiting,
        ending=ending,
        whole=whole,
        picture=picture,
    )


def as_typed(words: Sequence[str], question: str) -> Iterator[str]:
    """The parser's words are the question's letters, lowered and cut up."""
    letters = iter(question)
    for word in words:
        typed = ""
        while len("".join(typed.lower().split())) < len(word) and (letter := next(letters, "")):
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


def _whole_picture(run: Run, trace: WholeTrace) -> WholePicture:
    cells_BN = trace.cells_BN
    return WholePicture(
        float(trace.share_B[0]),
        bool(trace.decides_B[0]),
        run.vocabulary.answer_at(int(trace.rival_B[0])),
        {term: float(lead_B[0]) for term, lead_B in trace.leads.items()},
        cells_BN[0].tolist() if cells_BN is not None and cells_BN.any() else None,
    )


def ending_of_program(narrative: Narrative, answer: str | None) -> Ending:
    verdict = "holds" if narrative.answers == ("yes",) else "fails"
    return Ending(
        verdict if narrative.kind == "test" else narrative.kind,
        narrative.statement,
        narrative.action,
        narrative.objects,
        narrative.others,
        follows=any(
            answer is None or answer_key(it) == answer_key(answer) for it in narrative.answers
        ),
        taken=narrative.taken,
        tied=narrative.answers if len(narrative.answers) > 1 else (),
    )


def _ending_of_sets(trace: SetTrace) -> Ending:
    it, compares = trace.conclusions, bool(trace.conclusions.compares_B[0])
    merges = bool(trace.has_waiting_B[0]) and not compares
    is_negated, takes_closest = bool(it.is_negated_B[0]), bool(it.takes_closest_B[0])
    verb = "Tests, and says the opposite" if is_negated else "Tests"
    sentences = [
        *(["Merges in what was put aside."] if merges else []),
        *(["Nothing fits well, so it takes the closest object."] if takes_closest else []),
        _STATEMENTS.get(it.statements[0], f"{verb}: {sets.TESTS[trace.tests[0]].description}?"),
    ]
    return Ending(
        it.statements[0],
        trace.tests[0],
        " ".join(sentences),
        it.objects_BN[0].tolist(),
        it.others_BN[0].tolist() if compares else None,
        merges,
        is_negated,
        takes_closest,
        bool(it.follows_B[0]),
    )
