"""A trained run, loaded: the one path from questions to their answers."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeAlias, overload

from PIL import Image

from smtvqa.core import distributed
from smtvqa.core.api import public
from smtvqa.core.batch import Batch, Doubt, Output
from smtvqa.core.errors import InputError, first_few
from smtvqa.core.hardware import best_device
from smtvqa.core.progress import Progress, say
from smtvqa.core.schema import Example, Ints, Regions, Scene, clean_question
from smtvqa.data.inputs import require_drawn_for
from smtvqa.data.prepared import Split
from smtvqa.data.source import Source, SourceLike
from smtvqa.data.spec import Features, InputSpec
from smtvqa.datasets.scenes import holds_graphs, read_scenes, to_graph, to_scene
from smtvqa.explain.answer import Answer, AnswerStep, SeenObject
from smtvqa.explain.explanation import Explanation
from smtvqa.inference.declining import reasons_to_decline
from smtvqa.inference.doubts import doubts_in
from smtvqa.inference.explaining import explanation_of, seen_objects, steps_of
from smtvqa.inference.forward import BATCH_SIZE, Inspect, likeliest_answers
from smtvqa.inference.photos.answerer import PhotoAnswerer
from smtvqa.models import Model
from smtvqa.models.words.model import SMTWords
from smtvqa.runs.checkpoints import load_answerer
from smtvqa.runs.compatibility import source_for
from smtvqa.runs.encoder import Encoder
from smtvqa.runs.requirements import require_parser
from smtvqa.runs.rewording import Reworded, Wording
from smtvqa.runs.run import Run
from smtvqa.text.neighbours import named_by_user
from smtvqa.text.parser import parser_identity
from smtvqa.vision.extractor import SCENE, SHIPPED_RUN, graph_regions, scene_regions
from smtvqa.vision.images import Picture, load_image
from smtvqa.vision.open_vocabulary.extractor import PhotoExtractor
from smtvqa.vision.open_vocabulary.grounder import COLORS, MATERIALS, Grounder
from smtvqa.vision.open_vocabulary.nouns import NOUNS

Subject = Picture | Scene | Mapping[str, Any]


@dataclass(frozen=True)
class Answers:
    """Those fields of `Answer`, for each question of a split. Columns are quick to make."""

    answer: list[str | None]
    confidence: list[float]
    reason: list[str | None]
    unknown_words: list[list[str]]
    read_as: list[dict[str, str]]
    ignored: list[list[str]]
    doubt: list[str | None]
    guess: list[str | None]  # the answer, also where it is declined

    @classmethod
    def none(cls, reason: str) -> "Answers":
        """For one question that could not be put to the run."""
        return cls([None], [0.0], [reason], [[]], [{}], [[]], [reason], [None])

    @classmethod
    def of(cls, guessed: Iterable[tuple[Answer, str | None]]) -> "Answers":
        columns: dict[str, list[Any]] = {it.name: [] for it in fields(cls)}
        for answer, guess in guessed:
            for name, column in columns.items():
                column.append(guess if name == "guess" else getattr(answer, name))
        return cls(**columns)

    def record(self, row: int) -> dict[str, Any]:
        return {name: column[row] for name, column in vars(self).items() if name != "guess"}


class Predictor:
    """Unless it is to `guess`, it declines when it is asked. Over a whole source it does so only
    with the run's setting `decline`, so that scores and submissions have an answer to everything.
    """

    def __init__(
        self,
        encoder: Encoder,
        model: Model | None = None,
        checkpoint: str = "best",
        guess: bool = False,
    ) -> None:
        self.run, self.encoder, self.checkpoint = encoder.run, encoder, checkpoint
        self.guess, self._model = guess, model
        self._last_picture: tuple[object, Regions] | None = None

    @property
    def declines_in_bulk(self) -> bool:
        return self.run.config.training.decline and not self.guess

    def possible_answers(self, data: Split) -> list[str]:
        vocabulary = self.run.vocabulary
        if self.run.is_photos:
            return [*vocabulary.answers_about(data), *NOUNS, *COLORS, *MATERIALS]
        return vocabulary.answers_about(data) if self.model.counts_freely else vocabulary.answers

    @property
    def model(self) -> Model:
        """Loaded on first use, so that a comparison of many runs holds one at a time."""
        if self._model is None:
            self._model = load_answerer(self.run, self.checkpoint).to(best_device())
        return self._model

    @cached_property
    def _photos(self) -> PhotoAnswerer:
        model, extractor, vocabulary = self.model, self.encoder.extractor, self.run.vocabulary
        assert isinstance(model, SMTWords) and isinstance(extractor, PhotoExtractor)
        reader, grounder = model.eval().reader, Grounder(extractor)
        return PhotoAnswerer(reader, vocabulary.tokenizer, model.attributes, grounder)

    @overload
    def ask(self, image: Subject, question: str) -> Answer: ...  # type: ignore[overload-overlap]

    @overload
    def ask(self, image: Subject, question: Sequence[str]) -> list[Answer]: ...

    @public
    def ask(self, image: Subject, question: str | Sequence[str]) -> Answer | list[Answer]:
        """The answer to a question, or a list of the answers to several.

        `image` is a path, bytes, a binary file, a PIL image, an array, or a scene.
        """
        if not (questions := [question] if isinstance(question, str) else question):
            return []
        asked, regions = self._asked(image, questions)
        if self.run.is_photos:
            answers = [it.plain() for it, _ in self._about_photos(asked, not self.guess)]
        else:
            answers = self._with_steps(self.encoder.read(asked), regions, not self.guess)
        return answers[0] if isinstance(question, str) else answers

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
        return self.explanation(*self._asked(image, [question]), shown, not self.guess)

    def answers(
        self,
        data: Split,
        inspect: Inspect | None = None,
        batch_size: int = BATCH_SIZE,
        is_shared: bool = False,
    ) -> Answers:
        """`inspect` and `is_shared` are `likeliest_answers`'s."""
        if self.run.is_photos:
            return Answers.of(self._about_photos(data, self.declines_in_bulk))
        reworded = self.encoder.read(data)
        return self._answers(reworded, self.declines_in_bulk, inspect, batch_size, is_shared)

    def explanation(
        self, asked: Split, regions: Regions, picture: Image.Image | None, declines: bool
    ) -> Explanation:
        """`asked` has one question, about those regions."""
        if self.run.is_photos:
            return replace(next(self._about_photos(asked, declines))[0], picture=picture)
        outputs: list[Output] = []
        reworded = self.encoder.read(asked)
        (answer,) = self._with_steps(reworded, regions, declines, outputs.append)
        output = outputs[0] if answer.steps or not answer.reason else None
        return explanation_of(self.run, reworded, answer, output, picture)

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
            if self.run.is_photos:
                answers = Answers.of(self._about_photos(data, self.declines_in_bulk, progress))
            else:
                answers = self.answers(
                    data,
                    lambda rows, *_: progress.advance(len(rows) * distributed.world_size()),
                    batch_size,
                    is_shared=True,
                )
        if read_as := {new: known for it in answers.read_as for new, known in it.items()}:
            say(f"reading {first_few([f'{it!r} as {read_as[it]!r}' for it in sorted(read_as)])}")
        if ignored := Counter(words for own in answers.ignored for words in own):
            say(f"leaving out {first_few([repr(words) for words, _ in ignored.most_common()])}")
        if counts := Counter(word for words in answers.unknown_words for word in words):
            commonest = first_few([repr(word) for word, _ in counts.most_common()])
            say(
                f"warning: {sum(map(bool, answers.unknown_words)):,} of {len(data):,} "
                f"questions have words that {self.run.name} was not trained on: {commonest}"
            )
        return answers

    def _about_photos(
        self, data: Split, declines: bool, progress: Progress | None = None
    ) -> Iterator[tuple[Explanation, str | None]]:
        self.encoder.require_extractor(data.provenance.extractor, data.provenance.source)
        for row, question in enumerate(data.column("question")):
            regions = data.regions.of_picture(data.image_rows[row])
            yield self._photos.explain(regions, question, declines)
            if progress:
                progress.advance(1)

    def _answers(
        self,
        reworded: Reworded,
        declines: bool,
        inspect: Inspect | None,
        batch_size: int = BATCH_SIZE,
        is_shared: bool = False,
    ) -> Answers:
        vocabulary, data = self.run.vocabulary, reworded.typed
        encoded, doubts = self.encoder.encode(reworded.split), dict[int, Doubt]()

        def objects_of(row: int) -> list[SeenObject]:
            regions = data.regions.of_picture(data.image_rows[row])
            return seen_objects(regions, data.regions.attributes or vocabulary.attributes or {})

        def note(rows: Ints, batch: Batch, output: Output) -> None:
            found = doubts_in(vocabulary, batch, output, lambda n: objects_of(rows[n]))
            doubts.update({int(rows[n]): it for n, it in found.items()})
            if inspect:
                inspect(rows, batch, output)

        columns, confidences = likeliest_answers(self.model, encoded, batch_size, note, is_shared)
        all_doubts = distributed.all_merged(doubts) if is_shared else doubts
        why = reasons_to_decline(vocabulary, reworded, all_doubts, objects_of)
        reasons = [it if declines else None for it in why]
        guesses = list(map(vocabulary.answer_at, columns.tolist()))
        confidences[list(map(bool, reasons))] = 0
        wordings = [reworded.changed.get(row) or Wording([], []) for row in range(len(data))]
        if not declines:
            wordings = [it.when_guessing() if it.guessed_as else it for it in wordings]
        return Answers(
            answer=[None if reason else it for it, reason in zip(guesses, reasons, strict=True)],
            confidence=confidences.tolist(),
            reason=reasons,
            unknown_words=[it.unknown for it in wordings],
            read_as=[it.read_as for it in wordings],
            ignored=[it.ignored for it in wordings],
            doubt=why,
            guess=[*guesses],
        )

    def _with_steps(
        self,
        reworded: Reworded,
        regions: Regions,
        declines: bool,
        keep: Callable[[Output], None] = lambda _: None,
    ) -> list[Answer]:
        steps: dict[int, list[AnswerStep]] = {}

        def read(rows: Ints, batch: Batch, output: Output) -> None:
            keep(output)
            for n, row in enumerate(rows.tolist()):
                steps[row] = steps_of(self.run, self.model, batch, output, n)

        answers, extractor = (
            self._answers(reworded, declines, read),
            reworded.typed.provenance.extractor,
        )
        objects = seen_objects(regions, self.encoder.attributes_from(extractor))
        # Steps show how a doubt arose. Those that missed a word or saw nothing would mislead.
        for row, reason in enumerate(answers.reason):
            if reason and (answers.unknown_words[row] or not objects):
                steps[row] = []
        return [
            Answer(**answers.record(row), steps=steps[row], objects=[*objects])
            for row in range(len(steps))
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

    "photos" answers about photographs with any nouns, and downloads its network once.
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
    changes = {} if embeddings is None else {"embeddings": named_by_user(fspath(embeddings))}
    encoder = given.encoder.overridden(changes)
    if embeddings:
        _ = encoder.neighbours  # a wrong name is refused before any long work
    model = given._model if checkpoint == given.checkpoint else None
    return Predictor(encoder, model, checkpoint, guess or given.guess)


def short_names(predictors: Iterable[Predictor]) -> dict[str, Predictor]:
    """By as few parts of their paths as tell them apart, for pages that others may see."""
    by_path = {it.run.place.resolve(): it for it in predictors}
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
