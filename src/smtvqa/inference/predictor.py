"""A trained run, loaded to answer or explain one question at a time."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from smtvqa.core.api import public
from smtvqa.core.batch import Output
from smtvqa.core.errors import InputError, first_few
from smtvqa.core.hardware import best_device
from smtvqa.core.schema import Example, Regions, Scene, clean_question
from smtvqa.data.inputs import require_drawn_for
from smtvqa.data.prepared import Split
from smtvqa.datasets.clevr import read_scenes, to_scene
from smtvqa.datasets.gqa import holds_graphs, to_graph
from smtvqa.explain.answer import Answer, AnswerStep, Ending, Word
from smtvqa.explain.explanation import Explanation
from smtvqa.inference.answering import adjusted, answer_to
from smtvqa.inference.forward import answer_chances
from smtvqa.models import Model
from smtvqa.models.sets import TESTS
from smtvqa.runs.run import Run
from smtvqa.text.parser import parser_identity
from smtvqa.vision.extractor import SCENE, SHIPPED_RUN, graph_regions, input_kind, scene_regions
from smtvqa.vision.images import Picture, load_image

Subject = Picture | Scene | Mapping[str, Any]


class Predictor:
    def __init__(self, run: Run) -> None:
        run.require_parser(parser_identity())
        self.run, self.model = run, run.load_model().to(best_device())

    @public
    def ask(self, image: Subject, question: str) -> Answer:
        """`image` is a path, a PIL image, an array, or one of CLEVR's or GQA's scenes."""
        return answer_to(self.run, self.model, *self._asked(image, question))[0]

    @public
    def explain(
        self,
        image: Subject,
        question: str,
        *,
        picture: Picture | None = None,
        scenes: str | PathLike[str] | None = None,
    ) -> Explanation:
        """Like `ask`, with more to show: print it, save it, or end a notebook's cell with it.

        With a scene, `picture` is only drawn on. `scenes` is a file with the scene of a path.
        """
        if scenes is not None:
            path = _path_of(image)
            image, picture = _scene_of(path, Path(scenes)), path if path.exists() else picture
        if isinstance(image, Scene | Mapping):
            shown = None if picture is None else load_image(picture)
        elif picture is None:
            image = shown = load_image(image)
        else:
            raise InputError("`picture` goes with a scene. Any other image is its own picture.")
        return explanation_of(self.run, self.model, *self._asked(image, question), shown)

    def _asked(self, image: Subject, question: str) -> tuple[Split, Regions]:
        example = Example("0", "asked", "image", clean_question(question))
        if isinstance(image, Scene | Mapping):
            identity, regions = SCENE, _true_regions(image)
        else:
            extractor = self.run.picture_extractor
            identity, (regions,) = extractor.identity, extractor.regions([load_image(image)])
        by_image = {example.image: regions}
        return Split.build(
            [example], by_image, source="what was asked", fingerprint="", extractor=identity
        ), regions


def load(
    run: str | PathLike[str] | None = None,
    *,
    embeddings: str | PathLike[str] | None = None,
    guess: bool = False,
) -> Predictor:
    """A run's folder. By default, or as "clevr", the model that ships in the package."""
    opened = Run.open(SHIPPED_RUN) if run is None else Run.named(run)
    return Predictor(adjusted(opened, embeddings, guess))


def _path_of(image: Subject) -> Path:
    if not isinstance(image, str | PathLike):
        raise InputError("with `scenes`, give the image as the path or the name of its file")
    return Path(image)


def _scene_of(image: Path, path: Path) -> Scene:
    if path.is_dir() or holds_graphs(path):
        raise InputError(f"{path}: to explain, name one scene file in CLEVR's format")
    found = read_scenes(path)
    if image.name not in found.scenes:
        raise InputError(f"{path} has no scene for {image.name}, only {first_few([*found.scenes])}")
    if image.exists() and found.version:
        require_drawn_for(image, found.version, path)
    return found.scenes[image.name]


def _true_regions(scene: Scene | Mapping[str, Any]) -> Regions:
    if isinstance(scene, Scene):
        return scene_regions(scene)
    try:
        if isinstance(scene["objects"], Mapping):
            return graph_regions(to_graph(dict(scene)))
        return scene_regions(to_scene(dict(scene), "scene"))
    except KeyError as error:
        raise InputError(f"the scene has no {error}") from error


# What an explanation adds to an answer.

LIKELIEST = 5


def explanation_of(
    run: Run, model: Model, asked: Split, regions: Regions, picture: Image.Image | None
) -> Explanation:
    answer, output = answer_to(run, model, asked, regions)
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
        words=list(map(Word, _as_typed(words, question), tags, heads)),
        is_parse_read=getattr(run.config.model, "parsing", False),
        likeliest=_likeliest(run, output) if output else {},
        step_words=_step_words(run, [answer.read_as.get(it, it) for it in words], output, steps),
        waiting=trace.waiting_BLN[0, :steps].tolist() if trace else [],
        ending=_ending(run, answer.steps, output) if output else None,
        picture=picture,
    )


def _as_typed(words: Sequence[str], question: str) -> Iterator[str]:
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
    return {run.vocabulary.answers[n]: chance for n, chance in zip(numbers, chances, strict=True)}


def _step_words(
    run: Run, words: Sequence[str], output: Output | None, steps: int
) -> list[list[int]]:
    if output is None or output.phrases_BLW is None:
        return [[] for _ in range(steps)]
    sizes = list(map(len, run.vocabulary.tokenizer.encode(words)))
    word_W = np.repeat(np.arange(len(words)), sizes)
    return [np.unique(word_W[it]).tolist() for it in output.phrases_BLW[0, :steps].cpu().numpy()]


def _ending(run: Run, steps: Sequence[AnswerStep], output: Output) -> Ending | None:
    if (trace := output.set_trace) is None:
        return None
    number, sizes = int(output.logits_BA[0].argmax()), run.vocabulary.sizes
    statement = ("holds", "fails", "describes")[trace.meanings_A3[number].argmax()]
    if sizes.numerals[number] is not None:
        statement = "count or name" if sizes.numerals_may_name else "count"
    test, has_second = trace.tests[0], bool(trace.has_waiting_B[0])
    if statement in ("holds", "fails") and TESTS[test].compares:
        return Ending(statement, test, steps[-1].objects or [], trace.waiting_BLN[0, -1].tolist())
    return Ending(statement, test, trace.merged_BN[0].tolist(), None, has_second)
