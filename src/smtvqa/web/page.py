"""The page's controls, and what each does."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

import gradio as gr
from PIL import Image

from smtvqa.core.errors import InputError
from smtvqa.core.schema import Scene, clean_question
from smtvqa.explain import pages
from smtvqa.explain.explanation import Explanation
from smtvqa.inference.predictor import Predictor
from smtvqa.runs.run import Run
from smtvqa.vision.images import load_image
from smtvqa.world.grammar import grammar_templates
from smtvqa.world.questions import Questioner
from smtvqa.world.renderer import render, visible_scene

MOST_UPLOAD_MEGABYTES = 32
_HOUR = 3600
SUGGESTIONS = 4
_ABOUT_ANY_SCENE = (
    "How many cubes are there?",
    "Is there a red thing behind a sphere?",
    "How many things are either cylinders or small metal objects?",
    "Are there more spheres than large things?",
)
_ABOUT_ANY_PHOTOGRAPH = (
    "What is in the picture?",
    "How many people are there?",
    "What color is the largest thing?",
)
Updates = dict[gr.components.Component, Any]


@dataclass(frozen=True)
class Subject:
    """What the questions are about: an upload, or a random scene."""

    picture: Path | Image.Image
    scene: Scene | None = None
    true_answers: Mapping[str, str] = field(default_factory=dict)  # by question

    def explained(self, predictor: Predictor, question: str) -> Explanation:
        if predictor.encoder.reads_pictures:
            return predictor.explain(self.picture, question)
        if self.scene is None:
            raise InputError(
                "this run was trained on true scenes, and cannot read a picture. "
                "Draw a random scene, whose objects are known."
            )
        return predictor.explain(self.scene, question, picture=self.picture)

    def suggestions(self, runs: Iterable[Run]) -> list[str]:
        """Only those whose words every run knows."""
        if not (closed := [it for it in runs if not it.is_photos]):
            return list(_ABOUT_ANY_SCENE if self.scene else _ABOUT_ANY_PHOTOGRAPH)
        known = set.intersection(*(set(run.vocabulary.roles) for run in closed))
        questions = [*self.true_answers, *_ABOUT_ANY_SCENE]
        askable = [it for it in questions if known >= set(re.findall(r"\w+", it.lower()))]
        return askable[:SUGGESTIONS]


def random_subject(rng: Random) -> Subject:
    view = visible_scene("random", rng)
    questions = Questioner(grammar_templates(1), rng).ask(view.scene)
    return Subject(render(view, rng), view.scene, {it.text: it.answer for it in questions})


class Page:
    def __init__(self, predictors: Mapping[str, Predictor]) -> None:
        self._predictors, self._rng = predictors, Random()
        self.blocks = gr.Blocks(
            title="smtvqa", analytics_enabled=False, delete_cache=(_HOUR, 24 * _HOUR)
        )
        with self.blocks:
            self._lay_out()
            self._connect()

    def _lay_out(self) -> None:
        self.subject = gr.State()
        gr.Markdown("# smtvqa\nAsk about a picture, and step through what the model did.")
        with gr.Row():
            with gr.Column():
                self.picture = gr.HTML(elem_id="picture", apply_default_css=False)
                self.draw = gr.Button("Draw a random scene")
                label = f"Or upload a picture, of up to {MOST_UPLOAD_MEGABYTES} MB"
                self.upload = gr.File(label=label, elem_id="upload")
            with gr.Column():
                self.question = gr.Textbox(label="Question", max_lines=5)
                self.ask = gr.Button("Ask", variant="primary")
                self.notice = gr.HTML(elem_id="notice", apply_default_css=False)
                self.suggestions = gr.Radio(
                    [], label="Or pick one", elem_id="suggestions", interactive=True
                )
        with gr.Row():
            self.results = []
            for _ in self._predictors:
                with gr.Column():
                    self.results.append(gr.HTML(elem_classes="result", apply_default_css=False))

    def _connect(self) -> None:
        # One at a time, for the parser and the models are not made for threads.
        common: dict[str, Any] = {
            "outputs": [
                self.subject,
                self.picture,
                self.upload,
                self.question,
                self.notice,
                self.suggestions,
                *self.results,
            ],
            "concurrency_id": "models",
            "concurrency_limit": 1,
            "show_progress": "hidden",
        }
        gr.on([self.blocks.load, self.draw.click], self._draw, **common)
        # Gradio's own step would only make a second copy of the file.
        self.upload.upload(self._take, self.upload, preprocess=False, **common)
        gr.on(
            [self.ask.click, self.question.submit],
            self._answer,
            [self.subject, self.question],
            **common,
        )
        self.suggestions.select(self._pick, self.subject, **common)

    def _draw(self) -> Updates:
        subject = random_subject(self._rng)
        updates = self._show(subject)
        for first in self._suggested(subject)[:1]:
            updates |= self._answer(subject, first) | {self.question: first}
        return updates

    def _take(self, file: dict[str, Any]) -> Updates:
        path = Path(file["path"])
        try:
            return self._show(Subject(path)) | {self.upload: None}
        except InputError as error:
            return {
                self.notice: _message(str(error).replace(str(path), path.name)),
                self.upload: None,
            }

    def _show(self, subject: Subject) -> Updates:
        suggested = self._suggested(subject)
        return {
            self.subject: subject,
            self.picture: pages.render("picture", picture=load_image(subject.picture)),
            self.notice: "",
            self.suggestions: gr.Radio(suggested, value=None, visible=bool(suggested)),
        } | dict.fromkeys(self.results, "")

    def _suggested(self, subject: Subject) -> list[str]:
        return subject.suggestions(it.run for it in self._predictors.values())

    def _pick(self, subject: Subject | None, picked: gr.SelectData) -> Updates:
        return self._answer(subject, picked.value) | {self.question: picked.value}

    def _answer(self, subject: Subject | None, question: str | None) -> Updates:
        try:
            if subject is None:
                raise InputError("Draw a scene or upload a picture first")
            if not (question or "").strip():
                raise InputError("Type a question first")
            question = clean_question(question or "")
        except InputError as error:
            return {self.notice: _message(str(error))} | dict.fromkeys(self.results, "")
        explained = {
            name: _explained(subject, predictor, question)
            for name, predictor in self._predictors.items()
        }
        truth = subject.true_answers.get(question)
        results = (
            pages.styled(pages.render("result", name=name, it=it, truth=truth))
            for name, it in explained.items()
        )
        # On a phone the results are out of sight, so the answers also stand by the button.
        answers = pages.render("answers", explained=explained)
        return {self.notice: answers} | dict(zip(self.results, results, strict=True))


def _explained(subject: Subject, predictor: Predictor, question: str) -> Explanation | str:
    """Or why there is none."""
    try:
        return subject.explained(predictor, question)
    except InputError as error:
        return str(error)


def _message(text: str) -> str:
    return str(pages.render("notice", text=text))
