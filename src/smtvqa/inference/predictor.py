"""A trained run, loaded: the one path from questions to their answers."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeAlias, overload

from PIL import Image

from smtvqa.core import distributed
from smtvqa.core.api import public
from smtvqa.core.batch import Batch, Output
from smtvqa.core.errors import InputError, first_few, meant_by
from smtvqa.core.hardware import best_device
from smtvqa.core.progress import Progress, say
from smtvqa.core.schema import Example, Ints, Regions, Scene, clean_question
from smtvqa.data.inputs import require_drawn_for
from smtvqa.data.prepared import Split
from smtvqa.data.source import Source, SourceLike
from smtvqa.data.spec import Features, InputSpec
from smtvqa.datasets.scenes import holds_graphs, read_scenes, to_graph, to_scene
from smtvqa.explain.answer import Answer, AnswerStep
from smtvqa.explain.explanation import Explanation
from smtvqa.inference.explaining import explanation_of, seen_objects, steps_of
from smtvqa.inference.forward import BATCH_SIZE, Inspect, likeliest_answers
from smtvqa.models import Model
from smtvqa.runs.checkpoints import load_model
from smtvqa.runs.compatibility import source_for
from smtvqa.runs.encoder import Encoder
from smtvqa.runs.requirements import require_parser
from smtvqa.runs.run import Run
from smtvqa.text.neighbours import named_by_user
from smtvqa.text.parser import parser_identity
from smtvqa.vision.extractor import SCENE, SHIPPED_RUN, graph_regions, scene_regions
from smtvqa.vision.images import Picture, load_image

Subject = Picture | Scene | Mapping[str, Any]


@dataclass(frozen=True)
class Answers:
    """Those fields of `Answer`, for each question of a split. Columns are quick to make."""

    answer: list[str | None]
    confidence: list[float]
    reason: list[str | None]
    unknown_words: list[list[str]]
    read_as: list[dict[str, str]]

    def record(self, row: int) -> dict[str, Any]:
        return {name: column[row] for name, column in vars(self).items()}


class Predictor:
    def __init__(
        self, encoder: Encoder, model: Model | None = None, checkpoint: str = "best"
    ) -> None:
        self.run, self.encoder, self.checkpoint = encoder.run, encoder, checkpoint
        self._model = model
        self._last_picture: tuple[object, Regions] | None = None

    @property
    def model(self) -> Model:
        """Loaded on first use, so that a comparison of many runs holds one at a time."""
        if self._model is None:
            self._model = load_model(self.run, self.checkpoint).to(best_device())
        return self._model

    @overload
    def ask(self, image: Subject, question: str) -> Answer: ...  # type: ignore[overload-overlap]

    @overload
    def ask(self, image: Subject, question: Sequence[str]) -> list[Answer]: ...

    @public
    def ask(self, image: Subject, question: str | Sequence[str]) -> Answer | list[Answer]:
        """The answer to a question, or a list of the answers to several.

        `image` is a path, bytes, a binary file, a PIL image, an array, or a scene.
        """
        if isinstance(question, str):
            return self._with_steps(*self._asked(image, [question]))[0]
        return self._with_steps(*self._asked(image, question)) if question else []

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
        return self.explanation(*self._asked(image, [question]), shown)

    def answers(
        self,
        data: Split,
        inspect: Inspect | None = None,
        batch_size: int = BATCH_SIZE,
        is_shared: bool = False,
    ) -> Answers:
        """`inspect` and `is_shared` are `likeliest_answers`'s."""
        vocabulary, data = self.run.vocabulary, self.encoder.with_stand_ins(data)
        numbers, confidences = likeliest_answers(
            self.model, self.encoder.encode(data), batch_size, inspect, is_shared
        )
        unknown = vocabulary.unknown_words(data)
        reasons = _reasons_to_decline(self.run, data, unknown)
        read_as = [{it: data.read_as[it] for it in own} for own in data.words_among(data.read_as)]
        confidences[list(map(bool, reasons))] = 0
        given = [
            None if reason else vocabulary.answer_at(number)
            for number, reason in zip(numbers.tolist(), reasons, strict=True)
        ]
        return Answers(given, confidences.tolist(), reasons, unknown, read_as)

    def explanation(
        self, asked: Split, regions: Regions, picture: Image.Image | None
    ) -> Explanation:
        """`asked` has one question, about those regions."""
        outputs: list[Output] = []
        (answer,) = self._with_steps(asked, regions, outputs.append)
        output = None if answer.reason else outputs[0]
        return explanation_of(self.run, asked, answer, output, picture)

    def open(self, given: SourceLike, inputs: InputSpec) -> Source:
        """A source whose questions it is about to answer."""
        source = source_for(self.encoder, given, inputs)
        if not source.is_prepared:  # the encoder checks too, but only after the time spent parsing
            require_parser(self.run, parser_identity(self.run.config.reads_parses))
        if shortfall := self.run.shortfall():
            say(f"warning: {shortfall}")
        return source

    def answer_split(self, data: Split, batch_size: int = BATCH_SIZE) -> Answers:
        """For a command: with progress and warnings, and on all of torchrun's processes."""
        with Progress("answering", len(data)) as progress:
            answers = self.answers(
                data,
                lambda rows, *_: progress.advance(len(rows) * distributed.world_size()),
                batch_size,
                is_shared=True,
            )
        if read_as := {new: known for it in answers.read_as for new, known in it.items()}:
            say(f"reading {first_few([f'{it!r} as {read_as[it]!r}' for it in sorted(read_as)])}")
        if counts := Counter(word for words in answers.unknown_words for word in words):
            commonest = first_few([repr(word) for word, _ in counts.most_common()])
            say(
                f"warning: {sum(map(bool, answers.unknown_words)):,} of {len(data):,} "
                f"questions have words that {self.run.name} was not trained on: {commonest}"
            )
        return answers

    def _with_steps(
        self, asked: Split, regions: Regions, keep: Callable[[Output], None] = lambda _: None
    ) -> list[Answer]:
        steps: dict[int, list[AnswerStep]] = {}

        def read(rows: Ints, batch: Batch, output: Output) -> None:
            keep(output)
            for n, row in enumerate(rows.tolist()):
                steps[row] = steps_of(self.run, self.model, batch, output, n)

        answers = self.answers(asked, read)
        objects = seen_objects(regions, self.encoder.attributes_from(asked.provenance.extractor))
        return [
            Answer(**answers.record(row), steps=[] if reason else steps[row], objects=[*objects])
            for row, reason in enumerate(answers.reason)
        ]

    def _asked(self, image: Subject, questions: Sequence[str]) -> tuple[Split, Regions]:
        examples = []
        for number, question in enumerate(questions, 1):
            try:
                examples.append(Example(str(number), "asked", "image", clean_question(question)))
            except InputError as error:
                if len(questions) == 1:
                    raise
                raise InputError(f"question {number} of {len(questions)}: {error}") from error
        if isinstance(image, Scene | Mapping):
            identity, regions = SCENE, _true_regions(image)
        else:
            identity, regions = self.encoder.extractor.identity, self._regions(load_image(image))
        return Split.build(
            examples,
            {"image": regions},
            source="what was asked",
            fingerprint="",
            extractor=identity,
            reads_parses=self.run.config.reads_parses,
        ), regions

    def _regions(self, picture: Image.Image) -> Regions:
        """The last picture's are kept. They go by its pixels, so they are never stale."""
        extractor, last = self.encoder.extractor, self._last_picture
        key = extractor.identity, picture.size, hashlib.sha256(picture.tobytes()).digest()
        if last is None or last[0] != key:
            last = self._last_picture = key, extractor.regions([picture])[0]
        return last[1]


RunOrPredictor: TypeAlias = str | PathLike[str] | Predictor


def load(
    run: str | PathLike[str] | None = None,
    *,
    model: type[Model] | None = None,
    features: Features | None = None,
    embeddings: str | PathLike[str] | None = None,
    guess: bool = False,
) -> Predictor:
    """A run's folder. By default, or as "clevr", the model that ships in the package.

    `model` and `features` are the class and the extractor of your own that it was trained with.
    """
    opened = Run.open(SHIPPED_RUN, model) if run is None else Run.named(run, model)
    if (inputs := InputSpec.of(features)).identity and not inputs.extractor:
        raise InputError("load: features must read pictures. Give others to evaluate or predict.")
    predictor = predictor_of(Predictor(Encoder(opened, inputs.extractor)), embeddings, guess)
    require_parser(opened, parser_identity(opened.config.reads_parses))
    _ = predictor.model
    return predictor


def predictor_of(
    run: RunOrPredictor,
    embeddings: str | PathLike[str] | None = None,
    guess: bool = False,
    checkpoint: str = "best",
) -> Predictor:
    """With one command's options. A given one stays as it is, and shares what it has loaded."""
    given = run if isinstance(run, Predictor) else Predictor(Encoder(Run.named(run)))
    changes: dict[str, Any] = {"decline": False} if guess else {}
    if embeddings is not None:
        changes["embeddings"] = named_by_user(fspath(embeddings))
    encoder = given.encoder.overridden(changes)
    if embeddings:
        _ = encoder.neighbours  # a wrong name is refused before any long work
    return Predictor(encoder, given._model if checkpoint == given.checkpoint else None, checkpoint)


def short_names(predictors: Iterable[Predictor]) -> dict[str, Predictor]:
    """By as few parts of their paths as tell them apart, for pages that others may see."""
    by_path = {it.run.folder.resolve(): it for it in predictors}
    if not by_path:
        raise InputError("name at least one run")
    parts = 1
    while len({it.parts[-parts:] for it in by_path}) < len(by_path):
        parts += 1
    return {"/".join(path.parts[-parts:]): it for path, it in by_path.items()}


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
        read = to_scene(dict(scene), "scene")
    except KeyError as error:
        raise InputError(f"the scene has no {error}") from error
    for caveat in read.caveats:
        say(f"the scene has {caveat}")
    return scene_regions(read)


def _reasons_to_decline(run: Run, data: Split, unknown_words: list[list[str]]) -> list[str | None]:
    """When a run with `decline=true` says that it cannot answer, where another would guess."""
    if not run.config.training.decline:
        return [None] * len(data)
    # An empty true scene is known to be empty. An empty result may be a picture of anything.
    sees_nothing = (data.region_counts == 0) & (data.provenance.extractor != SCENE)
    values = data.unknown_values(run.vocabulary.attributes)
    return [_reason(run, *each) for each in zip(unknown_words, values, sees_nothing, strict=True)]


def _reason(
    run: Run, unknown_words: list[str], unknown_values: Sequence[str], sees_nothing: bool
) -> str | None:
    reasons = ["It finds no object that it knows in the picture."] if sees_nothing else []
    if unknown_values:
        reasons.append(f"The scene has what it never learned: {first_few(unknown_values)}.")
    if unknown_words:
        words = [_with_hint(word, run) for word in dict.fromkeys(unknown_words)]
        reasons.append(
            f"It never learned the word{'s' if len(words) > 1 else ''} {first_few(words)}."
        )
    return " ".join(reasons) or None


def _with_hint(word: str, run: Run) -> str:
    alike = [known for known in run.vocabulary.roles if known[0] == word[0] and len(known) > 3]
    return f"{word!r} (it knows {meant!r})" if (meant := meant_by(word, alike)) else repr(word)
